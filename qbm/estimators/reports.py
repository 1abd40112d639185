"""What a fit says about itself."""

import warnings
from dataclasses import replace
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from qbm.support.state import State
from qbm.training.final_check import RIGHT, WRONG, Check
from qbm.training.run import Run
from qbm.training.stages import BoltzmannStage, Stage
from qbm.training.trial import best_of


def statistics(states: tuple[State, ...], trial: list[dict[str, Any]]) -> str:
    sources = dict.fromkeys(str(state["source"]) for state in states if "source" in state)
    n_accepted, n_offered = (
        sum(int(state.get(f"samplers/model/shown/anneal_{name}", 0)) for state in states)
        for name in ("accepted", "proposals")
    )
    counts = f" ({n_accepted:,} of {n_offered:,} proposals from anneals accepted)"
    said = ("; ".join(sources) or "no training") + counts * bool(n_offered)
    if not trial:
        return said
    decay = best_of(trial)["weight_decay"]
    return f"{said}; a trial by qbm's kernels chose the weight decay {decay:.2g}"


def checked_fit(run: Run, last_stage: Stage) -> Check | None:
    """Hold the final model against the data, and put the result in the last report."""
    history = run.progress.history
    if not (history and isinstance(last_stage, BoltzmannStage)):
        return None
    if check := last_stage.check(run.progress.states[-1]):
        last = history[-1] | {"final_check": check.outcome, "moment_miss": check.error.value}
        last["moment_miss_stderr"] = check.error.stderr
        run.progress = replace(run.progress, history=(*history[:-1], last))
    return check


def warn_of(check: Check, source: str, had_population: bool) -> None:
    miss = check.error.value
    size = f"the probability that a unit, or a coupled pair, is on is off by up to {miss:.2f}"
    if check.outcome == WRONG:
        advice = "" if had_population else " A population, as in 'sa', weighs modes better."
        message = (
            f"The model misses the data's moments: {size}. Its statistics came from {source}. Try"
            f" more updates, or a lower learning_rate.{advice}"
        )
    else:
        message = (
            f"The final check could not tell whether the model has the data's moments: {size}, with"
            f" an error of {check.error.stderr:.2f}. Do not rely on the shares of its modes."
        )
    if check.outcome != RIGHT:
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
