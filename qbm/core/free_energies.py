"""The free energies of a clamped machine, and their gradient, found only when asked for."""

import math
import operator
from functools import cached_property, reduce
from typing import Any

import numpy as np

from qbm.core.gradient import Gradient
from qbm.core.reads import Reads
from qbm.core.sampling import Sampling
from qbm.evaluation.answers import warn_of_disagreement
from qbm.evaluation.solving import Exact, MeanField, Posterior
from qbm.ising import Array, Estimates, Problem
from qbm.ising.ensemble import draw_spins
from qbm.models.clamping import Clamp
from qbm.models.conditioning import Conditioned, condition, unconditioned
from qbm.models.machine import Machine
from qbm.support.errors import InputError

MEAN_FIELD = "mean-field"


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
        The mean of every spin that the clamp does not hold.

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
        self._machine, self._clamp, self._source = machine, clamp, source
        self._near = near._drawn if near else None
        self.shape: tuple[int, ...] = values.shape[:-1] + clamp.per_row if clamp else ()
        if clamp:
            parts = list(condition(machine, values, clamp, solver=self._solver, whole_batch=True))
        elif machine.problem.batch > 1:
            raise InputError("A batch of machines needs a clamp. The free machine must be one.")
        else:
            parts = [unconditioned(machine)]
        # Missing values and free mixed units give parts that have clamps of their own.
        self._is_split = len(parts) > 1 or parts[0].clamp is not clamp
        self._parts = [(part, self._solver(part)) for part in parts]

    def _solver(self, part: Conditioned) -> Posterior:
        source, target = self._source, part.target
        if source == MEAN_FIELD and target.cost.exact:
            if target.problem.gamma > 0:
                raise InputError(
                    "Mean field is classical, and this machine has a transverse field."
                )
            return MeanField(target, n_iterations=10, tolerance=1e-2)
        if not isinstance(source, Sampling) or source.is_exact:
            return Exact(target)
        if self._clamp is None:
            return Reads(part, source, False, self._near)
        if source.method != "counting" and not target.cost.exact:
            return Exact(target)
        return Reads(part, source if part.clamp is self._clamp else source.afresh(), True)

    @property
    def problem(self) -> Problem:
        """What is solved, if all rows leave the same spins free."""
        return self._parts[0][0].target.problem

    @property
    def is_sampled(self) -> bool:
        return any(isinstance(posterior, Reads) for _, posterior in self._parts)

    def _gathered(self, arrays: list[Array]) -> Array:
        """One array from each part, in the order and shape of the rows."""
        whole = arrays[0]
        if len(arrays) > 1:
            whole = np.empty((sum(map(len, arrays)), *whole.shape[1:]))
            for (part, _), array in zip(self._parts, arrays, strict=True):
                whole[part.rows] = array
        return whole.reshape(self.shape + whole.shape[1:])[()]

    # Values.

    @property
    def value(self) -> Any:
        """F for each row: (rows,), with a last axis of choices if the clamp has them."""
        return self.estimate.value

    @cached_property
    def estimate(self) -> Estimates:
        """`value` with its errors and its method. Sampled values are checked by our own kernels."""
        found = self._from_log_z([posterior.log_z for _, posterior in self._parts])
        if not found.converged and self._source.method != "counting":
            warn_of_disagreement(f"F by {found.method}", f"up to {np.max(found.stderr):.2g}")
        return found

    @cached_property
    def unchecked(self) -> Estimates:
        """For learning, which averages over many small problems and cannot check each."""
        return self._from_log_z([posterior.unchecked_log_z for _, posterior in self._parts])

    def _from_log_z(self, parts: list[Estimates]) -> Estimates:
        beta = self._machine.problem.beta
        value = -self._gathered([part.value for part in parts]) / beta
        stderr = self._gathered([part.stderr for part in parts]) / beta
        if any(part.bound for part in parts):
            return Estimates(value, stderr, "mean-field upper bound", bound="upper")
        method = "; ".join(dict.fromkeys(part.method for part in parts))
        return Estimates(value, stderr, method, all(part.converged for part in parts))

    # Gradients.

    def grad(self, weights: Any = None) -> Gradient:
        """Of sum(weights * value), with the weights held fixed; by default, of the mean.

        For any loss L of the free energies, pass dL/dF.
        """
        flat = self._weights(weights)
        has_machines = self._clamp is not None and len(self.shape) - len(self._clamp.per_row) > 1
        terms = []
        for part, posterior in self._parts:
            own = flat[part.rows]
            fields, couplings, noise = part.pullback(posterior.moments(own), own)
            if not has_machines:
                fields, couplings = fields[0], couplings[0]
            terms.append(Gradient(fields, couplings, limits=posterior.limits, noise=noise))
        gradient = reduce(operator.add, terms)
        if self._clamp is None or has_machines:
            return gradient
        total = flat.sum()
        is_average = weights is None or (total > 0 and flat.min() >= 0)
        return gradient.centred_on(gradient.fields / total) if is_average else gradient

    def grad_of_values(self, weights: Any = None) -> Array:
        """The same sum's gradient by the clamped `values`, in their shape. It is 0 by a NaN."""
        if (clamp := self._clamp) is None:
            raise InputError("Nothing is clamped, so there are no values to differentiate by.")
        flat, n_values = self._weights(weights), clamp.n_values
        each = [part.slopes(found.means, flat[part.rows]) for part, found in self._parts]
        slopes = each[0]
        if self._is_split:
            slopes = np.zeros((len(flat), len(clamp.held)))
            for (part, _), own in zip(self._parts, each, strict=True):
                columns = np.arange(len(clamp.held))[part.columns]
                slopes[np.ix_(np.asarray(part.rows), columns)] = np.where(
                    np.isnan(part.spins), 0, own
                )[0]
            slopes = slopes.reshape(-1, *clamp.per_row or (1,), len(clamp.held)).sum(axis=1)
        slopes = slopes[..., :n_values] / self._machine.scales[clamp.held[:n_values]]
        return slopes.reshape(*self.shape[: len(self.shape) - len(clamp.per_row)], n_values)

    @property
    def means(self) -> Array:
        """Of every spin that the clamp does not hold, in the shape of `value` and one more axis."""
        if not self._is_split:
            return self._gathered([self._parts[0][1].means])
        means = self._gathered([part.whole(found.means) for part, found in self._parts])
        return means[..., self._clamp.free] if self._clamp else means

    def _weights(self, weights: Any) -> Array:
        """One for each problem."""
        if weights is None:
            n_problems = math.prod(self.shape)
            return np.full(n_problems, self._machine.problem.batch / n_problems)
        if np.shape(weights) not in ((), self.shape):
            raise InputError(f"weights must have the shape {self.shape}, not {np.shape(weights)}.")
        return np.broadcast_to(np.asarray(weights, float), self.shape).ravel()

    def _drawn(self, rng: np.random.Generator) -> Array:
        """(rows, n_spins): the clamped values, with free spins drawn from their means."""
        if self._clamp is None or self._clamp.per_row or len(self.shape) > 1:
            raise InputError("near must be the result for one machine, clamped to rows of data.")
        return self._gathered(
            [part.whole(draw_spins(found.means, rng)) for part, found in self._parts]
        )
