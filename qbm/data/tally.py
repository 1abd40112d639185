"""A numeric column as its distinct values and their weights, so that a weight of 2 is two rows."""

from typing import Any, NamedTuple

import numpy as np

from qbm.ising import Array


class Tally(NamedTuple):
    """`values` in order, with positive `counts` that need not be whole."""

    values: Array
    counts: Array

    @classmethod
    def of(cls, cells: Array, weights: Array | None = None) -> "Tally":
        values, places = np.unique(cells, return_inverse=True)
        return cls(values, np.bincount(places, weights).astype(float))

    def only(self, kept: Array) -> "Tally":
        return Tally(self.values[kept], self.counts[kept])

    def average(self, values: Array) -> float:
        return float(np.average(values, weights=self.counts))

    @property
    def mean(self) -> float:
        return self.average(self.values)

    @property
    def spread(self) -> float:
        width = float(self.values[-1] - self.values[0])  # which keeps the squares in range
        return width and width * self.average(((self.values - self.mean) / width) ** 2) ** 0.5

    def quantile(self, share: float) -> Any:
        totals = self.counts.cumsum()
        return self.values[totals[:-1].searchsorted(share * totals[-1], side="right")].item()

    @property
    def median(self) -> Any:
        return self.quantile(0.5)

    def bins(self, n_bins: int) -> list["Tally"]:
        """Up to `n_bins` of about equal counts. A common value takes one bin, and no more."""
        places, sizes = np.arange(len(self.counts)), self.counts
        if len(sizes) > n_bins:
            for _ in range(100):
                sizes = sizes.clip(max=sizes.sum() / n_bins)
            places = ((sizes.cumsum() - sizes / 2) / sizes.sum() * n_bins).astype(int)
        cuts = 1 + np.flatnonzero(np.diff(places))
        return list(map(Tally, np.split(self.values, cuts), np.split(self.counts, cuts)))
