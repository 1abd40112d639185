"""A trained model's moments, found without trusting the sampler that trained it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qbm.ising import Array, Moments
from qbm.models.machine import Machine
from qbm.samplers import Annealer, Population, QuantumAnnealer
from qbm.samplers.exact import exact_cost, solve
from qbm.support.state import State

_AFFORDABLE = 2.0**26  # in the nanoseconds of `exact_cost`
_N_COOLING_STEPS, _N_STEPS = 64, 24


def model_moments(
    machine: Machine, chains: State, states_near_data: Callable[[], Array], rng: np.random.Generator
) -> tuple[Moments, float]:
    """The moments, and about the standard error of each as a probability.

    They are exact, or else those of a population: the one whose state is `chains` if there is
    one, and otherwise a new one that follows the model as it is cooled from independent units.
    """
    problem = machine.problem
    if exact_cost(problem) <= _AFFORDABLE:
        return solve(problem).moments(np.ones(1)), 0.0
    population = Population(annealer=QuantumAnnealer() if problem.gamma > 0 else Annealer())
    state = {key: chains[key] for key in ("chains", "log_p", "log_weights") if "log_p" in chains}
    levels = np.linspace(0, 1, 0 if state else _N_COOLING_STEPS)
    initial, base = states_near_data()[None], machine.base_fields
    for level in levels:
        fields = base + level * (problem.fields - base)
        warmer = replace(problem, fields=fields, couplings=level * problem.couplings)
        _, state = population.read(warmer, state, rng, initial)
    means, pairs = np.zeros(problem.fields.shape), np.zeros(problem.couplings.shape)
    for _ in range(_N_STEPS):
        samples, state = population.read(problem, state, rng, initial)
        found = samples.moments(np.ones(1))
        means, pairs = means + found.means / _N_STEPS, pairs + found.pairs / _N_STEPS
    # The steps are independent only as far as the chains jump.
    n_rounds = 1 + _N_STEPS * float(state["shown/acceptance"]) / 2
    return Moments(means, pairs), 0.5 / float(np.sqrt(n_rounds * samples.effective_size[0]))
