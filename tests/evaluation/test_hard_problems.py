"""Narrow wells, many modes and glasses, where the truth is known all the same."""

import dimod
import networkx as nx
import numpy as np
import pytest
from dwave.samplers import (
    RotorModelAnnealingSampler,
    SteepestDescentSampler,
    TreeDecompositionSampler,
)
from scipy.optimize import brentq
from scipy.special import comb, logsumexp

import qbm
from qbm.evaluation import answers
from qbm.evaluation.audit import _Reference
from qbm.ising.bqm import from_bqm, read_spins, to_bqm
from qbm.samplers import DimodSampler, as_dimod
from tests import reference
from tests.trained import small, two_modes


def wishart(n_spins):
    """Its ground states are all spins up, and all down."""
    weights = np.random.default_rng(0).normal(size=(n_spins, 9 * n_spins // 10))
    weights -= weights.mean(axis=0)
    return dimod.BQM(np.triu(weights @ weights.T / n_spins, 1), "SPIN")


def test_a_planted_well_is_found_and_weighed():
    bqm = wishart(200)
    found = qbm.free_energy(bqm, 5.0, random_state=0)
    ground = bqm.energy([1] * 200)
    flipped = bqm.energies((1 - 2 * np.eye(200), range(200)))
    expected = ground - np.log(2 * np.prod(1 + np.exp(-5 * (flipped - ground)))) / 5
    assert found.converged and abs(found.value - expected) < 4 * found.stderr < 0.1


def test_a_known_state_serves_where_the_search_fails(monkeypatch):
    monkeypatch.setattr(answers, "deep_states", lambda path, _, __, rng: path.hot(8, rng)[0, :, 0])
    bqm = wishart(200).change_vartype("BINARY", inplace=False)
    at_most = bqm.energy([1] * 200) - np.log(2) / 5
    found = qbm.free_energy(bqm, 5.0, random_state=0, near=dict.fromkeys(range(200), 1))
    assert found.converged and found.value == pytest.approx(at_most, abs=0.05)
    with pytest.raises(qbm.InputError, match="near must have exactly the model's variables"):
        qbm.free_energy(bqm, near={0: 1})


def test_a_hundred_small_magnets_converge(rng):
    bqm, ups, expected = dimod.BQM("SPIN"), np.arange(9), 0.0
    for magnet, field in enumerate(rng.normal(0, 0.05, 100)):
        spins = range(8 * magnet, 8 * magnet + 8)
        bqm.add_linear_from((spin, field) for spin in spins)
        bqm.add_quadratic_from((i, j, -0.5) for i, j in nx.complete_graph(spins).edges)
        totals = 2 * ups - 8
        expected -= logsumexp((totals**2 - 8) / 4 - field * totals, b=comb(8, ups))
    assert qbm.free_energy(bqm).value == pytest.approx(expected)
    found = qbm.free_energy(bqm, sampler="sa", random_state=0)
    assert found.converged and abs(found.value - expected) < 4 * found.stderr < 16


def test_chains_grow_where_only_noise_is_left():
    problem = reference.random_problem(reference.GRAPHS["complete"])
    bqm = to_bqm(problem)
    found = qbm.free_energy(bqm, sampler="sa:n_reads=32", tolerance=0.0005, random_state=0)
    assert abs(found.value + reference.log_z(problem)) < 4 * found.stderr < 0.015


@pytest.mark.parametrize("guess", [0.05, 1.0, 8.0])
def test_the_global_temperature_is_solved_for_from_any_guess(guess, rng, force_sampling):
    glass = dimod.generators.ran_r(1, nx.grid_2d_graph(6, 6), seed=0)
    glass = glass.relabel_variables_as_integers(inplace=False)[0]

    def mean_energy(beta):
        answers = (TreeDecompositionSampler().sample(glass, beta=beta + d) for d in (-1e-4, 1e-4))
        warmer, colder = (answer.info["log_partition_function"] for answer in answers)
        return (warmer - colder) / 2e-4

    problem, _ = from_bqm(glass, 2.0)
    reads = TreeDecompositionSampler().sample(glass, beta=0.8, num_reads=4000, seed=0)
    truth = brentq(lambda beta: mean_energy(beta) - reads.record.energy.mean(), 0.1, 3)
    spins = read_spins(reads, glass.variables)[0]
    force_sampling()
    sampled = _Reference(problem, rng)
    ratio, _, _ = sampled.match(reference.statistics(problem, spins).mean(axis=0), guess)
    assert not sampled.exact and 2 * ratio == pytest.approx(truth, rel=0.04)


@pytest.mark.parametrize("name", ["sa", "neal"])
def test_a_population_gives_checked_draws_where_plain_anneals_freeze(name):
    problem = small("graph").machine_.problem
    bqm = to_bqm(problem)

    def deviation(sampler):
        answer = as_dimod(sampler).sample(bqm, num_reads=500, num_sweeps=6, seed=0)
        return reference.worst_deviation(problem, answer.record.sample)

    assert deviation(f"{name}:population=true") < 5 < deviation(name)


@pytest.mark.parametrize("optimiser", [SteepestDescentSampler, RotorModelAnnealingSampler])
def test_an_optimiser_may_propose(optimiser):
    rows, sampler = two_modes(12), DimodSampler(sampler=optimiser(), population=True, n_reads=8)
    model = qbm.RBM(4, sampler=sampler, n_updates=300, random_state=0).fit(rows)
    assert model.sample(4000).mean() == pytest.approx(rows.mean(), abs=0.04)
    assert optimiser.__name__ in model.statistics_


@pytest.mark.parametrize("name", ["sa", "neal"])
@pytest.mark.parametrize("given", [{"beta_range": (0.1, 0.4)}, {"beta_schedule": [0, 3, 0.4]}])
def test_an_annealer_follows_a_schedule(name, given):
    spin = dimod.BQM.from_ising({"a": -1.0}, {})
    reads = as_dimod(name).sample(spin, num_reads=4000, beta=2.0, seed=0, **given).record.sample
    assert reads.mean() == pytest.approx(np.tanh(0.4), abs=4 / np.sqrt(4000))


def test_a_schedule_that_ends_too_cold_only_proposes(tmp_path):
    rows, sampler = two_modes(12), qbm.samplers.Annealer(beta_range=np.array([0.1, 30]))
    qbm.RBM(4, sampler=sampler, n_updates=300, random_state=0).fit(rows).save(tmp_path / "m.qbm")
    model = qbm.load(tmp_path / "m.qbm")
    assert model.sampler == sampler
    assert model.sample(4000, sampler=sampler).mean() == pytest.approx(rows.mean(), abs=0.04)
    with pytest.raises(qbm.InputError, match="only one of start and beta_range"):
        qbm.samplers.resolve("sa:start=0.1,beta_range=[1,2]")
