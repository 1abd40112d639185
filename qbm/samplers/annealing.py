"""Simulated annealing in our own kernels."""

from dataclasses import dataclass

import numpy as np

from qbm.ising import Array, Problem, Samples
from qbm.ising.ensemble import RawSamples
from qbm.samplers.base import State, SweepingSampler, ramp
from qbm.samplers.kernels.anneal import anneal
from qbm.support.errors import check_flag, check_positive


@dataclass(frozen=True, kw_only=True)
class Annealer(SweepingSampler):
    """Fresh heat-bath anneals that end at the problem's temperature.

    `start` is the first fraction of the target beta; by default it follows the weights. With
    `smooth`, training replaces the hidden units of a read by their conditional means.
    """

    name = "sa"
    n_reads: int = 128
    start: float | None = None
    smooth: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("smooth", self.smooth)
        if self.start is not None:
            check_positive("start", self.start, high=1)

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        schedule = ramp(problem, self.n_sweeps, self.start)
        spins, _ = anneal(problem, schedule, self.n_reads, rng, initial, n_threads=self.n_threads)
        return Samples.once_each(problem, spins), state

    def sample(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        reads, state = self.read(problem, state, rng, initial)
        return reads if self.smooth else RawSamples(problem, reads.spins, reads.counts), state
