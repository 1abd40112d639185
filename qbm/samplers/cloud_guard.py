"""Stopping a call to D-Wave's cloud that a foreign sampler makes behind the budget's back."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from qbm.support.errors import InputError

_GUARDED = ContextVar("guarded", default=False)


class _Uncounted(BaseException):
    """The client swallows any Exception of an event's handler."""


def _refuse(*arguments: Any, **details: Any) -> None:
    if _GUARDED.get():
        raise _Uncounted


@cache
def _listen() -> None:
    sys.modules["dwave.cloud.events"].add_handler("before_sample", _refuse)


@contextmanager
def no_paid_calls(sampler: object) -> Iterator[None]:
    if "dwave.cloud.events" in sys.modules:
        _listen()
    token = _GUARDED.set(True)
    try:
        yield
    except _Uncounted:
        raise InputError(
            f"{type(sampler).__name__} calls a paid solver, whose time qbm could not count."
            " Nothing was sent. Pass the DWaveSampler itself, or use 'dwave'."
        ) from None
    finally:
        _GUARDED.reset(token)
