"""F = -ln Z / beta of a dimod model, with a standard error."""

from dataclasses import replace
from typing import Any

import dimod

from qbm.evaluation.answers import FULL, warn_of_disagreement
from qbm.evaluation.integration import FEWEST_CHAINS, with_slices
from qbm.evaluation.solving import solve
from qbm.ising import Estimate
from qbm.ising.bqm import from_bqm, given_spins
from qbm.montecarlo import IsingTarget
from qbm.samplers import SamplerLike, resolve
from qbm.samplers.registry import check_equilibrium
from qbm.support.compute import working
from qbm.support.errors import check_positive
from qbm.support.randomness import RandomState, as_seed, stream


def free_energy(
    bqm: dimod.BQM,
    beta: float = 1.0,
    gamma: float = 0.0,
    sampler: SamplerLike = None,
    random_state: RandomState = None,
    tolerance: float = 0.005,
    near: Any = None,
) -> Estimate:
    """The free energy F = -ln Z / beta of H = E - gamma sum_i sigma^x_i, as an `Estimate`.

    Parameters
    ----------
    bqm
        A dimod model, whose energy is E.
    beta, gamma
        The inverse temperature, and the transverse field.
    sampler
        By default none where an exact answer is cheap; otherwise `sa`, or `sqa` where gamma > 0.
        An annealer's `n_reads` is the number of chains, at least 32, and its `n_sweeps` is the
        length of the first anneal.
    random_state
        A whole number or a NumPy generator, for a result that repeats.
    tolerance
        The standard error to aim for, in units of 1 / beta per spin. If the sampler cannot reach
        it, the larger error is reported.
    near
        States that may matter, such as a known ground state: a `SampleSet`, or whatever
        `dimod.as_samples` takes. No search can promise to find every narrow well.

    Examples
    --------
    >>> import dimod
    >>> pair = dimod.BQM.from_ising({}, {(0, 1): -1.0})
    >>> round(qbm.free_energy(pair).value, 3)  # -ln(4 cosh 1)
    -1.82
    """
    check_positive("tolerance", tolerance)
    problem, labels = from_bqm(bqm, beta, gamma)
    given = None if near is None else given_spins("near", near, labels)
    chosen = resolve("sa" if sampler is None and gamma == 0 else sampler, gamma)
    check_equilibrium(chosen)
    rng = stream(as_seed(random_state), "F")
    effort = replace(
        FULL,
        n_chains=max(chosen.n_reads, FEWEST_CHAINS),
        first=max(getattr(chosen, "n_sweeps", None) or 0, 12),
        n_quenches=256,
        tolerance=tolerance * problem.n_spins,
        search_seconds=FULL.seconds / 4,
    )
    # From uniform spins, since the fields may hide the mode that the couplings favour.
    target = IsingTarget(problem)
    with working("Free energy"):
        problem.check_finite()
        posterior = solve(target, effort, rng)
        if sampler is not None or not posterior.is_exact:
            chosen, _ = with_slices(chosen, problem, effort.tolerance)
            posterior = solve(target, effort, rng, lambda: given, chosen)
        log_z = posterior.log_z.row(0)
    found = replace(log_z, value=-log_z.value / beta, stderr=log_z.stderr / beta)
    if not found.converged:
        warn_of_disagreement(f"The free energy by {found.method}", f"about {found.stderr:.2g}")
    return found
