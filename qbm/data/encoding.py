"""A table's columns as units, by a rule learned on the training rows, and back again."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate, count, pairwise
from typing import Any

import numpy as np
import pandas as pd

from qbm.data.columns import Categorical, Column, Real, restored_column
from qbm.data.learning_columns import MAX_LEVELS, N_BINS, learn_column
from qbm.ising import Array
from qbm.ising.kinds import BINARY, GAUSSIAN, Kinds
from qbm.support.errors import InputError, check_choice, check_count, unknown

NUMBERS = ("auto", "gaussian", "bins", "codes")
_MANY_ROWS = 10**6  # so that a level which a given machine lacks is scored as very rare


def _typed_like(values: pd.Series, cells: pd.Series) -> pd.Series:
    """In the type of `cells`, unless that would lose a value."""
    try:
        typed = values.astype(cells.dtype) if cells.notna().any() else values.infer_objects()
    except (TypeError, ValueError):
        return values.infer_objects()
    kept = typed.notna().all() and (typed.dtype.kind not in "iu" or (typed == values).all())
    return typed if kept else values.infer_objects()


def _with_text_names(table: pd.DataFrame) -> pd.DataFrame:
    table = table.rename(columns=str)
    if table.columns.has_duplicates:
        raise InputError(f"Two columns are named {table.columns[table.columns.duplicated()][0]!r}.")
    return table


def _holds_only_bits(table: pd.DataFrame) -> bool:
    """Or spins. A constant column is then one of them, and no measurement that may yet vary."""
    values = (set(cells.dropna().unique()) for _, cells in table.select_dtypes("number").items())
    return all(found <= {0, 1} or found <= {-1, 1} for found in values)


def _holds_spins(table: pd.DataFrame) -> bool:
    """Whether some column has only -1, or -1 and 1, and none has only 0 and 1."""
    numbers = table.select_dtypes("number")
    found = False
    for _, cells in numbers.items():
        values = cells.to_numpy(float, na_value=1.0)
        if (low := values.min()) in (0, -1) and ((values == low) | (values == 1)).all():
            if low == 0:
                return False
            found = True
    return found


@dataclass(frozen=True)
class Encoding:
    columns: list[Column]

    @classmethod
    def learn(
        cls, table: pd.DataFrame, classifier: bool = False, numbers: str = "auto",
        n_bins: int = N_BINS, may_drop: bool = True, weights: Array | None = None,
    ) -> "Encoding":  # fmt: skip
        """`numbers` and `n_bins` are an estimator's. Identifiers are left out if it `may_drop`."""
        check_choice("numbers", numbers, NUMBERS)
        check_count("n_bins", n_bins, low=2, high=MAX_LEVELS)
        table = _with_text_names(table)
        if table.empty:
            raise InputError(f"The table has {len(table)} rows and {table.shape[1]} columns.")
        if numbers == "codes":  # a table of grey values then means what the same array would mean
            grey = all(
                pd.api.types.is_numeric_dtype(cells) and cells.min() >= 0 and cells.max() <= 1
                for _, cells in table.items()
            )
            numbers = "number" if classifier else "probability" if grey else "ordered"
        elif numbers != "bins":
            numbers = "plain" if classifier and not _holds_only_bits(table) else "gaussian"
        spins, weights = _holds_spins(table), np.ones(len(table)) if weights is None else weights
        may_drop &= table.shape[1] > 1 or not np.ptp(weights)  # else it is a table of shares
        encoding = cls(
            [
                learn_column(str(name), cells, weights, numbers, n_bins, may_drop, spins)
                for name, cells in table.items()
            ]
        )
        if not encoding.width:
            raise InputError(
                "Every column is an identifier or one word, so there is nothing to learn."
            )
        return encoding

    @classmethod
    def of_units(cls, kinds: Kinds, floors: Array) -> "Encoding":
        """Numbered columns that hold a bit, a level's index or a Gaussian unit's own value."""
        floor, columns = iter(floors.tolist()), list[Column]()
        for name, kind in zip(map(str, count()), kinds.columns, strict=False):
            if kind is BINARY:
                columns.append(Column(name, "binary", [0, 1], []))
            elif kind is GAUSSIAN:
                facts = {"mean": 0.0, "spread": 1.0, "knee": 0.0, "zeros": False, "whole": False}
                columns.append(
                    Real(name, "real", [], [], facts | {"shift": 0.0, "floor": next(floor)})
                )
            else:
                levels = list(range(kind.n_units))
                columns.append(Categorical(name, "levels", levels, [], {"n_rows": _MANY_ROWS}))
        return cls(columns)

    @classmethod
    def from_settings(cls, settings: list[dict[str, Any]]) -> "Encoding":
        return cls([restored_column(column) for column in settings])

    def to_settings(self) -> list[dict[str, Any]]:
        return [asdict(column) for column in self.columns]

    @property
    def used(self) -> list[tuple[Column, slice]]:
        """All columns but identifiers, each with the place of its units."""
        bounds = pairwise(accumulate((column.width for column in self.columns), initial=0))
        pairs = zip(self.columns, bounds, strict=True)
        return [(column, slice(*b)) for column, b in pairs if column.kind != "identifier"]

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @cached_property
    def kinds(self) -> Kinds | None:
        """`None` if all units are binary."""
        units = [kind for column in self.columns for kind in column.units]
        return Kinds.of(units) if set(units) != {BINARY} else None

    @property
    def floors(self) -> Array:
        """The least noise of each Gaussian unit."""
        return np.array([c.facts["floor"] for c in self.columns if isinstance(c, Real)], float)

    @property
    def has_idle_states(self) -> bool:
        """Whether some states of the units stand for no row, and so waste probability."""
        return any(
            c.kind == "category" or (c.kind == "ordered" and c.width > 1) for c in self.columns
        )

    def __str__(self) -> str:
        return "\n".join(f"{column.name}: {column.rule()}" for column in self.columns)

    def encode(self, table: pd.DataFrame) -> Array:
        """Units (rows, width), NaN where a cell is missing. Columns are matched by name."""
        return self.encode_with_terms(table)[0]

    def encode_with_terms(self, table: pd.DataFrame) -> tuple[Array, Array]:
        """Also what ln P(row) adds to that of its units, in the table's own measures."""
        table, used = _with_text_names(table), self.used
        for column, _ in used:
            if column.name not in table:
                nearest = unknown("column", column.name, table.columns)
                raise InputError(
                    f"The data lacks a column that the model was trained on. {nearest}"
                )
        units, log_terms = np.empty((len(table), self.width), np.uint8), np.zeros(len(table))
        for column, place in used:
            values, terms = column.encode(table[column.name])
            if units.dtype == np.uint8 and not ((values == 0) | (values == 1)).all():
                units = units.astype(float)
            units[:, place], log_terms = values, log_terms + terms
        return units, log_terms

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

    def decode(self, units: Array, rng: np.random.Generator | None = None) -> pd.DataFrame:
        """With `rng`, the units are draws, and so are the values within their bins."""
        return pd.DataFrame({c.name: c.decode(units[:, place], rng) for c, place in self.used})

    def fill(self, table: pd.DataFrame, values: Callable[[Column, slice], Array]) -> pd.DataFrame:
        """`table` with its missing cells from `values(column, place)`. Others stay as they are."""
        filled, names = table.copy(), {str(name): name for name in table.columns}
        for column, place in self.used:
            cells = table[names[column.name]]
            if cells.isna().any():
                merged = cells.astype(object).where(cells.notna(), values(column, place))
                filled[names[column.name]] = _typed_like(merged, cells)
        return filled
