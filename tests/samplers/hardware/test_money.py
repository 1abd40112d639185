"""No problem runs twice, and no bill passes the budget, whatever fails and whatever the way in."""

import base64
import contextlib
import copy
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback

import dimod
import numpy as np
import pytest
from dwave.preprocessing import SpinReversalTransformComposite
from dwave.system import DWaveCliqueSampler, DWaveSampler, EmbeddingComposite
from sklearn.base import clone
from sklearn.model_selection import cross_validate

import qbm
from qbm.samplers import DWave, StructuredSampler, as_dimod, configure, resolve
from qbm.samplers.hardware import cloud
from tests.samplers.hardware.fake_solver import TOKEN

PATTERNS = qbm.data.bars_and_stripes(2)
pytestmark = pytest.mark.filterwarnings("ignore:.*is left out", "ignore:This fit needs")


def model(sampler="dwave", n_updates=6, random_state=0):
    return qbm.RBM(3, sampler=sampler, n_updates=n_updates, random_state=random_state)


def check_books(server, learner):
    server.advance()
    done = learner.problems_.query("status == 'done'")
    assert server.n_run_twice == 0 and sorted(done["id"]) == sorted(p["id"] for p in server.ran)
    assert done["seconds"].sum() == pytest.approx(server.seconds)
    assert learner.history_["qpu_seconds"].iloc[-1] >= server.seconds - 1e-9


PASSING = [("post", fault) for fault in (429, 500, 502, "dropped", "lost", "offline")]
PASSING += [(stage, fault) for stage in ("poll", "download") for fault in (429, 503, "dropped")]


@pytest.mark.parametrize(("stage", "fault"), [*PASSING, ("post", "slow")])
def test_a_passing_fault_costs_no_second_run(stage, fault, server):
    server.file.write_text(server.file.read_text() + "request_timeout = 1\n" * (fault == "slow"))
    server.faults = {(stage, 6): fault, (stage, 7): fault if fault != "slow" else None}
    check_books(server, model().fit(PATTERNS))


@pytest.mark.parametrize(
    ("stage", "fault", "n_attempts"),
    [
        *[("post", fault, 1) for fault in (400, 401, 403, 404, "cancelled", "failed", "stuck")],
        *[("post", fault, 4) for fault in (429, 500, "offline")],
        *[("download", fault, n) for fault, n in ((404, 1), (500, 4))],
        ("poll", 403, 1),
    ],
)
def test_a_lasting_fault_ends_in_a_checkpoint_that_resumes(
    stage, fault, n_attempts, server, tmp_path
):
    server.faults = {(stage, 6 + k): fault for k in range(n_attempts)}
    with pytest.raises(qbm.SamplerError, match=f"attempt {n_attempts} at problem") as caught:
        model(f"dwave:timeout={1 if fault == 'stuck' else 60}").fit(PATTERNS, folder=tmp_path)
    assert server.counts[stage] == 5 + n_attempts
    assert TOKEN not in "".join(traceback.format_exception(caught.value))
    assert fault != "stuck" or server.problems["problem-6"]["status"] == "CANCELLED"
    check_books(server, resumed := qbm.load(tmp_path).resume(PATTERNS))
    if stage == "post" and fault in (400, 429):  # a refused problem is not billed
        assert resumed.history_["qpu_seconds"].iloc[-1] == pytest.approx(server.seconds)


def test_a_request_that_is_still_on_its_way_is_waited_for(server, monkeypatch, tmp_path):
    monkeypatch.setattr(cloud, "SECONDS_IN_FLIGHT", 30.0)
    monkeypatch.setattr(cloud, "_SECONDS_TO_CANCEL", 0.1)
    server.faults = {("post", 5): lambda: time.sleep(2), ("cancel", 1): server.advance}
    with pytest.raises(qbm.SamplerError):
        model("dwave:timeout=1").fit(PATTERNS, folder=tmp_path)
    check_books(server, resumed := qbm.load(tmp_path).resume(PATTERNS))
    assert "lost" not in set(resumed.problems_["status"])


