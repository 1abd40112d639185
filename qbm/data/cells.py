"""A column of cells, as people type them, as numbers or text."""

import re
import unicodedata
from collections import Counter
from typing import Any, Literal

import numpy as np
import pandas as pd

from qbm.data.levels import says_yes_or_no, spelling
from qbm.support.errors import InputError

# How a column is read: as numbers if it can be; as text, in which NA and the like are missing; as
# names, among which NA may be one; or not at all.
Reading = Literal["auto", "text", "names", "verbatim"]
_MISSING = {"", "na", "n/a", "nan", "null", "#n/a", "<na>"}
_MISSING_NUMBER = {"?", "-", ".", "none", "\N{EN DASH}", "\N{EM DASH}"}
_DECORATION = re.compile(r"^([+-]?)[$€£¥']\s?|\s?[$€£¥%]$")
_NUMBER = {
    point: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group}' ]\d{{3}})+)"
        rf"([{point}]\d*)?|[{point}]\d+)([eE][+-]?\d+)?",
        re.ASCII,
    )
    for point, group in (".,", ",.")
}
# Codes, whose leading zeros or last digits a number would lose.
_CODE = re.compile(r"0\d+|\d{16,}")


def tidy(cell: Any) -> Any:
    """Text without the differences that its author cannot see."""
    if not isinstance(cell, str):
        return "" if cell is None else cell
    return unicodedata.normalize(
        "NFC", re.sub("[\xa0\u202f]", " ", cell).strip(" \t\r\n\ufeff\u200b")
    )


def is_missing(cell: Any) -> bool:
    return isinstance(cell, str) and cell.casefold() in _MISSING | _MISSING_NUMBER


def readings(cell: Any) -> dict[str, float]:
    """The cell as a number, for each decimal mark under which it is one."""
    if not isinstance(cell, str):
        return dict.fromkeys(".,", cell) if type(cell) in (int, float) else {}
    text, found = _DECORATION.sub(r"\1", cell.replace("\N{MINUS SIGN}", "-")), {}
    text = re.sub(r"^\((.*)\)$", r"-\1", text)  # an accountant's negative
    for point, pattern in _NUMBER.items():
        if pattern.fullmatch(text):
            digits = re.sub(rf"[^\d{point}eE+-]", "", text).replace(",", ".")
            found[point] = float(digits) / (100 if cell.endswith("%") else 1)
    return found


class Cells:
    """One column, parsed once for each distinct cell. `lines` are its rows' places in the file."""

    def __init__(self, name: str, cells: Any, lines: pd.Index, reading: Reading) -> None:
        self.name, self._lines, self._reading, self._cells = name, lines, reading, cells
        self._codes, distinct = pd.factorize(np.asarray(cells, object), use_na_sentinel=False)
        self._values = ["" if pd.isna(cell) else tidy(cell) for cell in distinct]
        self._counts = np.bincount(self._codes)
        self._readings = [readings(value) for value in self._values]
        numbers = np.array([bool(found) for found in self._readings])
        self._strangers = ~numbers & [not is_missing(value) for value in self._values]
        coded = any(isinstance(value, str) and _CODE.fullmatch(value) for value in self._values)
        self._numeric = self._counts[numbers].sum() > self._counts[self._strangers].sum()
        self._numeric &= reading == "auto" and not coded

    def decimal_marks(self) -> set[str]:
        """Those that some cell of a numeric column proves."""
        return {next(iter(found)) for found in self._readings if self._numeric and len(found) == 1}

    def typed(self, marks: set[str]) -> pd.Series:
        """`marks` are the decimal marks that the rest of the file suggests."""
        if self._reading == "verbatim":
            return pd.Series(self._cells, self._lines, object, self.name).mask(lambda s: s == "")
        values = self._numbers(self.decimal_marks() or marks) if self._numeric else self._texts()
        return pd.Series(values[self._codes], self._lines, name=self.name).infer_objects()

    def _numbers(self, marks: set[str]) -> Any:
        if self._strangers.any():
            raise self._error(
                int(self._strangers.argmax()), "is no number, but most of the column is numbers."
                " Correct it, or name the column with --categorical or --ignore",
            )  # fmt: skip
        numbers = np.full(len(self._values), np.nan)
        for k, found in enumerate(self._readings):
            options = set(found.values())
            if len(options) > 1:
                options = {found[mark] for mark in marks or found}
            if len(options) > 1:
                low, high = sorted(options, key=abs)
                raise self._error(
                    k, f"may be {low:g} or {high:g}. Give the decimal mark with --decimal"
                )
            numbers[k] = options.pop() if options else np.nan
        whole = (numbers == numbers.round()) & (np.abs(numbers) < 2**53)
        if whole.all():
            return numbers.astype(np.int64)
        return pd.array(numbers, "Int64") if (whole | np.isnan(numbers)).all() else numbers

    def _texts(self) -> Any:
        """Yes and no take their commonest spelling, in whatever letter case they came."""
        texts = [str(value) for value in self._values]
        present = [text for text in texts if not is_missing(text)]
        yes_or_no = bool(present) and says_yes_or_no(present)
        missing = {""} if self._reading == "names" else _MISSING
        if yes_or_no or not self._strangers.any():
            missing = _MISSING | _MISSING_NUMBER
        keys = [text.casefold() if yes_or_no else spelling(text) for text in texts]
        spellings: dict[str, Counter[str]] = {}
        for key, text, count in zip(keys, texts, self._counts, strict=True):
            spellings.setdefault(key, Counter())[text] += count
        commonest = [spellings[key].most_common(1)[0][0] for key in keys]
        return np.array([None if t.casefold() in missing else t for t in commonest], object)

    def _error(self, k: int, cause: str) -> InputError:
        line = self._lines[np.argmax(self._codes == k)]
        return InputError(f"Row {line}, column {self.name!r}: {str(self._values[k])!r} {cause}.")
