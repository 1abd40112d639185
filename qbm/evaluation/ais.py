"""ln Z by annealed importance sampling (AIS) from independent spins, and in reverse.

These are the papers' protocols, with no resampling and no jumps, to compare with their figures.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from qbm.ising import Array, Estimate, Problem
from qbm.ising.ensemble import uncoupled_log_z
from qbm.kernels.sweeps.anneal import anneal
from qbm.kernels.sweeps.chunks import sweep_work

N_CHAINS = 128
_FIRST_STEPS = 500
# The log weights' variance below which their mean has a trustworthy standard error.
_SETTLED_VARIANCE = 0.5
# Multiply-adds per chain that the automatic length may reach: some tens of seconds in all.
_WORK_LIMIT = 3e10


def _base_log_z(problem: Problem, base: Array) -> float:
    return float(uncoupled_log_z(replace(problem, fields=base))[0])


def forward_ais(
    problem: Problem,
    base: Array,
    rng: np.random.Generator,
    n_steps: int | None = None,
    n_chains: int = N_CHAINS,
) -> tuple[Estimate, int]:
    """ln Z of a single classical problem, and the number of steps. It errs on the low side.

    Unless `n_steps` is given, the path is lengthened until the chains' weights agree.
    """
    longest = _WORK_LIMIT / (sweep_work(problem) + 30_000)
    steps = n_steps or _FIRST_STEPS
    while True:
        log_weights = anneal(problem, np.linspace(0, 1, steps + 1)[1:], n_chains, rng, base=base)[
            1
        ][0]
        variance = log_weights.var(ddof=1)
        if n_steps or variance < _SETTLED_VARIANCE or 4 * steps > longest:
            break
        steps *= 4
    log_mean = logsumexp(log_weights) - np.log(n_chains)
    observed = np.exp(log_weights - log_mean).std(ddof=1) / np.sqrt(n_chains)
    # When a few chains carry the sum, the spread that they show is too small. Log-normal weights
    # give the true one, up to the spread of a single chain.
    predicted = np.sqrt(min(np.expm1(min(variance, 50)) / n_chains, variance))
    value = _base_log_z(problem, base) + log_mean
    return Estimate(float(value), float(max(observed, predicted)), "AIS"), steps


def reverse_ais(
    problem: Problem, base: Array, starts: Array, rng: np.random.Generator, n_steps: int
) -> Estimate:
    """ln Z from chains that melt, starting at `starts` (n_chains, n_spins). It errs high.

    With the data as starts, this is Burda, Grosse and Salakhutdinov's RAISE with one chain per
    row: the likelihood that follows is, in expectation, a lower bound for the annealed model.
    """
    schedule = np.linspace(1, 0, n_steps + 1)
    log_weights = anneal(problem, schedule, len(starts), rng, starts[None], base)[1][0]
    stderr = log_weights.std(ddof=1) / np.sqrt(len(starts))
    return Estimate(_base_log_z(problem, base) - log_weights.mean(), float(stderr), "reverse AIS")
