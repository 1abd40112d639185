"""The QPU time that a run has spent."""

from dataclasses import dataclass


@dataclass
class Account:
    """It changes in place and is no part of any state, because a failed update has still paid."""

    qpu_seconds: float = 0.0
    qpu_calls: int = 0
