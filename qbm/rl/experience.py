"""An agent's transitions: the papers' sweeps and uniform samples, or exploration."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from qbm.ising import Array
from qbm.rl.maze import Maze
from qbm.support.errors import InputError
from qbm.support.state import State

SOURCES = ("auto", "sweep", "sweep-states", "uniform", "explore")
MAX_PAIRS = 1_000_000
_MEMORY = 20_000


class Transitions(NamedTuple):
    """Each is (runs, k)."""

    states: Array
    actions: Array
    rewards: Array
    reached: Array
    final: Array


def spaces(env: gymnasium.Env[Any, Any]) -> Array:
    """The numbers of states and of actions, and the first of each."""
    both: Any = getattr(env, "observation_space", None), getattr(env, "action_space", None)
    if not all(isinstance(space, gymnasium.spaces.Discrete) for space in both):
        raise InputError(
            f"An agent needs Gymnasium's Discrete spaces, not {both[0]} and {both[1]}."
        )
    if int(both[0].n) * int(both[1].n) > MAX_PAIRS:
        raise InputError(f"The environment has over {MAX_PAIRS:,} pairs of a state and an action.")
    return np.array([[space.n for space in both], [space.start for space in both]])


def from_model(
    maze: Maze, source: str, n_runs: int, step: int, rng: np.random.Generator
) -> Transitions:
    """One admissible pair per run. A sweep has the actions innermost, or else the states."""
    pairs = (
        np.argwhere(maze.admissible.T)[:, ::-1]
        if source == "sweep-states"
        else np.argwhere(maze.admissible)
    )
    chosen = (
        np.full(n_runs, step % len(pairs))
        if source != "uniform"
        else rng.integers(len(pairs), size=n_runs)
    )
    states, actions = pairs[chosen, :1], pairs[chosen, 1:]
    return Transitions(
        states, actions, *maze.transitions(states, actions, rng), np.zeros_like(states, bool)
    )


class Explorer:
    """Epsilon-greedy play in one copy of `env` per run, with a memory from which to replay.

    It notes in `admissible` (n_states, n_actions) any `action_mask` that the environment gives.
    """

    def __init__(
        self, env: gymnasium.Env[Any, Any], n_runs: int, admissible: Array, state: State,
        rng: np.random.Generator,
    ) -> None:  # fmt: skip
        self._envs = [env] + [copy.deepcopy(env) for _ in range(n_runs - 1)]
        self._first, self._admissible = spaces(env)[1], admissible
        self._states = np.array(
            [self._seen(*e.reset(seed=int(rng.integers(2**31)))) for e in self._envs]
        )
        self._ring = np.empty((_MEMORY, n_runs, len(Transitions._fields)))
        self._n_seen = len(kept := state.get("memory", self._ring[:0]))
        self._ring[: self._n_seen] = kept

    @property
    def memory(self) -> Array:
        return self._ring[: self._n_seen]

    def _seen(self, observation: Any, info: dict[str, Any]) -> int:
        state = int(observation - self._first[0])
        if np.any(info.get("action_mask", False)):
            self._admissible[state] = info["action_mask"]
        return state

    def step(
        self,
        greedy: Callable[[Array], Array],
        epsilon: float,
        n_replayed: int,
        rng: np.random.Generator,
    ) -> Transitions:
        """The new transition of each run, then `n_replayed` remembered ones."""
        allowed = self._admissible[self._states]
        actions = (allowed * (1 + rng.random(allowed.shape))).argmax(axis=1)
        if (exploits := rng.random(len(actions)) >= epsilon).any():
            actions = np.where(exploits, greedy(self._states[:, None])[:, 0], actions)
        new = self._n_seen % _MEMORY
        for run, env in enumerate(self._envs):
            observation, reward, final, truncated, info = env.step(
                int(actions[run] + self._first[1])
            )
            if not np.isfinite(float(reward)):
                raise InputError(f"The environment gave the reward {reward}.")
            reached = self._seen(observation, info)
            self._ring[new, run] = self._states[run], actions[run], float(reward), reached, final
            self._states[run] = self._seen(*env.reset()) if final or truncated else reached
        self._n_seen += 1
        chosen = np.append(new, rng.integers(len(self.memory), size=n_replayed))
        states, actions, rewards, reached, final = self.memory[chosen].T
        return Transitions(
            states.astype(int), actions.astype(int), rewards, reached.astype(int), final > 0
        )
