"""Anneals that begin inside the modes, each from independent spins with one group's means.

A wide mode holds so many weak correlations that no product of independent spins overlaps it, and
an anneal from one common start picks its mode while it is still warm. These anneals only have to
build up the correlations, and cross no barrier.
"""

import numpy as np
from scipy.special import log_softmax

from qbm.ising import Array
from qbm.montecarlo.chains import Chains
from qbm.montecarlo.mixture import Mixture
from qbm.montecarlo.scales import GROUP_COUNTS
from qbm.montecarlo.target import Target

_LOG_SHARES = -np.log(len(GROUP_COUNTS) * np.repeat(GROUP_COUNTS, GROUP_COUNTS))
_SHARP_SPINS = 40  # with more, overlapping groups would each disown the other's states


class GroupAnneals:
    """For a classical target, and the `broad_fields` (batch, n_groups, n_retained) of its groups.

    An anneal from group k, chosen with the share s_k, that ends in x has the weight
    w = Z_k exp(-work) r(k | x) / s_k. Its mean is Z for any r that sums to 1 over the groups.
    """

    def __init__(self, target: Target, broad: Array) -> None:
        self._target, self._broad = target, broad
        self._mixture = Mixture(target, broad.reshape(-1, 1, target.n_retained))

    def _log_claims(self, states: Array) -> Array:
        """ln r(k | x), as (batch, chains of a row, n_groups)."""
        softening = min(1, _SHARP_SPINS / self._target.n_retained)
        return log_softmax(softening * self._mixture.log_components(states) + _LOG_SHARES, axis=2)

    def _anneal(
        self, groups: Array, n_sweeps: int, ends: Chains | None, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        fields = np.take_along_axis(self._broad, groups[..., None], axis=1)
        states, log_weights = self._target.anneal_from(fields, n_sweeps, ends, rng)
        claims = np.take_along_axis(self._log_claims(states), groups[..., None], axis=2)[..., 0]
        return states, log_weights + claims - _LOG_SHARES[groups]

    def cool(self, n_chains: int, n_sweeps: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """New retained states, `n_chains` for each row, and their ln w (batch, n_chains)."""
        shape = len(self._broad), n_chains
        return self._anneal(
            rng.choice(len(_LOG_SHARES), shape, p=np.exp(_LOG_SHARES)), n_sweeps, None, rng
        )

    def heat(self, chains: Chains, n_sweeps: int, rng: np.random.Generator) -> Array:
        """The ln w of anneals that end in these chains' states, drawn backwards in time."""
        claims = self._log_claims(chains.states)
        groups = (claims + rng.gumbel(size=claims.shape)).argmax(axis=2)
        return self._anneal(groups, n_sweeps, chains, rng)[1]
