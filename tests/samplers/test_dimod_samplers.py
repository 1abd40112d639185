"""Other people's samplers as ours, and ours as theirs."""

import unittest
from dataclasses import replace

import dimod
import dimod.testing
import neal
import numpy as np
import openjij
import pytest
from dwave import samplers as ocean

from qbm.ising import LayeredGraph
from qbm.ising.bqm import to_bqm
from qbm.samplers import DimodSampler, as_dimod, resolve
from qbm.support.errors import InputError, SamplerError
from tests import reference
from tests.reference import GRAPHS, SecretTemperature, random_problem, worst_deviation


class Repeating(SecretTemperature):
    def sample(self, bqm, num_reads=1, seed=None):
        return dimod.concatenate([super().sample(bqm, 1, seed)] * num_reads)


class OneRead(SecretTemperature):
    def sample(self, bqm, num_reads=1, seed=None):
        return super().sample(bqm, 1, seed)


class OneAtATime(SecretTemperature):
    parameters = {"seed": []}  # noqa: RUF012

    def sample(self, bqm, seed=None):
        return super().sample(bqm, 1, seed)


@pytest.mark.parametrize("beta", [0.05, 0.5, 3, 40])
def test_a_secret_temperature_is_found_and_undone(beta, rng):
    problem = random_problem(GRAPHS["rbm"], batch=2)
    sampler = DimodSampler(sampler=SecretTemperature(beta), n_reads=4000)
    state = sampler.prepare(problem, rng)
    assert state["beta"] == pytest.approx(beta, rel=0.1)
    for _ in range(3):
        samples, state = sampler.read(problem, state, rng)
    assert worst_deviation(problem, samples.spins[1], row=1) < 4
    blind = replace(sampler, beta=1.0, track=False).draw(problem, rng)
    assert worst_deviation(problem, blind.spins[1], row=1) > 5


def test_the_temperature_is_tracked_as_it_drifts(rng):
    device, problem = SecretTemperature(1.0), random_problem(GRAPHS["rbm"])
    sampler = DimodSampler(sampler=device, n_reads=200)
    state = sampler.prepare(problem, rng)
    for device._beta in [*np.linspace(1, 3, 40), *[3] * 30]:
        _, state = sampler.read(problem, state, rng)
    assert state["beta"] == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize(
    "sampler",
    [
        neal.SimulatedAnnealingSampler(),
        openjij.SASampler(),
        ocean.TreeDecompositionSampler(),
        dimod.ExactSolver(),
        dimod.TrackingComposite(neal.SimulatedAnnealingSampler()),
    ],
    ids=lambda sampler: type(sampler).__module__,
)
def test_bare_samplers_are_set_to_draw_boltzmann_samples(sampler, rng):
    problem = random_problem(GRAPHS["rbm"])
    spins = resolve(sampler).with_reads(3000).draw(problem, rng).spins[0]
    assert worst_deviation(problem, spins) < 4
    assert worst_deviation(replace(problem, beta=1.4), spins) > 5


@pytest.mark.parametrize(
    ("sampler", "reason"),
    [
        (ocean.SteepestDescentSampler(), "only local minima"),
        (ocean.RandomSampler(), "do not get warmer or colder"),
        (DimodSampler(sampler=neal.Neal(), set_schedule=False), "no temperature"),
        (DimodSampler(sampler=ocean.SteepestDescentSampler(), beta=1.0), "only local minima"),
        ("openjij:SQASampler:beta=2", "lowest of its Trotter slices"),
        (DimodSampler(sampler=Repeating(), beta=1.0), "all the same"),
        (ocean.RotorModelAnnealingSampler(), "rotors"),
    ],
)
def test_samplers_without_a_temperature_are_refused(sampler, reason, rng):
    with pytest.raises(InputError, match=reason):
        resolve(sampler).prepare(random_problem(GRAPHS["rbm"]), rng)


@pytest.mark.parametrize("quirk", ["merge", "shuffle"])
def test_merged_reads_and_shuffled_columns_change_nothing(quirk):
    problem = random_problem(LayeredGraph((8, 4)), batch=2, scale=1.0)
    plain, odd = (
        resolve(SecretTemperature(**quirks))
        .draw(problem, np.random.default_rng(1))
        .moments(np.ones(2))
        for quirks in ({}, {quirk: True})
    )
    np.testing.assert_allclose(odd.means, plain.means, atol=1e-9)
    np.testing.assert_allclose(odd.pairs, plain.pairs, atol=1e-9)


def test_a_failure_on_reading_the_result_names_the_sampler(rng):
    with pytest.raises(SamplerError, match="SecretTemperature failed: ZeroDivisionError"):
        resolve(SecretTemperature(fail_on=1)).prepare(random_problem(GRAPHS["rbm"]), rng)


