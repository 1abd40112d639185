"""`anneal` for wide dense layers, with the look-ups of `qbm.kernels.arrays.squares` for the fields.

Here the lanes run across a block's spins. Layers are padded to whole blocks with uncoupled spins.

Tables of 16-bit integers are twice as fast. The couplings are rounded for them, and their sums are
not, so a chain is exact for a model whose every beta J is within `COARSEST_STEP` of the given one.
Couplings too strong for that, and anneals that give importance weights, stay in single precision.
"""

from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from qbm.ising import Array, LayeredGraph, Problem
from qbm.kernels.arrays.lanes import (
    LANES,
    aligned,
    converted,
    fma,
    from_bits,
    lane_sum,
    load,
    magnitude,
    positive_bits,
    splat,
    store,
)
from qbm.kernels.arrays.numerics import (
    LOG2_E,
    heat_bath,
    load_generator,
    store_generator,
    uniform,
)
from qbm.kernels.arrays.squares import (
    LARGEST_SUM,
    TABLE_ROWS,
    add_look_ups,
    cut,
    look_up,
    n_blocks,
    nearest,
    tabulate,
    transpose,
)
from qbm.support.compute import inlined, kernel
from qbm.support.threads import Watch, map_threads, must_stop, thread_count

COARSEST_STEP = 2.0**-11
CHUNK = 128  # chains whose sums (16 kB) share the first-fraction cache with their tables (16 kB)
_NARROWEST_LAYER = 20
_RUN = 32  # chains that share a random stream, however they are dealt out to threads
_SECONDS_PER_SQUARE, _SECONDS_PER_THREAD = 4e-9, 2e-4


class _Plan(NamedTuple):
    """Step k redraws block `targets[k]` from the pairs of squares `starts[k]` to `starts[k + 1]`.

    `pairs` (n, 2, 2) gives each square's index and the block of spins that it multiplies. The last
    square, of zeros, fills an odd pair. The first `n_early` steps are the odd layers, or the even
    ones in a sweep backwards. The squares that lead upwards come first, and `turned` gives the
    index of each one's transpose.
    """

    targets: Array
    starts: Array
    pairs: Array
    n_early: int
    turned: Array


def suits(problem: Problem, n_reads: int) -> bool:
    graph, n_chains = problem.graph, problem.batch * n_reads
    if not (isinstance(graph, LayeredGraph) and graph.n_edges and problem.n_groups == 1):
        return False
    is_long = graph.n_edges * n_chains >= 2**19  # enough to repay blocks that are half empty
    narrowest = min(filter(None, graph.sizes))
    return n_chains >= 8 and narrowest >= _NARROWEST_LAYER * (0.7 if is_long else 1)


@lru_cache(maxsize=16)
def _plan(graph: LayeredGraph, backwards: bool) -> _Plan:
    counts = list(map(n_blocks, graph.sizes))
    blocks = [range(*ends) for ends in pairwise(np.cumsum([0, *counts]))]
    upwards = [(b, a) for below, above in pairwise(blocks) for b in above for a in below]
    downwards = [(a, b) for below, above in pairwise(blocks) for a in below for b in above]
    early, late = (blocks[::2], blocks[1::2]) if backwards else (blocks[1::2], blocks[::2])
    terms: dict[int, list[tuple[int, int]]] = {k: [] for layer in early + late for k in layer}
    for square, (target, source) in enumerate(upwards + downwards):
        terms[target].append((square, source))
    even = [own + [(2 * len(upwards), 0)] * (len(own) % 2) for own in terms.values()]
    starts = np.cumsum([0, *map(len, even)]) // 2
    pairs = np.reshape([term for own in even for term in own], (-1, 2, 2))
    first, second, third = (np.array(part, np.uint32) for part in (list(terms), starts, pairs))
    places = {ends: len(upwards) + k for k, ends in enumerate(downwards)}
    turned = np.array([places[source, target] for target, source in upwards])
    return _Plan(first, second, third, sum(map(len, early)), turned)


