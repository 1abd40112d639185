"""A `Summed` problem's distribution, by listing every state of its spins."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from qbm.ising import Array, Moments
from qbm.ising.spectrum import spins_of
from qbm.ising.summed import Expected, Summed

_CELLS_AT_ONCE = 2**18


class SummedEnumeration:
    """It holds batch x 2^n_spins probabilities, so callers pass few rows at a time."""

    def __init__(self, problem: Summed) -> None:
        self.problem, kinds = problem, problem.kinds
        weights = np.empty((problem.batch, 2**problem.n_spins))
        by_row = np.hstack([-problem.fields, problem.free[:, kinds.firsts]])
        for part, spins in self._states():
            weights[:, part] = (
                by_row @ np.hstack([spins, kinds.log_z(problem.summed_fields(spins))]).T
            )
        weights -= (largest := weights.max(axis=1, keepdims=True))
        # The floor keeps slow subnormal numbers out of the sums.
        np.exp(np.maximum(weights, -200, out=weights), out=weights)
        weights /= (total := weights.sum(axis=1, keepdims=True))
        self._probabilities = weights
        self.log_z = (largest + np.log(total))[:, 0] - problem.offset

    def _states(self) -> Iterator[tuple[slice, Array]]:
        n_spins = self.problem.n_spins
        n_low = min(
            n_spins, max((_CELLS_AT_ONCE // self.problem.kinds.n_units).bit_length(), 6) - 1
        )
        spins = spins_of(np.arange(2**n_low), n_spins).astype(float)
        for first in range(0, 2**n_spins, 2**n_low):
            spins[:, n_low:] = spins_of(np.array(first), n_spins)[n_low:]
            yield slice(first, first + 2**n_low), spins

    def expected(self, row_weights: Array | None = None) -> Expected:
        """The products are summed over the free units only, and only if rows have weights."""
        problem = self.problem
        means = np.zeros((problem.batch, problem.n_spins + problem.kinds.n_units))
        products = np.zeros(problem.across.shape)
        for part, spins in self._states():
            units, chances = (
                problem.kinds.means(problem.summed_fields(spins)),
                self._probabilities[:, part],
            )
            means += chances @ np.hstack([spins, units])
            if row_weights is not None:
                products += spins.T @ (units * (chances.T @ (row_weights[:, None] * problem.free)))
        return Expected(means[:, : problem.n_spins], means[:, problem.n_spins :], products)

    @cached_property
    def _means(self) -> Array:
        return self.expected().spins

    def moments(self, row_weights: Array) -> Moments:
        return Moments(self._means, np.zeros((1, 0)))

    def draw(self, n_reads: int, rng: np.random.Generator) -> Array:
        states = [rng.choice(len(p), n_reads, p=p) for p in self._probabilities]
        return spins_of(np.array(states), self.problem.n_spins)
