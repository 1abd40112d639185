"""A table's columns as units, by a rule learned on the training rows, and back again."""

import re
import warnings
from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from qbm.data.levels import Levels, as_number, says_yes_or_no, spelling, truth
from qbm.ising import Array
from qbm.support.errors import InputError, unknown

MAX_LEVELS = 100
N_BINS = 8
_MOST_NEW_LEVELS = 0.5  # as a share of the rows
_IDENTIFIER_NAME = re.compile(
    r"(.*[\W_])?(id|index|key|uuid)|(?-i:.*[a-z]I[dD])|unnamed: \d+|", re.IGNORECASE
)


@dataclass(frozen=True)
class Column:
    """How one column becomes units.

    kind         units                                    `values`
    binary       one                                      those of 0 and of 1
    probability  one, equal to the value                  none
    number       one, which a classifier scales to [0, 1] none
    category     one per level; none on for a new level   the levels
    ordered      unit k is on above `cuts[k]`             each bin's median
    identifier   none                                     none
    """

    name: str
    kind: str
    values: list[Any]
    cuts: list[float]

    @property
    def width(self) -> int:
        widths = {"category": len(self.values), "ordered": len(self.cuts), "identifier": 0}
        return widths.get(self.kind, 1)

    @property
    def is_text(self) -> bool:
        return any(isinstance(value, str) for value in self.values)

    @property
    def unit_names(self) -> list[str]:
        if self.kind == "category":
            return [f"{self.name}={level}" for level in self.values]
        return [f"{self.name}>{cut}" for cut in self.cuts] or [self.name] * self.width

    def rule(self) -> str:
        shown = [f"{v:g}" if isinstance(v, float) else str(v) for v in self.values]
        if self.kind == "binary":
            return f"1 unit: {shown[0]} is 0, {shown[1]} is 1"
        if self.kind == "category":
            return f"{self.width} units, one each for " + ", ".join(shown)
        if self.kind == "ordered":
            return f"{self.width} units, on above " + ", ".join(f"{cut:.6g}" for cut in self.cuts)
        if self.kind == "number":
            return "1 unit: the number, scaled to [0, 1] by the training range"
        return "1 unit: the value is its probability" if self.width else "left out: an identifier"

    def encode(self, cells: pd.Series) -> Array:
        """(rows, width), with NaN where a cell is missing."""
        codes, distinct = pd.factorize(cells)
        units = np.full((len(distinct) + 1, self.width), np.nan)  # code -1: missing
        levels, new = Levels(self.values), []
        for k, value in enumerate(distinct):
            encoded = self._encode_value(value, levels)
            if encoded is None:
                new.append(k)
            units[k] = 0 if encoded is None else encoded
        # A rare level may fall among the test rows. Many new ones mean that this is another column.
        if new and (self.kind != "category" or np.isin(codes, new).mean() > _MOST_NEW_LEVELS):
            raise InputError(
                f"Row {cells.index[np.argmax(codes == new[0])]}, column {self.name!r}:"
                f" cannot encode {str(distinct[new[0]])!r}. The training rows gave the rule:"
                f" {self.rule()}. Correct the value, or train on rows that include it."
            )
        if new:
            warnings.warn(
                f"Column {self.name!r} has levels that no training row had, such as"
                f" {str(distinct[new[0]])!r}. None of its units is on for them.",
                stacklevel=2,
            )
        return units[codes]

    def _encode_value(self, value: Any, levels: Levels) -> Any:
        if self.kind in ("binary", "category"):
            k = levels.index(value)
            return k if k is None or self.kind == "binary" else np.arange(self.width) == k
        number = as_number(value, otherwise=np.nan)
        if not np.isfinite(number) or (self.kind == "probability" and not 0 <= number <= 1):
            return None
        return np.greater(number, self.cuts) if self.kind == "ordered" else number

    def decode(self, units: Array) -> Array:
        """The value that `units` (rows, width), which may be probabilities, stand for."""
        if self.kind in ("probability", "number"):
            return units[:, 0]
        chosen = units.argmax(axis=1) if self.kind == "category" else (units > 0.5).sum(axis=1)
        return pd.Series(self.values).to_numpy()[chosen]


