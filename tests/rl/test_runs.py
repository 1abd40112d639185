"""An agent's checkpoints, reports and QPU budget."""

import signal
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import qbm
from qbm.rl import FreeEnergyAgent, Maze, NeuralAgent, TabularAgent, experience


def same(first, second):
    a, b = first._state, second._state
    equal = a.keys() == b.keys() and all(np.array_equal(a[key], b[key]) for key in a)
    return equal and first.history_.equals(second.history_)


def interrupt(agent, step):
    if step == 60:
        signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize(
    ("make", "env"),
    [
        (lambda **k: FreeEnergyAgent(n_runs=2, **k), lambda: gymnasium.make("CartPole-v1")),
        (
            lambda **k: FreeEnergyAgent("dbm", (2, 2), sampler="sa", **k),
            lambda: gymnasium.make("FrozenLake-v1"),
        ),
        (
            lambda **k: FreeEnergyAgent("dbm", refresh="visited", **k),
            lambda: Maze.crawford(wind=0.2),
        ),
        (TabularAgent, lambda: gymnasium.make("Blackjack-v1")),
        (NeuralAgent, lambda: gymnasium.make("Acrobot-v1")),
    ],
)
def test_an_interrupted_agent_resumes_bit_for_bit(make, env, tmp_path, monkeypatch):
    monkeypatch.setattr(experience, "MEMORY", 45)  # so that it has wrapped round
    unbroken = make(random_state=0).learn(env(), 100)
    with pytest.raises(KeyboardInterrupt):
        make(random_state=0).learn(env(), 100, callbacks=[interrupt], folder=tmp_path)
    stopped = qbm.load(tmp_path)
    assert not stopped.finished_ and not same(stopped, unbroken)
    assert same(stopped.resume(env()), unbroken) and same(qbm.load(tmp_path), unbroken)


def test_a_killed_agent_resumes_bit_for_bit(tmp_path):
    code = f"""
import os, gymnasium, qbm, qbm.training.loop
qbm.training.loop.SECONDS_BETWEEN_CHECKPOINTS = 0
def kill(agent, step):
    if qbm.load({str(tmp_path)!r}).n_steps_:
        os.kill(os.getpid(), 9)
env = gymnasium.make("CartPole-v1")
agent = qbm.rl.FreeEnergyAgent(random_state=0)
agent.learn(env, 10**4, "auto", 1000, [kill], folder={str(tmp_path)!r})
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    killed, env = qbm.load(tmp_path), gymnasium.make("CartPole-v1")
    end = killed.n_steps_ + 100
    stop = [lambda agent, step: step >= end]
    unbroken = FreeEnergyAgent(random_state=0).learn(env, 10**4, "auto", 1000, stop)
    assert end > 100 and same(killed.resume(gymnasium.make("CartPole-v1"), stop), unbroken)


def test_what_cannot_be_resumed_says_so(tmp_path):
    class Unseeded(gymnasium.Wrapper):
        def reset(self, seed=None, options=None):
            return self.env.reset(seed=seed + 1)

    env = gymnasium.make("CartPole-v1")
    with pytest.raises(KeyboardInterrupt):
        FreeEnergyAgent().learn(env, 100, callbacks=[interrupt], folder=tmp_path)
    with pytest.raises(qbm.InputError, match="already holds"):
        FreeEnergyAgent().learn(env, 1, folder=tmp_path)
    with pytest.raises(qbm.InputError, match="discount has changed"):
        qbm.load(tmp_path).set_params(discount=0.5).resume(env)
    with pytest.raises(qbm.InputError, match="other spaces"):
        qbm.load(tmp_path).resume(Maze("R."))
    with pytest.warns(UserWarning, match="did not repeat"):
        assert qbm.load(tmp_path).resume(Unseeded(env)).n_steps_ == 100


def test_bad_input_leaves_an_agent_as_it_was():
    agent = TabularAgent(random_state=0).learn(Maze("R."), 10)
    with pytest.raises(qbm.InputError):
        agent.learn(Maze("R..", discount=0.5))
    assert (
        same(agent, TabularAgent(random_state=0).learn(Maze("R."), 10)) and agent.discount_ == 0.8
    )


def test_the_budget_sets_the_length_or_stops_the_run(tmp_path):
    def make(budget):
        sampler = f"virtual-qpu:size=4,n_reads=16,budget={budget}"
        return FreeEnergyAgent("dbm", (2, 2), sampler=sampler, random_state=0)

    maze = Maze("R.")
    fitting, plan = make(2).learn(maze, n_reports=1), make(2).plan(maze)
    assert 5 < fitting.n_steps_ == plan["updates"].item() < 100
    assert fitting.history_["qpu_seconds"].item() <= plan["qpu_seconds"].item() <= 2
    with pytest.raises(qbm.BudgetError):
        make(1).learn(maze, 30, folder=tmp_path)
    stopped = qbm.load(tmp_path)
    assert 0.9 < stopped.diagnostics_["qpu_seconds"] <= 1
    resumed = stopped.set_params(sampler__budget=9).resume(maze)
    assert np.array_equal(resumed._state["q/weights"], make(9).learn(maze, 30)._state["q/weights"])
