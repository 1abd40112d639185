"""The kernel for wide layers, which small problems never reach."""

from dataclasses import replace

import numpy as np
import pytest

from qbm.evaluation.ais import forward_ais
from qbm.ising import LayeredGraph
from qbm.samplers import Annealer, Gibbs
from qbm.samplers.exact import exact_log_z, solve
from qbm.samplers.kernels import tables
from tests.reference import random_problem, statistics


@pytest.mark.parametrize("sizes", [(32, 20), (20, 70), (37, 20, 21), (0, 20, 33)])
def test_moments_match_enumeration_and_not_another_temperature(sizes, rng):
    problem = random_problem(LayeredGraph(sizes), batch=2, scale=0.15, beta=0.9)
    assert tables.suits(problem, 6001)
    spins = Annealer(n_reads=6001).draw(problem, rng).spins

    def worst(target, row):
        one = target.rows(np.array([row]))
        means, pairs = solve(one).moments(np.ones(1))
        exact = np.concatenate([means[0], pairs[0]])
        return np.max(
            abs(statistics(one, spins[row]).mean(axis=0) - exact) / np.sqrt((1 - exact**2) / 6001)
        )

    assert worst(problem, 0) < 4.6 and worst(problem, 1) < 4.6
    assert worst(replace(problem, beta=1.15), 1) > 6


@pytest.mark.parametrize("sizes", [(45, 20), (25, 20, 40)])
def test_importance_weights_give_ln_z(sizes, rng):
    problem = random_problem(LayeredGraph(sizes), scale=0.2)
    found, _ = forward_ais(problem, rng.normal(0, 0.3, problem.fields.shape), rng)
    assert abs(found.value - exact_log_z(problem)[0]) < 3.5 * found.stderr < 0.3
    assert abs(found.value - exact_log_z(replace(problem, beta=1.05))[0]) > 5 * found.stderr


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_scale_of_the_weights_does_not_matter(scale):
    unit, scaled = (
        random_problem(LayeredGraph((40, 20)), scale=0.2 * s, beta=1 / s) for s in (1, scale)
    )
    reads = [Annealer(n_sweeps=3).draw(p, np.random.default_rng(0)).spins for p in (unit, scaled)]
    assert (reads[0] != reads[1]).mean() < 0.002


def test_chains_start_where_they_are_told(rng):
    problem = random_problem(LayeredGraph((40, 40)), scale=0)
    problem = replace(problem, couplings=-30 * np.eye(40).reshape(1, -1))
    start = np.tile(rng.choice([-1, 1], (1, 100, 40)), 2)
    assert np.array_equal(Gibbs(n_reads=100).read(problem, {}, rng, start)[0].spins, start)
