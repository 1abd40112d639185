"""A mixed target's distribution in closed form: either side is listed, and the other marginalised.

Means are those of the spins and then of their neighbours. Pairs are the products of a spin and a
free neighbour, in the order of `across`.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp

from qbm.ising import Array, Moments, Problem
from qbm.ising.ensemble import draw_spins
from qbm.ising.kinds import BINARY
from qbm.ising.spectrum import spins_of
from qbm.montecarlo.enumeration import drawn_indices
from qbm.montecarlo.ising_form import Neighbours

_CELLS_AT_ONCE = 2**18


class SpinEnumeration:
    """Every state of the spins. It holds batch x 2^n_spins probabilities."""

    def __init__(self, problem: Problem, neighbours: Neighbours) -> None:
        self._n_spins, self._neighbours, kinds = problem.n_spins, neighbours, neighbours.kinds
        weights = np.empty((problem.batch, 2**problem.n_spins))
        by_row = np.hstack([-problem.fields, neighbours.free[:, kinds.firsts]])
        for part, spins in self._states():
            weights[:, part] = by_row @ np.hstack([spins, kinds.log_z(neighbours.fields(spins))]).T
        largest = weights.max(axis=1, keepdims=True)
        weights -= largest
        # The floor keeps slow subnormal numbers out of the sums.
        np.exp(np.maximum(weights, -200, out=weights), out=weights)
        total = weights.sum(axis=1, keepdims=True)
        self._probabilities = np.divide(weights, total, out=weights)
        self.log_z = (largest + np.log(total))[:, 0] - problem.offset

    def _states(self) -> Iterator[tuple[slice, Array]]:
        n_spins, n_units = self._n_spins, self._neighbours.kinds.n_units
        n_low = min(n_spins, max((_CELLS_AT_ONCE // n_units).bit_length(), 6) - 1)
        spins = spins_of(np.arange(2**n_low), n_spins).astype(float)
        for first in range(0, 2**n_spins, 2**n_low):
            spins[:, n_low:] = spins_of(np.array(first), n_spins)[n_low:]
            yield slice(first, first + 2**n_low), spins

    def moments(self, row_weights: Array) -> Moments:
        neighbours = self._neighbours
        means = np.zeros((len(row_weights), sum(neighbours.across.shape)))
        products = np.zeros(neighbours.across.shape)
        for part, spins in self._states():
            units = neighbours.kinds.means(neighbours.fields(spins))
            probabilities = self._probabilities[:, part]
            means += probabilities @ np.hstack([spins, units])
            if row_weights.any():
                shares = probabilities.T @ (row_weights[:, None] * neighbours.free)
                products += spins.T @ (units * shares)
        return Moments(means, products.reshape(1, -1))

    def draw(self, n_reads: int, rng: np.random.Generator) -> Array:
        return spins_of(drawn_indices(self._probabilities, n_reads, rng), self._n_spins)


class NeighbourEnumeration:
    """Every state of the free neighbours, which must be discrete and the same in all rows."""

    def __init__(self, problem: Problem, neighbours: Neighbours) -> None:
        self._states = neighbours.kinds.states(neighbours.free[0])
        self._fields = problem.fields[:, None] + self._states @ neighbours.across.T
        log_weights = BINARY.log_z(self._fields).sum(axis=2) - self._states @ neighbours.own
        totals = logsumexp(log_weights, axis=1)
        self._probabilities = np.exp(log_weights - totals[:, None])
        self.log_z = totals - problem.offset

    def moments(self, row_weights: Array) -> Moments:
        spins = self._probabilities[..., None] * BINARY.means(self._fields)
        products = np.tensordot(row_weights, spins, 1).T @ self._states
        means = np.hstack([spins.sum(axis=1), self._probabilities @ self._states])
        return Moments(means, products.reshape(1, -1))

    def draw(self, n_reads: int, rng: np.random.Generator) -> Array:
        chosen = drawn_indices(self._probabilities, n_reads, rng)
        fields = np.take_along_axis(self._fields, chosen[..., None], axis=1)
        return draw_spins(BINARY.means(fields), rng)
