"""Choosing the units for a column, from its cells in the training rows."""

import re
from itertools import pairwise
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from qbm.data.columns import Binned, Categorical, Column, Constant, Count, Real
from qbm.data.levels import says_yes_or_no, spelling, truth
from qbm.ising import Array
from qbm.support.errors import InputError

MAX_LEVELS = 100
N_BINS = 8
_BINS_OF_COUNTS = 16
_LEAST_NOISE = 0.02  # of a Gaussian unit, as a share of its column's spread
_LEAST_WHOLE_NOISE = 2.0  # or rounding would change the distribution that is scored
_MANY_ZEROS = 0.05
_GAIN_OF_A_LOGARITHM = 1.0  # in nats per cell
_IDENTIFIER_NAME = re.compile(
    r"(.*[\W_])?(id|uuid)|(?-i:.*[a-z]I[dD])|index|unnamed: \d+|", re.IGNORECASE
)


def learn_column(
    name: str, cells: pd.Series, numbers: str, n_bins: int, may_drop: bool, spins: bool
) -> Column:
    """`numbers` is what a numeric column becomes.

    "gaussian", "plain" (always Gaussian, for a classifier) and "bins" go with categorical units.
    "ordered", "probability" and "number" are those kinds, and go with binary ones.
    `spins` says that the table's two-valued columns are -1 and 1, and not 0 and 1.
    """
    with_kinds = numbers in ("gaussian", "plain", "bins")
    declared, cells = isinstance(cells.dtype, pd.CategoricalDtype), cells.dropna()
    if cells.empty:
        raise InputError(f"Column {name!r} is empty in every row. Leave it out (--ignore).")
    n_rows = len(cells)
    if declared and with_kinds and len(cells.cat.categories) <= MAX_LEVELS:
        cells = cells.cat.categories.to_series()  # a level is possible even if no row has it
    cells = cells.astype(object).infer_objects() if declared or cells.dtype == object else cells
    if cells.dtype == object and all(isinstance(cell, Number) for cell in cells):
        cells = cells.astype(float)  # Parquet's decimals
    numeric = pd.api.types.is_numeric_dtype(cells)
    if numeric and not np.isfinite(cells.to_numpy(float)).all():
        row = cells.index[np.argmin(np.isfinite(cells.to_numpy(float)))]
        raise InputError(f"Row {row}, column {name!r}: the value is inf.")
    levels = np.sort(cells.unique()).tolist() if numeric else sorted(map(str, cells.unique()))
    levels = levels if numeric else list({spelling(level): level for level in levels}.values())
    measured = numeric and not declared and not isinstance(levels[0], bool)
    # A classifier must take numbers that training did not have.
    bits = measured and set(levels) in ({0, 1}, {-1, 1}, *[{1}, {-1}] * spins)
    kept = measured and (numbers == "number" or (numbers == "plain" and not bits))
    if may_drop and not declared and _is_identifier(name, levels, n_rows, numeric):
        return Column(name, "identifier", [], [])
    if not kept and (levels == [-1] or (spins and bits)):
        levels = [-1, 1]
    if not kept and (pair := _two_values(levels, numbers == "probability")) is not None:
        return Column(name, "binary", pair, [])
    if measured:
        return _numeric(name, np.sort(cells.to_numpy()), numbers, n_bins)
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has {len(levels):,} different values, such as {levels[0]!r}, and a"
            f" category may have {MAX_LEVELS}. Leave it out (--ignore), or group its values."
        )
    if with_kinds and len(levels) == 1:
        return Constant(name, "constant", levels, [], {"n_rows": n_rows})
    if with_kinds:
        return Categorical(name, "levels", levels, [], {"n_rows": n_rows})
    return Column(name, "category", levels, [])


