"""Means over independent runs, with their uncertainty."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats


def summarise(table: pd.DataFrame, by: str | list[str], value: str) -> pd.DataFrame:
    """For each group, the `mean` of the column `value`, its `stderr`, and the number of rows `n`."""
    groups = table.groupby(by, sort=False, dropna=False)[value]
    return groups.agg(mean="mean", stderr="sem", n="count").reset_index()


def interval(values: Any) -> dict[str, float]:
    """The `mean` of independent values, and the `low` and `high` ends of its 95% t-interval."""
    values = np.asarray(values, float)
    mean, n = float(values.mean()), len(values)
    half = float(stats.t.ppf(0.975, n - 1) * values.std(ddof=1) / np.sqrt(n)) if n > 1 else np.nan
    return {"mean": mean, "low": mean - half, "high": mean + half}
