"""Users' files: CSV, TSV, xlsx, Parquet, npy and npz."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import clevercsv
import numpy as np
import openpyxl
import pandas as pd

from qbm.data.cells import Reading
from qbm.data.sheets import Line, to_table
from qbm.ising import Array
from qbm.support.errors import InputError, check_choice, unknown
from qbm.support.files import PathLike, replacing
from qbm.support.spreadsheets import unguarded, write_csv, write_xlsx

# Unpacked sizes. Text takes about ten times its size while it is parsed.
MAX_TEXT_BYTES = 2**30
MAX_ARRAY_BYTES = 16 * 2**30
MAX_PARQUET_CELLS = 10**9
_TEXT = (".csv", ".tsv", ".txt", ".dat", ".data")
_WRITTEN = (".csv", ".tsv", ".xlsx", ".parquet", ".npy")


def read_file(
    path: PathLike,
    header: bool | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    reading: Callable[[str], Reading] = lambda name: "auto",
) -> Any:
    """A DataFrame indexed by row number or, from npy and npz, a dictionary of arrays.

    Parameters
    ----------
    header, decimal, sheet
        Needed only where the file is ambiguous, which an error then says.
    reading
        Says, by its name, how a column is read: "auto", "text", "names" or "verbatim".
    """
    check_choice("decimal mark", decimal, (None, ".", ","))
    file, marks = Path(path), {decimal} if decimal else set()
    if not file.is_file():
        raise InputError(f"There is no file at {file}.")
    kind = file.suffix.lower()
    try:
        check_choice("file type", kind, (*_TEXT, ".xlsx", ".parquet", ".npy", ".npz"))
        _check_size(file, kind)
        if kind in (".npy", ".npz"):
            arrays = np.load(file, mmap_mode="r", allow_pickle=False)
            return {"X": arrays} if isinstance(arrays, np.ndarray) else dict(arrays)
        if kind == ".parquet":
            return _parquet(file)
        if kind == ".xlsx":
            return to_table(_worksheet(file, sheet), header, marks, {"."}, reading)
        text = str(
            charset_normalizer.from_path(file, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
            or ""
        )
        if not text and file.stat().st_size > 3:
            raise InputError(
                "It is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8."
            )
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise InputError(f"Row {line} holds a NUL byte. Save the file again as CSV UTF-8.")
        separator = _separator(text, commas_separate=decimal != "," or '"' in text)
        doubtful = separator == ";" or (separator != "," and re.search(r"\d,\d{3}", text))
        return to_table(
            _lines(text, separator), header, marks, set() if doubtful else {"."}, reading
        )
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    except (ValueError, OSError, KeyError, EOFError, SyntaxError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{file} is damaged, or is no {kind} file of numbers and text: {error}"
        ) from error


def _check_size(file: Path, kind: str) -> None:
    size, limit = (
        file.stat().st_size,
        MAX_TEXT_BYTES if kind in (*_TEXT, ".xlsx") else MAX_ARRAY_BYTES,
    )
    if kind in (".xlsx", ".npz"):
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > limit:
        raise InputError(
            f"It holds {size / 2**30:.1f} GiB, and the limit for {kind} is {limit >> 30} GiB."
        )


def _separator(text: str, commas_separate: bool) -> str:
    sample = text[:200_000].splitlines()[:60]
    candidates = [","] * commas_separate + [";", "\t", "|"]
    dialect = clevercsv.Detector().detect("\n".join(sample) + "\n", delimiters=candidates)
    if dialect and dialect.delimiter:
        return dialect.delimiter
    # NumPy's savetxt separates by spaces, but so do the words in a single column of text.
    has_words = any(c.isalpha() and c not in "eE" for c in "".join(sample[1:]))
    return candidates[0] if has_words else " "


def _lines(text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=True
    )
    start, guarded = 1, "'" in text
    try:
        for cells in reader:
            yield Line(start, list(map(unguarded, cells)) if guarded else cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Row {start} has a quotation mark that is not closed or doubled ({error})."
        ) from error


def _worksheet(file: Path, name: str | None) -> list[Line]:
    with file.open("rb") as stream:
        sheets, filled = (
            openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets,
            {},
        )
        if name is not None and name not in [sheet.title for sheet in sheets]:
            raise unknown("sheet", name, [sheet.title for sheet in sheets])
        for sheet in sheets:
            if sheet.title == name or (name is None and sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # many writers state them wrongly
                lines = [Line(k, cells) for k, cells in enumerate(sheet.values, 1)]
                filled[sheet.title] = [line for line in lines if not line.is_blank()]
    tables = [title for title, lines in filled.items() if len(lines) > 1]
    # A sheet with a single column, beside a wider one, holds notes.
    tables = [t for t in tables if any(len(line.filled()) > 1 for line in filled[t][:50])] or tables
    if len(tables) > 1:
        raise InputError(
            f"It has the sheets {', '.join(map(repr, tables))}. Choose one with --sheet."
        )
    lines = filled[tables[0]] if tables else []
    width = max((len(line.cells) for line in lines), default=0)
    return [Line(line.number, [*line.cells, *[None] * (width - len(line.cells))]) for line in lines]


def _parquet(file: Path) -> pd.DataFrame:
    from pyarrow import parquet

    about = parquet.read_metadata(file)
    if about.num_rows * about.num_columns > MAX_PARQUET_CELLS:
        raise InputError(f"It has over {MAX_PARQUET_CELLS:,} cells, which is the limit.")
    table = pd.read_parquet(file).rename(columns=str)
    table = table.reset_index(drop=not any(table.index.names))
    return table.set_axis(range(1, len(table) + 1))


def as_table(rows: Array | pd.DataFrame) -> pd.DataFrame:
    """An array's columns are named as those of a file without a header."""
    if isinstance(rows, pd.DataFrame):
        return rows
    return pd.DataFrame(
        rows, range(1, len(rows) + 1), [f"column{k + 1}" for k in range(rows.shape[1])]
    )