def _numeric(name: str, values: Array, numbers: str, n_bins: int) -> Column:
    """`values` are in order."""
    if numbers in ("probability", "number"):
        return Column(name, numbers, [], [])
    facts = {"n_rows": len(values), "range": [float(values[0]), float(values[-1])]}
    if numbers in ("ordered", "bins"):
        bins = _bins(values, n_bins)
        medians, cuts = _medians(bins), [float(a[-1] / 2 + b[0] / 2) for a, b in pairwise(bins)]
        cuts = [
            min(cut, float(np.nextafter(b[0], -np.inf)))
            for cut, b in zip(cuts, bins[1:], strict=True)
        ]
        if numbers == "bins":
            return Binned(name, "bins", medians, cuts, facts)
        return Column(
            name, "ordered", medians * (2 - bool(cuts)), cuts or [float(values[0])], facts
        )
    values = values.astype(float)
    if (largest := np.abs(values).max()) > 1e150:
        raise InputError(f"Column {name!r} has a number of the size {largest:.3g}. Rescale it.")
    whole, spread = largest < 2**53 and not (values % 1).any(), values.std()
    if numbers == "plain":  # a column that hardly varies must not drown the others when it does
        spread = max(spread, np.ptp(values) / 10) or max(largest, 1)
        return _real(name, values.mean(), spread, facts | {"floor": 0.3})
    if values[0] == values[-1] and not whole:
        return Binned(name, "bins", [float(values[0])], [], facts)
    near_zero = values[0] >= 0 and values.mean() < 2 * spread
    if whole and (
        near_zero or spread < 4 * _LEAST_WHOLE_NOISE or len(np.unique(values)) <= _BINS_OF_COUNTS
    ):
        return _count(name, values.astype(np.int64), facts)
    if whole:
        floor = max(_LEAST_NOISE, _LEAST_WHOLE_NOISE / spread)
        return _real(name, values.mean(), spread, facts | {"whole": True, "floor": floor})
    if zeros := bool((values == 0).sum() >= max(_MANY_ZEROS * len(values), 3)):
        values = values[values != 0]
    if values[0] > 0 and values[0] < values[-1]:
        warped = np.arcsinh(values / (knee := values[0] / 10))
        gain = np.log(values.std() / warped.std()) - np.log(values).mean()
        if gain > _GAIN_OF_A_LOGARITHM * (not zeros):
            return _real(
                name, warped.mean(), warped.std(), facts | {"zeros": zeros, "knee": float(knee)}
            )
    return _real(name, values.mean(), values.std() or spread, facts | {"zeros": zeros})


def _real(name: str, mean: float, spread: float, facts: dict[str, Any]) -> Column:
    usual = {"zeros": False, "whole": False, "knee": 0.0, "floor": _LEAST_NOISE}
    return Real(
        name, "real", [], [], usual | facts | {"mean": float(mean), "spread": float(spread)}
    )


def _count(name: str, values: Array, facts: dict[str, Any]) -> Column:
    bins = _bins(values, _BINS_OF_COUNTS)
    highs = [int(part[-1]) for part in bins]
    lows = [
        highs[k - 1] + 1 if k and part[0] < part[-1] else int(part[0])
        for k, part in enumerate(bins)
    ]
    tail = float(bins[-1].mean() - lows[-1])
    own = {"bins": [lows, highs], "tail": tail, "spread": float(values.std() or 1)}
    return Count(name, "count", _medians(bins), [], facts | own)


def _bins(values: Array, n_bins: int) -> list[Array]:
    """Up to `n_bins` of about equal counts. A common value takes one bin, and no more."""
    counts = np.unique(values, return_counts=True)[1]
    places = np.arange(len(counts))
    if len(counts) > n_bins:
        sizes = counts.astype(float)
        for _ in range(100):
            sizes = sizes.clip(max=sizes.sum() / n_bins)
        places = ((sizes.cumsum() - sizes / 2) / sizes.sum() * n_bins).astype(int)
    return np.split(values, counts.cumsum()[:-1][np.diff(places) > 0])


def _medians(bins: list[Array]) -> list[Any]:
    return [part[len(part) // 2].item() for part in bins]


def _two_values(levels: list[Any], grey: bool) -> list[Any] | None:
    """The values of 0 and of 1, if the column is binary."""
    if len(levels) <= MAX_LEVELS and says_yes_or_no(levels):
        spelled = {truth(level): level for level in levels}  # lower case sorts last, and wins
        absent = ("no", "yes") if isinstance(levels[0], str) else map(type(levels[0]), (0, 1))
        return [spelled.get(k, other) for k, other in enumerate(absent)]
    return levels if len(levels) == 2 and not grey else None


def identifiers(table: pd.DataFrame) -> list[str]:
    """The columns that only name the rows."""
    found = []
    for name, cells in table.items():
        numeric = pd.api.types.is_numeric_dtype(cells)
        if cells.dtype == "category" or (numeric and not _IDENTIFIER_NAME.fullmatch(str(name))):
            continue
        if _is_identifier(str(name), cells.dropna().unique().tolist(), cells.count(), numeric):
            found.append(name)
    return found


def _is_identifier(name: str, levels: list[Any], n_rows: int, numeric: bool) -> bool:
    """By its name; or text that never repeats, from which nothing could be learned."""
    if numeric and any(level % 1 for level in levels):
        return False
    if name == "sequence_id" and not numeric:  # FASTA's headers, which may repeat
        return True
    if _IDENTIFIER_NAME.fullmatch(name):
        return len(levels) == n_rows > 1 or len(levels) > MAX_LEVELS
    return not numeric and len(levels) == n_rows >= 10
