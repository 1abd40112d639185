"""Excel workbooks."""

from collections.abc import Callable
from itertools import zip_longest
from typing import IO, Any

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa

from qbm.data.cells import marks_shown
from qbm.data.levels import Reading
from qbm.data.sheets import N_HEAD_ROWS, find_top, to_table
from qbm.support.errors import InputError, unknown
from qbm.support.spreadsheets import guarded


def read_workbook(
    stream: IO[bytes], sheet: str | None, header: bool | None, decimal: str | None,
    reading: Callable[[str], Reading],
) -> pd.DataFrame:  # fmt: skip
    cells = np.array(list(zip_longest(*_worksheet(stream, sheet))), object).T
    top = find_top([[_text(c, "") for c in row] for row in cells[:N_HEAD_ROWS]], header)
    cells = cells[top.n_above :]
    # With an exponent, a number that Excel has read cannot be taken to group its thousands.
    columns = [pa.chunked_array([[_text(c, "e0") or None for c in x]], "string") for x in cells.T]
    typed = [[cell for cell in row if isinstance(cell, str)] for row in cells[:N_HEAD_ROWS]]
    marks = {decimal} if decimal else marks_shown(typed) or {"."}
    numbers = np.arange(len(cells)) + top.n_above + 1
    table = to_table(columns, numbers, {}, top, marks, reading)
    for k, name in enumerate(top.names or ()):  # these keep their own types, dates included
        if name in table and reading(name) == "verbatim":
            table[name] = pd.Series(cells[:, k], numbers)
    return table


def _text(cell: Any, exponent: str) -> str:
    text = "" if cell is None else str(guarded(cell))
    return text + exponent if isinstance(cell, float) and text[-4:-3] == "." else text


def _worksheet(stream: IO[bytes], name: str | None) -> list[tuple[Any, ...]]:
    sheets, found = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets, {}
    if name is not None and name not in [sheet.title for sheet in sheets]:
        raise unknown("sheet", name, [sheet.title for sheet in sheets])
    for sheet in sheets:
        if sheet.title == name or (name is None and sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # many writers state them wrongly
            found[sheet.title] = list(sheet.values)
    filled = {
        t: [n for row in rows if (n := len(row) - row.count(None))] for t, rows in found.items()
    }
    tables = [title for title in found if len(filled[title]) > 1]
    # A sheet with a single column, beside a wider one, holds notes.
    tables = [title for title in tables if max(filled[title]) > 1] or tables
    if len(tables) > 1:
        raise InputError(
            f"It has the sheets {', '.join(map(repr, tables))}. Choose one with --sheet."
        )
    return found[tables[0]] if tables else []
