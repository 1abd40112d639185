from dataclasses import replace

import numpy as np
import pytest
from dwave.samplers import PathIntegralAnnealingSampler

from qbm.ising.spectrum import Spectrum
from qbm.ising.trotter import trotter_error
from qbm.samplers import QuantumAnnealer, resolve
from tests import reference
from tests.reference import GRAPHS, random_problem, worst_deviation


def exact_transverse(problem):
    rho, n = reference.density(problem), problem.n_spins
    return np.array([np.trace(rho @ reference.sigma_x(i, n)) for i in range(n)]) / np.trace(rho)


def deviation(problem, lines):
    """The worst error of <z>, <zz> and <x>, averaged along the world line, in standard errors."""
    diagonal = reference.statistics(problem, lines.slices[0]).mean(axis=1)
    reads = np.column_stack([diagonal, lines.transverse()[0]])
    exact = np.concatenate([reference.moments(problem), exact_transverse(problem)])
    return np.max(np.abs(reads.mean(axis=0) - exact) / (reads.std(axis=0) / np.sqrt(len(reads))))


@pytest.mark.parametrize("graph", ["rbm", "complete"])
@pytest.mark.parametrize(("beta", "gamma"), [(1, 0.5), (2, 0.5), (2, 2)])
def test_sqa_matches_diagonalisation(beta, gamma, graph, rng):
    problem = random_problem(GRAPHS[graph], beta=beta, gamma=gamma, scale=0.4)
    lines = QuantumAnnealer(n_reads=4000, n_sweeps=90).draw(problem, rng)
    assert deviation(problem, lines) < 4
    assert deviation(replace(problem, beta=0.5 * beta), lines) > 5
    assert deviation(replace(problem, gamma=1.3 * gamma), lines) > 5


@pytest.mark.parametrize("gamma", [0.05, 1e-4, 1e-12, 0.0])
def test_sqa_stays_right_as_gamma_vanishes(gamma, rng):
    problem = random_problem(GRAPHS["rbm"], gamma=gamma)
    spins = QuantumAnnealer(n_reads=4000, n_slices=32).draw(problem, rng).spins[0]
    assert worst_deviation(problem, spins) < 4
    assert worst_deviation(replace(problem, beta=0.75), spins) > 5


def test_the_papers_field_schedule_ends_in_equilibrium(rng):
    problem = random_problem(GRAPHS["ring"], beta=2, gamma=2)
    lines = QuantumAnnealer(n_reads=2000, gamma_start=20, start=1).draw(problem, rng)
    assert deviation(problem, lines) < 4


def test_measured_spins_give_the_true_conditional(rng):
    problem = random_problem(GRAPHS["rbm"], gamma=1.5, scale=0.8)
    measured = np.array([[1, -1, 0, 0, 0, 0, 0]])
    spins = QuantumAnnealer().sweep(problem, np.ones((1, 8000, 1, 7)), 30, rng, measured).spins[0]
    states = reference.all_spins(7)
    weights = reference.probabilities(problem) * (states[:, :2] == [1, -1]).all(axis=1)
    error = np.abs(spins.mean(axis=0) - np.average(states, axis=0, weights=weights))
    assert error.max() < 4 / np.sqrt(8000)


@pytest.mark.parametrize(("beta", "gamma"), [(1, 0.5), (2, 2)])
def test_trotter_bound_holds_and_is_not_idle(beta, gamma):
    problem = random_problem(GRAPHS["ring"], beta=beta, gamma=gamma, scale=1.0)
    step = replace(problem, beta=beta / 32)
    kinetic = reference.density(
        replace(random_problem(GRAPHS["ring"], scale=0), offset=[0], beta=beta / 32, gamma=gamma)
    )
    transfer = np.exp(-step.beta * reference.energies(step))[:, None] * kinetic
    error = np.log(np.trace(np.linalg.matrix_power(transfer, 32))) - reference.log_z(problem)
    assert 0.2 < error / (6 * trotter_error(problem, 32)) < 1


def test_diagonalisation_gives_the_transverse_magnetisation():
    problem = random_problem(GRAPHS["ring"], beta=2, gamma=0.7)
    np.testing.assert_allclose(Spectrum(problem).transverse[0], exact_transverse(problem))


def test_dwave_path_integral_sampler_is_a_quantum_sampler(rng):
    problem = random_problem(GRAPHS["ring"], beta=2, gamma=1.0)
    spins = resolve(PathIntegralAnnealingSampler()).with_reads(1500).draw(problem, rng).spins[0]
    assert worst_deviation(problem, spins) < 4
    assert worst_deviation(replace(problem, gamma=0.0), spins) > 5
