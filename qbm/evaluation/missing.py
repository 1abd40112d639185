"""ln Z of a machine clamped to rows that have missing cells."""

from collections.abc import Iterator

import numpy as np

from qbm.evaluation.answers import EACH_ROW, annealed_log_z
from qbm.evaluation.path import Path
from qbm.ising import Array, Estimate, Problem
from qbm.models.clamping import Clamp
from qbm.models.machine import Machine
from qbm.models.summing import sides, summed
from qbm.samplers.exact import exact_log_z
from qbm.support.errors import InputError
from qbm.support.randomness import stream

_STATES_AT_ONCE = 2**23
_ROWS_AT_ONCE = 128
_TARGET = 0.1


def summed_batches(machine: Machine, values: Array) -> Iterator[tuple[Array, Problem]]:
    """The indices of some rows at a time, and the machine summed over their missing cells."""
    step = int(np.clip(_STATES_AT_ONCE >> len(sides(machine.graph).kept), 1, _ROWS_AT_ONCE))
    if not EACH_ROW.enumerates(summed(machine)):
        step = _ROWS_AT_ONCE // 4
    for rows in np.split(np.arange(len(values)), range(step, len(values), step)):
        yield rows, summed(machine, values[rows])


def _by_pattern(machine: Machine, values: Array) -> Iterator[tuple[Array, Problem]]:
    patterns, pattern_of_row = np.unique(np.isnan(values), axis=0, return_inverse=True)
    for k, missing in enumerate(patterns):
        clamp = Clamp(machine.graph, np.flatnonzero(~missing))
        alike = np.flatnonzero(pattern_of_row == k)
        for rows in np.split(alike, range(_ROWS_AT_ONCE, len(alike), _ROWS_AT_ONCE)):
            yield rows, clamp.apply(machine.problem, values[rows][None][..., ~missing])


def holed_log_z(machine: Machine, values: Array, exact: bool, seed: int) -> list[Estimate]:
    """For `values` (rows, n_visible) with NaN. Unless `exact`, large problems are annealed."""
    if machine.problem.gamma > 0:
        raise InputError("A machine in a transverse field cannot score rows with missing cells.")
    found, rng = dict[int, Estimate](), stream(seed, "holes")
    for rows, problem in (summed_batches if machine.kinds else _by_pattern)(machine, values):
        if exact or EACH_ROW.enumerates(problem):
            each = [Estimate(log_z, 0.0, "exact") for log_z in exact_log_z(problem)]
        else:
            each = annealed_log_z(Path.to(problem), None, EACH_ROW, _TARGET, rng)
        found |= dict(zip(rows.tolist(), each, strict=True))
    return [found[row] for row in range(len(values))]
