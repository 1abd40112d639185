"""Training rows in the user's own storage, read a batch at a time and never copied whole."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from qbm.ising import Array
from qbm.support.errors import InputError
from qbm.support.randomness import stream

_CELLS_AT_ONCE = 2**20


class Rows:
    """A dense or CSR matrix of any type. `scale` (2, width) maps its two rows to 0 and 1."""

    def __init__(self, matrix: Any, scale: Array | None = None) -> None:
        self.matrix, self.scale = matrix, scale
        self.n_rows, self.width = matrix.shape

    def _stored(self, indices: Array | slice) -> Array:
        part = self.matrix[indices]
        return part.toarray() if sparse.issparse(part) else np.asarray(part)

    def take(self, indices: Array | slice) -> Array:
        values = np.array(self._stored(indices), float, order="C")
        if self.scale is None:
            return values
        return np.clip((values - self.scale[0]) / (self.scale[1] - self.scale[0]), 0, 1)

    def chunks(self, as_stored: bool = False) -> Iterator[Array]:
        """Floats or, for quick passes over unscaled data, the stored type."""
        step = max(1, _CELLS_AT_ONCE // self.width)
        read = self._stored if as_stored and self.scale is None else self.take
        return (read(slice(first, first + step)) for first in range(0, self.n_rows, step))

    def check(self, probabilities: bool = True, allow_missing: bool = False) -> None:
        first = 0
        for chunk in self.chunks(as_stored=True):
            good = (chunk >= 0) & (chunk <= 1) if probabilities else np.isfinite(chunk)
            if allow_missing:
                good |= np.isnan(chunk)
            if not good.all():
                row, column = np.argwhere(~good)[0]
                raise _bad_value(chunk[row, column], first + row, column)
            first += len(chunk)

    @cached_property
    def means(self) -> Array:
        # Counts are exact; other sums round by their order, so they use one layout.
        chunks = self.chunks(as_stored=self.is_binary)
        return np.sum([chunk.sum(axis=0, dtype=float) for chunk in chunks], axis=0) / self.n_rows

    @cached_property
    def is_binary(self) -> bool:
        return all(((chunk == 0) | (chunk == 1)).all() for chunk in self.chunks(as_stored=True))

    def range(self) -> Array:
        """A `scale` that puts each column in [0, 1]: none is needed if all of them already are."""
        low = np.min([chunk.min(axis=0) for chunk in self.chunks()], axis=0)
        high = np.max([chunk.max(axis=0) for chunk in self.chunks()], axis=0)
        if low.min() >= 0 and high.max() <= 1:
            return np.array([np.zeros(self.width), np.ones(self.width)])
        return np.array([low, np.where(high > low, high, low + np.maximum(1, abs(low)))])

    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(self.matrix.shape).encode())
        for chunk in self.chunks(as_stored=True):
            values = np.packbits(chunk != 0) if self.is_binary else chunk.astype("<f4", order="C")
            digest.update(values.tobytes())
        return digest.hexdigest()


def _bad_value(value: float, row: int, column: int) -> InputError:
    place = f"at row {row}, column {column} (counting from 0)"
    if np.isnan(value):
        return InputError(f"The data has a NaN {place}. Drop that row, or fill it with complete().")
    if np.isinf(value):
        return InputError(f"The data has inf {place}.")
    return InputError(
        f"The data must lie in [0, 1], but has {value:g} {place}. Threshold or rescale it, or"
        " pass a DataFrame to have its columns encoded."
    )


class Batches:
    """The rows of each update: shuffled once per pass, as a function of the seed and the step."""

    def __init__(self, n_rows: int, batch_size: int, seed: int, purpose: str) -> None:
        self.per_pass = -(-n_rows // batch_size)
        self.n_rows, self._seed, self._purpose = n_rows, seed, purpose
        self._pass, self._order = -1, np.arange(n_rows)

    def indices(self, step: int) -> Array:
        """Batches differ in size by at most one row, so that no row gets more weight."""
        this_pass, k = divmod(step, self.per_pass)
        if this_pass != self._pass and self.per_pass > 1:
            self._order = stream(self._seed, self._purpose, this_pass).permutation(self.n_rows)
            self._pass = this_pass
        n = self.n_rows
        return self._order[k * n // self.per_pass : (k + 1) * n // self.per_pass]
