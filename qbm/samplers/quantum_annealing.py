"""Simulated quantum annealing in our own kernels."""

import math
from dataclasses import dataclass

import numpy as np

from qbm.ising import Array, Problem, WorldLines
from qbm.kernels.sweeps.world_lines import anneal_world_lines
from qbm.samplers.abilities import Abilities
from qbm.samplers.base import State, SweepingSampler, check_starts
from qbm.samplers.schedule import ramp
from qbm.support.errors import InputError, check_count, check_number, check_positive

MAX_SLICES = 4096


def trotter_error(problem: Problem, n_slices: int) -> float:
    """A bound, to leading order, on the error of ln Z per spin in the batch's worst row.

    The error is (beta tau^2 gamma / 6) <f^2 sigma^x> for tau = beta / n_slices and local field f.
    With <sigma^x> = (gamma / D) tanh(beta D), D^2 = f^2 + gamma^2, it grows with |f|, so the
    largest field that each spin can feel bounds it.
    """
    beta, gamma = problem.beta, problem.gamma
    if gamma == 0 or problem.n_spins == 0:
        return 0.0
    fields = problem.largest_fields()
    gap = np.hypot(fields, gamma)
    worst = (fields**2 * gamma / gap * np.tanh(beta * gap)).mean(axis=1).max()
    return float(beta**3 * gamma / 6 * worst) / n_slices**2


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
    tolerance: float = 0.002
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

    @property
    def abilities(self) -> Abilities:
        return Abilities(transverse_field=True, starts=True, sweep=self.sweep)

    def slices_for(self, problem: Problem) -> int:
        """`n_slices`, or else as many as `tolerance` needs for this problem."""
        if self.n_slices is not None:
            return self.n_slices
        n_slices = max(1, math.ceil(math.sqrt(trotter_error(problem, 1) / self.tolerance)))
        if n_slices > MAX_SLICES:
            raise InputError(
                f"This problem needs {n_slices:,} Trotter slices, and the limit is {MAX_SLICES:,}."
                " Lower beta or gamma, or raise the sampler's tolerance."
            )
        return n_slices

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[WorldLines, State]:
        check_starts(self, problem, initial)
        starts = None if initial is None else initial[:, :, None]
        levels = ramp(problem, self.n_sweeps, self.start)
        first = 2 * problem.gamma if self.gamma_start is None else self.gamma_start
        n_falling = 2 * self.n_sweeps // 3
        gammas = np.full(self.n_sweeps, float(problem.gamma))
        gammas[:n_falling] = np.linspace(first, problem.gamma, n_falling, endpoint=False)
        slices, _ = anneal_world_lines(
            problem, levels, gammas, self.n_reads, self.slices_for(problem), rng, starts,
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
