"""Heat-bath sweeps along a schedule: annealing, Gibbs sampling and importance weights.

At fraction l of the schedule, chains are swept at exp(-beta (E0 + l (E - E0))), where the base
E0 = sum_i base_i s_i is uncoupled. Without a base, l is the fraction of the target beta.
"""

import numpy as np

from qbm.ising import Array, Problem
from qbm.kernels.arrays.lanes import LANES, Lanes, aligned, fma, load, splat, store
from qbm.kernels.arrays.numerics import LOG2_E, Generator, heat_bath, load_generator
from qbm.kernels.sweeps import single, tables
from qbm.kernels.sweeps.chunks import gather, run_chunks, scatter
from qbm.kernels.sweeps.tiles import TILE, Tiles, tile, tile_fields
from qbm.support.compute import inlined, kernel
from qbm.support.threads import Watch, must_stop

# A sweep tracks the energy by its changes; recomputing it this often stops rounding from adding up.
REFRESH = 32


def anneal(
    problem: Problem,
    schedule: Array,
    n_reads: int,
    rng: np.random.Generator,
    initial: Array | None = None,
    base: Array | None = None,
    n_threads: int | None = None,
    backwards: bool = False,
) -> tuple[Array, Array]:
    """One sweep at each fraction of `schedule`, from `initial` or from a draw of the base.

    Parameters
    ----------
    initial : (batch, n_reads, n_spins)
    base : (batch, n_spins)
    backwards
        Whether to visit the spins in the opposite order, which is a sweep's reversal in time.

    Returns
    -------
    spins : (batch, n_reads, n_spins)
    log_weights : (batch, n_reads)
        Given a base, -beta sum_k (l_k - l_(k-1)) (E - E0) without the offset, whose exponential
        averages to the ratio of Z at the last fraction to Z at the first. Otherwise zeros.
    """
    n_spins, n_chains = problem.n_spins, problem.batch * n_reads
    spins = np.zeros((n_chains, n_spins), np.int8)
    if initial is None:
        schedule = np.concatenate([[0.0], schedule])
    else:
        spins[:] = initial.reshape(n_chains, n_spins)
    fractions = np.array(schedule, np.float32)
    fields, bases = split_fields(problem, base)
    run = tables.anneal_by_tables if tables.suits(problem, n_reads) else _anneal_by_tiles
    if base is None and not backwards and single.suits(problem, n_reads, len(fractions)):
        work = single.anneal_each(problem, fractions, fields, bases, spins, rng, n_threads)
    else:
        work = run(problem, fractions, fields, bases, spins, rng, n_threads, backwards)
    log_weights = np.multiply(work, -problem.beta, dtype=float).reshape(problem.batch, n_reads)
    return spins.reshape(problem.batch, n_reads, n_spins), log_weights


def _anneal_by_tiles(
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
    tiles, couplings = tile(problem.graph, problem.couplings, backwards)
    work, has_initial = np.zeros((len(spins), 1), np.float32), bool(spins.size and spins[0, 0])

    def run(chunks: Array, seeds: Array, watch: Watch) -> None:
        rows = aligned(TILE + 4 + 3 * problem.n_spins)
        planes = rows[TILE + 4 :].reshape(3, problem.n_spins, LANES)
        scratch = planes, rows[:TILE], rows[TILE : TILE + 4].view(np.uint32)
        _anneal(
            chunks, seeds, tiles, couplings, fields, bases, float(problem.beta), fractions,
            has_initial, spins, work, *scratch, watch,
        )  # fmt: skip

    run_chunks(run, problem, len(spins) // problem.batch, len(fractions), rng, n_threads)
    return work


def split_fields(problem: Problem, base: Array | None) -> tuple[Array, Array]:
    """The fields of E - E0, and E0's log2 odds (empty without a base), in single precision."""
    if base is None:
        return np.array(problem.fields, np.float32, order="C"), np.empty((0, 0), np.float32)
    odds = 2 * LOG2_E * problem.beta * np.broadcast_to(base, problem.fields.shape)
    return np.array(problem.fields - base, np.float32, order="C"), np.array(
        odds, np.float32, order="C"
    )


@inlined
def sweep(
    tiles: Tiles,
    couplings: Array,
    fields: Array,
    base: Array,
    has_base: bool,
    beta: float,
    spins: Array,
    local: Array,
    generator: Generator,
) -> tuple[Lanes, Generator]:
    """Redraw every spin once. Given a base, also return the change of E - E0."""
    scale = np.float32(2 * LOG2_E * beta)
    change = splat(np.float32(0))
    for t in range(len(tiles.bounds) - 1):
        tile_fields(tiles, t, couplings, fields, spins, local)
        members = tiles.order[tiles.bounds[t] : tiles.bounds[t + 1]]
        if not has_base:
            for k in range(len(members)):
                spin, generator = heat_bath(load(local, k) * scale, generator)
                store(spins, members[k], spin)
            continue
        for k in range(len(members)):
            i, field = members[k], load(local, k)
            spin, generator = heat_bath(fma(field, scale, load(base, i)), generator)
            change = fma(spin - load(spins, i), field, change)
            store(spins, i, spin)
    return change, generator


@inlined
def energy(tiles: Tiles, couplings: Array, fields: Array, spins: Array, local: Array) -> Lanes:
    total = splat(np.float32(0))
    for t in range(len(tiles.bounds) - 1):
        tile_fields(tiles, t, couplings, fields, spins, local)
        for place in range(tiles.bounds[t], tiles.bounds[t + 1]):
            i = tiles.order[place]
            field = load(local, place - tiles.bounds[t]) + load(fields, i)
            total = fma(load(spins, i), field, total)
    return total * 0.5


@kernel
def _anneal(
    chunks: Array,
    seeds: Array,
    tiles: Tiles,
    all_couplings: Array,
    all_fields: Array,
    bases: Array,
    beta: float,
    fractions: Array,
    has_initial: bool,
    states: Array,
    works: Array,
    scratch: Array,
    local: Array,
    lane_seeds: Array,
    watch: Watch,
) -> None:
    spins, fields, base = scratch[0], scratch[1], scratch[2]
    n_reads, has_base = len(states) // len(all_fields), len(bases) > 0
    one = np.int64(1)
    for c in range(len(chunks)):
        couplings, first, count = all_couplings[chunks[c, 0]], chunks[c, 1], chunks[c, 2]
        gather(seeds, first, count, one, lane_seeds)
        gather(all_fields, first, count, n_reads, fields)
        if has_base:
            gather(bases, first, count, n_reads, base)
        if has_initial:
            gather(states, first, count, one, spins)
        generator = load_generator(lane_seeds)
        current = work = lost = splat(np.float32(0))
        for k in range(len(fractions)):
            if must_stop(watch):
                return
            change, generator = sweep(
                tiles,
                couplings,
                fields,
                base,
                has_base,
                beta * fractions[k],
                spins,
                local,
                generator,
            )
            if has_base and k + 1 < len(fractions):
                if k % REFRESH == 0:
                    current = energy(tiles, couplings, fields, spins, local)
                else:
                    current = current + change
                # Kahan's sum, since a long schedule adds terms far below the total's last bit.
                term = current * (fractions[k + 1] - fractions[k]) - lost
                work, lost = work + term, ((work + term) - work) - term
        scatter(spins, first, count, states)
        if has_base:
            store(local, 0, work)
            scatter(local, first, count, works)
