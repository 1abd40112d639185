"""Jumps between modes: Metropolis moves to states near given centres."""

from typing import Any, NamedTuple

import numpy as np

from qbm.ising import Array
from qbm.samplers.kernels import free_spins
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


def jump(
    marginal: Marginal, chains: Chains, centres: Array, rng: np.random.Generator
) -> tuple[Chains, Array, Array]:
    """Offer each chain x a state x' near one of `centres` (n_centres, n_spins).

    x' is drawn from q, the mean over the centres of independent kept spins in that centre's local
    fields, and is accepted with the probability min(1, p*(x') q(x) / (p*(x) q(x'))). That leaves
    the Boltzmann distribution as it is, whatever the centres are and however they were found.

    Returns the chains, the centre that each was offered, and whether it accepted.
    """
    n_chains, n_slices, _ = chains.spins.shape
    (tau, kink), fields = marginal.ring(n_slices), marginal.fields_on_kept(centres)
    in_slices = fields[:, None].repeat(n_slices, axis=1)
    sources: Array = rng.integers(len(centres), size=(n_chains,))
    offered = Chains.weighed(marginal, free_spins.draw(in_slices[sources], tau, kink, rng))

    both = np.concatenate([chains.spins, offered.spins], dtype=np.float32)
    totals: Any = both.sum(axis=1) if n_slices > 1 else both[:, 0]
    log_norms = free_spins.log_sums(in_slices, tau, kink)
    log_q = free_spins.log_sum_exp(totals @ (-tau * fields.T), -log_norms)
    if n_slices > 1:
        log_q += log_kinks(both, kink)
    accepted = _accepts(offered.log_p - chains.log_p + log_q[:n_chains] - log_q[n_chains:], rng)
    refused = np.flatnonzero(~accepted)
    for new, old in zip(offered, chains, strict=True):
        new[refused] = old.take(refused, axis=0)
    return offered, sources, accepted


def _accepts(log_ratios: Array, rng: np.random.Generator) -> Array:
    return rng.standard_exponential(len(log_ratios)) > -log_ratios
