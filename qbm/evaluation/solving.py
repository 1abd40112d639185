"""The one place that chooses between enumerating a target and sampling it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from qbm.evaluation.answers import (
    METHOD,
    Effort,
    Settled,
    annealed_log_z,
    annealed_samples,
    compared,
)
from qbm.evaluation.integration import integrated_log_z
from qbm.ising import Array, Estimates, Moments, Samples
from qbm.ising.ensemble import Ensemble, resample
from qbm.montecarlo import Target
from qbm.montecarlo.paths import Path, path_to
from qbm.montecarlo.target import Solution
from qbm.samplers import Limits, Sampler
from qbm.samplers.population import proposed_states
from qbm.samplers.registry import check_equilibrium, for_training
from qbm.support.errors import InputError

WORTH_OF_EXACTNESS = 16.0  # an answer without error may take this many times as long
_MOST_ANNEALED_ROWS = 128
_SPINS_AT_ONCE = 2**22
_NANOSECONDS_PER_SWEEP = 2e7  # of all the chains of a batch
Near = Callable[[], Array | None] | None


def enumerates(target: Target, n_sweeps: float) -> bool:
    """Whether a row is solved exactly, where sampling it would take `n_sweeps` over all chains."""
    return target.cost.exact <= WORTH_OF_EXACTNESS * n_sweeps * target.cost.sweep


def solve(
    target: Target, effort: Effort, rng: np.random.Generator, near: Near = None,
    sampler: Sampler | None = None,
) -> "Posterior":  # fmt: skip
    """Exactly where that is cheap, and otherwise by population annealing in our own kernels.

    `near()` gives states (n, n_spins) that may be typical. A `sampler` is always used. It sweeps
    the population if it can, proposes to it if it has one, and otherwise gives its own reads.
    """
    if sampler is None:
        is_cheap = enumerates(target, effort.usual)
        return (
            Exact(target, effort.n_draws, rng) if is_cheap else Annealed(target, effort, rng, near)
        )
    abilities = sampler.abilities
    if abilities.exact:
        return Exact(target, effort.n_draws, rng)
    sweeper = abilities.sweeper if sampler.population is not False else None
    if sweeper and (sweeper.can_collapse or not target.conversions()):
        sampler.prepare_for(target, rng)
        if target.cost.exact == 0:  # independent spins leave nothing to sweep
            return Exact(target, effort.n_draws, rng)
        return Annealed(target, effort, rng, near, sampler)
    if target.measured is not None:
        raise InputError(f"{sampler} cannot condition on a measurement. Use 'sqa'.")
    trainer = for_training(sampler)
    if trainer.abilities.weighted:
        return Annealed(target, effort, rng, partial(_proposed, trainer, target, near, rng))
    check_equilibrium(sampler)
    return OwnReads(target, effort, rng, near, sampler=sampler)


def _proposed(population: Sampler, target: Target, near: Near, rng: np.random.Generator) -> Array:
    proposed, given = proposed_states(population, target, rng), near() if near else None
    return proposed if given is None else np.concatenate([proposed, given])


class Posterior(ABC):
    """A target's answers. Each is found when it is first asked for."""

    target: Target
    is_exact = False
    _means: Array | None = None

    @property
    def rows_at_once(self) -> int:
        """How many rows like these should share a call."""
        return self.target.cost.exact_rows

    @cached_property
    @abstractmethod
    def log_z(self) -> Estimates:
        """(batch,)."""

    @property
    def unchecked_log_z(self) -> Estimates:
        """For learning, which averages over many small problems and cannot check each."""
        return self.log_z

    @cached_property
    @abstractmethod
    def ensemble(self) -> Ensemble: ...

    def moments(self, row_weights: Array) -> Moments:
        moments = self.ensemble.moments(row_weights)
        self._means = moments.means
        return moments

    @property
    def means(self) -> Array:
        """(batch, n_units)."""
        if self._means is None:
            return self.moments(np.zeros(self.target.problem.batch)).means
        return self._means

    @property
    def limits(self) -> Limits | None:
        """What a device that took part can hold."""
        return None

    def draws(self) -> Array:
        """(batch, n_draws, n_units)."""
        raise NotImplementedError

    @property
    def disagreements(self) -> Array:
        """For each row whose two starts disagree, the largest gap in a unit's probability."""
        return np.empty(0)

    @property
    def stderr(self) -> float:
        """About that of a probability from the first row's `moments`."""
        return 0.0


