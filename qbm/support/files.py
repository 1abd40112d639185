"""Writing files so that a kill or a full disk leaves the old one whole."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import filelock

from qbm.support.errors import InputError

PathLike = str | os.PathLike[str]
_LOCK = ".lock"


def sync_folder(folder: Path) -> None:
    """A file's name is on disk only once its folder is. Not every system can sync one."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    target = Path(path)
    if not target.parent.is_dir() or target.is_dir():
        cause = "it is a folder" if target.is_dir() else f"there is no folder {target.parent}"
        raise InputError(f"Cannot write {target}: {cause}.")
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
        sync_folder(target.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(target)) from error
    finally:
        partial.unlink(missing_ok=True)


def to_json(value: Any, indent: int | None = None) -> str:
    def plain(item: Any) -> Any:
        if hasattr(item, "tolist"):
            return item.tolist()
        raise TypeError(f"{item!r} is not a number, text or list")

    return json.dumps(value, indent=indent, ensure_ascii=False, default=plain)


def with_tuples(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings as they were before JSON made their tuples into lists."""
    return {name: tuple(v) if isinstance(v, list) else v for name, v in settings.items()}


def write_json(path: PathLike, value: Any) -> None:
    with atomic_write(path) as file:
        file.write(to_json(value, indent=1).encode() + b"\n")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from error


def contents(folder: Path) -> list[str]:
    """What a folder holds, apart from hidden files such as our lock."""
    return sorted(path.name for path in folder.glob("[!.]*"))


@contextmanager
def lock_folder(folder: PathLike) -> Iterator[Path]:
    """Make `folder` if need be, and keep other processes from writing a run into it."""
    path = Path(folder)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot use {path} as a folder: {error.strerror}.") from error
    # One lock object per path makes the claim re-entrant; the system frees it after a kill.
    lock = filelock.FileLock(path.resolve() / _LOCK, timeout=0, is_singleton=True)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"Another run is writing to {path}. Choose another folder.") from error
    try:
        for leftover in path.glob(".*.partial"):
            leftover.unlink()
        yield path
    finally:
        lock.release()


@contextmanager
def new_folder(folder: PathLike) -> Iterator[Path]:
    with lock_folder(folder) as path:
        if held := contents(path):
            raise InputError(
                f"{path} already holds {', '.join(held[:3])}{', ...' * (len(held) > 3)}, and"
                " nothing is overwritten. Choose another folder, or resume the run that is there."
            )
        yield path
