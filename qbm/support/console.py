"""What the command line and the experiment scripts print, and how they end."""

import io
import json
import math
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from qbm.support.errors import InputError, QBMError
from qbm.support.signals import Terminated

_MARKUP = re.compile(r"\||<(?=[A-Za-z/!])|\](?=\()")  # would end a cell, or make a tag or a link


def say(message: str) -> None:
    """To standard error, which leaves standard output to the results."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def exit_status() -> Iterator[None]:
    """2 for bad input and 1 for other failures, with one message; only a bug shows a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe could not hold other scripts
        sys.stdout.reconfigure(encoding="utf-8")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        try:
            yield
        except (QBMError, OSError, MemoryError, KeyboardInterrupt) as error:
            cause = f"Error: {error}"
            if isinstance(error, MemoryError):
                cause = f"Error: out of memory. {error}".strip()
            if isinstance(error, KeyboardInterrupt):
                cause = f"Stopped by {error if isinstance(error, Terminated) else 'SIGINT'}."
            say(" ".join([cause, *getattr(error, "__notes__", [])]))
            sys.exit(2 if isinstance(error, InputError) else 1)


def print_json(value: Any) -> None:
    """Strict JSON: a number that is not finite becomes null."""
    from qbm.support.files import to_json

    strict = json.loads(to_json(value), parse_constant=lambda _: None)
    print(json.dumps(strict, indent=1, ensure_ascii=False))


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """In Markdown, so that it reads well in a terminal and can be pasted into notes."""
    print(markdown_table(rows))


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [list(map(_cell, names))] + [[_cell(row.get(name)) for name in names] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:.{4 if abs(value) < 10 else 5}g}"
    return "<br>".join(_MARKUP.sub(r"\\\g<0>", str(value)).splitlines())
