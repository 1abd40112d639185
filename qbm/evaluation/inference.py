"""Questions to a trained machine: draws, hidden means, and the missing part of a row.

None of these calls the training sampler, which may cost money.
"""

import zlib

import numpy as np

from qbm.data.rows import Rows
from qbm.ising import Array, Problem
from qbm.ising.spectrum import Spectrum, spins_of
from qbm.models.clamping import Clamp
from qbm.models.machine import Machine
from qbm.samplers import Annealer, Exact, QuantumAnnealer
from qbm.samplers.exact import exact_cost, solve
from qbm.samplers.kernels.anneal import anneal
from qbm.samplers.mean_field import mean_field
from qbm.samplers.schedule import ramp
from qbm.support.randomness import stream

# In the nanoseconds of `exact_cost`.
_AFFORDABLE = 2.0**31
_AFFORDABLE_PER_ROW = 2.0**22
_ROWS_AT_ONCE = 128
_QUANTUM_SWEEPS = 300


def draw(machine: Machine, n_samples: int, n_sweeps: int, rng: np.random.Generator) -> Array:
    """Spins (n_samples, n_spins): exact draws where affordable, else the ends of slow anneals."""
    problem = machine.problem
    if exact_cost(problem) <= _AFFORDABLE:
        return Exact(n_reads=n_samples).draw(problem, rng).spins[0]
    if problem.gamma > 0:
        sizes = np.diff([*range(0, n_samples, 1024), n_samples])  # world lines are large
        samplers = [
            QuantumAnnealer(n_reads=n, n_sweeps=min(n_sweeps, _QUANTUM_SWEEPS)) for n in sizes
        ]
        return np.concatenate([s.draw(problem, rng).spins[0].copy() for s in samplers])
    schedule = ramp(problem, n_sweeps, start=0.2)
    return anneal(problem, schedule, n_samples, rng, base=machine.base_fields)[0][0]


def _in_batches(rows: Array) -> list[Array]:
    return [rows[first : first + _ROWS_AT_ONCE] for first in range(0, len(rows), _ROWS_AT_ONCE)]


def _exact_means(problem: Problem) -> Array:
    return solve(problem).moments(np.zeros(problem.batch)).means


def hidden_probabilities(machine: Machine, rows: Rows) -> Array:
    """P(hidden unit = 1 | row) as (rows, n_hidden): exact where affordable, else by mean field."""
    clamp, parts = machine.visible_clamp(), []
    for chunk in rows.chunks():
        for batch in _in_batches(chunk):
            clamped = clamp.apply(machine.problem, 2 * batch[None] - 1)
            exact = exact_cost(clamped) <= _AFFORDABLE_PER_ROW
            parts.append(_exact_means(clamped) if exact else mean_field(clamped, 60, 0).means)
    return np.clip((np.concatenate(parts) + 1) / 2, 0, 1)


def complete(machine: Machine, rows: Array, seed: int) -> Array:
    """`rows` (rows, n_visible) with each NaN replaced by P(unit = 1 | the rest of its row)."""
    completed, problem = rows.copy(), machine.problem
    patterns, pattern_of_row = np.unique(np.isnan(rows), axis=0, return_inverse=True)
    diagonalised = problem.gamma > 0 and exact_cost(problem) <= _AFFORDABLE
    outcomes = Spectrum(problem).probabilities[0] if diagonalised else None
    for k, missing in enumerate(patterns):
        if not missing.any():
            continue
        clamp = Clamp(machine.graph, np.flatnonzero(~missing))
        rng = stream(seed, "complete", zlib.crc32(missing.tobytes()))
        for batch in _in_batches(np.flatnonzero(pattern_of_row == k)):
            seen = 2 * rows[batch][:, ~missing] - 1
            if problem.gamma > 0:
                means = _measured_means(problem, clamp, seen, outcomes, rng)
            else:
                means = _clamped_means(clamp.apply(problem, seen[None]), rng)
            completed[np.ix_(batch, missing)] = np.clip((means[:, : missing.sum()] + 1) / 2, 0, 1)
    return completed


def _clamped_means(clamped: Problem, rng: np.random.Generator) -> Array:
    if exact_cost(clamped) <= 4 * _AFFORDABLE_PER_ROW:
        return _exact_means(clamped)
    samples = Annealer(n_reads=256, n_sweeps=200).draw(clamped, rng)
    return samples.moments(np.zeros(clamped.batch)).means


def _measured_means(
    problem: Problem, clamp: Clamp, seen: Array, outcomes: Array | None, rng: np.random.Generator
) -> Array:
    """Conditioning on a measurement is not clamping: the seen qubits still feel gamma."""
    if outcomes is not None:
        states = spins_of(np.arange(len(outcomes)), problem.n_spins)
        weights = outcomes * np.prod(1 + seen[:, None] * states[:, clamp.held], axis=2)
        return weights @ states[:, clamp.free] / weights.sum(axis=1, keepdims=True)
    sampler = QuantumAnnealer(n_reads=512, n_sweeps=60)
    measured = clamp.fill(np.where(seen > 0, 1, -1), 0.0)
    reads = (sampler.read(problem, {}, rng, measured=row[None])[0].spins[0] for row in measured)
    return np.array([spins[:, clamp.free].mean(axis=0) for spins in reads])
