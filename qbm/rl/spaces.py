"""An environment's observations as rows of numbers, and its actions as indices."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from qbm.ising import Array
from qbm.support.errors import InputError

MAX_PAIRS = 1_000_000
MAX_COMPONENTS = 1000


@dataclass(frozen=True)
class Spaces:
    """Component c of an observation has `sizes[c]` categories from `starts[c]`, or is real if 0.

    In a row, categories count from 0.
    """

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    n_actions: int
    first_action: int

    @classmethod
    def of(cls, env: gymnasium.Env[Any, Any]) -> "Spaces":
        actions = getattr(env, "action_space", None)
        if not isinstance(actions, spaces.Discrete):
            raise InputError(
                f"An agent needs a Gymnasium environment with Discrete actions, not {actions}."
            )
        sizes, starts = zip(*_components(env.observation_space), strict=True)
        if len(sizes) > MAX_COMPONENTS:
            raise InputError(f"An observation has over {MAX_COMPONENTS:,} components.")
        if max(sum(sizes), 1) * int(actions.n) > MAX_PAIRS:
            raise InputError(
                f"The environment has over {MAX_PAIRS:,} pairs of a state and an action."
            )
        return cls(sizes, starts, int(actions.n), int(actions.start))

    @cached_property
    def is_real(self) -> Array:
        return np.equal(self.sizes, 0)

    @cached_property
    def n_states(self) -> int:
        """0 if they cannot be listed: some component is real, or there are too many."""
        n_states = math.prod(self.sizes)
        return n_states if n_states * self.n_actions <= MAX_PAIRS else 0

    def listed(self) -> Array:
        """Every state's row, with the last component changing fastest."""
        if not self.n_states:
            raise InputError(
                f"The states are real, or make over {MAX_PAIRS:,} pairs with the actions, so they"
                " cannot be listed. Pass a list of observations."
            )
        return np.indices(self.sizes, float).reshape(len(self.sizes), -1).T

    def index(self, rows: Array) -> Array:
        """The place of each of `rows` (..., n_components) in that list."""
        return (rows @ self._strides).astype(int)

    @cached_property
    def _strides(self) -> Array:
        return np.cumprod((*self.sizes[1:], 1)[::-1])[::-1]

    @cached_property
    def _bounds(self) -> tuple[Array, Array, Array]:
        """The largest single-precision number bounds a real component."""
        most = np.where(self.is_real, np.finfo(np.float32).max, np.subtract(self.sizes, 1))
        return np.array(self.starts), np.where(self.is_real, -most, 0), most

    def row(self, observation: Any) -> Array:
        starts, least, most = self._bounds
        try:
            row = np.array(_numbers(observation), float).reshape(len(starts)) - starts
            if ((least <= row) & (row <= most) & (self.is_real | (row == np.floor(row)))).all():
                return row
        except (TypeError, ValueError):
            pass
        kinds = [
            f"a whole number from {start} to {start + size - 1}" if size else "a finite number"
            for size, start in zip(self.sizes[:4], self.starts, strict=False)
        ]
        more = f", and {len(starts) - 4} more" * (len(starts) > 4)
        raise InputError(f"An observation must be {', '.join(kinds)}{more}, not {observation!r}.")


def _components(space: Any) -> list[tuple[int, int]]:
    if isinstance(space, spaces.Discrete):
        return [(int(space.n), int(space.start))]
    if isinstance(space, spaces.MultiDiscrete):
        return list(zip(space.nvec.ravel().tolist(), space.start.ravel().tolist(), strict=True))
    if isinstance(space, spaces.MultiBinary | spaces.Box):
        return [(2 * isinstance(space, spaces.MultiBinary), 0)] * math.prod(space.shape)
    if isinstance(space, spaces.Tuple) and len(space):
        return [component for part in space for component in _components(part)]
    raise InputError(
        f"Observations must be Discrete, MultiDiscrete, MultiBinary, Box or a Tuple of those, not"
        f" {space}. Gymnasium's FlattenObservation turns others into a Box."
    )


def _numbers(observation: Any) -> list[Any]:
    if isinstance(observation, tuple | list):
        return [number for part in observation for number in _numbers(part)]
    return np.ravel(observation).tolist()
