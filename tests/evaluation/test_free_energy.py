import dimod
import networkx as nx
import numpy as np
import pytest
from dwave.samplers import PathIntegralAnnealingSampler

import qbm
from qbm.ising.bqm import to_bqm
from tests.reference import GRAPHS, log_z, random_problem

CASES = [(None, 0.0), ("neal", 0.0), ("pt", 0.0), ("gibbs", 0.0), (None, 0.5), (None, 2.0)]


def exact(problem):
    return -log_z(problem) / problem.beta


@pytest.mark.parametrize(("sampler", "gamma"), [*CASES, (PathIntegralAnnealingSampler(), 1.0)])
def test_within_three_errors_of_the_exact_value(sampler, gamma, force_sampling):
    force_sampling()
    problem = random_problem(GRAPHS["deep"], beta=2.0, gamma=gamma)
    tolerance = 0.005 if sampler is None else 0.008
    found = qbm.free_energy(
        to_bqm(problem), 2.0, gamma, sampler, random_state=0, tolerance=tolerance
    )
    assert abs(found.value - exact(problem)) < 3 * found.stderr < 3 * 0.01 * 7 / 2.0
    assert (
        abs(found.value - exact(random_problem(GRAPHS["deep"], beta=1.2, gamma=gamma / 2)))
        > 5 * found.stderr
    )


@pytest.mark.parametrize(("sampler", "gamma"), [("sa", 0.0), ("gibbs", 0.0), ("sqa", 1.0)])
def test_errors_are_honest_over_many_seeds(sampler, gamma):
    scores = []
    for seed in range(50):
        problem = random_problem(GRAPHS["complete"], gamma=gamma, seed=seed)
        found = qbm.free_energy(to_bqm(problem), 1.0, gamma, sampler, random_state=seed)
        scores.append((found.value - exact(problem)) / found.stderr)
    assert abs(np.mean(scores)) < 3.5 / np.sqrt(50)
    assert 0.65 < np.std(scores) < 1.35


@pytest.mark.parametrize("gamma", [0.0, 1.0])
def test_hundreds_of_spins(gamma):
    blocks = [random_problem(GRAPHS["deep"], gamma=gamma, seed=seed) for seed in range(40)]
    bqm = dimod.quicksum(to_bqm(b, [(k, i) for i in range(7)]) for k, b in enumerate(blocks))
    found = qbm.free_energy(bqm, gamma=gamma, sampler="sqa" if gamma else "sa", random_state=0)
    assert abs(found.value - sum(map(exact, blocks))) < 3 * found.stderr < 3 * 0.01 * 280


def test_closed_forms():
    free = dimod.BQM(dict.fromkeys(range(16), 0.0), {}, 0, "SPIN")
    assert qbm.free_energy(free, beta=2, sampler="neal:n_reads=100").value == pytest.approx(
        -8 * np.log(2)
    )
    one = dimod.BQM({"a": 0.3}, {}, 0, "SPIN")
    assert qbm.free_energy(one, 2, 0.4).value == pytest.approx(-np.log(2 * np.cosh(2 * 0.5)) / 2)


@pytest.mark.parametrize(
    ("sampler", "gamma", "cause"), [("cd", 0, "equilibrium"), ("sa", 1, "classical")]
)
def test_unfit_samplers_are_refused(sampler, gamma, cause):
    with pytest.raises(qbm.InputError, match=cause):
        qbm.free_energy(to_bqm(random_problem(GRAPHS["rbm"])), gamma=gamma, sampler=sampler)


def test_an_answer_with_no_sampling_noise_still_owns_up_to_its_rounding(force_sampling):
    force_sampling()
    star = dimod.generators.ran_r(1, nx.star_graph(40), seed=0)
    found = qbm.free_energy(star, random_state=0)
    assert abs(found.value + np.log(2) + 40 * np.log(2 * np.cosh(1))) < 2 * found.stderr < 1e-3
