"""How work is compiled and spread over threads."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
_FEEDS_KERNELS = re.compile(rb"^(@kernel|@inlined|__version__|(from|import) numba)", re.MULTILINE)


@cache
def _cache_folder() -> str | None:
    """A writable folder named after the release and the source of all compiled code.

    Numba's own choice is beside the source, where its files outlive the package and shadow the
    next install. It also misses a change in any file that a kernel only imports.
    """
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    digest = hashlib.sha256(b"".join(filter(_FEEDS_KERNELS.search, sources))).hexdigest()
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("qbm")
    folder = Path(root, "kernels", digest[:16])
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return str(folder) if os.access(folder, os.W_OK) else None


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point that releases the GIL, and is cached on disk where possible."""
    folder, usual = _cache_folder(), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = folder or usual  # read here and now, so other programs keep theirs
    try:
        return numba.njit(cache=bool(folder), nogil=True, error_model="numpy")(function)
    finally:
        numba.config.CACHE_DIR = usual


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
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def serial_blas() -> Iterator[None]:
    """A context with one BLAS thread, cheap enough to enter at every update.

    Idle BLAS threads spin on the cores that the samplers need, and their number changes
    rounding, which would make a seed's result depend on the machine's core count.
    """
    before = [(library, n) for library in _blas_libraries() if (n := library.num_threads) != 1]
    for library, _ in before:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, n_threads in before:
            library.set_num_threads(n_threads)
