"""The thermal state of a small transverse-field problem, by diagonalisation."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import scipy

from qbm.ising.ensemble import Moments, pair_sums
from qbm.ising.graph import Array
from qbm.ising.problem import Problem
from qbm.support.threads import watched

T = TypeVar("T")
MAX_QUBITS = 12
_ELEMENTS_AT_ONCE = 2**22


def spins_of(states: Array, n_spins: int) -> Array:
    """Basis states (...) as spins (..., n_spins): bit i set means that spin i is up."""
    return (2 * (states[..., None] >> np.arange(n_spins) & 1) - 1).astype(np.int8)


def _flips(n_spins: int) -> tuple[Array, Array]:
    """The places (2^n, n) of the elements of sum_i sigma^x_i."""
    states = np.arange(2**n_spins)[:, None]
    return states, states ^ (1 << np.arange(n_spins))


def _basis(problem: Problem) -> Array:
    spins = spins_of(np.arange(2**problem.n_spins), problem.n_spins)
    return np.broadcast_to(spins, (problem.batch, *spins.shape))


def _hamiltonians(problem: Problem) -> Iterator[Array]:
    """beta H, for as many rows at a time as fit in memory."""
    size = 2**problem.n_spins
    step = max(1, _ELEMENTS_AT_ONCE // size**2)
    for first in range(0, problem.batch, step):
        part = problem.rows(np.arange(first, min(first + step, problem.batch)))
        matrices = np.zeros((part.batch, size, size))
        matrices[:, np.arange(size), np.arange(size)] = part.energies(_basis(part))
        matrices[:, *_flips(part.n_spins)] = -part.gamma
        yield part.beta * matrices


def _diagonalised(solver: Callable[[Array], T], matrices: Array) -> T:
    seconds = 1e-10 * matrices.size * matrices.shape[-1]
    return watched(lambda _: solver(matrices), seconds, "Diagonalising")


class Spectrum:
    """The state exp(-beta H) / Z of every row.

    Attributes
    ----------
    log_z : (batch,)
    probabilities : (batch, 2^n_spins)
        Of each outcome of measuring every sigma^z.
    transverse : (batch, n_spins)
        <sigma^x>.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        states, flipped = _flips(problem.n_spins)
        log_z, probabilities, transverse = [], [], []
        for matrices in _hamiltonians(problem):
            energies, vectors = _diagonalised(np.linalg.eigh, matrices)
            log_z.append(scipy.special.logsumexp(-energies, axis=1))
            root = vectors * np.exp(-(energies + log_z[-1][:, None]) / 2)[:, None]
            density = root @ root.swapaxes(1, 2)
            probabilities.append(np.einsum("bii->bi", density).copy())
            transverse.append(density[:, states, flipped].sum(axis=1))
        self.log_z = np.concatenate(log_z)
        self.probabilities = np.concatenate(probabilities)
        self.transverse = np.concatenate(transverse)

    @staticmethod
    def log_z_alone(problem: Problem) -> Array:
        energies = (_diagonalised(np.linalg.eigvalsh, part) for part in _hamiltonians(problem))
        return np.concatenate([scipy.special.logsumexp(-part, axis=1) for part in energies])

    def moments(self, row_weights: Array) -> Moments:
        basis, weights = _basis(self.problem), self.probabilities * row_weights[:, None]
        return Moments(self.probabilities @ basis[0], pair_sums(self.problem, basis, weights))

    def draw(self, n_reads: int, rng: np.random.Generator) -> Array:
        states = [rng.choice(len(p), n_reads, p=p / p.sum()) for p in self.probabilities]
        return spins_of(np.array(states), self.problem.n_spins)


def likelihood_derivatives(problem: Problem, visible: Array) -> tuple[Moments, float]:
    """The derivatives of -mean ln P(v) by the fields and couplings, and by gamma, for one row.

    P(v) = Tr(Pi_v exp(-H)) / Z, where Pi_v projects the first spins onto a row of `visible`,
    which is 0 where nothing was measured. In the eigenbasis, the derivative of exp(-H) is the
    change of H times the divided differences of exp(-x) between the eigenvalues. The result is
    Tr(G dH) for one matrix G.
    """
    energies, vectors = _diagonalised(np.linalg.eigh, next(_hamiltonians(problem))[0])
    energies = energies - energies[0]
    n_outcomes, boltzmann = 2 ** visible.shape[1], np.exp(-energies)
    traces = (vectors**2 @ boltzmann).reshape(-1, n_outcomes).sum(axis=0)
    outcomes = spins_of(np.arange(n_outcomes), visible.shape[1]).astype(float)
    matches = visible @ outcomes.T == np.abs(visible).sum(axis=1, keepdims=True)
    ratios = (1 / (matches @ traces)) @ matches / len(visible)
    projector = (vectors.T * np.resize(ratios, len(energies))) @ vectors
    differences = np.maximum.outer(boltzmann, boltzmann) * scipy.special.exprel(
        -abs(energies[:, None] - energies)
    )
    in_eigenbasis = projector * differences - np.diag(boltzmann / boltzmann.sum())
    matrix = problem.beta * vectors @ in_eigenbasis @ vectors.T
    diagonal, basis = np.diag(matrix)[None], _basis(problem)
    moments = Moments(diagonal @ basis[0], pair_sums(problem, basis, diagonal))
    return moments, -float(matrix[_flips(problem.n_spins)].sum())
