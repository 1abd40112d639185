"""Where a command writes."""

from contextlib import AbstractContextManager
from itertools import count
from pathlib import Path

from qbm.support.files import new_folder


def free_folder(name: str) -> Path:
    """The first of runs/NAME, runs/NAME-2, ... that does not exist."""
    candidates = (Path("runs", name if k == 1 else f"{name}-{k}") for k in count(1))
    return next(path for path in candidates if not path.exists())


def output_folder(out: Path | None, name: str) -> AbstractContextManager[Path]:
    """`out`, which must be empty, or else a free one."""
    return new_folder(out or free_folder(name))
