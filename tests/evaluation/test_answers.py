"""Every sampled answer, forced, against enumeration of trained models with unequal modes."""

import copy
from dataclasses import replace

import dimod
import networkx as nx
import numpy as np
import pytest
from dwave.samplers import PathIntegralAnnealingSampler
from sklearn.exceptions import ConvergenceWarning

import qbm
from qbm.evaluation import answers, inference
from qbm.evaluation.population_annealing import PopulationAnnealing
from qbm.evaluation.search import quench
from qbm.ising import LayeredGraph
from qbm.ising.bqm import to_bqm
from qbm.montecarlo import IsingTarget
from qbm.montecarlo.enumeration import closed_form, closed_log_z
from qbm.montecarlo.paths import Path, PowerPath, path_to
from qbm.samplers import Annealer
from tests import reference, trained
from tests.reference import SecretTemperature, random_problem

pytestmark = pytest.mark.filterwarnings(
    "error:.*did not converge:sklearn.exceptions.ConvergenceWarning"
)


def fitted(kind, bare=False):
    """With `bare`, the same weights without their training population or the data's means."""
    model, rows = trained.large(kind)
    model = copy.copy(model)
    model._run = replace(model._run, cache={})
    if bare:
        bqm, n_visible = model.to_bqm(), rows.shape[1]
        own = {"gamma": 1.0} if kind == "qbm" else {}
        model = type(model).from_bqm(
            bqm, (10, 6) if kind == "dbm" else n_visible, random_state=0, **own
        )
    return model, rows


def chances(model, beta=1.0):
    problem = replace(model.machine_.problem, beta=beta)
    return (closed_form(problem).moments(np.ones(1)).means[0, : model.n_features_in_] + 1) / 2


def deviation(draws, truth):
    """The root mean square error of the units' means, in standard errors."""
    return np.sqrt(
        np.mean((draws.mean(axis=0) - truth) ** 2)
        / np.mean(truth * (1 - truth) / len(draws) + 1e-6)
    )


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("kind", trained.LARGE_KINDS)
def test_draws(kind, bare, force_sampling):
    model, _ = fitted(kind, bare)
    truth, warmer = chances(model), chances(model, 0.5)
    force_sampling()
    draws = model.sample(3000, random_state=0)
    assert deviation(draws, truth) < 3.5 and deviation(draws, warmer) > 5
    assert deviation(model.sample(1000, random_state=0, beta=0.5), warmer) < 3.5


@pytest.mark.parametrize("kind", ["images", "clusters", "square", "dbm", "graph"])
def test_a_short_anneal_fails_on_these_models(kind, rng):
    model, _ = fitted(kind)
    spins = Annealer(n_reads=3000).draw(model.machine_.problem, rng).spins[0]
    assert deviation(spins[:, : model.n_features_in_] > 0, chances(model)) > 5


