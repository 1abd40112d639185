"""A sweep's order, as tiles of up to eight uncoupled spins, and the local fields of a tile."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qbm.ising import Array, Graph, LayeredGraph, SparseGraph
from qbm.samplers.kernels.lanes import fma, load, store
from qbm.support.compute import inlined

TILE = 8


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


def tile(graph: Graph, couplings: Array) -> tuple[Tiles, Array]:
    """The graph's tiles, and `couplings` (groups, n_edges) laid out as they read them."""
    tiles, layout = _tile_layers(graph) if isinstance(graph, LayeredGraph) else _tile_colours(graph)
    return tiles, np.ascontiguousarray(couplings[:, layout], np.float32)


def _indices(*arrays: object) -> Tiles:
    # Unsigned, so that Numba adds no test for negative indices.
    return Tiles(*(np.array(array, np.uint32) for array in arrays))


@lru_cache(maxsize=16)
def _tile_layers(graph: LayeredGraph) -> tuple[Tiles, Array | slice]:
    sizes, layers = graph.sizes, graph.layers
    block_starts = np.cumsum([0, *np.multiply(sizes[:-1], sizes[1:])])
    bounds, dense = [0], []
    for k in [*range(1, len(sizes), 2), *range(0, len(sizes), 2)]:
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
    order = np.concatenate(graph.colours)
    return _indices(order, bounds, np.reshape(dense, (-1, 2, 5)), [], []), slice(None)


@lru_cache(maxsize=16)
def _tile_colours(graph: SparseGraph) -> tuple[Tiles, Array | slice]:
    pieces = [c[first : first + TILE] for c in graph.colours for first in range(0, len(c), TILE)]
    # Visiting nearby spins together, and not colour by colour, keeps their neighbours in cache.
    pieces.sort(key=lambda piece: piece[0])
    order = np.concatenate([np.empty(0, int), *pieces])
    starts, neighbours, edges = graph.adjacency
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
        for k in range(size):
            store(local, k, load(fields, tiles.order[first + k]))
        for side in range(2):
            if tiles.dense[t, side, 0] < tiles.dense[t, side, 1]:
                _add_layer(tiles.dense[t, side], size, couplings, spins, local)
        return
    for k in range(size):
        total = load(fields, tiles.order[first + k])
        for entry in range(tiles.starts[first + k], tiles.starts[first + k + 1]):
            total = fma(load(spins, tiles.neighbours[entry]), couplings[entry], total)
        store(local, k, total)


@inlined
def _add_layer(side: Array, size: int, couplings: Array, spins: Array, local: Array) -> None:
    """A matrix product with eight sums in registers. A short tile repeats its last spin."""
    at, step, stride, last = np.uint64(side[2]), np.uint64(side[3]), np.int64(side[4]), size - 1
    o1, o2 = np.uint64(min(1, last) * stride), np.uint64(min(2, last) * stride)
    o3, o4 = np.uint64(min(3, last) * stride), np.uint64(min(4, last) * stride)
    o5, o6 = np.uint64(min(5, last) * stride), np.uint64(min(6, last) * stride)
    o7 = np.uint64(last * stride)
    f0, f1, f2, f3 = load(local, 0), load(local, 1), load(local, 2), load(local, 3)
    f4, f5, f6, f7 = load(local, 4), load(local, 5), load(local, 6), load(local, 7)
    for source in range(side[0], side[1]):
        spin = load(spins, source)
        f0, f1 = fma(spin, couplings[at], f0), fma(spin, couplings[at + o1], f1)
        f2, f3 = fma(spin, couplings[at + o2], f2), fma(spin, couplings[at + o3], f3)
        f4, f5 = fma(spin, couplings[at + o4], f4), fma(spin, couplings[at + o5], f5)
        f6, f7 = fma(spin, couplings[at + o6], f6), fma(spin, couplings[at + o7], f7)
        at += step
    store(local, 0, f0)
    store(local, 1, f1)
    store(local, 2, f2)
    store(local, 3, f3)
    store(local, 4, f4)
    store(local, 5, f5)
    store(local, 6, f6)
    store(local, 7, f7)
