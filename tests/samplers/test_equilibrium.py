"""Every sampler that claims equilibrium, against enumeration."""

from dataclasses import replace

import numpy as np
import pytest

from qbm.ising import LayeredGraph, Problem, SparseGraph
from qbm.kernels.sweeps import single
from qbm.samplers import Annealer, ContrastiveDivergence, Exact, Gibbs, resolve
from qbm.support.errors import InputError
from tests.reference import GRAPHS, moments, random_problem, worst_deviation
from tests.trained import small

EQUILIBRIUM = ["neal", "sa", "gibbs", "pt:burn_in=64", "sqa", "exact"]


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("name", EQUILIBRIUM)
def test_reads_match_enumeration_and_not_another_temperature(name, graph, rng):
    problem = random_problem(GRAPHS[graph], batch=4, groups=2, scale=0.6, beta=0.7)
    samples = resolve(name).with_reads(4001).draw(problem, rng)
    for row in range(4):
        assert worst_deviation(problem, samples.spins[row], row=row) < 4.2
        assert worst_deviation(replace(problem, beta=0.9), samples.spins[row], row=row) > 5


@pytest.mark.parametrize("graph", GRAPHS)
def test_the_kernel_for_single_chains_matches_enumeration(graph, rng):
    problem = random_problem(GRAPHS[graph], batch=2, groups=2, scale=0.6, beta=0.7)
    assert single.suits(problem, 1, 50)
    spins = np.hstack([Annealer(n_reads=1).draw(problem, rng).spins for _ in range(2500)])
    for row in range(2):
        assert worst_deviation(problem, spins[row], row=row) < 4.2
        assert worst_deviation(replace(problem, beta=1.0), spins[row], row=row) > 5


@pytest.mark.parametrize("name", ["sa", "sa:smooth=false", "gibbs", "pt"])
def test_smoothed_moments_are_unbiased(name, rng):
    problem = random_problem(GRAPHS["deep"], beta=1.3)
    means, pairs = resolve(name).with_reads(8000).read(problem, {}, rng)[0].moments(np.ones(1))
    measured = np.concatenate([means[0], pairs[0]])
    assert np.abs(measured - moments(problem)).max() < 4 / np.sqrt(8000)
    assert np.abs(measured - moments(replace(problem, beta=1.0))).max() > 4 / np.sqrt(8000)


@pytest.mark.parametrize("name", ["gibbs", "pt"])
def test_persistent_chains_follow_a_changing_problem(name, rng):
    sampler, state = resolve(name).with_reads(20000), {}
    problem = random_problem(GRAPHS["complete"], scale=0.4)
    for beta in [*np.linspace(0.1, 1, 10), *[1.0] * 10]:
        samples, state = sampler.read(replace(problem, beta=beta), state, rng)
    assert worst_deviation(problem, samples.spins[0]) < 4
    assert worst_deviation(replace(problem, beta=0.75), samples.spins[0]) > 5


def test_tempering_weighs_modes_that_trap_gibbs_chains(rng):
    graph = LayeredGraph((5, 5))
    problem = Problem.single(graph, np.full(10, 0.1), np.full(25, -1.5))
    trapped = np.ones((1, 2000, 10), np.int8)
    assert (
        worst_deviation(problem, Gibbs(n_reads=2000).read(problem, {}, rng, trapped)[0].spins[0])
        > 20
    )
    sampler = resolve("pt:n_reads=2000")
    samples, state = sampler.read(problem, {}, rng)
    assert worst_deviation(problem, samples.spins[0]) < 4
    for _ in range(60):
        _, state = sampler.read(problem, state, rng)
    assert np.ptp(state["rejections"]) < 0.25


@pytest.mark.parametrize("name", ["neal", "sa", "gibbs", "cd"])
@pytest.mark.parametrize("n_sweeps", [1, 10, 11])
def test_zero_weights_forget_the_start(name, n_sweeps, rng):
    problem = random_problem(GRAPHS["rbm"], scale=0.0)
    sampler = resolve(f"{name}:n_reads=1000,n_sweeps={n_sweeps}")
    samples, _ = sampler.read(problem, {}, rng, np.ones((1, 1000, 7), np.int8))
    assert np.abs(samples.spins.mean(axis=1)).max() < 4 / np.sqrt(1000)


