"""Holding rows out, and how many of those also occur among the rest."""

from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd

from qbm.data.datasets import Dataset
from qbm.data.learning_columns import identifiers
from qbm.data.weights import split_weights, weights_column
from qbm.ising import Array
from qbm.support.errors import InputError
from qbm.support.randomness import stream

_MOST_COUNTED = 10**9  # NumPy's limit for hypergeometric draws


def with_test(data: Dataset, fraction: float, seed: int, distinct: bool) -> Dataset:
    (train, labels), (test, test_labels) = _hold_out(data, fraction, seed, distinct)
    data = replace(data, train=train, train_labels=labels, test=test, test_labels=test_labels)
    return replace(data, test_in_training=_share_in_training(data))


def with_validation(data: Dataset, fraction: float, seed: int, distinct: bool) -> Dataset:
    (train, labels), (held, held_labels) = _hold_out(data, fraction, seed, distinct)
    data = replace(
        data, train=train, train_labels=labels, validation=held, validation_labels=held_labels
    )
    if data.test_in_training is None:
        return data
    return replace(data, test_in_training=_share_in_training(data))


def row_groups(*parts: Any) -> Array:
    """For each row of the parts in turn, a number that equal rows share. Identifiers may differ."""
    if isinstance(parts[0], pd.DataFrame):
        tables = [split_weights(part)[0] for part in parts]
        table = pd.concat(tables).drop(columns=identifiers(tables[0]))
        if table.empty:
            return np.zeros(len(table), int)
        return pd.factorize(pd.util.hash_pandas_object(table, index=False))[0]
    digests = [sha256(row.tobytes()).digest() for part in parts for row in part]
    return pd.factorize(np.array(digests, object))[0]


def _share_in_training(data: Dataset) -> float:
    train, test = np.split(row_groups(data.train, data.test), [len(data.train)])
    return float(np.average(np.isin(test, train), weights=split_weights(data.test)[1]))


def _hold_out(data: Dataset, fraction: float, seed: int, distinct: bool) -> list[tuple[Any, Any]]:
    """The training rows and labels that are kept, then those held out, in the file's order."""
    rows, labels = data.train, data.train_labels
    rng = stream(seed, "split")
    weights = split_weights(rows)[1]
    whole = np.ones(len(rows)) if weights is None else weights
    if weights is None or distinct or (weights % 1).any():
        groups = (row_groups(rows) if distinct else np.arange(len(rows)))[whole > 0]
        found, places = np.unique(groups, return_inverse=True)
        n_groups = len(found)
        held: Array = np.zeros(len(rows))
        held[whole > 0] = (rng.permutation(n_groups) < _n_held(n_groups, fraction))[places]
        held *= whole
    elif weights.sum() < _MOST_COUNTED:
        # Holding out a counted row whole would take its state out of the training distribution.
        counts = weights.astype(np.int64)
        held = rng.multivariate_hypergeometric(counts, _n_held(counts.sum(), fraction))
    else:
        raise InputError(
            f"The counts add up to {weights.sum():.3g}, too many to split. Pass --split-distinct,"
            " --test FILE or --test-fraction 0."
        )

    def part(own: Array) -> tuple[Any, Any]:
        chosen = rows[own > 0]
        if weights is not None:
            chosen = chosen.assign(**{str(weights_column(rows)): own[own > 0]})
        return chosen, None if labels is None else labels[own > 0]

    return [part(whole - held), part(held)]


def _n_held(n_rows: int, fraction: float) -> int:
    n_held = max(1, round(fraction * n_rows))
    if n_held >= n_rows:
        raise InputError(f"{n_rows} row(s) are too few to hold some out. Pass --test-fraction 0.")
    return n_held
