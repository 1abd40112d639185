"""A problem with its largest uncoupled set of spins summed out.

What is left are the kept spins x, of the weight p*(x) = exp(-beta E(x)) prod_j 2 cosh(beta f_j(x)).
For an RBM they are the smaller layer. In a transverse field they are world lines, and each factor
is the sum over a ring of slices. States are (..., n_slices, n), with one slice if classical.
"""

import math
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from qbm.ising import Array, Graph, LayeredGraph, Problem
from qbm.ising.graph import as_slice
from qbm.kernels.arrays.squares import Fixed, matmul
from qbm.kernels.sweeps import free_spins
from qbm.kernels.sweeps.collapsed import collapsed_sweeps
from qbm.kernels.sweeps.world_lines import kink_weight

_PIN = 12.0  # a field that leaves the other outcome odds of 4e-11
_NARROW = 3  # summed spins for each kept one
_MOST_FLIPPED = 256  # kept spins; with more, tens of plain sweeps do better than one of flips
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
    if isinstance(graph, LayeredGraph) and len(graph.sizes) == 2:
        block = graph.blocks(couplings.astype(np.float32))[0]
        return block.T if is_summed[0] and block.size else block.reshape(n_kept, n_summed), None
    if isinstance(graph, LayeredGraph):
        across = np.zeros((n_summed, n_kept), np.float32)
        for block, (a, b) in zip(graph.blocks(couplings), pairwise(graph.layers), strict=True):
            if block.size:
                first, second = (a, b) if is_summed[a.start] else (b, a)
                part = across[places[first.start] :, places[second.start] :]
                block = block if first is a else block.T
                part[: len(block), : block.shape[1]] = block
        return across.T, None

    across, among = _patterns(graph)
    return _filled(across, couplings), _filled(among, couplings) if among.nnz else None


@lru_cache(maxsize=4)
def _patterns(graph: Graph) -> tuple[Any, Any]:
    """Both matrices of a sparse graph, holding one more than the index of each entry's edge."""
    _, _, is_summed, places, (n_kept, n_summed) = _split(graph)
    ends = np.where(is_summed[graph.edges[:, :1]], graph.edges[:, ::-1], graph.edges)
    crosses, numbers = is_summed[ends[:, 1]], np.arange(graph.n_edges) + 1
    across, among = (
        scipy.sparse.csr_array((numbers[own], places[ends[own]].T), (n_kept, width))
        for own, width in ((crosses, n_summed), (~crosses, n_kept))
    )
    return across, among + among.T


def _filled(pattern: Any, couplings: Array) -> Any:
    values = couplings.take(pattern.data - 1).astype(np.float32)
    if len(values) < _DENSE_SHARE * math.prod(pattern.shape):
        return scipy.sparse.csr_array((values, pattern.indices, pattern.indptr), pattern.shape)
    dense = np.zeros(pattern.shape, np.float32)
    dense[np.arange(len(dense)).repeat(np.diff(pattern.indptr)), pattern.indices] = values
    return dense


def _is_dense(matrix: Any) -> bool:
    return isinstance(matrix, np.ndarray | None)


class Marginal:
    """For a batch with one set of couplings.

    Chains of kept spins are (n_chains, n_slices, n_kept), and are shared in equal, consecutive
    runs among the rows. Where `measured` (batch, n_spins) is +-1, the first slice is held there.
    """

    def __init__(self, problem: Problem, measured: Array | None = None) -> None:
        self.problem, split, self._measured = problem, _split(problem.graph), measured
        self.kept, self.summed = split.kept, split.summed
        self._across, self._among = _matrices(problem.graph, problem.couplings[0])
        self._fields = problem.fields.astype(np.float32)[:, None, None]
        self._fixed = Fixed(self._across)

    def _times(self, spins: Array, matrix: Any) -> Array:
        """For `spins` (n, k) in single precision, and one of the dense or sparse matrices."""
        if not _is_dense(matrix):
            return np.ascontiguousarray(spins @ matrix)
        with self._fixed:
            return matmul(spins, matrix)

    def _own_fields(self, part: Array | slice, n_slices: int) -> Array:
        """(batch, 1, 1 or n_slices, spins in that part)."""
        if self._measured is None:
            return self._fields[..., part]
        fields = self._fields.repeat(n_slices, axis=2)
        fields[:, 0, 0] -= _PIN / self.ring(n_slices)[0] * self._measured
        return fields[..., part]

    def _by_row(self, values: Array) -> Array:
        batch = self.problem.batch
        return values.reshape(batch, len(values) // batch, *values.shape[1:])

    def ring(self, n_slices: int) -> tuple[float, float]:
        """The inverse temperature of one slice, and the weight of a kink between two."""
        tau = self.problem.beta / n_slices
        return tau, float(kink_weight(tau * self.problem.gamma)) if n_slices > 1 else 0.0

    def weigh(self, chains: Array) -> tuple[Array, Array]:
        """ln p* (n_chains,) without the offset, and the fields on the summed spins."""
        (n_chains, n_slices, n_kept), (tau, kink) = chains.shape, self.ring(chains.shape[1])
        values = chains.reshape(n_chains * n_slices, n_kept).astype(np.float32)
        fields = self._times(values, self._across).reshape(n_chains, n_slices, -1)
        self._by_row(fields)[:] += self._own_fields(self.summed, n_slices)
        lines = self._by_row(values.reshape(chains.shape))
        energies = np.vecdot(lines, self._own_fields(self.kept, n_slices)).ravel()
        if self._among is not None:
            energies += np.vecdot(values, self._times(values, self._among)) / 2
        log_p = free_spins.log_sums(fields, tau, kink)
        if n_slices == 1:
            return log_p - tau * energies, fields
        energies = energies.reshape(n_chains, n_slices).sum(axis=1, dtype=float)
        return log_p - tau * energies + log_kinks(chains, kink), fields

    def fields_on_kept(self, spins: Array, n_slices: int) -> Array:
        """The local fields (n, n_slices, n_kept) in the classical states `spins` (n, n_spins)."""
        spins = spins.astype(np.float32, copy=False)
        pull = self._times(spins[:, self.summed], self._across.T)
        if self._among is not None:
            pull += self._times(spins[:, self.kept], self._among)
        fields = pull[:, None].repeat(n_slices, axis=1)
        self._by_row(fields)[:] += self._own_fields(self.kept, n_slices)
        return fields

    @property
    def is_narrow(self) -> bool:
        """Whether the kept spins are so few beside the summed ones that those pin them."""
        n_kept, n_summed = self._across.shape
        dense = _is_dense(self._across) and _is_dense(self._among)
        return dense and 0 < _NARROW * n_kept <= n_summed and n_kept <= _MOST_FLIPPED

    def swept(
        self, chains: Array, levels: Array, rng: np.random.Generator, n_threads: int | None
    ) -> tuple[Array, Array]:
        """Classical chains after a sweep of p*^l at each level, and the log weights gained."""
        (log_p, fields), per_row = self.weigh(chains), len(chains) // self.problem.batch
        own = self._fields[:, 0, 0, self.kept].repeat(per_row, axis=0)
        among = np.empty((0, 0), np.float32) if self._among is None else self._among
        spins, gained = collapsed_sweeps(
            chains[:, 0], fields[:, 0], own, self._across, np.ascontiguousarray(among),
            float(self.problem.beta), levels, rng, n_threads,
        )  # fmt: skip
        return spins[:, None], gained + (levels[-1] - levels[0]) * log_p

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
