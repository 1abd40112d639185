"""Ctrl-C, SIGTERM and a closed terminal, as exceptions that leave time for a checkpoint."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, by its name, raised like Ctrl-C so that the same clean-up runs."""


@contextmanager
def interruptible() -> Iterator[Callable[[], None]]:
    """Turn those signals into exceptions, unless the program has its own handlers.

    Compilers and C callbacks may swallow an exception, so the yielded function raises it again.
    """
    received: list[BaseException] = []

    def check() -> None:
        if received:
            raise received[0]

    def handle(number: int, frame: object) -> None:
        if not received:  # a second signal must not cut the checkpoint short
            name = signal.Signals(number).name
            received.append(KeyboardInterrupt() if name == "SIGINT" else Terminated(name))
            check()

    usual: dict[int, Any] = {
        signal.SIGINT: signal.default_int_handler,
        signal.SIGTERM: signal.SIG_DFL,
        getattr(signal, "SIGHUP", signal.SIGTERM): signal.SIG_DFL,
    }
    in_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in usual if in_main and signal.getsignal(number) == usual[number]]
    for number in taken:
        signal.signal(number, handle)
    try:
        yield check
    finally:
        for number in taken:
            signal.signal(number, usual[number])
