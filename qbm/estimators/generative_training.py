"""How a model of P(row) reads its rows, trains, and scores its reports."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from qbm.data.rows import Rows
from qbm.estimators import recipes
from qbm.estimators.drawing import MachineEstimator
from qbm.estimators.reading import Data
from qbm.estimators.recipes import Course
from qbm.evaluation.answers import PASSING
from qbm.evaluation.likelihood import Likelihood
from qbm.ising import Estimate
from qbm.ising.graph import check_size
from qbm.ising.kinds import BINARY
from qbm.models.machine import Machine, stack
from qbm.samplers import Sampler
from qbm.samplers.registry import for_kinds, for_training
from qbm.support.compute import working
from qbm.support.errors import InputError
from qbm.support.state import State, unnest
from qbm.training.loop import Progress
from qbm.training.objectives import Generative, Objective
from qbm.training.stages import BoltzmannStage


@dataclass(eq=False, repr=False, kw_only=True)
class GenerativeTraining(MachineEstimator):
    """The training of a model of P(row)."""

    _energy_offset = 0.0
    _takes_kinds = True

    def _objective(self, machine: Machine, data: Data, sampler: Sampler) -> Objective:
        grey = not (data.rows.kinds or data.rows.is_binary)
        return Generative(machine, sampler, self._data_phase(), grey)

    def _data_phase(self) -> str:
        return "auto"

    def _read(self, X: Any, y: Any, reset: bool) -> Data:
        labels = self._visible_names() if reset else (self._labels or [])[: self.n_features_in_]
        data = self._units(X, reset, labels)
        if not data.rows.kinds:
            data.rows.check()
        elif not self._takes_kinds:
            assert self.encoding_
            column = next(c for c, _ in self.encoding_.used if set(c.codes) - {BINARY})
            raise InputError(
                f"A {type(self).__name__} has binary units only, and column {column.name!r} needs"
                f" {column.rule()}. Use an RBM or a DBM, or code the table in bits with"
                " numbers='codes'."
            )
        if reset:
            self._labels: list[Hashable] | None = None
            self._energy_offset = 0.0
        return data

    def _visible_names(self) -> list[Hashable]:
        return []

    def _check_model(self, data: Data) -> None:
        check_size(self._graph(data.rows.width))
        self._check_holes(data.rows)
        if data.rows.kinds:  # before the trial
            for_kinds(for_training(self._sampler()), data.rows.kinds)

    def _check_holes(self, rows: Rows) -> None:
        if self._gamma() > 0 and rows.has_holes:
            raise InputError(
                "A machine in a transverse field cannot train on rows with missing cells (NaN):"
                " its bound needs every visible qubit clamped. Drop those rows, or set gamma to 0."
            )

    def _untrained(self, data: Data) -> Machine:
        graph, rows = self._graph(data.rows.width), data.rows
        machine = recipes.untrained(self, graph, rows.means, rows.n_counted, rows.kinds, "weights")
        return machine.with_gamma(self._gamma())

    def _last_stage(
        self, earlier: tuple[State, ...], start: State | None, data: Data, course: Course
    ) -> BoltzmannStage:
        if start:
            initial = Machine.from_state(start)
        else:
            initial = (
                stack([*map(Machine.from_state, earlier)]) if earlier else self._untrained(data)
            )
        objective = self._objective(initial, data, course.sampler)
        return recipes.stage(self, initial, objective, data.rows.take, data.rows, course)

    def _held_out_score(self, state: State, data: Data) -> Estimate:
        machine, chains = Machine.from_state(state), unnest("samplers/model", state)
        found = Likelihood(machine, chains, self.seed_, self._report_method(), effort=PASSING)
        return self._of_rows(found.mean(data.rows, warn=False), data)

    def _report_method(self) -> str:
        return "auto"

    def _of_rows(self, found: Estimate, data: Data) -> Estimate:
        """From the mean ln P of the units to that of the user's rows."""
        log_terms = np.broadcast_to(data.log_terms, data.rows.n_rows)
        found = replace(
            found, value=found.value + np.average(log_terms, weights=data.rows.weights).item()
        )
        if not (self.encoding_ and self.encoding_.has_idle_states):
            return found
        method = f"{found.method}; a lower bound, since some binary codes stand for no row"
        return replace(found, method=method, bound="lower")

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One more pass over these rows, at a rate that falls as 1 / sqrt(updates).

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        if self._run.progress.states:
            self._check_settings()
            self._states()
            data = self._read(X, y, reset=False).weighted(sample_weight)
            self._check_holes(data.rows)
            self._take_sampler()
        else:
            data = self._start(X, y, sample_weight)
            first = self._untrained(data).to_state()
            self._run.n_stages, self._run.progress = 1, Progress(states=(first,))
        state, step = self._run.progress.states[-1], self._run.progress.step
        course = recipes.main_course(self, data.rows)._replace(schedule=None)
        stage, started = self._last_stage((), state, data, course), time.process_time()
        with working("Training"):
            state = stage.take_over(state)
            for _ in range(stage.schedule.length):
                state, step = stage.update(state, step), step + 1
        cpu_seconds = self._run.progress.cpu_seconds + time.process_time() - started
        self._run.progress = self._run.progress.with_state(
            state, step=step, cpu_seconds=cpu_seconds, finished=True
        )
        return self
