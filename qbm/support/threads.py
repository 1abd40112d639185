"""Compiled work on threads, in a way that Ctrl-C can stop."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from qbm.support.compute import inlined
from qbm.support.progress import progress_bar

T = TypeVar("T")
Watch = NDArray[np.int64]  # whether to stop, and the steps made, on a cache line of their own
_LONG_SECONDS = 0.1  # as estimated, which may be several times too low


@inlined
def must_stop(watch: Watch) -> bool:
    """A kernel asks at each of its steps, which this also counts."""
    watch[1] += 1
    return watch[0] != 0


def thread_count(n_threads: int | None) -> int:
    """`n_threads` if given, else NUMBA_NUM_THREADS, else the cores that this process may use."""
    return n_threads or numba.config.NUMBA_NUM_THREADS


@cache
def _pool(n_threads: int, process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(n_threads, thread_name_prefix="qbm")


def map_threads(
    function: Callable[[Any, Watch], T], items: Iterable[Any], n_threads: int, seconds: float,
    title: str, n_steps: int | None = None,
) -> list[T]:  # fmt: skip
    """`function(item, watch)` for each item, which take about `seconds` and `n_steps` in all.

    Python sees a signal only in the main thread, between its own instructions. So long work leaves
    that thread free, to wait for it, to report on it and to stop it.
    """
    work = list(items)
    watches = np.zeros((len(work), 16), np.int64)
    if seconds < _LONG_SECONDS or threading.current_thread() is not threading.main_thread():
        if n_threads == 1 or len(work) == 1:
            return list(map(function, work, watches))
        return list(_pool(n_threads, os.getpid()).map(function, work, watches))
    futures = [Future[T]() for _ in work]
    jobs = iter(list(zip(work, watches, futures, strict=True)))

    def serve() -> None:
        for item, watch, future in jobs:
            try:
                if not watch[0]:
                    future.set_result(function(item, watch))
            except BaseException as error:
                future.set_exception(error)

    with progress_bar(title, n_steps) as task:
        try:
            # Daemons, so that a library's call which cannot stop does not hold up the exit.
            for _ in range(min(n_threads, len(work))):
                threading.Thread(target=serve, name="qbm", daemon=True).start()
            while wait(futures, 0.1).not_done:
                task.done = int(watches[:, 1].sum())
        finally:
            watches[:, 0] = 1
    return [future.result() for future in futures]


def watched(
    call: Callable[[Watch], T], seconds: float, title: str, n_steps: int | None = None
) -> T:
    """`map_threads` for one call."""
    return map_threads(lambda _, watch: call(watch), [None], 1, seconds, title, n_steps)[0]
