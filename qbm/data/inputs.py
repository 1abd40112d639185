"""From whatever a user passes as X to a matrix of units, by what the training rows were like."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from qbm.data.encoding import Encoding
from qbm.ising import Array
from qbm.support.errors import InputError


@dataclass(frozen=True)
class Inputs:
    """`n_features` columns, with an `encoding` if they came as a table. `owner` is for messages."""

    owner: str
    n_features: int
    encoding: Encoding | None = None

    @classmethod
    def learn(cls, owner: str, X: Any, keep_numbers: bool) -> "Inputs":
        if isinstance(X, pd.DataFrame):
            return cls(owner, X.shape[1], Encoding.learn(X, keep_numbers))
        return cls(owner, _array(X, "numeric", owner).shape[1])

    def matrix(self, X: Any, allow_missing: bool = False) -> Any:
        """Dense or CSR. A DataFrame's columns are matched by name."""
        if self.encoding is None or not isinstance(X, pd.DataFrame):
            X = _array(X, None if self.encoding else "numeric", self.owner)
            if X.shape[1] != self.n_features:
                raise InputError(
                    f"X has {X.shape[1]} features, but {self.owner} is expecting"
                    f" {self.n_features} features as input."
                )
        return X if self.encoding is None else self.encoding.encode(self.table(X), allow_missing)

    def table(self, X: Any) -> pd.DataFrame:
        if isinstance(X, pd.DataFrame):
            return X
        return pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X, columns=self.names)

    @property
    def names(self) -> Array:
        if self.encoding is None:
            raise AttributeError("The model was fitted on an array, whose columns have no names.")
        return np.array([column.name for column in self.encoding.columns], object)

    def to_settings(self) -> dict[str, Any]:
        encoding = self.encoding and self.encoding.to_settings()
        return {"n_features": self.n_features, "encoding": encoding}

    @classmethod
    def from_settings(cls, owner: str, settings: dict[str, Any]) -> "Inputs":
        encoding = settings["encoding"] and Encoding.from_settings(settings["encoding"])
        return cls(owner, settings["n_features"], encoding)


def _array(X: Any, dtype: str | None, owner: str) -> Any:
    try:
        return check_array(
            X, accept_sparse="csr", dtype=dtype, ensure_all_finite=False, estimator=owner
        )
    except ValueError as error:
        raise InputError(str(error)) from error
