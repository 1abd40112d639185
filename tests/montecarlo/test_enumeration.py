import numpy as np
import pytest

from qbm.ising import LayeredGraph, Problem, SparseGraph
from qbm.montecarlo import IsingTarget
from qbm.montecarlo.enumeration import closed_form, closed_log_z
from qbm.samplers import Exact
from qbm.support.errors import InputError
from tests import reference
from tests.reference import GRAPHS, random_problem

MORE = GRAPHS | {"large": LayeredGraph((7, 7)), "uncoupled": SparseGraph(3, [])}


@pytest.mark.parametrize(
    ("graph", "gamma"),
    [(graph, 0.0) for graph in MORE] + [(graph, 0.8) for graph in ("deep", "ring", "uncoupled")],
)
def test_moments_and_log_z(graph, gamma, rng):
    problem = random_problem(MORE[graph], batch=4, groups=2, beta=1.4, gamma=gamma)
    weights, n = rng.normal(size=4), problem.n_spins
    means, pairs = closed_form(problem).moments(weights)
    exact = np.array([reference.moments(problem, row) for row in range(4)])
    np.testing.assert_allclose(means, exact[:, :n], atol=1e-11)
    summed = (weights[:, None] * exact[:, n:]).reshape(2, 2, problem.graph.n_edges).sum(axis=1)
    np.testing.assert_allclose(pairs, summed, atol=1e-11)
    np.testing.assert_allclose(
        closed_log_z(problem), [reference.log_z(problem, r) for r in range(4)]
    )


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_extreme_weights(scale):
    problem = random_problem(MORE["large"], scale=scale)
    assert closed_log_z(problem)[0] == pytest.approx(reference.log_z(problem), rel=1e-12)


def test_thousands_of_summed_spins_do_not_overflow():
    graph = LayeredGraph((3000, 2))
    problem = Problem.single(graph, np.zeros(3002), np.zeros(6000))
    assert closed_log_z(problem)[0] == pytest.approx(3002 * np.log(2))


def test_mean_field_is_a_close_lower_bound_for_weak_couplings():
    problem = random_problem(GRAPHS["complete"], batch=3, scale=0.1)
    gap = closed_log_z(problem) - IsingTarget(problem).mean_field_log_z()
    assert ((gap > 0) & (gap < 0.2)).all()


@pytest.mark.parametrize(("sizes", "gamma", "limit"), [((25, 30), 0, "24"), ((7, 6), 1, "12")])
def test_large_problems_are_refused(sizes, gamma, limit, rng):
    with pytest.raises(InputError, match=f"too large for 'exact'.*limit is {limit}"):
        Exact().prepare(random_problem(LayeredGraph(sizes), gamma=gamma), rng)
