"""A number with its error and its origin."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class Estimate:
    """A number, with its error and how it was found.

    Attributes
    ----------
    value
        The number.
    stderr
        The Monte Carlo standard error, widened to cover any disagreement between the two starts
        from which the value was sampled. It is 0 when nothing was sampled.
    method
        How `value` was found, in words. They contain "bound" if it is one.
    converged
        False if the two starts still disagreed at the limit of effort.
    bound
        "lower" or "upper" if `value` estimates such a bound, and not the quantity itself.

    Examples
    --------
    >>> print(qbm.Estimate(-18.2, 0.05, "population annealing"))
    -18.2000 +- 0.05 (population annealing)
    """

    value: float
    stderr: float
    method: str
    converged: bool = True
    bound: Literal["lower", "upper"] | None = None

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        error = f" +- {self.stderr:.2g}" if self.stderr else ""
        return (
            f"{self.value:.4f}{error} ({self.method}{'' if self.converged else '; not converged'})"
        )


@dataclass(frozen=True, eq=False)
class Estimates(Estimate):
    """An `Estimate` whose `value` and `stderr` are arrays. It unpacks into those two.

    Attributes
    ----------
    value, stderr
        Arrays of one shape.
    method, converged, bound
        As in `Estimate`, for all of them together.

    Examples
    --------
    >>> value, stderr = qbm.ising.Estimates(np.ones(3), np.zeros(3), "exact")
    """

    value: Any
    stderr: Any

    def row(self, index: int) -> Estimate:
        """One entry of arrays with one axis."""
        value, stderr = float(self.value[index]), float(self.stderr[index])
        return Estimate(value, stderr, self.method, self.converged, self.bound)

    def __getitem__(self, index: int) -> Any:
        return (self.value, self.stderr)[index]

    def __str__(self) -> str:
        error = f" +- up to {np.max(self.stderr):.2g}" if np.max(self.stderr, initial=0) > 0 else ""
        note = "" if self.converged else "; not converged"
        return f"{np.array2string(self.value, precision=4)}{error} ({self.method}{note})"
