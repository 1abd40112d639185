"""Tables that carry their rows' weights, such as dimod's sample sets and their saved forms."""

from collections.abc import Iterable
from typing import Any

import dimod
import numpy as np
import pandas as pd

from qbm.ising import Array
from qbm.support.errors import InputError, unknown

COUNTS = "num_occurrences"
WEIGHTS = "qbm:weight"  # what the column that --weights names is called once it is read
# What Ocean's samplers record beside the variables of a read.
_VECTORS = (
    COUNTS, "energy", "chain_break_fraction", "is_feasible", "is_satisfied", "num_steps",
    "num_restarts",
)  # fmt: skip


def sample_table(X: Any) -> Any:
    """A sample set, or its `to_serializable()`, as a DataFrame. Anything else stays as it is."""
    if type(X) is dict and X.get("type") == "SampleSet":  # a sparse matrix may subclass dict
        X = dimod.SampleSet.from_serializable(X)
    if not isinstance(X, dimod.SampleSet):
        return X
    names = [str(label) for label in X.variables]
    if taken := set(names) & set(_VECTORS):
        raise InputError(
            f"A variable is named {min(taken)!r}, as a field of a read is. Relabel it."
        )
    table = pd.DataFrame(X.record.sample, range(1, len(X) + 1), names)
    return table.assign(**{COUNTS: X.record.num_occurrences})


def weights_column(rows: Any) -> str | None:
    columns = rows.columns if isinstance(rows, pd.DataFrame) else ()
    return next((name for name in (WEIGHTS, COUNTS) if name in columns), None)


def weighted_by(table: pd.DataFrame, name: str | None) -> pd.DataFrame:
    """With the column `name`, if given, as its weights."""
    if name is None or (name == COUNTS and name in table):
        return table
    if name not in table:
        raise unknown("column", name, table.columns)
    return table.rename(columns={name: WEIGHTS})


def split_weights(X: Any, features: Iterable[str] = ()) -> tuple[Any, Array | None]:
    """The rows' own columns, and any weights. A model's `features` stay, whatever their names."""
    X = sample_table(X)
    name = weights_column(X)
    features = set(features)
    if name is None and isinstance(X, pd.DataFrame):
        _refuse_respelt([str(column) for column in X if column not in features])
    if name is None or name in features:
        return X, None
    fields = (WEIGHTS, *_VECTORS) if COUNTS in X else (WEIGHTS,)
    rows = X.drop(columns=[field for field in fields if field in X and field not in features])
    if COUNTS in X and "sample" in rows and rows["sample"].astype(str).str.startswith("{").any():
        raise InputError("Each read is in one cell. Save the table with sample_column=False.")
    return rows, _checked(X[name])


def _refuse_respelt(names: list[str]) -> None:
    """A sample set whose header was retyped would train on its counts as a column."""
    spelt = {name.lower().replace(" ", "_"): name for name in names}
    if COUNTS in spelt and "energy" in spelt:
        raise InputError(
            f"If this is a sample set, rename the columns {spelt[COUNTS]!r} and {spelt['energy']!r}"
            f" as dimod spells them: {COUNTS} and energy. Otherwise give them other names."
        )


def _checked(cells: pd.Series) -> Array:
    weights = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    bad = ~np.isfinite(weights) | (weights < 0)
    kind = "number"
    if cells.name == COUNTS:  # 7.901 is then a thousands mark misread
        bad, kind = bad | (weights != np.floor(weights)), "whole number"
    if bad.any():
        raise InputError(
            f"Row {cells.index[bad.argmax()]} has the count or weight"
            f" {str(cells.iloc[bad.argmax()])!r}. Each must be a {kind}, and at least 0."
        )
    if not weights.any():
        raise InputError("No row has a count or weight above 0.")
    return weights


def effective_size(weights: Array) -> int:
    """Kish's: the number of equal rows whose mean would be as precise."""
    return round(weights.sum() ** 2 / (weights @ weights))


def n_observations(weights: Array) -> int:
    """The rows' worth as evidence: whole weights count repeats, and others are shares."""
    return effective_size(weights) if (weights % 1).any() else round(weights.sum())
