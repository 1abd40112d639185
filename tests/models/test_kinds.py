"""Categorical and Gaussian units, and missing cells, against brute force."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

import qbm
from qbm.core import Sampling, free_energy_and_grad, with_draws
from qbm.models.conditioning import condition
from qbm.montecarlo.enumeration import closed_log_z
from qbm.montecarlo.ising_form import as_ising
from qbm.samplers import Exact
from qbm.training.objectives import Discriminative, Generative, each_class
from tests import reference
from tests.mixed import HOLED, WHOLE, log_z, random_machine, shares, trained, wards


def worst_error(gradient, loss, machine, rng):
    """Along random directions of the fields, the couplings and the logarithm of the noise."""
    errors = []
    for name in ("fields", "couplings", "noise") * 2:
        step = 1e-5 * rng.normal(size=np.shape(getattr(gradient, name)))

        def moved(step, name=name):
            if name == "noise":
                return replace(machine, noise=machine.noise * np.exp(step))
            change = {name: getattr(machine.problem, name) + step}
            return replace(machine, problem=replace(machine.problem, **change))

        rise = (loss(moved(step)) - loss(moved(-step))) / 2
        errors.append(abs(rise - getattr(gradient, name) @ step) / 1e-5)
    return max(errors)


@pytest.mark.parametrize("rows", [WHOLE, HOLED], ids=["whole", "holed"])
@pytest.mark.parametrize("hidden", [(2,), (2, 1, 1)])
def test_generative_values_and_gradients(hidden, rows, rng):
    machine = random_machine(hidden)

    def loss(machine):
        return log_z(machine) - np.mean([log_z(machine, row) for row in rows])

    clamped = free_energy_and_grad(machine, machine.visible_clamp(), rows)
    assert clamped.value == pytest.approx([-log_z(machine, row) for row in rows])
    assert free_energy_and_grad(machine).value == pytest.approx(-log_z(machine))
    gradient, _ = Generative(machine, Exact()).gradient(machine, rows, {}, rng)
    assert worst_error(gradient, loss, machine, rng) < 1e-6
    assert worst_error(gradient, loss, replace(machine, noise=1.02 * machine.noise), rng) > 1e-3


def test_hybrid_gradient(rng):
    machine, labels = random_machine((2,)), 2 * np.eye(2) - 1

    def loss(machine):
        joint = np.array([[log_z(machine, np.append(r[:6], c)) for c in labels] for r in WHOLE])
        chosen = (WHOLE[:, 6:] + 1) / 2
        return np.sum(chosen * (0.3 * (log_z(machine) - joint) - log_softmax(joint, axis=1))) / 2

    objective = Discriminative(each_class(machine, 2), Generative(machine, Exact()), 0.3)
    assert worst_error(objective.gradient(machine, WHOLE, {}, rng)[0], loss, machine, rng) < 1e-6


def test_binary_holes_are_summed_out(rng):
    problem = reference.random_problem(qbm.ising.LayeredGraph((3, 2, 1)))
    machine, rows = qbm.core.Machine(problem, 3, np.zeros(6)), np.array([[1, np.nan, -1]])
    spins = reference.all_spins(6)
    seen = (spins[:, 0] == 1) & (spins[:, 2] == -1)
    weights = reference.probabilities(problem)[seen]
    found = free_energy_and_grad(machine, machine.visible_clamp(), rows)
    assert found.value == pytest.approx(-np.log(weights.sum()) - reference.log_z(problem))
    assert found.grad().fields == pytest.approx(weights @ spins[seen] / weights.sum())


@pytest.mark.parametrize("kind", ["rbm", "dbm"])
def test_drawn_cells_give_the_gradient_of_the_seen_ones(kind, rng):
    model = trained(kind)
    machine, table = model.machine_, wards(128, seed=1)
    rows = 2.0 * model.encoding_.encode(table.mask(rng.random(table.shape) < 0.25)) - 1

    def gradient(values):
        found = free_energy_and_grad(machine, machine.visible_clamp(), values).grad()
        return np.concatenate([found.fields, found.couplings, found.noise])

    runs = np.array([gradient(with_draws(machine, rows, rng)) for _ in range(60)])
    allowed = 4.5 * runs.std(axis=0) / np.sqrt(len(runs)) + 0.01
    assert (abs(runs.mean(axis=0) - gradient(rows)) < allowed).all()
    assert (abs(gradient(np.nan_to_num(rows)) - gradient(rows)) > allowed).any()


@pytest.mark.parametrize("row", [None, HOLED[1]])
def test_the_ising_form_has_the_same_z(row):
    machine = random_machine((2, 1))
    (part,) = condition(machine, np.full((1, 8), np.nan) if row is None else row[None])
    parts = part.target.problem, part.target.neighbours, part.target.centre
    found = [closed_log_z(as_ising(*parts, penalty)[0]).item() for penalty in (None, 40.0, 0.5)]
    assert found[0] == pytest.approx(log_z(machine, row), abs=1e-3)
    assert found[1] == pytest.approx(log_z(machine, row)) != pytest.approx(found[2], abs=0.1)


def test_to_bqm_names_its_variables_and_keeps_the_discrete_distribution():
    model = trained("rbm")
    bqm = model.to_bqm("SPIN")
    assert list(bqm.variables) == ["ward=east", "ward=north", "ward=west", "smoker", *range(8, 16)]
    states = reference.all_spins(12)
    log_p = log_softmax(-bqm.energies((states, list(bqm.variables))))
    row = wards(1).assign(ward="north", smoker=True, **dict.fromkeys("abcd", np.nan))
    assert logsumexp(log_p[(states[:, :4] == [-1, 1, -1, 1]).all(axis=1)]) == pytest.approx(
        model.score(row), abs=1e-3
    )


@pytest.mark.parametrize(
    "sampler", ["sa", "neal", "population", "virtual-qpu:size=4,population=true"]
)
@pytest.mark.parametrize("kind", ["rbm", "dbm"])
def test_the_population_weighs_unequal_modes(kind, sampler, rng):
    model = trained(kind)
    machine, rows = model.machine_, 2.0 * model.encoding_.encode(wards(500)) - 1
    exact = free_energy_and_grad(machine).grad().fields

    def errors(sampler, machine=machine):
        sampling, runs = Sampling(sampler, 0), []
        for _ in range(80):
            data = free_energy_and_grad(
                machine, machine.visible_clamp(), rng.permutation(rows)[:64]
            )
            runs.append(free_energy_and_grad(machine, sampler=sampling, near=data).grad().fields)
        blocks = np.reshape(runs[16:], (8, 8, -1)).mean(axis=1)
        return abs(blocks.mean(axis=0) - exact) / (blocks.std(axis=0, ddof=1) / np.sqrt(8) + 1e-3)

    assert errors(sampler).max() < 6
    assert sampler != "sa" or errors("gibbs").max() > 12


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["rbm", "dbm"])
def test_sampled_answers_match_enumerated_ones(kind, force_sampling, rng):
    model, table = trained(kind), wards(12, seed=2)
    holed = table.mask(rng.random(table.shape) < 0.5)
    exact = shares(model.sample(40_000, 0)), model.log_likelihood(table), model.score_samples(holed)
    filled, features = model.complete(holed), model.transform(holed)
    assert exact[0] == pytest.approx(shares(wards(1000)), abs=0.03)
    force_sampling()
    assert (abs(shares(model.sample(2000, 0)) - exact[0]) < 5 * np.sqrt(exact[0] / 2000)).all()
    found = model.log_likelihood(holed, random_state=1)
    assert found.converged and "missing cells by population annealing" in found.method
    if kind == "rbm":  # a DBM's whole rows then get a bound
        assert abs(found.value - exact[2].mean()) < 4 * found.stderr < 0.5
        assert abs(found.value - exact[1].value) > 4 * found.stderr
    assert abs(model.complete(holed)[list("abcd")] - filled[list("abcd")]).max().max() < 1
    assert model.transform(holed) == pytest.approx(features, abs=0.15)


def test_a_colder_draw_follows_beta_times_the_energy():
    """Each mode's variance is over beta, and the largest mode gains."""
    model = trained("rbm")
    usual, cold = (model.sample(4000, 0, beta=beta) for beta in (1.0, 4.0))
    assert shares(cold)[0] > 0.9
    noise = model.machine_.noise[0] * model.encoding_.columns[0].facts["spread"]
    assert noise / 2 * 0.95 < cold.a[cold.b > -4].std() < usual.a[usual.b > -4].std() * 0.75
