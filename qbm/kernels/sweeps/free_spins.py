"""Sums over, and draws of, spins that feel only given fields. Lanes run across the spins.

`fields` (rows, n_slices, n_spins) are in single precision. A spin's world line has the weight
prod_m exp(-tau f_m s_m) x kink^(number of kinks); with one slice, tau is beta and the sum is
2 cosh(beta f). Rows are padded to whole vectors with spins in no field.
"""

import math

import numpy as np

from qbm.ising import Array
from qbm.kernels.arrays.lanes import LANES, fma, lane_sum, load, magnitude, splat, store, where_less
from qbm.kernels.arrays.numerics import (
    LOG2_E,
    exp2,
    exp_negative,
    heat_bath,
    load_generator,
    log2,
)
from qbm.kernels.sweeps.world_lines import redraw
from qbm.support.compute import inlined, kernel

# A product of this many vectors of factors in [1, 2] stays within single precision.
BLOCKS_PER_LOG = 32


def log_sums(fields: Array, tau: float, kink: float) -> Array:
    """ln of the sum over all states, for each row."""
    if fields.shape[1] == 1:
        return _log_cosh_sums(fields, tau)
    return _log_ring_sums(fields, tau, kink)


def log_kinks(states: Array, kink: float) -> Array:
    """The part of each row's log weight that is due to its kinks."""
    return np.log(kink) * (states != np.roll(states, 1, axis=1)).sum(axis=(1, 2))


def draw(fields: Array, tau: float, kink: float, rng: np.random.Generator) -> Array:
    """Spins in the shape of `fields`."""
    seeds = rng.bit_generator.random_raw(2 * LANES).view(np.uint32)
    if fields.shape[1] == 1:
        return _draw_spins(fields, tau, seeds)
    return _draw_rings(fields, tau, kink, seeds)


@inlined
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inlined
def log_cosh_sum(fields: Array, beta: float, slopes: Array) -> float:
    """sum_j ln 2 cosh(beta f_j) over whole vectors. Also sets `slopes` to tanh(beta f_j)."""
    n_blocks, total = len(fields) // LANES, 0.0
    for first in range(0, n_blocks, BLOCKS_PER_LOG):
        sizes, product = splat(np.float32(0)), splat(np.float32(1))
        for block in range(first, min(first + BLOCKS_PER_LOG, n_blocks)):
            field = load(fields, block)
            size = magnitude(field)
            small = exp2(size * (-2 * LOG2_E * beta))
            slope = (small - 1.0) / (small + 1.0)
            store(slopes, block, where_less(field, 0.0, slope, slope * -1.0))
            sizes, product = sizes + size, fma(product, small, product)
        total += beta * lane_sum(sizes) + lane_sum(log2(product)) / LOG2_E
    return total


@kernel
def _log_cosh_sums(fields: Array, beta: float) -> Array:
    n_rows, _, n_spins = fields.shape
    row = np.zeros(-(-n_spins // LANES) * LANES, np.float32)
    slopes = np.empty_like(row)
    sums = np.full(n_rows, (n_spins - len(row)) * math.log(2))
    for r in range(n_rows):
        _copy(fields[r, 0], row)
        sums[r] += log_cosh_sum(row, beta, slopes)
    return sums


@kernel
def _log_ring_sums(fields: Array, tau: float, kink: float) -> Array:
    """The trace of the slices' transfer matrices, each scaled so that its larger weight is 1."""
    n_rows, n_slices, n_spins = fields.shape
    sums, lanes = np.zeros(n_rows), np.zeros(LANES)
    for r in range(n_rows):
        for first in range(0, n_spins, LANES):
            up_u = down_d = splat(1.0)
            up_d = down_u = sizes = splat(0.0)
            for m in range(n_slices):
                _copy(fields[r, m, first : first + LANES], lanes)
                field = load(lanes, 0) * tau
                sizes, small = sizes + magnitude(field), exp_negative(magnitude(field) * 2.0)
                up, down = where_less(field, 0.0, 1.0, small), where_less(field, 0.0, small, 1.0)
                up_u, down_u = fma(down_u, kink, up_u) * up, fma(up_u, kink, down_u) * down
                up_d, down_d = fma(down_d, kink, up_d) * up, fma(up_d, kink, down_d) * down
            n_used = min(LANES, n_spins - first)
            store(lanes, 0, sizes)
            sums[r] += lanes[:n_used].sum()
            store(lanes, 0, up_u + down_d)
            for lane in range(n_used):
                sums[r] += math.log(lanes[lane])
    return sums


@kernel
def _draw_spins(fields: Array, beta: float, seeds: Array) -> Array:
    spins, generator = np.empty(fields.shape, np.int8), load_generator(seeds)
    n_blocks = -(-fields.shape[2] // LANES)
    row = np.zeros(n_blocks * LANES, np.float32)
    for r in range(len(fields)):
        _copy(fields[r, 0], row)
        for block in range(n_blocks):
            drawn, generator = heat_bath(load(row, block) * (2 * LOG2_E * beta), generator)
            store(row, block, drawn)
        _copy(row[: fields.shape[2]], spins[r, 0])
    return spins


@kernel
def _draw_rings(fields: Array, tau: float, kink: float, seeds: Array) -> Array:
    n_rows, n_slices, n_spins = fields.shape
    spins, generator = np.empty(fields.shape, np.int8), load_generator(seeds)
    local = np.zeros((n_slices, 1, LANES), np.float32)
    ring = np.zeros_like(local)
    sums, scale = np.empty((n_slices, 4, LANES), np.float32), np.float32(2 * LOG2_E * tau)
    zero, none = np.int64(0), splat(np.float32(0))
    for r in range(n_rows):
        for first in range(0, n_spins, LANES):
            n_used = min(LANES, n_spins - first)
            for m in range(n_slices):
                _copy(fields[r, m, first : first + n_used], local[m, 0])
            generator = redraw(ring, zero, local, zero, scale, none, kink, none, sums, generator)
            for m in range(n_slices):
                _copy(ring[m, 0, :n_used], spins[r, m, first:])
    return spins


@kernel
def log_sum_exp(terms: Array, shifts: Array) -> Array:
    """ln sum_k exp(terms[b, r, k] + shifts[b, k]), as a flat array over b and r."""
    (batch, per_row, n_terms), lanes = terms.shape, np.empty(LANES, np.float32)
    n_blocks, sums = -(-n_terms // LANES), np.empty(batch * per_row)
    row = np.zeros(n_blocks * LANES, np.float32)
    padded = row - np.float32(1e30)
    for r in range(len(sums)):
        if r % per_row == 0:
            _copy(shifts[r // per_row], padded)
        _copy(terms[r // per_row, r % per_row], row)
        largest, total = splat(np.float32(-np.inf)), splat(np.float32(0))
        for block in range(n_blocks):
            term = load(row, block) + load(padded, block)
            largest = where_less(largest, term, term, largest)
        store(lanes, 0, largest)
        top = lanes[0]
        for lane in range(LANES):
            top = max(top, lanes[lane])
        for block in range(n_blocks):
            total = total + exp2((load(row, block) + load(padded, block) - top) * LOG2_E)
        sums[r] = top + math.log(lane_sum(total))
    return sums
