"""How far training is from its goal, where the model's moments are the data's."""

import numpy as np

from qbm.core import Gradient, Schedule
from qbm.ising import Array
from qbm.kernels.arrays.elementwise import running_average
from qbm.models.machine import Machine
from qbm.support.state import State

MAX_ROUNDS = 3
_RATE = 0.02  # of the running average
_WINDOW = 100  # updates, after which it has forgotten
_LARGEST_GAP = 3.0  # times its noise
_LARGEST_GROWTH = 0.01
_ROWS_PER_WEIGHT = 10


def followed(state: State, gradient: Gradient) -> State:
    """A running average of the gap in every pair moment, and how far that average wanders.

    Chains remember their past, so the scatter of single updates would understate the noise.
    """
    count, new = int(state.get("count", 0)) + 1, gradient.couplings.astype(np.float32, copy=False)
    old = state["gaps"].reshape(len(new)) if count > 1 else new
    gaps = running_average(new, np.float32(max(_RATE, 1 / count)), old)
    state = state | {"count": np.array(count), "gaps": gaps}
    if count % _WINDOW == 0 or (count < _WINDOW and count.bit_count() == 1):
        change = _mean_square(gaps - state.get("earlier", gaps))
        wander = change if count <= _WINDOW else 0.7 * state["wander"] + 0.3 * change / 2
        state |= {"earlier": gaps, "wander": np.array(wander)}
    return state


def _mean_square(values: Array) -> float:
    return float(np.vdot(values, values)) / max(len(values), 1)


def gap_and_noise(state: State, machine: Machine, n_rows: int) -> tuple[float, float]:
    """Root mean squares over the <s_i s_j>: of data minus model, and of what chance would give.

    Chance has two parts: the wander of the average, and the finite number of rows.
    """
    squares = machine.centre[None, None] ** 2
    agreement = machine.graph.pair_sums(squares, squares).sum() / max(machine.graph.n_edges, 1)
    return _mean_square(state["gaps"]) ** 0.5, float(
        state["wander"] + (1 - agreement) / n_rows
    ) ** 0.5


def judged(schedule: Schedule, state: State, step: int, machine: Machine, n_rows: int) -> State:
    """The state after update `step`, with a later "length" if training must go on.

    It does while the gap is far above its noise. But where the likelihood is flat, weights can be
    far off with a gap that noise hides. So it also does while they still grow, if there are rows
    enough to rule out overfitting.
    """
    steps, couplings = schedule.round_of(step), machine.problem.couplings[0]
    if steps.stop >= schedule.length * (2**schedule.n_rounds - 1):
        return state
    plentiful = n_rows >= _ROWS_PER_WEIGHT * len(couplings)
    if step == (steps.start + steps.stop) // 2 and plentiful:
        return state | {"halfway": couplings}
    if step + 1 < steps.stop:
        return state
    gap, noise = gap_and_noise(state, machine, n_rows)
    before = state.get("halfway", couplings)
    grows = (couplings - before) @ couplings > _LARGEST_GROWTH * (couplings @ couplings)
    if grows or gap > _LARGEST_GAP * noise:
        return state | {"length": np.array(schedule.round_of(step + 1).stop)}
    return state
