"""Default training on data with separate modes, and what a fit says about itself."""

import re

import dimod
import neal
import networkx as nx
import numpy as np
import openjij
import pytest
from dwave.samplers import SimulatedAnnealingSampler
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

import qbm
from qbm.core.whitening import damped_part, strong_directions
from qbm.samplers import Annealer, Population, annealing
from qbm.samplers import population as population_module
from tests.reference import GRAPHS
from tests.trained import clusters, shares_of, two_modes

NO_MISS = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
PATTERNS = qbm.data.bars_and_stripes(3)
SHARES = [0.6, 0.2, 0.12, 0.06, 0.02]


@NO_MISS
def test_wine_keeps_the_shares_of_its_classes():
    wine = load_wine(as_frame=True)
    table = wine.data.assign(kind=wine.target_names[wine.target])

    def error(sampler, numbers):
        drawn = qbm.RBM(sampler=sampler, numbers=numbers, random_state=0).fit(table).sample(3000)
        shares = (rows["kind"].value_counts(normalize=True) for rows in (drawn, table))
        return next(shares).sub(next(shares), fill_value=0).abs().max()

    assert error("neal", "auto") < 0.05 and error("neal", "codes") < 0.05
    with pytest.warns(ConvergenceWarning, match="misses the data's moments.* by up to 0.[2-9]"):
        assert error("sa:population=false", "codes") > 0.2


@pytest.mark.parametrize(("kind", "width"), [(qbm.RBM, 500), (qbm.DBM, 200)])
@NO_MISS
def test_every_cluster_keeps_its_share(kind, width):
    rows, centres, shares = clusters(width, SHARES, 4000, seed=1)
    model = kind(sampler="sa", random_state=1).fit(rows)
    found = shares_of(model.sample(10_000), centres)
    assert np.abs(found - shares).max() < 0.03 and found.min() > 0.01
    assert model.score(rows[:500]) > -0.21 * width  # 5% of flips cost 0.199 nats a bit


def test_quenches_find_a_mode_that_holds_no_data(monkeypatch):
    rows, centres, shares = clusters(500, SHARES, 4000, seed=1)
    model = qbm.RBM(sampler="sa", recipe="centred", n_updates=800, random_state=1)
    assert np.abs(shares_of(model.fit(rows).sample(2000), centres) - shares).max() < 0.15
    monkeypatch.setattr(population_module, "_N_QUENCHED_KEPT", 0)
    with pytest.warns(ConvergenceWarning, match="misses"):
        assert np.abs(shares_of(model.fit(rows).sample(2000), centres) - shares).max() > 0.3


@NO_MISS
def test_a_quantum_machine_needs_its_population_too():
    rows, model = two_modes(7), qbm.QBM(2, n_updates=600, learning_rate=0.1, random_state=0)
    assert model.fit(rows).sample(4000).mean() == pytest.approx(rows.mean(), abs=0.04)
    with pytest.warns(ConvergenceWarning, match="fresh anneals by sqa"):
        model.set_params(sampler__population=False).fit(rows)


@NO_MISS
def test_a_flat_likelihood_is_trained_until_the_coupling_is_right():
    lattice = nx.convert_node_labels_to_integers(nx.grid_2d_graph(6, 6, periodic=True))
    bqm = dimod.BQM(dict.fromkeys(lattice, 0), dict.fromkeys(lattice.edges, -1), 0, "SPIN")
    reads = qbm.samplers.as_dimod("sa").sample(
        bqm, beta=1 / 1.6, num_reads=100_000, num_sweeps=300, seed=0
    )
    rows = reads.samples(sorted_by=None)[:, range(36)] > 0
    model = qbm.BoltzmannMachine(sampler="sa", random_state=0).fit(rows)
    learned = model.to_bqm("SPIN").quadratic
    assert -1.6 * np.mean([learned[edge] for edge in lattice.edges]) == pytest.approx(1, abs=0.05)
    assert model.n_updates_ == model.history_["update"].max() in (6000, 14_000)


