"""What every estimator shares: its settings, `fit`, and the ways to plan and resume it."""

import copy
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from qbm.core import Schedule
from qbm.core.optimisers import default_weight_decay
from qbm.data.encoding import NUMBERS, Encoding
from qbm.data.inputs import Inputs, arranged
from qbm.data.learning_columns import N_BINS
from qbm.data.rows import Rows
from qbm.estimators import reports
from qbm.estimators.reading import Data, fingerprint, without_weightless
from qbm.estimators.recipes import RECIPES, Recipe
from qbm.ising import Array, Estimate
from qbm.ising.networks import graph_from_settings, graph_settings, restored_label, stored_label
from qbm.samplers import Population, Sampler, SamplerLike
from qbm.samplers.registry import for_training, without_population
from qbm.samplers.stored import Absent, describe
from qbm.support.archive import MODEL_FILE
from qbm.support.compute import serial_blas, working
from qbm.support.errors import (
    BudgetError,
    InputError,
    check_choice,
    check_count,
    check_flag,
    check_number,
    check_positive,
)
from qbm.support.files import PathLike
from qbm.support.randomness import RandomState, as_seed, stream
from qbm.support.state import State
from qbm.training.convergence import MAX_ROUNDS
from qbm.training.learner import Learner
from qbm.training.loop import Record
from qbm.training.planning import affordable_updates, plan_stages, warn_if_unaffordable
from qbm.training.run import Run
from qbm.training.stages import BoltzmannStage, Stage
from qbm.training.trial import FEWEST_ROWS, best_of, held_out_weights, noise, try_decays, wants_more

