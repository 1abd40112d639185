"""Products by look-ups, which only large matrices reach."""

from unittest.mock import Mock

import numpy as np
import pytest

import qbm
from qbm.core import free_energy_and_grad
from qbm.ising import LayeredGraph
from qbm.kernels.arrays import squares
from tests.trained import clusters


@pytest.mark.parametrize("shape", [(128, 784, 50), (301, 33, 129), (64, 128, 128)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("signs_first", [True, False])
@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 2e-4), (np.float64, 1e-12)])
def test_a_product_with_signs_is_numpys(shape, order, signs_first, dtype, error, rng, monkeypatch):
    signs = np.array(rng.choice([-1, 1], shape[:2]), dtype, order=order)
    matrix = np.array(rng.normal(size=shape[1:]), dtype, order=order)
    left, right = (signs, matrix) if signs_first else (matrix.T, signs.T)
    truth = left.astype(float) @ right
    monkeypatch.setattr(squares, "_multiply", by_tables := Mock(wraps=squares._multiply))
    np.testing.assert_allclose(squares.matmul(left, right), truth, rtol=0, atol=error)
    by_tables.assert_called_once()


@pytest.mark.parametrize("value", [0.0, 0.999, -2.0, np.nan])
def test_one_value_that_is_no_sign_is_not_taken_for_one(value, rng):
    signs, matrix = np.ones((130, 100), np.float32), rng.normal(size=(100, 100))
    signs[-1, -1] = value
    np.testing.assert_allclose(squares.matmul(signs, matrix), signs @ matrix, atol=1e-4)


def test_nearly_a_sign_is_none_in_double_precision(rng):
    signs, matrix = np.ones((130, 100)), rng.normal(size=(100, 100))
    signs[-1, -1] -= 1e-9
    np.testing.assert_allclose(squares.matmul(signs, matrix), signs @ matrix, rtol=0, atol=1e-12)


@pytest.mark.parametrize("grey", [0, 1])
def test_weighted_pair_sums_of_a_deep_graph(grey, rng):
    graph, weights = LayeredGraph((150, 90, 140)), rng.random(100)
    spins = rng.choice([-1, 1], (1, 100, graph.n_spins)).astype(np.float32)
    spins[..., graph.colours[grey]] *= rng.random((100, len(graph.colours[grey])))
    truth = weights @ spins[0][:, graph.edges].prod(axis=2)
    np.testing.assert_allclose(graph.pair_sums(spins, spins, weights)[0], truth, atol=1e-4)


@pytest.mark.parametrize("n_terms", [64, 90, 784])
@pytest.mark.parametrize("kind", ["mixed", "equal"])  # equal terms reach the largest sum
def test_rough_products_keep_their_bound_in_every_column(n_terms, kind, rng):
    signs = rng.choice(np.float32([-1, 1]), (200, n_terms))
    signs[:2] = [[1], [-1]]
    matrix = rng.normal(size=(n_terms, 100)) if kind == "mixed" else np.ones((n_terms, 100))
    matrix *= np.append(0, np.logspace(-12, 12, 99))
    sizes, plain = np.abs(matrix).sum(axis=0), squares.matmul(signs, matrix, may_round=True)
    with squares.Fixed(matrix, is_rough=True):
        rough = squares.matmul(signs, matrix, may_round=True)
        np.testing.assert_array_equal(squares.matmul(signs, matrix), plain)
    assert (np.abs(rough - signs @ matrix) <= 1e-3 * sizes).all() and (rough != plain).any()
    assert (np.abs(plain - signs @ matrix) <= 1e-6 * sizes).all()


def test_only_the_fixed_matrix_is_remembered_and_only_meanwhile(rng):
    signs, (fixed, other) = np.ones((130, 100), np.float32), rng.normal(size=(2, 100, 100))
    with squares.Fixed(fixed):
        for matrix in (fixed, fixed.T, other, other):
            np.testing.assert_allclose(squares.matmul(signs, matrix), signs @ matrix, atol=1e-4)
            other += 1
    fixed += 1
    np.testing.assert_allclose(squares.matmul(signs, fixed), signs @ fixed, atol=1e-4)


def test_rounding_is_far_below_a_batchs_noise_on_a_trained_model():
    rows = clusters(300, [0.7, 0.25, 0.05])[0]
    machine = qbm.RBM(40, sampler="sa", n_updates=300, random_state=0).fit(rows).machine_

    def pairs(batch, dtype):
        values = 2 * batch.astype(dtype) - 1
        return free_energy_and_grad(machine, machine.visible_clamp(), values).grad().couplings

    exact = pairs(rows[:128], float)
    with squares.Fixed(machine.problem.couplings, is_rough=True):
        rough, of_other_rows = pairs(rows[:128], np.float32), pairs(rows[128:256], np.float32)
    stderr = 128**-0.5
    assert 1e-5 < abs(rough - exact).max() < 0.01 * stderr
    assert abs(of_other_rows - exact).max() > stderr
