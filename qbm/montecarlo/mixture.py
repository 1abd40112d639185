"""Mixtures of independent spins, which propose states for a target."""

import numpy as np

from qbm.ising import Array
from qbm.kernels.arrays.squares import matmul
from qbm.kernels.sweeps import free_spins
from qbm.montecarlo.target import Target


class Mixture:
    """q(x), a mixture of components in which some retained spins are independent in given fields.

    `fields` are (n_components, n_slices, n_spins). Components, like chains, are shared in equal,
    consecutive runs among the target's rows. `shares` are those of one row's; by default equal.
    """

    def __init__(self, target: Target, fields: Array, shares: Array | None = None) -> None:
        self._batch, self._ring = target.problem.batch, target.ring(fields.shape[1])
        self._fields = fields if target.power is None else target.power * fields
        self._log_norms = free_spins.log_sums(self._fields, *self._ring).reshape(self._batch, -1)
        self._shares = np.ones(self._log_norms.shape[1]) if shares is None else shares
        self._log_norms -= np.log(self._shares)

    def draw(self, n_chains: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """States, and the component of its row that each came from."""
        totals = self._shares.cumsum()
        sources = totals.searchsorted(totals[-1] * rng.random(n_chains))
        places = sources
        if self._batch > 1:
            places = sources + len(totals) * (np.arange(n_chains) * self._batch // n_chains)
        return free_spins.draw(self._fields[places], *self._ring, rng), sources

    def _exponents(self, states: Array) -> Array:
        lines = states.astype(np.float32).reshape(self._batch, len(states) // self._batch, -1)
        fields = self._fields.reshape(*self._log_norms.shape, lines.shape[2])
        return matmul(lines, (-self._ring[0] * fields).swapaxes(1, 2))

    def log_components(self, states: Array) -> Array:
        """ln q_k(x) of classical states, as (batch, chains, components)."""
        return self._exponents(states) - self._log_norms[:, None]

    def log_q(self, states: Array) -> Array:
        """ln q(x) but for a constant, as (n_chains,)."""
        log_q = free_spins.log_sum_exp(self._exponents(states), -self._log_norms)
        return log_q + free_spins.log_kinks(states, self._ring[1]) if states.shape[1] > 1 else log_q

    def log_q_of_both(self, first: Array, second: Array) -> tuple[Array, Array]:
        """In one call, each as (batch, chains of a row)."""
        by_row = self._batch, len(first) // self._batch, *first.shape[1:]
        both = np.concatenate([first.reshape(by_row), second.reshape(by_row)], axis=1)
        log_q = self.log_q(both.reshape(2 * len(first), *by_row[2:])).reshape(self._batch, 2, -1)
        return log_q[:, 0], log_q[:, 1]