@pytest.mark.parametrize("name", ["neal", "sa", "sqa", "gibbs", "cd", "pt", "exact"])
def test_exported_samplers_pass_dimods_suite(name):
    sampler = as_dimod(name)
    dimod.testing.assert_sampler_api(sampler)
    suite = dimod.testing.load_sampler_bqm_tests(sampler)(type("Suite", (unittest.TestCase,), {}))
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(suite).run(result)
    assert result.testsRun >= 32 and result.wasSuccessful(), result.errors + result.failures


@pytest.mark.parametrize("graph", ["wide", "deep", "complete", "ring"])
@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_exported_reads_follow_the_model_whatever_its_labels(graph, vartype):
    problem = random_problem(GRAPHS[graph], beta=0.8)
    labels = [f"v{i}" for i in range(problem.n_spins)]
    bqm = to_bqm(problem, labels).change_vartype(vartype)
    answer = as_dimod("sa").sample(bqm, num_reads=4000, num_sweeps=60, beta=0.8, seed=2**40)
    dimod.testing.assert_sampleset_energies(answer, bqm)
    spins = np.where(answer.samples(sorted_by=None)[:, labels] > 0, 1, -1)
    assert worst_deviation(problem, spins) < 4
    assert worst_deviation(replace(problem, beta=1.1), spins) > 5


def test_exported_sqa_takes_gamma_and_returns_slices():
    problem = random_problem(GRAPHS["ring"], gamma=1.0)
    answer = as_dimod("sqa").sample(
        to_bqm(problem), num_reads=3000, gamma=1.0, num_slices=20, seed=0
    )
    assert answer.record.slices.shape == (3000, 20, 6)
    assert reference.worst_deviation(problem, answer.samples(sorted_by=None)[:, range(6)]) < 4


@pytest.mark.parametrize("keyword", ["label", "num_sweep"])
def test_exported_samplers_ignore_an_unknown_keyword_with_dimods_warning(keyword):
    bqm, sampler = dimod.generators.ran_r(1, 5, seed=0), as_dimod("sa")
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning, match=keyword):
        answer = sampler.sample(bqm, num_reads=7, seed=0, **{keyword: "x"})
    assert answer == sampler.sample(bqm, num_reads=7, seed=0)


def test_exported_samplers_refuse_bad_input():
    bqm = dimod.BQM({"a": 1.0}, {}, 0, "SPIN")
    with pytest.raises(InputError, match="classical"):
        as_dimod("sa").sample(bqm, gamma=1.0)
    with pytest.raises(InputError, match="NaN"):
        as_dimod("sa").sample(dimod.BQM({"a": np.nan}, {}, 0, "SPIN"))


def test_too_few_reads_are_an_error_unless_none_could_be_asked_for(rng):
    problem = random_problem(LayeredGraph((40, 2)))
    with pytest.raises(SamplerError, match="OneRead returned 1 of the"):
        DimodSampler(sampler=OneRead(), beta=1.0).draw(problem, rng)
    assert resolve(OneAtATime()).draw(problem, rng).counts.sum() == 64


def test_a_number_of_sweeps_alone_keeps_our_schedule(rng):
    tracker = dimod.TrackingComposite(neal.Neal())
    DimodSampler(sampler=tracker, parameters={"num_sweeps": 100}).draw(
        random_problem(GRAPHS["rbm"]), rng
    )
    assert len(tracker.input["beta_schedule"]) == 100 and tracker.input["beta_schedule"][-1] == 1
    assert resolve("neal:SimulatedAnnealingSampler:num_sweeps=100").abilities.sweep


@pytest.mark.parametrize(
    ("sampler", "used"),
    [
        *((name, True) for name in ("neal", "sa", "sqa", "gibbs", "cd", "neal:Neal")),
        *((name, False) for name in ("exact", "openjij:SASampler", "virtual-qpu:size=2")),
    ],
)
def test_starting_states_are_used_or_refused(sampler, used):
    ferromagnet, exported = dimod.generators.ran_r(1, 12), as_dimod(sampler)
    ferromagnet.quadratic.update(dict.fromkeys(ferromagnet.quadratic, -3))
    all_up = np.ones((50, 12)), range(12)
    assert ("initial_states" in exported.parameters) == used
    if used:
        assert (
            exported.sample(ferromagnet, initial_states=all_up, seed=0).record.sample.mean() > 0.5
        )
    else:
        with pytest.raises(InputError, match="cannot start from given states"):
            exported.sample(ferromagnet, initial_states=all_up)
