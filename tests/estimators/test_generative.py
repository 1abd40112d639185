import tracemalloc

import dimod
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dwave import graphs
from scipy import sparse

import qbm
from tests.reference import SecretTemperature, all_rows, all_spins

PATTERNS = qbm.data.bars_and_stripes(3)
OPTIMUM, INDEPENDENT = -np.log(14), -9 * np.log(2)


@pytest.mark.parametrize("sampler", ["sa", "pt"])
def test_defaults_learn_bars_and_stripes(sampler):
    patterns = qbm.data.bars_and_stripes()
    assert (
        -3.6
        < qbm.RBM(16, sampler=sampler, random_state=0).fit(patterns).score(patterns)
        < -np.log(30)
    )


@pytest.mark.parametrize(
    "sampler", ["neal", "exact", SecretTemperature(0.5), SecretTemperature(3.0)]
)
def test_any_sampler_learns(sampler):
    model = qbm.RBM(8, sampler=sampler, n_updates=500, learning_rate=0.15, random_state=0).fit(
        PATTERNS
    )
    assert model.score(PATTERNS) > OPTIMUM - 0.3


@pytest.mark.parametrize(
    "model",
    [
        qbm.DBM((8, 3), "exact", sampler="sa"),
        qbm.DBM((8, 3), "sampler", sampler="sa"),
        qbm.DBM((8, 3), "mean-field", sampler="gibbs"),
        qbm.DBM((8, 3, 2), n_pretrain_updates=100, sampler="sa"),
        qbm.BoltzmannMachine(nx.complete_graph(15), range(9), sampler="sa"),
    ],
)
def test_every_model_learns(model):
    model.set_params(n_updates=300, learning_rate=0.15, random_state=0).fit(PATTERNS)
    assert OPTIMUM > model.score(PATTERNS) > INDEPENDENT + 2


def test_the_bound_is_learned_as_well_from_samples_as_exactly():
    rows, settings = (
        qbm.data.bars_and_stripes(2),
        {"n_updates": 200, "learning_rate": 0.1, "random_state": 0},
    )
    sampled, exact = (
        qbm.QBM(2, lateral=True, sampler=s, **settings).fit(rows).score(rows)
        for s in ("sqa:n_reads=512", "exact")  # noise would shorten Adam's steps
    )
    assert sampled == pytest.approx(exact, abs=0.05) and exact > -4 * np.log(2) + 0.3


def test_the_exact_quantum_objective_beats_its_bound():
    rows, settings = (
        qbm.data.bars_and_stripes(2),
        {"n_updates": 200, "learning_rate": 0.1, "random_state": 0},
    )
    bound = qbm.QBM(2, 2.0, sampler="exact", **settings).fit(rows)
    exact = qbm.QBM(2, 2.0, "exact", learn_gamma=True, **settings).fit(rows)
    assert exact.score(rows) > bound.score(rows) and exact.gamma_ != 2 == bound.gamma_


@pytest.mark.parametrize(
    "graph", [graphs.chimera_graph(2), graphs.pegasus_graph(2), graphs.zephyr_graph(1)]
)
def test_hardware_graphs(graph):
    visible = list(nx.bfs_tree(graph, next(iter(graph))))[:9]
    model = qbm.BoltzmannMachine(
        graph, visible, sampler="sa", n_updates=60, learning_rate=0.2, random_state=0
    ).fit(PATTERNS)
    assert set(map(frozenset, model.to_bqm().quadratic)) == set(map(frozenset, graph.edges))
    assert model.score(PATTERNS) > INDEPENDENT + 0.3


def test_dimod_models_have_equal_energies_offset_included():
    bqm = dimod.BQM({"v": 0.3, "w": -1, "h": 0.2}, {("h", "v"): 2, ("w", "h"): -0.7}, 1.5, "BINARY")
    model, states = qbm.RBM.from_bqm(bqm, ["w", "v"]), all_rows(3)
    labels = list(model.to_bqm().variables)
    assert labels == ["w", "v", "h"]
    assert model.to_bqm("BINARY").energies((states, labels)) == pytest.approx(
        bqm.energies((states, labels))
    )
    assert model.to_bqm("SPIN").energies((2 * states - 1, labels)) == pytest.approx(
        bqm.energies((states, labels))
    )
    assert model.components_ == pytest.approx(np.array([[0.7, -2]]))
    assert model.transform([[1, 0]]) == pytest.approx(1 / (1 + np.exp(0.2 - 0.7)))
    assert model.score(pd.DataFrame({"v": [0], "w": [1]})) == model.score([[1, 0]])
    with pytest.raises(qbm.InputError, match="couples"):
        qbm.RBM.from_bqm(bqm, ["v", "h"])


@pytest.mark.parametrize("n_rows", [13, 3, 1])
def test_short_batches_train(n_rows):
    rows = PATTERNS[:n_rows]
    models = [
        qbm.RBM(4, sampler="sa", batch_size=10, n_updates=n, random_state=0) for n in (0, 150)
    ]
    assert models[1].fit(rows).score(rows) > models[0].fit(rows).score(rows) + 0.3


