"""A whole column of cells, as people type them, as numbers or text."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qbm.data.levels import MISSING, MISSING_NUMBER, Reading, says_yes_or_no, spelling
from qbm.ising import Array
from qbm.support.errors import InputError
from qbm.support.spreadsheets import unguarded

SPACES = " \t\n\xa0\u202f\ufeff\u200b"
_AMOUNT = r"S(M ?S)?((\d+P?\d*|P\d+)([eE][-+]?\d+)?|[1-9]\d?\d?(G\d\d\d)+(P\d*)?)( ?(M|%))?"
_SIGNS = {"S": "[-+\u2212]?", "M": "[$€£¥]", " ": "[ \xa0\u202f]"}
# For each decimal mark. Brackets are an accountant's minus, and an apostrophe guards a formula.
_NUMBER = {
    point: rf"^'?({_AMOUNT}|\({_AMOUNT}\))$".translate(
        str.maketrans(_SIGNS | {"P": f"[{point}]", "G": f"[{group}'\u2019 \xa0\u202f]"})
    )
    for point, group in (".,", ",.")
}
_CODE = r"^(0\d+|\d{16,})$"  # a number would lose its leading zeros, or its last digits


@lru_cache(2**12)
def tidy(cell: str | None) -> str:
    """Text without the differences that its author cannot see."""
    text = unicodedata.normalize("NFC", (cell or "").strip(SPACES))
    return unguarded(text.replace("\xa0", " ").replace("\u202f", " "))


@lru_cache(2**12)
def marks_of(cell: str) -> set[str]:
    """The decimal marks under which the cell is a number."""
    return {mark for mark, pattern in _NUMBER.items() if re.match(pattern, cell, re.ASCII)}


def marks_shown(rows: list[list[str]]) -> set[str]:
    cells = {cell for row in rows for cell in row if "." in cell or "," in cell}
    return {min(found) for cell in cells if len(found := marks_of(cell)) == 1}


def _matches(cells: Any, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def amounts(cells: Any, mark: str) -> Array:
    """NaN where a cell is no number under this decimal mark."""
    cells = cells.cast("string")
    cells = pc.if_else(_matches(cells, _NUMBER[mark]), cells, None)
    digits = pc.replace_substring_regex(cells, rf"^[^\d{mark}]+|[^\d{mark}eE+-]", "")
    sizes = np.asarray(pc.replace_substring(digits, ",", ".").cast("float64"))
    signs = np.where(_matches(cells, "^[^0-9]*[-\u2212(]"), -1, 1)
    return signs * sizes / np.where(_matches(cells, "%"), 100, 1)


def typed(cells: Any, name: str, rows: Array, reading: Reading, marks: set[str]) -> Any:
    """From an Arrow column, null where empty. `marks` are the decimal marks that the file shows."""
    if cells.type == "float64":
        return _narrowed(np.asarray(cells))
    if reading == "auto" and (numbers := _plain_numbers(cells, marks)) is not None:
        return _narrowed(numbers)
    encoded = cells.fill_null("").combine_chunks().dictionary_encode()
    codes, values = np.asarray(encoded.indices), encoded.dictionary
    if reading == "verbatim":
        return np.array([unguarded(text) or None for text in values.to_pylist()], object)[codes]
    values, counts = pc.utf8_trim(values, SPACES), np.bincount(codes)
    fits = {mark: _matches(values, pattern) for mark, pattern in _NUMBER.items()}
    absent = pc.is_in(pc.utf8_lower(values), pa.array(MISSING | MISSING_NUMBER))
    numeric = fits["."] | fits[","]
    words = ~numeric & ~np.asarray(absent)
    # An accountant's 0.35- is negative, but an age of 65- is not, so neither is guessed.
    trailing = _matches(values, "^[0-9.,]*[0-9] ?[-\u2212]$")
    is_text = counts @ (numeric | trailing) <= counts @ (words & ~trailing)
    if reading != "auto" or is_text or _matches(values, _CODE).any():
        return _texts(values.to_pylist(), counts, reading, bool(words.any()))[codes]

    def error(bad: Array, cause: str) -> InputError:
        row, text = rows[bad[codes].argmax()], values[bad.argmax()].as_py()
        return InputError(f"Row {row}, column {name!r}: {text!r} {cause}.")

    if trailing.any():
        remedy = "Put the sign first, or name the column with --categorical or --ignore"
        raise error(trailing, f"ends in a minus. {remedy}")
    if words.any():
        remedy = "Correct it, or name the column with --categorical or --ignore"
        raise error(words, f"is no number, but most of the column is numbers. {remedy}")
    proved = [mark for mark, other in (".,", ",.") if (fits[mark] & ~fits[other]).any()]
    found = np.array([amounts(values, mark) for mark in proved or marks or ".,"])
    low, high = np.fmin.reduce(found), np.fmax.reduce(found)
    if (unclear := low < high).any():
        either = " or ".join(f"{x:g}" for x in sorted(found[:, unclear.argmax()], key=abs))
        raise error(unclear, f"may be {either}. Give the decimal mark with --decimal")
    return _narrowed(low[codes])


def _plain_numbers(cells: Any, marks: set[str]) -> Array | None:
    """The quick case: no cell has more than digits, a sign, an exponent and the decimal mark."""
    if marks != {"."}:
        cells = pc.replace_substring(cells, ".", "?")
        cells = pc.replace_substring(cells, ",", "." if marks == {","} else "?")
    try:
        cells[:20].cast("float64")  # Arrow goes on to the end of a column that fails
        numbers = np.asarray(cells.cast("float64"))
    except pa.ArrowInvalid:
        return None
    may_be_codes = (
        not np.nansum(np.modf(numbers[:20])[0]) and pc.max(pc.binary_length(cells)).as_py() != 1
    )
    return None if may_be_codes and _matches(cells.unique(), _CODE).any() else numbers


def _narrowed(numbers: Array) -> Any:
    with np.errstate(invalid="ignore"):
        whole = numbers.astype(np.int64)
    if (exact := whole == numbers).all():
        return whole
    missing = np.isnan(numbers)
    return pd.arrays.IntegerArray(whole, missing) if (exact | missing).all() else numbers


def _texts(cells: list[str], counts: Array, reading: Reading, has_words: bool) -> Array:
    """Yes and no take their commonest spelling, in whatever letter case they came."""
    texts, missing = list(map(tidy, cells)), MISSING | MISSING_NUMBER
    present = [text for text in texts if text.casefold() not in missing]
    yes_or_no = bool(present) and says_yes_or_no(present)
    if (has_words or (reading != "auto" and not present)) and not yes_or_no:
        missing = {""} if reading == "names" else MISSING
    key, totals = str.casefold if yes_or_no else spelling, Counter[str]()
    for text, count in zip(texts, counts.tolist(), strict=True):
        totals[text] += count
    commonest = {key(text): text for text, _ in reversed(totals.most_common())}
    return np.array([None if t.casefold() in missing else commonest[key(t)] for t in texts], object)
