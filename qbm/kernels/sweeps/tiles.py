"""A sweep's order, as tiles of up to sixteen uncoupled spins, and the local fields of a tile."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qbm.ising import Array, Graph, LayeredGraph, SparseGraph
from qbm.kernels.arrays.lanes import Lanes, fma, load, store
from qbm.support.compute import inlined

TILE = 16


class Tiles(NamedTuple):
    """Tile t updates the spins `order[bounds[t]:bounds[t + 1]]`.

    A layered graph fills `dense` (n_tiles, 2, 5). For the layer on either side it holds that
    layer's first and end spin, the index of the first coupling, and the strides of the couplings
    along that layer and along the tile. A sparse graph fills the neighbour lists instead: the
    spin at place p of `order` has `neighbours[starts[p]:starts[p + 1]]`.
    """

    order: Array
    bounds: Array
    dense: Array
    starts: Array
    neighbours: Array


def tile(graph: Graph, couplings: Array, backwards: bool = False) -> tuple[Tiles, Array]:
    """The graph's tiles, and `couplings` (groups, n_edges) laid out as they read them."""
    way = -1 if backwards else 1
    is_layered = isinstance(graph, LayeredGraph)
    tiles, layout = _tile_layers(graph, way) if is_layered else _tile_colours(graph, way)
    return tiles, np.ascontiguousarray(couplings[:, layout], np.float32)


def _indices(*arrays: object) -> Tiles:
    # Unsigned, so that Numba adds no test for negative indices.
    return Tiles(*(np.array(array, np.uint32) for array in arrays))


@lru_cache(maxsize=16)
def _tile_layers(graph: LayeredGraph, way: int) -> tuple[Tiles, Array | slice]:
    sizes, layers = graph.sizes, graph.layers
    block_starts = np.cumsum([0, *np.multiply(sizes[:-1], sizes[1:])])
    bounds, dense = [0], []
    for k in sorted(range(len(sizes)), key=lambda k: -way * (k % 2)):
        for first in range(0, sizes[k], TILE):
            bounds.append(bounds[-1] + min(TILE, sizes[k] - first))
            below = above = (0, 0, 0, 0, 0)
            if k > 0:
                start = block_starts[k - 1] + first
                below = (layers[k - 1].start, layers[k - 1].stop, start, sizes[k], 1)
            if k + 1 < len(sizes):
                start = block_starts[k] + first * sizes[k + 1]
                above = (layers[k + 1].start, layers[k + 1].stop, start, 1, sizes[k + 1])
            dense.append((below, above))
    order = np.concatenate(graph.colours[::way])
    return _indices(order, bounds, np.reshape(dense, (-1, 2, 5)), [], []), slice(None)


@lru_cache(maxsize=16)
def _tile_colours(graph: SparseGraph, way: int) -> tuple[Tiles, Array | slice]:
    starts, neighbours, edges = graph.adjacency
    pieces = [c[first : first + TILE] for c in graph.colours for first in range(0, len(c), TILE)]
    # Visiting nearby spins together, and not colour by colour, keeps their neighbours in cache.
    pieces.sort(key=lambda piece: way * piece[0])
    order = np.concatenate([np.empty(0, int), *pieces])
    degrees = np.diff(starts)[order]
    new_starts = np.concatenate([[0], np.cumsum(degrees)])
    entries = np.repeat(starts[order] - new_starts[:-1], degrees) + np.arange(new_starts[-1])
    bounds = np.cumsum([0, *map(len, pieces)])
    tiles = _indices(order, bounds, np.empty((0, 2, 5)), new_starts, neighbours[entries])
    return tiles, edges[entries]


@inlined
def tile_fields(
    tiles: Tiles, t: int, couplings: Array, fields: Array, spins: Array, local: Array
) -> None:
    """Set `local` (TILE, LANES) to h_i + sum_j J_ij s_j for the spins of tile t."""
    first, size = np.int64(tiles.bounds[t]), np.int64(tiles.bounds[t + 1] - tiles.bounds[t])
    if len(tiles.dense):
        # Two spins' sums fill half of AVX2's registers; three would spill.
        for k in range(0, size, 2):
            other = k + 1 if k + 1 < size else k
            sums = load(fields, tiles.order[first + k]), load(fields, tiles.order[first + other])
            sums = _add_layer(tiles.dense, t, 0, k, other, couplings, spins, sums)
            sums = _add_layer(tiles.dense, t, 1, k, other, couplings, spins, sums)
            store(local, k, sums[0])
            store(local, other, sums[1])
        return
    for k in range(size):
        total = load(fields, tiles.order[first + k])
        for entry in range(tiles.starts[first + k], tiles.starts[first + k + 1]):
            total = fma(load(spins, tiles.neighbours[entry]), couplings[entry], total)
        store(local, k, total)


@inlined
def _add_layer(
    dense: Array, t: int, side: int, k: int, other: int, couplings: Array, spins: Array,
    sums: tuple[Lanes, Lanes],
) -> tuple[Lanes, Lanes]:  # fmt: skip
    """Add one layer's fields to the `sums` of the tile's spins `k` and `other`."""
    start, step, stride = dense[t, side, 2], np.uint64(dense[t, side, 3]), dense[t, side, 4]
    at, other_at = np.uint64(start + k * stride), np.uint64(start + other * stride)
    first, second = sums
    for source in range(dense[t, side, 0], dense[t, side, 1]):
        spin = load(spins, source)
        first, second = fma(spin, couplings[at], first), fma(spin, couplings[other_at], second)
        at, other_at = at + step, other_at + step
    return first, second
