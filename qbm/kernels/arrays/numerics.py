"""Random numbers and exponentials across lanes."""

import math

import numpy as np

from qbm.kernels.arrays.lanes import (
    LANES,
    Lanes,
    converted,
    fma,
    load,
    reinterpret,
    splat,
    store,
    where_less,
)
from qbm.support.compute import inlined
from qbm.support.state import Array

LOG2_E = 1 / math.log(2)
Generator = tuple[Lanes, Lanes, Lanes, Lanes]

# Interpolates 2^x at the Chebyshev points of [-1/2, 1/2]; highest power first.
_EXP2 = tuple(
    np.polynomial.Chebyshev.interpolate(np.exp2, 4, domain=[-0.5, 0.5])
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
)
_ROOT_HALF = 0x3F3504F3  # its bits
_EXP2_DOUBLE = tuple(math.log(2) ** k / math.factorial(k) for k in range(12, -1, -1))


@inlined
def load_generator(seeds: Array) -> Generator:
    return load(seeds, 0), load(seeds, 1), load(seeds, 2), load(seeds, 3)


@inlined
def store_generator(seeds: Array, generator: Generator) -> None:
    for k in range(4):
        store(seeds, k, generator[k])


@inlined
def uniform(generator: Generator) -> tuple[Lanes, Generator]:
    """Midpoints of 2^23 equal cells of (0, 1), by Blackman and Vigna's xoshiro128+."""
    a, b, c, d = generator
    in_one_to_two = reinterpret(((a + d) >> 9) | 0x3F800000)
    c, d = c ^ a, d ^ b
    return in_one_to_two - (1 - 2.0**-24), (a ^ d, b ^ c, c ^ (b << 9), (d << 11) | (d >> 21))


@inlined
def exp2(x: Lanes) -> Lanes:
    """2^x in single precision, to a relative 4e-6; x is held within +-40."""
    x = where_less(x, 40.0, x, 40.0)
    x = where_less(splat(np.float32(-40.0)), x, x, -40.0)
    # Adding 1.5 * 2^23 leaves round(x) in the lowest bits.
    rounded = x + 12582912.0
    rest = x - (rounded - 12582912.0)
    power = fma(
        fma(fma(fma(rest, _EXP2[0], _EXP2[1]), rest, _EXP2[2]), rest, _EXP2[3]), rest, _EXP2[4]
    )
    return reinterpret(reinterpret(power) + (reinterpret(rounded) << 23))


@inlined
def log2(x: Lanes) -> Lanes:
    """Of a positive x in single precision, as its exponent and a series in atanh."""
    bits = reinterpret(x) + (0x3F800000 - _ROOT_HALF)
    rest = reinterpret((bits & 0x7FFFFF) + _ROOT_HALF)  # from the root of 1/2 to that of 2
    s = (rest - 1.0) / (rest + 1.0)
    series = fma(fma(fma(s * s, 1 / 7, 1 / 5), s * s, 1 / 3), s * s, 1.0)
    return fma(s * series, 2 * LOG2_E, converted(bits >> 23, np.float32) - 127.0)


@inlined
def exp_negative(x: Lanes) -> Lanes:
    """e^-x for x >= 0 in double precision; x is held below 400."""
    x = where_less(x, 400.0, x, 400.0) * -LOG2_E
    rounded = x + 6755399441055744.0
    rest = x - (rounded - 6755399441055744.0)
    power = splat(0.0)
    for coefficient in _EXP2_DOUBLE:
        power = fma(power, rest, coefficient)
    return reinterpret(reinterpret(power) + (reinterpret(rounded) << 52))


@inlined
def heat_bath(log2_odds: Lanes, generator: Generator) -> tuple[Lanes, Generator]:
    """+1 with probability 1 / (1 + 2^log2_odds), else -1, without a division."""
    draw, generator = uniform(generator)
    return where_less(fma(draw, exp2(log2_odds), draw), 1.0, 1.0, -1.0), generator


@inlined
def draw_thresholds(thresholds: Array, generator: Generator) -> Generator:
    """Fill whole vectors with logistic numbers: log2 odds pass one with the heat bath's chance."""
    for k in range(len(thresholds) // LANES):
        draw, generator = uniform(generator)
        store(thresholds, k, log2((splat(np.float32(1)) - draw) / draw))
    return generator
