"""Reverse annealing: its schedule, and where its anneals begin."""

from dataclasses import dataclass, replace

import numpy as np

from qbm.ising import Array, Problem, Samples
from qbm.samplers.abilities import Abilities, Plan
from qbm.samplers.base import Sampler, State

_MICROSECONDS_PER_RAMP = 10.0  # for all of s
_PAUSE = 10.0


def reverse_schedule(s: float, pause: float | None) -> list[list[float]]:
    ramp, pause = _MICROSECONDS_PER_RAMP * (1 - s), pause or _PAUSE
    return [[0.0, 1.0], [ramp, s], [ramp + pause, s], [2 * ramp + pause, 1.0]]


@dataclass(frozen=True, kw_only=True)
class Restarted(Sampler):
    """Chooses the starts for `inner`, which needs a copy of the problem for each.

    Without any it anneals forwards, as it does to calibrate. The reads need not follow any
    Boltzmann distribution: from the data, they are a kind of contrastive divergence.
    """

    name = "restarted"
    inner: Sampler
    start: str
    n_starts: int | None

    @property
    def abilities(self) -> Abilities:
        inner, from_data = self.inner.abilities, self.start == "data"
        return replace(
            inner, starts=True, needs_data=from_data, persistent=not from_data, equilibrium=False,
            cost=inner.cost and inner.cost._replace(plan=self._plan),
        )  # fmt: skip

    def _n_starts(self, state: State, n_reads: int, batch: int) -> int:
        cost = self.inner.abilities.cost
        assert cost
        return min(n_reads, self.n_starts or max(cost.capacity(state)[0] // batch, 1))

    def _plan(self, state: State, n_reads: int, batch: int) -> Plan:
        cost = self.inner.abilities.cost
        assert cost
        n_starts = self._n_starts(state, n_reads, batch)
        return cost.plan(state, -(-n_reads // n_starts), batch * n_starts)

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        return self.inner.prepare(problem, rng)

    def calibrate(self, problem: Problem, state: State, rng: np.random.Generator) -> State:
        return self.inner.calibrate(problem, state, rng)

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        state = self.calibrate(problem, state, rng)
        starts = state.get("last_reads") if initial is None else initial
        if starts is not None:
            n_starts = self._n_starts(state, self.n_reads, problem.batch)
            starts = starts[:, np.sort(rng.permutation(starts.shape[1])[:n_starts])]
        reads, state = self.inner.read(problem, state, rng, starts)
        return reads, state | ({"last_reads": reads.spins} if self.start == "reads" else {})