def check_width(table: Any, known: Iterable[str]) -> None:
    """Columns that have no names match by place, so an extra one may have shifted the others."""
    unnamed = isinstance(table, pd.DataFrame) and all(re.fullmatch(r"column\d+", c) for c in table)
    if unnamed and (extra := [name for name in table if name not in set(known)]):
        raise InputError(
            f"The data has {table.shape[1]} columns without names, and training had no {extra[0]}."
            f" If the others are in their places, pass --ignore {','.join(extra[:5])}."
        )


def check_writable(path: PathLike, overwrite: bool) -> None:
    check_choice("file type", Path(path).suffix.lower(), _WRITTEN)
    if Path(path).exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
    if Path(path).suffix.lower() == ".xlsx" and zipfile.is_zipfile(path):
        with Path(path).open("rb") as stream:
            if len(openpyxl.load_workbook(stream, read_only=True).sheetnames) > 1:
                raise InputError(
                    f"{path} has several sheets, which would be lost. Choose another name."
                )


def write_file(path: PathLike, table: pd.DataFrame) -> None:
    kind = Path(path).suffix.lower()
    if kind in (".csv", ".tsv"):
        return write_csv(path, table)
    if kind == ".xlsx":
        return write_xlsx(path, table)
    if kind == ".npy" and table.to_numpy().dtype.hasobject:
        raise InputError(
            "An npy file holds only numbers. Write these rows as .csv, .xlsx or .parquet."
        )
    with replacing(path) as file:
        if kind == ".npy":
            np.save(file, table.to_numpy())
        else:  # a Parquet column has one type
            mixed = [c for c in table if pd.api.types.infer_dtype(table[c]).startswith("mixed")]
            table.astype(dict.fromkeys(mixed, "string")).to_parquet(file, index=False)
