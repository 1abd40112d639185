"""Holding a trained model against its data, without trusting the sampler that trained it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from qbm.data.rows import Rows
from qbm.evaluation.answers import PASSING, Effort
from qbm.evaluation.inference import typical_states
from qbm.evaluation.solving import solve
from qbm.ising import Array, Estimate, Moments
from qbm.models.conditioning import unconditioned
from qbm.models.machine import Machine
from qbm.support.state import State
from qbm.training.objectives import Objective

RIGHT, WRONG, UNDECIDED = "right", "wrong", "could not tell"
# A fit is wrong once its error surely passes the first, and right if surely under the second.
_TOLERATED, _INTOLERABLE = 0.05, 0.08
_ROWS_AT_ONCE = 256
_N_NEAR = 1024
_UPDATES_FOR_FULL_EFFORT = 4000  # the check must stay a modest share of the fit
# Each round's chains (with four times as many rows and draws), and seconds for one anneal.
_ROUNDS = ((256, 0.6), (1024, 2.0), (4096, 6.0))


class Check(NamedTuple):
    """The `outcome`, and the largest `error` of a moment that it rests on."""

    outcome: str
    error: Estimate


def final_check(
    machine: Machine, objective: Objective, decay: float, some_rows: Callable[[int], Array],
    rows: Rows, chains: State, n_updates: int, rng: np.random.Generator,
) -> Check | None:  # fmt: skip
    """It takes more rows and more chains until the error is known well enough to decide.

    `some_rows(n)` gives up to n of the `rows` as spins, and `chains` is the training sampler's
    state. There is no check where the objective matches no moments.
    """
    free, share = unconditioned(machine), min(n_updates / _UPDATES_FOR_FULL_EFFORT, 1)
    posterior, goal, n_rows = None, None, 0
    for n_chains, seconds in _ROUNDS if share >= 0.25 else _ROUNDS[:2]:
        visible = some_rows(8 * n_chains)
        goal = _goal(machine, objective, visible, rng) if len(visible) > n_rows else goal
        if goal is None:
            return None
        n_rows = len(visible)
        effort = Effort(
            n_chains,
            PASSING.first,
            share * seconds,
            PASSING.n_quenches,
            PASSING.usual,
            n_draws=4 * n_chains,
        )
        if not (posterior and posterior.is_exact):
            near = partial(typical_states, free, chains, rng, visible[:_N_NEAR], always=True)
            posterior = solve(free.target, effort, rng, near)
            model = Moments(*free.pullback(posterior.moments(np.ones(1)), np.ones(1))[:2])
        # The gap that the weight decay leaves is no error.
        left = 16 * decay / objective.weight * machine.problem.couplings
        largest = _largest_error(machine, goal.means - model.means, goal.pairs - model.pairs + left)
        is_drawn = rows.has_missing or rows.weights is not None or rows.is_grey
        of_rows = 0.25 * (1 / n_rows - (0 if is_drawn else 1 / rows.n_rows))
        stderr = float(np.sqrt(posterior.stderr**2 + of_rows))
        error = Estimate(largest, stderr, "exact" if posterior.is_exact else "sampled")
        # A chain's draws may all lie in one mode, which counts while the chains are few.
        is_rough = not posterior.is_exact and n_chains == _ROUNDS[0][0]
        if largest - 3 * max(stderr, is_rough * 0.5 / n_chains**0.5) > _TOLERATED:
            return Check(WRONG, error)
        if largest + stderr < _INTOLERABLE:  # noise only raises the largest of many errors
            return Check(RIGHT, error)
    return Check(UNDECIDED, error)


def _goal(
    machine: Machine, objective: Objective, visible: Array, rng: np.random.Generator
) -> Moments | None:
    means, pairs = np.zeros((1, machine.graph.n_spins)), np.zeros((1, machine.graph.n_edges))
    for part in np.array_split(visible, -(-len(visible) // _ROWS_AT_ONCE)):
        if (goal := objective.goal(machine, part, rng)) is None:
            return None
        means += len(part) / len(visible) * goal.means
        pairs += len(part) / len(visible) * goal.pairs
    return Moments(means, pairs)


def _largest_error(machine: Machine, means: Array, pairs: Array) -> float:
    """In the probability that a unit, or a coupled pair, is on, from the errors of spin moments.

    A Gaussian unit counts as a bit of the same spread.
    """
    scales = machine.scales[None, None]
    means, pairs = means[0] * machine.scales, pairs * machine.graph.pair_sums(scales, scales)
    ends = np.array([[means, np.ones(len(means))]])
    both_on = (pairs + machine.graph.pair_sums(ends, ends[:, ::-1].copy())) / 4
    return float(max(np.abs(means).max() / 2, np.abs(both_on).max(initial=0)))