@pytest.mark.parametrize("cancelling", [None, 500])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_what_is_pending(number, cancelling, server):
    def stuck():
        next_poll = "poll", server.counts["poll"] + 1
        server.faults[next_poll] = lambda: os.kill(os.getpid(), number)
        return "stuck"

    server.faults, trained = (
        {("post", 6): stuck, ("cancel", 1): cancelling},
        model("dwave:timeout=30"),
    )
    with pytest.raises(KeyboardInterrupt) as caught:
        trained.fit(PATTERNS)
    assert "problem-6" in caught.value.__notes__[0]
    assert server.problems["problem-6"]["status"] == ("PENDING" if cancelling else "CANCELLED")
    server.stuck.clear()
    check_books(server, trained.resume(PATTERNS))


def test_a_pending_problem_is_awaited_in_short_waits(server, monkeypatch):
    """On Windows before Python 3.14, Ctrl-C is seen only between waits."""
    waits, wait = [], threading.Event.wait

    def recorded(event, timeout=None):
        if sys._getframe(1).f_globals["__name__"] == "dwave.cloud.computation":
            waits.extend([] if event.is_set() else [timeout])
        return wait(event, timeout)

    monkeypatch.setattr(threading.Event, "wait", recorded)
    server.faults = {("post", 2): "slow", ("poll", 3): lambda: time.sleep(0.5)}
    check_books(server, model(n_updates=2).fit(PATTERNS))
    assert None not in waits and 0 < max(waits) <= 0.2


