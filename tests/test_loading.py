"""The model file. The fixtures of each format must never be written again."""

import json
import shutil
import zipfile
from pathlib import Path

import gymnasium
import neal
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qbm
from qbm.data.rows import Rows
from qbm.models.imputation import with_means

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"
PATTERNS = qbm.data.bars_and_stripes(2)
TABLE = pd.DataFrame(
    {"größe": [1.5, 2, 7, 3, 4, 9], "kind": list("abcabc"), "ok": [True, False] * 3}
)
STEPS = np.arange(24)
MIXED = pd.DataFrame(
    {
        "real": np.sin(STEPS),
        "mostly 0": np.exp(STEPS / 3) * (STEPS % 3 == 0),
        "count": STEPS % 5,
        "kind": [*"abc", None] * 6,
        "spin": 2 * (STEPS % 2) - 1,
        "same": "x",
    }
)


@pytest.mark.parametrize("rows", [PATTERNS, TABLE])
@pytest.mark.parametrize(
    "model",
    [
        qbm.RBM(3, sampler=qbm.samplers.Gibbs(n_reads=9)),
        qbm.DBM((3, 2), n_pretrain_updates=2),
        qbm.QBM(1, 0.5, numbers="codes"),
        qbm.BoltzmannMachine(numbers="codes"),
        qbm.RBMClassifier(3),
        qbm.DBNClassifier((3, 2), 2),
    ],
)
def test_every_model_comes_back_whole(model, rows, tmp_path):
    labels = list("xyxyxy")
    model.set_params(n_updates=3, random_state=4).fit(rows, labels).save(tmp_path / "m.qbm")
    loaded = qbm.load(tmp_path / "m.qbm")
    assert loaded.get_params() == model.get_params()
    assert loaded.history_.equals(model.history_)
    ask = "predict_proba" if hasattr(model, "classes_") else "score_samples"
    assert np.array_equal(getattr(loaded, ask)(rows), getattr(model, ask)(rows))


@given(
    st.lists(
        st.text() | st.integers(-(2**62), 2**62) | st.tuples(st.integers(), st.text()),
        min_size=4,
        max_size=6,
        unique=True,
    )
)
def test_any_node_labels_survive(tmp_path_factory, nodes):
    path = tmp_path_factory.mktemp("labels") / "m.qbm"
    model = qbm.BoltzmannMachine(nx.path_graph(nodes), nodes[:4], sampler="exact", n_updates=1).fit(
        PATTERNS
    )
    model.save(path)
    assert qbm.load(path).to_bqm() == model.to_bqm()


@given(st.data())
def test_damage_is_refused_or_harmless(tmp_path_factory, data):
    whole, path = (FIXTURES / "model.qbm").read_bytes(), tmp_path_factory.mktemp("damage") / "m.qbm"
    at = data.draw(st.integers(0, len(whole) - 1))
    path.write_bytes(
        whole[:at] + data.draw(st.sampled_from([b"", bytes([whole[at] ^ 255]) + whole[at + 1 :]]))
    )
    try:
        loaded = qbm.load(path)
    except qbm.InputError as error:
        assert str(path) in str(error)
    else:
        assert np.array_equal(loaded.components_, qbm.load(FIXTURES / "model.qbm").components_)


def rewritten(path, header=lambda h: h, **arrays):
    with zipfile.ZipFile(FIXTURES / "model.qbm") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            with new.open(name, "w") as member:
                if name == "header.json":
                    member.write(json.dumps(header(json.loads(old.read(name)))).encode())
                elif Path(name).stem in arrays:
                    np.save(member, arrays[Path(name).stem])
                else:
                    member.write(old.read(name))
    return path


def test_a_file_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(qbm.InputError, match="damaged"):
        qbm.load(rewritten(tmp_path / "m.qbm", fields=np.array([Trap()])))
    assert not (tmp_path / "ran").exists()


def test_unfit_arrays_and_later_formats_are_refused(tmp_path):
    with pytest.raises(qbm.InputError, match="do not fit"):
        qbm.load(rewritten(tmp_path / "a.qbm", couplings=np.zeros(3)))
    with pytest.raises(qbm.InputError, match="Upgrade"):
        qbm.load(rewritten(tmp_path / "b.qbm", lambda h: h | {"format": 99}))


def test_stored_files_of_format_1_open(tmp_path):
    expected = json.loads((FIXTURES / "expected.json").read_text())
    assert qbm.load(FIXTURES / "model.qbm").score_samples(TABLE) == pytest.approx(expected["model"])
    assert qbm.load(FIXTURES / "agent.qbm").q_values().value.max(axis=1) == pytest.approx(
        expected["agent"]
    )
    assert qbm.study.load(FIXTURES / "study")["square"].to_dict("list") == expected["study"]
    run = qbm.load(shutil.copytree(FIXTURES / "run", tmp_path / "run"))
    assert not run.finished_ and run.score(PATTERNS) == pytest.approx(expected["checkpoint"])
    assert run.resume(PATTERNS).score(PATTERNS) > expected["checkpoint"] + 0.2


