import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import qbm
from tests.trained import clusters

IRIS = qbm.data.load("iris")


@pytest.mark.parametrize(
    "model",
    [
        qbm.RBMClassifier(16, sampler="sa", n_updates=600),
        qbm.RBMClassifier(16, "discriminative", n_updates=600),
        qbm.DBNClassifier(sampler="sa", n_updates=100, n_epochs=500),
    ],
)
def test_raw_iris_with_text_labels(model):
    model.set_params(random_state=0).fit(IRIS.train, IRIS.train_labels)
    assert model.score(IRIS.test, IRIS.test_labels) >= 0.9
    assert model.predict_proba(IRIS.test).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(("contrast", "seed"), [(0.3, 1), (0.15, 3), (0.05, 1)])
def test_no_weight_decay_leaves_a_network_at_a_constant(contrast, seed):
    rng, labels = np.random.default_rng(seed), np.arange(1060) % 10
    rows = 0.3 + contrast * (rng.random((10, 32))[labels] + rng.normal(0, 0.45, (1060, 32)))
    rows = rows.clip(0, 1)

    def accuracy(decay):
        model = qbm.DBNClassifier(sampler="cd", n_updates=200, random_state=seed)
        model.set_params(weight_decay=decay).fit(rows[:60], labels[:60])
        return model.score(rows[60:], labels[60:])

    assert accuracy(None) > 0.3 + contrast and accuracy(0.01) < 0.15


@pytest.mark.parametrize(
    ("model", "seed"),
    [(qbm.RBMClassifier(sampler="sa"), 16), (qbm.DBNClassifier(sampler="cd", n_updates=500), 19)],
)
def test_few_noisy_rows_leave_a_classifier_better_than_a_coin(model, seed, rng):
    rows = rng.normal(size=(2150, 10))
    labels = rows[:, 0] + rows[:, 1] + rng.logistic(size=2150) > 0
    train, test = np.split(np.random.default_rng(seed).permutation(2150), [150])
    model.set_params(random_state=seed).fit(rows[train], labels[train])
    assert log_loss(labels[test], model.predict_proba(rows[test])) < np.log(2)


def test_the_generative_objective_classifies_digits():
    digits = qbm.data.load("digits")
    model = qbm.RBMClassifier(32, "generative", sampler="gibbs", n_updates=500, random_state=0)
    assert (
        model.fit(digits.train, digits.train_labels).score(digits.test, digits.test_labels) > 0.78
    )


def test_grid_search_over_a_pipeline_prefers_the_trained_model():
    pipeline = make_pipeline(
        StandardScaler(), qbm.RBMClassifier(8, "discriminative", random_state=0)
    )
    search = GridSearchCV(pipeline, {"rbmclassifier__n_updates": [0, 200]}, cv=2).fit(
        IRIS.train, IRIS.train_labels
    )
    assert search.best_params_ == {"rbmclassifier__n_updates": 200}


@pytest.mark.parametrize(
    ("name", "learns_xor"), [("linear SVM", False), ("RBF SVM", True), ("sigmoid network", True)]
)
def test_baselines(name, learns_xor, rng):
    points = rng.normal(0, 0.1, (240, 2)) + rng.integers(2, size=(240, 2))
    labels = np.not_equal(*(points > 0.5).T)
    model = qbm.baselines.BASELINES[name](0).fit(points[:120], labels[:120])
    assert (model.score(points[120:], labels[120:]) > 0.95) == learns_xor


@pytest.mark.parametrize("dtype", [bool, "boolean", object, "category"])
def test_boolean_labels_stay_boolean_in_any_dtype(dtype):
    rows, labels = np.eye(2)[[0, 1] * 10], pd.Series([True, False] * 10, dtype=dtype)
    model = qbm.RBMClassifier(4, sampler="exact", n_updates=100, random_state=0).fit(rows, labels)
    assert model.classes_.dtype == bool and model.predict(rows[:2]).tolist() == [True, False]


def labelled_clusters(width):
    rows, centres, _ = clusters(width, [0.6, 0.4], 1000, flip=0.1)
    return rows, ((2.0 * rows - 1) @ (2 * centres.T - 1)).argmax(axis=1)


@pytest.mark.parametrize("form", ["bits", "grey", "table"])
@pytest.mark.parametrize(
    "model",
    [qbm.DBNClassifier((8,), n_epochs=30), qbm.RBMClassifier(8, "discriminative")],
    ids=["network", "discriminative"],
)
def test_an_empty_row_gets_about_the_shares_of_the_classes(model, form, rng):
    rows, labels = labelled_clusters(12)
    if form != "bits":
        rows = 0.2 + 0.6 * rows + rng.uniform(-0.2, 0.2, rows.shape)
    if form == "table":
        rows = (
            pd.DataFrame(10 * rows)
            .add_prefix("x")
            .assign(kind=np.array(["a", "b", "c"])[labels * 2])
        )
        rows.loc[::7, "kind"] = "b"
    settings = {"sampler": "sa", "n_updates": 400, "weight_decay": 1e-5, "random_state": 0}
    model.set_params(**settings).fit(rows, labels)
    empty = rows[:1].mask(rows[:1].notna()) if form == "table" else np.full((1, 12), np.nan)
    assert model.predict_proba(empty)[0, 0] == pytest.approx(0.6, abs=0.2)
    assert model.score(rows, labels) > 0.95


@pytest.mark.parametrize("sampled", [False, True])
def test_a_machine_on_a_graph_gives_its_own_odds_and_not_a_vote(sampled, rng, force_sampling):
    rows, labels = labelled_clusters(10)
    labels ^= rng.random(1000) < 0.15
    model = qbm.BoltzmannClassifier(nx.complete_graph(26), range(16), 3, "local")
    model.set_params(sampler="sa", n_updates=400, random_state=0).fit(rows, labels)
    rows, state = model._read_inputs(rows[:60], reset=False).rows, model._states()[-1]
    votes = np.exp(model._log_probabilities(state, rows))
    unknown = np.pad(rows.matrix.astype(float), [(0, 0), (0, 6)], constant_values=np.nan)
    on = qbm.from_machine(model.machine_).complete(unknown)[:, 10:].reshape(-1, 3, 2).sum(axis=1)
    exact = on / on.sum(axis=1, keepdims=True)
    force_sampling(sampled)
    errors = np.abs(model.predict_proba(rows.matrix) - exact)
    assert errors.mean() < (0.04 if sampled else 1e-9) and np.abs(votes - exact).mean() > 0.12


def test_a_discriminative_rbm_is_unsure_of_a_blank_grey_image():
    images, labels = load_digits(return_X_y=True)
    model = qbm.RBMClassifier(32, "discriminative", n_updates=500, weight_decay=1e-5)
    model.set_params(random_state=0).fit(images / 16, labels)
    assert model.predict_proba(np.full((1, 64), np.nan)).max() < 0.35
    assert model.predict_proba(images.mean(axis=0, keepdims=True) / 16).max() > 0.5
