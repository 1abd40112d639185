"""The temperature of reads, from how often spins stand against their local fields.

If reads follow exp(-b beta E), then spin i given the others has the log-likelihood
-b s_i f_i - ln 2 cosh(b f_i), with f = beta dE/ds. The maximum of the sum (the
pseudolikelihood) estimates the ratio b. It is a local measure: it cannot see missing modes.
"""

from dataclasses import replace

import numpy as np
import scipy

from qbm.ising import Array, Estimate, Samples

_LARGEST_RATIO = 1e4


def _fields(samples: Samples) -> Array:
    return samples.problem.beta * samples.problem.local_fields(samples.spins)


def _scores(samples: Samples, fields: Array, ratio: float) -> tuple[Array, float]:
    """Each read's slope (batch, n_reads) of the pseudolikelihood, and the total curvature."""
    means = np.tanh(ratio * fields)
    slopes = -np.einsum("brn,brn->br", fields, samples.spins + means)
    curvatures = np.einsum("brn,brn->br", fields**2, 1 - means**2)
    return slopes, float(np.vdot(samples.counts, curvatures))


def score_at_target(samples: Samples) -> tuple[float, float]:
    """The slope and curvature at b = 1, whose quotient is a Newton step towards the estimate."""
    single = replace(samples, spins=samples.spins.astype(np.float32))  # this runs at every update
    slopes, curvature = _scores(single, _fields(single), 1.0)
    return float(np.vdot(samples.counts, slopes)), curvature


def local_beta_ratio(samples: Samples) -> Estimate:
    """The reads' beta over the problem's: infinite for local minima, 0 if the energy is ignored."""
    fields, method = _fields(samples), "pseudolikelihood"

    def slope(ratio: float) -> float:
        return float(np.vdot(samples.counts, _scores(samples, fields, ratio)[0]))

    if slope(0.0) <= 0:
        return Estimate(0.0, 0.0, method)
    if slope(_LARGEST_RATIO) >= 0:
        return Estimate(np.inf, 0.0, method)
    ratio = scipy.optimize.brentq(slope, 0.0, _LARGEST_RATIO, rtol=1e-6)
    slopes, curvature = _scores(samples, fields, ratio)
    # A read's spins are not independent, so the error comes from the spread between reads.
    return Estimate(ratio, float(np.sqrt(np.vdot(samples.counts, slopes**2))) / curvature, method)
