"""Holding a trained model against its data, without trusting the sampler that trained it."""

from dataclasses import replace

import numpy as np

from qbm.core import free_energy_and_grad
from qbm.data.rows import Rows
from qbm.evaluation.answers import PASSING, annealed_samples
from qbm.evaluation.costs import enumerates
from qbm.evaluation.hints import hints_for
from qbm.evaluation.path import Path
from qbm.ising import Array, Estimate, Moments, Samples
from qbm.ising.summed import Summed
from qbm.models.machine import Machine
from qbm.models.summing import free_problem, sides
from qbm.support.state import State
from qbm.training.objectives import Objective

_ROWS_AT_ONCE = 256
_N_DRAWS = 512
_UPDATES_FOR_FULL_EFFORT = 4000  # the check must stay a small share of the fit


def largest_miss(
    machine: Machine, objective: Objective, decay: float, visible: Array, rows: Rows,
    chains: State, n_updates: int, rng: np.random.Generator,
) -> Estimate | None:  # fmt: skip
    """The largest gap from the data in the chance that a unit, or a coupled pair, is on.

    `visible` is some of the `rows` as spins, and `chains` the training sampler's state. A Gaussian
    unit counts as a bit of the same spread. Where units have kinds, held-out rows may have asked
    for a strong `decay`, and the gap that it leaves is no miss.
    """
    means, pairs = np.zeros(machine.graph.n_spins), np.zeros(machine.graph.n_edges)
    for part in np.array_split(visible, -(-len(visible) // _ROWS_AT_ONCE)):
        if (goal := objective.goal(machine, part, rng)) is None:
            return None
        share = len(part) / len(visible)
        means, pairs = means + share * goal.means[0], pairs + share * goal.pairs[0]
    model, stderr = _moments(machine, visible, chains, n_updates, rng)
    means, pairs = means - model.means[0], pairs - model.pairs[0]
    if machine.kinds:
        scales = machine.scales[None, None]
        pairs = pairs + 16 * decay / objective.weight * machine.problem.couplings[0]
        means, pairs = means * scales[0, 0], pairs * machine.graph.pair_sums(scales, scales)[0]
    ends = np.array([[means, np.ones(len(means))]])
    both_on = (pairs + machine.graph.pair_sums(ends, ends[:, ::-1].copy())[0]) / 4
    largest = max(np.abs(means).max() / 2, np.abs(both_on).max(initial=0))
    drawn = rows.has_holes or rows.weights is not None
    of_rows = 0.25 * (1 / len(visible) - (0 if drawn else 1 / rows.n_rows))
    return Estimate(
        float(largest), float(np.sqrt(stderr**2 + of_rows)), "sampled" if stderr else "exact"
    )


def _moments(
    machine: Machine, visible: Array, chains: State, n_updates: int, rng: np.random.Generator
) -> tuple[Moments, float]:
    """And about the standard error of each, as a probability."""
    problem = free_problem(machine)
    if enumerates(problem, PASSING.usual / 4):  # moments cost more than ln Z
        found = free_energy_and_grad(machine).grad()
        return Moments(found.fields[None], found.couplings[None]), 0.0
    hints = hints_for(machine, chains, visible[: PASSING.n_chains], rng)
    effort = replace(
        PASSING, seconds=PASSING.seconds * min(n_updates / _UPDATES_FOR_FULL_EFFORT, 1)
    )
    drawn = annealed_samples(Path.of(machine), hints, effort, _N_DRAWS, rng)
    stderr = float(max(0.5 / np.sqrt(_N_DRAWS), drawn.gaps[0] / (3 if drawn.agreed[0] else 1)))
    reads = Samples.once_each(problem, drawn.spins)
    if isinstance(problem, Summed):
        return sides(machine.graph).moments(problem.expected(drawn.spins, reads.weights)), stderr
    return reads.moments(np.ones(1)), stderr
