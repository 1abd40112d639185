"""The best product distribution: a fast, biased stand-in for sampling clamped problems."""

from dataclasses import replace

import numpy as np
from scipy.special import entr

from qbm.ising import Array, Independent, Problem
from qbm.ising.graph import as_slice, precision


def mean_field(problem: Problem, n_iterations: int = 30, tolerance: float = 1e-4) -> Independent:
    """Solve m = -tanh(beta (h + J m)) one colour at a time, which never raises the free energy."""
    means = np.zeros((problem.batch, 1, problem.n_spins), precision(problem.fields))
    problem = replace(problem, couplings=problem.couplings.astype(means.dtype))
    for _ in range(n_iterations):
        before = means.copy()
        for colour in problem.graph.colours:
            fields = problem.local_fields(means, colour)
            means[..., as_slice(colour)] = np.tanh(-problem.beta * fields)
        if np.abs(means - before).max(initial=0) < tolerance:
            break
    return Independent(problem, means[:, 0])


def mean_field_log_z(problem: Problem) -> Array:
    """The variational lower bound on ln Z (batch,): entropy minus beta times the mean energy."""
    means = mean_field(problem).means
    entropy = (entr((1 + means) / 2) + entr((1 - means) / 2)).sum(axis=1)
    return entropy - problem.beta * problem.energies(means[:, None])[:, 0]
