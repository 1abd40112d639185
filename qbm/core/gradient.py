"""Gradients, which add and scale as the losses that they come from do."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qbm.ising import Array
from qbm.samplers import Limits


@dataclass(frozen=True, eq=False)
class Gradient:
    """Of a loss, by a machine's parameters. Gradients add and scale as their losses do.

    Attributes
    ----------
    fields, couplings : (n_spins,) and (n_edges,)
        By h and by J.
    data_means : (n_spins,)
        The mean spins under the first clamped term of a sum, about which optimisers centre.
    gamma
        By the transverse field.
    limits
        What every device that took part can hold. Optimisers keep the machine within them.
    noise : (n_gaussian,)
        By the logarithm of each Gaussian unit's noise.

    Examples
    --------
    >>> from qbm.core import Machine, free_energy_and_grad
    >>> machine, rows = Machine.random((4, 3)), np.ones((5, 4))
    >>> found = free_energy_and_grad(machine, machine.visible_clamp(), rows)
    >>> of_the_likelihood = found.grad() - free_energy_and_grad(machine).grad()
    """

    fields: Array
    couplings: Array
    data_means: Array | None = None
    gamma: float = 0.0
    limits: Limits | None = None
    noise: Array | float = 0.0

    __array_ufunc__ = None  # so that a NumPy number times a gradient is a gradient

    @property
    def others(self) -> dict[str, Array]:
        """The parts beside the fields and couplings that are not 0, by their parameters' names."""
        parts = {"gamma": self.gamma, "noise": self.noise}
        return {name: np.ravel(part) for name, part in parts.items() if np.count_nonzero(part)}

    def centred_on(self, data_means: Array) -> "Gradient":
        """The same gradient, with these `data_means`."""
        return Gradient(
            self.fields, self.couplings, data_means, self.gamma, self.limits, self.noise
        )

    def _joined(self, other: "Gradient", operation: Callable[[Any, Any], Any]) -> "Gradient":
        limits, theirs = self.limits or other.limits, other.limits
        if limits and theirs:
            limits = Limits(
                min(limits.field, theirs.field), np.minimum(limits.coupling, theirs.coupling)
            )
        return Gradient(
            operation(self.fields, other.fields),
            operation(self.couplings, other.couplings),
            other.data_means if self.data_means is None else self.data_means,
            float(operation(self.gamma, other.gamma)),
            limits,
            operation(self.noise, other.noise),
        )

    def __add__(self, other: "Gradient") -> "Gradient":
        return self._joined(other, operator.add)

    def __sub__(self, other: "Gradient") -> "Gradient":
        return self._joined(other, operator.sub)

    def __mul__(self, factor: float) -> "Gradient":
        factor = float(factor)
        return replace(
            self,
            fields=factor * self.fields,
            couplings=factor * self.couplings,
            gamma=factor * self.gamma,
            noise=factor * self.noise,
        )

    __rmul__ = __mul__

    def __neg__(self) -> "Gradient":
        return self * -1
