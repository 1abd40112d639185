"""Ctrl-C, SIGTERM and a closed terminal, as exceptions that leave time for a checkpoint."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_RECEIVED: list[BaseException] = []  # since the outermost `interruptible` began


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, by its name, raised like Ctrl-C so that the same clean-up runs."""


def raise_if_signalled() -> None:
    if _RECEIVED:
        raise _RECEIVED[0]


def _handle(number: int, frame: object) -> None:
    name, error = signal.Signals(number).name, sys.exception()
    _RECEIVED.append(KeyboardInterrupt() if name == "SIGINT" else Terminated(name))
    while error and error is not _RECEIVED[0]:
        error = error.__context__
    if not error:  # a second signal must not cut short the clean-up after the first
        raise_if_signalled()


@contextmanager
def interruptible() -> Iterator[None]:
    """Turn those signals into exceptions, unless the program has its own handlers.

    Compilers and C callbacks may swallow an exception, or fail in its wake. So `raise_if_signalled`
    raises it again, and so does any later failure or signal.
    """
    usual: dict[int, Any] = {
        signal.SIGINT: signal.default_int_handler,
        signal.SIGTERM: signal.SIG_DFL,
        getattr(signal, "SIGHUP", signal.SIGTERM): signal.SIG_DFL,
    }
    in_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in usual if in_main and signal.getsignal(number) == usual[number]]
    for number in taken:
        signal.signal(number, _handle)
    try:
        yield
    except Exception:
        raise_if_signalled()
        raise
    finally:
        for number in taken:
            signal.signal(number, usual[number])
        if taken:
            _RECEIVED.clear()
