"""Progress on a terminal, for whatever turns out to take long."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")
SECONDS_BEFORE_A_BAR = 2.0
_N_LINES = 3


@dataclass(eq=False)
class Task:
    """Its owner changes these as it goes. Without a `total`, the bar only shows the time."""

    title: str
    total: float | None = None
    done: float = 0
    began: float = field(default_factory=time.monotonic)


_UNDER_WAY: list[Task] = []


@contextmanager
def progress_bar(title: str, total: float | None = None) -> Iterator[Task]:
    """A task within another gets a line below it. Only the main process and thread draw."""
    task, in_main = Task(title, total), threading.current_thread() is threading.main_thread()
    if not (in_main and sys.stderr and sys.stderr.isatty()) or multiprocessing.parent_process():
        yield task
        return
    drawer = None
    if not _UNDER_WAY:
        drawer = threading.Thread(target=_draw, args=[ended := threading.Event()], daemon=True)
        drawer.start()
    _UNDER_WAY.append(task)
    try:
        yield task
    finally:
        if task in _UNDER_WAY:  # those after it belong to loops that an error has cut short
            del _UNDER_WAY[_UNDER_WAY.index(task) :]
        if drawer:
            ended.set()
            drawer.join()


def tracked(title: str, items: Iterable[T], total: int | None = None) -> Iterator[T]:
    """The items, counted as they are taken."""
    with progress_bar(title, len(items) if isinstance(items, Sized) else total) as task:
        for item in items:
            yield item
            task.done += 1


def _draw(ended: threading.Event) -> None:
    if ended.wait(SECONDS_BEFORE_A_BAR):
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, TextColumn("{task.fields[seconds]:.0f} s"), console=Console(stderr=True),
        transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty(),
    ) as bars:  # fmt: skip
        while not ended.is_set():
            now, lines = time.monotonic(), []
            for task in _UNDER_WAY[:_N_LINES]:
                if (seconds := now - task.began) >= SECONDS_BEFORE_A_BAR / 2:
                    shown = {"total": task.total, "completed": task.done, "seconds": seconds}
                    lines.append(bars.add_task(task.title, **shown))  # type: ignore[arg-type]
            bars.refresh()
            ended.wait(0.2)
            for line in lines:
                bars.remove_task(line)
