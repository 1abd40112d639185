"""The best product distribution: a fast, biased stand-in for sampling clamped problems."""

from dataclasses import replace

import numpy as np
import scipy

from qbm.ising import Array, Problem
from qbm.ising.ensemble import Independent
from qbm.ising.graph import as_slice, precision


def mean_field(problem: Problem, start: Array, n_iterations: int, tolerance: float) -> Independent:
    """Solve m = -tanh(beta (h + J m)) one colour at a time, which never raises the free energy.

    It begins at the usual means `start` (n_spins,): from zero, layers whose units are mostly off
    would drive each other into a poor solution. It ends once the root mean square change is under
    `tolerance`.
    """
    means = np.tile(start.astype(precision(problem.fields)), (problem.batch, 1, 1))
    problem = replace(problem, couplings=problem.couplings.astype(means.dtype))
    for _ in range(n_iterations):
        squares = 0.0
        for colour in problem.graph.colours:
            new = np.tanh(-problem.beta * problem.local_fields(means, colour))
            change = new - means[..., as_slice(colour)]
            means[..., as_slice(colour)], squares = new, squares + np.vdot(change, change)
        if squares < tolerance**2 * means.size:
            break
    return Independent(problem, means[:, 0])


def entropies(means: Array) -> Array:
    """Of independent spins, summed over the last axis."""
    each = scipy.special.entr((1 + means) / 2) + scipy.special.entr((1 - means) / 2)
    return each.sum(axis=-1, dtype=float)
