"""An Ising problem's distribution in closed form, by enumeration or diagonalisation."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from qbm.ising import Array, Moments, Problem
from qbm.ising.ensemble import Averages, Independent, uncoupled_log_z, uncoupled_means
from qbm.ising.graph import as_slice
from qbm.ising.spectrum import MAX_QUBITS, Spectrum, spins_of
from qbm.kernels.arrays.enumeration import LANE_BITS, sum_moments, weigh_states
from qbm.kernels.sweeps import free_spins
from qbm.support.errors import InputError
from qbm.support.threads import watched

MAX_ENUMERATED = 24
_MAX_STORED_STATES = 2**27
_SPINS_AT_ONCE = 2**19


def check_listable(n_units: int, quantum: bool = False) -> None:
    limit = MAX_QUBITS if quantum else MAX_ENUMERATED
    if n_units > limit:
        need = f"diagonalise {n_units:,} qubits" if quantum else f"enumerate {n_units:,} units"
        raise InputError(
            f"The problem is too large for 'exact': it would have to {need}, and the limit is"
            f" {limit}. Use a smaller model, or a method that samples."
        )


def drawn_indices(probabilities: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """(batch, n_draws), from each row of `probabilities`."""
    return np.array([rng.choice(len(row), n_draws, p=row) for row in probabilities])


class Enumeration:
    """Every state of the smaller part of a classical problem, with the rest marginalised."""

    def __init__(self, problem: Problem, keep_rows: bool = True) -> None:
        self.problem = problem
        self._marginalised = max(problem.graph.colours, key=len)
        self._listed = np.setdiff1d(np.arange(problem.n_spins), self._marginalised)
        # Free, uncoupled stand-ins fill the lanes when there are too few spins to enumerate.
        n_filler = max(0, LANE_BITS - len(self._listed))
        m = len(self._listed) + n_filler
        self._places = np.empty(problem.n_spins, int)
        self._places[self._listed] = np.arange(len(self._listed))
        self._places[self._marginalised] = m + np.arange(len(self._marginalised))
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
        log_z = self._run(weigh_states)
        self.log_z = log_z - n_filler * np.log(2) - problem.beta * problem.offset

    def _run(self, kernel: Callable[..., Any], *more: Array) -> Any:
        call = partial(kernel, self._fields, self._couplings, self._probabilities, *more)
        n_states = len(self._fields) * self._probabilities.shape[1]
        seconds = 1e-9 * n_states * self._fields.shape[1]
        return watched(call, seconds, "Listing states", n_states >> LANE_BITS)

    def moments(self, row_weights: Array) -> Moments:
        means, pairs = self._run(sum_moments, np.array(row_weights, float))
        pairs = pairs[..., self._places]
        pairs[..., self._listed] /= 2  # an edge between enumerated spins is met from both ends
        pick = np.broadcast_to(self._pick, pairs.shape)
        both_ends = np.concatenate([pick, pairs], axis=1), np.concatenate([pairs, pick], axis=1)
        return Moments(means[:, self._places], self.problem.graph.pair_sums(*both_ends))

    def draw(self, n_reads: int, rng: np.random.Generator) -> Array:
        problem = self.problem
        states = drawn_indices(self._probabilities, n_reads, rng)
        spins = np.zeros((problem.batch, n_reads, problem.n_spins), np.int8)
        step, marginalised = (
            max(1, _SPINS_AT_ONCE // spins[:, 0].size),
            as_slice(self._marginalised),
        )
        for first in range(0, n_reads, step):
            part = spins[:, first : first + step]
            part[..., self._listed] = spins_of(states[:, first : first + step], len(self._listed))
            fields = problem.local_fields(part.astype(np.float32), self._marginalised)
            drawn = free_spins.draw(fields.reshape(-1, 1, fields.shape[2]), problem.beta, 0.0, rng)
            part[..., marginalised] = drawn.reshape(fields.shape)
        return spins


# A score or a completion measures the same state for many batches of rows.
_spectrum = lru_cache(maxsize=1)(Spectrum)


class Measurement:
    """The thermal state of one problem, given the outcomes `measured` (batch, n_spins).

    An outcome is 0 where a qubit is not measured. One between -1 and 1 is the mean of an outcome.
    """

    def __init__(self, problem: Problem, measured: Array) -> None:
        self._problem, spectrum = problem, _spectrum(problem)
        self._states = spins_of(np.arange(2**problem.n_spins), problem.n_spins)
        up, down = (np.log((1 + sign * measured).clip(1e-100)) for sign in (1, -1))
        evidence = (up - down) @ self._states.T + (up + down).sum(axis=1, keepdims=True)
        weights = spectrum.probabilities * np.exp(evidence / 2)
        totals = weights.sum(axis=1)
        self._probabilities = weights / totals[:, None]
        self.log_z = spectrum.log_z + np.log(totals) - np.log(2) * (measured != 0).sum(axis=1)

    def moments(self, row_weights: Array) -> Moments:
        overall = Averages(
            self._problem, self._states[None], row_weights[None] @ self._probabilities
        )
        return Moments(self._probabilities @ self._states, overall.moments(np.ones(1)).pairs)

    def draw(self, n_reads: int, rng: np.random.Generator) -> Array:
        return self._states[drawn_indices(self._probabilities, n_reads, rng)]


def closed_form(problem: Problem) -> Independent | Enumeration | Spectrum:
    if problem.graph.n_edges == 0:
        return Independent(problem, uncoupled_means(problem))
    return Spectrum(problem) if problem.gamma > 0 else Enumeration(problem)


def closed_log_z(problem: Problem) -> Array:
    """ln Z (batch,), offset included."""
    if problem.graph.n_edges == 0:
        return uncoupled_log_z(problem)
    if problem.gamma > 0:
        return Spectrum.log_z_alone(problem)
    return Enumeration(problem, keep_rows=False).log_z
