"""F = -ln Z / beta, with a standard error.

Counting distinct reads gives no entropy, so F is carried from the uncoupled problem, where it is
known. A sampler that can run chains does that by population annealing. Any other gives it from its
plain readouts, by

    F = F(0) + integral over l from 0 to 1 of <sum J_ij s_i s_j> at couplings l J,

and is then checked against population annealing in our own kernels.
"""

import math
from dataclasses import replace
from typing import Any

import dimod
import numpy as np

from qbm.evaluation.answers import (
    EACH_ROW,
    FULL,
    METHOD,
    Effort,
    annealed_log_z,
    checked,
    warn_of_disagreement,
)
from qbm.evaluation.costs import COST_OF_OTHERS, sweep_cost
from qbm.evaluation.path import Path, can_sweep
from qbm.ising import Array, Estimate, Estimates, Problem
from qbm.ising.bqm import from_bqm
from qbm.ising.ensemble import uncoupled_log_z
from qbm.samplers import DimodSampler, Neal, QuantumAnnealer, Sampler, SamplerLike, State, resolve
from qbm.samplers.exact import exact_log_z
from qbm.samplers.quantum_annealing import MAX_SLICES, trotter_error
from qbm.samplers.registry import for_reads
from qbm.support.compute import working
from qbm.support.errors import InputError, check_positive
from qbm.support.randomness import RandomState, as_seed, stream

_N_REFINEMENTS = 3
_FEWEST_CHAINS = 32
_ROWS_AT_ONCE = 64
_SPINS_AT_ONCE = 2**25  # over all reads, slices and strengths
_ROW_TOLERANCE = 0.1  # of ln Z
_SHARE_FOR_TROTTER = 0.2  # of the target error


def free_energy(
    bqm: dimod.BQM,
    beta: float = 1.0,
    gamma: float = 0.0,
    sampler: SamplerLike = None,
    random_state: RandomState = None,
    tolerance: float = 0.005,
) -> Estimate:
    """The free energy F = -ln Z / beta of H = E - gamma sum_i sigma^x_i, as an `Estimate`.

    Parameters
    ----------
    bqm
        A dimod model, whose energy is E.
    beta, gamma
        The inverse temperature, and the transverse field.
    sampler
        By default `sa`, or `sqa` where gamma > 0. An annealer's `n_reads` is the number of chains,
        at least 32, and its `n_sweeps` is the length of the first anneal.
    random_state
        A whole number or a NumPy generator, for a result that repeats.
    tolerance
        The standard error to aim for, in units of 1 / beta per spin. If the sampler cannot reach
        it, the larger error is reported.

    Examples
    --------
    >>> import dimod
    >>> pair = dimod.BQM.from_ising({}, {(0, 1): -1.0})
    >>> round(qbm.free_energy(pair, sampler="exact").value, 3)  # -ln(4 cosh 1)
    -1.82
    """
    check_positive("tolerance", tolerance)
    problem, _ = from_bqm(bqm, beta, gamma)
    chosen = resolve("sa" if sampler is None and gamma == 0 else sampler, gamma)
    check_equilibrium(chosen)
    rng, target = stream(as_seed(random_state), "F"), tolerance * problem.n_spins
    with working("Free energy"):
        state = chosen.prepare(problem, rng)
        if chosen.abilities.exact or problem.graph.n_edges == 0:
            log_z = Estimate(float(exact_log_z(problem)[0]), 0.0, "exact")
        elif can_sweep(chosen):
            log_z = _by_annealing(problem, chosen, rng, target)
        else:
            log_z = _by_integration(problem, chosen, state, rng, target)
    found = replace(log_z, value=-log_z.value / beta, stderr=log_z.stderr / beta)
    if not found.converged:
        warn_of_disagreement(f"The free energy by {found.method}", f"about {found.stderr:.2g}")
    return found


def check_equilibrium(sampler: Sampler) -> None:
    if not for_reads(sampler).abilities.equilibrium:
        raise InputError(f"{str(sampler)!r} does not reach equilibrium, so it can only train.")


def _with_slices(sampler: Sampler, problem: Problem, target: float) -> tuple[Sampler, float]:
    """Enough Trotter slices for this error of ln Z, and the bound on the error that they leave."""
    if not isinstance(sampler, QuantumAnnealer):
        return sampler, 0.0
    one_slice = trotter_error(problem, 1) * problem.n_spins
    needed = math.ceil(math.sqrt(one_slice / (_SHARE_FOR_TROTTER * target)))
    n_slices = sampler.n_slices or int(np.clip(needed, 1, MAX_SLICES))
    return replace(sampler, n_slices=n_slices), one_slice / n_slices**2


def _by_annealing(
    problem: Problem, sampler: Sampler, rng: np.random.Generator, target: float
) -> Estimate:
    n_chains, first = max(sampler.n_reads, _FEWEST_CHAINS), max(getattr(sampler, "n_sweeps", 0), 12)
    effort = Effort(n_chains, first, FULL.seconds, n_scouts=256)
    # From uniform spins, since the fields may hide the mode that the couplings favour.
    path = Path.to(problem, None, _with_slices(sampler, problem, target)[0])
    (found,) = annealed_log_z(path, None, effort, target, rng)
    return replace(found, method=f"{METHOD} by {sampler}")


