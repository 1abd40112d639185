"""The Boltzmann distribution itself, by enumeration or diagonalisation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from qbm.ising import Array, Moments, Problem, Samples
from qbm.ising.ensemble import Independent, uncoupled_log_z, uncoupled_means
from qbm.ising.graph import as_slice
from qbm.ising.spectrum import MAX_QUBITS, Spectrum, spins_of
from qbm.ising.summed import Summed
from qbm.kernels.arrays.enumeration import LANE_BITS, sum_moments, weigh_states
from qbm.kernels.sweeps import free_spins
from qbm.samplers.abilities import Abilities
from qbm.samplers.base import Sampler, State, check_starts
from qbm.samplers.summed_exact import SummedEnumeration
from qbm.support.errors import InputError
from qbm.support.threads import watched

MAX_ENUMERATED = 24
_MAX_STORED_STATES = 2**27
_SPINS_AT_ONCE = 2**19


def n_enumerated(problem: Problem) -> int:
    """The spins left to enumerate once the largest uncoupled set is summed out."""
    if isinstance(problem, Summed):
        return problem.n_spins
    return problem.n_spins - max(map(len, problem.graph.colours))


def exact_cost(problem: Problem) -> float:
    """Roughly the nanoseconds that one row takes; infinite past the limits."""
    if isinstance(problem, Summed):
        listed = problem.n_spins <= MAX_ENUMERATED
        return 2.0**problem.n_spins * 10 * problem.kinds.n_units if listed else np.inf
    if problem.graph.n_edges == 0:
        return 0.0
    if problem.gamma > 0:
        return 8.0**problem.n_spins if problem.n_spins <= MAX_QUBITS else np.inf
    m = n_enumerated(problem)
    return 2.0**m * problem.n_spins if m <= MAX_ENUMERATED else np.inf


def check_exact(problem: Problem) -> None:
    if np.isfinite(exact_cost(problem)):
        return
    need = (
        f"diagonalise {problem.n_spins:,} qubits, and the limit is {MAX_QUBITS}"
        if problem.gamma > 0
        else f"enumerate {n_enumerated(problem):,} units, and the limit is {MAX_ENUMERATED}"
    )
    raise InputError(
        f"The problem is too large for 'exact': it would have to {need}."
        " Use a smaller model, or a method that samples."
    )


def exact_log_z(problem: Problem) -> Array:
    """ln Z (batch,), offset included."""
    check_exact(problem)
    if isinstance(problem, Summed):
        return SummedEnumeration(problem).log_z
    if problem.graph.n_edges == 0:
        return uncoupled_log_z(problem)
    if problem.gamma > 0:
        return Spectrum.log_z_alone(problem)
    return Enumeration(problem, keep_rows=False).log_z


class Enumeration:
    """Every state of the smaller part of a classical problem, with the rest summed out."""

    def __init__(self, problem: Problem, keep_rows: bool = True) -> None:
        self.problem = problem
        self._summed = max(problem.graph.colours, key=len)
        self._listed = np.setdiff1d(np.arange(problem.n_spins), self._summed)
        # Free, uncoupled stand-ins fill the lanes when there are too few spins to enumerate.
        n_filler = max(0, LANE_BITS - len(self._listed))
        m = len(self._listed) + n_filler
        self._places = np.empty(problem.n_spins, int)
        self._places[self._listed] = np.arange(len(self._listed))
        self._places[self._summed] = m + np.arange(len(self._summed))
        self._pick = np.zeros((1, m, problem.n_spins))
        self._pick[0, np.arange(len(self._listed)), self._listed] = 1
        self._fields = np.zeros((problem.batch, problem.n_spins + n_filler))
        self._fields[:, self._places] = problem.beta * problem.fields
        self._couplings = np.zeros((problem.n_groups, m, problem.n_spins + n_filler))
        rows = problem.graph.neighbour_sums(problem.couplings, self._pick)
        self._couplings[..., self._places] = problem.beta * rows
        n_rows = problem.batch if keep_rows else 1
        if n_rows * 2**m > _MAX_STORED_STATES:
            raise InputError(
                f"{n_rows:,} problems of 2^{m} states are too large for 'exact': the limit is"
                f" {_MAX_STORED_STATES:,} states in all. Use a smaller batch, or another sampler."
            )
        self._probabilities = np.empty((n_rows, 2**m))
        log_z = self._summed_by(weigh_states)
        self.log_z = log_z - n_filler * np.log(2) - problem.beta * problem.offset

    def _summed_by(self, kernel: Callable[..., Any], *more: Array) -> Any:
        call = partial(kernel, self._fields, self._couplings, self._probabilities, *more)
        n_states = len(self._fields) * self._probabilities.shape[1]
        seconds = 1e-9 * n_states * self._fields.shape[1]
        return watched(call, seconds, "Listing states", n_states >> LANE_BITS)

    def moments(self, row_weights: Array) -> Moments:
        means, pairs = self._summed_by(sum_moments, np.array(row_weights, float))
        pairs = pairs[..., self._places]
        pairs[..., self._listed] /= 2  # an edge between enumerated spins is met from both ends
        pick = np.broadcast_to(self._pick, pairs.shape)
        both_ends = np.concatenate([pick, pairs], axis=1), np.concatenate([pairs, pick], axis=1)
        return Moments(means[:, self._places], self.problem.graph.pair_sums(*both_ends))

    def draw(self, n_reads: int, rng: np.random.Generator) -> Array:
        problem = self.problem
        states = np.array([rng.choice(len(p), n_reads, p=p) for p in self._probabilities])
        spins = np.zeros((problem.batch, n_reads, problem.n_spins), np.int8)
        step, summed = max(1, _SPINS_AT_ONCE // spins[:, 0].size), as_slice(self._summed)
        for first in range(0, n_reads, step):
            part = spins[:, first : first + step]
            part[..., self._listed] = spins_of(states[:, first : first + step], len(self._listed))
            fields = problem.local_fields(part.astype(np.float32), self._summed)
            drawn = free_spins.draw(fields.reshape(-1, 1, fields.shape[2]), problem.beta, 0.0, rng)
            part[..., summed] = drawn.reshape(fields.shape)
        return spins


def solve(problem: Problem) -> Independent | Enumeration | Spectrum | SummedEnumeration:
    """The distribution in closed form."""
    if isinstance(problem, Summed):
        check_exact(problem)
        return SummedEnumeration(problem)
    if problem.graph.n_edges == 0:
        return Independent(problem, uncoupled_means(problem))
    check_exact(problem)
    return Spectrum(problem) if problem.gamma > 0 else Enumeration(problem)


@dataclass(frozen=True, kw_only=True)
class Exact(Sampler):
    """`exact`: independent draws, and moments without sampling error.

    It lists the states of up to 24 spins, beside any uncoupled set, or diagonalises up to 12
    qubits.

    Examples
    --------
    >>> problem = qbm.core.Machine.random((4, 3)).problem
    >>> qbm.samplers.Exact(n_reads=5).draw(problem, np.random.default_rng(0)).spins.shape
    (1, 5, 7)
    """

    name = "exact"
    abilities = Abilities(transverse_field=True, exact=True, proposes=False)

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        check_exact(problem)
        return super().prepare(problem, rng)

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        check_starts(self, problem, initial)
        solution = solve(problem)
        reads = Samples.once_each(problem, solution.draw(self.n_reads, rng))
        return replace(reads, for_moments=solution), state
