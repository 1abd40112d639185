"""The stated bounds on the kernels' approximations."""

import numba
import numpy as np
from scipy import stats

from qbm.kernels.arrays.lanes import LANES, load, store
from qbm.kernels.arrays.numerics import exp2, exp_negative, load_generator, log2, uniform


def applied(function, values):
    @numba.njit
    def run(array):
        for row in range(len(array)):
            store(array, row, function(load(array, row)))
        return array

    return run(values.reshape(-1, LANES).copy()).ravel()


def test_exponentials():
    x = np.linspace(-40, 40, 2**16, dtype=np.float32)
    np.testing.assert_allclose(applied(exp2, x), np.exp2(x.astype(float)), rtol=4e-6)
    x = np.linspace(0, 400, 2**16)
    np.testing.assert_allclose(applied(exp_negative, x), np.exp(-x), rtol=1e-13)


def test_the_logarithm():
    x = np.geomspace(1e-30, 1e30, 2**16, dtype=np.float32)
    np.testing.assert_allclose(applied(log2, x), np.log2(x.astype(float)), rtol=2e-7, atol=3e-7)


def test_the_generator_is_xoshiro128_plus_and_uniform(rng):
    @numba.njit
    def run(seeds, out):
        generator = load_generator(seeds)
        for row in range(len(out)):
            draw, generator = uniform(generator)
            store(out, row, draw)
        return out

    seeds = rng.integers(2**32, size=(4, LANES), dtype=np.uint32)
    draws = run(seeds, np.empty((2000, LANES), np.float32))
    s = seeds.copy()
    for row in draws[:50]:
        assert np.array_equal(row, (((s[0] + s[3]) >> 9) + 0.5) / 2**23)
        shifted = s[1] << 9
        s[2] ^= s[0]
        s[3] ^= s[1]
        s[1] ^= s[2]
        s[0] ^= s[3]
        s[2] ^= shifted
        s[3] = (s[3] << 11) | (s[3] >> 21)
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.001
