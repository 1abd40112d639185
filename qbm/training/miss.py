"""Holding a trained model against its data, without trusting the sampler that trained it."""

from dataclasses import replace

import numpy as np

from qbm.evaluation.answers import PASSING, annealed_samples
from qbm.evaluation.costs import enumerates
from qbm.evaluation.hints import hints_for
from qbm.evaluation.path import Path
from qbm.ising import Array, Estimate, Moments, Samples
from qbm.models.machine import Machine
from qbm.samplers.exact import solve
from qbm.support.state import State
from qbm.training.objectives import Objective

_ROWS_AT_ONCE = 256
_N_DRAWS = 512
_UPDATES_FOR_FULL_EFFORT = 4000  # the check must stay a small share of the fit


def largest_miss(
    machine: Machine, objective: Objective, visible: Array, n_rows: int, chains: State,
    n_updates: int, rng: np.random.Generator,
) -> Estimate | None:  # fmt: skip
    """The largest gap from the data in the chance that a unit, or a coupled pair, is on.

    `visible` is some of the `n_rows` rows as spins, and `chains` the training sampler's state.
    """
    means, pairs = np.zeros(machine.graph.n_spins), np.zeros(machine.graph.n_edges)
    for part in np.array_split(visible, -(-len(visible) // _ROWS_AT_ONCE)):
        if (goal := objective.goal(machine, part, rng)) is None:
            return None
        share = len(part) / len(visible)
        means, pairs = means + share * goal.means[0], pairs + share * goal.pairs[0]
    model, stderr = _moments(machine, visible, chains, n_updates, rng)
    means, pairs = means - model.means[0], pairs - model.pairs[0]
    ends = np.array([[means, np.ones(len(means))]])
    both_on = (pairs + machine.graph.pair_sums(ends, ends[:, ::-1].copy())[0]) / 4
    largest = max(np.abs(means).max() / 2, np.abs(both_on).max(initial=0))
    of_rows = 0.25 * (1 / len(visible) - 1 / n_rows)
    return Estimate(
        float(largest), float(np.sqrt(stderr**2 + of_rows)), "sampled" if stderr else "exact"
    )


def _moments(
    machine: Machine, visible: Array, chains: State, n_updates: int, rng: np.random.Generator
) -> tuple[Moments, float]:
    """And about the standard error of each, as a probability."""
    problem = machine.problem
    if enumerates(problem, PASSING.usual / 4):  # moments cost more than ln Z
        return solve(problem).moments(np.ones(1)), 0.0
    hints = hints_for(machine, chains, visible[: PASSING.n_chains], rng)
    effort = replace(
        PASSING, seconds=PASSING.seconds * min(n_updates / _UPDATES_FOR_FULL_EFFORT, 1)
    )
    found = annealed_samples(Path.to(problem, machine.base_fields), hints, effort, _N_DRAWS, rng)
    stderr = max(0.5 / np.sqrt(_N_DRAWS), found.gaps[0] / (3 if found.agreed[0] else 1))
    return Samples.once_each(problem, found.spins).moments(np.ones(1)), float(stderr)
