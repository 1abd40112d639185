"""Path-integral Monte Carlo.

With M Trotter slices, tau = beta / M and t = tanh(tau gamma), a configuration has the weight

    prod_m exp(-tau E(s^m)) x t^(number of kinks along imaginary time).

Given its neighbours, one spin's world line is a ring in a field, which is redrawn exactly: sums
run backward round the ring, then the slices are drawn forward. Unlike single flips this does not
freeze as gamma goes to 0, where it becomes the classical heat bath.
"""

from dataclasses import replace

import numpy as np

from qbm.ising import Array, Problem
from qbm.kernels.arrays.lanes import Lanes, aligned, fma, load, splat, store, where_less
from qbm.kernels.arrays.numerics import LOG2_E, Generator, exp2, load_generator, uniform
from qbm.kernels.sweeps.anneal import energy, split_fields
from qbm.kernels.sweeps.chunks import gather, run_chunks, scatter
from qbm.kernels.sweeps.tiles import TILE, Tiles, tile, tile_fields
from qbm.support.compute import inlined, kernel
from qbm.support.threads import Watch, must_stop


def kink_weight(tau_gamma: Array | float) -> Array:
    # The floor keeps the ring's sums inside single precision; kinks so rare are never drawn.
    return np.maximum(np.tanh(tau_gamma), 1e-9)


