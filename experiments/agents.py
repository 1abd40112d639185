"""The default agents outside the maze: random episodic problems, CartPole and Blackjack.

See docs/rl.md.
"""

from dataclasses import dataclass
from functools import cache, partial

import gymnasium
import numpy as np

import qbm
from qbm import plots
from qbm.study import Study, Trial, summarise

AGENTS = {
    "RBM": qbm.rl.FreeEnergyAgent,
    "DBM": partial(qbm.rl.FreeEnergyAgent, "dbm"),
    "neural": qbm.rl.NeuralAgent,
    "tabular": qbm.rl.TabularAgent,
}


@dataclass(frozen=True)
class Settings:
    sampler: str = "exact"  # for the DBM; an RBM needs none
    seed: int = 100
    n_problems: int = 20
    offsets: tuple[float, ...] = (-100.0, 0.0, 100.0)
    n_problem_steps: int = 3000
    n_seeds: int = 5
    n_pole_steps: int = 100_000
    n_card_steps: int = 30_000
    n_episodes: int = 20  # of CartPole, and 2,500 times as many of Blackjack


PRESETS = {
    "quick": {
        "n_problems": 2, "n_problem_steps": 500, "n_seeds": 2, "n_pole_steps": 3000,
        "n_card_steps": 3000, "n_episodes": 2,
    },
    "paper": {"n_problems": 100, "n_seeds": 20},
}  # fmt: skip


class RandomProblem(gymnasium.Env):
    """1 to 8 states and 2 to 4 actions, of which about a quarter end the episode."""

    def __init__(self, seed, offset=0.0):
        rng, self.n = np.random.default_rng(seed), 1 + seed % 8
        shape = self.n, rng.integers(2, 5)
        self.observation_space, self.action_space = map(gymnasium.spaces.Discrete, shape)
        self.rewards = rng.normal(size=shape) + offset
        self.reached = np.where(rng.random(shape) < 0.25, self.n, rng.integers(self.n, size=shape))
        self.reached[*rng.integers(shape)] = self.n

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.n_steps = int(self.np_random.integers(self.n)), 0
        return self.state, {}

    def step(self, action):
        reward, reached = self.rewards[self.state, action], self.reached[self.state, action]
        self.state, self.n_steps = int(reached % self.n), self.n_steps + 1
        return self.state, reward, reached == self.n, self.n_steps >= 20, {}

    def optimal_values(self):
        q = np.zeros(self.rewards.shape)
        for _ in range(400):
            q = self.rewards + 0.9 * np.append(q.max(axis=1), 0)[self.reached]
        return q


def solve(agent, sampler, offset, n_steps, seed):
    env, own = RandomProblem(seed, offset), {"sampler": sampler} if agent == "DBM" else {}
    policy = AGENTS[agent](random_state=seed, **own).learn(env, n_steps).policy()
    best = env.optimal_values()
    return {"optimal": float((best[np.arange(env.n), policy] >= best.max(axis=1) - 1e-9).all())}


def play(agent, game, n_steps, n_episodes, seed):
    """The returns while exploring, and then that of the greedy policy in new episodes."""
    env, total = gymnasium.make(game), 0.0
    learner = AGENTS[agent](random_state=seed).learn(env, n_steps, n_reports=20)
    act = cache(learner.predict) if game == "Blackjack-v1" else learner.predict
    env.reset(seed=seed)
    for _ in range(n_episodes):
        observation, ended = env.reset()[0], False
        while not ended:
            observation, reward, final, truncated, _ = env.step(act(observation))
            total, ended = total + reward, final or truncated
    return learner.history_[["step", "return"]].assign(greedy_return=total / n_episodes)


def grid(s):
    for seed in range(s.seed, s.seed + s.n_problems):
        for agent in AGENTS:
            for offset in s.offsets:
                own = {"sampler": s.sampler, "offset": offset, "n_steps": s.n_problem_steps}
                yield Trial(solve, s.n_problem_steps / 1000, agent=agent, seed=seed, **own)
    games = [
        ("CartPole-v1", s.n_pole_steps, s.n_episodes, ("RBM", "neural")),
        ("Blackjack-v1", s.n_card_steps, 2500 * s.n_episodes, ("RBM", "neural", "tabular")),
    ]
    for game, n_steps, n_episodes, agents in games:
        for seed in range(s.seed, s.seed + s.n_seeds):
            for agent in agents:
                own = {"game": game, "n_steps": n_steps, "n_episodes": n_episodes}
                yield Trial(play, n_steps / 1000, agent=agent, seed=seed, **own)


def report(settings, results):
    table = results["play"]
    figure, axes = plots.figure(1, 2)
    for panel, (game, rows) in zip(axes, table.groupby("game", sort=False), strict=True):
        plots.band(panel, rows, "step", "return", "agent")
        panel.set(title=game, ylabel="return while exploring")
        panel.legend()
    yield "returns", figure
    solved = results["solve"].groupby(["agent", "offset"], sort=False)["optimal"]
    yield "problems", solved.agg(solved="sum", of="count").reset_index()
    last = table[table["step"] == table["n_steps"]]
    yield "games", summarise(last, ["game", "agent"], "greedy_return")
    yield "seeds", last[["game", "agent", "seed", "greedy_return"]]


if __name__ == "__main__":
    Study("agents", Settings, grid, report, PRESETS).main()
