"""Text files: from bytes to a table, by Beautiful Soup's decoder and Arrow's parser."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
from bs4.dammit import UnicodeDammit
from pyarrow import ArrowInvalid
from pyarrow import csv as arrow

from qbm.data.cells import marks_of, marks_shown
from qbm.data.levels import Reading
from qbm.data.sequences import read_sequences
from qbm.data.sheets import N_HEAD_ROWS, Rows, find_top, to_table
from qbm.support.errors import InputError

_SEPARATORS = ("\t", ";", ",", "|", " ")
_HEAD_BYTES = 2**15
_FRACTION = re.compile(r"-?\d+\.\d+(e[-+]?\d+)?")


def read_text(
    read: Callable[[], bytes], suffix: str, header: bool | None, decimal: str | None,
    separator: str | None, reading: Callable[[str], Reading],
) -> Any:  # fmt: skip
    data = _as_utf8(UnicodeDammit(read() or b"\n", user_encodings=["utf-8", "windows-1252"]))
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (at := data.find(b"\0")) >= 0:
        remedy = "Save it as CSV, or its arrays with numpy.savez"
        raise InputError(f"Row {_row_at(data, at)} holds a NUL byte, so it is no text. {remedy}.")
    if not (header or separator) and (found := read_sequences(data, _head(data), suffix)):
        return found[0]
    separator = separator or _separator(_head(data), decimal)
    if separator == " " and re.search(r'(?m)^ | $|  |\t"', "".join(_head(data))):
        data = re.sub(rb'("[^"]*")|\t(?=")', lambda found: found[1] or b" ", data)
        data = re.sub(rb'(?m)("[^"]*")|^ +| +$| +(?= )', rb"\1", data)
    elif separator != " " and data.find(f'{separator} "'.encode(), 0, data.rfind(b'"') + 1) > 0:
        data = re.sub(rb'("[^"]*")| +(?=")', rb"\1", data)
    top = find_top(_split(_head(data), separator), header)
    doubtful = separator == ";" or (separator != "," and b"," in data)
    marks = {decimal} if decimal else marks_shown(top.sample) or (set() if doubtful else {"."})
    # Columns that begin with plain fractions are parsed as such, which halves the time.
    names = top.names or [f"column{k + 1}" for k in range(len(top.sample[0]))]
    types = [
        "float64"
        if marks == {"."} and _FRACTION.fullmatch(cell) and reading(name) == "auto"
        else "string"
        for name, cell in zip(names, top.sample[0], strict=True)
    ]
    try:
        columns, numbers, ragged = _parsed(data, separator, top.n_above, types)
    except ArrowInvalid:
        columns, numbers, ragged = _parsed(data, separator, top.n_above, ["string"] * len(types))
    del data
    return to_table(columns, numbers, ragged, top, marks, reading)


def _as_utf8(text: UnicodeDammit) -> bytes:
    if text.original_encoding == "utf-8":
        return text.detector.markup  # the bytes without a byte-order mark, and not copied
    return (text.unicode_markup or "").encode()


def _row_at(data: bytes, place: int) -> int:
    return data.count(b"\n", 0, place) + 1


def _head(data: bytes) -> list[str]:
    lines = io.BytesIO(data)
    return [line.decode() for line in [*islice(lines, 16), *lines.readlines(_HEAD_BYTES)]]


def _split(lines: list[str], separator: str) -> list[list[str]]:
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return list(islice(rows, N_HEAD_ROWS))
    except csv.Error as error:
        raise InputError(
            f"A cell has over {csv.field_size_limit():,} characters. Look for a quotation mark that"
            " is not closed, or give the --separator, or save the table as Parquet."
        ) from error


def _separator(lines: list[str], decimal: str | None) -> str:
    """The one that gives most rows the same width. Spaces also part mere words."""
    unquoted = re.sub(r'(?<!\w)("[^"]*")+', '""', "".join(lines)).split("\n")
    lines = [line.strip(" ") for line in unquoted if line.strip() and line[:2] != "# "]

    def score(separator: str) -> float:
        try:
            rows = _split(lines, separator)
        except InputError:  # under a wrong separator, a wide row is one long cell
            return 0
        n_alike = max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
        if separator == " " and n_alike:
            return 0.9 * n_alike * (n_alike == len(rows) or any(map(marks_of, rows[-1])))
        return n_alike or 0.1 * (separator == ",")

    best = max((s for s in _SEPARATORS if s != decimal or '"' in "".join(lines)), key=score)
    parts = (cell.split() for row in _split(lines[-1:], best) for cell in row if not marks_of(cell))
    if any(len(words) > 1 and all(map(marks_of, words)) for words in parts) and score(
        " "
    ) > 0.8 * score(best):
        raise InputError(f"Its cells may be parted by {best!r} or by spaces. Give --separator.")
    return best


def _parsed(
    data: bytes, separator: str, n_above: int, types: list[str]
) -> tuple[list[Any], Any, Rows]:
    """Arrow's columns, the numbers of their rows, and any rows of another width."""
    ragged: Rows = {}

    def set_aside(row: Any) -> str:
        ragged[row.number] = _split([row.text], separator)[0]
        return "skip"

    names, quoted = list(map(str, range(len(types)))), data.rfind(b'"') > data.find(b"\n")
    block = min(max(2**20, 2**13 * len(types)), 2**26)  # each column of each block has its overhead
    reading = arrow.ReadOptions(use_threads=False, block_size=block, column_names=names)
    parsing = arrow.ParseOptions(delimiter=separator, invalid_row_handler=set_aside)
    typing = arrow.ConvertOptions(null_values=[""], strings_can_be_null=True)
    parsing.newlines_in_values, parsing.ignore_empty_lines = quoted, False
    reading.skip_rows_after_names, typing.column_types = (
        n_above,
        dict(zip(names, types, strict=True)),
    )
    table = arrow.read_csv(io.BytesIO(data), reading, parsing, typing)
    n_rows = n_above + table.num_rows + len(ragged)
    if quoted and n_rows < _row_at(data, len(data) - 1):  # a stray quote swallows rows
        edge = f"[^{separator}\n]"
        sound = rf'(?:[^"]++|(?<={edge})"|"(?:[^"]++|"")*+" *(?!{edge}))*+'.encode()
        if (end := re.match(sound, data).end()) < len(data):  # type: ignore[union-attr]
            raise InputError(f"Row {_row_at(data, end)} has a quotation mark that is not closed.")
    numbers = np.arange(n_above + 1, n_rows + 1)
    return table.columns, numbers[~np.isin(numbers, list(ragged))], ragged
