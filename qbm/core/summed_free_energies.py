"""Free energies where visible units are not all binary, or not all seen."""

from functools import cached_property
from typing import Any

import numpy as np

from qbm.core.free_energies import MEAN_FIELD, FreeEnergies
from qbm.core.gradient import Gradient
from qbm.core.sampling import Sampling
from qbm.evaluation.answers import warn_of_disagreement
from qbm.ising import Array, Estimates, Samples
from qbm.ising.ensemble import draw_spins
from qbm.ising.graph import sampling_precision
from qbm.ising.summed import Summed
from qbm.models.clamping import Clamp
from qbm.models.machine import Machine
from qbm.models.summing import can_be_summed, free_spins, sides, summed
from qbm.samplers.exact import exact_log_z
from qbm.samplers.summed_exact import SummedEnumeration
from qbm.support.errors import InputError


class SummedFreeEnergies(FreeEnergies):
    """With the visible units summed out: all of a free machine with kinds, or the missing cells."""

    problem: Summed

    def __init__(
        self, machine: Machine, clamp: Clamp | None, values: Any, source: Any,
        near: FreeEnergies | None,
    ) -> None:  # fmt: skip
        if clamp and not (
            can_be_summed(machine)
            and source == "exact"
            and values.ndim == 2
            and np.array_equal(clamp.held, np.arange(clamp.n_values))
            and clamp.n_values == machine.n_visible
        ):
            raise InputError(
                "Missing cells are summed out only by 'exact', among all the visible units of a"
                " classical, layered machine. Otherwise fill them with qbm.core.with_draws."
            )
        if source == MEAN_FIELD or machine.problem.beta != 1:
            raise InputError("Visible units are summed out only at beta 1, and not by mean field.")
        self._machine, self._clamp, self._near, self._values = machine, clamp, near, values
        self.problem, self.shape = summed(machine, values), (len(values),) if clamp else ()
        self._by_mean_field, self._sampling, self._means = False, None, None
        if isinstance(source, Sampling):
            source.take(self.problem, False)
            self._sampling = None if source.is_exact else source

    @cached_property
    def estimate(self) -> Estimates:
        if not (found := self.unchecked).converged:
            warn_of_disagreement(f"F by {found.method}", f"about {found.stderr:.2g}")
        return found

    @cached_property
    def unchecked(self) -> Estimates:
        if self._sampling:
            return self._shaped(self._annealed(self._sampling))
        log_z = exact_log_z(self.problem)
        return self._shaped(Estimates(-log_z, 0 * log_z, "exact"))

    def grad(self, weights: Any = None) -> Gradient:
        if np.shape(weights) not in ((), self.shape):
            raise InputError(f"weights must have the shape {self.shape}, not {np.shape(weights)}.")
        machine, problem, ensemble = self._machine, self.problem, self._ensemble
        weights = np.broadcast_to(1 / problem.batch if weights is None else weights, problem.batch)
        if isinstance(ensemble, SummedEnumeration):
            found = ensemble.expected(weights)
        else:
            assert isinstance(ensemble, Samples)
            spins = ensemble.spins.astype(sampling_precision(machine.graph))
            found = problem.expected(spins, ensemble.weights)
            found = found._replace(products=float(weights[0]) * found.products)
        by_noise: Array | float = 0.0
        if self._clamp:
            seen, n = np.zeros(problem.free.shape), machine.n_visible
            seen[:, :n] = np.nan_to_num(self._values / machine.scales[:n])
            products = found.products + (weights * found.spins.T) @ seen
            found = found._replace(
                units=np.where(problem.free, found.units, seen), products=products
            )
            slopes = 1 - seen * (seen + problem.summed_fields(found.spins))
            by_noise = (weights @ (slopes * ~problem.free))[problem.kinds.gaussian]
        means, pairs = sides(machine.graph).moments(found)
        self._means = means
        data_means = means.mean(axis=0) if self._clamp else None
        return Gradient(weights @ means, pairs[0], data_means, noise=by_noise)

    def grad_of_values(self, weights: Any = None) -> Array:
        raise InputError("There is no gradient by values that are summed out or missing.")

    @property
    def means(self) -> Array:
        """Of every spin of the machine, clamped or not."""
        if self._means is None:
            self.grad()
        return np.reshape(np.asarray(self._means), (*self.shape, -1))

    def _drawn(self, rng: np.random.Generator) -> Array:
        return draw_spins(free_spins(self._machine, self.means), rng)[None]