def _learn_column(name: str, cells: pd.Series, numbers: str) -> Column:
    declared = isinstance(cells.dtype, pd.CategoricalDtype)
    cells = cells.astype(object).infer_objects() if declared or cells.dtype == object else cells
    if cells.dtype == object and all(isinstance(cell, Number) for cell in cells):
        cells = cells.astype(float)  # Parquet's decimals
    numeric = pd.api.types.is_numeric_dtype(cells)
    if numeric and not np.isfinite(cells.to_numpy(float)).all():
        row = cells.index[np.argmin(np.isfinite(cells.to_numpy(float)))]
        raise InputError(f"Row {row}, column {name!r}: the value is inf.")
    levels = sorted(cells.unique().tolist() if numeric else map(str, cells.unique()))
    levels = levels if numeric else list({spelling(level): level for level in levels}.values())
    kept = numbers == "number" and numeric and not declared and not isinstance(levels[0], bool)
    if not kept and (pair := _two_values(levels)) is not None:
        return Column(name, "binary", pair, [])
    if not declared and len(levels) > 2 and _is_identifier(name, levels, len(cells), numeric):
        return Column(name, "identifier", [], [])
    if numeric and not declared and numbers != "ordered":
        return Column(name, numbers, [], [])
    if numeric and not declared and len(levels) > 1:
        return _binned(name, cells)
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has {len(levels):,} different values, such as {levels[0]!r}, and a"
            f" category may have {MAX_LEVELS}. Leave it out (--ignore), or group its values."
        )
    if len(levels) == 1 and numeric:
        return Column(name, "ordered", [levels[0]] * 2, [float(levels[0])])
    return Column(name, "category", levels, [])


def _two_values(levels: list[Any]) -> list[Any] | None:
    """The values of 0 and of 1, if the column is binary."""
    if says_yes_or_no(levels):
        spelled = {truth(level): level for level in levels}  # lower case sorts last, and wins
        absent = ("no", "yes") if isinstance(levels[0], str) else map(type(levels[0]), (0, 1))
        return [spelled.get(k, other) for k, other in enumerate(absent)]
    if levels == [-1]:
        return [-1, 1]
    return levels if len(levels) == 2 and not all(map(_is_grey, levels)) else None


def _is_grey(level: Any) -> bool:
    return isinstance(level, float) and 0 <= level <= 1


def _is_identifier(name: str, levels: list[Any], n_rows: int, numeric: bool) -> bool:
    if len(levels) < n_rows or (numeric and any(level != int(level) for level in levels)):
        return False
    if _IDENTIFIER_NAME.fullmatch(name):
        return True
    # Measurements from so narrow a range would almost surely repeat a value.
    narrow = numeric and levels[-1] - levels[0] < n_rows * max(1.5, n_rows / 16)
    return n_rows >= 20 and narrow if numeric else n_rows >= 10


