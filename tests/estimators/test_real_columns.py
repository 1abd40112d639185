"""Skewed columns, wild cells, weights and missing cells, against the numbers that made the data."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.integrate import trapezoid
from sklearn.datasets import load_wine

import qbm
from qbm.data.encoding import Encoding
from qbm.data.rows import Rows
from qbm.training.trial import held_out_weights

QUICK = {"sampler": "sa", "n_updates": 400, "weight_decay": 1e-4, "random_state": 0}
TAILS = {
    "log-normal": lambda u: np.exp(2 * u),
    "shifted": lambda u: np.exp(2 * u) - 50,
    "to the left": lambda u: 3 - np.exp(-2 * u),
    "on both sides": lambda u: np.sinh(2 * u),
}


@pytest.mark.parametrize("tail", TAILS)
def test_a_classifier_is_not_blinded_by_a_heavy_tail(tail, rng):
    u = rng.normal(size=(3000, 3))
    X, y = pd.DataFrame(TAILS[tail](u)), u[:, 0] > 0
    model = qbm.RBMClassifier(8, **QUICK).fit(X[:2000], y[:2000])
    assert model.score(X[2000:].clip(X[:2000].min(), X[:2000].max(), axis=1), y[2000:]) > 0.97


@pytest.mark.parametrize("model", [qbm.RBMClassifier(8), qbm.DBNClassifier((8,), n_epochs=30)])
@pytest.mark.parametrize("wild", [-999, 1e9])
def test_one_wild_cell_harms_one_row_of_a_classifier(model, wild, rng):
    y = np.arange(1000) % 2
    X = pd.DataFrame({"t": 36.8 + 2 * y + rng.normal(0, 0.3, 1000)})
    X.iloc[1] = wild
    with pytest.warns(UserWarning, match="1 of 1,000 rows lie far outside.*row 1 in column 't'"):
        assert model.set_params(**QUICK).fit(X, y).score(X, y) > 0.995


@pytest.mark.filterwarnings("ignore:.*far outside")
@pytest.mark.parametrize("n_levels", [2, 5])
@pytest.mark.parametrize("share", [0.001, 0.05])
def test_a_sentinel_does_not_crush_a_column_of_few_values(n_levels, share, rng):
    ratings = rng.integers(n_levels, size=1000)
    X, y = pd.DataFrame({"rating": ratings, "other": rng.normal(size=1000)}), ratings > 0
    X.iloc[: (n := round(1000 * share)), 0] = -999
    model = qbm.RBMClassifier(8, **QUICK).fit(X, y)
    assert model.score(X[n:], y[n:]) > 0.99
    assert model.predict_proba(X[:1]).sum() == pytest.approx(1)  # what training had is not refused


@pytest.mark.parametrize(("whole", "wild"), [(False, -999), (True, -999), (True, 99_999)])
def test_one_wild_cell_harms_one_row_of_a_model(whole, wild, rng):
    clean = pd.DataFrame(rng.normal(50, 10, (1000, 1)) + rng.normal(0, 5, (1000, 2)))
    clean = clean.round() if whole else clean
    table = clean.copy()
    table.iloc[0, 0] = wild
    usual = qbm.RBM(4, **QUICK).fit(clean).score(clean[1:])
    with pytest.warns(UserWarning, match="far outside"):
        model = qbm.RBM(4, **QUICK).fit(table)
        scores = model.score_samples(table)
    assert scores[1:].mean() == pytest.approx(usual, abs=0.05) and scores[0] < scores[1:].min() - 5
    assert model.sample(5000).std().tolist() == pytest.approx(clean.std().tolist(), rel=0.08)


@pytest.mark.filterwarnings("ignore:.*far outside")
@pytest.mark.parametrize("tail", [*TAILS, "wild"])
def test_a_warped_or_fenced_density_sums_to_one(tail, rng):
    u = rng.normal(size=1000)
    values = np.append(u, -999) if tail == "wild" else TAILS[tail](u)
    model = qbm.RBM(2, **QUICK | {"n_updates": 100}).fit(pd.DataFrame(values))
    assert model.encoding_.columns[0].rule() != "a Gaussian unit"
    steps = np.geomspace(1e-5, 1e5, 5000)
    grid = np.unique(
        [centre + np.append(-steps, steps) for centre in (0, values.min(), values.max())]
    )
    usual = np.tile(values, 70)  # a table of mostly far rows would be refused
    density = np.exp(model.score_samples(pd.DataFrame(np.append(grid, usual)))[: len(grid)])
    assert trapezoid(density, grid) == pytest.approx(1, abs=0.01)


def test_a_large_far_cluster_and_a_sparse_column_are_not_wild(rng):
    cluster = rng.normal(size=1000) + 30 * (np.arange(1000) < 50)
    sparse = np.where(np.arange(1000) < 10, rng.normal(50, 1, 1000), 0)
    table = pd.DataFrame({"cluster": cluster, "sparse": sparse})
    encoding = Encoding.learn(table)
    assert encoding.columns[0].rule() == "a Gaussian unit"
    assert encoding.decode(encoding.encode(table)).to_numpy() == pytest.approx(table.to_numpy())


def mixed_table(n_rows, rng):
    return pd.DataFrame(
        {
            "real": rng.normal(size=n_rows),
            "skewed": rng.lognormal(0, 2, n_rows),
            "count": rng.negative_binomial(1, 0.05, n_rows),
            "zeros": rng.lognormal(size=n_rows) * (rng.random(n_rows) < 0.5),
            "level": rng.choice(list("abc"), n_rows),
        }
    ).mask(rng.random((n_rows, 5)) < 0.1)


@pytest.mark.parametrize("classifier", [False, True])
@pytest.mark.parametrize("numbers", ["auto", "bins", "codes"])
def test_whole_weights_encode_as_repeated_rows(classifier, numbers, rng):
    table, weights = mixed_table(200, rng), rng.geometric(0.2, 200)
    repeated = Encoding.learn(table.loc[table.index.repeat(weights)], classifier, numbers)
    assert Encoding.learn(table, classifier, numbers, weights=weights.astype(float)) == repeated
    if not (classifier and numbers == "codes"):  # which learns nothing but the levels
        assert Encoding.learn(table, classifier, numbers) != repeated


@pytest.mark.parametrize("form", ["table", "array", "counts"])
@pytest.mark.parametrize("model", [qbm.RBM(2), qbm.RBMClassifier(2)])
def test_a_row_of_weight_zero_changes_nothing(model, form, rng):
    table = mixed_table(60, rng).assign(bit=np.arange(60) % 2)
    labels, weights = np.arange(61) % 2 + 5 * (np.arange(61) == 60), np.append(np.full(60, 2), 0)
    more = pd.concat([table, pd.DataFrame([[1e9, -5, 0.5, -1, "new", 7]], columns=table.columns)])
    model.set_params(sampler="sa", n_updates=30, random_state=0)

    def fitted(rows):
        n = len(rows)
        if form == "counts":
            return model.fit(rows.assign(num_occurrences=weights[:n]), labels[:n]).to_bqm()
        rows = rows.drop(columns="level").to_numpy() if form == "array" else rows
        return model.fit(rows, labels[:n], sample_weight=weights[:n]).to_bqm()

    assert fitted(more) == fitted(table)


def test_counted_rows_keep_their_common_value_apart(rng):
    visits = rng.negative_binomial(1, 0.15, 20_000)
    rows = pd.DataFrame({"v": visits, "sick": rng.random(20_000) < np.where(visits > 0, 0.5, 0.1)})
    counts = rows.value_counts()
    model = qbm.RBM(4, sampler="sa", n_updates=600, random_state=0)
    model.fit(counts.index.to_frame(index=False), sample_weight=counts)
    assert model.sample(20_000, given={"v": 0}).sick.mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("total", [1, 7800])
def test_weighted_levels_are_no_identifier(total):
    table, shares = pd.DataFrame({"month": list("abcdefghijkl")}), np.arange(1, 13) / 78
    weights = np.round(total * shares, 6)
    model = qbm.RBM(2, **QUICK).fit(table, sample_weight=weights)
    assert np.exp(model.score_samples(table)) == pytest.approx(shares, abs=0.02)


def test_large_whole_weights_of_a_survey_are_no_repeats(rng):
    table, weights = load_wine(as_frame=True).data, rng.integers(800, 1200, 178)
    whole, other = (
        qbm.RBM(4, sampler="sa", n_updates=50, random_state=0).fit(table, sample_weight=w).trial_
        for w in (weights, weights + 0.5)
    )
    assert whole["weight_decay"][0] == other["weight_decay"][0] > 0.05
    bits, counts = qbm.data.bars_and_stripes(3), np.full(14, 1000.0)
    assert Rows(bits, weights=counts).n_counted == 14_000
    assert Rows(np.vstack([bits, bits]), weights=np.tile(counts, 2)).n_counted == 28


def test_the_trial_holds_out_repeats_and_not_whole_states(rng):
    counts = np.array([5000.0, 3000, 1000, 500])
    out = held_out_weights(Rows(np.eye(4), weights=counts), None, 1000, rng)
    assert (np.abs(out - counts / 5) < 4 * np.sqrt(counts * 0.16)).all()


@pytest.mark.parametrize(
    ("model", "linked"),
    [
        (qbm.RBMClassifier(8), True),
        (qbm.RBMClassifier(8, "discriminative"), False),  # which takes columns as independent
        (qbm.DBNClassifier((8,), n_epochs=40), True),
    ],
)
def test_training_draws_a_missing_bit_and_takes_no_mean(model, linked, rng):
    b = rng.integers(0, 2, 6000)
    a, y = b ^ (rng.random(6000) < (0.2 if linked else 0.5)), b ^ (rng.random(6000) < 0.1)
    X = np.c_[a, np.where(rng.random(6000) < 0.6, np.nan, b)]
    model.set_params(**QUICK | {"n_updates": 1000, "n_reports": 2})
    model.fit(X, y, validation=(X[:1000], y[:1000]))
    found = model.predict_proba([[0, 0], [1, 0], [0, 1], [1, 1]])[:, 1]
    assert found == pytest.approx([0.1, 0.1, 0.9, 0.9], abs=0.04)
    true = np.where(np.isnan(X[:, 1]), 0.26 + 0.48 * a if linked else 0.5, 0.1 + 0.8 * b)
    expected = np.log(np.where(y, true, 1 - true))[:1000].mean()
    assert model.history_["validation"].iloc[-1] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("kind", ["log-normal", "zeros", "ratings", "counts", "bins", "codes"])
def test_a_completed_number_is_its_mean(kind, rng):
    n, group = 4000, np.arange(4000) % 2
    values = {
        "zeros": rng.lognormal(5, 0.5, n) * (rng.random(n) < 0.2 + 0.2 * group),
        "ratings": rng.choice([1, 2, 3, 4, 5], n, p=[0.3, 0.1, 0.1, 0.1, 0.4]).clip(1 + group),
        "counts": rng.geometric(0.2 - 0.1 * group) - 1,
    }.get(kind, rng.lognormal(group / 2, 1.2))
    numbers = kind if kind in ("bins", "codes") else "auto"
    model = qbm.RBM(6, numbers=numbers, **QUICK | {"n_updates": 1000})
    model.fit(pd.DataFrame({"group": group, "x": values}))
    found = model.complete(pd.DataFrame({"group": [0, 1] * 10, "x": np.nan})).groupby("group").x
    expected = pd.Series(values).groupby(group).mean()
    assert found.mean().tolist() == pytest.approx(expected.tolist(), rel=0.1)
    assert (found.std() < 0.1 * expected).all()


def test_a_vast_sparse_matrix_of_counts_is_refused_at_once():
    counts = scipy.sparse.csr_matrix(([3.0, 1.0], ([0, 1], [0, 1])), (12_000, 10_000))
    with pytest.raises(qbm.InputError, match="12,000 x 10,000 numbers would have to be made dense"):
        qbm.RBM(2, **QUICK).fit(counts)
