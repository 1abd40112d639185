"""States that may be typical of a model, from which a second population can start."""

import numpy as np

from qbm.ising import Array
from qbm.ising.ensemble import draw_spins, normalised, resample
from qbm.models.holes import with_means
from qbm.models.machine import Machine
from qbm.models.summing import free_problem, free_spins
from qbm.samplers.mean_field import mean_field
from qbm.samplers.summed_marginal import marginal_of
from qbm.support.state import State


def training_chains(machine: Machine, state: State, rng: np.random.Generator) -> Array:
    """States of the free machine from a training sampler's `state`: none if it kept no chains."""
    if "log_p" in state:
        marginal, chains = marginal_of(free_problem(machine)), state["chains"]
        log_p, fields = marginal.weigh(chains)
        weights = normalised(state["log_weights"] + log_p - state["log_p"])
        return marginal.completed(chains, fields, rng)[resample(weights, len(weights), rng), 0]
    n_spins = free_problem(machine).n_spins  # an Ising form has these spins first
    if "replicas" in state:
        return state["replicas"][0, :, -1, :n_spins]
    return state.get("chains", np.empty((1, 0, n_spins), np.int8))[0, :, :n_spins]


def near_rows(machine: Machine, visible: Array, rng: np.random.Generator) -> Array:
    """States of the free machine near the values `visible` (rows, n_visible)."""
    clamp = machine.visible_clamp()
    visible = with_means(machine, visible) / machine.scales[: machine.n_visible]
    hidden = mean_field(
        clamp.apply(machine.problem, visible[None]), machine.centre[clamp.free]
    ).means
    return draw_spins(free_spins(machine, clamp.fill(visible, hidden)), rng)


def hints_for(machine: Machine, state: State, visible: Array, rng: np.random.Generator) -> Array:
    """A population is in equilibrium already. Other chains may be stuck, so rows join them."""
    chains = training_chains(machine, state, rng)
    return (
        chains if "log_p" in state else np.concatenate([chains, near_rows(machine, visible, rng)])
    )
