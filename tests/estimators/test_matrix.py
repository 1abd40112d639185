"""Every model, kind of unit and question, enumerated and sampled, against brute force.

A comparison has a control: the same answer must be refused as that of a machine ten times as hot.
"""

import itertools
from dataclasses import dataclass, field, replace
from functools import partial

import dimod
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, rel_entr, softmax

import qbm
from qbm.samplers import Annealer
from tests import matrix, reference
from tests.matrix import CLASSES, Truth, products, questions, trained, training_data, untrained
from tests.oracle import LIMIT, deviation

pytestmark = pytest.mark.filterwarnings(
    "error:.*did not converge:sklearn.exceptions.ConvergenceWarning"
)

GENERATIVE = ("RBM", "DBM", "BoltzmannMachine", "QBM")
JOINT = ("RBMClassifier", "BoltzmannClassifier")
MACHINES, CLASSIFIERS = GENERATIVE + JOINT, (*JOINT, "DBNClassifier")
CLASSICAL = [name for name in MACHINES if name != "QBM"]
N_DRAWS = 2000
MOST_EXCESS_LOSS = 0.25  # the shares of the classes alone have about 0.8
# What sampled answers are worth in independent draws: a row's chances are good to 0.05.
WORTH_OF_A_ROW, WORTH_OF_DRAWS = 100, 1000
WORDS = {
    "holed": ("whole", "holed"),
    "sampled": ("enumerated", "sampled"),
    "labelled": ("unlabelled", "labelled"),
}


def crossed(names, *axes):
    """Each model with the units that it takes, and each axis off and on."""
    keys, cases = ("name", "units", *axes), []
    for name, units, *flags in itertools.product(names, matrix.VARIABLES, *[(0, 1)] * len(axes)):
        case = dict(zip(keys, (name, units, *map(bool, flags)), strict=True))
        if (units == "table" and name in matrix.BITS_ONLY) or (
            case.get("labelled") and name in GENERATIVE
        ):
            continue
        words = [WORDS[axis][flag] for axis, flag in zip(axes, flags, strict=True)]
        label = "-".join([name, units, *words])
        cases.append(pytest.param(*case.values(), id=label))
    return pytest.mark.parametrize(keys, cases)


@pytest.fixture
def sampled():
    return False


@pytest.fixture
def model(name, units, sampled, force_sampling):
    model = trained(name, units)
    if sampled:
        force_sampling()
    return model


@pytest.fixture
def truth(model, units):
    return Truth(model, units)


def check(error, oracle):
    """`error(oracle)` is in standard errors."""
    assert error(oracle) < LIMIT < error(replace(oracle, beta=oracle.beta / 10))


def asked(units, holed, labelled):
    """The rows, their labels or `None`, and the keyword that gives a model those labels."""
    X, y = questions(units, holed)
    return (X, y, {"y": y}) if labelled else (X, None, {})


# Scores.


def score_error(found, truth, stderr, bound):
    """A lower bound may be up to half a nat too low."""
    assert bound in (None, "lower")
    excess = np.maximum(found - truth, truth - found - 0.5 * (bound == "lower"))
    return np.max(excess) / (stderr + 1e-6)


@crossed(MACHINES, "holed", "labelled", "sampled")
def test_scores(model, truth, name, units, holed, labelled, sampled):
    X, y, labels = asked(units, holed, labelled)
    mean, each = model.log_likelihood(X, **labels), model.score_samples(X, **labels)
    assert mean.converged and mean.stderr < 0.1 and each.shape == (len(X),)
    if not sampled:
        assert (mean.method, mean.stderr, mean.bound) == ("exact", 0, None)
    else:
        assert mean.stderr > 0
    # Sampling gives a QBM the Golden-Thompson bound, in which the seen qubits are clamped.
    is_clamped = sampled and name == "QBM"
    assert not is_clamped or mean.bound == "lower"
    scores = partial(truth.scores, X, y, measured=not is_clamped)
    assert score_error(mean.value, scores().mean(), mean.stderr, mean.bound) < LIMIT
    stderr = mean.stderr * len(X) ** 0.5
    check(lambda o: score_error(each, scores(o), stderr, mean.bound), truth.oracle)


# Draws.


def check_draws(truth, rows, given, sampled, beta=1.0):
    found, n_draws = products(truth.values(rows)).mean(axis=0), len(rows)
    worth = min(n_draws, WORTH_OF_DRAWS) if sampled else n_draws
    oracle = replace(truth.oracle, beta=beta)
    check(lambda o: deviation(found, *truth.moments(given, o), worth), oracle)


