"""Finding the table in a sheet of cells: under titles, above notes, with a header or without."""

import re
import warnings
from collections import Counter
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qbm.data.cells import SPACES, amounts, marks_of, tidy, typed
from qbm.data.levels import is_missing
from qbm.data.weights import COUNTS
from qbm.ising import Array
from qbm.support.errors import InputError

N_HEAD_ROWS = 200
_TOTAL = "((grand )?totale?s?|sum(me)?|somme|gesamt|all|mean|average):?"
Rows = dict[int, list[str]]  # by their number in the sheet


class Top(NamedTuple):
    n_above: int  # the rows before the data
    names: list[str] | None
    sample: list[list[str]]  # the first rows of data


def leave_out(rows: Rows) -> None:
    shown = [f"{n} ({' '.join(rows[n]).strip()[:60] or 'blank'})" for n in sorted(rows)[:10]]
    if shown:
        listed = ", ".join(shown) + f", and {len(rows) - 10:,} more" * (len(rows) > 10)
        warnings.warn(f"Rows left out, as no part of the table: {listed}.", stacklevel=2)


def find_top(head: list[list[str]], header: bool | None) -> Top:
    if not (rows := _filled(dict(enumerate(head, 1)))):
        raise InputError("It holds no rows.")
    widths = Counter(map(len, rows.values()))
    width = max(widths, key=lambda w: (widths[w] * min(w, 3), w))
    full = {n: cells for n, cells in rows.items() if len(cells) == width}
    first = next((n for n in full if not _is_note(full[n], [*full.values()])), min(full))
    for n in [n for n in full if first < n < 20 and n - 1 not in rows and full[n] != full[first]]:
        below = [full[k] for k in full if k > n]  # a header after a blank row ends any preamble
        first = n if not any(map(marks_of, full[n])) and _n_unlike(full[n], below) else first
    names, body = full[first], [cells for n, cells in full.items() if n > first]
    names = [names[0].removeprefix("# "), *names[1:]]
    named = header is not False and _is_header(names, body)
    if not named and header is not False and (above := _fitted(rows.get(first - 1, []), full)):
        first, names, named, body = first - 1, above, True, [names, *body]
    if named is None and header is None:
        raise InputError(f"Row {first} may be a header or data. Pass --header or --no-header.")
    if not (header or named):  # then a sparse row is data, unless it has words above numbers
        first = min(n for n in full if n == first or not _n_unlike(full[n], [names, *body]))
        body = [cells for n, cells in full.items() if n >= first]
        if header is None and any(n < first and rows[n][0][:1] != "#" for n in rows):
            remedy = "If it is a title, pass --no-header; otherwise --separator or --decimal"
            raise InputError(f"Row {min(rows)} is unlike the rows below. {remedy}.")
    elif first == max(rows):
        raise InputError("It holds a header, but no rows.")
    leave_out({n: cells for n, cells in rows.items() if n < first})
    return Top(first, names, body or [names]) if header or named else Top(first - 1, None, body)


def _filled(rows: Rows) -> Rows:
    return {n: [*map(tidy, cells)] for n, cells in rows.items() if tidy("".join(cells))}


def _is_note(cells: list[str], table: list[list[str]]) -> bool:
    """Words that leave at least half of a row empty, or that have another number of cells."""
    n_used, words = max(len(row) - row.count("") for row in table), [*filter(None, cells)]
    sparse = len(words) <= n_used / 2 and (n_used > 2 or bool(cells[0]))
    return (sparse or len(cells) != len(table[0])) and not marks_of(words[0])


def _fitted(names: list[str], full: Rows) -> list[str] | None:
    """A header that is one cell off: by NumPy's #, by a last separator, or by R's row labels."""
    columns = list(zip(*full.values(), strict=True))
    if len(names) == len(columns) + 1 and (names[0] == "#" or not names[-1]):
        return names[1:] if names[0] == "#" else names[:-1]
    if len(names) == len(columns) - 1 and not any(columns[-1]):
        return [*names, ""]
    labelled = 1 < len(names) == len(columns) - 1 and len(set(columns[0])) == len(full)
    return ["", *names] if labelled else None


def _n_unlike(row: list[str], body: list[list[str]]) -> int:
    """The cells that are words above numbers, or numbers above words."""
    columns = ([cell for cell in c if not is_missing(cell)][:9] for c in zip(*body, strict=True))
    votes = ([bool(marks_of(c)) != bool(marks_of(cell)) for c in column if not is_missing(cell)]
             for cell, column in zip(row, columns, strict=False))  # fmt: skip
    return sum(2 * sum(against) > len(against) for against in votes)


