"""ln Z of a machine clamped to rows that have missing cells."""

from collections.abc import Iterator

import numpy as np

from qbm.evaluation.answers import EACH_ROW, annealed_log_z
from qbm.evaluation.path import Path
from qbm.ising import Array, Estimate, Problem
from qbm.models.clamping import Clamp
from qbm.models.machine import Machine
from qbm.models.patterns import by_count, by_pattern
from qbm.models.summing import sides, summed
from qbm.samplers.exact import exact_log_z, n_enumerated
from qbm.support.errors import InputError
from qbm.support.progress import tracked
from qbm.support.randomness import stream

_STATES_AT_ONCE = 2**23
_ROWS_AT_ONCE = 128
_TARGET = 0.1


def summed_batches(machine: Machine, values: Array) -> Iterator[tuple[Array, Problem]]:
    """The indices of some rows at a time, and the machine summed over their missing cells."""
    step = int(np.clip(_STATES_AT_ONCE >> len(sides(machine.graph).kept), 1, _ROWS_AT_ONCE))
    if not EACH_ROW.enumerates(summed(machine)):
        step = _ROWS_AT_ONCE // 4
    for rows in tracked("Rows", np.split(np.arange(len(values)), range(step, len(values), step))):
        yield rows, summed(machine, values[rows])


def enumerable_batch(problem: Problem) -> int:
    """How many rows like this to enumerate at once: none, if they should be sampled."""
    return -(-_STATES_AT_ONCE // 2 ** (4 + n_enumerated(problem))) * EACH_ROW.enumerates(problem)


def _binary_batches(machine: Machine, values: Array) -> Iterator[tuple[Array, Problem]]:
    is_left = np.ones(len(values), bool)
    for rows, _, problem in by_count(machine.problem, values, enumerable_batch):
        is_left[rows] = False
        yield rows, problem
    left = np.flatnonzero(is_left)
    for missing, alike in tracked("Patterns", list(by_pattern(np.isnan(values[left])))):
        clamp = Clamp(machine.graph, np.flatnonzero(~missing))
        for rows in np.split(left[alike], range(_ROWS_AT_ONCE, len(alike), _ROWS_AT_ONCE)):
            yield rows, clamp.apply(machine.problem, values[rows][None][..., ~missing])


def holed_log_z(machine: Machine, values: Array, exact: bool, seed: int) -> list[Estimate]:
    """For `values` (rows, n_visible) with NaN. Unless `exact`, large problems are annealed."""
    if machine.problem.gamma > 0:
        raise InputError("A machine in a transverse field cannot score rows with missing cells.")
    found, rng = dict[int, Estimate](), stream(seed, "holes")
    for rows, problem in (summed_batches if machine.kinds else _binary_batches)(machine, values):
        if exact or EACH_ROW.enumerates(problem):
            each = [Estimate(log_z, 0.0, "exact") for log_z in exact_log_z(problem)]
        else:
            each = annealed_log_z(Path.to(problem), None, EACH_ROW, _TARGET, rng)
        found |= dict(zip(rows.tolist(), each, strict=True))
    return [found[row] for row in range(len(values))]
