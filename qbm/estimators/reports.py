"""What a fit says about itself."""

import warnings
from dataclasses import replace
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from qbm.ising import Estimate
from qbm.support.state import State
from qbm.training.run import Run
from qbm.training.stages import BoltzmannStage, Stage
from qbm.training.trial import best_of

_LARGEST_ERROR = 0.05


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


def final_check(run: Run, last_stage: Stage) -> Estimate | None:
    """Hold the final model against the data, and put the result in the last report."""
    history = run.progress.history
    if not (history and isinstance(last_stage, BoltzmannStage)):
        return None
    if error := last_stage.moment_error(run.progress.states[-1]):
        last = history[-1] | {"moment_miss": error.value, "moment_miss_stderr": error.stderr}
        run.progress = replace(run.progress, history=(*history[:-1], last))
    return error


def warn_of(error: Estimate, source: str, had_population: bool) -> None:
    if error.value > _LARGEST_ERROR + 3 * error.stderr:
        advice = "" if had_population else " A population, as in 'sa', weighs modes better."
        warnings.warn(
            "The model misses the data's moments: the probability that a unit, or a coupled pair,"
            f" is on is off by up to {error.value:.2f}. Its statistics came from {source}. Try more"
            f" updates, or a lower learning_rate.{advice}",
            ConvergenceWarning,
            stacklevel=4,
        )
