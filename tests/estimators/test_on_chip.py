"""Machines on a chip's own graph."""

import dimod
import networkx as nx
import numpy as np
import pytest

import qbm
from tests.trained import clusters

CHIP = "virtual-qpu:size=4"
PATTERNS = qbm.data.bars_and_stripes(3)


def test_an_update_is_one_call_with_no_chains(tmp_path):
    model = qbm.BoltzmannMachine.on_chip(CHIP, 9, 40, n_updates=150, random_state=0)
    plan = model.plan(PATTERNS).iloc[0]
    assert (len(model.plan(PATTERNS)), plan["longest_chain"], plan["calls"]) == (1, 1, 150)
    assert len(model.graph) == 49 and model.graph.size() > 4 * 49
    model.fit(PATTERNS).save(tmp_path / "m.qbm")
    loaded = qbm.load(tmp_path / "m.qbm")
    assert loaded.to_bqm() == model.to_bqm() and loaded.visible_ == model.visible_
    assert loaded.score(PATTERNS) > -9 * np.log(2) + 1
    assert loaded.set_params(warm_start=True, n_updates=0).fit(PATTERNS).to_bqm() == model.to_bqm()


def test_correlated_columns_become_neighbours(rng):
    chain = (rng.random((2000, 8)) < 0.15).cumsum(axis=1) % 2
    rows, scores = chain[:, rng.permutation(8)], []
    for arrange in (False, True):
        model = qbm.BoltzmannMachine(nx.path_graph(8), arrange=arrange, sampler="exact")
        scores.append(model.set_params(n_updates=300, random_state=0).fit(rows).score(rows))
    assert scores[1] == pytest.approx(8 * (0.15 * np.log(0.15) + 0.85 * np.log(0.85)), abs=0.1)
    assert scores[0] < scores[1] - 0.3


def test_rows_are_scored_by_annealing_where_mean_field_is_far_off(force_sampling):
    rows = clusters(6, [0.7, 0.25, 0.05], flip=0.02)[0]
    model = qbm.BoltzmannMachine.on_chip(CHIP, 6, 14, n_updates=400, learning_rate=0.2)
    model.set_params(sampler="exact", random_state=0).fit(rows)
    glass = dimod.generators.ran_r(1, model.graph, seed=0)
    models = [model, qbm.BoltzmannMachine.from_bqm(0.5 * glass, model.visible, random_state=0)]
    truths = [each.log_likelihood(rows[:40], "exact").value for each in models]
    force_sampling()
    for each, truth in zip(models, truths, strict=True):
        found, bound = (each.log_likelihood(rows[:40], name) for name in ("auto", "mean-field"))
        assert found.bound is None and abs(found.value - truth) < 4 * found.stderr
    assert bound.bound == "lower" and bound.value < truth - 10 * bound.stderr


@pytest.mark.parametrize("n_hidden", [6, 50])
def test_label_units_classify(n_hidden, tmp_path):
    rows, centres, _ = clusters(12, [0.6, 0.3, 0.1], flip=0.05)
    labels = np.array(list("abc"))[abs(rows[:, None] - 1.0 * centres).sum(axis=2).argmin(axis=1)]
    model = qbm.BoltzmannClassifier.on_chip(CHIP, 12 + 2 * 3, n_hidden, n_copies=2, n_updates=200)
    model.set_params(random_state=0).fit(rows[300:], labels[300:]).save(tmp_path / "m.qbm")
    loaded = qbm.load(tmp_path / "m.qbm")
    assert np.array_equal(loaded.predict_proba(rows[:300]), model.predict_proba(rows[:300]))
    assert loaded.score(rows[:300], labels[:300]) > 0.93
    drawn = loaded.sample(200, given="c")
    assert np.mean(loaded.predict(drawn) == "c") > 0.6 > 2 * np.mean(labels == "c")
    with pytest.raises(qbm.InputError, match="12 units and the labels 3, but 18"):
        model.set_params(n_copies=1).fit(rows, labels)


def test_only_a_device_has_a_chip():
    with pytest.raises(qbm.InputError, match="needs a device"):
        qbm.BoltzmannMachine.on_chip("sa", 4, 4)
    with pytest.raises(qbm.InputError, match="working qubits"):
        qbm.BoltzmannMachine.on_chip(CHIP, 64, 1000)
