"""With the exact sampler, every gradient equals finite differences of a brute-force loss."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

from qbm.data.rows import Rows
from qbm.ising import LayeredGraph, Problem, SparseGraph
from qbm.models.clamping import Clamp
from qbm.models.machine import Machine
from qbm.models.network import forward, random_layers, sigmoid
from qbm.montecarlo.enumeration import closed_form
from qbm.samplers import Exact, configure, resolve
from qbm.training.backpropagation import BackpropagationStage
from qbm.training.hybrid import SampledHybrid
from qbm.training.objectives import (
    Discriminative,
    Generative,
    QuantumLikelihood,
    each_class,
)
from tests import reference
from tests.reference import GRAPHS, all_spins, random_problem
from tests.trained import small, two_modes

ROWS = np.array([[1, -1, 1], [-1, -1, 1], [1, 1, -1], [1, -1, 1]], float)
MODELS = {
    "rbm": LayeredGraph((3, 2)),
    "dbm": LayeredGraph((3, 2, 2)),
    "three hidden layers": LayeredGraph((3, 2, 1, 2)),
    "general": GRAPHS["complete"],
    "sparse": GRAPHS["ring"],
    "fully visible": SparseGraph(3, [(0, 1), (2, 1), (0, 2)]),
}


def machine_on(graph, n_visible=3, gamma=0.0):
    return Machine(random_problem(graph, gamma=gamma), n_visible, np.zeros(graph.n_spins))


def log_marginals(problem, rows):
    spins, log_p = all_spins(problem.n_spins), np.log(reference.probabilities(problem))
    return np.array([logsumexp(log_p[(spins[:, : len(row)] == row).all(axis=1)]) for row in rows])


def likelihood_loss(problem, rows=ROWS):
    return -log_marginals(problem, rows).mean()


def bound_loss(problem):
    """Clamping removes the transverse field from the visible qubits."""
    spins, n = all_spins(problem.n_spins), problem.n_spins
    transverse = sum((reference.sigma_x(i, n) for i in range(3, n)), np.zeros((2**n, 2**n)))
    matrix = np.diag(reference.energies(problem)) - problem.gamma * transverse
    blocks = [np.flatnonzero((spins[:, :3] == row).all(axis=1)) for row in ROWS]
    clamped = [logsumexp(-np.linalg.eigvalsh(matrix[np.ix_(b, b)])) for b in blocks]
    return reference.log_z(problem) - np.mean(clamped)


def worst_error(gradient, loss, problem):
    errors = []
    for name in ("fields", "couplings"):
        values = getattr(problem, name)
        for step, found in zip(1e-5 * np.eye(values.size), getattr(gradient, name), strict=True):
            up, down = (loss(replace(problem, **{name: values + s * step})) for s in (1, -1))
            errors.append(abs((up - down) / 2e-5 - found))
    return max(errors)


@pytest.mark.parametrize("graph", MODELS)
def test_generative(graph, rng):
    machine = machine_on(MODELS[graph])
    gradient, _ = Generative(machine, Exact()).gradient(machine, ROWS, {}, rng)
    assert worst_error(gradient, likelihood_loss, machine.problem) < 1e-6
    assert worst_error(gradient, likelihood_loss, replace(machine.problem, beta=1.01)) > 1e-4


@pytest.mark.parametrize("graph", ["rbm", "sparse", "fully visible"])
def test_quantum_bound(graph, rng):
    machine = machine_on(MODELS[graph], gamma=0.8)
    gradient, _ = Generative(machine, Exact()).gradient(machine, ROWS, {}, rng)
    assert worst_error(gradient, bound_loss, machine.problem) < 1e-6
    assert bound_loss(machine.problem) > likelihood_loss(machine.problem)


@pytest.mark.parametrize("graph", ["rbm", "sparse", "fully visible"])
def test_quantum_likelihood(graph, rng):
    machine = machine_on(MODELS[graph], gamma=0.8)
    gradient, _ = QuantumLikelihood(learn_gamma=True).gradient(machine, ROWS, {}, rng)
    assert worst_error(gradient, likelihood_loss, machine.problem) < 1e-6
    assert worst_error(gradient, bound_loss, machine.problem) > 1e-2
    up, down = (likelihood_loss(replace(machine.problem, gamma=0.8 + d)) for d in (1e-5, -1e-5))
    assert gradient.gamma == pytest.approx((up - down) / 2e-5, abs=1e-6)


@pytest.mark.parametrize("weight", [0.0, 0.3])
def test_discriminative_and_hybrid(weight, rng):
    machine, one_hot, classes = machine_on(LayeredGraph((6, 2)), 6), 2 * np.eye(3) - 1, [0, 2, 1, 1]
    rows = np.hstack([ROWS, one_hot[classes]])

    def loss(problem):
        joint = [log_marginals(problem, [[*row, *label] for label in one_hot]) for row in ROWS]
        return -log_softmax(joint, axis=1)[range(4), classes].mean() + weight * likelihood_loss(
            problem, rows
        )

    generative = Generative(machine, Exact()) if weight else None
    gradient, _ = Discriminative(each_class(machine, 3), generative, weight).gradient(
        machine, rows, {}, rng
    )
    assert worst_error(gradient, loss, machine.problem) < 1e-6


def test_the_hybrid_on_any_graph_exactly_and_by_anneals(rng, force_sampling):
    machine = machine_on(GRAPHS["complete"])

    def loss(problem):
        return 1.3 * likelihood_loss(problem) - likelihood_loss(problem, ROWS[:, :2])

    exact, _ = SampledHybrid(machine, Exact(), 2, 0.3).gradient(machine, ROWS, {}, rng)
    assert worst_error(exact, loss, machine.problem) < 1e-6
    assert worst_error(exact, likelihood_loss, machine.problem) > 0.05
    force_sampling()
    objective = SampledHybrid(machine, resolve("gibbs:n_reads=20000"), 2, 0.3)
    sampled, _ = objective.gradient(machine, np.tile(ROWS, (5000, 1)), {}, rng)
    assert 0 < worst_error(sampled, loss, machine.problem) < 4 * np.sqrt(2.8 / 20000)
    assert worst_error(sampled, likelihood_loss, machine.problem) > 4 * np.sqrt(2.8 / 20000)


@pytest.mark.parametrize("kind", ["rbm", "dbm", "graph"])
def test_the_hybrid_by_anneals_on_a_trained_machine(kind, rng, force_sampling):
    """The inputs decide the mode, and a fifth of the labels are of the other one."""
    machine = small(kind).machine_
    rows = np.tile(2.0 * two_modes(machine.n_visible) - 1, (5, 1))
    wrong = rows.copy()
    wrong[::5, -2:] *= -1

    def gradient(visible):
        objective = SampledHybrid(machine, Exact(), machine.n_visible - 2, 0.3)
        return objective.gradient(machine, visible, {}, rng)[0].couplings

    exact = gradient(wrong)
    force_sampling()
    tolerance = 4 * np.sqrt(2.8 / 5000)
    assert 0 < abs(gradient(wrong) - exact).max() < tolerance < abs(gradient(rows) - exact).max()


@pytest.mark.parametrize("classic", [False, True])
def test_backpropagation(classic, rng):
    inputs, targets, layers = (
        (ROWS + 1) / 2,
        np.eye(2)[[0, 1, 1, 0]],
        random_layers([3, 4, 3, 2], rng),
    )
    stage = BackpropagationStage([], Rows(inputs), targets, 1, 0.1, 0.0, 0.0, classic, 0)

    def loss():
        sums = forward(layers, inputs)[-1]
        terms = (
            (sigmoid(sums) - targets) ** 2 / 2 if classic else -targets * log_softmax(sums, axis=1)
        )
        return terms.sum(axis=1).mean()

    for layer, gradients in zip(layers, stage.gradients(layers, inputs, targets), strict=True):
        for values, gradient in zip(layer, gradients, strict=True):
            for index in np.ndindex(values.shape):
                before = loss()
                values[index] += 1e-7
                assert (loss() - before) / 1e-7 == pytest.approx(gradient[index], abs=1e-6)
                values[index] -= 1e-7


@pytest.mark.parametrize(
    "sampler", ["sa", "sqa", reference.SecretTemperature(3.0, merge=True, shuffle=True)]
)
def test_both_sampled_phases_match_the_exact_gradient(sampler, rng):
    machine = machine_on(MODELS["dbm"], gamma=0.7 * (sampler == "sqa"))
    exact, _ = Generative(machine, Exact()).gradient(machine, ROWS, {}, rng)
    objective = Generative(
        machine, configure(resolve(sampler), n_reads=500, population=False), "sampler"
    )
    state, found = {}, []
    for name, (chosen, target) in objective.samplers().items():
        state |= {f"{name}/{key}": value for key, value in chosen.prepare_for(target, rng).items()}
    for _ in range(60):
        gradient, state = objective.gradient(machine, np.tile(ROWS, (4, 1)), state, rng)
        found.append(gradient.couplings)
    stderr = np.std(found, axis=0) / np.sqrt(len(found))
    assert (abs(np.mean(found, axis=0) - exact.couplings) < 4 * stderr + 0.003).all()
    colder = replace(machine, problem=replace(machine.problem, beta=1.5))
    wrong, _ = Generative(colder, Exact()).gradient(colder, ROWS, {}, rng)
    assert (abs(np.mean(found, axis=0) - wrong.couplings) > 5 * stderr + 0.003).any()


def test_links_between_hidden_units_count(rng):
    problem = Problem.single(LayeredGraph((1, 1, 1)), np.zeros(3), [1.0, 0.5])
    clamped = Clamp(problem.graph, np.array([0])).apply(problem, np.ones((1, 1, 1)))
    means = closed_form(clamped).moments(np.ones(1)).means
    assert means[0] == pytest.approx([-0.762, 0.352], abs=1e-3)
