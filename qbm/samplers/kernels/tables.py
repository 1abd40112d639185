"""`anneal` for wide dense layers, with look-ups in place of multiplications.

Four spins have only sixteen states. Their sixteen possible contributions to a block of LANES
fields are tabulated once and shared by a chunk of chains, so one addition does the work of four
multiply-adds (the "Four Russians" method). Here the lanes run across a block's spins, and a
chain's block is one 32-bit word. Layers are padded to whole blocks with uncoupled spins.
"""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from qbm.ising import Array, LayeredGraph, Problem
from qbm.samplers.kernels.lanes import (
    LANES,
    aligned,
    fma,
    from_bits,
    lane_sum,
    load,
    positive_bits,
    splat,
    store,
)  # fmt: skip
from qbm.samplers.kernels.numerics import LOG2_E, heat_bath, load_generator
from qbm.support.compute import inlined, kernel, map_threads, thread_count

# A table (16 kB) and this many chains' sums (8 kB) share the first-level cache.
_CHUNK = 64
_NARROWEST_LAYER = 20


class _Plan(NamedTuple):
    """Step k redraws block `targets[k]` from the blocks `sources[starts[k]:starts[k+1]]`.

    The first `n_odd` steps are the odd layers.
    """

    targets: Array
    starts: Array
    sources: Array
    n_odd: int


def suits(problem: Problem, n_reads: int) -> bool:
    graph = problem.graph
    return (
        isinstance(graph, LayeredGraph)
        and graph.n_edges > 0
        and min(size for size in graph.sizes if size) >= _NARROWEST_LAYER
        and problem.n_groups == 1
        and problem.batch * n_reads >= 8
    )


def _sweep_order(n_layers: int) -> list[tuple[int, list[int]]]:
    """Each layer with its neighbours."""
    order = [*range(1, n_layers, 2), *range(0, n_layers, 2)]
    return [(k, [j for j in (k - 1, k + 1) if 0 <= j < n_layers]) for k in order]


