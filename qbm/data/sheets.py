"""Finding the table in a sheet of cells: under titles, above notes, with a header or without."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qbm.data.cells import Cells, Reading, is_missing, readings, tidy
from qbm.support.errors import InputError

_SAMPLE = 300
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class Line(NamedTuple):
    number: int
    cells: Sequence[Any]

    def filled(self) -> list[Any]:
        return [cell for cell in map(tidy, self.cells) if cell != ""]

    def is_blank(self) -> bool:
        return all(tidy(cell) == "" for cell in self.cells)


def to_table(
    all_lines: Iterable[Line], header: bool | None, marks: set[str], usual_marks: set[str],
    reading: Callable[[str], Reading],
) -> pd.DataFrame:  # fmt: skip
    """A table whose index is the line number in the file.

    `marks` holds the decimal mark if the user gave it; `usual_marks` serve if no cell proves one.
    """
    lines = [line for line in all_lines if not line.is_blank()]
    if not lines:
        raise InputError("It holds no rows.")
    widths = Counter(len(line.cells) for line in lines[:_SAMPLE])
    width = max(widths, key=lambda w: (widths[w] * w, w))
    n_used = max(len(line.filled()) for line in lines[:_SAMPLE])
    first = next((k for k, line in enumerate(lines) if not _is_title(line, width, n_used)), 0)
    left_out, lines = lines[:first], lines[first:]
    last = _end_of_table(lines, n_used)
    left_out, lines = left_out + lines[last:], lines[:last]
    if len(lines[0].cells) == width - 1 and not all(map(readings, lines[0].filled())):
        ends_empty = all(tidy(line.cells[-1]) == "" for line in lines[1:_SAMPLE])
        cells = (
            [*lines[0].cells, ""] if ends_empty else ["", *lines[0].cells]
        )  # R names no row labels
        lines[0] = Line(lines[0].number, cells)
    lines = [_fitted(line, width) for line in lines]
    if header is None:
        header = _has_header(lines[0], lines[1:_SAMPLE])
        if first and not header:
            raise InputError(
                f"Row {left_out[0].number} is unlike the rows below, and no header follows. If it"
                " is a title, pass --no-header; if it names one column of numbers, --decimal ,"
            )
    names = [str(tidy(cell)) if header else "" for cell in lines[0].cells]
    if header:
        left_out += [line for line in lines[1:] if line.cells == lines[0].cells]
        lines = [line for line in lines[1:] if line.cells != lines[0].cells]
    if not lines:
        raise InputError("It holds a header, but no rows.")
    for line in sorted(left_out)[:10]:
        text = " ".join(map(str, line.filled()))[:60]
        warnings.warn(
            f"Row {line.number} is taken for a title or a note, and left out: {text!r}",
            stacklevel=2,
        )

    index, grid = (
        pd.Index([line.number for line in lines]),
        np.array([x.cells for x in lines], object).T,
    )
    used = [
        k for k, cells in enumerate(grid) if names[k] or any(tidy(cell) != "" for cell in cells)
    ]
    columns = []
    # Without a header a column is known by its place, so an empty one in the middle stays.
    for place, k in enumerate(used if header else range(used[0], used[-1] + 1)):
        name = names[k] or (f"Unnamed: {place}" if header else f"column{place + 1}")
        columns.append(Cells(name, grid[k], index, reading(name)))
    marks = marks or set().union(*(column.decimal_marks() for column in columns)) or usual_marks
    return pd.concat([column.typed(marks) for column in columns], axis=1)


def _fitted(line: Line, width: int) -> Line:
    if len(line.cells) == width:
        return line
    if len(line.cells) < width or Line(0, line.cells[width:]).filled():
        raise InputError(
            f"Row {line.number} has {len(line.cells)} cells; the others have {width}. Look for a"
            " lost separator, or for one inside text or a number that is not in quotes."
        )
    return Line(line.number, line.cells[:width])


def _is_title(line: Line, width: int, n_used: int) -> bool:
    filled = line.filled()
    starts_with_words = isinstance(filled[0], str) and not readings(filled[0])
    if n_used == 2 and tidy(line.cells[0]) == "":  # a header that leaves its index unnamed
        return False
    sparse = len(filled) <= n_used / 2 or (
        len(filled) <= 2 < n_used and len(line.cells) != width - 1
    )
    return starts_with_words and (sparse or len(line.cells) < width - 1)


def _end_of_table(lines: list[Line], n_used: int) -> int:
    """Before any notes that stand apart from the table, and before a row of its totals."""
    end = len(lines)
    for k in range(len(lines) - 1, 1, -1):
        filled = lines[k].filled()
        if len(filled) > 1 or n_used == 1 or readings(filled[0]):
            break
        if len(lines[k].cells) == 1 or lines[k].number > lines[k - 1].number + 1:
            end = k
    return end - _is_total(lines[end - 1], lines[: end - 1])


def _is_total(line: Line, above: list[Line]) -> bool:
    if len(above) < 2 or not _TOTAL.fullmatch(str(line.filled()[0])):
        return False
    for k, cell in enumerate(line.cells):
        for mark, total in readings(tidy(cell)).items():
            column = [readings(tidy(x.cells[k])).get(mark, 0) for x in above if k < len(x.cells)]
            if np.isclose(sum(column), total, rtol=1e-3):
                return True
    return len(line.filled()) == 1  # formulas without stored results


def _has_header(first: Line, body: list[Line]) -> bool:
    """Each column says whether its first cell is like the rest."""
    names = list(map(tidy, first.cells))
    like, unlike, new_words = list[int](), list[int](), list[int]()
    outside: list[bool] = []
    columns = [[tidy(line.cells[k]) for line in body] for k in range(len(names))]
    for k, (name, column) in enumerate(zip(names, columns, strict=True)):
        cells = [cell for cell in column if not is_missing(cell)]
        if is_missing(name) or not cells:
            continue
        values = [next(iter(found.values())) for cell in cells if (found := readings(cell))]
        numeric = len(values) > len(cells) / 2
        if numeric and (own := readings(name)):
            outside.append(not min(values) <= next(iter(own.values())) <= max(values))
        if str(name).casefold() in {
            str(cell).casefold() for cell in cells if cell != name or not _repeats(first, body)
        }:
            like.append(k)
        elif not readings(name):
            (unlike if numeric else new_words).append(k)
    numbers = [next(iter(found.values())) for name in names if (found := readings(name))]
    counts_up = len(numbers) > 2 and len(set(np.diff(numbers))) == 1 and numbers[1] > numbers[0]
    # Wavelengths or years lie outside every column's range, which a row of data hardly ever does.
    numbered = (counts_up and not like) or (len(body) >= 10 and len(outside) > 1 and all(outside))
    if counts_up and numbers[:2] in ([0, 1], [1, 2]) and outside[2:] and all(outside[2:]):
        return True  # pandas numbers its columns
    numbered |= counts_up and numbers[:3] == [0, 1, 2] and len(numbers) > 3
    if not body:
        return not numbers
    if unlike and len(like) <= len(unlike) + len(new_words):
        return True
    if not unlike and not numbered and (numbers or not new_words):
        return False
    if not numbers and not like:
        return True
    k = (unlike + new_words + [0])[0]
    raise InputError(
        f"Row {first.number} may be a header or data: column {k + 1} has"
        f" {str(names[k])!r},"
        " which is unlike the cells below it. Pass --header or --no-header."
    )


def _repeats(first: Line, body: list[Line]) -> bool:
    """Whether a row of words comes again, as a header does in files that were joined."""
    again = sum(line.cells == first.cells for line in body)
    alone = all(
        sum(line.cells[k] == cell for line in body) == again for k, cell in enumerate(first.cells)
    )
    return (
        len(first.cells) > 1
        and 0 < again <= len(body) / 5
        and alone
        and not any(map(readings, first.filled()))
    )
