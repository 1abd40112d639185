"""Means over independent runs, with their uncertainty."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats


def summarise(table: pd.DataFrame, by: str | list[str], value: str) -> pd.DataFrame:
    """For each group, the `mean` of `value`, its `stderr`, and the number of rows `n`.

    Parameters
    ----------
    table
        A DataFrame with a row for each run.
    by
        The column or columns that make the groups.
    value
        The column to average.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"arm": ["a", "a", "b", "b"], "x": 1, "y": [1, 3, 2, 6]})
    >>> qbm.study.summarise(table, "arm", "y")["mean"].tolist()
    [2.0, 4.0]
    """
    groups = table.groupby(by, sort=False, dropna=False)[value]
    return groups.agg(mean="mean", stderr="sem", n="count").reset_index()


def interval(values: Any) -> dict[str, float]:
    """The `mean` of independent values, and the `low` and `high` ends of its 95% t-interval.

    Parameters
    ----------
    values : (runs,)
        One for each.

    Examples
    --------
    >>> qbm.study.interval([1, 2, 3])["mean"]
    2.0
    """
    values = np.asarray(values, float)
    mean, n = float(values.mean()), len(values)
    half = float(stats.t.ppf(0.975, n - 1) * values.std(ddof=1) / np.sqrt(n)) if n > 1 else np.nan
    return {"mean": mean, "low": mean - half, "high": mean + half}


def difference(first: Any, second: Any) -> dict[str, Any]:
    """The claim that `first` has the larger mean: the lead, Welch's 95% interval, and a verdict.

    Parameters
    ----------
    first, second : (runs,)
        Values from independent runs.

    Examples
    --------
    >>> qbm.study.difference([5, 6, 7], [1, 2, 3])["verdict"]
    'holds'
    """
    samples = [np.asarray(values, float) for values in (first, second)]
    lead, half = round(samples[0].mean() - samples[1].mean(), 12), np.nan
    if (sizes := np.array([len(values) for values in samples])).min() > 1:
        variances = np.array([values.var(ddof=1) for values in samples]) / sizes
        freedom = (
            variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum() if variances.any() else 1
        )
        half = stats.t.ppf(0.975, freedom) * np.sqrt(variances.sum())
    verdict = "holds" if lead > half else "reversed" if lead < -half else "no difference shown"
    return {"lead": lead, "low": lead - half, "high": lead + half, "verdict": verdict}
