"""Jumps between modes: Metropolis moves to states near given centres."""

from typing import NamedTuple

import numpy as np

from qbm.ising import Array
from qbm.kernels.arrays.squares import matmul
from qbm.kernels.sweeps import free_spins
from qbm.samplers.marginal import Marginal, log_kinks


class Chains(NamedTuple):
    """Kept spins (n_chains, n_slices, n_kept), with what `Marginal.weigh` gives for them."""

    spins: Array
    log_p: Array
    fields: Array

    @classmethod
    def weighed(cls, marginal: Marginal, spins: Array) -> "Chains":
        return cls(spins, *marginal.weigh(spins))

    def take(self, indices: Array) -> "Chains":
        return Chains(*(part.take(indices, axis=0) for part in self))


class Proposals:
    """Independent kept spins in the local fields of each of `centres` (n_centres, n_spins).

    Centres, like chains, are shared in equal, consecutive runs among the rows.
    """

    def __init__(
        self, marginal: Marginal, centres: Array, n_slices: int, power: float = 1.0
    ) -> None:
        self._batch, self._ring = marginal.problem.batch, marginal.ring(n_slices)
        self._fields = power * marginal.fields_on_kept(centres, n_slices)
        self._log_norms = free_spins.log_sums(self._fields, *self._ring).reshape(self._batch, -1)

    def draw(self, n_chains: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Kept spins, and the centre that each came from."""
        per_row = len(self._fields) // self._batch
        sources: Array = rng.integers(per_row, size=(n_chains,))
        if self._batch > 1:
            sources += per_row * (np.arange(n_chains) * self._batch // n_chains)
        return free_spins.draw(self._fields[sources], *self._ring, rng), sources

    def _exponents(self, chains: Array) -> Array:
        lines = chains.astype(np.float32).reshape(self._batch, len(chains) // self._batch, -1)
        fields = self._fields.reshape(*self._log_norms.shape, lines.shape[2])
        return matmul(lines, (-self._ring[0] * fields).swapaxes(1, 2))

    def log_each(self, chains: Array) -> Array:
        """ln q_k(x) of classical chains, as (batch, chains, centres)."""
        return self._exponents(chains) - self._log_norms[:, None]

    def log_sum(self, chains: Array) -> Array:
        """ln sum_k q_k(x), as (n_chains,)."""
        log_q = free_spins.log_sum_exp(self._exponents(chains), -self._log_norms)
        return log_q + log_kinks(chains, self._ring[1]) if chains.shape[1] > 1 else log_q

    def log_ratios(self, first: Array, second: Array) -> Array:
        """`log_sum` of the first chains, less that of the second."""
        by_row = self._batch, len(first) // self._batch, *first.shape[1:]
        both = np.concatenate([first.reshape(by_row), second.reshape(by_row)], axis=1)
        log_q = self.log_sum(both.reshape(2 * len(first), *by_row[2:])).reshape(self._batch, 2, -1)
        return (log_q[:, 0] - log_q[:, 1]).ravel()


def jump(
    marginal: Marginal, chains: Chains, centres: Array, rng: np.random.Generator, power: float = 1.0
) -> tuple[Chains, Array, Array]:
    """Offer each chain x a state x' near one of `centres` (n_centres, n_spins).

    x' is drawn from q, the mean of the centres' `Proposals`, and is accepted with the probability
    min(1, p*(x') q(x) / (p*(x) q(x'))). That leaves the Boltzmann distribution as it is, whatever
    the centres are and however they were found. With `power`, the distribution is p* to that power.

    Returns the chains, the centre that each was offered, and whether it accepted.
    """
    proposals = Proposals(marginal, centres, chains.spins.shape[1], float(power))
    spins, sources = proposals.draw(len(chains.spins), rng)
    offered = Chains.weighed(marginal, spins)
    log_q_ratios = proposals.log_ratios(chains.spins, spins)
    accepted = _accepts(power * (offered.log_p - chains.log_p) + log_q_ratios, rng)
    refused = np.flatnonzero(~accepted)
    for new, old in zip(offered, chains, strict=True):
        new[refused] = old.take(refused, axis=0)
    return offered, sources, accepted


def _accepts(log_ratios: Array, rng: np.random.Generator) -> Array:
    return rng.standard_exponential(len(log_ratios)) > -log_ratios
