"""Observations as the values of input units.

A categorical component is one-hot. A real one is standardised by its mean and variance in the first
steps of play, so that its scale does not matter. It then has a thermometer code of soft
thresholds, which lie close near the mean and ever further apart away from it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qbm.ising import Array
from qbm.rl.spaces import Spaces
from qbm.support.state import State

_THRESHOLDS = np.linspace(
    -3, 3, 13
)  # of asinh(z), and so up to ten standard deviations from the mean
_STEPS_MEASURED = 1000


@dataclass(frozen=True)
class Features:
    """One-hot units come first, and then the thresholds. `rows` are (runs, k, components)."""

    spaces: Spaces

    @cached_property
    def _first_units(self) -> Array:
        return (np.cumsum(self.spaces.sizes) - self.spaces.sizes)[~self.spaces.is_real]

    @cached_property
    def _n_categories(self) -> int:
        return sum(self.spaces.sizes)

    @cached_property
    def _n_thresholds(self) -> int:
        return len(_THRESHOLDS) * int(self.spaces.is_real.sum())

    @property
    def n_units(self) -> int:
        return self._n_categories + self._n_thresholds

    @property
    def n_active(self) -> int:
        """The most units that are not 0 at once."""
        return len(self._first_units) + self._n_thresholds

    def measured(self, state: State, rows: Array) -> State:
        """The running mean and variance of real components, with a new row (runs, components).

        They stand still after the first steps, unless a component has not yet varied.
        """
        if not self._n_thresholds:
            return {}
        new = rows[:, self.spaces.is_real]
        mean, variance, count = state.get("spreads", np.zeros((3, *new.shape)))
        moves = count < _STEPS_MEASURED
        if not moves.any():
            return {}
        count = np.where((variance == 0) & (new == mean), np.minimum(count, 1), count + moves)
        rate = moves / count.clip(1)
        change = rate * (new - mean)
        variance = (1 - rate) * (variance + change * (new - mean))
        return {"spreads": np.array([mean + change, variance, count.clip(1)])}

    def encode(self, state: State, rows: Array, all_units: bool = False) -> tuple[Array, Array]:
        """Some units (runs, n) that include all that are not 0, and their values (runs, k, n).

        Where a unit is listed twice, its second place holds zeros.
        """
        n_runs, k, _ = rows.shape
        active = rows[..., ~self.spaces.is_real].astype(int) + self._first_units
        if all_units or self._n_categories <= active[0].size:
            units, places = np.tile(np.arange(self._n_categories), (n_runs, 1)), active
        else:
            units = active.reshape(n_runs, -1)
            places = (active[..., None] == units[:, None, None]).argmax(axis=3)
        values = np.zeros((n_runs, k, units.shape[1]))
        values[np.arange(n_runs)[:, None, None], np.arange(k)[:, None], places] = 1
        if not self._n_thresholds:
            return units, values
        mean, variance, _ = state["spreads"][:, :, None]
        z = (rows[..., self.spaces.is_real] - mean) / np.sqrt(np.where(variance, variance, np.inf))
        passed = np.tanh(np.arcsinh(z)[..., None] - _THRESHOLDS).reshape(n_runs, k, -1)
        thresholds = np.tile(np.arange(self._n_categories, self.n_units), (n_runs, 1))
        return np.hstack([units, thresholds]), np.concatenate([values, passed], axis=2)
