"""What Q-learning needs of any Q-function, and Q in the environment's own rewards."""

from dataclasses import dataclass

import numpy as np

from qbm.ising import Array, Estimates
from qbm.rl.experience import Transitions
from qbm.rl.features import Features
from qbm.samplers.abilities import Plan
from qbm.support.progress import tracked
from qbm.support.state import State

_ROWS_AT_ONCE = 64
_PAIRS_AT_ONCE = 2**14


@dataclass(frozen=True, eq=False)
class QFunction:
    """`n_runs` independent functions. In a state, their parameters' names begin with "q/".

    They are fitted to rewards that are centred on their early mean, and scaled so that they
    span about `reward_range`. The state's "rewards" (3, runs) holds that mean, the least and the
    greatest.
    """

    features: Features
    n_runs: int
    discount: float
    reward_range: float | None

    def first_state(self, rng: np.random.Generator) -> State:
        raise NotImplementedError

    def values(self, state: State, rows: Array, rng: np.random.Generator, check: bool) -> Estimates:
        """(runs, k, n_actions) for `rows` (runs, k, components), in scaled rewards."""
        raise NotImplementedError

    def fitted(
        self, state: State, seen: Transitions, targets: Array, share: float,
        rng: np.random.Generator,
    ) -> State:  # fmt: skip
        """What a step towards `targets` (runs, k) changes. `share` of the run is still to come."""
        raise NotImplementedError

    def level(self) -> float:
        """Where Q should lie when every reward is the mean one."""
        return 0.0

    def ready(self, state: State, rng: np.random.Generator) -> State:
        """What must change before a step, such as a device's calibration."""
        return {}

    def plans(self, state: State, n_valued: int, n_fitted: int) -> dict[str, Plan]:
        """What a device is asked for, to value `n_valued` states and fit `n_fitted` pairs."""
        return {}

    def reward_units(self, state: State) -> tuple[Array, Array]:
        """The shift and the unit (runs, 1) of rewards."""
        mean, low, high = state["rewards"][..., None]
        if self.reward_range is None:
            return np.zeros_like(mean), np.ones_like(mean)
        unit = np.where(high > low, high - low, 1) / self.reward_range
        return mean - self.level() * (1 - self.discount) * unit, unit

    def answer(
        self, state: State, rows: Array, allowed: Array, rng: np.random.Generator, check: bool
    ) -> Estimates:
        """Q (runs, k, n_actions) of `rows` (k, components); -inf where it is not `allowed`."""
        step = int(np.clip(_PAIRS_AT_ONCE // (self.n_runs * allowed.shape[1]), 1, _ROWS_AT_ONCE))
        every_run = np.broadcast_to(rows, (self.n_runs, *rows.shape))
        parts = [
            self.values(state, every_run[:, first : first + step], rng, check)
            for first in tracked("States", range(0, len(rows), step))
        ]
        value, stderr = np.concatenate([(part.value, part.stderr) for part in parts], axis=2)
        shift, unit = (part[..., None] for part in self.reward_units(state))
        value = np.where(allowed, value * unit + shift / (1 - self.discount), -np.inf)
        return Estimates(value, stderr * unit, parts[0].method, all(p.converged for p in parts))
