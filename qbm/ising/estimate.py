"""A number with its error and its origin."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """`stderr` is the Monte Carlo standard error: 0 when nothing was sampled.

    `method` says how `value` was found, and contains "bound" if it is one.
    """

    value: float
    stderr: float
    method: str

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        error = f" +- {self.stderr:.2g}" if self.stderr else ""
        return f"{self.value:.4f}{error} ({self.method})"