def test_partial_fit_learns_and_survives_a_file(tmp_path):
    model = qbm.RBM(8, sampler="gibbs", learning_rate=0.1, random_state=0)
    for _ in range(500):
        model.partial_fit(PATTERNS)
    assert model.score(PATTERNS) > INDEPENDENT + 1.5
    model.save(tmp_path / "m.qbm")
    again = qbm.load(tmp_path / "m.qbm").partial_fit(PATTERNS)
    assert np.array_equal(again.components_, model.partial_fit(PATTERNS).components_)


def test_every_container_gives_the_same_model():
    forms = [
        PATTERNS,
        PATTERNS.tolist(),
        PATTERNS > 0,
        sparse.coo_array(PATTERNS),
        np.asfortranarray(PATTERNS, "f"),
    ]
    weights = [
        qbm.RBM(3, sampler="sa", n_updates=5, random_state=0).fit(form).components_
        for form in forms
    ]
    assert all(np.array_equal(weights[0], other) for other in weights)


def test_rows_are_never_copied_whole():
    rows, model = np.resize(PATTERNS, (100_000, 784)), qbm.RBM(4, sampler="cd", n_updates=3)
    model.fit(rows[:10])
    tracemalloc.start()
    model.fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2


@pytest.mark.parametrize(
    ("model", "rows", "cause"),
    [
        (qbm.RBM(numbers="bits"), PATTERNS, "Did you mean 'bins'"),
        (qbm.RBM(), [[0, 1], [np.inf, 0]], "inf at row 1, column 0"),
        (qbm.RBM(learning_rate=100), PATTERNS, "learning_rate"),
        (qbm.RBM(sampler="nael"), PATTERNS, "Did you mean 'neal'"),
        (qbm.RBM(sampler="sa:num_sweep=5"), PATTERNS, "Did you mean 'n_sweeps'"),
        (qbm.RBM(30, sampler="exact"), np.eye(30), "too large for 'exact'"),
        (qbm.RBM(10**9), PATTERNS, "limits are"),
        (qbm.QBM(sampler="neal"), PATTERNS, "classical"),
        (qbm.QBM(8, objective="exact"), PATTERNS, "17 qubits"),
        (qbm.BoltzmannMachine(nx.path_graph(3)), PATTERNS, "3 nodes are visible"),
        (qbm.RBM(patience=2), PATTERNS, "validation"),
    ],
)
def test_bad_input_names_its_cause(model, rows, cause):
    with pytest.raises(qbm.InputError, match=cause):
        model.fit(rows)


def test_bad_input_does_not_cost_an_earlier_fit():
    model = qbm.RBM(3, sampler="cd", n_updates=3).fit(PATTERNS)
    before = model.score(PATTERNS)
    with pytest.raises(qbm.InputError):
        model.fit([[2, np.inf]])
    with pytest.raises(qbm.InputError, match=r"\[0, 1\], but has 16"):
        model.score(PATTERNS * 16)
    with pytest.raises(qbm.InputError, match="has 2 features"):
        model.score([[1, 1]])
    assert model.score(PATTERNS) == before


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [(qbm.RBM, ()), (qbm.DBM, ((1, 1),)), (qbm.BoltzmannMachine, ()), (qbm.QBM, (1,))],
)
def test_from_bqm_names_what_it_was_given_instead(kind, arguments):
    with pytest.raises(qbm.InputError, match="BinaryQuadraticModel, not dict"):
        kind.from_bqm({(0, 1): 1.0}, *arguments)


@pytest.mark.parametrize("recipe", ["whitened", "classic"])
def test_an_l1_penalty_leaves_the_gap_in_moments_that_it_should(recipe, rng):
    """At the optimum, a pair is on together less often than in the data by just the penalty."""
    rows = rng.integers(2, size=(400, 3))
    rows[:, 1] = rows[:, 0] ^ (rng.random(400) < 0.1)
    settings = {"sampler": "exact", "batch_size": 400, "n_updates": 800, "weight_decay": 0}
    model = qbm.BoltzmannMachine(l1_penalty=0.05, recipe=recipe, random_state=0, **settings)
    states = (all_spins(3) + 1) / 2
    both_on = np.exp(model.fit(rows).score_samples(states)) @ (states[:, 0] * states[:, 1])
    assert (rows[:, 0] * rows[:, 1]).mean() - both_on == pytest.approx(0.05, abs=0.003)
    assert abs(model.to_bqm().quadratic[0, 2]) < 0.03


def test_hidden_units_stand_beside_couplings_between_visible_ones():
    model = qbm.BoltzmannMachine(n_hidden=2, sampler="exact", n_updates=1).fit(np.eye(3))
    assert model.to_bqm().num_interactions == 3 + 3 * 2 and model.transform(np.eye(3)).shape == (
        3,
        2,
    )
