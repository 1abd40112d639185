"""What a fit says about itself."""

import warnings
from dataclasses import replace
from typing import Any

import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from qbm.ising import Estimate
from qbm.training.learner import Learner
from qbm.training.stages import BoltzmannStage, Stage
from qbm.training.trial import best_of

_LARGEST_MISS = 0.05


class Reports(Learner):
    _first_round: int
    _trial: list[dict[str, Any]]

    @property
    def history_(self) -> pd.DataFrame:
        """One row per report: stage, update, CPU seconds, validation score and diagnostics."""
        self._begun_states()
        return pd.DataFrame(list(self._run.progress.history))

    @property
    def statistics_(self) -> str:
        """What gave the statistics of training, and how many of an annealer's proposals served."""
        states = self._begun_states()
        sources = dict.fromkeys(str(state["source"]) for state in states if "source" in state)
        n_accepted, n_offered = (
            sum(int(state.get(f"samplers/model/shown/anneal_{name}", 0)) for state in states)
            for name in ("accepted", "proposals")
        )
        counts = f" ({n_accepted:,} of {n_offered:,} proposals from anneals accepted)"
        said = ("; ".join(sources) or "no training") + counts * bool(n_offered)
        if not self._trial:
            return said
        decay = best_of(self._trial)["weight_decay"]
        return f"{said}; a trial by qbm's kernels chose the weight decay {decay:.2g}"

    @property
    def trial_(self) -> pd.DataFrame:
        """The held-out score at each weight decay that was tried, if any were."""
        self._begun_states()
        return pd.DataFrame(self._trial, columns=["weight_decay", "score", "cpu_seconds", "chosen"])

    @property
    def n_updates_(self) -> int:
        """The length of the stage that `n_updates` sets, as it turned out."""
        lengths = [int(state.get("convergence/length", 0)) for state in self._run.progress.states]
        return max([self._first_round, *lengths])

    def _note_miss(self, last_stage: Stage) -> Estimate | None:
        """Hold the final model against the data, and put the result in the last report."""
        history = self._run.progress.history
        if not (history and isinstance(last_stage, BoltzmannStage)):
            return None
        if miss := last_stage.miss(self._run.progress.states[-1]):
            last = history[-1] | {"moment_miss": miss.value, "moment_miss_stderr": miss.stderr}
            self._run.progress = replace(self._run.progress, history=(*history[:-1], last))
        return miss

    def _warn_of(self, miss: Estimate, had_population: bool) -> None:
        if miss.value > _LARGEST_MISS + 3 * miss.stderr:
            advice = "" if had_population else " A population, as in 'sa', weighs modes better."
            warnings.warn(
                "The model misses the data's moments: the chance that a unit, or a coupled pair,"
                f" is on is off by up to {miss.value:.2f}. Its statistics came from"
                f" {self.statistics_}. Try more updates, or a lower learning_rate.{advice}",
                ConvergenceWarning,
                stacklevel=4,
            )