DEFAULT_UPDATES = 2000
Callback = Callable[[Any, Record], bool | None]


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(Learner):
    """A model that `fit` trains, in one or more stages.

    Parameters
    ----------
    sampler
        A name with optional settings (`"sa:n_reads=200"`), one of `qbm.samplers`, or any dimod
        sampler.
    n_updates
        Gradient steps, whatever the number of rows. By default 2,000, and up to 14,000 while the
        fit is far from converged; on a paid sampler, as many as fit its budget.
    batch_size
        Rows in each update.
    learning_rate
        At most 1, in 0/1 units. By default 0.04, and less for models of over 1,024 weights.
    weight_decay
        An L2 penalty on 0/1 weights. A classifier, or a model with categorical or Gaussian units,
        chooses it on held-out rows. For binary units it is 2e-4, or 0.3 / rows if that is less.
    l1_penalty
        A penalty on the sum of the weights' sizes in 0/1 units, which takes weak ones to nearly
        zero.
    recipe : "whitened", "centred" or "classic"
        "centred" is Adam on the centred gradient at a rate that falls to zero. "whitened" also
        damps the data's strongest directions, which leaves hidden units for rare clusters.
        "classic" is the plain gradient with momentum, at a constant rate of 0.1 by default.
    weight_scale
        The spread of the first weights: by default 0.05, and 0.1 in the classic recipe.
    n_reports
        How often in each stage `history_` gets a row, validation runs and callbacks are called.
    patience
        Stop after this many reports without a better validation score, and keep the best model.
    numbers : "auto", "gaussian", "bins" or "codes"
        What numeric columns become: Gaussian units, or categorical ones of `n_bins` bins. "auto"
        is "gaussian", but takes an array of grey values as probabilities. "codes" makes every unit
        binary, which any model or device can take, at the price of states that stand for no row.
    n_bins
        For each numeric column, with `numbers="bins"`.
    warm_start
        Whether `fit` goes on from the present weights, if there are any.

    Attributes
    ----------
    history_
        A DataFrame with a row for each report.
    statistics_
        What gave the statistics of training, in words.
    encoding_
        How a table's columns became units.
    """

    sampler: SamplerLike = "neal"
    n_updates: int | None = None
    batch_size: int = 128
    learning_rate: float | None = None
    weight_decay: float | None = None
    l1_penalty: float = 0.0
    recipe: str = "whitened"
    weight_scale: float | None = None
    n_reports: int = 40
    patience: int | None = None
    numbers: str = "auto"
    n_bins: int = N_BINS
    warm_start: bool = False
    random_state: RandomState = None

    # Without annotations, these are no settings.
    _role, _n_calls, _energy_offset = "generative", 0, 0.0
    _labels = cast(list[Hashable] | None, None)  # of the units, where a graph or model gave them

    def _check_settings(self) -> None:
        self._given_sampler()
        check_count("batch_size", self.batch_size)
        check_count("n_reports", self.n_reports)
        check_number("l1_penalty", self.l1_penalty)
        check_flag("warm_start", self.warm_start)
        check_choice("numbers", self.numbers, NUMBERS)
        check_choice("recipe", self.recipe, RECIPES)
        if self.weight_decay is not None:
            check_number("weight_decay", self.weight_decay)
        if self.n_updates is not None:
            check_count("n_updates", self.n_updates, low=0)
        if self.learning_rate is not None:
            check_positive("learning_rate", self.learning_rate, high=1)
        if self.weight_scale is not None:
            check_positive("weight_scale", self.weight_scale, high=10)
        if self.patience is not None:
            check_count("patience", self.patience)

    def _gamma(self) -> float:
        gamma = getattr(self, "gamma", 0.0)
        check_number("gamma", gamma)
        return gamma

    def _next_seed(self, random_state: RandomState) -> int:
        """A seeded model steps through a sequence, which begins again on fitting or loading."""
        if random_state is not None or self.random_state is None:
            return as_seed(random_state)
        self._n_calls += 1
        return as_seed(stream(self.seed_, "calls", self._n_calls))

    # Columns.

    def _units(
        self, X: Any, reset: bool, labels: Sequence[Hashable] = (), sample_weight: Any = None
    ) -> Data:
        if not (reset or hasattr(self, "_inputs")):
            self._states()
        X, weights = arranged(X, None if reset else self._inputs, labels)
        weights = weights if sample_weight is None else sample_weight
        if reset:
            self._inputs: Inputs = Inputs.learn(
                type(self).__name__, X, weights, self._role, self.numbers, self.n_bins
            )
        return Data(*self._inputs.rows(X)).weighted(weights)

    def _read_counted(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> Data:
        features = () if reset or not hasattr(self, "_inputs") else self._inputs.names
        X, y, sample_weight = without_weightless(
            X, y if is_classifier(self) else None, sample_weight, features
        )
        return self._read(X, y, reset, sample_weight)

    @property
    def encoding_(self) -> Encoding | None:
        """How a table's columns became units; `None` for an array that was units already."""
        if not hasattr(self, "_inputs"):
            self._states()
        return self._inputs.encoding

    @property
    def n_features_in_(self) -> int:
        """The number of columns in the training rows."""
        return self._inputs.n_features

    @property
    def feature_names_in_(self) -> Array:
        """Their names, after a fit on a DataFrame."""
        if not self._inputs.named:
            raise AttributeError("The model was fitted on an array, whose columns have no names.")
        return np.array(self._inputs.names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    # What a fit says about itself.

    @property
    def history_(self) -> pd.DataFrame:
        """One row per report: stage, update, CPU seconds, validation score and diagnostics."""
        self._begun_states()
        return pd.DataFrame(list(self._run.progress.history))

    @property
    def statistics_(self) -> str:
        """What gave the statistics of training, and how many of an annealer's proposals served."""
        return reports.statistics(self._begun_states(), self._trial)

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

    # What a model adds.

    def _n_pretrained(self) -> int:
        return 0

    def _pretraining(self, below: tuple[State, ...], data: Data, recipe: Recipe) -> Stage:
        raise NotImplementedError

    def _last_stage(
        self, earlier: tuple[State, ...], start: State | None, data: Data, recipe: Recipe
    ) -> Stage:
        """From the weights in `start`, if given."""
        raise NotImplementedError

    def _read(self, X: Any, y: Any, reset: bool, sample_weight: Any = None) -> Data:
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
            if self.n_updates:
                warn_if_unaffordable(self._sampler(), partial(self._plans, data))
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
        data = self._read_counted(X, y, sample_weight, reset=False)
        held_out = self._read_validation(validation)
        if fingerprint(data, held_out) != self._run.fingerprint:  # format 3 kept rows of weight 0
            data = self._read(X, y, False, sample_weight)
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
        is_warm = self.warm_start and self._run.is_in_last_stage
        warm = self._run.progress.states[-1] if is_warm else None
        self._run, self._warm = Run(), warm
        self._check_settings()
        self._take_sampler()
        data = self._read_counted(X, y, sample_weight, reset=warm is None)
        if warm is None:
            self._trial: list[dict[str, Any]] = []
            self._labels, self._energy_offset = None, 0.0
        else:
            self._check_warm_start(warm, data)
        self._run = Run(1 + (0 if warm else self._n_pretrained()), begun_with=self._plain_params())
        self.seed_, self._n_calls = as_seed(self.random_state), 0
        self._first_round: int = DEFAULT_UPDATES if self.n_updates is None else self.n_updates
        self._check_model(data)
        if self.n_updates is None:
            plans = partial(self._plans, data)
            self._first_round = affordable_updates(self._sampler(), plans, self._first_round)
        return data

    def _recipe(self, rows: Rows, trial: Sequence[dict[str, Any]] = ()) -> Recipe:
        """Only a length that nobody chose, and that no device has to pay for, may grow."""
        sampler, whitened, decay = self._sampler(), self.recipe == "whitened", self.weight_decay
        grows = whitened and self.n_updates is None and not sampler.abilities.cost
        n_rounds = MAX_ROUNDS if grows and (not trial or wants_more(trial)) else 1
        if decay is None:
            decay = (
                best_of(trial)["weight_decay"] if trial else default_weight_decay(rows.n_counted)
            )
        return Recipe(
            self.recipe, sampler, Schedule(self._first_round, n_rounds, whitened), decay,
            self.l1_penalty, self.learning_rate, self.weight_scale, self.batch_size,
            self._inputs.floors, self.seed_, owner=repr([describe(self.sampler), self.recipe]),
        )  # fmt: skip

    def _stage(self, k: int, earlier: tuple[State, ...], data: Data) -> Stage:
        if k < self._run.n_stages - 1:
            return self._pretraining(earlier, data, self._recipe(data.rows))
        start = self._run.progress.states[-1] if self._run.is_in_last_stage else self._warm
        return self._last_stage(earlier, start, data, self._recipe(data.rows, self._trial))

    def _one_pass(self, X: Any, y: Any, sample_weight: Any) -> Self:
        """`partial_fit`."""
        if self._run.progress.states:
            self._check_settings()
            state = self._states()[-1]
            data = self._read_counted(X, y, sample_weight, reset=False)
            self._take_sampler()
        else:
            data, state = self._start(X, y, sample_weight), {}
            self._run.n_stages = 1
        recipe = replace(self._recipe(data.rows, self._trial), schedule=None)
        stage, progress = self._last_stage((), state, data, recipe), self._run.progress
        assert isinstance(stage, BoltzmannStage)
        steps, started = range(progress.step, progress.step + stage.length({})), time.process_time()
        with working("Training"):
            state = stage.take_over(state)
            for step in steps:
                state = stage.update(state, step)
        seconds = progress.cpu_seconds + time.process_time() - started
        self._run.progress = progress.with_state(
            state, step=steps.stop, cpu_seconds=seconds, finished=True
        )
        return self

    def _choose_decay(self, earlier: tuple[State, ...], data: Data) -> None:
        rows, unchosen = data.rows, self.weight_decay is None and self.recipe == "whitened"
        n_separate = rows.n_counted if rows.has_repeats else rows.n_rows
        enough = n_separate >= FEWEST_ROWS and self._first_round > 0
        if self._warm or not (unchosen and enough and self._may_overfit(data)):
            return
        most = (5000 if is_classifier(self) else 1000) // (5 if rows.has_missing else 1)
        weights = np.ones(rows.n_rows) if rows.weights is None else rows.weights
        out = held_out_weights(rows, data.classes, most, stream(self.seed_, "held out"))
        kept, held_out = data.weighted(weights - out), data.weighted(out).only(np.flatnonzero(out))
        # Our own kernels run it, so that every sampler gets the same decay, and no QPU is called.
        schedule = Schedule(-(-self._first_round // 10), repeats=True)
        recipe = replace(
            self._recipe(rows), sampler=Population(), schedule=schedule, purpose="trial"
        )
        self._trial = try_decays(
            lambda decay: self._last_stage(
                earlier, None, kept, replace(recipe, weight_decay=decay)
            ),
            lambda state: self._judge_decay(state, held_out),
            rows.n_counted,
            is_network=self._role == "network",
            tolerance=lambda scores: noise(scores, held_out.rows.n_counted, is_classifier(self)),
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
            check = reports.checked_fit(run, stage(run.n_stages - 1, run.progress.states[:-1]))
        self._warm = None
        if check and run.folder:  # the model was safe on disk before the check began
            self.save(run.folder / MODEL_FILE)
        if check:
            reports.warn_of(check, self.statistics_, had_population=self._sampling[1])
        return self

    # The file.

    def _settings(self) -> dict[str, Any]:
        own = {"n_updates": self._first_round, "sampling": self._sampling, "trial": self._trial}
        own |= {"labels": _each(stored_label, self._labels), "energy_offset": self._energy_offset}
        settings = super()._settings() | self._inputs.to_settings() | own
        params: Any = settings["params"]
        if "graph" in params:
            params["graph"] = None if params["graph"] is None else graph_settings(params["graph"])
            params["visible"] = _each(stored_label, params["visible"])
        return settings

    @classmethod
    def _restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> Self:
        model = super()._restored(settings, arrays, folder)
        model._inputs = Inputs.from_settings(cls.__name__, settings)
        model._first_round, model._sampling = settings["n_updates"], tuple(settings["sampling"])
        model._trial, model._warm = settings["trial"], None
        model._labels = _each(restored_label, settings["labels"])
        model._energy_offset, params = settings["energy_offset"], settings["params"]
        if "graph" in params:
            graph = params["graph"] and graph_from_settings(params["graph"])
            model.set_params(graph=graph, visible=_each(restored_label, params["visible"]))
        return model


def _each(convert: Callable[[Any], Any], labels: Any) -> Any:
    return None if labels is None else [convert(label) for label in labels]


def _sampling(sampler: Sampler) -> tuple[str | None, bool]:
    """Its name, and whether it trains with a population."""
    return sampler.name, for_training(sampler).abilities.weighted