def test_contrastive_divergence_starts_at_the_given_states(rng):
    problem = Problem.single(LayeredGraph((2, 2)), np.zeros(4), [-9, 0, 0, -9])
    initial = np.array([[[1, -1, 1, 1], [-1, 1, 1, 1]]], np.int8)
    samples, _ = ContrastiveDivergence().read(problem, {}, rng, initial)
    assert samples.spins[0].tolist() == [[1, -1, 1, -1], [-1, 1, -1, 1]]


@pytest.mark.parametrize("name", ["sa", "neal", "sqa", "pt:burn_in=16"])
def test_thread_count_does_not_change_the_reads(name):
    problem = random_problem(LayeredGraph((30, 20)), batch=2, gamma=0.3 * (name == "sqa"))
    sampler = resolve(name).with_reads(300)
    reads = [
        replace(sampler, n_threads=n).draw(problem, np.random.default_rng(5)).spins
        for n in (1, 2, 5)
    ]
    assert np.array_equal(reads[0], reads[1]) and np.array_equal(reads[0], reads[2])


@pytest.mark.parametrize("scale", [1e-3, 1e3])
@pytest.mark.parametrize("name", ["sa", "sqa", "pt"])
def test_tiny_and_huge_weights(name, scale, rng):
    problem = random_problem(GRAPHS["rbm"], scale=scale, beta=0.5 / scale)
    assert worst_deviation(problem, resolve(name).with_reads(3000).draw(problem, rng).spins[0]) < 4


def test_huge_weights_give_only_local_minima(rng):
    problem = random_problem(GRAPHS["complete"], scale=1e3)
    spins = Annealer(n_reads=5000).draw(problem, rng).spins
    assert (spins * problem.local_fields(spins) < 0).all()


@pytest.mark.parametrize("name", ["neal", "sa", "gibbs", "cd", "pt"])
def test_classical_samplers_refuse_a_transverse_field(name, rng):
    with pytest.raises(InputError, match="classical"):
        resolve(name).draw(random_problem(GRAPHS["rbm"], gamma=0.5), rng)


@pytest.mark.parametrize("name", ["neal", "sa", "sqa", "gibbs", "pt:burn_in=16"])
def test_starts_are_spins_of_any_type(name, rng):
    sampler, problem = resolve(name).with_reads(4), random_problem(GRAPHS["rbm"])
    reads = [
        sampler.read(problem, {}, np.random.default_rng(0), np.ones((1, 4, 7), kind))[0].spins
        for kind in (np.int8, float)
    ]
    assert np.array_equal(*reads)
    for starts in (np.zeros((1, 4, 7)), np.ones((1, 3, 7))):
        with pytest.raises(InputError, match="spins of -1 or 1, in the shape"):
            sampler.read(problem, {}, rng, starts)


def test_a_problem_that_does_not_fit_its_graph_is_refused(rng):
    graph = LayeredGraph((8, 8))
    with pytest.raises(InputError, match="do not fit a graph of 16 spins and 64 edges"):
        Problem.single(graph, np.zeros(16), np.zeros(10))
    with pytest.raises(InputError, match="NaN"):
        Problem.single(graph, np.full(16, np.nan), np.zeros(64))
    with pytest.raises(InputError, match="NaN"):
        Annealer().draw(replace(random_problem(graph), couplings=np.full((1, 64), np.nan)), rng)
    with pytest.raises(InputError, match="outside 0 to 2"):
        SparseGraph(3, [(0, 3)])


@pytest.mark.parametrize("kind", ["rbm", "dbm", "graph"])
def test_single_chains_keep_the_unequal_modes_of_a_trained_model(kind, rng):
    problem = small(kind).machine_.problem
    starts, sampler = Exact(n_reads=3000).draw(problem, rng).spins, Gibbs(n_reads=2, n_sweeps=50)
    assert single.suits(problem, 2, 50)

    def worst(target):
        reads = [sampler.read(target, {}, rng, two)[0].spins for two in np.split(starts, 1500, 1)]
        return worst_deviation(problem, np.hstack(reads)[0])

    assert worst(problem) < 4.2 < 7 < worst(replace(problem, beta=0.7))


def test_tiny_units_of_energy_work_up_to_the_limit_of_beta(rng):
    problem = random_problem(GRAPHS["rbm"], scale=0.6e-30, beta=1e30)
    problem = replace(problem, offset=np.zeros(1))
    assert worst_deviation(problem, Annealer(n_reads=4000).draw(problem, rng).spins[0]) < 4.2
    with pytest.raises(InputError, match="Rescale"):
        Annealer().draw(random_problem(GRAPHS["rbm"], scale=1e-42, beta=1e42), rng)
