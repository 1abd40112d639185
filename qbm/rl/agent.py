"""Q-learning for any Q-function, in a batch of independent runs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import gymnasium
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from qbm.ising import Array
from qbm.rl.experience import SOURCES, Explorer, Transitions, from_model, spaces
from qbm.rl.maze import Maze
from qbm.support.archive import write_archive
from qbm.support.compute import serial_blas
from qbm.support.errors import (
    DivergenceError,
    InputError,
    check_choice,
    check_count,
    check_number,
    check_positive,
)
from qbm.support.files import PathLike, with_tuples
from qbm.support.randomness import RandomState, as_seed, stream
from qbm.support.state import State

_LAST_EPSILON = 0.1
_PAIRS_AT_ONCE = 2**14


class Values(NamedTuple):
    """Q, with its Monte Carlo error: 0 when nothing was sampled."""

    value: Array
    stderr: Array


@dataclass(eq=False, repr=False, kw_only=True)
class Agent(BaseEstimator):
    """The settings that all agents take.

    Parameters
    ----------
    n_runs
        Independent agents that learn side by side. Above 1, answers gain a leading axis of runs.
    discount
        By default the maze's own, and otherwise 0.9.
    reward_range
        Rewards are centred on their running mean, and scaled so that those seen so far span this
        range; `q_values` undoes that. `None` leaves them as they are, as the papers do.
    n_replayed
        Remembered transitions that join each explored one.
    refresh : "everywhere" or "visited"
        Whether `history_` scores the greedy policy, or one that changes only at the state just
        visited.
    """

    n_runs: int = 1
    discount: float | None = None
    learning_rate: float | None = None
    reward_range: float | None = 10.0
    n_replayed: int = 7
    refresh: str = "everywhere"
    random_state: RandomState = None

    if TYPE_CHECKING:  # set by learning, and no setting
        _state: State = field(init=False)

    # What a Q-function adds. `states` and `actions` are (runs, k).

    def _level(self) -> float:
        """Where Q should lie when every reward is the mean one."""
        return 0.0

    def _first_state(self, n_states: int, n_actions: int, rng: np.random.Generator) -> State:
        raise NotImplementedError

    def _values(
        self, state: State, states: Array, actions: Array, rng: np.random.Generator, learning: bool
    ) -> Values:
        raise NotImplementedError

    def _fitted(
        self, state: State, seen: Transitions, targets: Array, rng: np.random.Generator
    ) -> State:
        """The state after a step towards `targets` (runs, k)."""
        raise NotImplementedError

    def _calibrated(self, state: State, rng: np.random.Generator) -> State:
        return state

    # Learning.

    def learn(
        self, env: gymnasium.Env[Any, Any], n_steps: int = 3000, samples: str = "auto",
        n_reports: int = 10, callbacks: Iterable[Callable[[Any, int], bool | None]] = (),
    ) -> Self:  # fmt: skip
        """Take `n_steps` more samples in each run. After an error, the last finished step is kept.

        Parameters
        ----------
        samples : "auto", "sweep", "sweep-states", "uniform" or "explore"
            "auto" is uniform in a `Maze`, and explores elsewhere, with an epsilon that falls from
            1 to 0.1 over the first half of the steps.
        n_reports
            How often a `Maze`'s fidelity goes into `history_`, and `callback(agent, step)` is
            called. A callback returns true to stop.
        """
        check_count("n_steps", n_steps, low=0)
        check_count("n_reports", n_reports, low=0)
        check_choice("samples", samples, SOURCES)
        maze = env if isinstance(env, Maze) else None
        if samples == "auto":
            samples = "uniform" if maze else "explore"
        elif samples != "explore" and maze is None:
            raise InputError(f"samples={samples!r} needs a Maze. Other environments are explored.")
        with serial_blas():
            self._begin(env, maze)
            explorer, callbacks = None, list(callbacks)
            if samples == "explore":
                rng = stream(self.seed_, "reset", self.n_steps_)
                explorer = Explorer(env, self.n_runs, self._state["admissible"], self._state, rng)
            for k in range(n_steps):
                rng = stream(self.seed_, "step", self.n_steps_)
                self._state = self._calibrated(self._state, rng)
                if explorer:
                    self._explore(explorer, max(_LAST_EPSILON, 1 - 2 * k / n_steps), rng)
                elif maze:
                    self._update(from_model(maze, samples, self.n_runs, self.n_steps_, rng), rng)
                if (k + 1) * n_reports // n_steps > k * n_reports // n_steps:
                    if maze:
                        self._history.append(
                            [
                                self.n_steps_,
                                np.atleast_1d(maze.fidelity(self._reported_policy())).tolist(),
                            ]
                        )
                    if sum(bool(callback(self, self.n_steps_)) for callback in callbacks):
                        break
        return self

    def _begin(self, env: gymnasium.Env[Any, Any], maze: Maze | None) -> None:
        sizes = spaces(env)
        check_choice("refresh", self.refresh, ("everywhere", "visited"))
        check_count("n_runs", self.n_runs, high=10**8 // int(sizes[0].prod()))
        check_count("n_replayed", self.n_replayed, low=0, high=10_000)
        for name in ("learning_rate", "reward_range"):
            if getattr(self, name) is not None:
                check_positive(name, getattr(self, name))
        discount = (maze.discount if maze else 0.9) if self.discount is None else self.discount
        check_number("discount", discount, high=0.9999)
        if not hasattr(self, "_state"):
            self.seed_, self.n_steps_ = as_seed(self.random_state), 0
            self._history: list[list[Any]] = []
            self._state = self._first_state(
                sizes[0, 0], sizes[0, 1], stream(self.seed_, "weights")
            ) | {
                "spaces": sizes,
                "admissible": np.ones(sizes[0], bool),
                "rewards": np.repeat([[0.0], [np.inf], [-np.inf]], self.n_runs, axis=1),
            }
        if (sizes != self._state["spaces"]).any() or self.n_runs != self._state["rewards"].shape[1]:
            raise InputError(
                "This agent began with other spaces, or another n_runs. Make a new one."
            )
        self.discount_ = discount
        if maze:
            self._state["admissible"] = maze.admissible.copy()

    def _explore(self, explorer: Explorer, epsilon: float, rng: np.random.Generator) -> None:
        def greedy(states: Array) -> Array:
            return self._all_actions(states, rng, learning=True).value.argmax(axis=2)

        self._update(explorer.step(greedy, epsilon, self.n_replayed, rng), rng)
        self._state["memory"] = explorer.memory

    def _update(self, seen: Transitions, rng: np.random.Generator) -> None:
        (mean, low, high), new = self._state["rewards"], seen.rewards[:, 0]
        # The end of an episode pays 0 for ever after, which counts as a reward seen.
        ending = np.where(seen.final[:, 0], 0, new)
        mean = mean + (new - mean) / (self.n_steps_ + 1)
        rewards = np.array(
            [mean, np.min([low, new, ending], axis=0), np.max([high, new, ending], axis=0)]
        )
        shift, unit = self._reward_units(rewards)
        best = self._all_actions(seen.reached, rng, learning=True).value.max(axis=2)
        after = np.where(seen.final, -shift / unit / (1 - self.discount_), best)
        targets = (seen.rewards - shift) / unit + self.discount_ * after
        if not (np.abs(targets) < 1e8 * (self.reward_range or np.abs(rewards[1:]).max() + 1)).all():
            raise DivergenceError(
                f"Learning diverged at step {self.n_steps_ + 1:,}: Q is beyond any sum of rewards."
                " Lower learning_rate."
            )
        self._state = self._fitted(self._state, seen, targets, rng) | {"rewards": rewards}
        if self.refresh == "visited":
            policy, visited = self._reported_policy().copy(), seen.states[:, :1]
            greedy = self._all_actions(visited, rng, learning=True).value.argmax(axis=2)
            np.put_along_axis(policy, visited, greedy, axis=1)
            self._state["policy"] = policy
        self.n_steps_ += 1

    def _reported_policy(self) -> Array:
        kept = self.refresh == "visited" and "policy" in self._state
        return self._state["policy"] if kept else np.atleast_2d(self.policy())

    def _reward_units(self, rewards: Array) -> tuple[Array, Array]:
        """The shift and the unit (runs, 1) of rewards."""
        mean, low, high = rewards[..., None]
        if self.reward_range is None:
            return np.zeros_like(mean), np.ones_like(mean)
        unit = np.where(high > low, high - low, 1) / self.reward_range
        return mean - self._level() * (1 - self.discount_) * unit, unit

    def _all_actions(self, states: Array, rng: np.random.Generator, learning: bool) -> Values:
        """(runs, k, n_actions), in one batch; -inf for actions that are masked."""
        allowed = self._state["admissible"][states]
        pairs = np.broadcast_arrays(states[..., None], np.arange(allowed.shape[2]))
        found = self._values(
            self._state,
            pairs[0].reshape(self.n_runs, -1),
            pairs[1].reshape(self.n_runs, -1),
            rng,
            learning,
        )
        return Values(
            np.where(allowed, found.value.reshape(allowed.shape), -np.inf),
            found.stderr.reshape(allowed.shape),
        )

    # Questions.

    def _check_learned(self) -> None:
        if not hasattr(self, "_state"):
            raise NotFittedError(
                f"This {type(self).__name__} has not learned yet: call learn first."
            )

    def _evaluate(self, states: Array) -> Values:
        step = max(1, _PAIRS_AT_ONCE // (self.n_runs * self._state["admissible"].shape[1]))
        rng, every_run = (
            stream(self.seed_, "values", self.n_steps_),
            np.tile(states, (self.n_runs, 1)),
        )
        with serial_blas():
            parts = [
                self._all_actions(every_run[:, k : k + step], rng, False)
                for k in range(0, len(states), step)
            ]
        value, stderr = np.concatenate(parts, axis=2)
        shift, unit = (part[..., None] for part in self._reward_units(self._state["rewards"]))
        both = value * unit + shift / (1 - self.discount_), stderr * unit
        return Values(*both) if self.n_runs > 1 else Values(both[0][0], both[1][0])

    def q_values(self) -> Values:
        """Q (n_states, n_actions) in the environment's own rewards; -inf if masked."""
        self._check_learned()
        return self._evaluate(np.arange(self._state["spaces"][0, 0]))

    def policy(self) -> Array:
        """The greedy action in every state."""
        return self.q_values().value.argmax(axis=-1) + self._state["spaces"][1, 1]

    def predict(self, observation: int) -> Any:
        """The greedy action."""
        self._check_learned()
        (n_states, _), (first, first_action) = self._state["spaces"].tolist()
        check_count("The observation", np.asarray(observation)[()], first, first + n_states - 1)
        actions = self._evaluate(np.array([observation - first])).value[..., 0, :].argmax(axis=-1)
        return actions + first_action if self.n_runs > 1 else int(actions + first_action)

    @property
    def history_(self) -> pd.DataFrame:
        """The fidelity of each run at each report."""
        self._check_learned()
        rows = [
            (step, run, value) for step, values in self._history for run, value in enumerate(values)
        ]
        return pd.DataFrame(rows, columns=["step", "run", "fidelity"])

    # The file.

    def save(self, path: PathLike) -> None:
        """Write the agent, with all that further learning needs. `qbm.load` reads it."""
        self._check_learned()
        kind = next(c.__name__ for c in type(self).__mro__ if c.__module__.startswith("qbm."))
        write_archive(path, kind, self._settings(), self._state)

    def _settings(self) -> dict[str, Any]:
        settings = {"seed": self.seed_, "step": self.n_steps_, "discount": self.discount_}
        return settings | {"params": self._params(), "history": self._history}

    def _params(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)} | {"random_state": self.seed_}

    @classmethod
    def _restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> Self:
        agent = cls(**with_tuples(settings["params"]))
        agent.seed_, agent.n_steps_, agent.discount_ = (
            settings["seed"],
            settings["step"],
            settings["discount"],
        )
        agent._history, agent._state = settings["history"], arrays
        return agent
