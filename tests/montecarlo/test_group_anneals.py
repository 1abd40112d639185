"""Anneals from the groups' means: their weights, the jump made of them, and the answers."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

import qbm
from qbm.evaluation.population_annealing import PopulationAnnealing
from qbm.kernels.sweeps import tables
from qbm.models.conditioning import unconditioned
from qbm.montecarlo import Chains, Guide, IsingTarget, ising_target
from qbm.montecarlo.group_anneals import GroupAnneals
from qbm.montecarlo.moves import jump_annealed
from qbm.montecarlo.paths import path_to
from qbm.montecarlo.scales import broad_fields, conditional_means, ward_groups
from tests import reference
from tests.trained import small, two_modes

KINDS = ("tall", "dbm", "graph", "tables", "mixed")


@cache
def mixed():
    bits, rng = two_modes(6), np.random.default_rng(0)
    levels = np.where(bits[:, 0], "a", rng.choice(["b", "c"], len(bits)))
    table = pd.DataFrame(bits).assign(level=levels, size=bits[:, 1] + rng.normal(0, 0.5, len(bits)))
    return qbm.RBM(4, sampler="exact", n_updates=400, weight_decay=1e-3, random_state=0).fit(table)


@pytest.fixture
def target(request, monkeypatch):
    if request.param == "mixed":
        return unconditioned(mixed().machine_).target
    if request.param == "tables":
        monkeypatch.setattr(tables, "suits", lambda *_: True)
    problem = small("dbm" if request.param == "tables" else request.param).machine_.problem
    return IsingTarget(replace(problem, beta=0.8, offset=problem.offset + 3))


def listed(target):
    """Every retained state, and its probability."""
    states = reference.all_spins(target.n_retained).astype(np.int8)[:, None]
    return states, softmax(target.weigh(states).log_p)


def misleading_centres(target, rng):
    """They hold the modes in the wrong shares."""
    states, chances = listed(target)
    chosen = rng.choice(len(states), 64, p=softmax(np.log(chances) / 4))
    return target.completed(target.weigh(states[chosen]), rng)[:, 0]


def misleading_groups(target, rng):
    means = conditional_means(target, misleading_centres(target, rng))
    return broad_fields(ward_groups(0.8 * means, rng), target.problem.beta)


def deviation_after_jumps(target, n_sweeps, rng):
    """The largest error in the probability of a likely state, in standard errors."""
    (states, chances), n = listed(target), 6000
    chains = first = target.weigh(states[rng.choice(len(states), n, p=chances)])
    broad = misleading_groups(target, rng)
    for _ in range(12):
        memory = {"stranded": np.array(1.0), "annealed/length": np.array(n_sweeps)}
        chains = jump_annealed(target, chains, Guide(states, memory, broad, spare_sweeps=999), rng)
    assert (chains.states != first.states).any(axis=(1, 2)).mean() > 0.1
    shares = (chains.states[:, 0] == states).all(axis=2).mean(axis=1)
    return np.max((np.abs(shares - chances) / np.sqrt(chances / n))[chances > 0.003])


@pytest.mark.parametrize("is_tested", [True, False])
@pytest.mark.parametrize("target", KINDS, indirect=True)
def test_an_annealed_jump_keeps_unequal_modes_only_by_its_test(target, is_tested, rng, monkeypatch):
    if not is_tested:
        tested = Chains.metropolis
        monkeypatch.setattr(Chains, "metropolis", lambda c, new, _, r: tested(c, new, 1e9, r))
    deviation = deviation_after_jumps(target, 3, rng)
    assert deviation < 4 if is_tested else deviation > 7


@pytest.mark.parametrize(
    ("target", "is_reversed"),
    [*((kind, True) for kind in KINDS), ("tall", False)],
    indirect=["target"],
)
def test_heating_must_sweep_in_the_opposite_order(target, is_reversed, rng, monkeypatch):
    """By Crooks's relation, heating and cooling give log weights u in the ratio Z to e^u."""
    if not is_reversed:
        anneal = ising_target.anneal
        monkeypatch.setattr(ising_target, "anneal", lambda *given, **_: anneal(*given))
    (states, chances), n = listed(target), 200_000
    anneals, log_z = GroupAnneals(target, misleading_groups(target, rng)), target.exact_log_z()
    cooled = anneals.cool(n, 3, rng)[1][0] - log_z
    heated = anneals.heat(target.weigh(states[rng.choice(len(states), n, p=chances)]), 3, rng)[0]
    first, second = 1 / (1 + np.exp(-cooled)), 1 / (1 + np.exp(heated - log_z))
    deviation = abs(first.mean() - second.mean()) / np.sqrt((first.var() + second.var()) / n)
    assert deviation < 4 if is_reversed else deviation > 6


@pytest.mark.parametrize("target", KINDS, indirect=True)
def test_an_answer_from_the_groups_has_the_exact_log_z_and_shares(target, rng):
    near, (states, chances) = misleading_centres(target, rng), listed(target)
    run = PopulationAnnealing.begin(path_to(target), 4000, near, 16, rng)
    run.from_groups = True
    cooled = run.cool(400)
    error = np.sqrt(cooled.variance[0])
    assert abs(cooled.log_z[0] - target.exact_log_z()[0]) < 4 * error < 0.15
    found = (cooled.states[0][..., target.retained] == states[chances.argmax()]).all(axis=2).mean()
    assert found == pytest.approx(chances.max(), abs=4 * (error + 0.01) / 2)


def test_each_row_anneals_from_its_own_groups(rng):
    problem = reference.random_problem(reference.GRAPHS["deep"], batch=3, scale=1.0, beta=0.7)
    target = IsingTarget(problem)
    broad = rng.normal(size=(3, 20, target.n_retained))
    log_weights = GroupAnneals(target, broad).cool(4000, 30, rng)[1]
    errors = softmax(log_weights, axis=1).std(axis=1) * np.sqrt(4000)
    gaps = logsumexp(log_weights, axis=1, b=1 / 4000) - [
        reference.log_z(problem, k) for k in range(3)
    ]
    assert (np.abs(gaps) < 4 * errors).all() and errors.max() < 0.03
