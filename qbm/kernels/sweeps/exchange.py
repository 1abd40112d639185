"""Replica exchange between the fractions of `anneal`'s path."""

import numpy as np

from qbm.ising import Array, Problem
from qbm.kernels.arrays.lanes import aligned, load, splat, store, where_less
from qbm.kernels.arrays.numerics import LOG2_E, Generator, exp2, load_generator, uniform
from qbm.kernels.sweeps.anneal import REFRESH, energy, split_fields, sweep
from qbm.kernels.sweeps.chunks import gather, run_chunks, scatter
from qbm.kernels.sweeps.tiles import TILE, Tiles, tile
from qbm.support.compute import inlined, kernel
from qbm.support.threads import Watch, must_stop


def exchange(
    problem: Problem,
    ladder: Array,
    replicas: Array,
    base: Array,
    n_sweeps: int,
    rng: np.random.Generator,
    n_threads: int | None = None,
) -> tuple[Array, Array]:
    """Sweep every rung, then offer swaps to the even or the odd pairs in turn.

    Taking turns moves a replica along the ladder in a line, where random turns would diffuse.

    Returns
    -------
    replicas : (batch, n_reads, n_rungs, n_spins), as given
    rejections : (n_rungs - 1,)
        The mean probability of refusing a swap between each rung and the next.
    """
    batch, n_reads, n_rungs, n_spins = replicas.shape
    states = np.array(replicas, np.int8, order="C").reshape(batch * n_reads, n_rungs * n_spins)
    accepted = np.zeros((len(states), n_rungs - 1), np.float32)
    tiles, couplings = tile(problem.graph, problem.couplings)
    fields, bases = split_fields(problem, base)
    fractions, first_turn = np.array(ladder, np.float32), int(rng.integers(2))

    def run(chunks: Array, seeds: Array, watch: Watch) -> None:
        _exchange(
            chunks, seeds, tiles, couplings, fields, bases, float(problem.beta), fractions,
            n_sweeps, first_turn, states, accepted, aligned(n_rungs, n_spins), aligned(2, n_spins),
            aligned(2, n_rungs), aligned(TILE), aligned(4, dtype=np.uint32), watch,
        )  # fmt: skip

    run_chunks(run, problem, n_reads, n_sweeps * n_rungs, rng, n_threads, n_sweeps)
    return states.reshape(replicas.shape), 1 - accepted.mean(axis=0, dtype=float) / n_sweeps


@inlined
def _offer_swaps(
    spins: Array, energies: Array, accepted: Array, fractions: Array, beta: float, turn: int,
    generator: Generator,
) -> Generator:  # fmt: skip
    n_spins = spins.shape[1]
    for rung in range(len(fractions) - 1):
        lower, upper = load(energies, rung), load(energies, rung + 1)
        odds = exp2((upper - lower) * (LOG2_E * beta * (fractions[rung + 1] - fractions[rung])))
        store(accepted, rung, load(accepted, rung) + where_less(odds, 1.0, odds, 1.0))
        if (rung + turn) % 2:
            continue
        draw, generator = uniform(generator)
        store(energies, rung, where_less(draw, odds, upper, lower))
        store(energies, rung + 1, where_less(draw, odds, lower, upper))
        for i in range(rung * n_spins, (rung + 1) * n_spins):
            lower, upper = load(spins, i), load(spins, i + n_spins)
            store(spins, i, where_less(draw, odds, upper, lower))
            store(spins, i + n_spins, where_less(draw, odds, lower, upper))
    return generator


@kernel
def _exchange(
    chunks: Array,
    seeds: Array,
    tiles: Tiles,
    all_couplings: Array,
    all_fields: Array,
    bases: Array,
    beta: float,
    fractions: Array,
    n_sweeps: int,
    first_turn: int,
    states: Array,
    all_accepted: Array,
    spins: Array,
    scratch: Array,
    per_rung: Array,
    local: Array,
    lane_seeds: Array,
    watch: Watch,
) -> None:
    fields, base, energies, accepted = scratch[0], scratch[1], per_rung[0], per_rung[1]
    flat = spins.reshape(-1, spins.shape[2])
    n_reads, has_base, one = len(states) // len(all_fields), len(bases) > 0, np.int64(1)
    for c in range(len(chunks)):
        couplings, first, count = all_couplings[chunks[c, 0]], chunks[c, 1], chunks[c, 2]
        gather(seeds, first, count, one, lane_seeds)
        gather(all_fields, first, count, n_reads, fields)
        gather(bases, first, count, n_reads, base)
        gather(states, first, count, one, flat)
        generator = load_generator(lane_seeds)
        for rung in range(len(fractions)):
            store(accepted, rung, splat(np.float32(0)))
        for step in range(n_sweeps):
            if must_stop(watch):
                return
            for rung in range(len(fractions)):
                change, generator = sweep(
                    tiles, couplings, fields, base, has_base, beta * fractions[rung], spins[rung],
                    local, generator,
                )  # fmt: skip
                if step % REFRESH == 0:
                    store(energies, rung, energy(tiles, couplings, fields, spins[rung], local))
                else:
                    store(energies, rung, load(energies, rung) + change)
            turn = first_turn + step
            generator = _offer_swaps(spins, energies, accepted, fractions, beta, turn, generator)
        scatter(flat, first, count, states)
        scatter(accepted, first, count, all_accepted)
