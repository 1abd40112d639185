"""Simulated annealing in our own kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qbm.ising import Array, Problem, Samples
from qbm.kernels.sweeps.anneal import anneal
from qbm.montecarlo.schedule import ramp
from qbm.montecarlo.target import Sweeper
from qbm.samplers.abilities import Abilities
from qbm.samplers.base import MAX_SWEEPS, State, SweepingSampler, check_starts
from qbm.support.errors import InputError, check_flag, check_number, check_positive

_SCHEDULES = "start", "beta_range", "beta_schedule"


@dataclass(frozen=True, kw_only=True)
class Annealer(SweepingSampler):
    """`sa`: simulated annealing that ends at the problem's temperature, in qbm's own kernels.

    In training its anneals propose states to a `Population` of `n_reads` chains, unless
    `population` is false.

    Parameters
    ----------
    start
        The first fraction of the target beta. By default it follows the weights.
    smooth
        Whether training replaces one layer of a read by its conditional means, which lowers the
        noise.
    beta_range, beta_schedule
        A schedule of your own, as in neal: the first and last beta of a geometric one, or the beta
        of each sweep. It holds whatever the problem's beta is, so such anneals only propose states
        wherever the temperature matters, unless `population` is false.

    References
    ----------
    Kirkpatrick, Gelatt and Vecchi, Optimization by simulated annealing, 1983.

    Examples
    --------
    >>> problem = qbm.core.Machine.random((4, 3)).problem
    >>> qbm.samplers.Annealer(n_reads=5).draw(problem, np.random.default_rng(0)).spins.shape
    (1, 5, 7)
    """

    name = "sa"
    n_reads: int = 128
    start: float | None = None
    smooth: bool = True
    beta_range: Sequence[float] | None = None
    beta_schedule: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("smooth", self.smooth)
        if self.start is not None:
            check_positive("start", self.start, high=1)
        given = [name for name in _SCHEDULES if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"Give only one of {' and '.join(given)}.")
        for name in {"beta_range", "beta_schedule"}.intersection(given):
            betas, is_range = np.ravel(getattr(self, name)).tolist(), name == "beta_range"
            if not (len(betas) == 2 if is_range else 1 <= len(betas) <= MAX_SWEEPS):
                wanted = "two betas" if is_range else f"from 1 to {MAX_SWEEPS:,} betas"
                raise InputError(f"{name} must hold {wanted}, not {len(betas)}.")
            for beta in betas:
                check_positive(name, beta) if is_range else check_number(name, beta)
            object.__setattr__(self, name, tuple(betas))

    @property
    def _own_betas(self) -> Array | None:
        if self.beta_range:
            return np.geomspace(self.beta_range[0], self.beta_range[1], self.n_sweeps)
        return np.array(self.beta_schedule, float) if self.beta_schedule else None

    @cached_property
    def abilities(self) -> Abilities:
        # A subclass sweeps in its own way, and must not be credited with the kernels' work.
        kernels = Sweeper(n_threads=self.n_threads) if type(self) is Annealer else None
        scheduled = self._own_betas is not None
        return Abilities(starts=True, sweep=self._sweep, kernels=kernels, scheduled=scheduled)

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        check_starts(self, problem, initial)
        own = self._own_betas
        schedule = ramp(problem, self.n_sweeps, self.start) if own is None else own / problem.beta
        return self._samples(
            problem, self._run(problem, schedule, self.n_reads, rng, initial)
        ), state

    def _sweep(
        self, problem: Problem, starts: Array, n_sweeps: int, rng: np.random.Generator
    ) -> Samples:
        spins = self._run(problem, np.ones(n_sweeps), starts.shape[1], rng, starts[:, :, 0])
        return self._samples(problem, spins)

    def _samples(self, problem: Problem, spins: Array) -> Samples:
        reads = Samples.once_each(problem, spins)
        return reads if self.smooth else reads.raw()

    def _run(
        self, problem: Problem, schedule: Array, n_reads: int, rng: np.random.Generator,
        initial: Array | None,
    ) -> Array:  # fmt: skip
        """Spins (batch, n_reads, n_spins) after a sweep at each fraction of the target beta."""
        return anneal(problem, schedule, n_reads, rng, initial, n_threads=self.n_threads)[0]
