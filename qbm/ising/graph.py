"""Which spins are coupled. Couplings are flat arrays in the order of a graph's `edges`.

Both kinds of graph take couplings as (groups, n_edges) and spins as (groups, rows, n_spins).
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, compress, pairwise
from typing import Any

import numpy as np

from qbm.kernels.arrays.edges import colour_breadth_first, sparse_neighbour_sums, sparse_pair_sums
from qbm.kernels.arrays.squares import keeps_signs, matmul
from qbm.support.errors import InputError
from qbm.support.state import Array, State

MAX_UNITS = 100_000
MAX_WEIGHTS = 100_000_000


def precision(spins: Array) -> type[np.floating[Any]]:
    """Products are single precision, and twice as fast, only for spins given in it."""
    return np.float32 if spins.dtype.type is np.float32 else np.float64


def as_slice(indices: Array) -> Array | slice:
    """The same selection; a consecutive run is a slice, which NumPy copies far faster."""
    consecutive = len(indices) and (indices[1:] - indices[:-1] == 1).all()
    return slice(indices[0], indices[-1] + 1) if consecutive else indices


@dataclass(frozen=True)
class LayeredGraph:
    """Layers in a row, each fully coupled to the next, so that sums are matrix products.

    Parameters
    ----------
    sizes
        The number of spins in each layer.

    Examples
    --------
    >>> qbm.ising.LayeredGraph((4, 3, 2)).n_edges
    18
    """

    sizes: tuple[int, ...]

    @cached_property
    def n_spins(self) -> int:
        """In all layers."""
        return sum(self.sizes)

    @cached_property
    def n_edges(self) -> int:
        """Between all pairs of layers."""
        return sum(a * b for a, b in pairwise(self.sizes))

    @cached_property
    def layers(self) -> list[slice]:
        """Each layer's place among the spins."""
        return [slice(a, b) for a, b in pairwise(accumulate(self.sizes, initial=0))]

    @cached_property
    def edges(self) -> Array:
        """(n_edges, 2): block after block, each in row-major order."""
        grids = [np.mgrid[a, b].reshape(2, -1).T for a, b in pairwise(self.layers)]
        return np.concatenate([np.empty((0, 2), np.int64), *grids])

    @cached_property
    def colours(self) -> list[Array]:
        """Sets of spins with no edge inside. Odd layers come first: an RBM's hidden units."""
        parity = np.repeat(np.arange(len(self.sizes)) % 2, self.sizes)
        return [np.flatnonzero(parity == 1), np.flatnonzero(parity == 0)]

    def blocks(self, couplings: Array) -> list[Array]:
        """Views (..., size, next size) of `couplings` (..., n_edges)."""
        leading = couplings.shape[:-1]
        return [couplings[..., edges].reshape(leading + shape) for *_, edges, shape in self._blocks]

    @cached_property
    def _blocks(self) -> list[tuple[slice, slice, slice, tuple[int, int]]]:
        """Of each: the layer below, the layer above, its edges and its shape."""
        shapes = list(pairwise(self.sizes))
        bounds = pairwise(accumulate((a * b for a, b in shapes), initial=0))
        parts = zip(pairwise(self.layers), bounds, shapes, strict=True)
        return [(a, b, slice(*ends), shape) for (a, b), ends, shape in parts]

    def neighbour_sums(self, couplings: Array, spins: Array, onto: Array | None = None) -> Array:
        """sum_j J_ij s_j for every spin i, or for the spins `onto`."""
        wanted = None if onto is None else onto.astype(np.int64, copy=False).tobytes()
        terms, width, chosen = _terms(self.sizes, wanted)
        spins, n_groups = spins.astype(precision(spins), copy=False), len(couplings)
        sums, is_alone = None, len(terms) == 1 and terms[0][0] == slice(0, width)
        if not is_alone:
            sums = np.zeros((max(n_groups, len(spins)), spins.shape[1], width), spins.dtype)
        for target, source, edges, shape, backwards in terms:
            matrix, part = couplings[:, edges].reshape(n_groups, *shape), spins[..., source]
            matrix = matrix.swapaxes(1, 2) if backwards else matrix
            if sums is None:
                sums = matmul(part, matrix, may_round=True)
            elif spins.shape[1] == 1 or part.any():  # clamping leaves whole layers of zeros
                sums[..., target] += matmul(part, matrix, may_round=True)
        assert sums is not None
        return sums[..., chosen]

    def pair_sums(self, left: Array, right: Array, weights: Array | None = None) -> Array:
        """sum over rows of weight x left_i right_j for every edge (i, j), as (groups, n_edges)."""
        sums = np.empty((len(left), self.n_edges), dtype := precision(left))
        for a, b, edges, shape in self._blocks:
            first, second = left[..., a].astype(dtype, copy=False), right[..., b]
            if weights is not None:
                factors = weights.astype(dtype).reshape(len(left), -1, 1)
                if dtype is np.float32 and keeps_signs(second, first):
                    first = first * factors
                else:
                    second = second * factors
            block = sums[:, edges].reshape(len(left), *shape)
            matmul(first.swapaxes(1, 2), second, block, may_round=True)
        return sums

    def subgraph(self, keep: Array) -> tuple["Graph", Array]:
        """The graph among the spins where `keep` is true, and the indices of its edges."""
        kept = [keep[layer] for layer in self.layers]
        inside = [np.outer(a, b).ravel() for a, b in pairwise(kept)]
        indices = np.flatnonzero(np.concatenate([np.empty(0, bool), *inside]))
        return LayeredGraph(tuple(int(layer.sum()) for layer in kept)), indices


