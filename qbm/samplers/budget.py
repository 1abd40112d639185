"""One count of QPU time for a sampler and all its copies, in whatever process they are."""

import os
import platform
import secrets
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from qbm.samplers.account import Account
from qbm.support.errors import BudgetError, InputError

# A solver's timing model is an estimate, so a call is charged this much more until it is billed.
RESERVE = 1.25
_BY_ALL = "by this sampler, in all its fits and clones"


def _remove(path: Path, process_id: int) -> None:
    if os.getpid() == process_id:
        path.unlink(missing_ok=True)
        path.with_suffix(".lock").unlink(missing_ok=True)


class SharedBudget:
    """Cross-validation pickles its clones into other processes, so the count is in a small file."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._machine, self._seconds = platform.node(), seconds
        self._path = Path(tempfile.gettempdir(), f"qbm-budget-{secrets.token_hex(8)}")
        self._clean_up = weakref.finalize(self, _remove, self._path, os.getpid())

    def __getstate__(self) -> dict[str, Any]:
        """A pickle may outlive this object, and then still needs the file."""
        if clean_up := vars(self).pop("_clean_up", None):
            clean_up.detach()
        return vars(self)

    def __deepcopy__(self, memo: Any) -> "SharedBudget":
        return self

    def add(self, seconds: float, most: float = float("inf")) -> float:
        """The total, with `seconds` unless that would pass `most`, which is a `BudgetError`."""
        if platform.node() != self._machine:
            raise InputError(
                "This sampler's budget is counted on another machine, where it was made. Make a"
                " new sampler or model here, with a budget of its own."
            )
        with filelock.FileLock(self._path.with_suffix(".lock")):
            spent = float(self._path.read_text() or 0) if self._path.exists() else self._seconds
            if spent + seconds > most:
                raise used_up(most, spent, seconds, _BY_ALL)
            self._seconds = spent + seconds
            self._path.write_text(repr(self._seconds))
        return self._seconds


def used_up(budget: float, spent: float, needed: float, by: str) -> BudgetError:
    return BudgetError(
        f"The QPU budget of {budget:g} s is used up: {spent:.3f} s are spent {by}, and"
        f" {needed:.3f} s more are needed. Resume with a larger budget."
    )


@dataclass(frozen=True)
class Meter:
    """Charges a run's `account` and a sampler's `shared_budget`. Neither may pass `budget`."""

    account: Account
    shared_budget: SharedBudget
    budget: float | None

    def check(self, seconds: float) -> None:
        """Refuse work of this length at once, so that none of it is paid for in vain."""
        if self.budget is not None:
            own, shared = self.account.qpu_seconds, self.shared_budget.add(0.0)
            if max(own, shared) + seconds > self.budget:
                by = _BY_ALL if shared > own + 1e-9 else "in this run"
                raise used_up(self.budget, max(own, shared), seconds, by)

    def charge(self, seconds: float) -> None:
        self.check(seconds)
        if self.budget is not None:
            self.shared_budget.add(seconds, self.budget)
        self.account.qpu_seconds += seconds
        self.account.qpu_calls += 1

    def settle(self, charged: float, billed: float) -> None:
        if self.budget is not None:
            self.shared_budget.add(billed - charged)
        self.account.qpu_seconds += billed - charged
