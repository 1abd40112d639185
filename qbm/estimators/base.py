"""What every estimator shares: `fit`, and the ways to plan and resume it."""

import copy
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from qbm.data.inputs import Inputs
from qbm.estimators import recipes
from qbm.estimators.reading import Data, Reader, fingerprint
from qbm.estimators.recipes import Course
from qbm.ising import Estimate
from qbm.samplers import Population, Sampler
from qbm.samplers.registry import for_training, without_population
from qbm.samplers.stored import Absent
from qbm.support.archive import MODEL_FILE
from qbm.support.compute import serial_blas, working
from qbm.support.errors import (
    BudgetError,
    InputError,
)
from qbm.support.files import PathLike
from qbm.support.randomness import as_seed, stream
from qbm.support.state import State
from qbm.training.loop import Record
from qbm.training.planning import plan_stages, updates_within
from qbm.training.run import Run
from qbm.training.stages import Stage
from qbm.training.trial import FEWEST_ROWS, held_out_rows, noise, try_decays

DEFAULT_UPDATES = 2000
Callback = Callable[[Any, Record], bool | None]


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(Reader):
    """A model that `fit` trains, in one or more stages.

    Attributes
    ----------
    history_
        A DataFrame with a row for each report.
    statistics_
        What gave the statistics of training, in words.
    encoding_
        How a table's columns became units.
    """

    _n_calls = 0  # without an annotation, it is no setting

    # What a model adds.

    def _n_pretrained(self) -> int:
        return 0

    def _pretraining(self, below: tuple[State, ...], data: Data) -> Stage:
        raise NotImplementedError

    def _last_stage(
        self, earlier: tuple[State, ...], start: State | None, data: Data, course: Course
    ) -> Stage:
        """From the weights in `start`, if given."""
        raise NotImplementedError

    def _read(self, X: Any, y: Any, reset: bool) -> Data:
        raise NotImplementedError

    def _held_out_score(self, state: State, data: Data) -> Estimate:
        raise NotImplementedError

    def _judge_decay(self, state: State, data: Data) -> dict[str, float]:
        return {"score": self._held_out_score(state, data).value}

    def _may_overfit(self, data: Data) -> bool:
        """Whether to choose the weight decay by a trial."""
        return data.rows.kinds is not None

    def _check_warm_start(self, state: State, data: Data) -> None:
        """Refuse weights that the settings no longer describe."""

    def _check_model(self, data: Data) -> None:
        """Refuse settings that cannot be trained on this data, before any long work."""

    # Training.

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        validation: Any = None,
        callbacks: Iterable[Callback] = (),
        folder: PathLike | None = None,
    ) -> Self:
        """Train from the start or, with `warm_start`, from the present weights.

        Parameters
        ----------
        X : (rows, columns)
            An array, a sparse matrix or a DataFrame, in which NaN is a missing cell; or a dimod
            sample set, whose counts are the weights.
        y : (rows,)
            A classifier's labels. Other models ignore them.
        sample_weight
            How much each row counts. Whole numbers are taken as repeats. It replaces any counts.
        validation
            Rows (for a classifier, a pair of rows and labels) to score at every report.
        callbacks
            Each is called as `callback(model, record)` at every report, and returns true to stop.
        folder
            A new folder for checkpoints and the finished model. `qbm.load(folder).resume(X)`
            carries on a run that was cut short.
        """
        before = dict(vars(self))
        try:
            data = self._start(X, y, sample_weight)
            held_out = self._read_validation(validation)
            self._warn_if_unaffordable(data)
            self._run.fingerprint = fingerprint(data, held_out)
            with self._run.in_new_folder(folder):
                return self._train(data, held_out, callbacks)
        except (ValueError, TypeError, BudgetError):
            if not self._run.progress.states:
                self.__dict__ = before  # bad input must not cost the earlier fit
            raise

    def resume(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, validation: Any = None,
        callbacks: Iterable[Callback] = (),
    ) -> Self:  # fmt: skip
        """Finish an interrupted `fit` on the same data, with the result of an unbroken one.

        Parameters
        ----------
        X, y, sample_weight, validation
            What `fit` was given.
        callbacks
            As in `fit`.
        """
        self._check_resumable("partial_fit")
        self._check_settings()
        (name, _), now = self._sampling, _sampling(self._sampler())
        if name and now[0] != Absent.name and now != self._sampling:
            raise InputError(
                f"This run began with {self.statistics_}, and resumes as it began. To go on with"
                " another sampler, see partial_fit."
            )
        data = self._read(X, y, reset=False).weighted(sample_weight)
        held_out = self._read_validation(validation)
        if fingerprint(data, held_out) != self._run.fingerprint:
            raise InputError(
                "The training or validation data differ from those that this run began with."
                " Restore them, or start a new run."
            )
        if self.finished_:
            return self
        with self._run.in_its_folder():
            return self._train(data, held_out, callbacks)

    def _start(self, X: Any, y: Any, sample_weight: Any = None) -> Data:
        warm = (
            self._run.progress.states[-1]
            if self.warm_start and self._run.is_in_last_stage
            else None
        )
        self._run, self._warm = Run(), warm
        self._check_settings()
        self._take_sampler()
        data = self._read(X, y, reset=warm is None).weighted(sample_weight)
        if warm is None:
            self._trial = []
        else:
            self._check_warm_start(warm, data)
        self._run = Run(1 + (0 if warm else self._n_pretrained()), begun_with=self._plain_params())
        self.seed_, self._n_calls = as_seed(self.random_state), 0
        self._first_round = DEFAULT_UPDATES if self.n_updates is None else self.n_updates
        self._check_model(data)
        if self.n_updates is None and (cost := self._sampler().abilities.cost) and cost.budget:
            plans = self._plans(data)
            self._first_round, seconds = updates_within(cost.budget, plans, self._first_round)
            try:  # a fit on what others have left would be shorter, and not comparable with theirs
                cost.check(seconds)
            except BudgetError as error:
                error.add_note("To share a budget among several fits, set n_updates.")
                raise
        return data

    def _warn_if_unaffordable(self, data: Data) -> None:
        cost = self._sampler().abilities.cost
        if cost and cost.budget and self.n_updates and len(plans := self._plans(data)):
            try:
                cost.check(seconds := plans["qpu_seconds"].sum())
            except BudgetError:
                warnings.warn(
                    f"This fit needs about {seconds:.3g} s of QPU time, more than is left of the"
                    f" budget of {cost.budget:g} s. It will stop before its end.",
                    stacklevel=3,
                )

    def _stage(self, k: int, earlier: tuple[State, ...], data: Data) -> Stage:
        if k < self._run.n_stages - 1:
            return self._pretraining(earlier, data)
        start = self._run.progress.states[-1] if self._run.is_in_last_stage else self._warm
        return self._last_stage(earlier, start, data, recipes.main_course(self, data.rows))

    def _choose_decay(self, earlier: tuple[State, ...], data: Data) -> None:
        rows, unchosen = data.rows, self.weight_decay is None and self.recipe == "whitened"
        weights = np.ones(rows.n_rows) if rows.weights is None else rows.weights.copy()
        enough = np.count_nonzero(weights) >= FEWEST_ROWS and self._first_round > 0
        if self._warm or not (unchosen and enough and self._may_overfit(data)):
            return
        most = 5000 if is_classifier(self) else 200 if rows.has_holes else 1000
        indices = held_out_rows(weights > 0, data.classes, most, stream(self.seed_, "held out"))
        weights[indices] = 0
        kept, held_out = data.weighted(weights), data.only(indices)
        self._trial = try_decays(
            lambda decay: self._last_stage(earlier, None, kept, recipes.trial_course(self, decay)),
            lambda state: self._judge_decay(state, held_out),
            rows.n_counted,
            is_network=self._role == "network",
            tolerance=lambda scores: noise(scores, len(indices), is_classifier(self)),
        )

    def _take_sampler(self) -> None:
        self._sampling = _sampling(self._given_sampler())

    def _sampler(self) -> Sampler:
        """The run's own: it has a population only if the run began with one."""
        sampler = self._charged(self._given_sampler(), self._run.account)
        return sampler if self._sampling[1] else without_population(sampler)

    def plan(self, X: Any, y: Any = None) -> pd.DataFrame:
        """What `fit` would ask of a QPU, for each stage and phase. Nothing is sent or trained.

        Parameters
        ----------
        X, y
            As in `fit`.
        """
        unfitted = copy.copy(self)
        return unfitted._plans(unfitted._start(X, y))

    def control(self) -> Self:
        """An unfitted copy for the same run with a population and no annealer.

        Beside a fit with `population=true`, it shows what the annealer or device added.
        """
        settings = {"random_state": self.seed_, "n_updates": self.n_updates_, "warm_start": False}
        return clone(self).set_params(sampler="population", **settings)

    def rehearse(self, X: Any, y: Any = None, test: Any = None, test_labels: Any = None) -> Self:
        """Raise what `fit`, or scoring the rows `test`, would raise for bad input.

        Returns an untrained copy that has its `encoding_` and `n_updates_`.

        Parameters
        ----------
        X, y
            As in `fit`.
        test, test_labels
            As in `score`.
        """
        unfitted = copy.copy(self)
        data = unfitted._start(X, y)
        if not unfitted._sampler().abilities.cost:  # a device's embedding is found once
            with serial_blas():
                unfitted._stage(0, (), data).start()
        if test is not None:
            unfitted._read(test, test_labels, reset=False)
        return unfitted

    def _plans(self, data: Data) -> pd.DataFrame:
        return plan_stages(partial(self._stage, data=data), self._run.n_stages)

    def _read_validation(self, validation: Any) -> Data | None:
        if validation is None:
            if self.patience is not None:
                raise InputError(
                    "patience needs rows to score: pass validation=... (--validation)."
                )
            return None
        X, y = validation if isinstance(validation, tuple) else (validation, None)
        return self._read(X, y, reset=False)

    def _train(self, data: Data, held_out: Data | None, callbacks: Iterable[Callback]) -> Self:
        run, callbacks, on_device = self._run, list(callbacks), self._sampler().abilities.cost

        def report(record: Record) -> bool:
            record |= run.account.totals if on_device else {}
            record["cpu_seconds"] += sum(tried["cpu_seconds"] for tried in self._trial)
            if held_out is not None and run.is_in_last_stage:
                score = self._held_out_score(run.progress.states[-1], held_out)
                record |= {"validation": score.value, "validation_stderr": score.stderr}
                record |= {"validation_method": score.method, "validation_bound": score.bound}
                record["validation_converged"] = score.converged
            stops = [callback(self, dict(record)) for callback in callbacks]
            return run.is_in_last_stage and any(stops)

        def stage(k: int, earlier: tuple[State, ...]) -> Stage:
            if k == run.n_stages - 1 and not run.is_in_last_stage:
                self._choose_decay(earlier, data)
            return self._stage(k, earlier, data)

        run.train(stage, report, self.save, self.n_reports, self.patience)
        with working("Checking the fit"):
            miss = self._note_miss(stage(run.n_stages - 1, run.progress.states[:-1]))
        self._warm = None
        if miss and run.folder:  # the model was safe on disk before the check began
            self.save(run.folder / MODEL_FILE)
        if miss:
            self._warn_of(miss, had_population=self._sampling[1])
        return self

    # The file.

    def _settings(self) -> dict[str, Any]:
        own = {"n_updates": self._first_round, "sampling": self._sampling, "trial": self._trial}
        return super()._settings() | self._inputs.to_settings() | own

    @classmethod
    def _restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> Self:
        model = super()._restored(settings, arrays, folder)
        model._inputs = Inputs.from_settings(cls.__name__, settings)
        model._first_round, model._sampling = settings["n_updates"], tuple(settings["sampling"])
        model._trial, model._warm = settings["trial"], None
        return model


def _sampling(sampler: Sampler) -> tuple[str | None, bool]:
    """Its name, and whether it trains with a population."""
    return sampler.name, isinstance(for_training(sampler), Population)
