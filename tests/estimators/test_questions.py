"""What `sample`, `complete` and `to_bqm` take and give back."""

import dimod
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import qbm
from qbm.core import Machine
from qbm.ising import LayeredGraph
from tests.reference import all_rows, probabilities, random_problem
from tests.trained import clusters

PATTERNS = qbm.data.bars_and_stripes(3)
QUICK = {"sampler": "sa", "n_updates": 300, "random_state": 0}
IRIS = qbm.data.load("iris")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    smoker = rng.random(400) < 0.3
    ward = np.where(smoker, "east", rng.choice(["south", "west"], 400))
    return pd.DataFrame({"smoker": smoker, "ward": ward, "dose": rng.normal(10 + 20 * smoker, 2)})


def test_calls_differ_in_a_sequence_that_the_seed_repeats(tmp_path):
    model = qbm.RBM(6, **QUICK).fit(PATTERNS)
    model.save(tmp_path / "m.qbm")
    runs = [
        [m.sample(1).tobytes() for _ in range(20)] for m in (model, qbm.load(tmp_path / "m.qbm"))
    ]
    assert runs[0] == runs[1] and len(set(runs[0])) > 8
    assert model.fit(PATTERNS).sample(1).tobytes() == runs[0][0]
    assert np.array_equal(model.sample(9, random_state=3), model.sample(9, random_state=3))


def test_draws_given_columns(table):
    model = qbm.RBM(6, **QUICK).fit(table)
    drawn = model.sample(200, given={"ward": "East", "dose": 30.25})
    assert set(drawn["ward"]) == {"east"} and set(drawn["dose"]) == {30.25}
    assert (
        drawn["smoker"].mean()
        > 0.9
        > 0.1
        > model.sample(200, given=[False, None, None])["dose"].gt(20).mean()
    )
    for given, cause in [
        ({"wart": "east"}, "Did you mean 'ward'"),
        ({"ward": "north"}, "cannot encode 'north'"),
        ([1, 2], "one row of 3 values"),
    ]:
        with pytest.raises(qbm.InputError, match=cause):
            model.sample(given=given)
    with pytest.raises(qbm.InputError, match="beta must be above 0"):
        model.sample(beta=0)


def test_several_imputations_keep_the_seen_cells(table):
    holed = table[:30].assign(ward=table["ward"][:30].mask(~table["smoker"][:30]))
    copies = qbm.RBM(6, **QUICK).fit(table).complete(holed, n_draws=5)
    assert all(copy.drop(columns="ward").equals(holed.drop(columns="ward")) for copy in copies)
    assert len({tuple(copy["ward"]) for copy in copies}) == 5
    assert pd.concat(copies)["ward"].eq("east").mean() == pytest.approx(
        holed["smoker"].mean(), abs=0.1
    )


def test_a_classifier_draws_rows_of_a_class(table):
    rows, centres, _ = clusters(30, [0.6, 0.3, 0.1])
    labels = np.array(list("abc"))[
        (rows @ (2 * centres.T - 1) - centres.sum(axis=1) / 2).argmax(axis=1)
    ]
    model = qbm.RBMClassifier(8, **QUICK).fit(rows, labels)
    drawn = model.sample(200, given="c")
    assert set(drawn.flat) == {0, 1} and np.abs(drawn - centres[2]).mean() < 0.15
    model.fit(table.drop(columns="smoker"), table["smoker"])
    drawn = model.sample(100, given={"smoker": "yes"})
    assert drawn["ward"].eq("east").mean() > 0.8 and 24 < drawn["dose"].median() < 34
    east = model.sample(2000)["ward"].eq("east").mean()
    assert east == pytest.approx(table["ward"].eq("east").mean(), abs=0.06)
    with pytest.raises(qbm.InputError, match="no model of rows"):
        model.set_params(objective="discriminative").sample(given=True)


def test_a_file_keeps_the_population_and_no_row(tmp_path):
    rows = clusters(200, [0.6, 0.4], flip=0.2)[0]
    qbm.RBM(4, **QUICK).fit(rows).save(tmp_path / "m.qbm")
    stored, known = np.load(tmp_path / "m.qbm"), {row.tobytes() for row in rows > 0}
    assert stored["stage0/samplers/model/chains"].shape == (128, 1, 4)
    wide = [a for name in stored if (a := np.asarray(stored[name])).ndim > 1 and a.shape[-1] >= 200]
    assert wide and not any(
        row.tobytes() in known for a in wide for row in a[..., :200].reshape(-1, 200) > 0
    )


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 0, 3, 1]])
def test_label_k_is_column_k_in_any_order_of_insertion(order):
    biases, couplings = {k: -2.0 * (k == 0) for k in order}, {(0, 3): 0.1, (1, 3): 0.1, (2, 3): 0.1}
    bqm = dimod.BQM("BINARY")
    bqm.add_linear_from(biases)
    bqm.add_quadratic_from(couplings)
    graph = nx.empty_graph(order)
    graph.add_edge(0, 1)
    fitted = qbm.BoltzmannMachine(graph, **QUICK).fit(np.eye(4)[[0] * 9 + [1, 2, 3]])
    for model in (qbm.RBM.from_bqm(bqm), qbm.BoltzmannMachine.from_bqm(bqm), fitted):
        assert model.sample(500, 0).mean(axis=0).argmax() == 0
    assert min(fitted.to_bqm().linear, key=fitted.to_bqm().linear.get) == 0