def test_a_fit_goes_on_only_if_nobody_chose_its_length_and_resumes_there(tmp_path, monkeypatch):
    monkeypatch.setattr("qbm.estimators.base.DEFAULT_UPDATES", 40)
    rows, model = two_modes(6), qbm.RBM(2, sampler="sa", learning_rate=0.1, random_state=0)
    unbroken = model.fit(rows).components_
    assert model.n_updates_ == 280

    def interrupt(model, record):
        if record["update"] == 100:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(rows, callbacks=[interrupt], folder=tmp_path)
    assert np.array_equal(qbm.load(tmp_path).resume(rows).components_, unbroken)
    assert model.set_params(n_updates=40).fit(rows).history_["update"].max() == 40


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("sampler", ["sa", "gibbs", "sa:population=false"])
def test_the_miss_is_the_true_one_whatever_the_sampler(sampler, exact, force_sampling, recwarn):
    force_sampling(not exact)
    rows = clusters(100, [0.6, 0.3, 0.1])[0]
    model = qbm.RBM(6, sampler=sampler, n_updates=600, random_state=0).fit(rows)
    force_sampling(False)
    last, drawn = model.history_.iloc[-1], model.sample(20_000)

    def chances(visible):
        hidden, one = model.transform(visible), np.ones((len(visible), 1))
        return np.hstack([visible, one]).T @ np.hstack([hidden, one]) / len(visible)

    truth = np.abs(chances(rows) - chances(drawn)).max()
    assert abs(last["moment_miss"] - truth) < 0.015 + 3 * last["moment_miss_stderr"]
    assert (truth > 0.15) == (sampler != "sa") == bool(recwarn.list)


@NO_MISS
def test_the_history_shows_the_gap_close_to_its_noise():
    history = qbm.RBM(sampler="sa", random_state=0).fit(qbm.data.load("modes").train).history_
    ratios = history["moment_gap"] / history["moment_noise"]
    assert ratios.iloc[-1] < 1.5 and history["ess"].between(32, 128).all()
    assert history["acceptance"].iloc[-1] > 0.7
    slow = qbm.BoltzmannMachine(sampler="sa", n_updates=400, learning_rate=1e-5, random_state=0)
    with pytest.warns(ConvergenceWarning):
        last = slow.fit(two_modes(8)).history_.iloc[-1]
    assert last["moment_gap"] > 10 * last["moment_noise"]
    labels = [axes.get_ylabel() for axes in qbm.plots.training(history).axes]
    assert {"effective sample size", "share of jumps accepted"} < set(labels)


@pytest.mark.parametrize("sampler", ["neal", neal.SimulatedAnnealingSampler()])
def test_with_neal_every_sweep_is_neals(sampler, monkeypatch):
    calls, real = [], SimulatedAnnealingSampler.sample

    def counted(self, bqm, **settings):
        calls.append(len(settings["beta_schedule"]))
        return real(self, bqm, **settings)

    monkeypatch.setattr(SimulatedAnnealingSampler, "sample", counted)
    monkeypatch.setattr(annealing, "anneal", None)
    model = qbm.RBM(3, sampler=sampler, n_updates=20, random_state=0).fit(PATTERNS)
    assert calls.count(5) >= 20 and calls.count(50) >= 3 and "swept by" in model.statistics_


