"""The errors that users see, and the checks that raise them."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


class QBMError(Exception):
    """A failure whose message tells the user all that they need."""


class InputError(QBMError, ValueError):
    """Data, a setting or a file cannot be used. The command line exits with status 2."""


class SamplerError(QBMError, RuntimeError):
    """A sampler failed, or gave an answer that cannot be used."""


class BudgetError(SamplerError):
    """The next call would pass the budget of QPU time."""


class DivergenceError(QBMError, RuntimeError):
    """Training ruined the model."""


def unknown(kind: str, name: object, valid: Iterable[object]) -> InputError:
    """The error for a name that is not among `valid`, with the nearest one that is."""
    names = [str(option) for option in valid]
    nearest = difflib.get_close_matches(str(name), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} Valid: {listed or 'none'}.")


def check_choice(name: str, value: object, valid: Iterable[object]) -> None:
    options = list(valid)
    if value not in options:
        raise unknown(name, value, options)


def check_count(name: str, value: Any, low: int = 1, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        limit = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise InputError(f"{name} must be a whole number {limit}, not {value!r}.")


def check_number(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> None:
    finite = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not finite or not low <= value <= high:
        limit = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be a finite number {limit}, not {value!r}.")


def check_positive(name: str, value: Any, high: float = math.inf) -> None:
    if isinstance(value, Real) and value <= 0:
        raise InputError(f"{name} must be above 0, not {value!r}.")
    check_number(name, value, 0.0, high)


def check_flag(name: str, value: Any) -> None:
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}.")
