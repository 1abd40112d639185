"""How kernels are compiled, and BLAS is kept to one thread."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from threadpoolctl import ThreadpoolController

from qbm.support.progress import progress_bar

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


@contextmanager
def working(title: str) -> Iterator[None]:
    """Around what a user has asked for: one BLAS thread, and progress if it takes long."""
    with serial_blas(), progress_bar(title):
        yield