@pytest.mark.parametrize(
    ("name", "sampler", "source"),
    [
        ("neal", None, "fresh anneals by neal"),
        ("neal", "neal", "fresh anneals by neal"),
        ("sa-object", None, "fresh anneals by sa"),
        ("sqa", None, "fresh anneals by sqa"),
        ("bare-neal", neal.SimulatedAnnealingSampler(), "dwave.samplers.sa.sampler.Simulated"),
        ("device", None, "virtual-qpu (simulated)"),
    ],
)
def test_a_checkpoint_of_format_1_resumes_with_its_own_sampler(name, sampler, source, tmp_path):
    """The expected values are those of an unbroken run in the release that wrote the checkpoint."""
    expected = json.loads((FIXTURES / "resumed/expected.json").read_text())[name]
    qbm.load(FIXTURES / f"resumed/{name}.qbm").save(tmp_path / "again.qbm")
    model = qbm.load(tmp_path / "again.qbm")
    model.set_params(sampler=sampler or model.sampler).resume(PATTERNS)
    assert model.machine_.problem.couplings[0] == pytest.approx(expected["couplings"], abs=1e-5)
    assert model.statistics_.startswith(source) and "ess" not in model.history_
    assert model.history_.iloc[-1].get("qpu_calls") == expected["qpu_calls"]


def test_an_agent_of_format_1_keeps_its_account():
    expected = json.loads((FIXTURES / "resumed/expected.json").read_text())["agent"]
    agent = qbm.load(FIXTURES / "resumed/agent.qbm")
    assert agent.diagnostics_ == pytest.approx(expected)
    assert agent.learn(qbm.rl.Maze("R."), 1).diagnostics_["qpu_calls"] > expected["qpu_calls"]


def test_stored_files_of_format_2_open(tmp_path):
    folder = FIXTURES.with_name("format-2")
    expected = json.loads((folder / "expected.json").read_text())
    model, classifier = qbm.load(folder / "model.qbm"), qbm.load(folder / "classifier.qbm")
    assert model.score_samples(TABLE) == pytest.approx(expected["model"])
    assert model.statistics_ == expected["statistics"]
    assert classifier.predict_proba(TABLE)[:, 0] == pytest.approx(expected["classifier"])
    assert qbm.load(folder / "agent.qbm").diagnostics_ == pytest.approx(expected["agent"])
    assert qbm.study.load(folder / "study")["square"].to_dict("list") == expected["study"]
    run = qbm.load(shutil.copytree(folder / "run", tmp_path / "run"))
    assert not run.finished_ and run.score(PATTERNS) == pytest.approx(expected["checkpoint"])
    assert run.resume(PATTERNS).score(PATTERNS) > expected["checkpoint"] + 0.2


def test_stored_files_of_format_3_open(tmp_path):
    folder = shutil.copytree(FIXTURES.with_name("format-3"), tmp_path / "copy")
    expected = json.loads((folder / "expected.json").read_text())
    model = qbm.load(folder / "model.qbm")
    assert model.score_samples(MIXED) == pytest.approx(expected["model"])
    assert model.statistics_ == expected["statistics"] and model.trial_["chosen"].sum() == 1
    for name, rows in {"classifier": MIXED, "network": MIXED, "chip": PATTERNS}.items():
        # The stored chances put means in the holes, which the present answers sum out.
        classifier, whole = qbm.load(folder / f"{name}.qbm"), pd.DataFrame(rows).notna().all(axis=1)
        units, state = classifier._read_inputs(rows, reset=False).rows, classifier._states()[-1]
        machine = classifier._model_of_inputs(state)
        spins = np.full((units.n_rows, machine.n_visible), np.nan)
        spins[:, : units.width] = 2 * units.take(slice(None)) - 1
        filled = Rows((with_means(machine, spins)[:, : units.width] + 1) / 2)
        by_means = np.exp(classifier._log_probabilities(state, filled))[:, 0]
        assert by_means == pytest.approx(expected[name], abs=1e-6)
        assert classifier.predict_proba(rows)[whole, 0] == pytest.approx(by_means[whole])
    agent = qbm.load(folder / "agent").resume(gymnasium.make("CartPole-v1"))
    assert agent.q_values([np.zeros(4)]).value[0] == pytest.approx(expected["agent"], rel=1e-4)
    assert qbm.study.load(folder / "study")["square"].to_dict("list") == expected["study"]
    killed = qbm.load(folder / "run").problems_  # only its journal knows of these
    assert killed["id"].dropna().tolist() == expected["ids"] and killed["status"].iloc[-1] == "sent"