def of_class(truth, label, values=None):
    values = np.full(truth.n_inputs, np.nan) if values is None else values
    return np.append(values, 2 * (label == CLASSES) - 1)


@pytest.mark.parametrize("beta", [1.0, 0.6])
@crossed(MACHINES, "labelled", "sampled")
def test_sample(model, truth, labelled, sampled, beta):
    rows = model.sample(N_DRAWS, random_state=0, given="b" if labelled else None, beta=beta)
    check_draws(truth, rows, of_class(truth, "b") if labelled else (), sampled, beta)


@crossed(MACHINES, "labelled", "sampled")
def test_sample_given_cells(model, truth, units, labelled, sampled):
    given = {"dose": 23.0, "fever": 0.0} if units == "table" else {1: 0.0}
    columns = pd.DataFrame(questions(units, holed=False)[0]).columns
    values = truth.values(pd.DataFrame([given]).reindex(columns=columns))[0]
    rows = model.sample(N_DRAWS, random_state=0, given=given | ({"label": "b"} if labelled else {}))
    check_draws(truth, rows, of_class(truth, "b", values) if labelled else values, sampled)


@dataclass(frozen=True, kw_only=True)
class CountingAnnealer(Annealer):
    calls: list = field(default_factory=list, compare=False, repr=False)

    @property
    def abilities(self):
        abilities = super().abilities

        def sweep(*arguments):
            self.calls.append("sweep")
            return abilities.sweep(*arguments)

        return replace(abilities, sweep=sweep)

    def read(self, *arguments, **options):
        self.calls.append("read")
        return super().read(*arguments, **options)


def check_sampler(model, truth, name, sampler):
    label = "b" if name in JOINT else None
    rows = model.sample(500, random_state=0, given=label, sampler=sampler)
    check_draws(truth, rows, of_class(truth, label) if label else (), sampled=True)


@crossed(CLASSICAL)
def test_sample_reads_a_dimod_sampler(model, truth, name):
    check_sampler(model, truth, name, sampler := reference.SecretTemperature())
    assert sampler.n_calls > 0


@crossed(CLASSICAL)
def test_sample_uses_an_annealer(model, truth, name, units):
    """It makes the sweeps where all free units are bits. Otherwise it may only propose states."""
    check_sampler(model, truth, name, sampler := CountingAnnealer())
    assert "sweep" in sampler.calls if units == "bits" else sampler.calls


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("units", matrix.VARIABLES)
def test_sweeps_may_be_given_in_the_samplers_text(units, force_sampling):
    model = trained("RBM", units)
    force_sampling()
    in_text = model.sample(200, random_state=0, sampler="sa:n_sweeps=7")
    assert np.array_equal(in_text, model.sample(200, random_state=0, sampler="sa", n_sweeps=7))
    assert not np.array_equal(in_text, model.sample(200, random_state=0, sampler="sa", n_sweeps=9))


# Answers for each row.


def worth(sampled):
    return WORTH_OF_A_ROW if sampled else np.inf


@crossed(MACHINES, "holed", "labelled", "sampled")
def test_complete(model, truth, units, holed, labelled, sampled):
    X, y, labels = asked(units, holed, labelled)
    filled = model.complete(X, **labels)
    assert type(filled) is type(X) and filled.shape == X.shape
    found, seen = truth.values(filled), ~np.isnan(truth.values(X))
    assert found[seen] == pytest.approx(truth.values(X)[seen])
    variance = truth.means(X, y, truth.oracle)[1, :, : truth.n_inputs]

    def error(oracle):
        mean = truth.means(X, y, oracle)[0, :, : truth.n_inputs]
        if units == "bits":
            return deviation(found, mean, variance, worth(sampled))
        # A bit or a category gets its likeliest level: by how much does the chosen one fall short?
        shortfalls = [
            mean[:, 2:5].max(axis=1) - mean[:, 2:5][found[:, 2:5] > 0],
            (np.abs(mean) - found * mean)[:, [0, 5]],
        ]
        return max(
            deviation(found[:, 1], mean[:, 1], variance[:, 1], worth(sampled)),
            *(deviation(gap, 0 * gap, 4, worth(sampled)) for gap in shortfalls),
        )

    if holed:
        check(error, truth.oracle)


