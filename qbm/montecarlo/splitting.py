"""A graph's largest uncoupled set of spins, the rest, and the couplings between them."""

import math
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from qbm.ising import Array, Graph, LayeredGraph
from qbm.ising.graph import as_slice

_DENSE_SHARE = 0.03  # of a matrix's entries, above which BLAS beats a sparse product


class Split(NamedTuple):
    """`places` (n_spins,) gives each spin's index within its own part."""

    retained: Array | slice
    marginalised: Array | slice
    is_marginalised: Array
    places: Array
    sizes: tuple[int, int]


@lru_cache(maxsize=16)
def split(graph: Graph) -> Split:
    is_marginalised = np.zeros(graph.n_spins, bool)
    is_marginalised[max(graph.colours[::-1], key=len)] = True
    retained, marginalised = np.flatnonzero(~is_marginalised), np.flatnonzero(is_marginalised)
    places = np.where(is_marginalised, np.cumsum(is_marginalised), np.cumsum(~is_marginalised)) - 1
    return Split(
        as_slice(retained),
        as_slice(marginalised),
        is_marginalised,
        places,
        (len(retained), len(marginalised)),
    )


def matrices(graph: Graph, couplings: Array) -> tuple[Any, Any]:
    """The couplings from the retained spins to the others, and among themselves if any."""
    _, _, is_marginalised, places, (n_retained, n_marginalised) = split(graph)
    if isinstance(graph, LayeredGraph) and len(graph.sizes) == 2:
        block = graph.blocks(couplings.astype(np.float32))[0]
        return block.T if is_marginalised[0] and block.size else block.reshape(
            n_retained, n_marginalised
        ), None
    if isinstance(graph, LayeredGraph):
        across = np.zeros((n_marginalised, n_retained), np.float32)
        for block, (a, b) in zip(graph.blocks(couplings), pairwise(graph.layers), strict=True):
            if block.size:
                first, second = (a, b) if is_marginalised[a.start] else (b, a)
                part = across[places[first.start] :, places[second.start] :]
                block = block if first is a else block.T
                part[: len(block), : block.shape[1]] = block
        return across.T, None

    across, among = _patterns(graph)
    return _filled(across, couplings), _filled(among, couplings) if among.nnz else None


@lru_cache(maxsize=4)
def _patterns(graph: Graph) -> tuple[Any, Any]:
    """Both matrices of a sparse graph, holding one more than the index of each entry's edge."""
    _, _, is_marginalised, places, (n_retained, n_marginalised) = split(graph)
    ends = np.where(is_marginalised[graph.edges[:, :1]], graph.edges[:, ::-1], graph.edges)
    crosses, numbers = is_marginalised[ends[:, 1]], np.arange(graph.n_edges) + 1
    across, among = (
        scipy.sparse.csr_array((numbers[own], places[ends[own]].T), (n_retained, width))
        for own, width in ((crosses, n_marginalised), (~crosses, n_retained))
    )
    return across, among + among.T


def _filled(pattern: Any, couplings: Array) -> Any:
    values = couplings.take(pattern.data - 1).astype(np.float32)
    if len(values) < _DENSE_SHARE * math.prod(pattern.shape):
        return scipy.sparse.csr_array((values, pattern.indices, pattern.indptr), pattern.shape)
    dense = np.zeros(pattern.shape, np.float32)
    dense[np.arange(len(dense)).repeat(np.diff(pattern.indptr)), pattern.indices] = values
    return dense


def is_dense(matrix: Any) -> bool:
    return isinstance(matrix, np.ndarray | None)
