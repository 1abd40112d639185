"""The public core, against brute force."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp

import qbm
from qbm.core import CentredAdam, Clamp, EachChoice, Machine, Sampling, free_energy_and_grad
from qbm.ising import LayeredGraph, SparseGraph
from tests import reference, trained
from tests.reference import all_spins, random_problem

ROWS = np.array([[1, -1], [-0.5, 0.25], [1, 1]])
# The choices 4 and 5 touch held and free spins, and the held ones touch each other.
TANGLE = SparseGraph(6, [(0, 1), (2, 0), (1, 3), (2, 3), (4, 2), (3, 5), (0, 4), (5, 1)])


def brute_force(problem, held, values):
    free = [k for k in range(problem.n_spins) if k not in held]
    spins = np.empty((2 ** len(free), problem.n_spins))
    spins[:, held], spins[:, free] = values, all_spins(len(free))
    energies = (
        spins @ problem.fields[0] + spins[:, problem.graph.edges].prod(2) @ problem.couplings[0]
    )
    return -logsumexp(-problem.beta * (energies + problem.offset[0])) / problem.beta


def slopes(function, point):
    steps = 1e-5 * np.eye(point.size).reshape(-1, *point.shape)
    return np.array([(function(point + step) - function(point - step)) / 2e-5 for step in steps])


@pytest.mark.parametrize("off", [None, -1.0, 0.0])
@pytest.mark.parametrize("graph", [LayeredGraph((2, 1, 1, 2)), TANGLE], ids=["layers", "tangle"])
def test_values_and_every_gradient(graph, off, rng):
    problem = random_problem(graph, beta=1.5)
    clamp = Clamp(graph, [1, 0]) if off is None else EachChoice(graph, [1, 0], [4, 5], off)

    def energies(problem, rows):
        if off is None:
            return np.array([brute_force(problem, [1, 0], row) for row in rows])
        choices = [1, off], [off, 1]
        return np.array(
            [[brute_force(problem, [1, 0, 4, 5], [*r, *c]) for c in choices] for r in rows]
        )

    found = free_energy_and_grad(Machine(problem, 2, np.zeros(6)), clamp, ROWS * 0.9)
    weights = rng.normal(size=found.shape)
    assert found.value == pytest.approx(energies(problem, ROWS * 0.9))
    for name in ("fields", "couplings"):
        expected = slopes(
            lambda x, name=name: np.vdot(
                weights, energies(replace(problem, **{name: x}), ROWS * 0.9)
            ),
            getattr(problem, name),
        )
        assert getattr(found.grad(weights), name) == pytest.approx(expected, abs=1e-7)
        assert getattr(found.grad(), name) != pytest.approx(expected, abs=1e-2)
    by_rows = slopes(lambda rows: np.vdot(weights, energies(problem, rows)), ROWS * 0.9)
    assert found.grad_of_values(weights).ravel() == pytest.approx(by_rows, abs=1e-7)


@pytest.mark.parametrize(("sampler", "gamma"), [("sa", 0), ("neal", 0), ("gibbs", 0), ("sqa", 0.7)])
def test_sampled_values_and_gradients(sampler, gamma):
    machine = Machine(random_problem(LayeredGraph((2, 3, 3)), gamma=gamma), 2, np.zeros(8))
    clamp, sampling = machine.visible_clamp(), Sampling(sampler, 0)
    exact = free_energy_and_grad(machine, clamp, ROWS)
    runs = [free_energy_and_grad(machine, clamp, ROWS, sampler=sampling) for _ in range(40)]
    found = runs[0].estimate
    assert found.converged and sampler in found.method and 0 < found.stderr.max() < 0.2
    assert (abs(found.value - exact.value) < 4 * found.stderr + 0.01).all()
    gradients = np.array([run.grad().couplings for run in runs])
    allowed = 4.5 * gradients.std(axis=0) / np.sqrt(len(runs)) + 0.003
    assert (abs(gradients.mean(axis=0) - exact.grad().couplings) < allowed).all()
    warm = replace(machine, problem=replace(machine.problem, beta=0.7))
    wrong = free_energy_and_grad(warm, clamp, ROWS).grad().couplings
    assert (abs(gradients.mean(axis=0) - wrong) > allowed).any()


def test_rows_too_large_to_enumerate_are_checked_by_annealing(force_sampling):
    """Two modes of unequal weight, which the fields choose between."""
    force_sampling()
    graph = LayeredGraph((2, 5, 5))
    couplings = np.append(np.full(10, 0.2), np.full(25, -1.5))
    machine = Machine(qbm.ising.Problem.single(graph, np.zeros(12), couplings), 2, np.zeros(12))
    exact = free_energy_and_grad(machine, machine.visible_clamp(), ROWS).value

    def sampled(n_nodes):
        sampling = Sampling("sa", 0, n_nodes=n_nodes)
        return free_energy_and_grad(
            machine, machine.visible_clamp(), ROWS, sampler=sampling
        ).estimate

    with pytest.warns(UserWarning, match="did not converge"):
        coarse = sampled(2)
    for found in (coarse, sampled(20)):
        assert (abs(found.value - exact) < 4 * found.stderr).all()
    assert not coarse.converged and abs(coarse.value - exact).max() > 0.5


def test_a_population_gives_the_free_machine_of_unequal_modes(rng):
    model, rows = trained.small("rbm"), trained.two_modes(9)
    machine, sampling = model.machine_, Sampling("sa", 0)
    exact, found = free_energy_and_grad(machine), []
    for _ in range(150):
        batch = 2.0 * rows[rng.integers(len(rows), size=32)] - 1
        data = free_energy_and_grad(machine, machine.visible_clamp(), batch)
        found.append(
            (free := free_energy_and_grad(machine, sampler=sampling, near=data)).grad().fields
        )
    assert np.mean(found[20:], axis=0) == pytest.approx(exact.grad().fields, abs=0.05)
    assert abs(free.value - exact.value) < 4 * free.estimate.stderr


def test_a_loop_on_a_device_needs_no_order_and_keeps_its_limits():
    machine, state = Machine.random((4, 3), weight_scale=30, random_state=0), {}
    rows, sampling = (
        2.0 * qbm.data.bars_and_stripes(2) - 1,
        Sampling("virtual-qpu:size=3,budget=0.4", 0),
    )
    with pytest.raises(qbm.BudgetError), pytest.warns(UserWarning, match="are cut"):
        for step in range(100):
            data = free_energy_and_grad(machine, machine.visible_clamp(), rows)
            free = free_energy_and_grad(machine, sampler=sampling, near=data)
            gradient = np.float64(0.5) * (data.grad() - free.grad())
            machine, state = CentredAdam().step(machine, gradient, state, step)
            assert abs(machine.problem.couplings).max() <= sampling.limits.coupling < 10
    assert step > 2


def test_a_machine_becomes_the_estimator_of_its_distribution():
    problem = random_problem(TANGLE, beta=2.0)
    model = qbm.from_machine(Machine(problem, 6, np.zeros(6)))
    found = model.score_samples((all_spins(6) + 1) / 2)
    assert np.exp(found) == pytest.approx(reference.probabilities(problem))


def test_bad_input_names_its_cause():
    machine = Machine.random((2, 2, 2), random_state=0)
    clamp, used = machine.visible_clamp(), Sampling("sa")
    free_energy_and_grad(machine, sampler=used)
    for call, cause in [
        (lambda: Clamp(machine.graph, [0, 0]), "different spins"),
        (lambda: Clamp(machine.graph, [9]), "from 0 to 5"),
        (lambda: free_energy_and_grad(machine, clamp), "go together"),
        (lambda: free_energy_and_grad(machine, clamp, np.ones((2, 3))), "2 clamped spins"),
        (
            lambda: free_energy_and_grad(machine, clamp, 2 * np.zeros((1, 2), np.uint8) - 1),
            "-1 to 1",
        ),
        (lambda: free_energy_and_grad(machine, clamp, ROWS).grad([1, 2]), "shape"),
        (lambda: free_energy_and_grad(machine, clamp, ROWS, sampler=used), "another machine"),
        (lambda: free_energy_and_grad(machine, sampler="sa"), "Sampling"),
        (lambda: free_energy_and_grad(machine, clamp, ROWS, sampler="virtual-qpu"), "Sampling"),
        (lambda: free_energy_and_grad(machine, sampler="cd").grad(), "near="),
    ]:
        with pytest.raises(qbm.InputError, match=cause):
            call()
