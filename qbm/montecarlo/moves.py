"""The moves that every population makes between its sweeps, in training and in every answer.

A move must leave its target's distribution as it is. To add one, append it to `MOVES`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qbm.ising import Array
from qbm.montecarlo.chains import Chains
from qbm.montecarlo.mixture import Mixture
from qbm.montecarlo.target import Target
from qbm.support.state import State

_STUCK = 0.1  # the share of accepted jumps under which collapsed sweeps are made as well
_MEMORY = 0.95  # of running averages: about twenty steps


@dataclass
class Guide:
    """What a move may use beside the chains.

    Attributes
    ----------
    centres : (batch x n_centres, n_spins)
        Classical states that may be typical of each row. They never depend on the present chains.
    memory
        What moves keep from call to call. A checkpoint holds it, and the history shows the numbers
        whose names begin with "shown/".
    n_annealed
        How many of the first centres are an annealer's reads.
    """

    centres: Array
    memory: State
    n_annealed: int = 0

    def average(self, name: str, value: float) -> None:
        before = float(self.memory.get(name, value))
        self.memory[name] = np.array(value + _MEMORY * (before - value))

    def count(self, name: str, count: int) -> None:
        self.memory[name] = np.array(int(self.memory.get(name, 0)) + count)


Move = Callable[[Target, Chains, Guide, np.random.Generator], Chains]


def jump(target: Target, chains: Chains, guide: Guide, rng: np.random.Generator) -> Chains:
    """Independence Metropolis-Hastings, from a mixture with a component at each centre.

    A state x' drawn from the mixture q is accepted with the probability min(1, p*(x') q(x) /
    (p*(x) q(x'))). That is exact, whatever the centres are and however they were found.
    """
    mixture = Mixture(target, target.fields_on_retained(guide.centres, chains.states.shape[1]))
    states, sources = mixture.draw(len(chains.states), rng)
    log_q_ratios = mixture.log_ratios(chains.states, states)
    chains, accepted = chains.metropolis(target.weigh(states), log_q_ratios, rng)
    guide.average("shown/acceptance", np.count_nonzero(accepted) / len(accepted))
    annealed = accepted[sources < guide.n_annealed]
    if len(annealed):
        n_accepted = int(np.count_nonzero(annealed))
        guide.average("shown/anneal_acceptance", n_accepted / len(annealed))
        guide.count("shown/anneal_proposals", len(annealed))
        guide.count("shown/anneal_accepted", n_accepted)
    return chains


def flip(target: Target, chains: Chains, guide: Guide, rng: np.random.Generator) -> Chains:
    """A collapsed Gibbs sweep, where jumps fail and a wide layer pins the narrow one."""
    is_stuck = guide.memory.get("shown/acceptance", 0) < _STUCK
    # The sweeps of a target that is raised to a power are all collapsed.
    if not (is_stuck and target.power is None and target.problem.gamma == 0 and target.is_narrow):
        return chains
    states, _ = target.collapsed_gibbs(chains.states[:, :1], np.ones(1), rng, n_threads=1)
    return target.weigh(states)._replace(log_weights=chains.log_weights)


MOVES: list[Move] = [jump, flip]


def moved(target: Target, chains: Chains, guide: Guide, rng: np.random.Generator) -> Chains:
    for move in MOVES:
        chains = move(target, chains, guide, rng)
    return chains
