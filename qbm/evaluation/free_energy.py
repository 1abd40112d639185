"""F = -ln Z / beta, with a standard error.

Counting distinct reads gives no entropy, so F is carried from the uncoupled problem, where it is
known: by annealed importance sampling in our kernels, or from any sampler's plain readouts by

    F = F(0) + integral over l from 0 to 1 of <sum J_ij s_i s_j> at couplings l J.
"""

import math
from dataclasses import replace
from typing import Any

import dimod
import numpy as np

from qbm.evaluation.ais import N_CHAINS, forward_ais
from qbm.ising import Array, Estimate, Problem
from qbm.ising.bqm import from_bqm
from qbm.ising.ensemble import uncoupled_log_z
from qbm.samplers import Annealer, QuantumAnnealer, Sampler, SamplerLike, State, resolve
from qbm.samplers.exact import exact_log_z
from qbm.samplers.quantum_annealing import MAX_SLICES, trotter_error
from qbm.samplers.registry import for_reads
from qbm.support.compute import serial_blas
from qbm.support.errors import InputError, check_positive
from qbm.support.randomness import RandomState, as_seed, stream

_N_REFINEMENTS = 3
_MOST_READS = 100_000


def free_energy(
    bqm: dimod.BQM,
    beta: float = 1.0,
    gamma: float = 0.0,
    sampler: SamplerLike = None,
    random_state: RandomState = None,
    tolerance: float = 0.005,
) -> Estimate:
    """The free energy of H = E - gamma sum_i sigma^x_i, where E is the energy of `bqm`.

    Parameters
    ----------
    sampler
        By default `sa`, or `sqa` where gamma > 0.
    tolerance
        The standard error to aim for, in units of 1 / beta per spin. If the sampler cannot reach
        it, the larger error is reported.
    """
    check_positive("tolerance", tolerance)
    problem, _ = from_bqm(bqm, beta, gamma)
    chosen = resolve("sa" if sampler is None and gamma == 0 else sampler, gamma)
    with serial_blas():
        return estimate_free_energy(problem, chosen, stream(as_seed(random_state), "F"), tolerance)


def estimate_free_energy(
    problem: Problem, sampler: Sampler, rng: np.random.Generator, tolerance: float
) -> Estimate:
    check_equilibrium(sampler)
    state = sampler.prepare(problem, rng)
    if sampler.abilities.exact or problem.graph.n_edges == 0:
        return Estimate(float(-exact_log_z(problem)[0] / problem.beta), 0.0, "exact")
    target = tolerance * problem.n_spins / problem.beta
    if type(sampler) is Annealer:
        return _by_importance_sampling(problem, rng, target)
    return _by_integration(problem, sampler, state, rng, target)


def check_equilibrium(sampler: Sampler) -> None:
    if not for_reads(sampler).abilities.equilibrium:
        raise InputError(
            f"{sampler.name!r} does not reach equilibrium, so it gives no free energy."
        )


def _by_importance_sampling(problem: Problem, rng: np.random.Generator, target: float) -> Estimate:
    # From uniform spins, since the fields may hide the mode that the couplings favour.
    base = np.zeros_like(problem.fields)
    log_z, n_steps = forward_ais(problem, base, rng)
    if (excess := log_z.stderr / problem.beta / target) > 1:
        n_chains = min(math.ceil(N_CHAINS * 1.5 * excess**2), _MOST_READS)
        log_z, _ = forward_ais(problem, base, rng, n_steps, n_chains)
    return Estimate(-log_z.value / problem.beta, log_z.stderr / problem.beta, log_z.method)


def integrate(
    problem: Problem, sampler: Sampler, state: State, rng: np.random.Generator, n_nodes: int
) -> tuple[Array, Array, State]:
    """F and its sampling error for every row, from one sampler call at `n_nodes` strengths."""
    roots, weights = np.polynomial.legendre.leggauss(n_nodes)
    # With l = u^2 the nodes crowd towards weak couplings, where the integrand bends most.
    strengths, weights = ((roots + 1) / 2) ** 2, weights * (roots + 1) / 2
    path = replace(
        problem,
        fields=np.tile(problem.fields, (n_nodes, 1)),
        couplings=np.concatenate([strength * problem.couplings for strength in strengths]),
        offset=np.tile(problem.offset, n_nodes),
    )
    samples, after = sampler.read(path, state, rng)
    energies, shares = samples.coupling_energies(), samples.weights
    means = (shares * energies).sum(axis=1)
    n_reads = samples.counts.sum(axis=1)
    variances = (shares * (energies - means[:, None]) ** 2).sum(axis=1) / np.maximum(n_reads - 1, 1)
    weights = weights / strengths
    value = weights @ means.reshape(n_nodes, -1) - uncoupled_log_z(problem) / problem.beta
    stderr = np.sqrt(weights**2 @ variances.reshape(n_nodes, -1))
    return value, stderr, state if sampler.abilities.persistent else after


def _with_longer_chains(sampler: Sampler) -> Sampler:
    lengths: dict[str, Any] = {name: getattr(sampler, name, 0) for name in ("n_sweeps", "burn_in")}
    return replace(sampler, **{name: 3 * length for name, length in lengths.items() if length})


def _by_integration(
    problem: Problem, sampler: Sampler, state: State, rng: np.random.Generator, target: float
) -> Estimate:
    """Refine the nodes and lengthen the chains until two rounds agree within their noise.

    What is left of a disagreement, and the bound on the Trotter error, are added to the error.
    """
    n_nodes, sampler = 8, sampler.with_reads(max(sampler.n_reads, 32))
    values, stderrs, state = integrate(problem, sampler, state, rng, n_nodes)
    wanted = math.ceil(sampler.n_reads * (stderrs[0] / target) ** 2)
    stderr_ahead = min(stderrs[0], target) / math.sqrt(2)
    sampler = sampler.with_reads(int(np.clip(wanted, sampler.n_reads, _MOST_READS)))
    trotter = 0.0
    if isinstance(sampler, QuantumAnnealer):
        one_slice = trotter_error(problem, 1) * problem.n_spins / problem.beta
        needed = math.sqrt(one_slice / max(stderr_ahead / 3, target / 100))
        n_slices = sampler.n_slices or int(np.clip(math.ceil(needed), 1, MAX_SLICES))
        sampler, trotter = replace(sampler, n_slices=n_slices), one_slice / n_slices**2
    for _ in range(_N_REFINEMENTS):
        value_before, stderr_before = values[0], stderrs[0]
        n_nodes, sampler = 2 * n_nodes, _with_longer_chains(sampler)
        values, stderrs, state = integrate(problem, sampler, state, rng, n_nodes)
        drift = abs(values[0] - value_before)
        if drift <= 2.5 * math.hypot(stderrs[0], stderr_before):
            drift = 0.0
            break
    method = f"thermodynamic integration by {sampler.name}" + (", not converged" if drift else "")
    return Estimate(float(values[0]), math.hypot(stderrs[0], trotter, drift), method)
