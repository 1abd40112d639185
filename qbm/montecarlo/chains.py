"""A weighted population of Markov chains."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qbm.ising import Array
from qbm.ising.ensemble import normalised, resample
from qbm.support.state import State

STORED = ("chains", "log_p", "log_weights")


class Chains(NamedTuple):
    """Chains of a `Target`, shared in equal, consecutive runs among its rows.

    Attributes
    ----------
    states : (n_chains, n_slices, n_retained)
        The retained spins. A classical state has one slice.
    log_p : (n_chains,)
        ln p* of each.
    fields : (n_chains, n_slices, n_marginalised)
        On the marginalised units.
    log_weights : (n_chains,)
        Importance weights.
    """

    states: Array
    log_p: Array
    fields: Array
    log_weights: Array

    @classmethod
    def from_state(cls, state: State, weigh: Callable[[Array], "Chains"]) -> "Chains | None":
        """The stored chains, if any, reweighted to the target whose `weigh` this is."""
        if "log_p" not in state:
            return None
        chains = weigh(state["chains"])
        return chains._replace(log_weights=state["log_weights"] + chains.log_p - state["log_p"])

    def to_state(self) -> State:
        return dict(zip(STORED, (self.states, self.log_p, self.log_weights), strict=True))

    @property
    def effective_size(self) -> float:
        weights = normalised(self.log_weights)
        return 1 / (weights @ weights)

    def resampled(self, rng: np.random.Generator) -> "Chains":
        """As many chains of one row, with equal weights."""
        survivors = resample(normalised(self.log_weights), len(self.states), rng)
        chains = Chains(*(part.take(survivors, axis=0) for part in self))
        return chains._replace(log_weights=np.zeros(len(survivors)))

    def metropolis(
        self, proposed: "Chains", log_q_ratios: Array | float, rng: np.random.Generator
    ) -> tuple["Chains", Array]:
        """The chains after a Metropolis-Hastings test of `proposed`, and which of them accepted.

        `log_q_ratios` is ln q(present | proposed) - ln q(proposed | present). The arrays of
        `proposed` are reused.
        """
        accepted = accepts(proposed.log_p - self.log_p + log_q_ratios, rng)
        refused = np.flatnonzero(~accepted)
        for new, old in zip(proposed[:3], self[:3], strict=True):
            new[refused] = old.take(refused, axis=0)
        return Chains(*proposed[:3], self.log_weights), accepted


def accepts(log_ratios: Array, rng: np.random.Generator) -> Array:
    return rng.standard_exponential(len(log_ratios)) > -log_ratios


def population_in(state: State) -> State:
    """The part of a sampler's state that is a weighted population; empty if it has none."""
    return {name: state[name] for name in STORED} if "log_p" in state else {}