@lru_cache(maxsize=16)
def _plan(graph: LayeredGraph) -> tuple[_Plan, Array]:
    """The plan, and each spin's place among the padded ones."""
    bounds = np.cumsum([0, *(-(-size // LANES) for size in graph.sizes)])
    blocks = [range(*pair) for pair in pairwise(bounds)]
    steps = [
        (target, [source for j in beside for source in blocks[j]])
        for k, beside in _sweep_order(len(blocks))
        for target in blocks[k]
    ]
    targets, sources = zip(*steps, strict=True)
    arrays = targets, np.cumsum([0, *map(len, sources)]), np.concatenate(sources)
    places = [
        LANES * bound + np.arange(size) for bound, size in zip(bounds, graph.sizes, strict=False)
    ]
    first, second, third = (np.array(array, np.uint32) for array in arrays)
    return _Plan(first, second, third, sum(map(len, blocks[1::2]))), np.concatenate(places)


def _squares(graph: LayeredGraph, couplings: Array, n_squares: int) -> Array:
    """The couplings (n_squares, source spin, target spin), in the order that a sweep meets them."""
    squares, done = aligned(n_squares, LANES), 0
    n_blocks = [-(-size // LANES) for size in graph.sizes]
    grids = []
    for k, block in enumerate(graph.blocks(couplings)):
        padded = np.zeros((n_blocks[k] * LANES, n_blocks[k + 1] * LANES), np.float32)
        padded[: len(block), : block.shape[1]] = block
        grids.append(padded.reshape(n_blocks[k], LANES, n_blocks[k + 1], LANES))
    for k, beside in _sweep_order(len(n_blocks)):
        parts = [
            grids[j].transpose(2, 0, 1, 3) if j < k else grids[k].transpose(0, 2, 3, 1)
            for j in beside
        ]
        shape = n_blocks[k], sum(n_blocks[j] for j in beside), LANES, LANES
        layer = squares[done : done + shape[0] * shape[1]].reshape(shape)
        np.concatenate(parts, axis=1, out=layer)
        done += shape[0] * shape[1]
    return squares


def anneal_by_tables(
    problem: Problem,
    levels: Array,
    fields: Array,
    bases: Array,
    spins: Array,
    rng: np.random.Generator,
    n_threads: int | None,
) -> Array:
    """Sweep `spins` (n_chains, n_spins) in place, and return each chain's work."""
    assert isinstance(problem.graph, LayeredGraph)
    plan, places = _plan(problem.graph)
    n_blocks, n_chains = len(plan.targets), len(spins)
    squares = _squares(problem.graph, problem.couplings[0], len(plan.sources))

    def padded(values: Array) -> Array:
        result = aligned(len(values), n_blocks, dtype=values.dtype)
        result.reshape(len(values), n_blocks * LANES)[:, places] = values
        return result

    words = np.packbits(padded(spins > 0), axis=2, bitorder="little").view("<u4")[..., 0]
    fields, bases = padded(fields), padded(bases) if len(bases) else aligned(0, n_blocks)
    rows, work = np.arange(n_chains) // (n_chains // problem.batch), np.zeros(n_chains)
    # Chunks, and so their random streams, do not depend on the number of threads.
    chunks = [slice(first, first + _CHUNK) for first in range(0, n_chains, _CHUNK)]
    seeds = rng.bit_generator.random_raw((len(chunks), 2 * LANES)).view(np.uint32)

    def run(share: Array) -> None:
        scratch = aligned(2, LANES // 4, 16), aligned(2, _CHUNK)
        for c in share:
            chunk = chunks[c]
            state = np.array(words[chunk].T, np.uint32, order="C")
            _anneal(
                plan, squares, fields, bases, rows[chunk], float(problem.beta), levels, seeds[c],
                state, work[chunk], *scratch,
            )  # fmt: skip
            words[chunk] = state.T

    worthwhile = n_chains * len(levels) * len(squares) // 20_000
    n_shares = max(1, min(thread_count(n_threads), len(chunks), worthwhile))
    map_threads(run, np.array_split(np.arange(len(chunks)), n_shares), thread_count(n_threads))
    bits = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=1, bitorder="little")
    spins[:] = 2 * bits[:, places].view(np.int8) - 1
    return work


@inlined
def _tabulate(squares: Array, square: int, table: Array) -> None:
    """Row 16 g + b of `table` is the field from the g-th four spins, in the state of the bits b."""
    for group in range(LANES // 4):
        first, row = square * LANES + 4 * group, 16 * group
        total = (load(squares, first) + load(squares, first + 1)) * -1.0
        store(table, row, total - (load(squares, first + 2) + load(squares, first + 3)))
        for bit in range(4):
            step = load(squares, first + bit) * 2.0
            for k in range(1 << bit):
                store(table, row + (1 << bit) + k, load(table, row + k) + step)


@inlined
def _look_up(table: Array, words: Array, sums: Array) -> None:
    for chain in range(len(words)):
        word = np.int64(words[chain])
        even, odd = load(sums, chain) + load(table, word & 15), load(table, 16 + (word >> 4 & 15))
        for group in range(2, LANES // 4, 2):
            even = even + load(table, 16 * group + (word >> 4 * group & 15))
            odd = odd + load(table, 16 * group + 16 + (word >> 4 * group + 4 & 15))
        store(sums, chain, even + odd)


@kernel
def _anneal(
    plan: _Plan,
    squares: Array,
    fields: Array,
    bases: Array,
    rows: Array,
    beta: float,
    levels: Array,
    seeds: Array,
    words: Array,
    work: Array,
    tables: Array,
    scratch: Array,
) -> None:
    (n_blocks, n_chains), sums, energies = words.shape, scratch[0], scratch[1]
    generator = load_generator(seeds)
    for k in range(len(levels)):
        scale = np.float32(2 * LOG2_E * beta * levels[k])
        for step in range(n_blocks):
            block = np.int64(plan.targets[step])
            for chain in range(n_chains):
                store(sums, chain, load(fields, rows[chain] * n_blocks + block))
            for square in range(plan.starts[step], plan.starts[step + 1]):
                # With one block in each of two layers, both tables stay as they are.
                table = tables[step if len(squares) == 2 else 0]
                if k == 0 or len(squares) > 2:
                    _tabulate(squares, np.int64(square), table)
                _look_up(table, words[plan.sources[square]], sums)
            for chain in range(n_chains):
                log2_odds = load(sums, chain) * scale
                if len(bases):
                    log2_odds = log2_odds + load(bases, rows[chain] * n_blocks + block)
                spins, generator = heat_bath(log2_odds, generator)
                words[block, chain] = positive_bits(spins)
            if not len(bases):
                continue
            # Each coupling is counted once, at the even layers, which are redrawn last.
            for chain in range(n_chains):
                own = load(fields, rows[chain] * n_blocks + block)
                field = own if step < plan.n_odd else load(sums, chain)
                before = load(energies, chain) if step else splat(np.float32(0))
                store(energies, chain, fma(from_bits(words[block, chain]), field, before))
        if len(bases) and k + 1 < len(levels):
            for chain in range(n_chains):
                work[chain] += np.float64(levels[k + 1] - levels[k]) * lane_sum(
                    load(energies, chain)
                )
