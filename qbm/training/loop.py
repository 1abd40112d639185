"""Running stages in order, with a history, early stopping and checkpoints."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from qbm.support.progress import progress_bar
from qbm.support.signals import interruptible, raise_if_signalled
from qbm.support.state import State
from qbm.training.stages import Stage

Record = dict[str, Any]
SECONDS_BETWEEN_CHECKPOINTS = 10.0


@dataclass(frozen=True)
class Progress:
    """A run between two updates. It is replaced whole, so an interruption never finds half of one.

    `states` has one entry per stage begun, and `step` counts the last one's updates. `best` is
    the state with the best validation score, kept only for early stopping.
    """

    states: tuple[State, ...] = ()
    step: int = 0
    finished: bool = False
    cpu_seconds: float = 0.0
    history: tuple[Record, ...] = ()
    best: State = field(default_factory=dict)

    def with_state(self, state: State, **changes: Any) -> "Progress":
        return replace(self, states=(*self.states[:-1], state), **changes)


@dataclass
class Loop:
    """Trains `progress` on to the end of the last stage.

    Attributes
    ----------
    stage
        Builds stage k from the states of those before it.
    report
        Called `n_reports` times per stage, with `progress` current. It may add to the record,
        in particular a "validation" score where higher is better, and returns true to stop.
    save
        If given, called at the start, every few seconds, and when anything interrupts the run.
    """

    progress: Progress
    n_stages: int
    stage: Callable[[int, tuple[State, ...]], Stage]
    report: Callable[[Progress, Record], bool]
    n_reports: int
    patience: int | None = None
    save: Callable[[Progress], None] | None = None
    _next_save: float = 0.0

    def run(self) -> None:
        if self.save is None:
            return self._run()
        with interruptible():
            try:
                self._run()
            except BaseException:
                if self.progress.states:
                    self.save(self.progress)
                raise

    def _run(self) -> None:
        with progress_bar("Training") as task:
            for k in range(max(len(self.progress.states) - 1, 0), self.n_stages):
                task.title = "Training" + f", stage {k + 1} of {self.n_stages}" * (
                    self.n_stages > 1
                )
                stage = self.stage(k, self.progress.states[:k])
                if k == len(self.progress.states):
                    self._begin(stage)
                while (
                    self.progress.step < (length := stage.length(self.progress.states[-1]))
                    and not self.progress.finished
                ):
                    task.done, task.total = self.progress.step, length
                    self._save_if_due()
                    raise_if_signalled()
                    self._update(stage, k)
        self.progress = replace(self.progress, finished=True)

    def _begin(self, stage: Stage) -> None:
        before, state = self.progress, stage.start()
        self.progress = replace(before, states=(*before.states, state), step=0)

    def _save_if_due(self) -> None:
        if self.save and (started := time.monotonic()) >= self._next_save:
            self.save(self.progress)
            # Writing a large model to a slow disk must stay a small share of the run.
            wait = max(SECONDS_BETWEEN_CHECKPOINTS, 20 * (time.monotonic() - started))
            self._next_save = time.monotonic() + wait

    def _update(self, stage: Stage, k: int) -> None:
        before, started = self.progress, time.process_time()
        state = stage.update(before.states[-1], before.step)
        cpu_seconds = before.cpu_seconds + time.process_time() - started
        after = before.with_state(state, step=before.step + 1, cpu_seconds=cpu_seconds)
        # A stage that goes on keeps the spacing of its reports.
        n_reports, first_length, n_updates = self.n_reports, stage.length({}), stage.length(state)
        if after.step * n_reports // first_length > before.step * n_reports // first_length:
            record: Record = {"stage": k, "update": after.step, "n_updates": n_updates}
            record |= {"cpu_seconds": cpu_seconds} | stage.diagnostics(state)
            stop = self.report(after, record)
            after = replace(after, history=(*after.history, record), finished=stop)
            if self.patience and "validation" in record:
                after = self._stop_early(after, self.patience, at_end=after.step == n_updates)
        self.progress = after

    @staticmethod
    def _stop_early(progress: Progress, patience: int, at_end: bool) -> Progress:
        scores = [record["validation"] for record in progress.history if "validation" in record]
        n_since_best = len(scores) - 1 - scores.index(max(scores))
        if n_since_best == 0:
            progress = replace(progress, best=progress.states[-1])
        if n_since_best >= patience or at_end or progress.finished:
            return progress.with_state(progress.best, finished=True, best={})
        return progress
