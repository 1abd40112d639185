"""From a user's rows to the units that an estimator trains on."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qbm.data.encoding import Encoding
from qbm.data.inputs import Inputs, arranged
from qbm.data.rows import Rows, checked_weights
from qbm.estimators.settings import Settings
from qbm.ising import Array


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


def fingerprint(*parts: Data | None) -> str:
    matrices = [
        rows
        for part in parts
        if part is not None
        for rows in [part.rows] + ([] if part.classes is None else [Rows(part.classes[:, None])])
    ]
    return " ".join(rows.fingerprint() for rows in matrices)


@dataclass(eq=False, repr=False, kw_only=True)
class Reader(Settings):
    """An estimator's rule for its columns, which it learns from the training rows."""

    _role = "generative"  # without an annotation, it is no setting

    def _units(self, X: Any, reset: bool, labels: Sequence[Hashable] = ()) -> Data:
        if not (reset or hasattr(self, "_inputs")):
            self._states()
        X, weights = arranged(X, None if reset else self._inputs, labels)
        if reset:
            self._inputs: Inputs = Inputs.learn(
                type(self).__name__, X, self._role, self.numbers, self.n_bins
            )
        return Data(*self._inputs.rows(X)).weighted(weights)

    @property
    def encoding_(self) -> Encoding | None:
        """How a table's columns became units; `None` for an array that was units already."""
        if not hasattr(self, "_inputs"):
            self._states()
        return self._inputs.encoding

    @property
    def n_features_in_(self) -> int:
        """The number of columns in the training rows."""
        return self._inputs.n_features

    @property
    def feature_names_in_(self) -> Array:
        """Their names, after a fit on a DataFrame."""
        if not self._inputs.named:
            raise AttributeError("The model was fitted on an array, whose columns have no names.")
        return np.array(self._inputs.names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
