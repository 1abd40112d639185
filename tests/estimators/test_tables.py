"""Real tables, as users bring them."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, precision_score, recall_score, roc_auc_score
from sklearn.model_selection import train_test_split

import qbm
from tests.mixed import shares, wards
from tests.trained import clusters, shares_of

QUICK = {"sampler": "sa", "n_updates": 400, "random_state": 0}
WINE = train_test_split(load_wine(as_frame=True).data, test_size=0.3, random_state=0)
IRIS = qbm.data.load("iris")


@pytest.mark.parametrize("sampler", ["sa", "pt", "sa:population=false", "gibbs", "cd"])
def test_the_probabilities_of_all_rows_add_up_to_one(sampler, rng):
    table = pd.DataFrame({name: rng.choice(list("ABCDE"), 2000) for name in "wxyz"})
    model = qbm.RBM(**QUICK | {"sampler": sampler, "n_updates": 200}).fit(table)
    every = pd.DataFrame(itertools.product("ABCDE", repeat=4), columns=table.columns)
    assert np.exp(model.score_samples(every)).sum() == pytest.approx(1)
    assert model.score(table) == pytest.approx(-4 * np.log(5), abs=0.03)
    assert sampler.partition(":")[0] in model.statistics_


def test_binary_codes_say_that_they_waste_probability(rng):
    table = pd.DataFrame({name: rng.choice(list("ABC"), 300) for name in "xy"})
    with pytest.raises(qbm.InputError, match=r"binary units only.*Column 'x'.*numbers='codes'"):
        qbm.BoltzmannMachine(**QUICK).fit(table)
    assert (
        qbm.BoltzmannMachine(numbers="codes", **QUICK).fit(table).log_likelihood(table).bound
        == "lower"
    )


COLUMNS = {
    "real": (lambda rng, n: 1e6 + 1e3 * rng.normal(size=n), np.arange(0.98e6, 1.02e6, 20), 20),
    "in [0, 1]": (lambda rng, n: rng.beta(4, 4, n), np.arange(-2, 3, 0.005), 0.005),
    "skewed": (
        lambda rng, n: rng.lognormal(0, 1.5, n),
        np.sinh(np.arange(-20, 25, 0.005)) / 1e4,
        None,
    ),
    "mostly 0": (
        lambda rng, n: rng.lognormal(6, 0.8, n) * (rng.random(n) < 0.08),
        np.sinh(np.arange(-20.002, 25, 0.005)) / 1e4,
        None,
    ),
    "small count": (lambda rng, n: rng.poisson(2, n), None, 1),
    "wide count": (lambda rng, n: rng.negative_binomial(1, 0.02, n), np.arange(3000), 1),
    "age": (lambda rng, n: rng.binomial(400, 0.5, n), np.arange(400), 1),
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize(
    "model", [qbm.RBM(4, **QUICK), qbm.DBM((3, 2), **QUICK)], ids=["rbm", "dbm"]
)
def test_a_score_integrates_to_one_and_draws_follow_it(model, name, rng):
    make, grid, step = COLUMNS[name]
    values = make(rng, 3000)
    table = pd.DataFrame(
        {
            "x": values,
            "high": np.where(values > np.median(values), "y", rng.choice(list("mn"), 3000)),
        }
    )
    model = clone(model).fit(table)
    grid = np.unique(values) if grid is None else grid
    steps = np.gradient(grid) if step is None else np.full(len(grid), step)
    if name == "mostly 0":
        grid, steps = np.insert(grid, at := np.searchsorted(grid, 0), 0), np.insert(steps, at, 1)
    chances = steps * np.exp(
        [model.score_samples(pd.DataFrame({"x": grid, "high": level})) for level in "ymn"]
    )
    assert chances.sum() == pytest.approx(1, abs=1e-4)
    assert np.exp(model.score(pd.DataFrame({"x": [np.nan], "high": "y"}))) == pytest.approx(
        chances[0].sum(), abs=1e-4
    )
    drawn = model.sample(20_000, 0)
    for cut in np.quantile(values, [0.3, 0.7, 0.96]):
        below = chances[0, grid <= cut].sum()
        assert np.mean((drawn.x <= cut) & (drawn.high == "y")) == pytest.approx(below, abs=0.015)
    assert drawn.x.dtype == table.x.dtype and drawn.x.nunique() > 0.5 * min(table.x.nunique(), 200)
    assert name == "skewed" or drawn.x.std() == pytest.approx(values.std(), rel=0.25)
    assert name == "in [0, 1]" or drawn.x.min() >= 0


@pytest.mark.filterwarnings("error")
def test_wine_with_every_default():
    train, test = WINE
    model, rng = qbm.RBM(random_state=0).fit(train), np.random.default_rng(0)
    scores = model.score_samples(test)
    assert scores.mean() > norm.logpdf(test, train.mean(), train.std()).sum(axis=1).mean() + 1.5
    wrong = test * np.where(np.arange(13) == rng.integers(13, size=(len(test), 1)), 1000, 1)
    assert roc_auc_score(np.arange(108) < 54, np.append(scores, model.score_samples(wrong))) > 0.98
    assert (model.sample(3000).std() / train.std()).between(0.85, 1.15).all()
    assert "neal (Gaussian units summed out)" in model.statistics_
    overfitted = qbm.RBM(sampler="sa", weight_decay=0, n_updates=4000, random_state=0).fit(train)
    assert overfitted.score(test) < scores.mean() - 0.3 and overfitted.trial_.empty


def test_bins_beat_independent_columns_and_say_when_a_value_is_far_out():
    train, test = WINE
    model = qbm.RBM(numbers="bins", n_bins=8, sampler="sa", random_state=0).fit(train)
    assert model.score(test) > -13 * np.log(8) + 1
    with pytest.warns(UserWarning, match="'ash'.*far outside"):
        model.score(test.assign(ash=1000 * test.ash))


def test_an_array_of_numbers_is_a_table_without_names():
    train, test = WINE
    table, array = (qbm.RBM(4, **QUICK).fit(rows) for rows in (train, train.to_numpy()))
    assert np.array_equal(array.score_samples(test.to_numpy()), table.score_samples(test))
    assert np.array_equal(
        array.sample(5, 0, given={2: 2.5}), table.sample(5, 0, given={"ash": 2.5})
    )
    holed = test.mask(test > 100)
    assert np.array_equal(array.complete(holed.to_numpy()), table.complete(holed))
    assert not hasattr(array, "feature_names_in_")


def test_bars_and_stripes_with_a_fifth_missing(rng):
    patterns = qbm.data.bars_and_stripes()
    rows = np.where(rng.random((1500, 16)) < 0.2, np.nan, patterns.repeat(50, axis=0))
    model = qbm.RBM(sampler="sa", random_state=0).fit(rows)
    assert model.score(patterns) > -3.7
    assert np.mean(model.complete(rows[::10]).round() == patterns.repeat(5, axis=0)) > 0.98


@pytest.mark.parametrize(
    "model", [qbm.RBM(8), qbm.DBM((8, 4), n_pretrain_updates=20), qbm.BoltzmannMachine()], ids=repr
)
def test_shares_survive_when_most_cells_are_missing(model, rng):
    rows, centres, real = clusters(16, [0.7, 0.25, 0.05], flip=0.02)
    holed = np.where(rng.random(rows.shape) < 0.6, np.nan, rows)
    model.set_params(**QUICK | {"n_updates": 1200}).fit(holed)
    assert shares_of(model.sample(4000), centres) == pytest.approx(real, abs=0.04)
    row = np.append(np.nan, rows[0, 1:])
    both = model.score_samples([np.append(bit, row[1:]) for bit in (0, 1)])
    assert model.score([row]) == pytest.approx(np.logaddexp(*both))


def test_a_mixed_table_with_no_whole_row(rng):
    table = wards(600)
    holed = table.mask(rng.random(table.shape).argsort(axis=1) < 2)
    model = qbm.RBM(8, **QUICK | {"n_updates": 1000}).fit(holed)
    assert shares(model.sample(4000)) == pytest.approx(shares(table), abs=0.04)
    filled = model.complete(holed)
    assert (filled.b - table.b)[holed.b.isna()].std() < 1.6 and not filled.isna().any().any()
    for classifier in (
        qbm.RBMClassifier(8),
        qbm.RBMClassifier(8, "discriminative"),
        qbm.DBNClassifier((8,), 100),
    ):
        rows, labels = holed.drop(columns="smoker"), table.smoker
        assert classifier.set_params(**QUICK).fit(rows, labels).score(rows, labels) > 0.9


def test_weights_count_like_repeats():
    rows, weights = np.eye(4), np.array([0, 1, 3, 6])
    model = qbm.RBM(4, **QUICK | {"n_updates": 1500}).fit(rows, sample_weight=weights)
    assert np.exp(model.score_samples(rows)) == pytest.approx(weights / 10, abs=0.02)
    assert model.score(rows, sample_weight=weights) == pytest.approx(
        model.score(rows.repeat(weights, 0))
    )
    rows, labels = np.ones((40, 1)), np.arange(40) % 2
    for classifier in (qbm.RBMClassifier(2, **QUICK), qbm.DBNClassifier((2,), 300, **QUICK)):
        classifier.fit(rows, labels, sample_weight=0.5 + labels)
        assert classifier.predict_proba(rows[:1])[0, 1] == pytest.approx(0.75, abs=0.03)
    for bad in ([1, 2], [-1, 1, 1, 1], [0] * 4, [np.nan] * 4, list("abcd")):
        with pytest.raises(qbm.InputError, match="sample_weight"):
            model.fit(np.eye(4), sample_weight=bad)


def test_a_start_from_given_weights(rng):
    rows, weights = qbm.data.bars_and_stripes(2), rng.normal(size=(3, 4))
    model = qbm.RBM.from_weights(weights, [1, 2, 3, 4], -1, **QUICK | {"n_updates": 0}).fit(rows)
    assert model.components_ == pytest.approx(weights)
    assert [*model.intercept_visible_, *model.intercept_hidden_] == pytest.approx(
        [1, 2, 3, 4, -1, -1, -1]
    )
    assert qbm.RBM.from_bqm(model.to_bqm(), n_updates=0).fit(rows).components_ == pytest.approx(
        weights
    )
    assert model.score(rows) < model.set_params(n_updates=100).fit(rows).score(rows)
    with pytest.raises(ValueError, match="read-only"):
        model.components_[:] = 0
    with pytest.raises(qbm.InputError, match="now ask for"):
        model.set_params(n_hidden=5).fit(rows)


@pytest.mark.parametrize(
    "model",
    [qbm.DBM((4, 2), n_pretrain_updates=5), qbm.RBMClassifier(4), qbm.DBNClassifier((4,), 50)],
    ids=repr,
)
def test_warm_start_goes_on_and_resumes(model, tmp_path):
    def stop(model, record):
        raise KeyboardInterrupt

    data = IRIS.train, IRIS.train_labels
    model.set_params(**QUICK | {"n_updates": 100}).fit(*data).save(tmp_path / "m.qbm")
    slow = {"warm_start": True, "learning_rate": 1e-6}
    slow |= {"backprop_rate": 1e-6} if hasattr(model, "backprop_rate") else {}
    ask, unbroken = (
        "predict_proba" if hasattr(model, "classes_") else "score_samples",
        qbm.load(tmp_path / "m.qbm"),
    )
    found = getattr(unbroken.set_params(**slow).fit(*data), ask)(IRIS.test)
    assert found == pytest.approx(getattr(model, ask)(IRIS.test), abs=0.01)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(**slow).fit(*data, callbacks=[stop], folder=tmp_path / "run")
    assert np.array_equal(getattr(qbm.load(tmp_path / "run").resume(*data), ask)(IRIS.test), found)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("share", [0.01, 0.1])
def test_a_rare_class_is_seen_and_calibrated(share, rng):
    labels = rng.random(25_000) < share
    rows = rng.normal(size=(25_000, 6)) + 1.5 * labels[:, None]
    scores = []
    for model in (qbm.RBMClassifier(sampler="sa", random_state=0), LogisticRegression()):
        chances = model.fit(rows[:5000], labels[:5000]).predict_proba(rows[5000:])[:, 1]
        scores.append([f(labels[5000:], chances > 0.5) for f in (recall_score, precision_score)])
        scores[-1].append(log_loss(labels[5000:], chances) / share)
    (*ours, our_loss), (*theirs, their_loss) = scores
    assert (np.subtract(ours, theirs) > -0.05).all() and our_loss < their_loss + 0.05


@pytest.mark.parametrize(
    "rows", [IRIS.train, qbm.data.load("digits-grey").train[:100]], ids=["real", "grey"]
)
def test_input_far_outside_the_range_is_never_clipped_in_silence(rows):
    model = qbm.RBMClassifier(4, **QUICK | {"n_updates": 5}).fit(rows, IRIS.train_labels)
    with pytest.raises(qbm.InputError, match="100 of 100 rows lie far outside"):
        model.score(255 * rows, IRIS.train_labels)
    with pytest.warns(UserWarning, match="1 of 100 rows lie far outside.*row 7"):
        model.predict(rows * np.where(np.arange(100) == 7, 255, 1)[:, None])


def test_what_cannot_be_done_says_why():
    table = wards(50)
    with pytest.raises(qbm.InputError, match="population=true"):
        qbm.RBM(sampler="virtual-qpu:size=2").fit(table)
    with pytest.raises(qbm.InputError, match="transverse field"):
        qbm.QBM().fit(table)
    with pytest.raises(qbm.InputError, match="'a' is empty"):
        qbm.RBM().fit(table.assign(a=np.nan))
