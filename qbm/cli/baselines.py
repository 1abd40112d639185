"""scikit-learn's baselines, on the rows that our own classifiers take."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score

from qbm.data.encoding import Encoding
from qbm.data.rows import Rows
from qbm.data.weights import n_observations, split_weights
from qbm.estimators.baselines import BASELINES
from qbm.estimators.reading import without_weightless
from qbm.ising import Array
from qbm.ising.ensemble import resample
from qbm.support.randomness import stream

_MOST_REPEATS = 5000  # an SVM's time grows with the square of its rows


class Baseline:
    """It needs numbers in every cell, so a missing value gets its column's mean."""

    def __init__(self, name: str, seed: int) -> None:
        self._model, self._seed = BASELINES[name](seed), seed

    def fit(self, X: Any, y: Any) -> None:
        X, y, _ = without_weightless(X, y, None, ())
        rows, weights = split_weights(X)
        is_table = isinstance(rows, pd.DataFrame)
        self._encoding = Encoding.learn(rows, True, weights=weights) if is_table else None
        units = self._encoding.encode(rows) if self._encoding else rows
        self._means = Rows(units, weights=weights).means
        drawn = drawn_by_weight(X, self._seed)
        self._model.fit(self._filled(units)[drawn], np.asarray(y)[drawn])

    def score(self, X: Any, y: Any) -> float:
        rows, weights = split_weights(X)
        units = self._encoding.encode(rows) if self._encoding else rows
        return accuracy_score(y, self._model.predict(self._filled(units)), sample_weight=weights)

    def _filled(self, units: Array) -> Array:
        return np.where(np.isnan(units), self._means, units) if Rows(units).has_missing else units


def drawn_by_weight(rows: Any, seed: int) -> Array | slice:
    """Each row in proportion to its weight, since the baselines' tuning takes no weights."""
    weights = split_weights(rows)[1]
    if weights is None:
        return slice(None)
    n_drawn = max(len(weights), min(n_observations(weights), _MOST_REPEATS))
    return resample(weights / weights.sum(), n_drawn, stream(seed, "baseline rows"))