def _is_header(first: list[str], body: list[list[str]]) -> bool | None:
    """None if the row could be either."""
    if COUNTS in first:  # a sample set, whose variables are often numbered
        return True
    numbers, n_unlike = [cell for cell in first if marks_of(cell)], _n_unlike(first, body)
    columns = zip(first, zip(*body, strict=True), strict=False)
    recur = [c.casefold() in map(str.casefold, cells) for c, cells in columns if not is_missing(c)]
    if not (numbers and body):
        new = recur and not any(recur) and not any(filter(None, filter(is_missing, first)))
        return not numbers if n_unlike or new or not body else False if all(recur) else None
    cells = {cell for row in body for cell in row}
    counts = len(numbers) > 1 and numbers == [*map(str, range(len(numbers)))]  # as pandas has it
    if counts and (len(numbers) > 2 or not any(recur) or not first[0]):
        return cells <= {"0", "1"} or not all(map(str.isdigit, [*cells, first[0]])) or None
    if n_unlike or any(recur):
        return n_unlike >= len(numbers) or (None if n_unlike else False)
    # Years and wavelengths rise along the row as no other row does, or lie far from their columns.
    places = [k for k, cell in enumerate(first) if marks_of(cell)]
    texts = pa.array([row[k] for row in [first, *body] for k in places])
    values = np.fmin(amounts(texts, "."), amounts(texts, ",")).reshape(-1, len(places))
    rises, (low, high) = (
        np.array((np.diff(values) > 0).all(axis=1)),
        (f.reduce(values[1:]) for f in (np.fmin, np.fmax)),
    )
    far = len(body) > 1 and (abs(values[0] - low) > 10 * (high - low)).all()
    return None if far or (len(places) > 2 and rises[0] and not rises[1:].any()) else False


def _rows_like(columns: list[Any], cells: list[str]) -> Array:
    """Each column looks only at the rows that are left, so most are never looked at."""
    places = np.arange(len(columns[0]))
    for k, (column, cell) in enumerate(zip(columns, cells, strict=True)):
        if len(places):
            left = column.take(places) if k else column
            same = left.is_null()
            if left.type == "string":
                same = pc.equal(pc.utf8_trim(left.fill_null(""), SPACES), cell)
            places = places[np.asarray(same)]
    return places


def _is_total(cells: list[str], columns: list[Any], n_above: Any) -> bool:
    label, *values = filter(None, cells)
    if not re.fullmatch(_TOTAL, label, re.IGNORECASE) or not values:
        return bool(re.fullmatch(_TOTAL, label, re.IGNORECASE))  # formulas without stored results
    pairs = (
        (x, c[:n_above], mark) for x, c in zip(cells, columns, strict=False) for mark in marks_of(x)
    )
    found = ((amounts(pa.array([x]), mark), amounts(column, mark)) for x, column, mark in pairs)
    return any(np.isclose([np.nansum(c), np.nanmean(c)], x, 1e-3).any() for x, c in found)


def _inside(columns: list[Any], numbers: Array, ragged: Rows, top: Top) -> Array:
    """The places of the table's own rows. All others are named, or refused."""

    def rows(places: Any) -> Rows:
        return {
            numbers[k]: [tidy(c[int(k)].cast("string").as_py()) for c in columns] for k in places
        }

    blank, out = _rows_like(columns, [""] * len(columns)), Rows()
    places, ragged = np.delete(np.arange(len(numbers)), blank), _filled(ragged)
    edge = sorted((rows([*places[:1], *places[-12:]]) | ragged).items())
    if top.names and (over_numbers := _n_unlike(top.names, top.sample)):
        out |= rows(_rows_like(columns, top.names))
    rule = "[-=_:,]+" if top.names and over_numbers else "([-=_:]{2,}+,?)+"
    if top.names and re.fullmatch(rule, ",".join(edge[0][1])):
        out |= edge[:1]
    for k in takewhile(lambda k: _is_note(edge[k][1], top.sample), range(len(edge) - 1, 0, -1)):
        cells, apart = edge[k][1], edge[k][0] > edge[k - 1][0] + 1
        if apart or len(cells) == 1 or re.match(r"\w+: ", cells[0]):
            out |= edge[k:]
    last = [row for row in edge[2:] if row[0] not in out][-3:]
    for k, (number, _) in enumerate(last):
        if all(_is_total(cells, columns, numbers.searchsorted(number)) for _, cells in last[k:]):
            out |= last[k:]
    for number in sorted(ragged.keys() - out.keys())[:1]:
        raise InputError(
            f"Row {number} has {len(ragged[number])} cells; the others have {len(columns)}. Look"
            " for a lost separator, or for one inside text or a number that is not in quotes."
        )
    places = places[~np.isin(numbers[places], list(out))]
    leave_out(out | {n: [] for n in numbers[blank[blank < places.max(initial=0)]]})
    return places


def to_table(
    columns: list[Any], numbers: Array, ragged: Rows, top: Top, marks: set[str], reading: Any
) -> pd.DataFrame:
    """Arrow's `columns` hold the rows `numbers`, and are used up to save memory."""
    places, names = _inside(columns, numbers, ragged, top), top.names or [""] * len(columns)
    used = [k for k, name in enumerate(names) if name or columns[k].null_count < len(numbers)]
    index, found = numbers[places], dict[str, Any]()
    # Without a header a column is known by its place, so an empty one in the middle stays.
    for place, k in enumerate(used if top.names else range(used[0], used[-1] + 1)):
        name = names[k] or (f"Unnamed: {place}" if top.names else f"column{place + 1}")
        if name in found:
            raise InputError(f"Two columns are named {name!r}.")
        cells, columns[k] = columns[k].take(places) if len(index) < len(numbers) else columns[k], 0
        found[name] = typed(cells, name, index, reading(name), marks)
    return pd.DataFrame(found, index, copy=False)
