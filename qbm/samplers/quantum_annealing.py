"""Simulated quantum annealing in our own kernels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qbm.ising import Array, Problem, WorldLines
from qbm.ising.trotter import MAX_SLICES, TOLERANCE, slices_needed
from qbm.kernels.sweeps.world_lines import anneal_world_lines
from qbm.montecarlo.schedule import ramp
from qbm.montecarlo.target import Sweeper
from qbm.samplers.abilities import Abilities
from qbm.samplers.base import State, SweepingSampler, check_starts
from qbm.support.errors import check_count, check_number, check_positive


@dataclass(frozen=True, kw_only=True)
class QuantumAnnealer(SweepingSampler):
    """`sqa`: path-integral Monte Carlo that ends at the problem's beta and gamma.

    Each spin is a ring of copies, its slices. The anneal takes the first two thirds of the
    sweeps. In training it proposes states to a `Population` of `n_reads`, unless `population` is
    false.

    Parameters
    ----------
    n_slices
        By default, enough for `tolerance`.
    tolerance
        The bound on the error of ln Z per spin that comes of having finitely many slices.
    gamma_start
        The transverse field falls in a line from this, by default twice gamma.
    start
        The classical energy rises from this fraction, as in `sa`. 1 anneals the field alone.

    References
    ----------
    Martonak, Santoro and Tosatti, Quantum annealing by the path-integral Monte Carlo method,
    2002.

    Examples
    --------
    >>> problem = qbm.core.Machine.random((4, 3)).with_gamma(1.0).problem
    >>> sampler = qbm.samplers.QuantumAnnealer(n_reads=5, n_slices=8)
    >>> sampler.draw(problem, np.random.default_rng(0)).slices.shape
    (1, 5, 8, 7)
    """

    name = "sqa"
    n_reads: int = 32
    n_sweeps: int = 30
    n_slices: int | None = None
    tolerance: float = TOLERANCE
    gamma_start: float | None = None
    start: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("tolerance", self.tolerance)
        if self.n_slices is not None:
            check_count("n_slices", self.n_slices, high=MAX_SLICES)
        if self.gamma_start is not None:
            check_number("gamma_start", self.gamma_start)
        if self.start is not None:
            check_positive("start", self.start, high=1)

    @cached_property
    def abilities(self) -> Abilities:
        kernels = Sweeper(n_threads=self.n_threads, slices_for=self.slices_for)
        return Abilities(transverse_field=True, starts=True, sweep=self.sweep, kernels=kernels)

    def slices_for(self, problem: Problem) -> int:
        """`n_slices`, or else as many as `tolerance` needs for this problem."""
        return self.n_slices or slices_needed(problem, self.tolerance)

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[WorldLines, State]:
        check_starts(self, problem, initial)
        starts = None if initial is None else initial[:, :, None]
        fractions = ramp(problem, self.n_sweeps, self.start)
        first = 2 * problem.gamma if self.gamma_start is None else self.gamma_start
        n_falling = 2 * self.n_sweeps // 3
        gammas = np.full(self.n_sweeps, float(problem.gamma))
        gammas[:n_falling] = np.linspace(first, problem.gamma, n_falling, endpoint=False)
        slices, _ = anneal_world_lines(
            problem, fractions, gammas, self.n_reads, self.slices_for(problem), rng, starts,
            None, self.n_threads,
        )  # fmt: skip
        return WorldLines.from_slices(problem, slices), state

    def sweep(
        self, problem: Problem, starts: Array, n_sweeps: int, rng: np.random.Generator,
        measured: Array | None = None,
    ) -> WorldLines:  # fmt: skip
        """World lines gain slices as the weights grow, and never lose one.

        Where `measured` (batch, n_spins) is +-1, they are conditioned on that outcome.
        """
        _, n_chains, n_slices, _ = starts.shape
        slices, _ = anneal_world_lines(
            problem, np.ones(n_sweeps), np.full(n_sweeps, float(problem.gamma)), n_chains,
            max(n_slices, self.slices_for(problem)), rng, starts, measured, self.n_threads,
        )  # fmt: skip
        return WorldLines.from_slices(problem, slices)