@pytest.mark.parametrize("kind", trained.LARGE_KINDS)
def test_completions_and_conditional_draws(kind, force_sampling):
    model, rows = fitted(kind, bare=True)
    holed = np.where(np.arange(rows.shape[1]) < max(rows.shape[1] // 12, 1), rows[:12], np.nan)
    truth, free = model.complete(holed), np.isnan(holed[0])
    force_sampling()
    errors = np.abs(model.complete(holed) - truth).max(axis=1)
    assert 0 < errors.max() < 4 * 0.5 / np.sqrt(96) and np.median(errors) < 0.1
    assert kind == "cd" or np.abs(chances(model) - truth)[:, free].max() > 0.3
    draws = model.sample(1000, random_state=0, given=holed[3])
    assert (draws[:, ~free] == holed[3, ~free]).all() and deviation(draws, truth[3]) < 3.5
    imputed = np.array(model.complete(holed[:2], n_draws=300, random_state=0))
    assert deviation(imputed[:, 1], truth[1]) < 3.5


@pytest.mark.parametrize("gamma", [0.0, 0.5, 3.0])
def test_features_of_coupled_hidden_units(gamma, force_sampling):
    model, rows = fitted("graph")
    model = qbm.BoltzmannMachine.from_bqm(model.to_bqm(), 9, gamma=gamma, random_state=0)
    shares = np.linspace(0, 1, 30)[:, None]  # between two modes, the hidden units have a choice
    first, second = rows[0], rows[np.argmax((rows != rows[0]).sum(axis=1))]
    grey = (shares * first + (1 - shares) * second)[:, : model.n_features_in_]
    truth = model.transform(grey)
    force_sampling()
    assert 0 < np.abs(model.transform(grey) - truth).max() < 4 * 0.5 / np.sqrt(96)
    classical = qbm.BoltzmannMachine.from_bqm(model.to_bqm(), 9)
    assert np.abs(classical.transform(grey, "mean-field") - truth).max() > 0.21


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("kind", trained.LARGE_KINDS[:-1])
def test_likelihoods(kind, bare, force_sampling):
    model, rows = fitted(kind, bare)
    truth = model.log_likelihood(rows[:100], "exact")
    assert (truth.converged, truth.bound, truth.stderr) == (True, None, 0)
    force_sampling()
    found = model.log_likelihood(rows[:100], random_state=1)
    assert found.converged and "population annealing" in found.method
    assert found.bound == ("lower" if kind == "dbm" else None)
    assert abs(found.value - truth.value) < 3.5 * found.stderr + 0.1 * (kind == "dbm") < 0.35


def test_ais_that_misses_modes_says_so():
    model, rows = fitted("images", bare=True)
    truth = model.score(rows[:100])
    with pytest.warns(ConvergenceWarning, match="by AIS did not converge"):
        found = model.log_likelihood(rows[:100], "ais", n_steps=100)
    assert not found.converged and 1 < abs(found.value - truth) < 1.5 * found.stderr


def test_validation_of_a_model_trained_by_cd(force_sampling):
    model, rows = fitted("cd")
    truth = model.score(rows[:100])
    force_sampling()
    last = model.set_params(n_reports=1).fit(rows, validation=rows[:100]).history_.iloc[-1]
    assert abs(last["validation"] - truth) < 3 * last["validation_stderr"] < 1.5
    assert last["validation_method"] == "population annealing"


def test_without_jumps_a_missed_mode_is_caught_by_the_second_start(monkeypatch, rng):
    problem = fitted("images")[0].machine_.problem
    path, truth = path_to(IsingTarget(problem), may_collapse=False), closed_log_z(problem)[0]
    near = closed_form(problem).draw(64, rng)[0]
    monkeypatch.setattr(Path, "move", lambda self, states, *_: states)
    effort = replace(answers.PASSING, fixed=24)
    (found,) = answers.annealed_log_z(path, near, effort, rng)
    assert not found.converged and 2 < abs(found.value - truth) < 2 * found.stderr
    assert not answers.annealed_samples(path, near, effort, rng).agreed[0]


def test_the_user_is_told_how_far_apart_the_starts_are(force_sampling, monkeypatch):
    model, rows = fitted("square")
    force_sampling()
    monkeypatch.setattr(Path, "move", lambda self, states, *_: states)
    monkeypatch.setattr(PopulationAnnealing, "hold", lambda self, states, *_: states)
    monkeypatch.setattr(inference, "EACH_ROW", replace(answers.EACH_ROW, fixed=2))
    with pytest.warns(ConvergenceWarning, match=r"The draws did not converge.* by 0\.\d+ in"):
        model.sample(1000, n_sweeps=2)
    with pytest.warns(ConvergenceWarning, match="The answers for . of 9 rows"):
        model.complete(np.full((9, rows.shape[1]), np.nan))


@pytest.mark.parametrize("graph", [LayeredGraph((9, 2)), LayeredGraph((8, 3, 2))])
def test_the_narrow_path_follows_each_rows_own_marginal(graph, rng):
    problem = random_problem(graph, batch=2, scale=0.8, beta=0.7)
    path = path_to(IsingTarget(problem))
    assert isinstance(path, PowerPath)
    states, log_weights = path.advance(path.hot(6000, rng), np.linspace(0, 1, 40), rng)
    states = path.advance(states, np.ones(40), rng)[0]
    for row in range(2):
        weights = np.exp(log_weights[row] + path.base_log_z()[row] - reference.log_z(problem, row))
        assert abs(weights.mean() - 1) < 4 * weights.std() / np.sqrt(6000) < 0.05
        assert reference.worst_deviation(problem, states[row, :, 0], row=row) < 4
        assert reference.worst_deviation(replace(problem, beta=1), states[row, :, 0], row=row) > 5


CLASSICAL = [
    (kind, name) for kind in ("images", "cd", "square", "dbm", "graph") for name in (None, "gibbs")
]
OTHERS = [
    ("square", "neal"),
    ("dbm", "sqa"),
    ("graph", "pt"),
    ("qbm", None),
]


@pytest.mark.parametrize(("kind", "sampler"), CLASSICAL + OTHERS)
def test_free_energies(kind, sampler, force_sampling):
    problem = fitted(kind)[0].machine_.problem
    force_sampling()
    truth = -closed_log_z(problem)[0]
    found = qbm.free_energy(to_bqm(problem), 1.0, problem.gamma, sampler, random_state=0)
    assert found.converged
    assert abs(found.value - truth) < 3.5 * found.stderr < 3.5 * 0.01 * problem.n_spins


def test_a_small_transverse_field_does_not_hide_the_modes():
    problem = (
        qbm.RBM(sampler="sa", random_state=0).fit(qbm.data.load("modes").train).machine_.problem
    )
    found = qbm.free_energy(to_bqm(problem), gamma=0.01, random_state=0)
    # F falls by at most beta gamma^2 / 2 for each spin.
    assert abs(found.value + closed_log_z(problem)[0]) < 3 * found.stderr + 0.0032 < 1


def test_a_sampler_whose_sweeps_are_pinned_is_still_told_of_the_lowest_states(rng):
    problem = fitted("images")[0].machine_.problem
    target, exact = IsingTarget(problem), closed_form(problem)
    path = path_to(target, qbm.samplers.QuantumAnnealer().abilities.sweeper)

    def best(spins):
        return target.weigh(spins[0][:, None, target.retained]).log_p.max()

    assert best(quench(path, 256, rng)) > best(exact.draw(2000, rng)) - 0.01
    assert best(Annealer(n_reads=256).draw(problem, rng).spins) < best(exact.draw(2000, rng)) - 0.5


def test_a_foreign_quantum_sampler_gives_the_free_energy_too():
    problem, sampler = fitted("qbm")[0].machine_.problem, PathIntegralAnnealingSampler()
    found = qbm.free_energy(to_bqm(problem), 1.0, 1.0, sampler, 0, tolerance=0.05)
    assert abs(found.value + closed_log_z(problem)[0]) < 3.5 * found.stderr < 3.5 * 0.05 * 7


def test_reads_that_are_taken_as_they_come_have_an_error_that_covers_the_truth():
    problem = fitted("images")[0].machine_.problem
    with pytest.warns(ConvergenceWarning, match="integration by sa did not converge"):
        found = qbm.free_energy(to_bqm(problem), 1, 0, "sa:population=false,n_sweeps=2", 0, 0.001)
    assert (
        not found.converged and 1 < abs(found.value + closed_log_z(problem)[0]) < 2 * found.stderr
    )


@pytest.mark.parametrize("seed", range(6))
def test_two_starts_that_both_freeze_wrongly_do_not_confirm_each_other(seed, monkeypatch):
    """Each of 110 small ferromagnets picks its side while the field hardly counts."""

    def magnets(n):
        pairs = nx.disjoint_union_all([nx.complete_graph(5)] * n).edges
        return dimod.BQM.from_ising(dict.fromkeys(range(5 * n), 0.1), dict.fromkeys(pairs, -1))

    monkeypatch.setattr(answers, "MAX_SWEEPS", 800)
    truth = 110 * qbm.free_energy(magnets(1), 2, sampler="exact").value
    with pytest.warns(ConvergenceWarning):
        found = qbm.free_energy(magnets(110), 2, sampler="sa", random_state=seed)
    assert abs(found.value - truth) < 2 * found.stderr < 0.03 * abs(truth)


def test_free_energy_uses_the_samplers_settings():
    bqm = to_bqm(fitted("square")[0].machine_.problem)
    few, many = (
        qbm.free_energy(bqm, sampler=f"sa:{effort}", random_state=0, tolerance=1)
        for effort in ("n_reads=1,n_sweeps=200", "n_reads=2000,n_sweeps=200")
    )
    assert few.stderr > 3 * many.stderr


@pytest.mark.parametrize(
    "sampler",
    ["neal", "gibbs", "pt", "exact", SecretTemperature(2.0), "openjij:SASampler:population=true"],
)
def test_draws_by_a_sampler_of_ones_choice(sampler):
    model = trained.small("rbm")
    assert deviation(model.sample(600, 0, sampler=sampler), chances(model)) < 3.5


def test_a_samplers_own_draws_are_checked_and_a_device_can_draw():
    model, _ = fitted("clusters")
    with pytest.warns(ConvergenceWarning, match="The draws by sa did not converge"):
        model.sample(500, 0, sampler="sa:population=false")
    weak = qbm.RBM.from_bqm(to_bqm(random_problem(LayeredGraph((4, 3)), scale=0.3)), 4)
    device = qbm.samplers.Virtual(size=2)
    assert deviation(weak.sample(500, 0, sampler=device), chances(weak)) < 3.5
    assert device.account.qpu_calls > 0
    with pytest.raises(qbm.InputError, match="can only train"):
        weak.sample(sampler="cd")
