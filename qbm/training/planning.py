"""What a run would ask of a QPU, worked out before anything is sent."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import pandas as pd

from qbm.samplers import Sampler
from qbm.support.errors import BudgetError, InputError
from qbm.support.state import State
from qbm.training.stages import Stage

Plans = Callable[[], pd.DataFrame]
_MARGIN = 0.9  # of the budget; the rest is for retries, and for calls that run over their estimate


def plan_stages(stage: Callable[[int, tuple[State, ...]], Stage], n_stages: int) -> pd.DataFrame:
    """A row for each stage and phase that uses a device. Calls and times are totals."""
    rows: list[dict[str, object]] = []
    states: tuple[State, ...] = ()
    for k in range(n_stages):
        built = stage(k, states)
        states = (*states, built.start())
        plans = built.plans(states[-1])
        n_updates = built.length(states[-1])
        for phase, plan in plans.items():
            row: dict[str, Any] = {
                "stage": k,
                "phase": phase,
                "updates": n_updates,
            } | plan._asdict()
            seconds = row.pop("seconds") * n_updates + plan.calibration_seconds
            wall_seconds = row.pop("wall_seconds") * n_updates + plan.calibration_seconds
            totals = {"qpu_seconds": seconds, "wall_seconds": wall_seconds}
            rows.append(row | {"calls": math.ceil(plan.calls * n_updates)} | totals)
    return pd.DataFrame(rows)


def updates_within(budget: float, plans: pd.DataFrame, n_updates: int) -> tuple[int, float]:
    """At most `n_updates` for those stages in `plans` that may be shortened, and the whole cost."""
    if plans.empty:
        return n_updates, 0.0
    flexible = plans[plans["updates"] == n_updates]
    per_update = (flexible["qpu_seconds"] - flexible["calibration_seconds"]).sum() / n_updates
    fixed = plans["qpu_seconds"].sum() - per_update * n_updates
    affordable = int((_MARGIN * budget - fixed) / per_update)
    if affordable < 1:
        raise InputError(
            f"The QPU budget of {budget:g} s allows no update: each takes {per_update:.3f} s, after"
            f" {fixed:.3f} s for calibration and pre-training."
        )
    n_updates = min(n_updates, affordable)
    return n_updates, fixed + per_update * n_updates


def affordable_updates(sampler: Sampler, make_plans: Plans, n_updates: int) -> int:
    cost = sampler.abilities.cost
    if not (cost and cost.budget):
        return n_updates
    n_updates, seconds = updates_within(cost.budget, make_plans(), n_updates)
    try:  # a fit on what others have left would be shorter, and not comparable with theirs
        cost.check(seconds)
    except BudgetError as error:
        error.add_note("To share a budget among several fits, set n_updates.")
        raise
    return n_updates


def warn_if_unaffordable(sampler: Sampler, make_plans: Plans) -> None:
    cost = sampler.abilities.cost
    if not (cost and cost.budget) or (plans := make_plans()).empty:
        return
    seconds = plans["qpu_seconds"].sum()
    try:
        cost.check(seconds)
    except BudgetError:
        warnings.warn(
            f"This fit needs about {seconds:.3g} s of QPU time, more than is left of the budget of"
            f" {cost.budget:g} s. It will stop before its end.",
            stacklevel=3,
        )
