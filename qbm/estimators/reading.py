"""A user's rows as the units that an estimator trains on."""

from typing import Any, NamedTuple

import numpy as np

from qbm.data.rows import Rows, checked_weights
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
