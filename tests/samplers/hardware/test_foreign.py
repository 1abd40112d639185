"""A foreign sampler gets no uncounted problem to the solver, by whatever thread it tries."""

import contextlib
import multiprocessing
import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import dimod
import hybrid
import pytest
from dwave.cloud.api import Problems
from dwave.system import DWaveSampler

import qbm
from qbm.samplers import DimodSampler, as_dimod, cloud_guard

PATTERNS = qbm.data.bars_and_stripes(2)
BQM = dimod.BQM({"a": 0.5}, {"ab": -0.5}, 0, "SPIN")


class Foreign(dimod.Sampler):
    """Does its `errand`, and then gives exact reads."""

    parameters = properties = None

    def __init__(self, errand):
        self.errand, self.parameters = errand, {"num_reads": [], "seed": []}

    def sample(self, bqm, num_reads, seed):
        self.errand()
        return as_dimod("exact").sample(bqm, num_reads=num_reads, seed=seed)


def fit(sampler):
    return qbm.RBM(3, sampler=sampler, n_updates=2, random_state=0).fit(PATTERNS)


def submit(qpu):
    return qpu.sample_ising({qpu.nodelist[0]: 1.0}, {})


@pytest.fixture
def qpu(server):
    with DWaveSampler() as sampler:
        yield sampler
    cloud_guard._BARRED_UNTIL.clear()


@pytest.mark.parametrize("kind", ["branch", "race", "kerberos"])
def test_a_hybrid_workflow_with_a_qpu_step_posts_nothing(kind, qpu, server):
    step = hybrid.QPUSubproblemAutoEmbeddingSampler(qpu_sampler=qpu)
    branch = hybrid.EnergyImpactDecomposer(size=2) | step | hybrid.SplatComposer()
    workflow = {
        "branch": branch,
        "race": hybrid.Race(hybrid.InterruptableTabuSampler(), branch) | hybrid.ArgMin(),
        "kerberos": hybrid.Kerberos(max_iter=2, qpu_sampler=qpu, max_subproblem_size=2),
    }[kind]
    with pytest.raises(qbm.InputError, match=r"HybridSampler.*paid solver.*could not count"):
        fit(hybrid.HybridSampler(workflow))
    assert not server.counts["post"]


def test_a_hybrid_workflow_cannot_be_sent_to_other_processes():
    """This keyword is dwave-hybrid's one way there: a runnable that holds a pool has no pickle."""
    samplers = hybrid.HybridSampler(hybrid.TabuProblemSampler()), hybrid.KerberosSampler()
    with ProcessPoolExecutor(1) as pool:
        for sampler in samplers:
            with pytest.raises(qbm.InputError, match="parameter 'executor'"):
                DimodSampler(sampler=sampler, parameters={"executor": pool})


def swallowing(qpu, pool):
    with contextlib.suppress(BaseException):
        submit(qpu).resolve()


def retrying(qpu, pool):
    while True:
        with contextlib.suppress(Exception):
            return submit(qpu).resolve()


def in_an_older_pool(qpu, pool):
    pool.apply(lambda: submit(qpu).resolve())


def swallowing_in_a_pool(qpu, pool):
    pool.apply(swallowing, (qpu, pool))


def through_a_queue(qpu, pool):
    answers = queue.Queue()
    threading.Thread(target=lambda: answers.put(submit(qpu))).start()
    answers.get(timeout=60).resolve()


def by_the_plain_api(qpu, pool):
    with Problems.from_config(qpu.client.config) as problems:
        pool.apply(problems.submit_problems, ([],))


@pytest.mark.parametrize(
    "errand",
    [swallowing, retrying, in_an_older_pool, swallowing_in_a_pool, through_a_queue,
     by_the_plain_api],
)  # fmt: skip
def test_the_refusal_reaches_the_caller_whose_own_calls_then_work(errand, qpu, server):
    with ThreadPool(1) as pool, pytest.raises(qbm.InputError, match=r"Foreign.*could not count"):
        fit(Foreign(lambda: errand(qpu, pool)))
    assert not server.counts["post"]
    assert len(submit(qpu)) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_worker_forked_during_the_call_is_refused_too(qpu, server):
    def errand():
        worker = multiprocessing.get_context("fork").Process(target=lambda: submit(qpu).resolve())
        worker.start()
        worker.join()
        raise RuntimeError(f"exit code {worker.exitcode}")

    with pytest.raises(qbm.SamplerError, match="exit code 1"):
        fit(Foreign(errand))
    assert not server.counts["post"]


def test_work_that_a_refused_sampler_left_behind_is_refused_for_a_while(qpu, server, monkeypatch):
    has_ended, left = threading.Event(), []

    def errand():
        left.append(pool.submit(lambda: has_ended.wait(60) and len(submit(qpu))))
        submit(qpu)

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(qbm.InputError, match="could not count"):
            fit(Foreign(errand))
        has_ended.set()
        with pytest.raises(qbm.InputError, match="after one has failed"):
            left[0].result()
        assert not server.counts["post"]
        monkeypatch.setattr(cloud_guard, "_SECONDS_FOR_STRAGGLERS", 0.0)
        with pytest.raises(qbm.InputError, match="could not count"):
            fit(Foreign(lambda: submit(qpu)))
        assert len(pool.submit(submit, qpu).result()) == 1


def test_a_counted_call_in_another_thread_goes_through(server):
    is_running, may_end = threading.Event(), threading.Event()

    def errand():
        is_running.set()
        assert may_end.wait(60)

    with ThreadPoolExecutor(1) as pool:
        foreign = pool.submit(fit, Foreign(errand))
        assert is_running.wait(60)
        answer = as_dimod("dwave").sample(BQM, seed=0)
        may_end.set()
        assert foreign.result().score(PATTERNS) < 0
    assert answer.info["qpu_calls"] == len(server.ran) > 0


LATE_IMPORT = """
import sys, dimod, qbm

class Late(dimod.Sampler):
    parameters, properties = {}, {}

    def sample(self, bqm):
        from dwave.system import DWaveSampler, EmbeddingComposite
        return EmbeddingComposite(DWaveSampler()).sample(bqm)

model = qbm.RBM(3, sampler=Late(), n_updates=1)
assert "dwave.cloud" not in sys.modules
model.fit(qbm.data.bars_and_stripes(2))
"""


def test_a_client_imported_only_during_the_call_is_guarded(server):
    done = subprocess.run([sys.executable, "-c", LATE_IMPORT], capture_output=True, text=True)
    assert "could not count" in done.stderr
    assert not server.counts["post"]
