import numpy as np
import pytest

import qbm
from qbm.ising import LayeredGraph
from qbm.ising.bqm import to_bqm
from tests import mixed
from tests.reference import GRAPHS, all_rows, probabilities, random_problem


def rbm(n_visible, n_hidden, scale=0.5):
    return qbm.RBM.from_bqm(
        to_bqm(random_problem(LayeredGraph((n_visible, n_hidden)), scale=scale)),
        n_visible,
        random_state=0,
    )


def small_models():
    yield rbm(4, 3), random_problem(GRAPHS["rbm"])
    problem = random_problem(GRAPHS["deep"])
    yield qbm.DBM.from_bqm(to_bqm(problem), (2, 2)), problem
    problem = random_problem(GRAPHS["complete"])
    yield qbm.BoltzmannMachine.from_bqm(to_bqm(problem), 4), problem
    problem = random_problem(GRAPHS["rbm"], gamma=0.8)
    yield qbm.QBM.from_bqm(to_bqm(problem), 4, gamma=0.8), problem


@pytest.mark.parametrize(("model", "problem"), list(small_models()))
def test_scores_samples_and_completions_follow_the_true_marginal(model, problem):
    rows = all_rows(model.n_features_in_)
    truth = probabilities(problem).reshape(len(rows), -1).sum(axis=1)
    assert np.exp(model.score_samples(rows)) == pytest.approx(truth)
    assert model.log_likelihood(rows).method == "exact"

    counts = (model.sample(20_000, random_state=0)[:, None] == rows).all(axis=2).sum(axis=0)
    assert abs((counts - 20_000 * truth) / np.sqrt(20_000 * truth)).max() < 4
    assert abs((counts - 20_000 / len(rows)) / np.sqrt(20_000 / len(rows))).max() > 10

    given = (rows[:, 0] == 1) & (rows[:, 2] == 0)
    partial = np.where(np.isin(np.arange(rows.shape[1]), [0, 2]), rows[given][:1], np.nan)
    assert model.complete(partial)[0] == pytest.approx(
        truth[given] @ rows[given] / truth[given].sum()
    )


@pytest.mark.parametrize(("n_visible", "n_hidden"), [(10, 3), (1000, 3), (1000, 40)])
def test_zero_weights_score_minus_n_ln_2(n_visible, n_hidden, rng):
    rows = rng.integers(2, size=(5, n_visible))
    found = rbm(n_visible, n_hidden, 0.0).log_likelihood(rows)
    assert abs(found.value + n_visible * np.log(2)) <= 3.5 * found.stderr + 1e-8 < 0.3


def test_ais_and_reverse_ais_agree_with_enumeration():
    model = rbm(30, 14, 0.3)
    rows = model.sample(200)
    exact, wrong = model.log_likelihood(rows, "exact").value, rbm(30, 14, 0.25).score(rows)
    for method in ("ais", "reverse-ais"):
        found = model.log_likelihood(rows, method, n_steps=3000)
        assert abs(found.value - exact) < 3.5 * found.stderr < abs(found.value - wrong)


def test_large_models_say_how_they_were_scored(rng):
    rows = rng.integers(2, size=(4, 30))
    assert rbm(30, 30, 0.1).log_likelihood(rows).method == "population annealing"
    deep = qbm.DBM((25, 25), sampler="cd", n_updates=1).fit(rows)
    assert "mean-field lower bound" in deep.log_likelihood(rows).method
    assert "lower bound" in qbm.QBM(3, n_updates=1).fit(rows).log_likelihood(rows).method
    with pytest.raises(qbm.InputError, match="too large for 'exact'"):
        deep.log_likelihood(rows, "exact")


def test_grey_values_are_scored_as_an_average_over_binarisations(rng):
    model, grey, rows = rbm(4, 3), rng.random((200, 4)), all_rows(4)
    chances = np.where(rows, grey[:, None], 1 - grey[:, None]).prod(axis=2)
    found = model.log_likelihood(grey)
    assert "binarisations" in found.method
    assert abs(found.value - (chances @ model.score_samples(rows)).mean()) < 4 * found.stderr < 0.2


@pytest.mark.parametrize("method", ["ais", "reverse-ais"])
def test_ais_takes_other_kinds_of_unit(method):
    model, table = mixed.trained("rbm"), mixed.wards(300, seed=1)
    found = model.log_likelihood(table, method, n_steps=2000)
    assert "AIS" in found.method and abs(found.value - model.score(table)) < 4 * found.stderr < 0.5
