"""A user's rows as the units that an estimator trains on."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing, indexable

from qbm.data.rows import Rows, checked_weights
from qbm.data.weights import sample_table, split_weights
from qbm.ising import Array
from qbm.support.errors import InputError


class Declared(NamedTuple):
    """Labels, with all the classes that later ones may have."""

    labels: Any
    classes: Any


class Data(NamedTuple):
    """Rows of units; what each row's ln P adds to theirs; and a classifier's classes as indices."""

    rows: Rows
    log_terms: Array | float = 0.0
    classes: Array | None = None

    def only(self, indices: Array) -> "Data":
        log_terms = np.broadcast_to(self.log_terms, self.rows.n_rows)[indices]
        return Data(
            self.rows.only(indices),
            log_terms,
            None if self.classes is None else self.classes[indices],
        )

    def weighted(self, sample_weight: Any) -> "Data":
        weights = checked_weights(sample_weight, self.rows.n_rows)
        return self if weights is None else self._replace(rows=self.rows.weighted(weights))


def without_weightless(
    X: Any, y: Any, sample_weight: Any, features: Iterable[str]
) -> tuple[Any, ...]:
    """The same three, less the rows of weight 0, which must not even decide a column's levels."""
    X = sample_table(X)
    weights = split_weights(X, features)[1] if sample_weight is None else sample_weight
    if weights is None:
        return X, y, None
    weights = np.asarray(weights)
    kept = np.flatnonzero(np.asarray(checked_weights(weights, len(np.atleast_1d(weights)))))
    labels, classes = y if isinstance(y, Declared) else (y, None)
    if len(kept) == weights.size:
        return X, y, sample_weight
    try:
        X, labels, weights = (
            None if part is None else _safe_indexing(part, kept)
            for part in indexable(X, labels, weights)
        )
    except ValueError as error:
        raise InputError(f"Each row needs one sample_weight, and one label: {error}") from error
    return X, Declared(labels, classes) if isinstance(y, Declared) else labels, weights


def fingerprint(*parts: Data | None) -> str:
    matrices = [
        rows
        for part in parts
        if part is not None
        for rows in [part.rows] + ([] if part.classes is None else [Rows(part.classes[:, None])])
    ]
    return " ".join(rows.fingerprint() for rows in matrices)
