"""Exact sums over m enumerated spins, with the other, mutually uncoupled spins summed out.

A state s of the enumerated spins has the weight

    exp(-sum_a s_a (h_a + phi_a / 2)) x prod_b 2 cosh(h_b + phi_b),   phi = s @ couplings.

Bit a of a state's index is spin a. The lowest LANE_BITS bits run across lanes. All arguments
are already multiplied by beta: `fields` (batch, n), and `couplings` (groups, m, n) from the
enumerated spins, which come first, to all spins. m is at least LANE_BITS.
"""

import math

import numpy as np

from qbm.kernels.arrays.lanes import (
    LANES,
    Lanes,
    fma,
    lane_sum,
    load,
    magnitude,
    splat,
    store,
    where_less,
)
from qbm.kernels.arrays.numerics import exp_negative
from qbm.support.compute import inlined, kernel
from qbm.support.state import Array
from qbm.support.threads import Watch, must_stop

LANE_BITS = LANES.bit_length() - 1
_LANE_SPINS = 2.0 * (np.arange(LANES) >> np.arange(LANE_BITS)[:, None] & 1) - 1
# The product of this many factors in [1, 2] is far inside the range of `exp_negative`.
_FACTORS_PER_LOG = 256


@inlined
def _lane_fields(couplings: Array, low: Array) -> None:
    for i in range(couplings.shape[1]):
        total = splat(0.0)
        for a in range(LANE_BITS):
            total = fma(load(_LANE_SPINS, a), couplings[a, i], total)
        store(low, i, total)


@inlined
def _high_spin(block: int, a: int) -> float:
    return 2.0 * (block >> (a - LANE_BITS) & 1) - 1


@inlined
def _block_fields(couplings: Array, fields: Array, block: int, high: Array) -> None:
    for i in range(len(fields)):
        high[i] = fields[i]
    for a in range(LANE_BITS, len(couplings)):
        spin = _high_spin(block, a)
        for i in range(len(fields)):
            high[i] += spin * couplings[a, i]


@inlined
def _enumerated_spin(block: int, a: int) -> Lanes:
    return load(_LANE_SPINS, a) if a < LANE_BITS else splat(_high_spin(block, a))


@kernel
def weigh_states(fields: Array, couplings: Array, probabilities: Array, watch: Watch) -> Array:
    """ln Z (batch,). Fills `probabilities` (batch, 2^m); a single row serves as scratch."""
    batch, n_spins = fields.shape
    m, per_group = couplings.shape[1], batch // len(couplings)
    log_z, exponents = np.empty(batch), np.empty(probabilities.shape[1])
    low, high = np.empty((n_spins, LANES)), np.empty(n_spins)
    lanes = np.empty(LANES)
    n_blocks = len(exponents) // LANES
    for row in range(batch):
        group, weights = couplings[row // per_group], probabilities[row % len(probabilities)]
        if row % per_group == 0:
            _lane_fields(group, low)
        largest = splat(-np.inf)
        for block in range(n_blocks):
            if must_stop(watch):
                return log_z
            _block_fields(group, fields[row], block, high)
            exponent, product = splat(0.0), splat(1.0)
            for a in range(m):
                field = (load(low, a) + (high[a] + fields[row, a])) * -0.5
                exponent = fma(_enumerated_spin(block, a), field, exponent)
            for b in range(m, n_spins):
                size = magnitude(load(low, b) + high[b])
                exponent = exponent + size
                product = fma(product, exp_negative(size * 2.0), product)
                if (b - m + 1) % _FACTORS_PER_LOG == 0:
                    store(lanes, 0, product)
                    for lane in range(LANES):
                        lanes[lane] = math.log(lanes[lane])
                    exponent, product = exponent + load(lanes, 0), splat(1.0)
            store(exponents, block, exponent)
            store(weights, block, product)
            largest = where_less(largest, exponent, exponent, largest)
        store(lanes, 0, largest)
        shift, total = lanes[0], splat(0.0)
        for lane in range(LANES):
            shift = max(shift, lanes[lane])
        for block in range(n_blocks):
            weight = load(weights, block) * exp_negative(splat(shift) - load(exponents, block))
            store(weights, block, weight)
            total = total + weight
        norm = lane_sum(total)
        log_z[row] = shift + math.log(norm)
        for block in range(n_blocks):
            store(weights, block, load(weights, block) * (1 / norm))
    return log_z


@kernel
def sum_moments(
    fields: Array, couplings: Array, probabilities: Array, row_weights: Array, watch: Watch
) -> tuple[Array, Array]:
    """<s_i> (batch, n), and <s_a s_i> (groups, m, n) summed over rows with `row_weights`."""
    batch, n_spins = fields.shape
    m, per_group = couplings.shape[1], batch // len(couplings)
    means, pairs = np.empty((batch, n_spins)), np.zeros(couplings.shape)
    low, sums = np.empty((n_spins, LANES)), np.empty((n_spins, LANES))
    high, block_sums = np.empty(n_spins), np.empty(n_spins)
    for row in range(batch):
        group, group_pairs = couplings[row // per_group], pairs[row // per_group]
        if row % per_group == 0:
            _lane_fields(group, low)
        for i in range(n_spins):
            store(sums, i, splat(0.0))
        for block in range(probabilities.shape[1] // LANES):
            if must_stop(watch):
                return means, pairs
            probability = load(probabilities[row], block)
            if lane_sum(probability) < 1e-22:  # 2^24 of these are below double precision
                continue
            _block_fields(group, fields[row], block, high)
            for i in range(n_spins):
                if i < m:
                    term = _enumerated_spin(block, i) * probability
                else:
                    field = load(low, i) + high[i]
                    decay = exp_negative(magnitude(field) * 2.0)
                    term = probability * (decay - 1.0) / (decay + 1.0)
                    term = where_less(field, 0.0, term * -1.0, term)
                store(sums, i, load(sums, i) + term)
                block_sums[i] = lane_sum(term)
            for a in range(LANE_BITS, m):
                weight = row_weights[row] * _high_spin(block, a)
                for i in range(n_spins):
                    group_pairs[a, i] += weight * block_sums[i]
        for i in range(n_spins):
            means[row, i] = lane_sum(load(sums, i))
            for a in range(LANE_BITS):
                group_pairs[a, i] += row_weights[row] * lane_sum(
                    load(sums, i) * load(_LANE_SPINS, a)
                )
    return means, pairs
