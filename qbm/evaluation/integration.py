"""Thermodynamic integration: ln Z from a sampler's plain reads.

Counting distinct reads gives no entropy, so F is carried from the uncoupled problem, where it is
known:

    F = F(0) + integral over l from 0 to 1 of <sum J_ij s_i s_j> at couplings l J.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from qbm.evaluation.answers import FULL, checked
from qbm.ising import Array, Estimate, Problem
from qbm.ising.ensemble import uncoupled_log_z
from qbm.ising.trotter import MAX_SLICES, trotter_error
from qbm.montecarlo import IsingTarget
from qbm.montecarlo.paths import COST_OF_OTHERS
from qbm.samplers import Sampler, State

FEWEST_CHAINS = 32
_N_REFINEMENTS = 3
_SPINS_AT_ONCE = 2**25  # over all reads, slices and strengths
_SHARE_FOR_TROTTER = 0.2  # of the tolerance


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


def with_slices(sampler: Any, problem: Problem, tolerance: float) -> tuple[Sampler, float]:
    """Enough Trotter slices for this error of ln Z, and the bound on the error that they leave."""
    if not hasattr(sampler, "n_slices"):
        return sampler, 0.0
    one_slice = trotter_error(problem, 1) * problem.n_spins
    needed = math.ceil(math.sqrt(one_slice / (_SHARE_FOR_TROTTER * tolerance)))
    n_slices = sampler.n_slices or int(np.clip(needed, 1, MAX_SLICES))
    return replace(sampler, n_slices=n_slices), one_slice / n_slices**2


def _with_longer_chains(sampler: Sampler) -> Sampler:
    lengths: dict[str, Any] = {name: getattr(sampler, name, 0) for name in ("n_sweeps", "burn_in")}
    return replace(sampler, **{name: 3 * length for name, length in lengths.items() if length})


def integrated_log_z(
    problem: Problem,
    sampler: Sampler,
    reference: Estimate,
    tolerance: float,
    rng: np.random.Generator,
) -> Estimate:
    """The nodes are refined and the chains lengthened until it agrees with `reference`."""
    state = sampler.prepare(problem, rng)
    sampler, trotter = with_slices(sampler, problem, tolerance)
    n_nodes, sampler = 8, sampler.with_reads(max(sampler.n_reads, FEWEST_CHAINS))
    for n_refined in range(_N_REFINEMENTS + 1):
        values, stderrs, state = integrate(problem, sampler, state, rng, n_nodes)
        own_stderr = problem.beta * stderrs[0]
        # No bias under the noise of the check can be ruled out.
        stderr = max(math.hypot(own_stderr, trotter), reference.stderr)
        method = f"thermodynamic integration by {sampler}"
        found = checked(Estimate(float(-problem.beta * values[0]), stderr, method), reference)
        good_enough = found.converged and found.stderr <= max(1.5 * tolerance, reference.stderr)
        if n_refined and (good_enough or not reference.converged):
            break
        n_nodes, longer = 2 * n_nodes, _with_longer_chains(sampler)
        affordable = 1e9 * FULL.seconds / (n_nodes * _cost_of_a_read(longer, problem))
        if affordable < FEWEST_CHAINS:
            break
        # Twice the nodes need half the reads. The margin is for the noise of `own_stderr` itself.
        wanted = 0.7 * sampler.n_reads * (own_stderr / tolerance) ** 2
        sampler = longer.with_reads(int(np.clip(wanted, FEWEST_CHAINS, affordable)))
    return found


def _cost_of_a_read(sampler: Sampler, problem: Problem) -> float:
    """Roughly, in nanoseconds. Tempering burns in some twenty rungs."""
    n_sweeps = (getattr(sampler, "n_sweeps", None) or 200) + 20 * getattr(sampler, "burn_in", 0)
    slow = sampler.abilities.slow or sampler.abilities.cost
    return n_sweeps * IsingTarget(problem).cost.sweep * (COST_OF_OTHERS if slow else 1)
