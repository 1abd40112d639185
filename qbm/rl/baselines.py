"""Q as a table, and as a small neural network."""

from dataclasses import dataclass

import numpy as np

from qbm.ising import Array
from qbm.models.network import backward, forward, layers_of, random_layers, state_of
from qbm.rl.agent import Agent, Values
from qbm.rl.experience import Transitions
from qbm.support.errors import check_count
from qbm.support.state import State
from qbm.training.optimisers import adam


@dataclass(eq=False, repr=False, kw_only=True)
class TabularAgent(Agent):
    """Q-learning. By default a pair's n-th update has the rate n^-0.6."""

    reward_range: float | None = None

    def _first_state(self, n_states: int, n_actions: int, rng: np.random.Generator) -> State:
        shape = self.n_runs, n_states, n_actions
        # Noise far below any reward breaks ties, which would otherwise all go to the first action.
        return {"table": 1e-100 * rng.random(shape), "visits": np.zeros(shape)}

    def _values(
        self, state: State, states: Array, actions: Array, rng: np.random.Generator, learning: bool
    ) -> Values:
        return Values(
            state["table"][np.arange(self.n_runs)[:, None], states, actions], np.zeros(states.shape)
        )

    def _fitted(
        self, state: State, seen: Transitions, targets: Array, rng: np.random.Generator
    ) -> State:
        table, visits = state["table"].copy(), state["visits"].copy()
        for states, actions, target in zip(seen.states.T, seen.actions.T, targets.T, strict=True):
            at = np.arange(self.n_runs), states, actions
            visits[at] += 1
            table[at] += (self.learning_rate or visits[at] ** -0.6) * (target - table[at])
        return state | {"table": table, "visits": visits}


@dataclass(eq=False, repr=False, kw_only=True)
class NeuralAgent(Agent):
    """A sigmoid network from a one-hot state to every action's Q, trained by Adam (rate 0.03)."""

    n_hidden: tuple[int, ...] = (16,)

    def _first_state(self, n_states: int, n_actions: int, rng: np.random.Generator) -> State:
        for size in self.n_hidden:
            check_count("Each entry of n_hidden", size, high=10_000)
        return state_of(random_layers([n_states, *self.n_hidden, n_actions], rng, (self.n_runs,)))

    def _activations(self, state: State, states: Array) -> list[Array]:
        return forward(
            layers_of(state), 1.0 * (states[..., None] == np.arange(state["spaces"][0, 0]))
        )

    def _values(
        self, state: State, states: Array, actions: Array, rng: np.random.Generator, learning: bool
    ) -> Values:
        outputs = self._activations(state, states)[-1]
        return Values(
            np.take_along_axis(outputs, actions[..., None], 2)[..., 0], np.zeros(states.shape)
        )

    def _fitted(
        self, state: State, seen: Transitions, targets: Array, rng: np.random.Generator
    ) -> State:
        activations, after = self._activations(state, seen.states), dict(state)
        taken = seen.actions[..., None] == np.arange(activations[-1].shape[2])
        slopes = taken * (activations[-1] - targets[..., None])
        for name, gradient in state_of(backward(layers_of(state), activations, slopes)).items():
            rate = self.learning_rate or 0.03
            after[name], averages = adam(
                f"adam/{name}", state[name], gradient, rate, self.n_steps_, state
            )
            after |= averages
        return after