@crossed(MACHINES, "labelled", "sampled")
def test_complete_by_draws(model, truth, units, labelled, sampled):
    (X, y, labels), n_draws = asked(units, True, labelled), 150
    copies = model.complete(X, **labels, n_draws=n_draws, random_state=0)
    assert len(copies) == n_draws
    found = np.mean([products(truth.values(copy)) for copy in copies], axis=0)

    def error(oracle):
        moments = np.stack([truth.moments(row, oracle) for row in truth.values(X, y)], axis=1)
        return deviation(found, *moments, min(n_draws, worth(sampled)))

    check(error, truth.oracle)


@crossed(MACHINES, "holed", "sampled")
def test_transform(model, truth, units, holed, sampled):
    X, _ = questions(units, holed)
    found, hidden = 2 * model.transform(X) - 1, slice(model.machine_.n_visible, None)

    def error(oracle):
        means = truth.means(X, None, oracle, measured=False)[..., hidden]
        return deviation(found, *means, worth(sampled))

    check(error, truth.oracle)


@crossed(JOINT, "holed", "sampled")
def test_predict_proba(model, truth, units, holed, sampled):
    X, _ = questions(units, holed)
    found = model.predict_proba(X)

    def error(oracle):
        on = (1 + truth.means(X, None, oracle)[0, :, truth.n_inputs :][:, :3]) / 2
        shares = on / on.sum(axis=1, keepdims=True)
        return deviation(found, shares, shares * (1 - shares), worth(sampled))

    check(error, truth.oracle)


def excess_loss(model, units, holed):
    """The mean KL divergence from the source's P(class | row)."""
    X, _ = matrix.data(units, 60, seed=3)
    X = matrix.with_holes(X, np.random.default_rng(4).random(X.shape) < 0.3 * holed)
    return rel_entr(softmax(matrix.true_log_p(X), axis=1), model.predict_proba(X)).sum(1).mean()


@crossed(CLASSIFIERS, "holed", "sampled")
def test_predictions_are_near_those_of_the_source(model, units, holed):
    assert excess_loss(model, units, holed) < MOST_EXCESS_LOSS


# Exchange.


@crossed(MACHINES)
def test_to_bqm(model, truth):
    """It holds the classical energy, with Gaussian units integrated out."""
    bqm = model.to_bqm().change_vartype(dimod.SPIN, inplace=False)
    variables = list(bqm.variables)
    log_z = logsumexp(-bqm.energies((reference.all_spins(len(variables)), variables)))

    def error(oracle):
        whole = oracle.given()
        states, which = np.unique(whole.spins[:, ~oracle.is_real], axis=0, return_inverse=True)
        log_p = -bqm.energies((states, variables)) - log_z
        return np.abs(log_p - np.log(np.bincount(which, whole.p))).max() / 1e-3 * LIMIT

    check(error, replace(truth.oracle, gamma=0))


@crossed(CLASSICAL)
def test_audit_takes_a_model(model):
    of_model = qbm.audit("sa", model, n_reads=500, random_state=0)
    of_bqm = qbm.audit("sa", model.to_bqm(), n_reads=500, random_state=0)
    assert of_model.moment_error == of_bqm.moment_error


@crossed(matrix.MODELS, "sampled")
def test_a_loaded_model_gives_the_same_answers(model, name, units, tmp_path):
    model.save(tmp_path / "model.qbm")
    loaded, (X, _) = qbm.load(tmp_path / "model.qbm"), questions(units, holed=True)
    question = "predict_proba" if name in CLASSIFIERS else "transform"
    assert type(loaded) is type(model)
    assert np.array_equal(getattr(loaded, question)(X), getattr(model, question)(X))
    if name in MACHINES:
        assert np.array_equal(Truth(loaded, units).scores(X), Truth(model, units).scores(X))


# Training.


def check_learned(model, name, units):
    if name in MACHINES:
        assert matrix.share_learned(model, units) > 0.5
    if name in CLASSIFIERS:
        assert excess_loss(model, units, holed=False) < MOST_EXCESS_LOSS


@pytest.fixture
def fresh(name, sampled, force_sampling):
    if not sampled:
        return untrained(name)
    force_sampling()
    return untrained(name, sampler=f"{'sqa' if name == 'QBM' else 'sa'}:n_reads=32")


@crossed(matrix.MODELS, "holed", "sampled")
def test_fit(fresh, name, units, holed):
    check_learned(fresh.fit(*training_data(units, holed)), name, units)


@crossed(MACHINES, "holed", "sampled")
def test_partial_fit(fresh, name, units, holed):
    X, y = training_data(units, holed)
    for _ in range(12):
        fresh.partial_fit(X, y, **{"classes": CLASSES} if name in JOINT else {})
    check_learned(fresh, name, units)


