"""The kernel for wide layers, which small problems never reach."""

from dataclasses import replace

import numpy as np
import pytest

import qbm
from qbm.evaluation.ais import forward_ais
from qbm.ising import LayeredGraph
from qbm.kernels.sweeps import tables
from qbm.montecarlo import IsingTarget
from qbm.montecarlo.enumeration import closed_form, closed_log_z
from qbm.montecarlo.paths import path_to
from qbm.samplers import Annealer, Gibbs
from tests.reference import random_problem, statistics
from tests.trained import clusters


@pytest.mark.parametrize("sizes", [(32, 20), (20, 70), (90, 14), (37, 20, 21), (0, 20, 33)])
def test_moments_match_enumeration_and_not_another_temperature(sizes, rng):
    problem = random_problem(LayeredGraph(sizes), batch=2, scale=0.15, beta=0.9)
    assert tables.suits(problem, 6001)
    spins = Annealer(n_reads=6001).draw(problem, rng).spins

    def worst(target, row):
        one = target.rows(np.array([row]))
        means, pairs = closed_form(one).moments(np.ones(1))
        exact = np.concatenate([means[0], pairs[0]])
        return np.max(
            abs(statistics(one, spins[row]).mean(axis=0) - exact) / np.sqrt((1 - exact**2) / 6001)
        )

    assert worst(problem, 0) < 4.6 and worst(problem, 1) < 4.6
    assert worst(replace(problem, beta=1.15), 1) > 6


@pytest.mark.parametrize("sizes", [(45, 20), (25, 20, 40)])
def test_importance_weights_give_ln_z(sizes, rng):
    problem = random_problem(LayeredGraph(sizes), scale=0.2)
    target = IsingTarget(problem, np.tanh(rng.normal(0, 0.3, problem.n_spins)))
    found, _ = forward_ais(path_to(target, may_collapse=False), rng)
    assert abs(found.value - closed_log_z(problem)[0]) < 3.5 * found.stderr < 0.3
    assert abs(found.value - closed_log_z(replace(problem, beta=1.05))[0]) > 5 * found.stderr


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


def rounded(problem, rng):
    """The couplings that the tables hold, as the sweeps of each layer see them."""
    squares, unit = tables._squares(problem, tables._plan(problem.graph, False), True, rng)
    (a, b), (n_a, n_b) = problem.graph.sizes, (-(-size // 32) for size in problem.graph.sizes)
    up = squares[: n_a * n_b].reshape(n_b, n_a, 32, 32).transpose(1, 2, 0, 3)
    down = squares[n_a * n_b : -1].reshape(n_a, n_b, 32, 32).transpose(0, 3, 1, 2)
    assert np.array_equal(up, down)
    return unit * up.reshape(32 * n_a, -1)[:a, :b].ravel().astype(float), squares.dtype


@pytest.mark.parametrize(("scale", "dtype"), [(0.02, np.int16), (0.2, np.int16), (1, np.float32)])
def test_couplings_are_rounded_only_within_the_stated_step(scale, dtype, rng):
    problem = random_problem(LayeredGraph((100, 70)), scale=scale)
    held, kind = rounded(problem, rng)
    assert kind == dtype and abs(held - problem.couplings).max() <= tables.COARSEST_STEP


def test_many_faint_couplings_beside_a_strong_one_keep_their_sum(rng):
    problem = random_problem(LayeredGraph((500, 200)))
    couplings = np.append(15, np.full(99_999, 1e-4))
    held, kind = rounded(replace(problem, couplings=couplings[None]), rng)
    assert kind == np.int16 and held[1:].mean() == pytest.approx(1e-4, rel=0.03)


def test_the_largest_fields_do_not_overflow(rng):
    problem = random_problem(LayeredGraph((128, 96)), scale=0)
    problem = replace(problem, couplings=np.full((1, 128 * 96), -0.24))
    start = np.ones((1, 64, 224), np.int8) * rng.choice([-1, 1], (1, 64, 1))
    assert rounded(problem, rng)[1] == np.int16
    assert np.array_equal(Gibbs(n_reads=64).read(problem, {}, rng, start)[0].spins, start)


@pytest.mark.parametrize("step", [tables.COARSEST_STEP, 0.0], ids=["integers", "floats"])
def test_sweeps_keep_the_unequal_modes_of_a_trained_model(step, rng, monkeypatch):
    monkeypatch.setattr(tables, "COARSEST_STEP", step)
    rows = clusters(70, [0.7, 0.25, 0.05], flip=0.1)[0]
    problem = qbm.RBM(20, sampler="sa", n_updates=300, random_state=0).fit(rows).machine_.problem
    assert rounded(problem, rng)[1] == (np.int16 if step else np.float32)
    exact = np.concatenate((solution := closed_form(problem)).moments(np.ones(1)), axis=None)

    def worst(target):
        sampler = Gibbs(n_reads=20_000, n_sweeps=10)
        spins = sampler.read(target, {}, rng, solution.draw(20_000, rng))[0].spins[0]
        errors = statistics(problem, spins).mean(axis=0) - exact
        return np.max(abs(errors) / np.sqrt((1.001 - exact**2) / 20_000))

    assert worst(problem) < 4.6 < 7 < worst(replace(problem, beta=0.93))
