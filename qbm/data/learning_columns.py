"""Choosing the units for a column, from its cells in the training rows."""

import re
from itertools import pairwise
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from qbm.data.columns import Binned, Categorical, Column, Constant, Count, Real
from qbm.data.levels import says_yes_or_no, spelling, truth
from qbm.data.tails import Warp, warp_for, without_sentinel, without_wild
from qbm.data.tally import Tally
from qbm.data.weights import n_observations
from qbm.ising import Array
from qbm.support.errors import InputError

MAX_LEVELS = 100
N_BINS = 8
_BINS_OF_COUNTS = 16
_LEAST_NOISE = 0.02  # of a Gaussian unit, as a share of its column's spread
_LEAST_INPUT_NOISE = 0.3  # the same in a classifier
_LEAST_WHOLE_NOISE = 2.0  # or rounding would change the distribution that is scored
_MANY_ZEROS = 0.05
_PAST_THE_RANGE = 0.5  # spreads, to the fence at which further numbers stop
_IDENTIFIER_NAME = re.compile(
    r"(.*[\W_])?(id|uuid)|(?-i:.*[a-z]I[dD])|index|unnamed: \d+|", re.IGNORECASE
)


def learn_column(
    name: str, cells: pd.Series, weights: Array, numbers: str, n_bins: int, may_drop: bool,
    spins: bool,
) -> Column:  # fmt: skip
    """`numbers` is what a numeric column becomes.

    "gaussian", "plain" (always Gaussian, for a classifier) and "bins" go with categorical units.
    "ordered", "probability" and "number" are those kinds, and go with binary ones.
    `spins` says that the table's two-valued columns are -1 and 1, and not 0 and 1.
    """
    with_kinds = numbers in ("gaussian", "plain", "bins")
    weights = weights[cells.notna().to_numpy()]
    declared, cells = isinstance(cells.dtype, pd.CategoricalDtype), cells.dropna()
    if cells.empty:
        raise InputError(f"Column {name!r} is empty in every row. Leave it out (--ignore).")
    n_cells, n_rows = len(cells), n_observations(weights)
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
    if may_drop and not declared and _is_identifier(name, levels, n_cells, numeric, n_rows):
        return Column(name, "identifier", [], [])
    if not kept and (levels == [-1] or (spins and bits)):
        levels = [-1, 1]
    if not kept and (pair := _two_values(levels, numbers == "probability")) is not None:
        return Column(name, "binary", pair, [])
    if measured:
        tally = Tally.of(cells.to_numpy(), weights * (n_rows / weights.sum()))
        return _numeric(name, tally, numbers, n_bins)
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


def _numeric(name: str, tally: Tally, numbers: str, n_bins: int) -> Column:
    if numbers in ("probability", "number"):
        return Column(name, numbers, [], [])
    ends = tally.values[[0, -1]].astype(float)
    facts: dict[str, Any] = {"n_rows": round(tally.counts.sum()), "range": ends.tolist()}
    if (largest := np.abs(ends).max()) > 1e150 and numbers not in ("ordered", "bins"):
        raise InputError(f"Column {name!r} has a number of the size {largest:.3g}. Rescale it.")
    if numbers in ("ordered", "bins"):
        return _binned(name, tally.bins(n_bins), numbers, facts)
    every = Tally(tally.values.astype(float), tally.counts)
    usual = without_wild(every)
    has_wild, values = len(usual.values) < len(every.values), usual.values
    if numbers == "plain":
        return _for_a_classifier(name, without_sentinel(usual), facts)
    whole = largest < 2**53 and not (values % 1).any()
    if len(values) == 1 and not whole:
        return _binned(name, [usual], "bins", facts)
    near_zero = values[0] >= 0 and usual.mean < 2 * usual.spread
    is_coarse = usual.spread < 4 * _LEAST_WHOLE_NOISE or len(values) <= _BINS_OF_COUNTS
    if whole and (near_zero or is_coarse):
        return _count(name, Tally(values.astype(np.int64), usual.counts), facts)
    if whole:
        floor = max(_LEAST_NOISE, _LEAST_WHOLE_NOISE / usual.spread)
        return _real(name, usual, Warp(), has_wild, facts | {"whole": True, "floor": floor})
    zeros = bool(usual.counts[values == 0].sum() >= max(_MANY_ZEROS * usual.counts.sum(), 3))
    others = usual.only(values != 0) if zeros else usual
    own = {"zeros": zeros} | ({} if others.spread else {"spread": usual.spread})
    return _real(name, others, warp_for(others, _LEAST_NOISE, zeros), has_wild, facts | own)


