"""ln Z by annealed importance sampling (AIS) from independent spins, and in reverse.

These are the papers' protocols, with no resampling and no jumps, to compare with their figures.
"""

import numpy as np
from scipy.special import logsumexp

from qbm.ising import Array, Estimate
from qbm.montecarlo.paths import Path

N_CHAINS = 128
_FIRST_STEPS = 500
# The log weights' variance below which their mean has a trustworthy standard error.
_SETTLED_VARIANCE = 0.5
_MOST_NANOSECONDS = 6e8  # of one chain, at the automatic length: some tens of seconds in all


def forward_ais(
    path: Path, rng: np.random.Generator, n_steps: int | None = None, n_chains: int = N_CHAINS
) -> tuple[Estimate, int]:
    """ln Z of one row, and the number of steps. It errs on the low side.

    Unless `n_steps` is given, the path is lengthened until the chains' weights agree.
    """
    longest = _MOST_NANOSECONDS / (path.target.cost.sweep + 600)
    steps = n_steps or _FIRST_STEPS
    while True:
        log_weights = path.advance(path.hot(n_chains, rng), np.linspace(0, 1, steps + 1), rng)[1][0]
        variance = log_weights.var(ddof=1)
        if n_steps or variance < _SETTLED_VARIANCE or 4 * steps > longest:
            break
        steps *= 4
    log_mean = logsumexp(log_weights) - np.log(n_chains)
    observed = np.exp(log_weights - log_mean).std(ddof=1) / np.sqrt(n_chains)
    # When a few chains carry the sum, the spread that they show is too small. Log-normal weights
    # give the true one, up to the spread of a single chain.
    predicted = np.sqrt(min(np.expm1(min(variance, 50)) / n_chains, variance))
    value = path.base_log_z()[0] + log_mean
    return Estimate(float(value), float(max(observed, predicted)), "AIS"), steps


def reverse_ais(path: Path, starts: Array, rng: np.random.Generator, n_steps: int) -> Estimate:
    """ln Z from chains that are heated, starting at `starts` (n_chains, n_spins). It errs high.

    With the data as starts, this is Burda, Grosse and Salakhutdinov's RAISE with one chain per
    row: the likelihood that follows is, in expectation, a lower bound for the annealed model.
    """
    log_weights = path.advance(path.stretched(starts[None]), np.linspace(1, 0, n_steps + 1), rng)[
        1
    ][0]
    stderr = log_weights.std(ddof=1) / np.sqrt(len(starts))
    return Estimate(float(path.base_log_z()[0] - log_weights.mean()), float(stderr), "reverse AIS")