@lru_cache(maxsize=256)
def _terms(sizes: tuple[int, ...], onto: bytes | None) -> tuple[list[Any], int, Array | slice]:
    """The products that reach the spins `onto`, in a span of whole layers that holds them all.

    Each is (its place in the span, the layer that it comes from, its block's edges and shape,
    whether transposed). Then come the span's width, and the places of `onto` in it.
    """
    graph = LayeredGraph(sizes)
    spins = np.arange(graph.n_spins) if onto is None else np.frombuffer(onto, np.int64)
    met = [a for a in graph.layers if ((spins >= a.start) & (spins < a.stop)).any()]
    first, last = (met[0].start, met[-1].stop) if met else (0, 0)
    terms = [
        (slice(target.start - first, target.stop - first), source, *block, backwards)
        for a, b, *block in graph._blocks
        for source, target, backwards in ((a, b, False), (b, a, True))
        if target in met
    ]
    return terms, last - first, as_slice(spins - first)


@dataclass(frozen=True, eq=False)
class SparseGraph:
    """Any graph.

    Parameters
    ----------
    n_spins
        The spins are numbered from 0.
    edges : (n_edges, 2)
        Without loops or repeats.
    labels
        The user's names for the spins, which may be a chip's qubits.

    Examples
    --------
    >>> len(qbm.ising.SparseGraph(3, [(0, 1), (1, 2), (0, 2)]).colours)
    3
    """

    n_spins: int
    edges: Array
    labels: tuple[Any, ...] | None = None

    def __post_init__(self) -> None:
        edges = np.array(self.edges, np.int64, order="C").reshape(-1, 2)
        if len(edges) and not 0 <= edges.min() <= edges.max() < self.n_spins:
            raise InputError(f"An edge refers to a spin outside 0 to {self.n_spins - 1}.")
        object.__setattr__(self, "edges", edges)

    @property
    def n_edges(self) -> int:
        return len(self.edges)

    @cached_property
    def adjacency(self) -> tuple[Array, Array, Array]:
        """Compressed rows: where each spin's entries start, their neighbours and their edges."""
        ends = self.edges.ravel()
        order = np.argsort(ends, kind="stable")
        starts = np.concatenate([[0], np.cumsum(np.bincount(ends, minlength=self.n_spins))])
        return starts, ends[order ^ 1], order // 2

    @cached_property
    def colours(self) -> list[Array]:
        """Sets of spins with no edge inside, largest first.

        Colouring breadth first needs only two colours on any bipartite graph.
        """
        colour = colour_breadth_first(*self.adjacency[:2])
        classes = [np.flatnonzero(colour == c) for c in range(colour.max(initial=0) + 1)]
        return sorted(classes, key=len, reverse=True)

    def neighbour_sums(self, couplings: Array, spins: Array, onto: Array | None = None) -> Array:
        """sum_j J_ij s_j for every spin i, or for the spins `onto`."""
        n_groups = max(len(couplings), len(spins))
        couplings = np.broadcast_to(couplings, (n_groups, self.n_edges))
        couplings = np.array(couplings, precision(spins), order="C")
        spins = _rows_last(np.broadcast_to(spins, (n_groups, *spins.shape[1:])))
        onto = np.arange(self.n_spins) if onto is None else np.array(onto, np.int64)
        return sparse_neighbour_sums(*self.adjacency, onto, couplings, spins).swapaxes(1, 2)

    def pair_sums(self, left: Array, right: Array, weights: Array | None = None) -> Array:
        """sum over rows of weight x left_i right_j for every edge (i, j), as (groups, n_edges)."""
        first = _rows_last(left)
        second = first if right is left else _rows_last(right)
        if weights is not None:
            first = first * weights.astype(first.dtype).reshape(len(left), 1, -1)
            first.flags.writeable = False
        return sparse_pair_sums(self.edges, first, second.astype(first.dtype, copy=False))

    def subgraph(self, keep: Array) -> tuple["Graph", Array]:
        """The graph among the spins where `keep` is true, and the indices of its edges."""
        indices = np.flatnonzero(keep[self.edges].all(axis=1))
        edges = (np.cumsum(keep) - 1)[self.edges[indices]]
        return SparseGraph(
            int(keep.sum()), edges, self.labels and tuple(compress(self.labels, keep))
        ), indices


Graph = LayeredGraph | SparseGraph


def sampling_precision(graph: Graph) -> type[np.floating[Any]]:
    """For sums over a batch or reads, whose noise is far above rounding: single if that pays."""
    return np.float32 if graph.n_edges > 500 else np.float64


def check_size(graph: Graph) -> None:
    check_counts(graph.n_spins, graph.n_edges)


def check_counts(n_units: int, n_weights: int) -> None:
    if n_units > MAX_UNITS or n_weights > MAX_WEIGHTS:
        raise InputError(
            f"The model would have {n_units:,} units and {n_weights:,} weights."
            f" The limits are {MAX_UNITS:,} and {MAX_WEIGHTS:,}."
        )


def graph_state(graph: Graph) -> State:
    if isinstance(graph, LayeredGraph):
        return {"layers": np.array(graph.sizes)}
    return {"n_spins": np.array(graph.n_spins), "edges": graph.edges}


def graph_from_state(state: State) -> Graph:
    graph: Graph
    if "layers" in state:
        graph = LayeredGraph(tuple(state["layers"].tolist()))
        if min(graph.sizes) < 0:
            raise ValueError("a layer has a negative size")
    else:
        graph = SparseGraph(int(state["n_spins"]), state["edges"])
    check_size(graph)
    return graph


def _rows_last(spins: Array) -> Array:
    turned = np.ascontiguousarray(spins.swapaxes(1, 2), precision(spins)).view()
    turned.flags.writeable = False  # always, or Numba would compile for both kinds of array
    return turned
