"""Kinds of unit. In the fields f, a column whose units have the values s has the energy f . s.

Given the fields, the columns are independent. So each kind needs only its log partition function,
its mean and its draw. Fields and values are (..., n_units).
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from qbm.ising.ensemble import draw_spins
from qbm.ising.graph import Array, as_slice

BINARY, GAUSSIAN = -1, 0


class Binary:
    """One spin."""

    def log_z(self, fields: Array) -> Array:
        size = np.abs(fields)
        return size + np.log(1 + np.exp(-2 * size))

    def means(self, fields: Array) -> Array:
        return np.tanh(-fields)

    def draw(self, fields: Array, rng: np.random.Generator) -> Array:
        return draw_spins(self.means(fields), rng)


class Gaussian:
    """One real number, which also has the energy s^2 / 2."""

    def log_z(self, fields: Array) -> Array:
        return fields**2 / 2 + float(np.log(2 * np.pi) / 2)

    def means(self, fields: Array) -> Array:
        return -fields

    def draw(self, fields: Array, rng: np.random.Generator) -> Array:
        return rng.standard_normal(fields.shape) - fields


class Categorical:
    """One spin for each level, of which just one is up; for columns of these `sizes`."""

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

    def chances(self, fields: Array) -> Array:
        odds, _ = self._odds(fields)
        return odds / self.spread(self.sums(odds))

    def means(self, fields: Array) -> Array:
        return 2 * self.chances(fields) - 1

    def draw(self, fields: Array, rng: np.random.Generator) -> Array:
        waits = rng.standard_exponential(fields.shape) / self._odds(fields)[0].clip(1e-30)
        return 2.0 * (waits == self.spread(np.minimum.reduceat(waits, self.starts, axis=-1))) - 1


class Kinds:
    """Columns in a row. Each of `codes` is BINARY, GAUSSIAN, or a categorical one's levels.

    Attributes
    ----------
    binary, gaussian, categorical
        The indices of each kind's units.
    firsts : (n_columns,)
        Each column's first unit, in the order in which `log_z` gives the columns.
    """

    def __init__(self, codes: tuple[int, ...]) -> None:
        self.codes, columns = codes, np.array(codes, int)
        of_unit = columns.repeat(columns.clip(1))
        self.n_units, self.levels = len(of_unit), Categorical(columns[columns > 0])
        self.binary, self.gaussian, self.categorical = map(
            np.flatnonzero, (of_unit == BINARY, of_unit == GAUSSIAN, of_unit > 0)
        )
        parts: list[tuple[Binary | Gaussian | Categorical, Array]] = [
            (Binary(), self.binary),
            (Gaussian(), self.gaussian),
            (self.levels, self.categorical),
        ]
        self._parts = [(kind, as_slice(units)) for kind, units in parts if len(units)]
        self.firsts = np.concatenate(
            [self.binary, self.gaussian, self.categorical[self.levels.starts]]
        )

    @staticmethod
    def of(codes: Sequence[int] | Array) -> "Kinds":
        """The same object for the same codes, so that what depends on them can be cached."""
        return _kinds(tuple(np.asarray(codes, int).tolist()))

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

    def __str__(self) -> str:
        counts = len(self.binary), len(self.levels.sizes), len(self.gaussian)
        named = zip(counts, ("binary", "categorical", "Gaussian"), strict=True)
        return ", ".join(f"{count:,} {name}" for count, name in named if count)


_kinds = lru_cache(maxsize=64)(Kinds)