@crossed(JOINT)
def test_partial_fit_keeps_classes_that_its_first_rows_lack(name, units):
    X, y = training_data(units)
    model = untrained(name).partial_fit(X[y != "c"], y[y != "c"], classes=CLASSES)
    model.partial_fit(X, y, sample_weight=np.ones(len(y)))
    assert list(model.classes_) == list(CLASSES)
    assert model.predict_proba(X[:4]).sum(axis=1) == pytest.approx(np.ones(4))


def test_a_stack_of_rbms_may_begin_on_a_table():
    first, (X, _) = trained("RBM", "table"), questions("table", holed=True)
    second = qbm.RBM(2, **matrix.SETTINGS).fit(first.transform(training_data("table")[0]))
    deep = qbm.DBM.from_rbms([first, second])
    assert deep.weights_[0] == pytest.approx(first.components_.T)
    assert deep.weights_[1] == pytest.approx(second.components_.T / 2)
    assert deep.score_samples(X) == pytest.approx(Truth(deep, "table").scores(X))


# Transverse fields.


@pytest.mark.parametrize("holed", [False, True], ids=WORDS["holed"])
def test_a_qbm_trains_on_its_exact_likelihood(holed):
    model = untrained("QBM", objective="exact").fit(*training_data("bits", holed))
    check_learned(model, "QBM", "bits")


@pytest.mark.parametrize(
    "recipe",
    ["whitened", "centred", "classic"],
)
def test_every_recipe_learns_gamma(recipe):
    model = untrained("QBM", objective="exact", learn_gamma=True, recipe=recipe, n_updates=50)
    assert np.abs(model.fit(*training_data("bits")).gamma_ - 0.7).max() > 0.01


@pytest.mark.parametrize("data_phase", ["exact", "sampler"])
def test_a_qbm_takes_a_data_phase(data_phase):
    model = untrained("QBM", sampler="sqa", data_phase=data_phase)
    check_learned(model.fit(*training_data("bits")), "QBM", "bits")


@pytest.mark.parametrize("holed", [False, True], ids=WORDS["holed"])
def test_the_score_of_uncoupled_qubits(holed):
    bqm = dimod.BQM.from_ising(dict(enumerate([0.3, -1.0, 0.0, 2.0, -0.5, 0.7])), {})
    model, (X, _) = qbm.BoltzmannMachine.from_bqm(bqm, 5, gamma=0.7), questions("bits", holed)
    assert model.score_samples(X) == pytest.approx(Truth(model, "bits").scores(X))


def test_a_dbm_in_a_transverse_field():
    model = qbm.DBM((2, 1), gamma=0.7, **matrix.SETTINGS).fit(*training_data("bits"))
    truth, (X, _) = Truth(model, "bits"), questions("bits", holed=True)
    assert truth.oracle.gamma == pytest.approx(0.7)
    assert model.score_samples(X) == pytest.approx(truth.scores(X))
    check_draws(truth, model.sample(N_DRAWS, random_state=0), (), sampled=False)
    check_learned(model, "DBM", "bits")


# Refusals that stay.


@pytest.mark.parametrize("column", ["dose", "ward"])
@pytest.mark.parametrize("name", matrix.BITS_ONLY)
def test_other_units_need_layers_and_no_transverse_field(name, column):
    X, y = training_data("table")
    with pytest.raises(qbm.InputError, match="binary"):
        untrained(name).fit(X[["smoker", column, "fever"]], y)


def test_a_dbm_in_a_transverse_field_refuses_other_units():
    with pytest.raises(qbm.InputError, match=r"binary|transverse"):
        qbm.DBM((2, 1), gamma=0.7, **matrix.SETTINGS).fit(*training_data("table"))


def test_mean_field_is_refused_in_a_transverse_field():
    X, _ = training_data("bits")
    with pytest.raises(qbm.InputError, match="classical"):
        trained("QBM", "bits").transform(X, "mean-field")
    with pytest.raises(qbm.InputError, match="classical"):
        untrained("BoltzmannMachine", gamma=0.7, data_phase="mean-field").fit(X)


@pytest.mark.parametrize("question", ["sample", "score_samples", "log_likelihood", "complete"])
def test_a_discriminative_rbm_has_no_model_of_rows(question):
    model = untrained("RBMClassifier", objective="discriminative", n_updates=5)
    model.fit(*training_data("bits"))
    with pytest.raises(qbm.InputError, match="discriminative"):
        getattr(model, question)(3 if question == "sample" else questions("bits", holed=True)[0])
