"""A column of cells, as people type them, as numbers or text."""

import re
import unicodedata
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from qbm.data.encoding import truth
from qbm.support.errors import InputError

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

    def __init__(self, name: str, cells: Any, lines: pd.Index, as_text: bool) -> None:
        self.name, self._lines = name, lines
        self._codes, distinct = pd.factorize(np.asarray(cells, object), use_na_sentinel=False)
        self._values = ["" if pd.isna(cell) else tidy(cell) for cell in distinct]
        self._counts = np.bincount(self._codes)
        self._readings = [readings(value) for value in self._values]
        numbers = np.array([bool(found) for found in self._readings])
        self._strangers = ~numbers & [not is_missing(value) for value in self._values]
        coded = any(isinstance(value, str) and _CODE.fullmatch(value) for value in self._values)
        self._numeric = self._counts[numbers].sum() > self._counts[self._strangers].sum()
        self._numeric &= not (as_text or coded)

    def decimal_marks(self) -> set[str]:
        """Those that some cell of a numeric column proves."""
        return {next(iter(found)) for found in self._readings if self._numeric and len(found) == 1}

    def typed(self, marks: set[str]) -> pd.Series:
        """`marks` are the decimal marks that the rest of the file suggests."""
        meanings = [
            truth(next(iter(r.values()), v))
            for v, r in zip(self._values, self._readings, strict=True)
        ]
        all_truths = all(
            m is not None or is_missing(v) for m, v in zip(meanings, self._values, strict=True)
        )
        if self._numeric and not (all_truths and self._strangers.any()):
            values: Any = self._numbers(self.decimal_marks() or marks)
        else:
            values = self._texts(meanings if all_truths else None)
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

    def _texts(self, meanings: list[int | None] | None) -> Any:
        """Yes and no take their commonest spelling, in whatever letter case they came."""
        texts = [str(value) for value in self._values]
        keys: list[Any] = meanings or [
            t.casefold() if len(t) > 1 and truth(t) is not None else t for t in texts
        ]
        spellings: dict[Any, Counter[str]] = {}
        for key, text, count in zip(keys, texts, self._counts, strict=True):
            spellings.setdefault(key, Counter())[text] += count
        return np.array(
            [
                None
                if key is None or text.casefold() in _MISSING
                else spellings[key].most_common(1)[0][0]
                for key, text in zip(keys, texts, strict=True)
            ],
            object,
        )

    def _error(self, k: int, cause: str) -> InputError:
        line = self._lines[np.argmax(self._codes == k)]
        return InputError(f"Row {line}, column {self.name!r}: {str(self._values[k])!r} {cause}.")