def _squares(
    problem: Problem, plan: _Plan, may_round: bool, rng: np.random.Generator
) -> tuple[Array, float]:
    """The couplings (squares, source spin, target spin), and the unit that they are in."""
    graph = problem.graph
    assert isinstance(graph, LayeredGraph)
    matrices = graph.blocks(problem.couplings[0])
    blocks = [cut(matrix, np.dtype(np.float32)).reshape(-1, LANES, LANES) for matrix in matrices]
    upwards, unit = blocks[0] if len(blocks) == 1 else np.concatenate(blocks), 1.0
    n_squares = 2 * len(upwards) + 1
    step = _largest_sum(upwards, plan, aligned(n_squares)) / LARGEST_SUM if may_round else 0.0
    if step > 1e-30 and problem.beta * step <= COARSEST_STEP:
        squares, unit = aligned(n_squares, LANES, dtype=np.int16, zeros=False), step
        seeds = rng.bit_generator.random_raw(2 * LANES).view(np.uint32)
        _round(upwards, np.float32(1 / step), seeds, squares)
    else:
        squares = aligned(n_squares, LANES, zeros=False)
        squares[: len(upwards)] = upwards
    _turn(squares, plan.turned, aligned(LANES, dtype=squares.dtype))
    squares[-1] = 0
    return squares, unit


@kernel
def _largest_sum(upwards: Array, plan: _Plan, sizes: Array) -> float:
    """The largest field that any pair of squares can give."""
    for k in range(len(upwards)):
        columns = splat(np.float32(0))
        for row in range(LANES):
            size = magnitude(load(upwards[k], row))
            columns, sizes[plan.turned[k], row] = columns + size, lane_sum(size)
        store(sizes, k, columns)
    largest = np.float32(0)
    for pair in plan.pairs:
        for lane in range(LANES):
            largest = max(largest, sizes[pair[0, 0], lane] + sizes[pair[1, 0], lane])
    return float(largest)


@kernel
def _round(squares: Array, scale: np.float32, seeds: Array, rounded: Array) -> None:
    """Up or down at random, without bias: many equal couplings must not all err the same way."""
    generator = load_generator(seeds)
    for row in range(len(squares) * LANES):
        draw, generator = uniform(generator)
        store(rounded, row, nearest(fma(load(squares, row), scale, draw - 0.5)))


@kernel
def _turn(squares: Array, turned: Array, scratch: Array) -> None:
    for k in range(len(turned)):
        transpose(squares[k], squares[turned[k]], scratch)