@pytest.mark.parametrize(
    ("sampler", "words"),
    [
        ("sa", r"a population swept by sa \([\d,]+ of [\d,]+ proposals from anneals accepted\)"),
        ("neal:population=false", "fresh anneals by neal"),
        ("population", "a population swept by qbm's kernels, with no annealer"),
        ("gibbs", "gibbs"),
        (openjij.SASampler(), "openjij's SASampler"),
        (
            "openjij:SASampler:population=true",
            "a population .* kernels, with proposals from open.*",
        ),
        ("virtual-qpu:size=3", r"virtual-qpu \(simulated\)"),
        ("virtual-qpu:size=3,population=true", r".* kernels, .* from virtual-qpu \(simulated\) .*"),
        (Population(annealer=Annealer(n_sweeps=9), every=2), "a population swept by sa .*"),
    ],
)
def test_the_history_and_the_file_say_what_ran(sampler, words, tmp_path):
    qbm.RBM(3, sampler=sampler, n_updates=6, random_state=0).fit(PATTERNS).save(tmp_path / "m.qbm")
    model = qbm.load(tmp_path / "m.qbm")
    assert re.fullmatch(words, model.statistics_)
    assert model.statistics_.startswith(model.history_["statistics"].iloc[-1])
    assert ("anneal_accepted" in model.history_) == ("accepted" in model.statistics_)


@NO_MISS
def test_a_device_proposes_to_a_model_beyond_its_limits():
    model = qbm.RBM(8, n_updates=400, learning_rate=0.15, random_state=0)
    model.set_params(sampler="virtual-qpu:size=3,n_reads=32,population=true").fit(PATTERNS)
    assert model.score(PATTERNS) > -np.log(14) - 0.3 and "at_limit" not in model.history_
    assert model.history_["qpu_calls"].iloc[-1] >= model.plan(PATTERNS)["calls"].item() == 400 / 8


def test_further_training_keeps_the_population():
    model = qbm.RBM(3, sampler="sa", n_updates=5, random_state=0).fit(PATTERNS)
    assert model.partial_fit(PATTERNS)._model.chains["step"] == 6
    assert model.set_params(sampler__n_reads=9).partial_fit(PATTERNS)._model.chains["step"] == 1


def test_further_training_adds_to_the_record_and_resuming_keeps_the_sampler(tmp_path):
    model = qbm.RBM(3, sampler="gibbs", n_updates=5, random_state=0).fit(PATTERNS)
    with pytest.raises(qbm.InputError, match="began with gibbs"):
        model.set_params(sampler="sa").resume(PATTERNS)
    assert model.partial_fit(PATTERNS).statistics_.startswith(
        "gibbs; then a population swept by sa"
    )


@pytest.mark.parametrize("sampler", ["sa:n_reads=32", Annealer(n_reads=32)])
def test_a_grid_search_reaches_the_samplers_settings(sampler):
    model = qbm.RBM(4, sampler=sampler, n_updates=200, learning_rate=0.2, random_state=0)
    grid = {"sampler__n_sweeps": np.array([1, 50]), "sampler__population": [False]}
    search = GridSearchCV(model, grid, cv=2).fit(np.tile(PATTERNS, (2, 1)))
    found = search.best_estimator_.get_params()
    assert (found["sampler__n_sweeps"], found["sampler__n_reads"]) == (50, 32)
    assert model.sampler == sampler
    with pytest.raises(qbm.InputError, match="Did you mean 'n_sweeps'"):
        model.set_params(sampler__sweeps=3)


@pytest.mark.parametrize("graph", ["deep", "complete", "ring"])
def test_whitening_is_the_same_positive_matrix_on_both_sides(graph, rng):
    graph, rows = GRAPHS[graph], rng.normal(0, 3, (50, 3))
    state, slopes = strong_directions(rows, graph.n_spins), rng.normal(size=graph.n_edges)
    damp = np.eye(graph.n_spins) - state["directions"].T * state["damping"] @ state["directions"]
    matrix = np.zeros((graph.n_spins, graph.n_spins))
    matrix[*graph.edges.T] = slopes
    wanted = (damp @ (matrix + matrix.T) @ damp)[*graph.edges.T]
    assert slopes - damped_part(graph, slopes, **state) == pytest.approx(wanted, abs=1e-5)
    assert damp[:3, :3] @ np.cov(rows.T, bias=True) == pytest.approx(2 * np.eye(3), abs=1e-4)
