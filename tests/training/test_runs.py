"""Checkpoints, interruptions, early stopping and divergence."""

import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import qbm
from qbm.support.files import lock_folder
from tests.reference import SecretTemperature

PATTERNS = qbm.data.bars_and_stripes(3)
LABELS = PATTERNS[:, 0]


def parameters(model):
    state = model._run.progress.states[-1]
    return np.concatenate(
        [
            state[k].ravel()
            for k in sorted(state)
            if k in ("fields", "couplings") or k.startswith("weights")
        ]
    )


def interrupt_at(stage, update, number=signal.SIGINT):
    def callback(model, record):
        if (record["stage"], record["update"]) == (stage, update):
            signal.raise_signal(number)

    return callback


@pytest.mark.parametrize(
    ("make", "stage"),
    [
        (lambda **k: qbm.RBM(4, sampler="neal", **k), 0),
        (lambda **k: qbm.RBM(4, sampler="gibbs", **k), 0),
        (lambda **k: qbm.RBM(4, sampler="pt", **k), 0),
        (lambda **k: qbm.RBM(4, sampler="virtual-qpu:size=3", **k), 0),
        (lambda **k: qbm.QBM(2, **k), 0),
        (lambda **k: qbm.DBM((4, 3), n_pretrain_updates=20, sampler="cd", **k), 1),
        (lambda **k: qbm.RBMClassifier(4, sampler="sa", **k), 0),
        (lambda **k: qbm.DBNClassifier((4, 3), 20, sampler="sa", **k), 2),
    ],
)
def test_an_interrupted_run_resumes_bit_for_bit(make, stage, tmp_path):
    settings = {"n_updates": 20, "batch_size": 5, "random_state": 1}
    unbroken = make(**settings).fit(PATTERNS, LABELS)
    with pytest.raises(KeyboardInterrupt):
        make(**settings).fit(
            PATTERNS, LABELS, callbacks=[interrupt_at(stage, 9, signal.SIGTERM)], folder=tmp_path
        )
    assert not qbm.load(tmp_path).finished_
    qbm.load(tmp_path).resume(PATTERNS, LABELS)
    assert np.array_equal(parameters(qbm.load(tmp_path)), parameters(unbroken))
    assert len(qbm.load(tmp_path).history_) == len(unbroken.history_)


def test_an_outage_loses_nothing(tmp_path):
    unbroken = qbm.RBM(3, sampler=SecretTemperature(2.0), n_updates=12, random_state=0).fit(
        PATTERNS
    )
    model = qbm.RBM(3, sampler=SecretTemperature(2.0, fail_on=7), n_updates=12, random_state=0)
    with pytest.raises(qbm.SamplerError, match="ZeroDivisionError"):
        model.fit(PATTERNS, folder=tmp_path)
    with pytest.raises(qbm.InputError, match="pass it again"):
        qbm.load(tmp_path).resume(PATTERNS)
    assert np.array_equal(model.resume(PATTERNS).components_, unbroken.components_)


@pytest.fixture
def stopped(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        qbm.RBM(3, sampler="sa", n_updates=20, random_state=0).fit(
            PATTERNS, callbacks=[interrupt_at(0, 5)], folder=tmp_path
        )
    return tmp_path


def test_changed_data_and_a_second_run_are_refused(stopped):
    before = (stopped / "checkpoint.qbm").read_bytes()
    with pytest.raises(qbm.InputError, match="differ"):
        qbm.load(stopped).resume(PATTERNS[::-1])
    with pytest.raises(qbm.InputError, match="n_updates has changed"):
        qbm.load(stopped).set_params(n_updates=90).resume(PATTERNS)
    with pytest.raises(qbm.InputError, match="nothing is overwritten"):
        qbm.RBM().fit(PATTERNS, folder=stopped)
    code = "import sys; from qbm.support import files; files.lock_folder(sys.argv[1]).__enter__()"
    with lock_folder(stopped):
        other = subprocess.run(
            [sys.executable, "-c", code, stopped], capture_output=True, text=True
        )
    assert "Another run is writing" in other.stderr
    assert (stopped / "checkpoint.qbm").read_bytes() == before


def test_a_full_disk_leaves_the_checkpoint_whole(stopped, monkeypatch):
    before = (stopped / "checkpoint.qbm").read_bytes()

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        qbm.load(stopped).resume(PATTERNS)
    assert (stopped / "checkpoint.qbm").read_bytes() == before
    assert not list(stopped.glob("*.partial"))


def test_early_stopping_keeps_the_best_model_and_scoring_shifts_nothing():
    settings = {"sampler": "sa", "n_updates": 400, "random_state": 0}
    train, validation = PATTERNS[:5], PATTERNS[5:]
    model = qbm.RBM(6, patience=2, **settings).fit(train, validation=validation)
    assert model.history_["update"].max() < 400
    assert model.score(validation) == pytest.approx(model.history_["validation"].max())
    watched, alone = (qbm.RBM(6, **settings).fit(train, validation=v) for v in (validation, None))
    assert np.array_equal(watched.components_, alone.components_)


def test_a_callback_can_stop_the_run():
    model = qbm.RBM(3, sampler="cd", n_updates=400).fit(
        PATTERNS, callbacks=[lambda m, r: r["update"] == 30]
    )
    assert model.finished_ and model.history_["update"].max() == 30


def test_divergence_names_its_cause_and_keeps_the_last_good_state(tmp_path):
    model = qbm.RBM(
        3, sampler="sa", recipe="classic", learning_rate=1, weight_decay=50, random_state=0
    )
    with pytest.raises(qbm.DivergenceError, match="a weight passed"):
        model.fit(PATTERNS, folder=tmp_path)
    assert abs(qbm.load(tmp_path).components_).max() <= 400


def test_two_processes_agree_on_a_large_seed():
    code = (
        "import qbm, networkx as nx; g = nx.complete_graph('abcde');"
        "m = qbm.BoltzmannMachine(g, list('dbca'), n_updates=5, random_state=2**40 + 1);"
        "print(m.fit(qbm.data.bars_and_stripes(2)).machine_.problem.couplings.tobytes().hex())"
    )
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    ]
    assert outputs[0] == outputs[1] != b""
