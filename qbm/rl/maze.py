"""The mazes of Crawford et al., as a Gymnasium environment with a known optimal policy."""

from functools import cached_property
from typing import Any, Self

import gymnasium
import numpy as np

from qbm.ising import Array
from qbm.rl.maps import MAX_CELLS, parse_map
from qbm.support.errors import InputError, check_choice, check_count, check_flag, check_number

ACTIONS = ("up", "right", "down", "left", "stay")
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1), (0, 0)])


class Maze(gymnasium.Env[Any, Any]):
    """A grid of cells, as a Gymnasium environment whose optimal policy is known.

    States number the open cells row by row. A reward is paid on arrival, and no state is final.

    Parameters
    ----------
    text
        The map: see `from_text`.
    wind
        The probability of reaching, instead of the intended cell, one of the others within a move.
    walls : "masked" or "allowed"
        Whether moves into walls and edges are left out of `admissible` and of
        `info["action_mask"]`. An agent that makes one stays where it is.
    discount
        Of the optimal policy, and by default of an agent.
    max_steps
        An episode, which starts in a random cell, is truncated after this many steps.

    Attributes
    ----------
    n_states
        The number of open cells.
    admissible : (n_states, 5)
        Which of `ACTIONS` each state allows.

    References
    ----------
    Crawford et al., Reinforcement learning using quantum Boltzmann machines, 2016,
    arXiv:1612.05695.

    Examples
    --------
    >>> qbm.rl.Maze("R..\\n.#P").n_states
    5
    """

    def __init__(
        self, text: str, wind: float = 0.0, walls: str = "masked", discount: float = 0.8,
        max_steps: int = 20,
    ) -> None:  # fmt: skip
        check_number("wind", wind, high=1)
        check_choice("walls", walls, ("masked", "allowed"))
        check_number("discount", discount, high=0.999)
        check_count("max_steps", max_steps)
        grid = parse_map(text)
        self.text, self.wind, self.discount, self.max_steps = text, wind, discount, max_steps
        self.shape = grid.shape[:2]
        self.cells = np.argwhere(~np.isnan(grid[..., 0]))
        self._rewards = grid[*self.cells.T]
        self.mean_rewards = self._rewards.mean(axis=1)
        self.n_states = len(self.cells)
        self.observation_space = gymnasium.spaces.Discrete(self.n_states)
        self.action_space = gymnasium.spaces.Discrete(len(ACTIONS))

        own = np.arange(self.n_states)
        numbers = np.full(np.add(self.shape, 2), -1)
        numbers[*(self.cells + 1).T] = own
        beyond = numbers[*(self.cells[:, None] + 1 + MOVES).transpose(2, 0, 1)]
        is_open = beyond >= 0
        self._reached = np.where(is_open, beyond, own[:, None])
        self.admissible = is_open | (walls == "allowed")
        # _probabilities[s, a, m]: that action a in state s ends as the move m.
        intended = np.eye(len(MOVES), dtype=bool)[np.where(is_open, np.arange(len(MOVES)), -1)]
        others = is_open[:, None] & ~intended
        blown = wind * others / np.maximum(others.sum(axis=2, keepdims=True), 1)
        self._probabilities = blown + intended * (1 - blown.sum(axis=2, keepdims=True))
        self._state, self._n_steps = 0, 0

    @classmethod
    def from_text(cls, text: str, **options: Any) -> Self:
        """The maze of this map.

        Parameters
        ----------
        text
            A line for each row. `.` pays 100, `R` 200, `P` 0, and `?` 0 or 200 at random. `#` is a
            wall.
        options
            Further settings of the maze.
        """
        return cls(text, **options)

    @classmethod
    def crawford(cls, n_rows: int = 3, random_rewards: bool = False, **options: Any) -> Self:
        """The paper's n x 5 family: a reward at the top left, and a wall down the middle.

        Parameters
        ----------
        n_rows
            n.
        random_rewards
            Whether two corners pay 0 or 200 at random.
        options
            Further settings of the maze.
        """
        check_count("n_rows", n_rows, low=3, high=MAX_CELLS // 5)
        check_flag("random_rewards", random_rewards)
        corner = "?" if random_rewards else "."
        lines = [f"R...{corner}", *["..#.."] * (n_rows - 2), f"{corner}.P.."]
        return cls("\n".join(lines), **options)

    def transitions(
        self, states: Array, actions: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """A reward and a next state for each of these pairs.

        Parameters
        ----------
        states, actions
            Arrays of one shape.
        rng
            A NumPy generator.
        """
        cumulative = self._probabilities[states, actions].cumsum(axis=-1)
        drawn = rng.random(states.shape)[..., None] * cumulative[..., -1:]
        moves = (drawn >= cumulative).sum(axis=-1)
        reached = self._reached[states, moves]
        return self._rewards[reached, rng.integers(2, size=states.shape)], reached

    @cached_property
    def optimal_values(self) -> Array:
        """Q* (n_states, n_actions) by value iteration; -inf where an action is masked."""
        values = np.zeros(self.n_states)
        for _ in range(int(np.log(1e-15) / np.log(max(self.discount, 0.1))) + 1):
            worth = (self.mean_rewards + self.discount * values)[self._reached]
            expected = np.einsum("sam,sm->sa", self._probabilities, worth)
            q = np.where(self.admissible, expected, -np.inf)
            values = q.max(axis=1)
        return q

    def optimal_actions(self) -> Array:
        """(n_states, n_actions), true where an action is optimal.

        About 100 moves from any reward (at the discount 0.8), actions differ by less than
        rounding, and all count as optimal.
        """
        best = self.optimal_values.max(axis=1, keepdims=True)
        return self.optimal_values >= best - 1e-12 * np.abs(best).max()

    def fidelity(self, policy: Array) -> Any:
        """The share of states in which a policy takes an optimal action.

        Parameters
        ----------
        policy : (..., n_states)
            An action for each state.
        """
        if np.shape(policy)[-1:] != (self.n_states,):
            raise InputError(f"A policy has one action for each of the {self.n_states} states.")
        return self.optimal_actions()[np.arange(self.n_states), policy].mean(axis=-1)

    def random_fidelity(self) -> float:
        """The mean fidelity of choosing among the admissible actions at random."""
        return float((self.optimal_actions().sum(axis=1) / self.admissible.sum(axis=1)).mean())

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self.admissible[self._state].astype(np.int8)}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Begin an episode in a random cell.

        Parameters
        ----------
        seed, options
            As in Gymnasium.
        """
        super().reset(seed=seed)
        self._state = int(self.np_random.integers(self.n_states))
        self._n_steps = 0
        return self._state, self._info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Move, and return what Gymnasium's `step` does.

        Parameters
        ----------
        action
            An index into `ACTIONS`.
        """
        if action not in range(len(ACTIONS)):
            raise InputError(
                f"An action is a number from 0 to 4 ({', '.join(ACTIONS)}), not {action!r}."
            )
        pair = np.array(self._state), np.array(int(action))
        reward, reached = self.transitions(*pair, self.np_random)
        self._state = int(reached)
        self._n_steps += 1
        return self._state, float(reward), False, self._n_steps >= self.max_steps, self._info()