@pytest.mark.parametrize("name", ["format-3", "format-4"])
def test_a_stored_torch_layer_opens(name):
    torch, folder = pytest.importorskip("torch"), FIXTURES.with_name(name)
    layer = qbm.torch.Boltzmann(4, 2, "sa:n_reads=8")
    layer.load_state_dict(torch.load(folder / "layer.pt"))
    expected = json.loads((folder / "expected.json").read_text())["layer"]
    assert layer.log_likelihood(torch.tensor(PATTERNS)).value == pytest.approx(expected)


def test_stored_files_of_format_4_open(tmp_path):
    folder = shutil.copytree(FIXTURES.with_name("format-4"), tmp_path / "copy")
    expected = json.loads((folder / "expected.json").read_text())
    for name, rows in {"model": MIXED, "quantum": PATTERNS, "graph": PATTERNS}.items():
        assert qbm.load(folder / f"{name}.qbm").score_samples(rows) == pytest.approx(expected[name])
    for name in ("classifier", "network"):
        found = qbm.load(folder / f"{name}.qbm").predict_proba(MIXED.dropna())[:, 0]
        assert found == pytest.approx(expected[name], abs=1e-6)
    values = qbm.load(folder / "agent.qbm").q_values([np.zeros(4)]).value[0]
    assert values == pytest.approx(expected["agent"], rel=1e-4)
    assert qbm.study.load(folder / "study")["square"].to_dict("list") == expected["study"]
    run = qbm.load(folder / "run")
    assert not run.finished_ and run.score(PATTERNS) == pytest.approx(expected["checkpoint"])
    assert run.resume(PATTERNS).score(PATTERNS) > expected["checkpoint"] + 0.2


TAILED = MIXED[["real", "count"]].assign(
    wild=np.where(STEPS == 5, -999, np.cos(STEPS)), skewed=-np.exp(STEPS**2 / 70)
)


@pytest.mark.filterwarnings("ignore:.*far outside")
def test_stored_warps_fences_and_means_open():
    folder = FIXTURES.with_name("format-4")
    expected, model = (
        json.loads((folder / "tails.json").read_text()),
        qbm.load(folder / "tails.qbm"),
    )
    assert "asinh" in str(model.encoding_) and "stops at" in str(model.encoding_)
    assert model.score_samples(TAILED) == pytest.approx(expected["scores"])
    completed = model.complete(TAILED.assign(count=np.nan))
    assert completed["count"].tolist() == pytest.approx(expected["counts"], abs=1e-5)


def test_a_model_of_format_3_still_completes_a_count_by_its_median():
    model = qbm.load(FIXTURES.with_name("format-3") / "model.qbm")
    assert set(model.complete(MIXED.assign(count=np.nan))["count"]) <= {0, 1, 2, 3, 4}


def test_a_graph_of_format_1_keeps_the_order_of_its_columns():
    model = qbm.load(FIXTURES / "resumed/graph.qbm")
    assert list(model.to_bqm().variables) == model.visible == [2, 0, 3, 1]
    assert list(model.fit(PATTERNS).to_bqm().variables) == [2, 0, 3, 1]
    classifier = qbm.load(FIXTURES / "resumed/classifier.qbm")
    assert classifier.predict(PATTERNS).tolist() == PATTERNS[:, 0].tolist()
    assert classifier.sample(20, given=1)[:, 0].mean() > 0.6


@pytest.mark.parametrize("name", ["explorer", "chimera", "tabular", "neural"])
def test_agents_of_format_2_keep_their_values_and_learn_on(name, tmp_path):
    folder = FIXTURES.with_name("format-2") / "agents"
    expected = json.loads((folder / "expected.json").read_text())[name]
    qbm.load(folder / f"{name}.qbm").save(tmp_path / "again.qbm")
    agent = qbm.load(tmp_path / "again.qbm")
    assert agent.q_values().value == pytest.approx(np.array(expected["q"]))
    assert agent.history_.to_dict("list") == expected["history"] and agent.n_steps_ == 40
    maze, samples = qbm.rl.Maze("R.."), "sweep" if name == "chimera" else "explore"
    assert agent.learn(maze, 600, samples).history_["fidelity"].iloc[-1] == 1
    assert name == "chimera" or len(agent._state["play/memory"]) == 640


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_dates_survive_as_classes_and_as_nodes(unit, tmp_path):
    days = pd.date_range("2026-01-01", periods=4, unit=unit)
    labels = pd.Series(days[PATTERNS[:, 0]])
    qbm.RBMClassifier(2, "discriminative", n_updates=200).fit(PATTERNS, labels).save(tmp_path / "c")
    assert qbm.load(tmp_path / "c").score(PATTERNS, labels) == 1
    assert (qbm.load(tmp_path / "c").predict(PATTERNS) == labels).all()
    for nodes in (list(days), list(days.date)):
        model = qbm.BoltzmannMachine(nx.path_graph(nodes), sampler="exact", n_updates=1)
        model.fit(PATTERNS).save(tmp_path / "m")
        assert list(qbm.load(tmp_path / "m").to_bqm().variables) == nodes