def _binned(name: str, cells: pd.Series) -> Column:
    """Up to N_BINS bins of about equal counts, cut half way between neighbouring values."""
    values = np.sort(cells.to_numpy())
    tops = levels = np.unique(values)
    if len(levels) > N_BINS:
        tops = np.quantile(values, np.arange(1, N_BINS) / N_BINS, method="lower")
    places = np.unique(np.minimum(np.searchsorted(levels, tops), len(levels) - 2))
    cuts = levels[places] / 2 + levels[places + 1] / 2
    bins = np.split(values, np.searchsorted(values, cuts, side="right"))
    return Column(name, "ordered", [part[len(part) // 2].item() for part in bins], cuts.tolist())


def check_complete(table: pd.DataFrame) -> None:
    for name, cells in table.items():
        if (missing := cells.isna().to_numpy()).any():
            raise InputError(
                f"Row {table.index[missing.argmax()]}, column {str(name)!r} is missing (NaN), one"
                f" of {table.isna().to_numpy().sum():,} missing cells. Drop such rows"
                " (--drop-missing), or fill them from a trained model (qbm impute)."
            )


def _typed_like(values: pd.Series, cells: pd.Series) -> pd.Series:
    """In the type of `cells`, unless that would lose a value."""
    try:
        typed = values.astype(cells.dtype) if cells.notna().any() else values.infer_objects()
    except (TypeError, ValueError):
        return values.infer_objects()
    return typed if typed.notna().all() else values.infer_objects()


def _with_text_names(table: pd.DataFrame) -> pd.DataFrame:
    table = table.rename(columns=str)
    if table.columns.has_duplicates:
        raise InputError(f"Two columns are named {table.columns[table.columns.duplicated()][0]!r}.")
    return table


@dataclass(frozen=True)
class Encoding:
    columns: list[Column]

    @classmethod
    def learn(cls, table: pd.DataFrame, keep_numbers: bool = False) -> "Encoding":
        """A generative model needs binary units, and bins numbers. A classifier keeps them."""
        table = _with_text_names(table)
        if table.empty:
            raise InputError(f"The table has {len(table)} rows and {table.shape[1]} columns.")
        check_complete(table)
        # A table of grey values means what the same array would mean.
        grey = all(
            pd.api.types.is_numeric_dtype(cells) and cells.min() >= 0 and cells.max() <= 1
            for _, cells in table.items()
        )
        numbers = (
            "probability" if grey and not keep_numbers else "number" if keep_numbers else "ordered"
        )
        encoding = cls([_learn_column(str(name), cells, numbers) for name, cells in table.items()])
        if not encoding.used:
            raise InputError("Every column looks like an identifier, so there is nothing to learn.")
        return encoding

    @classmethod
    def from_settings(cls, settings: list[dict[str, Any]]) -> "Encoding":
        return cls([Column(**column) for column in settings])

    def to_settings(self) -> list[dict[str, Any]]:
        return [asdict(column) for column in self.columns]

    @property
    def used(self) -> list[tuple[Column, slice]]:
        """The columns that have units, each with the place of its units."""
        bounds = pairwise(accumulate((column.width for column in self.columns), initial=0))
        return [(c, slice(*b)) for c, b in zip(self.columns, bounds, strict=True) if c.width]

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    def __str__(self) -> str:
        return "\n".join(f"{column.name}: {column.rule()}" for column in self.columns)

    def encode(self, table: pd.DataFrame, allow_missing: bool = False) -> Array:
        """Units (rows, width). Columns are matched by name, and any others are passed over."""
        table, used = _with_text_names(table), self.used
        for column, _ in used:
            if column.name not in table:
                nearest = unknown("column", column.name, table.columns)
                raise InputError(
                    f"The data lacks a column that the model was trained on. {nearest}"
                )
        if not allow_missing:
            check_complete(table[[column.name for column, _ in used]])
        grey = allow_missing or any(column.kind in ("probability", "number") for column, _ in used)
        units = np.empty((len(table), self.width), float if grey else np.uint8)
        for column, place in used:
            units[:, place] = column.encode(table[column.name])
        return units

    def choose_levels(self, units: Array, log_odds: Array, rng: np.random.Generator) -> Array:
        """Drawn `units` (rows, width), in which the largest of each category's marks its level.

        A draw may switch on no level of a category, or two. Adding Gumbel noise to the levels'
        log odds and taking the largest draws from the same state, given that just one is on.
        """
        scores = units.astype(float)
        for column, place in self.used:
            if column.kind == "category":
                redraw = units[:, place].sum(axis=1) != 1
                noise = rng.gumbel(size=(redraw.sum(), column.width))
                scores[redraw, place] = log_odds[redraw, place] + noise
        return scores

    def decode(self, units: Array) -> pd.DataFrame:
        return pd.DataFrame({c.name: c.decode(units[:, place]) for c, place in self.used})

    def fill(self, table: pd.DataFrame, units: Array) -> pd.DataFrame:
        """`table` with its missing cells decoded from `units`. Other cells stay as they are."""
        filled, names = table.copy(), {str(name): name for name in table.columns}
        for column, place in self.used:
            cells = table[names[column.name]]
            if cells.isna().any():
                values = cells.astype(object).where(cells.notna(), column.decode(units[:, place]))
                filled[names[column.name]] = _typed_like(values, cells)
        return filled
