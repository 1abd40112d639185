"""The files that a trial reads, so that its result is not served once they have changed."""

import hashlib
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import platformdirs

from qbm.study.fingerprints import INSTALLED

_NO_DATA = (*INSTALLED, platformdirs.user_cache_dir(), "/proc/", "/sys/", "/dev/", "/etc/", "/usr/")
_CODE = (".py", ".pyc", ".nbi", ".nbc")
_OPENED: list[dict[str, bool]] = []  # for each trial under way: whether a path was written


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if _OPENED and event == "open" and not isinstance(path := arguments[0], int):
        path, writes = os.path.abspath(os.fsdecode(path)), arguments[2] & (os.O_WRONLY | os.O_RDWR)
        for opened in _OPENED:
            opened[path] = bool(writes) or opened.get(path, False)


@cache
def _listen() -> None:
    sys.addaudithook(_note)


@cache
def _contents(path: str, size: int, changed: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def digest(path: str) -> str | None:
    if not os.path.isfile(path):
        return None
    return _contents(path, (about := os.stat(path)).st_size, about.st_mtime_ns)


@contextmanager
def files_read(named: Iterable[str]) -> Iterator[dict[str, str]]:
    """Afterwards, the digest of each by its path. One that changed meanwhile has none.

    Libraries written in C open files unseen, so those `named` in the trial's code count as well.
    """
    _listen()
    found: dict[str, str] = {}
    started = time.time_ns()
    _OPENED.append(opened := dict.fromkeys(map(os.path.abspath, named), False))
    try:
        yield found
    finally:
        _OPENED[:] = [other for other in _OPENED if other is not opened]
    for path, was_written in opened.items():
        is_input = not (was_written or path.startswith(_NO_DATA) or path.endswith(_CODE))
        if is_input and (contents := digest(path)):
            found[path] = contents if os.stat(path).st_mtime_ns <= started else ""
