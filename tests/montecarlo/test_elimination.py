"""Problems of small treewidth are exact, whatever their size."""

import dimod
import networkx as nx
import numpy as np
import pytest

import qbm
from qbm.montecarlo.elimination import TreeDecomposition
from tests import reference


@pytest.mark.parametrize("graph", ["ring", "complete"])
def test_a_batch_matches_enumeration(graph, rng):
    """The ring has a spin with no edge, and one coupling here is 0."""
    problem = reference.random_problem(reference.GRAPHS[graph], 4, 2, scale=1.0, beta=1.7)
    problem.couplings[0, 1] = 0
    solution, weights = TreeDecomposition(problem), np.array([0.1, 0.2, 0.3, 0.4])
    exact, n = np.array([reference.moments(problem, row) for row in range(4)]), problem.n_spins
    assert solution.log_z == pytest.approx([reference.log_z(problem, row) for row in range(4)])
    means, pairs = solution.moments(weights)
    assert means == pytest.approx(exact[:, :n])
    assert pairs == pytest.approx((weights[:, None] * exact[:, n:]).reshape(2, 2, -1).sum(axis=1))
    draws = solution.draw(4000, rng)
    assert reference.worst_deviation(problem, draws[3], row=3) < 4.5
    assert reference.worst_deviation(problem, draws[3], row=0) > 10


def test_a_long_cold_ring_is_exact():
    ring = dimod.BQM.from_ising({}, dict.fromkeys(nx.cycle_graph(301).edges, 1.0), offset=2.0)
    log_z = 301 * np.log(2 * np.cosh(3)) + np.log1p(-(np.tanh(3) ** 301))
    found = qbm.free_energy(ring, beta=3.0)
    assert found.method == "exact" and found.value == pytest.approx(2 - log_z / 3, abs=1e-6)