@dataclass(eq=False)
class Exact(Posterior):
    target: Target
    n_draws: int = 0
    rng: np.random.Generator | None = None
    is_exact = True

    @cached_property
    def log_z(self) -> Estimates:
        log_z = self.target.exact_log_z()
        return Estimates(log_z, np.zeros(len(log_z)), "exact")

    @cached_property
    def ensemble(self) -> Solution:
        return self.target.exact()

    def draws(self) -> Array:
        assert self.rng
        return self.target.units(self.ensemble.draw(self.n_draws, self.rng), self.rng)


@dataclass(eq=False)
class MeanField(Posterior):
    """Quick, biased and unchecked, so it serves only those who ask for it."""

    target: Target
    n_iterations: int = 60
    tolerance: float = 0.0
    rows_at_once = 2**20

    @cached_property
    def log_z(self) -> Estimates:
        log_z = self.target.mean_field_log_z()
        return Estimates(log_z, np.zeros(len(log_z)), "mean field", bound="lower")

    @cached_property
    def ensemble(self) -> Ensemble:
        if self.target.problem.gamma > 0:
            raise InputError("Mean field is classical, and this machine has a transverse field.")
        return self.target.mean_field(self.n_iterations, self.tolerance)


@dataclass(eq=False)
class Annealed(Posterior):
    """Population annealing from two starts, swept by `sampler` or else by our own kernels."""

    target: Target
    effort: Effort
    rng: np.random.Generator
    near: Near = None
    sampler: Sampler | None = None

    @property
    def rows_at_once(self) -> int:
        problem, n_chains = self.target.problem, self.effort.n_chains
        by_memory = _SPINS_AT_ONCE // (n_chains * problem.n_spins * (32 if problem.gamma else 1))
        by_time = _NANOSECONDS_PER_SWEEP // (n_chains * self.target.cost.sweep)
        return int(min(by_memory, by_time, _MOST_ANNEALED_ROWS))

    def _start(self) -> tuple[Path, Array | None]:
        sweeper = self.sampler.abilities.sweeper if self.sampler else None
        return path_to(self.target, sweeper), self.near() if self.near else None

    @cached_property
    def log_z(self) -> Estimates:
        rows = annealed_log_z(*self._start(), self.effort, self.rng)
        value, stderr = np.array([(row.value, row.stderr) for row in rows]).T
        method = f"{METHOD} by {self.sampler}" if self.sampler else METHOD
        return Estimates(value, stderr, method, all(row.converged for row in rows))

    @cached_property
    def settled(self) -> Settled:
        return annealed_samples(*self._start(), self.effort, self.rng)

    @cached_property
    def ensemble(self) -> Ensemble:
        return self.target.adopted(Samples.once_each(self.target.problem, self.settled.spins))

    @property
    def means(self) -> Array:
        return self.settled.means

    def draws(self) -> Array:
        return self.target.units(self.settled.spins, self.rng)

    @property
    def disagreements(self) -> Array:
        return self.settled.gaps[~self.settled.agreed]

    @property
    def stderr(self) -> float:
        gap = self.settled.gaps[0] / (3 if self.settled.agreed[0] else 1)
        return float(max(0.5 / np.sqrt(self.effort.n_draws), gap))


@dataclass(eq=False)
class OwnReads(Annealed):
    """A sampler's plain reads of one row, checked against the answer that we find without it."""

    sampler: Sampler = field(kw_only=True)

    def _reference(self, **changes: Any) -> Posterior:
        effort = replace(self.effort, fixed=None, n_draws=0, **changes)
        return solve(self.target, effort, self.rng, self.near)

    @cached_property
    def log_z(self) -> Estimates:
        problem, tolerance = self.target.to_ising(), self.effort.tolerance
        reference = self._reference(n_chains=128, first=50, tolerance=tolerance / 2).log_z
        if not problem.graph.n_edges:
            return reference
        found = integrated_log_z(problem, self.sampler, reference.row(0), tolerance, self.rng)
        return Estimates(
            np.array([found.value]), np.array([found.stderr]), found.method, found.converged
        )

    @cached_property
    def settled(self) -> Settled:
        target, n_draws, rng = self.target, self.effort.n_draws, self.rng
        sampler = self.sampler.with_reads(n_draws)
        reads, _ = sampler.read_from(target, sampler.prepare_for(target, rng), rng)
        if (n_read := int(reads.counts.sum())) < n_draws:
            raise InputError(f"Only {n_read:,} of the {n_draws:,} reads passed the vote. Lower it.")
        spins = reads.spins[:, rng.permutation(resample(reads.weights[0], n_draws, rng))]
        reference = self._reference()
        means = reference.means[:, : spins.shape[2]]
        n_reference = np.inf if reference.is_exact else self.effort.n_chains
        gaps, agreed = compared(spins.mean(axis=1), means, n_draws, n_reference)
        return Settled(spins, reference.means, gaps, agreed & (len(reference.disagreements) == 0))
