"""Long work shows progress on a terminal, and Ctrl-C stops it."""

import io
import signal
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import pytest

import qbm
from qbm.ising import LayeredGraph
from qbm.montecarlo.enumeration import closed_log_z
from qbm.samplers import resolve
from qbm.support import progress
from qbm.support.signals import interruptible
from tests.reference import GRAPHS, random_problem


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "qbm"]


def interrupted(call):
    """Each of these calls would take minutes or more."""

    def interrupt():
        while not workers():
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        call()
    for thread in workers():
        thread.join(90)  # it may still be compiling
    assert not workers()


@pytest.mark.parametrize(
    ("sampler", "sizes"),
    [
        ("sa:n_reads=20000", (9, 9)),
        ("sa:n_reads=20000", (64, 64)),
        ("sa:n_reads=1", (600, 600)),
        ("sqa:n_reads=20000,n_slices=4", (9, 9)),
        ("pt:n_reads=2000,burn_in=1000000", (9, 9)),
        ("neal:n_reads=2000", (5, 5)),
    ],
)
def test_ctrl_c_stops_a_sampler(sampler, sizes, rng):
    problem = random_problem(LayeredGraph(sizes), scale=0.01)
    interrupted(lambda: resolve(f"{sampler},n_sweeps=2000000").draw(problem, rng))


def test_ctrl_c_stops_an_enumeration():
    interrupted(lambda: closed_log_z(random_problem(LayeredGraph((900, 22)), batch=500)))


def test_ctrl_c_stops_single_flips(rng):
    model = qbm.RBM.from_weights(rng.normal(0, 0.1, (40, 400)))
    interrupted(lambda: model.sample(n_sweeps=10**7))


def test_a_swallowed_signal_is_raised_again_but_spares_the_clean_up():
    def swallow():
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

    def train():
        qbm.RBM(2, sampler="sa", n_updates=2).fit(np.eye(3))

    for later in (train, lambda: 1 / 0, lambda: signal.raise_signal(signal.SIGTERM)):
        cleaned = False
        with pytest.raises(KeyboardInterrupt), interruptible():
            try:
                swallow()
                later()
            except KeyboardInterrupt:
                signal.raise_signal(signal.SIGINT)
                cleaned = True
                raise
        assert cleaned or later is not train
    train()


def test_long_work_gives_the_reads_of_short_work(monkeypatch):
    problem, sampler = random_problem(GRAPHS["deep"]), resolve("sa:n_threads=2")
    short = sampler.draw(problem, np.random.default_rng(0)).spins
    monkeypatch.setattr("qbm.support.threads._LONG_SECONDS", 0)
    assert np.array_equal(sampler.draw(problem, np.random.default_rng(0)).spins, short)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_drawn_only_on_a_terminal_and_after_a_while(terminal, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress_bar("Quick"):
        pass
    assert screen.getvalue() == ""
    monkeypatch.setattr(progress, "SECONDS_BEFORE_A_BAR", 0)
    with progress.progress_bar("Reading [b]a.csv"):
        for row in progress.tracked("Rows", range(4)):
            for _ in range(1000 if terminal else 5):
                if row == 1 and "25%" not in screen.getvalue():
                    time.sleep(0.02)
    assert all((text in screen.getvalue()) == terminal for text in ("[b]a.csv", "Rows", "25%"))
    assert not progress._UNDER_WAY