def test_names_labels_and_types_are_kept(table, tmp_path):
    named = pd.DataFrame(PATTERNS[:, :2], columns=["a", "b"])
    assert list(qbm.BoltzmannMachine(**QUICK).fit(named).to_bqm().variables) == ["a", "b"]
    variables = qbm.RBM(2, **QUICK).fit(table[["smoker", "ward"]]).to_bqm().variables
    assert list(variables) == ["smoker", "ward=east", "ward=south", "ward=west", 4, 5]
    nodes = [frozenset({1, "x"}), (frozenset(), 2), (1, "x")]
    qbm.BoltzmannMachine(nx.path_graph(nodes), **QUICK).fit(PATTERNS[:, :3]).save(
        tmp_path / "m.qbm"
    )
    assert list(qbm.load(tmp_path / "m.qbm").to_bqm().variables) == nodes
    model = qbm.RBM(2, **QUICK).fit(PATTERNS)
    assert model.transform(PATTERNS.astype(np.float32)).dtype == np.float32


def test_absurd_weights_are_an_error():
    bqm = dimod.BQM({0: 1e40, 1: 0}, {(0, 1): -1e40}, 0, "SPIN")
    for ask in (qbm.free_energy, qbm.RBM.from_bqm, qbm.samplers.as_dimod("sa").sample):
        with pytest.raises(qbm.InputError, match="Rescale the model"):
            ask(bqm)


def test_settings_changed_after_a_fit_leave_its_predictions(tmp_path):
    model = qbm.DBNClassifier((4,), 5, **QUICK).fit(IRIS.train, IRIS.train_labels)
    before = model.predict_proba(IRIS.test)
    model.set_params(recipe="classic").save(tmp_path / "m.qbm")
    for changed in (model, qbm.load(tmp_path / "m.qbm")):
        assert np.array_equal(changed.predict_proba(IRIS.test), before)


@pytest.mark.parametrize("sizes", [(7, 5), (7, 3, 2)])
def test_rows_with_patterns_of_their_own_are_completed_and_scored_exactly(sizes, rng):
    problem = random_problem(LayeredGraph(sizes), scale=0.8)
    model = qbm.from_machine(Machine(problem, 7, np.zeros(12)), random_state=0)
    rows = np.where(rng.random((60, 7)) < 0.4, np.nan, rng.integers(2, size=(60, 7)))
    rows[0], rows[1] = np.nan, 1
    states = all_rows(12)
    fits = ((states[:, :7] == rows[:, None]) | np.isnan(rows[:, None])).all(axis=2)
    weights = fits * probabilities(problem)
    chances = weights @ states / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.complete(rows), chances[:, :7], atol=1e-9)
    np.testing.assert_allclose(model.transform(rows), chances[:, 7:], atol=1e-9)
    np.testing.assert_allclose(model.score_samples(rows), np.log(weights.sum(axis=1)), atol=1e-9)
    drawn = np.mean(model.complete(rows, n_draws=2000), axis=0)
    assert abs(drawn - chances[:, :7]).max() < 4 * 0.5 / np.sqrt(2000) < abs(drawn - 0.5).mean()


def test_a_deep_machine_starts_from_rbms_as_pretraining_would():
    first = qbm.RBM(6, **QUICK).fit(PATTERNS)
    second = qbm.RBM(3, **QUICK).fit(first.transform(PATTERNS))
    deep = qbm.DBM.from_rbms([first, second], **QUICK)
    np.testing.assert_allclose(deep.weights_[0], first.components_.T)
    np.testing.assert_allclose(deep.weights_[1], second.components_.T / 2)
    assert deep.score(PATTERNS) < deep.fit(PATTERNS).score(PATTERNS)
    with pytest.raises(qbm.InputError, match="a visible unit for each hidden unit"):
        qbm.DBM.from_rbms([second, first])


@pytest.mark.filterwarnings("ignore:The model misses")
def test_a_quantum_fit_reports_a_bound_where_diagonalising_is_slow(rng):
    rows = rng.integers(2, size=(40, 6))
    model = qbm.QBM(4, n_updates=10, n_reports=1, random_state=0).fit(rows, validation=rows)
    report, exact = model.history_.iloc[-1], model.log_likelihood(rows)
    assert report["validation_bound"] == "lower" and exact.method == "exact"
    assert exact.value - 3 < report["validation"] < exact.value


@pytest.mark.parametrize(
    "model",
    [qbm.RBMClassifier(5), qbm.BoltzmannClassifier(nx.complete_graph(14), range(11))],
    ids=["rbm", "graph"],
)
def test_a_classifier_sums_out_missing_cells(model):
    model.set_params(**QUICK | {"n_updates": 600}).fit(PATTERNS, PATTERNS.sum(axis=1) > 4)
    states = all_rows(model.machine_.graph.n_spins)
    chances = probabilities(model.machine_.problem)
    if model.machine_.kinds:
        chances = chances * (states[:, 9] != states[:, 10])
    rows = np.full((3, 9), np.nan)
    rows[1, 0], rows[2, :2] = 1, 0
    fits = ((states[:, :9] == rows[:, None]) | np.isnan(rows[:, None])).all(axis=2)
    on = (fits * chances) @ states[:, 9:11]
    truth = on / on.sum(axis=1, keepdims=True)
    assert truth.min() > 0.05
    np.testing.assert_allclose(model.predict_proba(rows), truth, atol=1e-5)


def test_a_masked_cell_is_missing():
    model, hidden = qbm.RBM(4, **QUICK).fit(PATTERNS), np.eye(14, 9, dtype=bool)
    holed = model.complete(np.where(hidden, np.nan, PATTERNS))
    assert np.array_equal(model.complete(np.ma.masked_array(PATTERNS, hidden)), holed)
