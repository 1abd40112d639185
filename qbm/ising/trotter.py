"""How many slices a path integral needs."""

import math

import numpy as np

from qbm.ising.problem import Problem
from qbm.support.errors import InputError

MAX_SLICES = 4096
TOLERANCE = 0.002  # of ln Z per spin


def trotter_error(problem: Problem, n_slices: int) -> float:
    """A bound, to leading order, on the error of ln Z per spin in the batch's worst row.

    The error is (beta tau^2 gamma / 6) <f^2 sigma^x> for tau = beta / n_slices and local field f.
    With <sigma^x> = (gamma / D) tanh(beta D), D^2 = f^2 + gamma^2, it grows with |f|, so the
    largest field that each spin can feel bounds it.
    """
    beta, gamma = problem.beta, problem.gamma
    if gamma == 0 or problem.n_spins == 0:
        return 0.0
    fields = problem.largest_fields()
    gap = np.hypot(fields, gamma)
    worst = (fields**2 * gamma / gap * np.tanh(beta * gap)).mean(axis=1).max()
    return float(beta**3 * gamma / 6 * worst) / n_slices**2


def slices_needed(problem: Problem, tolerance: float = TOLERANCE) -> int:
    n_slices = max(1, math.ceil(math.sqrt(trotter_error(problem, 1) / tolerance)))
    if n_slices > MAX_SLICES:
        raise InputError(
            f"This problem needs {n_slices:,} Trotter slices, and the limit is {MAX_SLICES:,}."
            " Lower beta or gamma, or raise the sampler's tolerance."
        )
    return n_slices
