"""A conditioned machine's answers by one step of a `Sampling`."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qbm.core.counting import counted_free_energy
from qbm.core.sampling import Sampling
from qbm.evaluation.answers import EACH_ROW, FULL, METHOD, checked, warn_of_gap
from qbm.evaluation.integration import integrate
from qbm.evaluation.solving import Annealed, Posterior, solve
from qbm.ising import Array, Estimates, Problem
from qbm.ising.ensemble import Ensemble
from qbm.models.conditioning import Conditioned
from qbm.montecarlo import IsingTarget, Target
from qbm.samplers import Limits
from qbm.samplers.population import kept_states
from qbm.samplers.registry import check_equilibrium
from qbm.support.errors import InputError


@dataclass(eq=False)
class Reads(Posterior):
    """`near(rng)` gives the machine's spins (rows, n_spins) in states like the data."""

    part: Conditioned
    sampling: Sampling
    is_clamped: bool
    near: Callable[[np.random.Generator], Array] | None = None

    def __post_init__(self) -> None:
        self.target = self.part.target
        self.sampling.take(self.target, self.is_clamped)

    @property
    def rows_at_once(self) -> int:
        """An Ising form is made of one row."""
        return 1 if self.target.conversions() else 2**20

    @cached_property
    def ensemble(self) -> Ensemble:
        sampling, starts = self.sampling, None
        if self.is_clamped and self.target.conversions():
            return self._checked_draws()
        if sampling.abilities.needs_data and self.near:
            starts = self.part.states_in(self.near(sampling.rng))[None]
        elif sampling.abilities.needs_data and not sampling.abilities.equilibrium:
            raise InputError(f"{sampling.sampler.name!r} starts from the data, so pass near=.")
        return sampling.read(self._held_by_device(), starts)

    def _checked_draws(self) -> Ensemble:
        """Plain anneals would freeze under a one-hot penalty, so these rows go as in `sample`."""
        sampler = self.sampling.sampler
        effort = replace(EACH_ROW, n_draws=sampler.n_reads, most_chains=sampler.n_reads)
        posterior = solve(self.target, effort, self.sampling.rng, sampler=sampler)
        for gap in posterior.disagreements:
            warn_of_gap(f"The reads of {sampler}", gap)
        return posterior.ensemble

    @property
    def _is_annealed(self) -> bool:
        """A population has no plain reads, and a one-hot penalty is too strong to integrate."""
        sampling = self.sampling
        return not sampling.has_method and bool(
            sampling.abilities.weighted or self.target.conversions()
        )

    @cached_property
    def unchecked_log_z(self) -> Estimates:
        sampling, target, rng = self.sampling, self.target, self.sampling.rng
        if self._is_annealed:
            near = kept_states(target, sampling.state, rng)
            found = Annealed(target, EACH_ROW if self.is_clamped else FULL, rng, lambda: near).log_z
            return replace(found, method=f"{METHOD} by qbm's kernels")
        sampler, state, problem = (
            sampling.sampler.alone(),
            sampling.state,
            self._held_by_device().to_ising(),
        )
        check_equilibrium(sampler)
        if sampler is not sampling.sampler or target.conversions():
            state = sampler.prepare(problem, rng)
        if sampling.method == "integration":
            value, stderr, _ = integrate(problem, sampler, state, rng, sampling.n_nodes(problem))
            method = f"thermodynamic integration by {sampler}"
            return Estimates(-problem.beta * value, problem.beta * stderr, method)
        value = counted_free_energy(sampler.read(problem, state, rng)[0], sampling.n_stacked)
        method = f"counting distinct reads of {sampler}, which is no estimate of F"
        return Estimates(
            -problem.beta * value, np.full(len(value), np.nan), method, converged=False
        )

    @cached_property
    def log_z(self) -> Estimates:
        """An integral's errors cover any gap to our own kernels' answer."""
        found = self.unchecked_log_z
        if self._is_annealed or self.sampling.method == "counting":
            return found
        ours = [part.row(k) for part in self._references() for k in range(len(part.value))]
        tolerance = EACH_ROW.tolerance
        stderr = [checked(found.row(k), other, tolerance).stderr for k, other in enumerate(ours)]
        # Among many rows, chance alone puts a few past three standard errors.
        gaps = np.abs(found.value - [other.value for other in ours])
        noise = np.hypot(found.stderr, [other.stderr for other in ours])
        converged = bool((gaps <= np.maximum(5 * noise, tolerance)).all())
        return replace(found, stderr=np.array(stderr), converged=converged)

    def _references(self) -> list[Estimates]:
        problem, rng = self.target.problem, self.sampling.rng
        whole = solve(self.target, EACH_ROW, rng)
        if whole.is_exact or problem.batch == 1:
            return [whole.log_z]
        found, step = [], max(whole.rows_at_once, 1)
        for group, rows in enumerate(np.split(np.arange(problem.batch), problem.n_groups)):
            for some in np.split(rows, range(step, len(rows), step)):
                alike = replace(problem.rows(some), couplings=problem.couplings[group, None])
                found.append(solve(IsingTarget(alike), EACH_ROW, rng).log_z)
        return found

    def _held_by_device(self) -> Target:
        """Clamping adds up large fields, and a device itself knows which of them merely pin."""
        if not (limits := self.sampling.limits):
            return self.target
        if self.target.conversions():
            raise InputError(
                f"{self.sampling.sampler} has limits, and the Ising form of categorical or Gaussian"
                " units is beyond them. Let it propose states, with population=true."
            )
        if self.is_clamped:
            return IsingTarget(limits._replace(field=np.inf).clip(self.target.problem))
        held = self.part.machine.clip_to_limits(limits).problem
        _warn_of_cuts(self.target.problem, held, self.sampling.is_new_device)
        return IsingTarget(held)

    @property
    def limits(self) -> Limits | None:
        """On the whole machine."""
        limits, clamp = self.sampling.limits, self.part.clamp
        if limits is None or clamp is None:
            return limits
        coupling = np.full(clamp.whole.n_edges, np.inf)
        coupling[clamp.free_edges] = limits.coupling
        return Limits(limits.field, coupling)


def _warn_of_cuts(given: Problem, held: Problem, is_new: bool) -> None:
    """Training keeps within limits that move by a tenth at most, and begins with tiny weights."""
    cut = np.any(given.couplings != held.couplings)  # which also moves the fields
    for name in ("couplings",) if cut else ("fields",):
        before, after = np.abs(getattr(given, name)), np.abs(getattr(held, name))
        beyond = (before > (1.001 if is_new else 1.25) * after) & (before > 0.12)
        if beyond.any():
            return warnings.warn(
                f"{beyond.sum():,} of the model's {name} are beyond what this device can hold, and"
                f" are cut: the largest from {before[beyond].max():.3g} to"
                f" {after[beyond].max():.3g}, in spins. With population=true, none would be.",
                stacklevel=2,
            )
