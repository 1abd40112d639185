"""Q-learning as a stage of the training loop. One update is one new transition in each run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qbm.ising import Array
from qbm.rl.experience import Explorer, Transitions, from_model
from qbm.rl.maze import Maze
from qbm.rl.q_function import QFunction
from qbm.samplers.abilities import Plan
from qbm.samplers.base import shown
from qbm.support.errors import DivergenceError
from qbm.support.randomness import stream
from qbm.support.state import State, nest, unnest

_LAST_EPSILON = 0.1
_STEPS_MEASURED = 200


@dataclass(frozen=True)
class QLearning:
    """`n_steps` more steps from `initial`, by the `explorer` or else from the `maze`'s model.

    `q_for_reports` is `q` without any paid sampler. Targets come from a target network: a copy of
    the parameters that follows them at `target_rate` (Polyak averaging).
    """

    initial: State
    q: QFunction
    q_for_reports: QFunction
    explorer: Explorer | None
    maze: Maze | None
    samples: str
    n_steps: int
    n_replayed: int
    target_rate: float
    refresh: str
    seed: int

    def length(self, state: State) -> int:
        return self.n_steps

    def start(self) -> State:
        state = dict(self.initial)
        if self.explorer:
            rng = stream(self.seed, "reset", int(state["n_steps"]))
            state |= nest("play", self.explorer.begin(unnest("play", state), rng))
            if "spreads" not in state:
                first = state["play/now"][:, : len(self.q.features.spaces.sizes)]
                state |= self.q.features.measured(state, first)
        if self.maze and self.refresh != "everywhere" and "policy" not in state:
            state["policy"] = self._policy(state)
        return state

    def rejoin(self, state: State) -> State:
        """`state`, for going on in environments that have not been through it."""
        if self.explorer is None:
            return state
        rng = stream(self.seed, "reset", int(state["n_steps"]))
        return state | nest("play", self.explorer.rejoin(unnest("play", state), rng))

    def update(self, state: State, step: int) -> State:
        n_steps, q = int(state["n_steps"]), self.q
        rng = stream(self.seed, "step", n_steps)
        state = state | q.ready(state, rng)

        def greedy(rows: Array, allowed: Array) -> Array:
            return self._values(state, rows, allowed, rng).argmax(axis=2)

        if self.explorer:
            epsilon = max(_LAST_EPSILON, 1 - 2 * step / self.n_steps)
            play = unnest("play", state)
            seen, play = self.explorer.step(play, greedy, epsilon, self.n_replayed, rng)
            state |= nest("play", play) | q.features.measured(state, seen.reached[:, 0])
        else:
            assert self.maze
            seen = from_model(self.maze, self.samples, q.n_runs, n_steps, rng)
        state["rewards"] = _with_reward(state["rewards"], seen, n_steps, q.discount)
        targets, best = self._targets(state, seen, rng)
        state |= q.fitted(state, seen, targets, 1 - step / self.n_steps, rng)
        if self.target_rate < 1:
            for name, values in unnest("q", state).items():
                before = state.get(f"target/{name}", values)
                state[f"target/{name}"] = before + self.target_rate * (values - before)
        if self.maze and self.refresh != "everywhere":
            renewed = (seen.states if self.refresh == "visited" else seen.reached)[:, :1]
            places = renewed[..., 0].astype(int)
            state["policy"] = state["policy"].copy()
            if self.refresh == "visited":
                best = greedy(renewed, self.maze.admissible[places])
            np.put_along_axis(state["policy"], places, best[:, :1], axis=1)
        return state | {"n_steps": np.array(n_steps + 1)}

    def _values(self, state: State, rows: Array, allowed: Array, rng: np.random.Generator) -> Array:
        return np.where(allowed, self.q.values(state, rows, rng, False).value, -np.inf)

    def _targets(
        self, state: State, seen: Transitions, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Also the best action in each state reached."""
        q = self.q
        lagging = nest("q", unnest("target", state)) if self.target_rate < 1 else {}
        shift, unit = q.reward_units(state)
        values = self._values(state | lagging, seen.reached, seen.allowed, rng)
        after = np.where(seen.final, -shift / unit / (1 - q.discount), values.max(axis=2))
        targets = (seen.rewards - shift) / unit + q.discount * after
        largest = np.abs(state["rewards"][1:]).max() / unit.min() + 1
        if not (np.abs(targets) < 1e8 * largest).all():
            raise DivergenceError(
                f"Learning diverged at step {state['n_steps'] + 1:,}: Q is beyond any sum of"
                " rewards. The state before it is kept. Lower learning_rate."
            )
        return targets, values.argmax(axis=2)

    def _policy(self, state: State) -> Array:
        rng = stream(self.seed, "values", int(state["n_steps"]))
        rows = self.q.features.spaces.listed()
        found = self.q_for_reports.answer(state, rows, state["admissible"], rng, check=False)
        return found.value.argmax(axis=2)

    def diagnostics(self, state: State) -> dict[str, Any]:
        found: dict[str, Any] = {"step": int(state["n_steps"])}
        if self.maze:
            policy = self._policy(state) if self.refresh == "everywhere" else state["policy"]
            found["fidelity"] = self.maze.fidelity(policy).tolist()
        if self.explorer:
            found["episodes"], found["total_return"] = state["play/totals"].tolist()
        return found | shown(unnest("sampler", state))

    def plans(self, state: State) -> dict[str, Plan]:
        n_fitted = 1 + self.n_replayed * bool(self.explorer)
        n_valued = n_fitted + bool(self.explorer) + (bool(self.maze) and self.refresh == "visited")
        return self.q.plans(state, n_valued, n_fitted)


def _with_reward(rewards: Array, seen: Transitions, n_before: int, discount: float) -> Array:
    """Ending an episode forgoes the mean reward for ever after, which counts against that step's.

    New units change what the learned Q means. So after the first steps they stand still, unless a
    reward lies far outside all that came before.
    """
    mean, low, high = rewards
    new = seen.rewards[:, 0]
    settling = n_before < _STEPS_MEASURED
    if settling:
        mean = mean + (new - mean) / (n_before + 1)
    ending = new - seen.final[:, 0] * mean * discount / (1 - discount)
    low, high = np.min([low, new, ending], axis=0), np.max([high, new, ending], axis=0)
    moves = settling | (high - low > 2 * (rewards[2] - rewards[1]))
    return np.where(moves, [mean, low, high], rewards)
