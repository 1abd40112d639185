"""The free energies of a clamped machine, and their gradient, found only when asked for."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from qbm.core.gradient import Gradient
from qbm.core.sampling import Sampling
from qbm.evaluation.answers import FULL, METHOD, annealed_log_z, warn_of_disagreement
from qbm.evaluation.free_energy import check_equilibrium, check_rows
from qbm.evaluation.hints import training_chains
from qbm.evaluation.path import Path
from qbm.ising import Array, Estimates, Problem
from qbm.ising.ensemble import Ensemble, draw_spins
from qbm.models.clamping import Clamp
from qbm.models.machine import Machine
from qbm.models.summing import free_spins
from qbm.samplers import Limits, Population
from qbm.samplers.exact import exact_log_z, solve
from qbm.samplers.mean_field import mean_field, mean_field_log_z
from qbm.support.errors import InputError

MEAN_FIELD = "mean-field"


def _warn_of_cuts(given: Problem, held: Problem, is_new: bool) -> None:
    """Training keeps within limits that move by a tenth at most, and begins with tiny weights."""
    cut = np.any(given.couplings != held.couplings)  # which also moves the fields
    for name in ("couplings",) if cut else ("fields",):
        before, after = np.abs(getattr(given, name)), np.abs(getattr(held, name))
        if (beyond := (before > (1.001 if is_new else 1.25) * after) & (before > 0.12)).any():
            return warnings.warn(
                f"{beyond.sum():,} of the model's {name} are beyond what this device can hold, and"
                f" are cut: the largest from {before[beyond].max():.3g} to"
                f" {after[beyond].max():.3g}, in spins. With population=true, none would be.",
                stacklevel=2,
            )


class FreeEnergies:
    """What `free_energy_and_grad` returns. Nothing is sampled until it is asked for.

    A gradient takes one call to the sampler. Sampled values take far more, so a loss that needs
    only the gradient should not look at them.

    Parameters
    ----------
    machine, clamp, values, near
        As that function was given them.
    source
        Its `sampler`.

    Attributes
    ----------
    value : (rows,)
        F for each row, with a last axis of choices if the clamp has them.
    means : (rows, free spins)
        The mean of every free spin.

    Examples
    --------
    >>> from qbm.core import Machine, free_energy_and_grad
    >>> machine, rows = Machine.random((4, 3)), np.ones((5, 4))
    >>> found = free_energy_and_grad(machine, machine.visible_clamp(), rows)
    >>> found.means.shape
    (5, 3)
    """

    def __init__(
        self, machine: Machine, clamp: Clamp | None, values: Any, source: Any,
        near: "FreeEnergies | None",
    ) -> None:  # fmt: skip
        self._machine, self._clamp, self._near = machine, clamp, near
        self.problem = machine.problem
        self._means: Array | None = None
        self.shape: tuple[int, ...] = ()
        if clamp:
            self._values = values if values.ndim == 3 else values[None]
            if len(machine.noise):
                self._values = self._values / self._scales.astype(values.dtype)
            self.problem = clamp.apply(machine.problem, self._values)
            if len(machine.noise):
                own = machine.own_energies(clamp.held[: clamp.n_values], self._values)
                own = own.repeat(self.problem.batch // own.size)
                self.problem = replace(self.problem, offset=self.problem.offset + own)
            self.shape = values.shape[:-1] + clamp.per_row
        elif self.problem.batch > 1:
            raise InputError("A batch of machines needs a clamp. The free machine must be one.")
        coupled = self.problem.graph.n_edges > 0
        self._sampling: Sampling | None = None
        if isinstance(source, Sampling) and (coupled or not clamp or source.method == "counting"):
            source.take(self.problem, clamp is not None)
            self._sampling = None if source.is_exact else source
        self._by_mean_field = coupled and source == MEAN_FIELD
        if self._by_mean_field and self.problem.gamma > 0:
            raise InputError("Mean field is classical, and this machine has a transverse field.")

    @cached_property
    def _scales(self) -> Array:
        assert self._clamp
        return self._machine.scales[self._clamp.held[: self._clamp.n_values]]

    @property
    def _usual_means(self) -> Array:
        return self._machine.centre[self._clamp.free if self._clamp else slice(None)]

    @property
    def is_sampled(self) -> bool:
        return self._sampling is not None

    # Values.

    @property
    def value(self) -> Any:
        """F for each row: (rows,), with a last axis of choices if the clamp has them."""
        return self.estimate.value

    @cached_property
    def estimate(self) -> Estimates:
        """`value` with its errors and its method. Sampled values are checked by our own kernels."""
        found, sampling = self.unchecked, self._sampling
        if not sampling or sampling.method == "counting":
            return found
        if not isinstance(sampling.sampler, Population):
            flat = replace(found, value=np.ravel(found.value), stderr=np.ravel(found.stderr))
            found = self._shaped(check_rows(self.problem, flat, sampling.rng))
        if not found.converged:
            warn_of_disagreement(f"F by {found.method}", f"up to {np.max(found.stderr):.2g}")
        return found

    @cached_property
    def unchecked(self) -> Estimates:
        """For learning, which averages over many small problems and cannot check each."""
        problem, sampling, zeros = self.problem, self._sampling, np.zeros(self.problem.batch)
        if self._by_mean_field:
            value = -mean_field_log_z(problem, self._usual_means) / problem.beta
            found = Estimates(value, zeros, "mean-field upper bound", bound="upper")
        elif sampling is None:
            found = Estimates(-exact_log_z(problem) / problem.beta, zeros, "exact")
        elif isinstance(sampling.sampler, Population):
            found = self._annealed(sampling)
        else:
            check_equilibrium(sampling.sampler)
            found = sampling.free_energies(self._held_by_device)
        return self._shaped(found)

    def _annealed(self, sampling: Sampling) -> Estimates:
        machine, beta = self._machine, self.problem.beta
        hints = training_chains(machine, sampling.state, sampling.rng)
        path = Path.of(machine)
        (log_z,) = annealed_log_z(path, hints, FULL, 0.05, sampling.rng)
        method = f"{METHOD} by qbm's kernels"
        return Estimates(-log_z.value / beta, log_z.stderr / beta, method, log_z.converged)

    def _shaped(self, found: Estimates) -> Estimates:
        value, stderr = (np.reshape(part, self.shape)[()] for part in (found.value, found.stderr))
        return replace(found, value=value, stderr=stderr)

    # Gradients.

    def grad(self, weights: Any = None) -> Gradient:
        """Of sum(weights * value), with the weights held fixed; by default, of the mean.

        For any loss L of the free energies, pass dL/dF.
        """
        is_mean = weights is None
        weights, model = self._weights(weights), self._machine.problem
        moments = self._ensemble.moments(weights.ravel())
        self._means = moments.means
        if self._clamp is None:
            fields = weights.item() * moments.means[0]
            return Gradient(fields, moments.pairs[0], limits=self._limits())
        fields, couplings = self._clamp.adjoint(model, self._values, moments, weights)
        if len(self.shape) - len(self._clamp.per_row) > 1:
            return Gradient(fields, couplings, limits=self._limits())
        total = weights.sum()
        data_means = fields[0] / total if is_mean or (total > 0 and weights.min() >= 0) else None
        gradient = Gradient(fields[0], couplings[0], data_means, limits=self._limits())
        if not (self._machine.kinds and len(self._machine.noise)):
            return gradient
        by_noise = np.full(model.n_spins, total)
        by_noise[self._clamp.held[: self._clamp.n_values]] -= (
            self._values * self._slopes(weights)
        )[0].sum(axis=0)
        return replace(gradient, noise=by_noise[self._machine.kinds.gaussian])

    def _slopes(self, weights: Array) -> Array:
        """By the clamped spins, of which a Gaussian one also has the energy s^2 / 2."""
        assert self._clamp
        slopes = self._clamp.slopes(self._machine.problem, self._values, self.means, weights)
        if len(self._machine.noise):
            real = self._machine.is_gaussian[self._clamp.held[: self._clamp.n_values]]
            slopes = slopes + real * self._values * weights.reshape(*slopes.shape[:2], -1).sum(
                axis=2, keepdims=True
            )
        return slopes

    def grad_of_values(self, weights: Any = None) -> Array:
        """The same sum's gradient by the clamped `values`, in their shape."""
        if self._clamp is None:
            raise InputError("Nothing is clamped, so there are no values to differentiate by.")
        slopes = self._slopes(self._weights(weights)) / self._scales
        return slopes.reshape(*self.shape[: len(self.shape) - len(self._clamp.per_row)], -1)

    @property
    def means(self) -> Array:
        """The mean of every free spin, in the shape of `value` and one more axis."""
        if self._means is None:
            self._means = self._ensemble.moments(np.zeros(self.problem.batch)).means
        return self._means.reshape(*self.shape, self.problem.n_spins)

    def _weights(self, weights: Any) -> Array:
        """As (machines, rows, *choices)."""
        machines = self._machine.problem.batch
        shape = (*self._values.shape[:2], *self._clamp.per_row) if self._clamp else (1,)
        if weights is None:
            return np.full(shape, machines / self.problem.batch)
        if np.shape(weights) not in ((), self.shape):
            raise InputError(f"weights must have the shape {self.shape}, not {np.shape(weights)}.")
        return np.broadcast_to(np.asarray(weights, float), self.shape).reshape(shape)

    @cached_property
    def _ensemble(self) -> Ensemble:
        if self._by_mean_field:
            return mean_field(self.problem, self._usual_means, 10, 1e-2)
        if (sampling := self._sampling) is None:
            return solve(self.problem)
        starts = None
        if sampling.abilities.needs_data and self._near:
            starts = self._near._drawn(sampling.rng)
        elif sampling.abilities.needs_data and not sampling.abilities.equilibrium:
            raise InputError(f"{sampling.sampler.name!r} starts from the data, so pass near=.")
        return sampling.read(self._held_by_device, starts)

    def _drawn(self, rng: np.random.Generator) -> Array:
        """(1, rows, n_spins): the clamped values, with free spins drawn from their means."""
        if self._clamp is None or self._clamp.per_row or len(self.shape) > 1:
            raise InputError("near must be the result for one machine, clamped to rows of data.")
        spins = self._clamp.fill(self._values[0], draw_spins(self.means, rng))
        return free_spins(self._machine, spins)[None]

    # Devices.

    @property
    def _held_by_device(self) -> Problem:
        """Clamping adds up large fields, and a device itself knows which of them merely pin."""
        if not (self._sampling and (limits := self._sampling.limits)):
            return self.problem
        if self._clamp:
            return limits._replace(field=np.inf).clip(self.problem)
        held = self._machine.clip_to_limits(limits).problem
        _warn_of_cuts(self.problem, held, self._sampling.is_new_device)
        return held

    def _limits(self) -> Limits | None:
        limits = self._sampling.limits if self._sampling else None
        if limits is None or self._clamp is None:
            return limits
        coupling = np.full(self._machine.graph.n_edges, np.inf)
        coupling[self._clamp.free_edges] = limits.coupling
        return Limits(limits.field, coupling)
