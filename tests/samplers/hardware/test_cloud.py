"""The real `DWaveSampler` and cloud client, against the fake solver."""

import json
import sys
import traceback

import numpy as np
import pytest
from dwave.system import DWaveSampler, EmbeddingComposite

import qbm
from qbm.samplers import StructuredSampler, VirtualQPU, resolve
from qbm.samplers.hardware import devices, submission
from tests.samplers.hardware.fake_solver import TOKEN, FakeSolver

PATTERNS = qbm.data.bars_and_stripes(2)


@pytest.fixture
def server(monkeypatch, tmp_path_factory):
    """`dwave` finds it through Ocean's own configuration."""
    with FakeSolver() as fake:
        fake.file = tmp_path_factory.mktemp("ocean") / "dwave.conf"
        fake.file.write_text(
            "[defaults]\n" + "".join(f"{k} = {v}\n" for k, v in fake.configuration().items())
        )
        monkeypatch.setenv("DWAVE_CONFIG_FILE", str(fake.file))
        monkeypatch.setattr(submission, "FIRST_PAUSE_SECONDS", 0.001)
        devices.connect.cache_clear()
        yield fake
        fake.released.set()
        fake.shutdown()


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
        for p in server.received
    )


@pytest.mark.parametrize("fault", [429, 500, "dropped", "offline"])
def test_passing_faults_are_retried_and_charged(fault, server):
    server.faults = {6: fault, 7: fault}
    history = model().fit(PATTERNS).history_
    assert history["qpu_calls"].iloc[-1] == len(server.received)
    assert history["qpu_seconds"].iloc[-1] > server.seconds + 0.03


@pytest.mark.parametrize("first", [1, 7])
@pytest.mark.parametrize(
    ("fault", "n_attempts"),
    [(401, 1), ("pending", 1), (429, 4), (500, 4), ("dropped", 4), ("offline", 4)],
)
def test_lasting_faults_end_in_an_error_and_a_checkpoint(
    fault, n_attempts, first, server, tmp_path
):
    server.faults = dict.fromkeys(range(first, first + n_attempts), fault)
    with pytest.raises(qbm.SamplerError, match=f"attempt {n_attempts}") as caught:
        model("dwave:timeout=2" if fault == "pending" else "dwave").fit(PATTERNS, folder=tmp_path)
    assert len(server.received) == first + n_attempts - 1
    assert TOKEN not in "".join(traceback.format_exception(caught.value))
    server.released.set()
    resumed = qbm.load(tmp_path).set_params(sampler="dwave").resume(PATTERNS)
    assert resumed.finished_ and resumed.history_["qpu_calls"].iloc[-1] == len(server.received)


def test_the_default_schedule_fits_the_default_budget_and_planning_sends_nothing(server):
    plan = qbm.RBM(3, sampler="dwave").plan(PATTERNS)
    assert 25 < plan["qpu_seconds"].sum() <= 30 and 500 < plan["updates"][0] < 2000
    assert (
        qbm.DBNClassifier((3, 3), sampler="dwave").plan(PATTERNS, [0, 1] * 3)["qpu_seconds"].sum()
        <= 30
    )
    assert not server.received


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
    assert (
        json.loads(cli(*train, "--dry-run", "--json").stdout)["qpu_calls"] == 20
        and not server.received
    )
    stopped = cli(*train, "--qpu-budget", 0.4, "--out", "run", status=1)
    assert "budget of 0.4 s" in stopped.stderr and "--resume run --qpu-budget" in stopped.stderr
    assert 0.3 < server.seconds < 0.42
    cli("train", "--resume", "run", status=1)
    cli("train", "--resume", "run", "--qpu-budget", 2)
    n_calls = len(server.received)
    assert len(list(tmp_path.glob("run/answers/*.npz"))) == n_calls
    assert not any(
        TOKEN.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()
    )
    cli("evaluate", "run", "x.npy")
    cli("sample", "run")
    assert len(server.received) == n_calls


def test_a_changed_working_graph_is_noticed_on_resume(server, tmp_path):
    server.faults = {7: 401}
    with pytest.raises(qbm.SamplerError):
        model().fit(PATTERNS, folder=tmp_path)
    server.qpu = VirtualQPU(size=3, dead=0.2, seed=1)
    devices.connect.cache_clear()
    with pytest.warns(UserWarning, match="working graph has changed"):
        assert qbm.load(tmp_path).resume(PATTERNS).finished_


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
