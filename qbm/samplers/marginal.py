"""A problem with its largest uncoupled set of spins summed out.

What is left are the kept spins x, of the weight p*(x) = exp(-beta E(x)) prod_j 2 cosh(beta f_j(x)).
For an RBM they are the smaller layer. In a transverse field they are world lines, and each factor
is the sum over a ring of slices. States are (..., n_slices, n), with one slice if classical.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from qbm.ising import Array, Graph, LayeredGraph, Problem
from qbm.ising.graph import as_slice
from qbm.samplers.kernels import free_spins
from qbm.samplers.kernels.world_lines import kink_weight

_DENSE_SHARE = 0.03  # of a matrix's entries, above which BLAS beats a sparse product


class _Split(NamedTuple):
    """`places` (n_spins,) gives each spin's index within its own part."""

    kept: Array | slice
    summed: Array | slice
    is_summed: Array
    places: Array
    sizes: tuple[int, int]


@lru_cache(maxsize=16)
def _split(graph: Graph) -> _Split:
    is_summed = np.zeros(graph.n_spins, bool)
    is_summed[max(graph.colours[::-1], key=len)] = True
    kept, summed = np.flatnonzero(~is_summed), np.flatnonzero(is_summed)
    places = np.where(is_summed, np.cumsum(is_summed), np.cumsum(~is_summed)) - 1
    return _Split(as_slice(kept), as_slice(summed), is_summed, places, (len(kept), len(summed)))


def _matrices(graph: Graph, couplings: Array) -> tuple[Any, Any]:
    """The couplings from the kept spins to the summed ones, and among themselves if any."""
    _, _, is_summed, places, (n_kept, n_summed) = _split(graph)
    if isinstance(graph, LayeredGraph):
        across = np.zeros((n_summed, n_kept), np.float32)
        for block, (a, b) in zip(graph.blocks(couplings), pairwise(graph.layers), strict=True):
            if block.size:
                first, second = (a, b) if is_summed[a.start] else (b, a)
                part = across[places[first.start] :, places[second.start] :]
                block = block if first is a else block.T
                part[: len(block), : block.shape[1]] = block
        return across.T, None

    def matrix(ends: Array, values: Array, width: int) -> Any:
        if len(values) < _DENSE_SHARE * n_kept * width:
            return csr_array((values, places[ends].T), (n_kept, width), np.float32)
        dense = np.zeros((n_kept, width), np.float32)
        dense[*places[ends].T] = values
        return dense

    ends = np.where(is_summed[graph.edges[:, :1]], graph.edges[:, ::-1], graph.edges)
    crosses = is_summed[ends[:, 1]]
    across = matrix(ends[crosses], couplings[crosses], n_summed)
    if crosses.all():
        return across, None
    among = matrix(ends[~crosses], couplings[~crosses], n_kept)
    return across, among + among.T


def _times(spins: Array, matrix: Any) -> Array:
    """For `spins` (n, k) in single precision, and a dense or sparse matrix."""
    return np.ascontiguousarray(spins @ matrix)


class Marginal:
    """For one problem. Chains of kept spins are (n_chains, n_slices, n_kept)."""

    def __init__(self, problem: Problem) -> None:
        self.problem, split = problem, _split(problem.graph)
        self.kept, self.summed = split.kept, split.summed
        self._across, self._among = _matrices(problem.graph, problem.couplings[0])
        fields = problem.fields[0].astype(np.float32)
        self._own_fields, self._summed_fields = fields[self.kept], fields[self.summed]

    def ring(self, n_slices: int) -> tuple[float, float]:
        """The inverse temperature of one slice, and the weight of a kink between two."""
        tau = self.problem.beta / n_slices
        return tau, float(kink_weight(tau * self.problem.gamma)) if n_slices > 1 else 0.0

    def weigh(self, chains: Array) -> tuple[Array, Array]:
        """ln p* (n_chains,) without the offset, and the fields on the summed spins."""
        (n_chains, n_slices, n_kept), (tau, kink) = chains.shape, self.ring(chains.shape[1])
        values = chains.reshape(n_chains * n_slices, n_kept).astype(np.float32)
        fields = _times(values, self._across).reshape(n_chains, n_slices, -1)
        fields += self._summed_fields
        energies = values @ self._own_fields
        if self._among is not None:
            energies += np.vecdot(values, _times(values, self._among)) / 2
        log_p = free_spins.log_sums(fields, tau, kink)
        if n_slices == 1:
            return log_p - tau * energies, fields
        energies = energies.reshape(n_chains, n_slices).sum(axis=1, dtype=float)
        return log_p - tau * energies + log_kinks(chains, kink), fields

    def fields_on_kept(self, spins: Array) -> Array:
        """The local fields (n, n_kept) in the states `spins` (n, n_spins), of single precision."""
        fields = _times(spins[:, self.summed], self._across.T) + self._own_fields
        return fields if self._among is None else fields + _times(spins[:, self.kept], self._among)

    def completed(self, chains: Array, fields: Array, rng: np.random.Generator) -> Array:
        """Whole states, with the summed spins drawn in their `fields`."""
        drawn = free_spins.draw(fields, *self.ring(chains.shape[1]), rng)
        return self.joined(chains, drawn)

    def joined(self, kept: Array, summed: Array) -> Array:
        spins = np.empty((*kept.shape[:-1], self.problem.n_spins), summed.dtype)
        spins[..., self.kept], spins[..., self.summed] = kept, summed
        return spins


def log_kinks(chains: Array, kink: float) -> Array:
    """The part of a world line's log weight that is due to its kinks."""
    return np.log(kink) * (chains != np.roll(chains, 1, axis=1)).sum(axis=(1, 2))
