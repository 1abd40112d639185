"""Stopping a call to D-Wave's cloud that a foreign sampler makes behind the budget's back.

Nothing tells which threads work for a sampler, since a pool's may be older than the call. So while
one runs, the whole process may send only the problems that are marked as counted.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any
from weakref import WeakKeyDictionary

from qbm.support.errors import InputError

# A sampler that fails may leave work on its threads, as a race in dwave-hybrid does.
_SECONDS_FOR_STRAGGLERS = 60.0


@dataclass(eq=False)
class _Guard:
    caller: threading.Thread = field(default_factory=threading.current_thread)
    process_id: int = field(default_factory=os.getpid)  # a forked worker inherits the thread
    has_refused: bool = False


class _Uncounted(BaseException):
    """No Exception, so that it also ends a loop of retries."""


_COUNTED = ContextVar("counted", default=False)
_GUARDS: list[_Guard] = []
_BARRED_UNTIL: WeakKeyDictionary[threading.Thread, float] = WeakKeyDictionary()


def _refusal() -> InputError | None:
    """Other threads get a plain error: some pools would hang if a worker met `_Uncounted`."""
    guards, thread = _GUARDS.copy(), threading.current_thread()
    is_barred = time.monotonic() < _BARRED_UNTIL.get(thread, 0.0)
    if _COUNTED.get() or not (guards or is_barred):
        return None
    own = [guard for guard in guards if guard.caller is thread and guard.process_id == os.getpid()]
    for guard in own or guards:
        guard.has_refused = True
    if own:
        raise _Uncounted
    return InputError(
        "qbm lets no uncounted problem go to a paid solver while it runs a foreign sampler, nor"
        f" from older threads for {_SECONDS_FOR_STRAGGLERS:g} s after one has failed."
    )


def _guarded_queue(submit: Callable[..., None]) -> Callable[..., None]:
    """The refusal comes in the answer, where callers expect a solver's errors."""

    @wraps(submit)  # also keeps its attribute `Message`, which the client uses
    def guarded(client: Any, body: Any, future: Any) -> None:
        if error := _refusal():
            future._set_exception(error)
        else:
            submit(client, body, future)

    return guarded


def _guarded_request(submit: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(submit)
    def guarded(*arguments: Any, **options: Any) -> Any:
        if error := _refusal():
            raise error
        return submit(*arguments, **options)

    return guarded


@cache
def _install() -> None:
    """The client's own event `before_sample` will not do: it swallows a handler's Exception."""
    try:  # now, since the sampler may import them only during its call
        from dwave.cloud.api import Problems
        from dwave.cloud.client import Client
    except ModuleNotFoundError:
        return
    Client._submit = _guarded_queue(Client._submit)
    Problems.submit_problem = _guarded_request(Problems.submit_problem)
    Problems.submit_problems = _guarded_request(Problems.submit_problems)


@contextmanager
def counted() -> Iterator[None]:
    """What this thread sends meanwhile has been charged to a budget."""
    token = _COUNTED.set(True)
    try:
        yield
    finally:
        _COUNTED.reset(token)


@contextmanager
def no_paid_calls(sampler: object) -> Iterator[None]:
    """Raises if a problem was refused, whatever the sampler made of that."""
    if type(sampler).__module__.startswith("qbm."):  # ours count their own calls
        yield
        return
    _install()
    guard, failure = _Guard(), None
    _GUARDS.append(guard)
    try:
        yield
    except BaseException as error:
        failure = error
    if failure or guard.has_refused:
        others = set(threading.enumerate()) - {guard.caller, threading.main_thread()}
        _BARRED_UNTIL.update(dict.fromkeys(others, time.monotonic() + _SECONDS_FOR_STRAGGLERS))
    _GUARDS.remove(guard)
    if guard.has_refused and not isinstance(failure, KeyboardInterrupt):
        raise InputError(
            f"{type(sampler).__name__}, or another thread while it ran, called a paid solver, whose"
            " time qbm could not count. Nothing was sent. Pass the DWaveSampler itself, or use"
            " 'dwave'."
        ) from None
    if failure:
        raise failure
