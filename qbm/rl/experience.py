"""An agent's transitions: the papers' sweeps and uniform samples, or exploration."""

import copy
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from qbm.ising import Array
from qbm.rl.maze import Maze
from qbm.rl.spaces import Spaces
from qbm.support.errors import InputError
from qbm.support.state import State

SOURCES = ("auto", "sweep", "sweep-states", "uniform", "explore")
MEMORY = 20_000


class Transitions(NamedTuple):
    """(runs, k), with a last axis of components for `states` and `reached`.

    `allowed` (runs, k, n_actions) are the actions in the state reached.
    """

    states: Array
    actions: Array
    rewards: Array
    reached: Array
    final: Array
    allowed: Array


def from_model(
    maze: Maze, source: str, n_runs: int, step: int, rng: np.random.Generator
) -> Transitions:
    """One admissible pair per run. A sweep has the actions innermost, or else the states."""
    if source == "sweep-states":
        pairs = np.argwhere(maze.admissible.T)[:, ::-1]
    else:
        pairs = np.argwhere(maze.admissible)
    if source == "uniform":
        chosen = rng.integers(len(pairs), size=n_runs)
    else:
        chosen = np.full(n_runs, step % len(pairs))
    states, actions = pairs[chosen, :1], pairs[chosen, 1:]
    rewards, reached = maze.transitions(states, actions, rng)
    final, allowed = np.zeros_like(states, bool), maze.admissible[reached]
    return Transitions(states[..., None], actions, rewards, reached[..., None], final, allowed)


class Explorer:
    """Epsilon-greedy play in one copy of `env` per run, with experience replay.

    A file cannot hold an environment. So every episode starts from a seed of its own, and the state
    keeps that seed and the actions since: playing them again brings a new copy to the same point.

    The memory, the actions and `admissible` (n_states, n_actions), in which any `action_mask` is
    noted, are written in place. A step that is made again writes the same, so no state is spoilt.
    """

    def __init__(
        self, env: gymnasium.Env[Any, Any], spaces: Spaces, n_runs: int, n_steps: int,
        admissible: Array | None,
    ) -> None:  # fmt: skip
        self._envs = [env] + [copy.deepcopy(env) for _ in range(n_runs - 1)]
        self._spaces, self._admissible, self._n_steps = spaces, admissible, n_steps

    def _observed(self, observation: Any, info: dict[str, Any]) -> Array:
        """The observation's row, and then which actions it allows."""
        row = self._spaces.row(observation)
        mask = info.get("action_mask", False)
        allowed = np.ones(self._spaces.n_actions, bool)
        if self._admissible is not None:
            allowed = self._admissible[self._spaces.index(row)]
        if np.any(mask):
            allowed[:] = mask
        return np.append(row, allowed)

    def _reset(self, run: int, seed: int) -> Array:
        return self._observed(*self._envs[run].reset(seed=int(seed)))

    def _act(self, run: int, action: int) -> tuple[Array, float, bool, bool]:
        own_action = int(action + self._spaces.first_action)
        observation, reward, final, truncated, info = self._envs[run].step(own_action)
        if not np.isfinite(float(reward)):
            raise InputError(f"The environment gave the reward {reward}.")
        return self._observed(observation, info), float(reward), bool(final), bool(truncated)

    def begin(self, state: State, rng: np.random.Generator) -> State:
        """New episodes, with the memory and the totals of `state`."""
        n_runs = len(self._envs)
        seeds, zeros = rng.integers(2**63, size=n_runs), np.zeros(n_runs)
        now = np.array([self._reset(run, seed) for run, seed in enumerate(seeds)])
        first = {"n_seen": np.array(0), "totals": np.zeros((2, n_runs))}
        first["memory"] = np.empty((0, n_runs, len(self._spaces.sizes) + 3 + now.shape[1]))
        episodes = {"seeds": seeds, "lengths": zeros.astype(int), "returns": zeros, "now": now}
        return self._with_room(first | state | episodes | {"actions": np.empty((0, n_runs), int)})

    def rejoin(self, state: State, rng: np.random.Generator) -> State:
        """Bring the environments to where `state` left them."""
        for run, (seed, length) in enumerate(zip(state["seeds"], state["lengths"], strict=True)):
            now, ended = self._reset(run, seed), False
            for action in state["actions"][len(state["actions"]) - length :, run]:
                if not ended:
                    now, _, final, truncated = self._act(run, action)
                    ended = final or truncated
            n = len(self._spaces.sizes)
            if ended or not np.array_equal(now[:n], state["now"][run, :n]):
                warnings.warn(
                    "The environment did not repeat the open episode from its seed, so new episodes"
                    " begin, and the result will differ from an unbroken run's.",
                    stacklevel=4,
                )
                return self.begin(state, rng)
        return self._with_room(state)

    def _with_room(self, state: State) -> State:
        memory, actions = state["memory"], state["actions"]
        self._memory = np.empty((min(MEMORY, len(memory) + self._n_steps), *memory.shape[1:]))
        self._actions = np.empty((len(actions) + self._n_steps, len(self._envs)), np.int32)
        self._memory[: len(memory)], self._actions[: len(actions)] = memory, actions
        self._shift = len(actions) - int(state["n_seen"])  # from a step's number to its action
        return state

    def step(
        self, state: State, greedy: Callable[[Array, Array], Array], epsilon: float,
        n_replayed: int, rng: np.random.Generator,
    ) -> tuple[Transitions, State]:  # fmt: skip
        """The new transition of each run, then `n_replayed` remembered ones; and the next state."""
        n, n_seen = len(self._spaces.sizes), int(state["n_seen"])
        now, seeds, lengths, returns, totals = (
            state[name].copy() for name in ("now", "seeds", "lengths", "returns", "totals")
        )
        allowed = now[:, n:]
        actions = (allowed * (1 + rng.random(allowed.shape))).argmax(axis=1)
        exploits = rng.random(len(actions)) >= epsilon
        if exploits.any():
            best = greedy(now[:, None, :n], allowed[:, None] > 0)[:, 0]
            actions = np.where(exploits, best, actions)
        new, end = n_seen % MEMORY, n_seen + self._shift + 1
        self._actions[end - 1] = actions
        for run, action in enumerate(actions):
            reached, reward, final, truncated = self._act(run, action)
            transition = now[run, :n], (action, reward, final), reached
            self._memory[new, run] = np.concatenate(transition)
            now[run] = reached
            lengths[run] += 1
            returns[run] += reward
            if final or truncated:
                totals[:, run] += 1, returns[run]
                lengths[run] = returns[run] = 0
                seeds[run] = rng.integers(2**63)
                now[run] = self._reset(run, seeds[run])
        memory = self._memory[: n_seen + 1]
        drawn = memory[np.append(new, rng.integers(len(memory), size=n_replayed))].swapaxes(0, 1)
        seen = Transitions(
            drawn[..., :n], drawn[..., n].astype(int), drawn[..., n + 1],
            drawn[..., n + 3 : 2 * n + 3], drawn[..., n + 2] > 0, drawn[..., 2 * n + 3 :] > 0,
        )  # fmt: skip
        after = {"now": now, "seeds": seeds, "lengths": lengths, "returns": returns}
        after |= {"totals": totals, "memory": memory, "n_seen": np.array(n_seen + 1)}
        return seen, after | {"actions": self._actions[end - lengths.max() : end]}
