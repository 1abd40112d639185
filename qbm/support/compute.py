"""How work is compiled and spread over threads."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numba
from threadpoolctl import ThreadpoolController

T = TypeVar("T")


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile an entry point that releases the GIL and is cached on disk.

    Numba caches beside the source or, if that is read-only, in the user's cache folder.
    """
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither folder is writable
        return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a part of a kernel. It cannot allocate, and so skips atomic reference counts."""
    return numba.njit(forceinline=True, _nrt=False, no_cpython_wrapper=True, error_model="numpy")(
        function
    )


def thread_count(n_threads: int | None) -> int:
    """`n_threads` if given, else NUMBA_NUM_THREADS, else the cores that this process may use."""
    return n_threads or numba.config.NUMBA_NUM_THREADS


@cache
def _pool(n_threads: int, process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(n_threads, thread_name_prefix="qbm")


def map_threads(function: Callable[[Any], T], items: Iterable[Any], n_threads: int) -> list[T]:
    work = list(items)
    if n_threads == 1 or len(work) == 1:
        return [function(item) for item in work]
    return list(_pool(n_threads, os.getpid()).map(function, work))


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def serial_blas() -> Any:
    """A context with one BLAS thread.

    Idle BLAS threads spin on the cores that the samplers need, and their number changes
    rounding, which would make a seed's result depend on the machine's core count.
    """
    return _controller().limit(limits=1, user_api="blas")
