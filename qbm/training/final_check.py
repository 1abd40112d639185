"""Holding a trained model against its data, without trusting the sampler that trained it."""

from dataclasses import replace

import numpy as np

from qbm.data.rows import Rows
from qbm.evaluation.answers import PASSING
from qbm.evaluation.inference import typical_states
from qbm.evaluation.solving import solve
from qbm.ising import Array, Estimate
from qbm.models.conditioning import unconditioned
from qbm.models.machine import Machine
from qbm.support.state import State
from qbm.training.objectives import Objective

_ROWS_AT_ONCE = 256
_N_DRAWS = 512
_UPDATES_FOR_FULL_EFFORT = 4000  # the check must stay a small share of the fit


def largest_moment_error(
    machine: Machine, objective: Objective, decay: float, visible: Array, rows: Rows,
    chains: State, n_updates: int, rng: np.random.Generator,
) -> Estimate | None:  # fmt: skip
    """The largest gap from the data in the probability that a unit, or a coupled pair, is on.

    `visible` is some of the `rows` as spins, and `chains` the training sampler's state. A Gaussian
    unit counts as a bit of the same spread. The gap that the weight `decay` leaves is
    no error.
    """
    means, pairs = np.zeros(machine.graph.n_spins), np.zeros(machine.graph.n_edges)
    for part in np.array_split(visible, -(-len(visible) // _ROWS_AT_ONCE)):
        if (goal := objective.goal(machine, part, rng)) is None:
            return None
        share = len(part) / len(visible)
        means, pairs = means + share * goal.means[0], pairs + share * goal.pairs[0]
    free, share = unconditioned(machine), min(n_updates / _UPDATES_FOR_FULL_EFFORT, 1)
    # Exact moments cost more than ln Z.
    effort = replace(
        PASSING, seconds=share * PASSING.seconds, usual=PASSING.usual // 4, n_draws=_N_DRAWS
    )
    posterior = solve(
        free.target,
        effort,
        rng,
        lambda: typical_states(free, chains, rng, visible[: effort.n_chains]),
    )
    own_means, own_pairs, _ = free.pullback(posterior.moments(np.ones(1)), np.ones(1))
    means, pairs, stderr = means - own_means[0], pairs - own_pairs[0], posterior.stderr
    pairs += 16 * decay / objective.weight * machine.problem.couplings[0]
    scales = machine.scales[None, None]
    means, pairs = means * scales[0, 0], pairs * machine.graph.pair_sums(scales, scales)[0]
    ends = np.array([[means, np.ones(len(means))]])
    both_on = (pairs + machine.graph.pair_sums(ends, ends[:, ::-1].copy())[0]) / 4
    largest = max(np.abs(means).max() / 2, np.abs(both_on).max(initial=0))
    drawn = rows.has_missing or rows.weights is not None
    of_rows = 0.25 * (1 / len(visible) - (0 if drawn else 1 / rows.n_rows))
    return Estimate(
        float(largest), float(np.sqrt(stderr**2 + of_rows)), "sampled" if stderr else "exact"
    )