# One process with the imports done forks each attempt, which also tries a client after a fork.
KILLED = """
import os, pathlib, sys, qbm, dwave.system
rows, maze, run = qbm.data.bars_and_stripes(2), qbm.rl.Maze("R."), pathlib.Path("run")
sampler, is_agent = "dwave:budget=3,n_reads=32", sys.argv[1] == "agent"
qbm.RBM(3, sampler="virtual-qpu:size=2", n_updates=1).fit(rows)
qbm.RBM(3, sampler=sampler).plan(rows)
qbm.training.loop.SECONDS_BETWEEN_CHECKPOINTS = 0.1
qbm.samplers.hardware.cloud.SECONDS_IN_FLIGHT = 1.0
while not (run / "model.qbm").exists():
    if child := os.fork():
        if os.waitpid(child, 0)[1] not in (0, 9):
            sys.exit(1)
        continue
    pathlib.Path("pid").write_text(str(os.getpid()))
    if (run / "checkpoint.qbm").exists():
        qbm.load(run).resume(maze if is_agent else rows)
    elif is_agent:
        agent = qbm.rl.FreeEnergyAgent("dbm", (2, 2), sampler=sampler, random_state=0)
        agent.learn(maze, 20, n_reports=1, folder=run)
    else:
        qbm.RBM(3, sampler=sampler, n_updates=40, random_state=0).fit(rows, folder=run)
    os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("learner", ["model", "agent"])
def test_twenty_random_kills(learner, server, tmp_path, rng):
    kills = []

    def kill():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid := int((tmp_path / "pid").read_text()), signal.SIGKILL)
            kills.append(pid)

    places = [(stage, n) for stage in ("post", "poll", "download") for n in range(1, 30)]
    server.faults = {places[k]: kill for k in rng.choice(len(places), 20, replace=False)}
    subprocess.run([sys.executable, "-c", KILLED, learner], cwd=tmp_path, check=True, timeout=300)
    assert len(set(kills)) == 20 and server.seconds < 3
    check_books(server, qbm.load(tmp_path / "run"))


def again_and_again(call):
    for seed in range(30):
        call(seed)


def wrapped(composite, budget):
    return configure(resolve(composite), budget=budget)


BQM = dimod.generators.ran_r(1, 3, seed=0).copy()
BQM.scale(0.2)
WAYS_IN = {
    "name": lambda: model("dwave:budget=0.6", 99).fit(PATTERNS),
    "object": lambda: (
        sampler := DWave(budget=0.6),
        again_and_again(lambda seed: model(sampler, 2, seed).fit(PATTERNS)),
    ),
    "gauges under an embedding": lambda: model(
        wrapped(EmbeddingComposite(SpinReversalTransformComposite(DWaveSampler())), 0.6), 99
    ).fit(PATTERNS),
    "composite as a structure": lambda: model(
        StructuredSampler(sampler=SpinReversalTransformComposite(DWaveSampler()), budget=0.6), 99
    ).fit(PATTERNS),
    "wrapped clique": lambda: model(
        wrapped(dimod.TrackingComposite(DWaveCliqueSampler()), 0.6), 99
    ).fit(PATTERNS),
    "as_dimod": lambda: (
        sampler := as_dimod("dwave:budget=0.6"),
        again_and_again(lambda seed: sampler.sample(BQM, seed=seed)),
    ),
    "cross-validation": lambda: cross_validate(
        model("dwave:budget=0.6", 2, None), PATTERNS, cv=6, error_score="raise"
    ),
    "agent": lambda: qbm.rl.FreeEnergyAgent("dbm", (2, 2), sampler="dwave:budget=0.6").learn(
        qbm.rl.Maze("R."), 99
    ),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_one_budget_holds_under_faults_for_each_way_in(way, server):
    server.faults = {("post", 2): "lost", ("poll", 3): 429, ("download", 5): 500, ("post", 6): 429}
    with pytest.raises(qbm.BudgetError):
        WAYS_IN[way]()
    server.advance()
    assert 0.35 < server.seconds <= 0.6 and server.n_run_twice == 0
    couplings = np.frombuffer(base64.b64decode(server.ran[-1]["data"]["quad"]))
    assert couplings.max() <= 1


def test_clones_in_other_processes_share_the_budget(server):
    with pytest.raises(qbm.BudgetError, match="all its fits and clones"):
        cross_validate(
            model("dwave:budget=0.6", 2, None), PATTERNS, cv=6, n_jobs=2, error_score="raise"
        )
    server.advance()
    assert 0.3 < server.seconds <= 0.6


def test_no_copy_has_a_budget_of_its_own(server, tmp_path):
    first = model("dwave:budget=0.3", 5)
    copies = [copy.deepcopy(first), pickle.dumps(first)]
    first.fit(PATTERNS).save(tmp_path / "m.qbm")
    with pytest.raises(qbm.BudgetError):
        again_and_again(lambda _, first=first: first.sample(2, sampler=first.sampler))
    with pytest.raises(qbm.BudgetError), pytest.warns(UserWarning, match="will stop before"):
        copies.pop(0).fit(PATTERNS)
    del first
    gc.collect()
    with pytest.raises(qbm.BudgetError):
        pickle.loads(copies[0]).fit(PATTERNS)
    assert server.seconds <= 0.3
    with pytest.raises(qbm.BudgetError):
        qbm.load(tmp_path / "m.qbm").fit(PATTERNS)


def test_a_fit_is_not_shortened_to_what_others_left(server):
    first = model("dwave:budget=0.5", None).fit(PATTERNS)
    with pytest.raises(qbm.BudgetError) as caught:
        clone(first).fit(PATTERNS)
    assert "n_updates" in caught.value.__notes__[0] and len(server.problems) == len(first.problems_)


def test_what_cannot_be_counted_is_refused(server, monkeypatch):
    composite, sampler = EmbeddingComposite(DWaveSampler()), DWave()

    class Opaque(dimod.Sampler):
        parameters, properties = {"num_reads": []}, {}

        def sample(self, bqm, num_reads):
            return composite.sample(bqm, num_reads=num_reads)

    assert clone(model(composite)).sampler is composite
    with pytest.raises(qbm.InputError, match="could not count"):
        model(Opaque()).fit(PATTERNS)
    monkeypatch.setattr("platform.node", lambda: "elsewhere")
    with pytest.raises(qbm.InputError, match="another machine"):
        model(sampler).fit(PATTERNS)
    assert not server.problems


def test_as_dimod_calibrates_once(server):
    sampler = as_dimod("dwave")
    first, second = (sampler.sample(BQM, seed=0).info for _ in range(2))
    assert second["qpu_calls"] == first["qpu_calls"] + 1 == len(server.ran)
