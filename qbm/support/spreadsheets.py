"""Writing tables so that a spreadsheet shows text as text, and never runs it as a formula."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from qbm.support.errors import InputError
from qbm.support.files import PathLike, atomic_write

# Apostrophes are part of the pattern so that `unguarded` undoes `guarded` for every text.
# A negative number is no formula, nor is a lone sign, such as the gap in an alignment.
_FORMULA = re.compile(r"(?![-+]\Z|-[\d.,]+([eE][+-]?\d+)?\Z)'*[=+\-@\t\r]")


def guarded(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def to_csv(table: pd.DataFrame, separator: str = ",") -> str:
    safe = table.rename(columns=guarded)
    for k, dtype in enumerate(safe.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(k, safe.iloc[:, k].astype(object).map(guarded))
    return safe.to_csv(index=False, sep=separator, lineterminator="\n")


def write_csv(path: PathLike, table: pd.DataFrame) -> None:
    text = to_csv(table, "\t" if Path(path).suffix.lower() == ".tsv" else ",")
    with atomic_write(path) as file:
        # Excel reads UTF-8 as such only after a byte-order mark.
        file.write(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def write_xlsx(path: PathLike, table: pd.DataFrame) -> None:
    from openpyxl.utils.exceptions import IllegalCharacterError

    with atomic_write(path) as file, pd.ExcelWriter(file, engine="openpyxl") as writer:
        try:
            table.to_excel(writer, index=False)
        except (ValueError, IllegalCharacterError) as error:
            writer.book.create_sheet()  # closing a book without one would hide this error
            raise InputError(
                f"xlsx cannot hold these rows, so write CSV or Parquet: {error}"
            ) from error
        for row in writer.book.active.iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e"):  # openpyxl takes "=..." and "#N/A" at their word
                    cell.data_type = "s"
