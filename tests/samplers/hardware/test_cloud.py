"""The real `DWaveSampler` and cloud client, against the fake solver."""

import json
import logging
import sys

import numpy as np
import pytest
from dwave.system import DWaveSampler, EmbeddingComposite

import qbm
from qbm.samplers import DWave, StructuredSampler, VirtualQPU, resolve
from qbm.samplers.hardware import connection
from tests.samplers.hardware.fake_solver import TOKEN

PATTERNS = qbm.data.bars_and_stripes(2)


def model(sampler="dwave", n_updates=8):
    return qbm.RBM(3, sampler=sampler, n_updates=n_updates, learning_rate=0.3, random_state=0)


def test_a_users_own_sampler_trains_within_the_solvers_ranges(server):
    with DWaveSampler(config_file=False, **server.configuration()) as qpu:
        trained = model(StructuredSampler(sampler=qpu, annealing_time=30), 80).fit(PATTERNS)
        with pytest.warns(UserWarning, match="EmbeddingComposite is left out"):
            assert resolve(EmbeddingComposite(qpu)).abilities.budget == 30
    assert trained.score(PATTERNS) > -2.3 > -4 * np.log(2)
    assert trained.history_["qpu_seconds"].iloc[-1] == pytest.approx(server.seconds)
    assert all(
        p["params"]["auto_scale"] is False and p["params"]["annealing_time"] == 30
        for p in server.ran
    )


def test_the_default_schedule_fits_the_default_budget_and_planning_sends_nothing(server):
    plan = qbm.RBM(3, sampler="dwave").plan(PATTERNS)
    assert 25 < plan["qpu_seconds"].sum() <= 30 and 500 < plan["updates"][0] < 2000
    assert (
        qbm.DBNClassifier((3, 3), sampler="dwave").plan(PATTERNS, [0, 1] * 3)["qpu_seconds"].sum()
        <= 30
    )
    assert not server.ran


def test_the_budget_stops_a_run_that_the_command_line_resumes(server, cli, tmp_path):
    np.save(tmp_path / "x.npy", PATTERNS)
    train = [
        "train",
        "x.npy",
        "--hidden",
        3,
        "--sampler",
        "dwave",
        "--updates",
        20,
        "--keep-answers",
    ]
    planned = json.loads(cli(*train, "--dry-run", "--json").stdout)
    assert planned["qpu_calls"] == 20 and not server.problems
    assert planned["wall_seconds"] == pytest.approx(planned["qpu_seconds"] + 20 * 0.2)
    stopped = cli(*train, "--qpu-budget", 0.4, "--out", "run", status=1)
    assert "budget of 0.4 s" in stopped.stderr and "--resume run --qpu-budget" in stopped.stderr
    assert 0.3 < server.seconds <= 0.4
    cli("train", "--resume", "run", status=1)
    cli("train", "--resume", "run", "--qpu-budget", 2)
    n_calls = len(server.ran)
    assert (tmp_path / "run/problems.csv").read_text().count(",fake,graph1,") == n_calls
    assert len(list(tmp_path.glob("run/answers/*.npz"))) == n_calls
    assert not any(
        TOKEN.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()
    )
    cli("evaluate", "run", "x.npy")
    cli("sample", "run")
    assert len(server.ran) == n_calls


def test_a_changed_working_graph_is_embedded_and_calibrated_again(server, tmp_path):
    def recalibrate():
        server.chips["fake"] = VirtualQPU(size=3, dead=0.2, beta=2.0, seed=1), "graph2"

    server.faults = {("post", 7): recalibrate}
    with pytest.raises(qbm.SamplerError, match="graph_id"):
        model().fit(PATTERNS, folder=tmp_path)
    with pytest.warns(UserWarning, match="working graph has changed"):
        resumed = qbm.load(tmp_path).resume(PATTERNS)
    assert resumed.history_["beta"].iloc[-1] < 0.7 * resumed.history_["beta"].iloc[0]
    assert list(resumed.problems_["graph_id"].unique()) == ["graph1", "graph2"]


def test_a_resumed_run_stays_on_its_chip_while_it_can(server, tmp_path):
    server.faults = {("post", 7): 401, ("post", 9): 401}
    with pytest.raises(qbm.SamplerError):
        model().fit(PATTERNS, folder=tmp_path)
    server.chips["larger"] = VirtualQPU("zephyr", 3, seed=1), "graph9"
    connection._OPEN.clear()
    with pytest.raises(qbm.SamplerError):
        qbm.load(tmp_path).resume(PATTERNS)
    assert {problem["solver"]["name"] for problem in server.ran} == {"fake"}
    assert DWave(solver={"topology__type": "zephyr"}).chip.name == "larger"
    del server.chips["fake"]
    with pytest.warns(UserWarning, match="not online|has changed"):
        assert qbm.load(tmp_path).resume(PATTERNS).problems_["solver"].iloc[-1] == "larger"


def test_independent_calls_go_out_together(server):
    """Nothing is answered until the last has come."""
    server.waits_for = 6
    sampler = DWave(beta=5.0, max_copies=1, n_gauges=6, timeout=9, parameters={"label": "figure 2"})
    trained = model(sampler, 1).fit(PATTERNS)
    assert set(trained.problems_["label"]) == {problem["label"] for problem in server.ran}
    assert trained.problems_["label"].str.startswith("figure 2").all()


def test_ocean_logs_no_token(server, caplog):
    with caplog.at_level(logging.DEBUG, "dwave.cloud"):
        model(n_updates=1).fit(PATTERNS)
    assert "[token]" in caplog.text and TOKEN not in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {"reverse": 0.4},
        {"reverse": 0.4, "start": "reads"},
        {"anneal_schedule": np.array([[0, 1], [5, 0.4], [15, 0.4], [20, 1]])},
    ],
)
def test_reverse_anneals_pass_the_clients_checks(settings, server):
    trained = model(DWave(**settings), 4).fit(PATTERNS)
    first, last = (server.ran[k]["params"] for k in (0, -1))
    assert "initial_state" not in first and "annealing_time" not in last
    assert last["anneal_schedule"][0] == [0, 1] and last["reinitialize_state"] is True
    assert set(last["initial_state"]) == {-1, 1, 3} and "reverse" in trained.statistics_


def test_a_missing_or_wrong_token_or_extra_is_one_message(server, monkeypatch):
    server.file.write_text(server.file.read_text().replace(TOKEN, "WRONG-1234"))
    with pytest.raises(qbm.SamplerError, match="Cannot reach a D-Wave solver"):
        model().fit(PATTERNS)
    server.file.write_text(server.file.read_text().replace("token = WRONG-1234", ""))
    with pytest.raises(qbm.InputError, match="No D-Wave token"):
        model().fit(PATTERNS)
    monkeypatch.setitem(sys.modules, "dwave.system", None)
    with pytest.raises(qbm.InputError, match="extra 'dwave'"):
        model().fit(PATTERNS)
