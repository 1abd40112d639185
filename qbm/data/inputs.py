"""From whatever a user passes as X to a matrix of units, by what the training rows were like."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from qbm.data.encoding import Encoding
from qbm.data.learning_columns import identifiers
from qbm.data.rows import Rows, checked_weights
from qbm.data.weights import COUNTS, sample_table, split_weights
from qbm.ising import Array
from qbm.support.errors import InputError

_MOSTLY_AT_ENDS = 1 / 3
_MOST_EXPANDED_CELLS = 100_000_000


@dataclass(frozen=True)
class Inputs:
    """`n_features` columns, with an `encoding` unless they are units already.

    `named` says that they came as a table, and `owner` is for messages.
    """

    owner: str
    n_features: int
    encoding: Encoding | None = None
    named: bool = False

    @classmethod
    def learn(
        cls, owner: str, X: Any, weights: Any, role: str, numbers: str, n_bins: int
    ) -> "Inputs":
        """`role` is "generative", "classifier", or "network" for a classifier without a model."""
        learn = partial(
            Encoding.learn, classifier=role != "generative", numbers=numbers, n_bins=n_bins
        )
        if isinstance(X, pd.DataFrame):
            return cls(owner, X.shape[1], learn(X, weights=checked_weights(weights, len(X))), True)
        (rows := Rows(_array(X, "numeric", owner))).check(probabilities=False)
        rows = rows.weighted(checked_weights(weights, rows.n_rows))
        if numbers in ("auto", "codes") and _stand_for_units(rows, role, numbers):
            return cls(owner, rows.width)
        table = _table(rows.matrix, range(rows.width))
        return cls(owner, rows.width, learn(table, may_drop=False, weights=rows.weights))

    def rows(self, X: Any) -> tuple[Rows, Array | float]:
        """And what each row's ln P adds to that of its units."""
        if not (self.named and isinstance(X, pd.DataFrame)):
            X = _array(X, None if self.named else "numeric", self.owner)
            if X.shape[1] != self.n_features:
                hint = " If each column is one example, transpose it (--transpose)."
                raise InputError(
                    f"X has {X.shape[1]} features, but {self.owner} is expecting"
                    f" {self.n_features} features as input: the columns of its training rows."
                    + hint
                    * (X.shape[0] == self.n_features)
                )
        if self.encoding is None:
            return Rows(X), 0.0
        if not self.named:
            Rows(X).check(probabilities=False)
        units, log_terms = self.encoding.encode_with_terms(self.table(X))
        return Rows(units, kinds=self.encoding.kinds), log_terms

    def table(self, X: Any) -> pd.DataFrame:
        """A DataFrame's columns are matched by name, if the training rows had names."""
        X = sample_table(X) if self.named else arranged(X, self)[0]
        return X if self.named and isinstance(X, pd.DataFrame) else _table(X, self.names)

    def as_given(self, table: pd.DataFrame) -> Any:
        """In the form of the training rows."""
        return table if self.named else table.infer_objects().to_numpy()

    @property
    def names(self) -> list[Any]:
        if self.encoding is None:
            return list(range(self.n_features))
        return [column.name for column in self.encoding.columns]

    @property
    def floors(self) -> Array:
        return self.encoding.floors if self.encoding else np.empty(0)

    def to_settings(self) -> dict[str, Any]:
        encoding = self.encoding and self.encoding.to_settings()
        return {"n_features": self.n_features, "encoding": encoding, "named": self.named}

    @classmethod
    def from_settings(cls, owner: str, settings: dict[str, Any]) -> "Inputs":
        encoding = settings["encoding"] and Encoding.from_settings(settings["encoding"])
        return cls(owner, settings["n_features"], encoding, settings["named"])


def arranged(
    X: Any, inputs: Inputs | None, labels: Sequence[Hashable] = ()
) -> tuple[Any, Array | None]:
    """The rows of X, and the weights that it carries. `inputs` are a fitted model's.

    Columns that are named like the visible units' `labels` come in their order. A sample set's
    variables have no order of their own, so they are never matched by place.
    """
    X = sample_table(X)
    if not isinstance(X, pd.DataFrame):
        return X, None
    if inputs and inputs.named:
        return split_weights(X, inputs.names)
    rows, weights = split_weights(X)
    is_sample_set = COUNTS in X
    if is_sample_set:
        rows = rows.drop(columns=identifiers(rows))  # such as the index that pandas saves
    numbered = range(inputs.n_features if inputs else rows.shape[1]) if is_sample_set else ()
    names = [str(label) for label in labels or numbered]
    if sorted(names) == sorted(map(str, rows.columns)):
        rows = rows.rename(columns=str)[names]
    elif is_sample_set and (inputs or labels):
        raise InputError(
            f"The sample set has the variables {', '.join(map(str, rows.columns[:5]))}, and the"
            f" model's visible units are {', '.join(names[:5])} (up to five of each). Relabel them."
        )
    if is_sample_set and inputs and not inputs.encoding and rows.isin((-1, 1)).all(axis=None):
        rows = (rows + 1) // 2  # such a model takes bits
    return rows, weights


def _stand_for_units(rows: Rows, role: str, numbers: str) -> bool:
    """Whether an array holds bits or grey values. A classifier scales those that are like ink."""
    if role == "generative":
        return rows.is_in_unit_range
    if numbers == "codes" or (role == "network" and rows.is_in_unit_range):
        return True
    if rows.ends.min() == -1 and (rows.shares_at(np.array([[-1], [1]])) == 1).all():
        return False  # a spin that never flipped in training must still have both values
    shares = rows.shares_at(rows.ends)
    if (shares == 1).all():
        return True
    return rows.n_counted >= 30 and bool(shares[shares < 1].mean() > _MOSTLY_AT_ENDS)


def _unmasked(X: Any) -> Any:
    return X.astype(float).filled(np.nan) if np.ma.is_masked(X) else X


def _table(X: Any, names: Any) -> pd.DataFrame:
    if hasattr(X, "toarray") and math.prod(X.shape) > _MOST_EXPANDED_CELLS:
        raise InputError(
            f"This sparse matrix of {X.shape[0]:,} x {X.shape[1]:,} numbers would have to be made"
            f" dense, and the limit for that is {_MOST_EXPANDED_CELLS:,} cells. Values in [0, 1],"
            " such as X > 0, stay sparse at any size."
        )
    return pd.DataFrame(
        X.toarray() if hasattr(X, "toarray") else np.asarray(_unmasked(X)), columns=names
    )


def _array(X: Any, dtype: str | None, owner: str) -> Any:
    try:
        return check_array(
            _unmasked(X), accept_sparse="csr", dtype=dtype, ensure_all_finite=False, estimator=owner
        )
    except ValueError as error:
        raise InputError(str(error)) from error