def anneal_world_lines(
    problem: Problem,
    fractions: Array,
    gammas: Array,
    n_reads: int,
    n_slices: int,
    rng: np.random.Generator,
    initial: Array | None = None,
    measured: Array | None = None,
    n_threads: int | None = None,
    base: Array | None = None,
) -> tuple[Array, Array]:
    """Sweep k runs at `fractions[k]` of the classical energy, and in the field `gammas[k]`.

    `initial` (batch, n_reads, any number of slices, n_spins) is stretched over the slices. Where
    `measured` (batch, n_spins) is +-1, the first slice is held at that value, which conditions on
    that outcome of a measurement. Returns slices (batch, n_reads, n_slices, n_spins), and log
    weights. Fractions, `base` and weights are as in `anneal`, with E the mean over the slices.
    """
    n_spins, tau = problem.n_spins, problem.beta / n_slices
    slices = np.zeros((problem.batch, n_reads, n_slices, n_spins), np.int8)
    if initial is not None:
        slices[:] = initial[:, :, np.arange(n_slices) * initial.shape[2] // n_slices]
    fractions, work = (
        np.array(fractions, np.float32),
        np.zeros((problem.batch * n_reads, 1), np.float32),
    )
    kink_weights = np.array(kink_weight(tau * gammas), np.float32)
    tiles, couplings = tile(problem.graph, problem.couplings)
    fields, bases = split_fields(replace(problem, beta=tau), base)
    pins = np.zeros_like(fields) if measured is None else np.array(measured, np.float32, order="C")
    states = slices.reshape(problem.batch * n_reads, n_slices * n_spins)

    def run(chunks: Array, seeds: Array, watch: Watch) -> None:
        _anneal(
            chunks, seeds, tiles, couplings, fields, bases, pins, float(tau), fractions,
            kink_weights, states, work, aligned(n_slices, n_spins), aligned(3, n_spins),
            aligned(n_slices, TILE), aligned(n_slices, 4), aligned(4, dtype=np.uint32), watch,
        )  # fmt: skip

    run_chunks(run, problem, n_reads, 2 * len(fractions) * n_slices, rng, n_threads, len(fractions))
    return slices, np.multiply(work, -tau, dtype=float).reshape(problem.batch, n_reads)


@inlined
def redraw(
    spins: Array, i: int, local: Array, k: int, scale: float, base: Lanes, kink: float,
    pin: Lanes, sums: Array, generator: Generator,
) -> Generator:  # fmt: skip
    """Redraw spin i's world line, whose log2 odds in slice m are `scale * local[m, k] + base`."""
    n_slices, n_spins = spins.shape[:2]
    # The weight of slices m onward given that slice m is up or down, and the ring closes up (_u)
    # or down (_d).
    up_u = down_d = splat(np.float32(1))
    up_d = down_u = splat(np.float32(0))
    for m in range(n_slices - 1, -1, -1):
        odds = exp2(fma(load(local, m * local.shape[1] + k), scale, base))
        up_u, down_u = fma(down_u, kink, up_u), fma(up_u, kink, down_u) * odds
        up_d, down_d = fma(down_d, kink, up_d), fma(up_d, kink, down_d) * odds
        norm = splat(np.float32(1)) / ((up_u + down_u) + (up_d + down_d))
        up_u, down_u, up_d, down_d = up_u * norm, down_u * norm, up_d * norm, down_d * norm
        store(sums, 4 * m, up_u)
        store(sums, 4 * m + 1, down_u)
        store(sums, 4 * m + 2, up_d)
        store(sums, 4 * m + 3, down_d)
    draw, generator = uniform(generator)
    first = where_less(pin * pin, 0.5, where_less(draw * (up_u + down_d), up_u, 1.0, -1.0), pin)
    store(spins, i, first)
    spin = first
    for m in range(1, n_slices):
        up = where_less(first, 0.0, load(sums, 4 * m + 2), load(sums, 4 * m))
        down = where_less(first, 0.0, load(sums, 4 * m + 3), load(sums, 4 * m + 1))
        up, down = where_less(spin, 0.0, up * kink, up), where_less(spin, 0.0, down, down * kink)
        draw, generator = uniform(generator)
        spin = where_less(draw * (up + down), up, 1.0, -1.0)
        store(spins, m * n_spins + i, spin)
    return generator


@kernel
def _anneal(
    chunks: Array,
    seeds: Array,
    tiles: Tiles,
    all_couplings: Array,
    all_fields: Array,
    bases: Array,
    all_pins: Array,
    tau: float,
    fractions: Array,
    kink_weights: Array,
    states: Array,
    works: Array,
    spins: Array,
    scratch: Array,
    local: Array,
    sums: Array,
    lane_seeds: Array,
    watch: Watch,
) -> None:
    fields, pins, base = scratch[0], scratch[1], scratch[2]
    flat = spins.reshape(-1, spins.shape[2])
    n_reads, one = len(states) // len(all_fields), np.int64(1)
    for c in range(len(chunks)):
        couplings, first, count = all_couplings[chunks[c, 0]], chunks[c, 1], chunks[c, 2]
        gather(seeds, first, count, one, lane_seeds)
        gather(all_fields, first, count, n_reads, fields)
        gather(all_pins, first, count, n_reads, pins)
        gather(states, first, count, one, flat)
        if len(bases):
            gather(bases, first, count, n_reads, base)
        generator, work = load_generator(lane_seeds), splat(np.float32(0))
        for step in range(len(fractions)):
            if must_stop(watch):
                return
            scale = np.float32(2 * LOG2_E * tau * fractions[step])
            for t in range(len(tiles.bounds) - 1):
                for m in range(len(spins)):
                    tile_fields(tiles, t, couplings, fields, spins[m], local[m])
                for place in range(tiles.bounds[t], tiles.bounds[t + 1]):
                    i, k = np.int64(tiles.order[place]), np.int64(place - tiles.bounds[t])
                    generator = redraw(
                        spins, i, local, k, scale, load(base, i), kink_weights[step], load(pins, i),
                        sums, generator,
                    )  # fmt: skip
            if len(bases) and step + 1 < len(fractions):
                for m in range(len(spins)):
                    own = energy(tiles, couplings, fields, spins[m], local[0])
                    work = fma(own, fractions[step + 1] - fractions[step], work)
        store(sums, 0, work)
        scatter(sums[0], first, count, works)
        scatter(flat, first, count, states)