def anneal_by_tables(
    problem: Problem,
    fractions: Array,
    fields: Array,
    bases: Array,
    spins: Array,
    rng: np.random.Generator,
    n_threads: int | None,
    backwards: bool,
) -> Array:
    """Sweep `spins` (n_chains, n_spins) in place, and return each chain's work."""
    graph = problem.graph
    assert isinstance(graph, LayeredGraph)
    plan, n_chains = _plan(graph, backwards), len(spins)
    squares, unit = _squares(problem, plan, not len(bases), rng)
    firsts = accumulate((LANES * n_blocks(size) for size in graph.sizes), initial=0)
    places = [slice(first, first + size) for first, size in zip(firsts, graph.sizes, strict=False)]

    def padded(values: Array) -> Array:
        result = aligned(len(values), len(plan.targets), dtype=values.dtype)
        for layer, place in zip(graph.layers, places, strict=True) if len(values) else ():
            result.reshape(len(values), -1)[:, place] = values[:, layer]
        return result

    words = np.packbits(padded(spins > 0), bitorder="little").view("<u4").reshape(n_chains, -1)
    fields, bases = padded(fields), padded(bases)
    rows, work = np.arange(n_chains) // (n_chains // problem.batch), np.zeros(n_chains)
    seeds = rng.bit_generator.random_raw((-(-n_chains // _RUN), 2 * LANES)).view(np.uint32)

    def run(share: Array, watch: Watch) -> None:
        tables, scratch = aligned(2, TABLE_ROWS, dtype=squares.dtype), aligned(2, CHUNK)
        for first in share[:: CHUNK // _RUN]:
            runs = slice(first, min(first + CHUNK // _RUN, share[-1] + 1))
            chunk = slice(_RUN * runs.start, _RUN * runs.stop)
            state = np.array(words[chunk].T, np.uint32, order="C")
            _anneal(
                plan, squares, np.float32(unit), fields, bases, rows[chunk], float(problem.beta),
                fractions, seeds[runs], state, work[chunk], tables, scratch, watch,
            )  # fmt: skip
            words[chunk] = state.T

    seconds = n_chains * len(fractions) * len(squares) * _SECONDS_PER_SQUARE
    n_shares = max(1, min(thread_count(n_threads), len(seeds), int(seconds / _SECONDS_PER_THREAD)))
    shares = (
        np.array_split(np.arange(len(seeds)), n_shares) if n_shares > 1 else [range(len(seeds))]
    )
    n_steps = len(fractions) * sum(len(share[:: CHUNK // _RUN]) for share in shares)
    map_threads(run, shares, thread_count(n_threads), seconds, "Sweeping", n_steps)
    for layer, place in zip(graph.layers, places, strict=True):
        _unpack(words, place.start // LANES, spins, layer.start, layer.stop)
    return work


@kernel
def _unpack(words: Array, first_word: int, spins: Array, start: int, stop: int) -> None:
    for chain in range(len(spins)):
        own = spins[chain, start:stop]
        for k in range(len(own) // LANES):
            store(own, k, converted(from_bits(words[chain, first_word + k]), np.int8))
        for i in range(len(own) // LANES * LANES, len(own)):
            own[i] = 2 * (words[chain, first_word + i // LANES] >> i % LANES & 1) - 1


@inlined
def _add_pair(
    squares: Array, pair: Array, unit: np.float32, words: Array, tables: Array, is_new: bool,
    sums: Array,
) -> None:  # fmt: skip
    first, second, is_single = words[pair[0, 1]], words[pair[1, 1]], pair[1, 0] + 1 == len(squares)
    if squares.itemsize == 2 and not is_single:
        if is_new:
            tabulate(squares[pair[0, 0]], tables[0])
            tabulate(squares[pair[1, 0]], tables[1])
        add_look_ups(tables, first, second, unit, sums[: len(first)])
        return
    for k in range(1 if is_single else 2):
        own = words[pair[k, 1]]
        if is_new:
            tabulate(squares[pair[k, 0]], tables[0])
        for chain in range(len(own)):
            field = converted(look_up(tables[0], own[chain]), np.float32)
            store(sums, chain, fma(field, unit, load(sums, chain)))


@kernel
def _anneal(
    plan: _Plan,
    squares: Array,
    unit: np.float32,
    fields: Array,
    bases: Array,
    rows: Array,
    beta: float,
    fractions: Array,
    seeds: Array,
    words: Array,
    work: Array,
    tables: Array,
    scratch: Array,
    watch: Watch,
) -> None:
    (n_blocks, n_chains), sums, energies = words.shape, scratch[0], scratch[1]
    is_tiny = len(squares) == 3  # with one block in each of two layers, both tables can stay
    for k in range(len(fractions)):
        if must_stop(watch):
            return
        scale = np.float32(2 * LOG2_E * beta * fractions[k])
        for step in range(n_blocks):
            block = np.int64(plan.targets[step])
            for chain in range(n_chains):
                store(sums, chain, load(fields, rows[chain] * n_blocks + block))
            own, is_new = tables[step if is_tiny else 0 :], k == 0 or not is_tiny
            for pair in range(plan.starts[step], plan.starts[step + 1]):
                _add_pair(squares, plan.pairs[pair], unit, words, own, is_new, sums)
            for run in range(len(seeds)):
                generator = load_generator(seeds[run])
                for chain in range(_RUN * run, min(_RUN * run + _RUN, n_chains)):
                    log2_odds = load(sums, chain) * scale
                    if len(bases):
                        log2_odds = log2_odds + load(bases, rows[chain] * n_blocks + block)
                    spins, generator = heat_bath(log2_odds, generator)
                    words[block, chain] = positive_bits(spins)
                store_generator(seeds[run], generator)
            if not len(bases):
                continue
            # Each coupling is counted once, at the layers that are redrawn last.
            for chain in range(n_chains):
                bias = load(fields, rows[chain] * n_blocks + block)
                field = bias if step < plan.n_early else load(sums, chain)
                before = load(energies, chain) if step else splat(np.float32(0))
                store(energies, chain, fma(from_bits(words[block, chain]), field, before))
        if len(bases) and k + 1 < len(fractions):
            rise = np.float64(fractions[k + 1] - fractions[k])
            for chain in range(n_chains):
                work[chain] += rise * lane_sum(load(energies, chain))
