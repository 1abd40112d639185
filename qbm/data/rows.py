"""Training rows in the user's own storage, read a batch at a time and never copied whole."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from qbm.data.weights import effective_size
from qbm.ising import Array
from qbm.ising.ensemble import resample
from qbm.ising.kinds import Kinds
from qbm.support.errors import InputError
from qbm.support.randomness import stream

_CELLS_AT_ONCE = 2**20
_LARGE_WEIGHT = 10


class Rows:
    """A dense or CSR matrix of any type, with NaN for a missing cell.

    `scale` (2, width) maps its two rows to 0 and 1. `weights` (n_rows,) say how often each row
    counts, and `kinds` what the units are, if not all binary.
    """

    def __init__(
        self, matrix: Any, scale: Array | None = None, weights: Array | None = None,
        kinds: Kinds | None = None,
    ) -> None:  # fmt: skip
        self.matrix, self.scale, self.weights, self.kinds = matrix, scale, weights, kinds
        self.n_rows, self.width = matrix.shape

    def weighted(self, weights: Array | None) -> "Rows":
        return Rows(self.matrix, self.scale, weights, self.kinds)

    def only(self, indices: Array) -> "Rows":
        weights = None if self.weights is None else self.weights[indices]
        return Rows(self.matrix[indices], self.scale, weights, self.kinds)

    @cached_property
    def has_repeats(self) -> bool:
        """Whether the weights count repeats.

        Whole numbers do, unless all are large on rows that cannot be a table of counts: ones with
        real numbers, or that are listed twice. Those are a survey's weights.
        """
        if self.weights is None or (self.weights % 1).any():
            return False
        if self.weights[self.weights > 0].min() < _LARGE_WEIGHT:
            return True
        if self.is_grey or (self.kinds and len(self.kinds.gaussian)):
            return False
        return len({hash(row.tobytes()) for part in self.chunks() for row in part}) == self.n_rows

    @cached_property
    def n_counted(self) -> int:
        """The rows' worth as evidence."""
        if self.weights is None:
            return self.n_rows
        return round(self.weights.sum()) if self.has_repeats else effective_size(self.weights)

    def _stored(self, indices: Array | slice) -> Array:
        part = self.matrix[indices]
        return np.asarray(part) if isinstance(part, np.ndarray) else part.toarray()

    def take(self, indices: Array | slice) -> Array:
        values = np.array(self._stored(indices), float, order="C")
        if self.scale is None:
            return values
        return np.clip((values - self.scale[0]) / (self.scale[1] - self.scale[0]), 0, 1)

    def chunks(self, as_stored: bool = False) -> Iterator[Array]:
        """Floats or, for quick passes over unscaled data, the stored type."""
        read, starts = self._stored if as_stored and self.scale is None else self.take, self._starts
        return (read(slice(first, first + starts.step)) for first in starts)

    def parts(self) -> Iterator[tuple[Array, Array]]:
        """Each chunk, with its rows' shares of the whole weight."""
        weights = np.ones(self.n_rows) if self.weights is None else self.weights
        return zip(self.chunks(), np.split(weights / weights.sum(), self._starts[1:]), strict=True)

    @property
    def n_chunks(self) -> int:
        return len(self._starts)

    @property
    def _starts(self) -> range:
        return range(0, self.n_rows, max(1, _CELLS_AT_ONCE // self.width))

    def check(self, probabilities: bool = True) -> None:
        first = 0
        for chunk in self.chunks(as_stored=True):
            if (bad := (chunk < 0) | (chunk > 1) if probabilities else np.isinf(chunk)).any():
                row, column = np.argwhere(bad)[0]
                raise _bad_value(chunk[row, column], first + row, column)
            first += len(chunk)

    @cached_property
    def has_missing(self) -> bool:
        floats = self.matrix.dtype.kind == "f"
        return floats and any(np.isnan(chunk).any() for chunk in self.chunks(as_stored=True))

    @cached_property
    def means(self) -> Array:
        """Over the cells that are not missing; 1/2 for a column that has none."""
        if self.weights is None and not self.has_missing:
            # Counts are exact; other sums round by their order, so they use one layout.
            chunks = self.chunks(as_stored=self.is_binary)
            return np.sum([part.sum(axis=0, dtype=float) for part in chunks], axis=0) / self.n_rows
        weights = np.ones(self.n_rows) if self.weights is None else self.weights
        sums, counts = np.zeros((2, self.width))
        for chunk in self.chunks():
            own, weights = np.split(weights, [len(chunk)])
            sums, counts = sums + own @ np.nan_to_num(chunk), counts + own @ ~np.isnan(chunk)
        return np.divide(sums, counts, out=np.full(self.width, 0.5), where=counts > 0)

    @cached_property
    def is_binary(self) -> bool:
        """Whether all cells that are not missing are 0 or 1."""
        return all(
            ((chunk == 0) | (chunk == 1) | (chunk != chunk)).all()
            for chunk in self.chunks(as_stored=True)
        )

    @property
    def is_grey(self) -> bool:
        """Whether some cells hold the probability of a bit."""
        return not (self.kinds or self.is_binary)

    @cached_property
    def ends(self) -> Array:
        """(2, width): the least and the greatest value of each column."""
        low = np.fmin.reduce([np.fmin.reduce(chunk) for chunk in self.chunks(as_stored=True)])
        high = np.fmax.reduce([np.fmax.reduce(chunk) for chunk in self.chunks(as_stored=True)])
        return np.nan_to_num(np.array([low, high], float))

    @property
    def is_in_unit_range(self) -> bool:
        return bool(self.ends.min() >= 0 and self.ends.max() <= 1)

    def shares_at(self, ends: Array) -> Array:
        """(width,): of each column's cells that are missing or at one of its `ends` (2, width)."""
        shares, are_all = np.zeros(self.width), np.ones(self.width, bool)
        for part, weights in self.parts():
            at_ends = (part == ends[0]) | (part == ends[1]) | np.isnan(part)
            shares, are_all = shares + weights @ at_ends, are_all & at_ends.all(axis=0)
        return np.where(are_all, 1.0, shares.clip(max=1 - 1e-12))  # whatever the rounding

    def range(self) -> Array:
        """A `scale` that puts each column in [0, 1]: none is needed if all of them already are."""
        low, high = self.ends
        if self.is_in_unit_range:
            return np.array([np.zeros(self.width), np.ones(self.width)])
        return np.array([low, np.where(high > low, high, low + np.maximum(1, abs(low)))])

    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(self.matrix.shape).encode())
        for chunk in self.chunks(as_stored=True):
            bits = self.is_binary and not self.has_missing
            digest.update(
                (np.packbits(chunk != 0) if bits else chunk.astype("<f4", order="C")).tobytes()
            )
        if self.weights is not None:
            digest.update(self.weights.astype("<f4").tobytes())
        return digest.hexdigest()


class LabelledRows(Rows):
    """`inputs`, and then `n_copies` sets of a unit for each class.

    `classes` are indices; the units of a row whose class is -1 are missing.
    """

    def __init__(
        self, inputs: Rows, classes: Array, n_classes: int, n_copies: int, kinds: Kinds | None
    ) -> None:
        super().__init__(inputs.matrix, None, inputs.weights, kinds)
        self.inputs, self.classes, self._n_classes = inputs, classes, n_classes
        self._levels = np.tile(np.arange(n_classes), n_copies)
        self.width += len(self._levels)

    def take(self, indices: Array | slice) -> Array:
        classes = self.classes[indices, None]
        labels = np.where(classes < 0, np.nan, classes == self._levels)
        return np.hstack([self.inputs.take(indices), labels])

    _stored = take

    @cached_property
    def means(self) -> Array:
        counts = np.bincount(self.classes, self.weights, self._n_classes)
        return np.append(self.inputs.means, counts[self._levels] / counts.sum())

    @property
    def is_grey(self) -> bool:
        return self.inputs.is_grey


def _bad_value(value: float, row: int, column: int) -> InputError:
    place = f"at row {row}, column {column} (counting from 0)"
    if np.isinf(value):
        return InputError(f"The data has inf {place}.")
    return InputError(
        f"This model's data must lie in [0, 1], but has {value:g} {place}. Rescale it as the"
        " training rows were (spins by (s + 1) / 2), or fit a new model with the default `numbers`."
    )


def checked_weights(sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    try:
        weights = np.array(sample_weight, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must hold numbers: {error}.") from error
    if weights.shape not in ((), (n_rows,)):
        raise InputError(
            f"There are {n_rows:,} rows, but sample_weight has the shape {weights.shape}."
        )
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise InputError("Each sample_weight must be finite and at least 0, and not all zero.")
    return np.full(n_rows, weights)


class Batches:
    """The rows of each update: shuffled once per pass, as a function of the seed and the step.

    With weights, a pass draws each row in proportion to its weight, rounded up or down.
    """

    def __init__(self, rows: Rows, batch_size: int, seed: int, purpose: str) -> None:
        self.rows, self._seed, self._purpose = rows, seed, purpose
        self._length, self._pass, self._order = rows.n_rows, -1, np.arange(rows.n_rows)
        if rows.weights is not None:
            counted = rows.weights[rows.weights > 0]
            self._length = max(len(counted), batch_size if np.ptp(counted) else 0)
        self.per_pass = -(-self._length // batch_size)
        self.size = -(-self._length // self.per_pass)

    def shuffled(self, rng: np.random.Generator) -> Array:
        if (weights := self.rows.weights) is None:
            return rng.permutation(self._length)
        return rng.permutation(resample(weights / weights.sum(), self._length, rng))

    def indices(self, step: int) -> Array:
        """Batches differ in size by at most one row, so that no row gets more weight."""
        this_pass, k = divmod(step, self.per_pass)
        if this_pass != self._pass and (self.per_pass > 1 or self.rows.weights is not None):
            self._order = self.shuffled(stream(self._seed, self._purpose, this_pass))
            self._pass = this_pass
        n = self._length
        return self._order[k * n // self.per_pass : (k + 1) * n // self.per_pass]
