"""Kinds of unit. In the fields f, a column whose units have the values s has the energy f . s.

Given the fields, the columns are independent. So each kind needs only its log partition function,
its mean and its draw. Fields and values are (..., n_units).
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from qbm.ising.ensemble import draw_spins
from qbm.ising.graph import Array, as_slice


class Binary:
    """One spin."""

    code, n_units, n_states = -1, 1, 2

    def log_z(self, fields: Array) -> Array:
        size = np.abs(fields)
        return size + np.log(1 + np.exp(-2 * size))

    def means(self, fields: Array) -> Array:
        return np.tanh(-fields)

    def draw(self, fields: Array, rng: np.random.Generator) -> Array:
        return draw_spins(self.means(fields), rng)


class Gaussian:
    """One real number, which also has the energy s^2 / 2."""

    code, n_units, n_states = 0, 1, np.inf

    def log_z(self, fields: Array) -> Array:
        return fields**2 / 2 + float(np.log(2 * np.pi) / 2)

    def means(self, fields: Array) -> Array:
        return -fields

    def draw(self, fields: Array, rng: np.random.Generator) -> Array:
        return rng.standard_normal(fields.shape) - fields


@dataclass(frozen=True)
class Categorical:
    """One spin for each of its levels, of which just one is up."""

    n_units: int

    @property
    def n_states(self) -> int:
        return self.n_units

    code = n_states


BINARY, GAUSSIAN = Binary(), Gaussian()
Kind = Binary | Gaussian | Categorical


class Levels:
    """The levels of categorical columns of these `sizes`, side by side."""

    def __init__(self, sizes: Array) -> None:
        self.sizes, self.starts = sizes, np.cumsum(sizes) - sizes

    def sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts, axis=-1)

    def spread(self, values: Array) -> Array:
        """Each column's value, at all of its levels."""
        return values.repeat(self.sizes, axis=-1)

    def _odds(self, fields: Array) -> tuple[Array, Array]:
        least = np.minimum.reduceat(fields, self.starts, axis=-1)
        return np.exp(2 * (self.spread(least) - fields)), least

    def log_z(self, fields: Array) -> Array:
        odds, least = self._odds(fields)
        return np.log(self.sums(odds)) - 2 * least + self.sums(fields)

    def probabilities(self, fields: Array) -> Array:
        odds, _ = self._odds(fields)
        return odds / self.spread(self.sums(odds))

    def means(self, fields: Array) -> Array:
        return 2 * self.probabilities(fields) - 1

    def draw(self, fields: Array, rng: np.random.Generator) -> Array:
        waits = rng.standard_exponential(fields.shape) / self._odds(fields)[0].clip(1e-30)
        return 2.0 * (waits == self.spread(np.minimum.reduceat(waits, self.starts, axis=-1))) - 1


class Kinds:
    """`columns` in a row.

    Attributes
    ----------
    binary, gaussian, categorical
        The indices of each kind's units.
    firsts : (n_columns,)
        Each column's first unit, in the order in which `log_z` gives the columns.
    """

    def __init__(self, columns: tuple[Kind, ...]) -> None:
        self.columns = columns
        of_unit = np.array([type(kind) for kind in columns for _ in range(kind.n_units)], object)
        self.n_units = len(of_unit)
        self.binary = np.flatnonzero(of_unit == Binary)
        self.gaussian = np.flatnonzero(of_unit == Gaussian)
        self.categorical = np.flatnonzero(of_unit == Categorical)
        self.levels = Levels(np.array([k.n_units for k in columns if type(k) is Categorical], int))
        self.firsts = np.concatenate(
            [self.binary, self.gaussian, self.categorical[self.levels.starts]]
        )
        parts: list[tuple[Binary | Gaussian | Levels, Array]] = [
            (BINARY, self.binary),
            (GAUSSIAN, self.gaussian),
            (self.levels, self.categorical),
        ]
        self._parts = [(kind, as_slice(units)) for kind, units in parts if len(units)]

    @staticmethod
    def of(columns: Sequence[Kind]) -> "Kinds":
        """The same object for the same columns, so that what depends on them can be cached."""
        return _kinds(tuple(columns))

    @staticmethod
    def from_codes(codes: Array) -> "Kinds":
        """From each column's `code`, which is how files hold it."""
        return _decoded(codes.astype(np.int64, copy=False).tobytes())

    @cached_property
    def codes(self) -> Array:
        return np.array([kind.code for kind in self.columns])

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *(kind.n_units for kind in self.columns)])[:-1]

    def n_bits(self, free: Array) -> Array:
        """log2 of the number of states of the columns that are `free` (rows, n_units)."""
        bits = np.log2([kind.n_states for kind in self.columns])
        return np.where(free[:, self._starts], bits, 0).sum(axis=1)

    def states(self, free: Array) -> Array:
        """Every state (n_states, n_units) of the discrete columns that are `free`; others are 0."""
        choices = [
            np.array([[-1], [1]]) if kind is BINARY else 2 * np.eye(kind.n_units) - 1
            for kind in itertools.compress(self.columns, free[self._starts])
        ]
        listed = [np.concatenate(state) for state in itertools.product(*choices)]
        states = np.zeros((len(listed), self.n_units))
        states[:, free] = listed
        return states

    def log_z(self, fields: Array) -> Array:
        return np.concatenate([kind.log_z(fields[..., at]) for kind, at in self._parts], axis=-1)

    def means(self, fields: Array) -> Array:
        means = np.empty_like(fields)
        for kind, at in self._parts:
            means[..., at] = kind.means(fields[..., at])
        return means

    def draw(self, fields: Array, rng: np.random.Generator, spins: Array | None = None) -> Array:
        """`spins`, in the shape of `fields`, may hold draws of the binary units already."""
        values = np.empty_like(fields) if spins is None else spins.astype(fields.dtype)
        for kind, at in self._parts:
            if spins is None or not isinstance(kind, Binary):
                values[..., at] = kind.draw(fields[..., at], rng)
        return values

    def fields_for(self, means: Array) -> Array:
        """Those in which independent units have these means."""
        bounded = means.clip(-1 + 1e-12, 1 - 1e-12)
        fields = -np.arctanh(bounded)
        fields[self.gaussian] = -means[self.gaussian]
        fields[self.categorical] = -np.log1p(bounded[self.categorical]) / 2
        return fields


_kinds = lru_cache(maxsize=64)(Kinds)


@lru_cache(maxsize=64)  # every update reads its machine from a state
def _decoded(codes: bytes) -> Kinds:
    fixed: dict[int, Kind] = {BINARY.code: BINARY, GAUSSIAN.code: GAUSSIAN}
    return Kinds.of(
        [fixed.get(c) or Categorical(c) for c in np.frombuffer(codes, np.int64).tolist()]
    )


@lru_cache(maxsize=64)
def padded(kinds: Kinds | None, n_units: int) -> Kinds:
    """These kinds, followed by binary units up to `n_units`."""
    first = kinds or Kinds.of([])
    return Kinds.of([*first.columns, *[BINARY] * (n_units - first.n_units)])