def integrate(
    problem: Problem, sampler: Sampler, state: State, rng: np.random.Generator, n_nodes: int
) -> tuple[Array, Array, State]:
    """F and its sampling error for every row, from the sampler's reads at `n_nodes` strengths."""
    roots, weights = np.polynomial.legendre.leggauss(n_nodes)
    # With l = u^2 the nodes crowd towards weak couplings, where the integrand bends most.
    strengths, weights = ((roots + 1) / 2) ** 2, weights * (roots + 1) / 2
    n_slices = getattr(sampler, "n_slices", None) or (32 if problem.gamma else 1)
    n_at_once = _SPINS_AT_ONCE // (problem.fields.size * sampler.n_reads * n_slices) or 1
    parts = []
    for part in np.split(strengths, range(n_at_once, n_nodes, n_at_once)):
        path = replace(
            problem,
            fields=np.tile(problem.fields, (len(part), 1)),
            couplings=np.concatenate([strength * problem.couplings for strength in part]),
            offset=np.tile(problem.offset, len(part)),
        )
        samples, after = sampler.read(path, state, rng)
        state = state if sampler.abilities.persistent else after
        energies, shares = samples.coupling_energies(), samples.weights
        means = (shares * energies).sum(axis=1)
        squares = (shares * (energies - means[:, None]) ** 2).sum(axis=1)
        parts.append([means, squares / np.maximum(samples.counts.sum(axis=1) - 1, 1)])
    means, variances = np.hstack(parts)
    weights = weights / strengths
    value = weights @ means.reshape(n_nodes, -1) - uncoupled_log_z(problem) / problem.beta
    stderr = np.sqrt(weights**2 @ variances.reshape(n_nodes, -1))
    return value, stderr, state


def check_rows(problem: Problem, found: Estimates, rng: np.random.Generator) -> Estimates:
    """The free energies `found` (batch,), with errors that cover any gap to our own kernels'."""
    if EACH_ROW.enumerates(problem):
        references = [Estimate(log_z, 0.0, "exact") for log_z in exact_log_z(problem)]
    else:
        references = []
        for group, rows in enumerate(np.split(np.arange(problem.batch), problem.n_groups)):
            for part in np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)):
                alike = replace(problem.rows(part), couplings=problem.couplings[group, None])
                references += annealed_log_z(Path.to(alike), None, EACH_ROW, _ROW_TOLERANCE, rng)
    rows_checked = [
        checked(Estimate(-problem.beta * value, problem.beta * stderr, ""), other, _ROW_TOLERANCE)
        for value, stderr, other in zip(found.value, found.stderr, references, strict=True)
    ]
    stderr = np.array([row.stderr for row in rows_checked]) / problem.beta
    # Among many rows, chance alone puts a few past three standard errors.
    gaps = np.abs(found.value + np.array([other.value for other in references]) / problem.beta)
    noise = np.hypot(found.stderr, np.array([other.stderr for other in references]) / problem.beta)
    agreed = gaps <= np.maximum(5 * noise, _ROW_TOLERANCE / problem.beta)
    return replace(found, stderr=stderr, converged=bool(agreed.all()))


def _with_longer_chains(sampler: Sampler) -> Sampler:
    lengths: dict[str, Any] = {name: getattr(sampler, name, 0) for name in ("n_sweeps", "burn_in")}
    return replace(sampler, **{name: 3 * length for name, length in lengths.items() if length})


def _by_integration(
    problem: Problem, sampler: Sampler, state: State, rng: np.random.Generator, target: float
) -> Estimate:
    """ln Z. The nodes are refined and the chains lengthened until it agrees with our own."""
    ours = resolve("sqa:n_reads=128" if problem.gamma else "sa")
    reference = _by_annealing(problem, ours, rng, target / 2)
    sampler, trotter = _with_slices(sampler, problem, target)
    n_nodes, sampler = 8, sampler.with_reads(max(sampler.n_reads, _FEWEST_CHAINS))
    for n_refined in range(_N_REFINEMENTS + 1):
        values, stderrs, state = integrate(problem, sampler, state, rng, n_nodes)
        own_stderr = problem.beta * stderrs[0]
        # No bias under the noise of the check can be ruled out.
        stderr = max(math.hypot(own_stderr, trotter), reference.stderr)
        method = f"thermodynamic integration by {sampler}"
        found = checked(Estimate(float(-problem.beta * values[0]), stderr, method), reference)
        good_enough = found.converged and found.stderr <= max(1.5 * target, reference.stderr)
        if n_refined and (good_enough or not reference.converged):
            break
        n_nodes, longer = 2 * n_nodes, _with_longer_chains(sampler)
        affordable = 1e9 * FULL.seconds / (n_nodes * _cost_of_a_read(longer, problem))
        if affordable < _FEWEST_CHAINS:
            break
        # Twice the nodes need half the reads. The margin is for the noise of `own_stderr` itself.
        wanted = 0.7 * sampler.n_reads * (own_stderr / target) ** 2
        sampler = longer.with_reads(int(np.clip(wanted, _FEWEST_CHAINS, affordable)))
    return found


def _cost_of_a_read(sampler: Sampler, problem: Problem) -> float:
    """Roughly, in nanoseconds. Tempering burns in some twenty rungs."""
    n_sweeps = (getattr(sampler, "n_sweeps", None) or 200) + 20 * getattr(sampler, "burn_in", 0)
    slow = isinstance(sampler, Neal | DimodSampler) or sampler.abilities.cost
    return n_sweeps * sweep_cost(problem) * (COST_OF_OTHERS if slow else 1)
