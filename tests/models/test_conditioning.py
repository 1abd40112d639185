"""Every family of machine under every clamp: values and gradients against brute force."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import dimod
import networkx as nx
import numpy as np
import pytest
from scipy.integrate import quad

import qbm
from qbm.core import Clamp, EachChoice, Machine, Sampling, free_energy_and_grad
from qbm.ising import LayeredGraph, SparseGraph
from tests import mixed, reference
from tests.oracle import BIT, LIMIT, REAL, Oracle, deviation

FAMILIES = ("layered", "graph", "quantum", "mixed")
MIXED = (REAL, 3, BIT, REAL, 2)
# Held spins touch each other, free ones form a triangle, and the choices 2 and 3 are apart.
TANGLE = SparseGraph(
    7, [(0, 1), (1, 2), (3, 0), (0, 4), (1, 5), (2, 5), (3, 6), (2, 4), (4, 5), (5, 6), (4, 6)]
)
BITS = np.array([[1.0, -1, -1, 1, 1], [-1, -1, 1, -1, -1], [1, 1, 1, 1, -1]])
CELLS = np.column_stack([mixed.WHOLE[[0, 1, 0]], [1, -1, -1]])
HELD = {
    "visible": ([0, 1, 2, 3], [*range(8)]),
    "partial": ([3, 0], [4, 0, 1, 2, 3]),
    "hidden": ([0, 1, 2, 3, 4], [*range(9)]),
    "choices": ([1, 0], [*range(6)]),
}
N_READS = 2000


@dataclass(frozen=True)
class Case:
    family: str
    held: str
    holed: bool
    beta: float = 1.0

    def __str__(self):
        return f"{self.family}-{self.held}-{'holed' if self.holed else 'whole'}-{self.beta}"

    @property
    def is_mixed(self):
        return self.family == "mixed"

    @cached_property
    def machine(self):
        if self.is_mixed:
            machine = mixed.random_machine((2, 2))
        else:
            graph = TANGLE if self.family == "graph" else LayeredGraph((4, 2, 1))
            problem = reference.random_problem(graph, gamma=0.8 * (self.family == "quantum"))
            machine = Machine(problem, 4, np.zeros(graph.n_spins))
        return replace(machine, problem=replace(machine.problem, beta=self.beta))

    @cached_property
    def oracle(self):
        return Oracle.of(self.machine, MIXED * self.is_mixed)

    @property
    def units(self):
        return HELD[self.held][self.is_mixed] if self.held in HELD else []

    @property
    def choices(self):
        return ([6, 7] if self.is_mixed else [2, 3]) if self.held == "choices" else []

    @property
    def free(self):
        return np.setdiff1d(range(len(self.oracle.fields)), self.units + self.choices)

    @cached_property
    def values(self):
        """With holes, the rows miss different cells, and the last one none."""
        rows = (CELLS if self.is_mixed else BITS).copy()
        if self.holed:
            rows[0, [0, 4] if self.is_mixed else [0]] = np.nan
            rows[1, [1, 2, 3, 5] if self.is_mixed else [1, 3]] = np.nan
        return rows[: 3 if self.units else 1, self.units]

    @property
    def shape(self):
        return (3, 2) if self.choices else (3,) if self.units else ()

    @property
    def weights(self):
        return np.random.default_rng(0).normal(size=self.shape)

    def solve(self, sampler="exact"):
        graph = self.machine.graph
        if not self.units:
            return free_energy_and_grad(self.machine, sampler=sampler)
        if self.choices:
            clamp = EachChoice(graph, self.units, self.choices)
        else:
            clamp = Clamp(graph, self.units)
        return free_energy_and_grad(self.machine, clamp, self.values, sampler=sampler)

    def sampling(self, **options):
        name = "sqa" if self.family == "quantum" else "sa"
        return Sampling(f"{name}:n_reads={N_READS},n_sweeps=50", random_state=0, **options)

    def posteriors(self, oracle, values):
        """One for each row, and within it for each choice."""
        for row, on in itertools.product(values, self.choices or [None]):
            held = np.full(len(oracle.fields), np.nan)
            held[self.units + self.choices] = [*row, *(2 * (k == on) - 1 for k in self.choices)]
            yield oracle.given(held, measured=False)

    def free_energies(self, oracle, values):
        log_z = [posterior.log_z for posterior in self.posteriors(oracle, values)]
        return -np.reshape(log_z, self.shape) / oracle.beta

    def truth(self, oracle):
        """The mean and the variance of one draw, for the free spins and for each gradient."""
        each = []
        for posterior in self.posteriors(oracle, self.values):
            spins = posterior.spins
            slopes = oracle.local_fields(spins) + oracle.is_real * spins
            statistics = {
                "means": spins[:, self.free],
                "fields": spins,
                "couplings": oracle.products(spins),
                "noise": (1 - spins * slopes)[:, oracle.is_real],
                "values": (slopes / oracle.scales)[:, self.units],
            }
            each.append({k: posterior.mean_and_variance(s) for k, s in statistics.items()})
        truth, weights = {}, np.reshape([self.weights, self.weights**2], (2, -1, 1))
        for name in each[0]:
            both = np.stack([row[name] for row in each], axis=1)
            if name == "means":
                truth[name] = both.reshape(2, *self.shape, -1)
            elif name != "values":
                truth[name] = (weights * both).sum(axis=1)
            elif self.units:
                by_row = (weights * both).reshape(2, 3, -1, len(self.units)).sum(axis=2)
                truth[name] = by_row * ~np.isnan(self.values)
        return truth

    def answer(self, found, name):
        if name == "means":
            return found.means
        if name == "values":
            return found.grad_of_values(self.weights)
        gradient = getattr(found.grad(self.weights), name)
        return np.broadcast_to(gradient, self.oracle.noise.shape) if name == "noise" else gradient


CASES = [
    Case(family, held, holed, beta)
    for family in FAMILIES
    for held in (*HELD, "none")
    for holed in ([False, True] if held in HELD else [False])
    for beta in (1.0, 0.7)
]


def crossed(cases=CASES):
    return pytest.mark.parametrize(
        ("case", "sampled"),
        [
            pytest.param(case, sampled, id=f"{case}-{'sampled' if sampled else 'exact'}")
            for case in cases
            for sampled in (False, True)
        ],
    )


@pytest.fixture
def found(case, sampled, force_sampling):
    if sampled:
        force_sampling()
    return lambda: case.solve(case.sampling() if sampled else "exact")


def errors(case, found, sampled, names):
    """Against the truth, and against the same machine four times as hot."""
    answers, n_draws = {k: case.answer(found, k) for k in names}, N_READS if sampled else np.inf
    truths = case.truth(case.oracle), case.truth(replace(case.oracle, beta=case.beta / 4))
    return [max(deviation(answers[k], *truth[k], n_draws) for k in names) for truth in truths]


# The oracle itself.


@pytest.mark.parametrize("row", [np.full(8, np.nan), *mixed.WHOLE, *mixed.HOLED])
def test_the_oracle_agrees_with_a_grid(row):
    machine = mixed.random_machine((2, 1))
    assert Oracle.of(machine, MIXED).given(row).log_z == pytest.approx(mixed.log_z(machine, row))


def test_the_oracle_integrates_a_gaussian_over_its_value():
    oracle, rest = Case("mixed", "none", False, 0.7).oracle, mixed.WHOLE[0, 1:]
    z, _ = quad(lambda x: np.exp(oracle.given([x, *rest]).log_z), -15, 15)
    assert oracle.given([np.nan, *rest]).log_z == pytest.approx(np.log(z))


def test_the_oracle_agrees_with_a_matrix_exponential():
    case = Case("quantum", "none", False, 0.7)
    assert case.oracle.given().p == pytest.approx(reference.probabilities(case.machine.problem))


@pytest.mark.parametrize("case", [case for case in CASES if case.beta != 1], ids=str)
def test_the_oracles_gradients_are_finite_differences(case, rng):
    def loss(name, step):
        oracle, values = case.oracle, case.values
        if name == "values":
            values = values + step
        elif name == "noise":
            oracle = replace(oracle, noise=oracle.noise * np.exp(step))
        else:
            oracle = replace(oracle, **{name: getattr(oracle, name) + step})
        return np.sum(case.weights * case.free_energies(oracle, values))

    for name, (gradient, _) in case.truth(case.oracle).items():
        if name != "means":
            way = rng.normal(size=gradient.shape)
            slope = (loss(name, 1e-5 * way) - loss(name, -1e-5 * way)) / 2e-5
            assert np.sum(gradient * way) == pytest.approx(slope, abs=1e-6), name


# The core.


@crossed()
def test_values(case, sampled, found):
    estimate = found().estimate
    assert estimate.converged and estimate.bound is None
    assert np.shape(estimate.value) == case.shape
    assert (estimate.method != "exact") == sampled
    right, wrong = (
        np.max(np.abs(estimate.value - truth) / (estimate.stderr + 1e-7))
        for beta in (case.beta, case.beta / 4)
        for truth in [case.free_energies(replace(case.oracle, beta=beta), case.values)]
    )
    assert right < LIMIT < wrong


@crossed()
def test_gradients_by_the_parameters(case, sampled, found):
    right, wrong = errors(case, found(), sampled, ["fields", "couplings", "noise"])
    assert right < LIMIT < wrong


@crossed()
def test_means_are_of_the_free_spins(case, sampled, found):
    right, wrong = errors(case, found(), sampled, ["means"])
    assert right < LIMIT < wrong


@crossed([case for case in CASES if case.units])
def test_gradient_by_the_values(case, sampled, found):
    result = found()
    assert not result.grad_of_values(case.weights)[np.isnan(case.values)].any()
    right, wrong = errors(case, result, sampled, ["values"])
    assert right < LIMIT < wrong


@pytest.mark.parametrize("case", [case for case in CASES if case.beta == 1], ids=str)
def test_counting_is_never_ignored(case):
    assert "counting" in case.solve(case.sampling(method="counting")).estimate.method


@pytest.mark.parametrize("held", ["visible", "none"])
def test_mean_field_is_refused_in_a_transverse_field(held):
    with pytest.raises(qbm.InputError, match="transverse field"):
        Case("quantum", held, False).solve("mean-field").grad()


# Machines that come from elsewhere.


@pytest.mark.parametrize("hidden", [(3,), (2, 2)])
def test_a_mixed_machine_becomes_an_estimator_with_a_column_for_each_variable(hidden):
    machine, nan = mixed.random_machine(hidden), np.nan
    model, oracle = qbm.from_machine(machine), Oracle.of(machine, MIXED)
    rows = [[0.7, 0, 1, -2.5, 1], [-1.4, 2, 0, 0.3, 0]]
    rows += [[nan, 0, nan, -2.5, 1], [-1.4, nan, 0, 0.3, nan]]
    truth = [oracle.given(row).log_z - oracle.given().log_z for row in [*mixed.WHOLE, *mixed.HOLED]]
    assert model.score_samples(np.array(rows)) == pytest.approx(truth)

    whole = oracle.given()
    units = (whole.spins * oracle.scales).T
    columns = [units[0], units[1:4].argmax(0), units[4] > 0, units[5], units[6:8].argmax(0)]
    drawn = np.asarray(model.sample(4000, random_state=0), float).mean(axis=0)
    assert deviation(drawn, *whole.mean_and_variance(np.column_stack(columns)), 4000) < LIMIT


def test_the_free_energy_of_two_spins_is_exact():
    found = qbm.free_energy(dimod.BQM.from_ising({}, {(0, 1): -1.0}), random_state=0)
    assert (found.method, found.stderr) == ("exact", 0)
    assert found.value == pytest.approx(-np.log(4 * np.cosh(1)))


def test_a_random_machine_on_a_networkx_graph():
    graph = Machine.random(nx.cycle_graph([1, 2, 3, 4]), random_state=0).graph
    assert (graph.n_spins, graph.n_edges) == (4, 4)