def _for_a_classifier(name: str, tally: Tally, facts: dict[str, Any]) -> Column:
    """Any number may come later, and a column that hardly varies must not then drown the others."""
    warp = warp_for(tally, _LEAST_INPUT_NOISE)
    warped = warp.of(tally)
    spread = max(warped.spread, np.ptp(warped.values) / 10) or max(abs(tally.mean), 1)
    return _real(
        name, tally, warp, True, facts | {"floor": _LEAST_INPUT_NOISE, "spread": float(spread)}
    )


def _real(name: str, tally: Tally, warp: Warp, is_fenced: bool, facts: dict[str, Any]) -> Column:
    warped = warp.of(tally)
    usual = {"zeros": False, "whole": False, "floor": _LEAST_NOISE, "spread": warped.spread}
    facts = usual | facts | warp._asdict() | {"mean": warped.mean}
    if is_fenced:
        ends = (warped.values[[0, -1]] - facts["mean"]) / facts["spread"]
        facts["fence"] = (ends + _PAST_THE_RANGE * np.array([-1, 1])).tolist()
    return Real(name, "real", [], [], facts)


def _binned(name: str, bins: list[Tally], kind: str, facts: dict[str, Any]) -> Column:
    medians, gaps = (
        [b.median for b in bins],
        [(a.values[-1], b.values[0]) for a, b in pairwise(bins)],
    )
    cuts = [float(min(a / 2 + b / 2, np.nextafter(b, -np.inf))) for a, b in gaps]
    facts = facts | {"means": [part.mean for part in bins]}
    if kind == "bins":
        return Binned(name, kind, medians, cuts, facts)
    if not cuts:  # a constant keeps its one unit
        medians, cuts, facts = 2 * medians, [float(medians[0])], facts | {"means": 2 * medians}
    return Column(name, kind, medians, cuts, facts)


def _count(name: str, tally: Tally, facts: dict[str, Any]) -> Column:
    bins = tally.bins(_BINS_OF_COUNTS)
    highs = [int(part.values[-1]) for part in bins]
    lows = [
        highs[k - 1] + 1 if k and len(part.values) > 1 else int(part.values[0])
        for k, part in enumerate(bins)
    ]
    tail = bins[-1].average(bins[-1].values - lows[-1])
    own = {"bins": [lows, highs], "tail": tail, "spread": tally.spread or 1.0}
    own["means"] = [part.mean for part in bins]
    return Count(name, "count", [part.median for part in bins], [], facts | own)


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


def _is_identifier(
    name: str, levels: list[Any], n_rows: int, numeric: bool, n_counted: int = 0
) -> bool:
    """By its name; or text that never repeats, from which nothing could be learned.

    Weights by which the rows count as more than they are make a text repeat.
    """
    if numeric and any(level % 1 for level in levels):
        return False
    if name == "sequence_id" and not numeric:  # FASTA's headers, which may repeat
        return True
    if _IDENTIFIER_NAME.fullmatch(name):
        return len(levels) == n_rows > 1 or len(levels) > MAX_LEVELS
    repeats = n_counted > n_rows and n_rows <= MAX_LEVELS
    return not numeric and not repeats and len(levels) == n_rows >= 10
