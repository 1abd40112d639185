"""Q as a table, and as a small neural network."""

from dataclasses import dataclass

import numpy as np

from qbm.core.optimisers import adam
from qbm.ising import Array, Estimates
from qbm.models.network import backward, forward, layers_of, random_layers, state_of
from qbm.rl.agent import Agent
from qbm.rl.experience import Transitions
from qbm.rl.q_function import QFunction
from qbm.rl.spaces import MAX_PAIRS
from qbm.support.errors import InputError, check_count
from qbm.support.state import State, nest, unnest


def _exactly(values: Array) -> Estimates:
    return Estimates(values, np.zeros(values.shape), "exact")


@dataclass(frozen=True, eq=False)
class Table(QFunction):
    rate: float | None

    def first_state(self, rng: np.random.Generator) -> State:
        spaces = self.features.spaces
        if not 0 < self.n_runs * spaces.n_states * spaces.n_actions <= 100 * MAX_PAIRS:
            raise InputError(
                f"A table needs states that can be listed, in at most {MAX_PAIRS:,} pairs with an"
                " action. Use NeuralAgent or FreeEnergyAgent."
            )
        shape = self.n_runs, spaces.n_states, spaces.n_actions
        # Noise far below any reward breaks ties, which would otherwise all go to the first action.
        return {"q/table": 1e-100 * rng.random(shape), "visits": np.zeros(shape)}

    def values(self, state: State, rows: Array, rng: np.random.Generator, check: bool) -> Estimates:
        runs = np.arange(self.n_runs)[:, None]
        return _exactly(state["q/table"][runs, self.features.spaces.index(rows)])

    def fitted(
        self, state: State, seen: Transitions, targets: Array, share: float,
        rng: np.random.Generator,
    ) -> State:  # fmt: skip
        table, visits = state["q/table"].copy(), state["visits"].copy()
        states, runs = self.features.spaces.index(seen.states), np.arange(self.n_runs)
        for *pair, target in zip(states.T, seen.actions.T, targets.T, strict=True):
            at = runs, *pair
            visits[at] += 1
            table[at] += (self.rate or visits[at] ** -0.6) * (target - table[at])
        return {"q/table": table, "visits": visits}


@dataclass(eq=False, repr=False, kw_only=True)
class TabularAgent(Agent):
    """Q-learning. By default a pair's n-th update has the rate n^-0.6.

    Examples
    --------
    >>> maze = qbm.rl.Maze.crawford()
    >>> qbm.rl.TabularAgent(random_state=0).learn(maze, n_steps=20).policy().shape
    (14,)
    """

    def _q_function(self, learning: bool) -> QFunction:
        return Table(*self._shared(), self.learning_rate)


@dataclass(frozen=True, eq=False)
class Network(QFunction):
    n_hidden: tuple[int, ...]
    rate: float

    def first_state(self, rng: np.random.Generator) -> State:
        for size in self.n_hidden:
            check_count("Each entry of n_hidden", size, high=10_000)
        sizes = [self.features.n_units, *self.n_hidden, self.features.spaces.n_actions]
        return nest("q", state_of(random_layers(sizes, rng, (self.n_runs,))))

    def _activations(self, state: State, rows: Array) -> list[Array]:
        _, inputs = self.features.encode(state, rows, all_units=True)
        return forward(layers_of(unnest("q", state)), inputs)

    def values(self, state: State, rows: Array, rng: np.random.Generator, check: bool) -> Estimates:
        return _exactly(self._activations(state, rows)[-1])

    def fitted(
        self, state: State, seen: Transitions, targets: Array, share: float,
        rng: np.random.Generator,
    ) -> State:  # fmt: skip
        activations, weights = self._activations(state, seen.states), unnest("q", state)
        taken = seen.actions[..., None] == np.arange(activations[-1].shape[2])
        slopes = taken * (activations[-1] - targets[..., None])
        after = State()
        rate = self.rate * (share if targets.shape[1] > 1 else 1)
        for name, gradient in state_of(backward(layers_of(weights), activations, slopes)).items():
            after[f"q/{name}"], averages = adam(
                f"adam/{name}", weights[name], gradient, rate, int(state["n_steps"]), state
            )
            after |= averages
        return after


@dataclass(eq=False, repr=False, kw_only=True)
class NeuralAgent(Agent):
    """A sigmoid network from the same input units to every action's Q.

    Adam's rate is 0.03. With replay, it falls to 0 in each call of `learn`.

    Parameters
    ----------
    n_hidden
        The size of each hidden layer.

    Examples
    --------
    >>> maze = qbm.rl.Maze.crawford()
    >>> qbm.rl.NeuralAgent(random_state=0).learn(maze, n_steps=20).policy().shape
    (14,)
    """

    n_hidden: tuple[int, ...] = (16,)

    def _q_function(self, learning: bool) -> QFunction:
        return Network(*self._shared(), self.n_hidden, self.learning_rate or 0.03)
