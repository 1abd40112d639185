"""What every estimator shares: the settings of training, and `fit`."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd
from sklearn.base import is_classifier

from qbm.data.encoding import Encoding
from qbm.data.inputs import Inputs
from qbm.data.rows import Rows
from qbm.estimators.recipes import RECIPES
from qbm.estimators.reports import Reports
from qbm.ising import Array, Estimate
from qbm.samplers import Population, Sampler, SamplerLike
from qbm.samplers.parameters import HoldsSampler
from qbm.samplers.registry import charged_to, for_training, without_population
from qbm.samplers.stored import Absent
from qbm.support.compute import serial_blas
from qbm.support.errors import InputError, check_choice, check_count, check_number, check_positive
from qbm.support.files import PathLike
from qbm.support.randomness import RandomState, as_seed
from qbm.support.state import State
from qbm.training.loop import Record
from qbm.training.planning import plan_stages, updates_within
from qbm.training.run import MODEL_FILE, Run
from qbm.training.stages import Stage

DEFAULT_UPDATES = 2000
Callback = Callable[[Any, Record], bool | None]


class Data(NamedTuple):
    """Rows of units and, for a classifier, each row's class as an index."""

    rows: Rows
    classes: Array | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(HoldsSampler, Reports):
    """The settings of training, which every model takes.

    Parameters
    ----------
    sampler
        A name with optional settings (`"sa:n_reads=200"`), one of `qbm.samplers`, or any dimod
        sampler.
    n_updates
        Gradient steps, whatever the number of rows. By default 2,000, and up to 14,000 while the
        fit is far from converged; on a paid sampler, as many as fit its budget.
    learning_rate
        At most 1, in 0/1 units. By default 0.04, and less for models of over 1,024 weights.
    weight_decay
        An L2 penalty on 0/1 weights. By default 2e-4, or 0.3 / rows if that is less.
    recipe
        `"centred"` is Adam on the centred gradient at a rate that falls to zero. `"whitened"` also
        damps the data's strongest directions, which leaves hidden units for rare clusters.
        `"classic"` is the plain gradient with momentum, at a constant rate of 0.1 by default.
    weight_scale
        The spread of the first weights: by default 0.05, and 0.1 in the classic recipe.
    n_reports
        How often in each stage `history_` gets a row, validation runs and callbacks are called.
    patience
        Stop after this many reports without a better validation score, and keep the best model.
    """

    sampler: SamplerLike = "neal"
    n_updates: int | None = None
    batch_size: int = 128
    learning_rate: float | None = None
    weight_decay: float | None = None
    recipe: str = "whitened"
    weight_scale: float | None = None
    n_reports: int = 40
    patience: int | None = None
    random_state: RandomState = None

    _n_calls = 0  # without an annotation, this is no setting

    # What a model adds.

    def _n_stages(self) -> int:
        return 1

    def _stage(self, k: int, earlier: tuple[State, ...], data: Data) -> Stage:
        raise NotImplementedError

    def _read(self, X: Any, y: Any, reset: bool) -> Data:
        raise NotImplementedError

    def _validation_score(self, data: Data) -> Estimate:
        raise NotImplementedError

    def _check_model(self, data: Data) -> None:
        """Refuse settings that cannot be trained on this data, before any long work."""

    # Training.

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        validation: Any = None,
        callbacks: Iterable[Callback] = (),
        folder: PathLike | None = None,
    ) -> Self:
        """Train from the start.

        Parameters
        ----------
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
            data = self._start(X, y)
            held_out = self._read_validation(validation)
            self._run.fingerprint = _fingerprint(data, held_out)
            with self._run.in_new_folder(folder):
                return self._train(data, held_out, callbacks)
        except (ValueError, TypeError):
            if not self._run.progress.states:
                self.__dict__ = before  # bad input must not cost the earlier fit
            raise

    def resume(
        self, X: Any, y: Any = None, *, validation: Any = None, callbacks: Iterable[Callback] = ()
    ) -> Self:
        """Finish an interrupted `fit` on the same data, with the result of an unbroken one."""
        self._check_resumable("partial_fit")
        self._check_settings()
        (name, _), now = self._sampling, _sampling(self._sampler())
        if name and now[0] != Absent.name and now != self._sampling:
            raise InputError(
                f"This run began with {self.statistics_}, and resumes as it began. To go on with"
                " another sampler, see partial_fit."
            )
        data, held_out = self._read(X, y, reset=False), self._read_validation(validation)
        if _fingerprint(data, held_out) != self._run.fingerprint:
            raise InputError(
                "The training or validation data differ from those that this run began with."
                " Restore them, or start a new run."
            )
        if self.finished_:
            return self
        with self._run.in_its_folder():
            return self._train(data, held_out, callbacks)

    def _start(self, X: Any, y: Any) -> Data:
        self._run = Run()
        self._check_settings()
        data = self._read(X, y, reset=True)
        self._run = Run(self._n_stages(), begun_with=self._plain_params())
        self.seed_, self._n_calls = as_seed(self.random_state), 0
        self._first_round = DEFAULT_UPDATES if self.n_updates is None else self.n_updates
        self._take_sampler()
        self._check_model(data)
        if self.n_updates is None and (budget := self._sampler().abilities.budget):
            self._first_round = updates_within(budget, self._plans(data), self._first_round)
        return data

    def _take_sampler(self) -> None:
        self._sampling = _sampling(self._given_sampler())

    def _sampler(self) -> Sampler:
        """The run's own: it has a population only if the run began with one."""
        sampler = charged_to(self._given_sampler(), self._run.account)
        return sampler if self._sampling[1] else without_population(sampler)

    def plan(self, X: Any, y: Any = None) -> pd.DataFrame:
        """What `fit` would ask of a QPU, for each stage and phase. Nothing is sent or trained."""
        unfitted = copy.copy(self)
        return unfitted._plans(unfitted._start(X, y))

    def rehearse(self, X: Any, y: Any = None, test: Any = None, test_labels: Any = None) -> Self:
        """Raise what `fit`, or scoring the rows `test`, would raise for bad input.

        Returns an untrained copy that has its `encoding_` and `n_updates_`.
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

    def _check_settings(self) -> None:
        self._given_sampler()
        check_count("batch_size", self.batch_size)
        check_count("n_reports", self.n_reports)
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
            record |= asdict(run.account) if on_device else {}
            if held_out is not None and run.is_in_last_stage:
                score = self._validation_score(held_out)
                record |= {"validation": score.value, "validation_stderr": score.stderr}
                record |= {"validation_method": score.method, "validation_bound": score.bound}
                record["validation_converged"] = score.converged
            stops = [callback(self, dict(record)) for callback in callbacks]
            return run.is_in_last_stage and any(stops)

        stage = partial(self._stage, data=data)
        run.train(stage, report, self.save, self.n_reports, self.patience)
        with serial_blas():
            miss = self._note_miss(stage(run.n_stages - 1, run.progress.states[:-1]))
        if miss and run.folder:  # the model was safe on disk before the check began
            self.save(run.folder / MODEL_FILE)
        if miss:
            self._warn_of(miss, had_population=self._sampling[1])
        return self

    # Input.

    def _matrix(self, X: Any, reset: bool, allow_missing: bool = False) -> Any:
        if reset:
            self._inputs = Inputs.learn(type(self).__name__, X, is_classifier(self))
        elif not hasattr(self, "_inputs"):
            self._states()
        return self._inputs.matrix(X, allow_missing)

    @property
    def encoding_(self) -> Encoding | None:
        """How a table's columns became units; `None` after a fit on an array."""
        return self._inputs.encoding

    @property
    def n_features_in_(self) -> int:
        return self._inputs.n_features

    @property
    def feature_names_in_(self) -> Array:
        return self._inputs.names

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    # The file.

    def _settings(self) -> dict[str, Any]:
        own = {"n_updates": self._first_round, "sampling": self._sampling}
        return super()._settings() | self._inputs.to_settings() | own

    @classmethod
    def _restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> Self:
        model = super()._restored(settings, arrays, folder)
        model._inputs = Inputs.from_settings(cls.__name__, settings)
        model._first_round, model._sampling = settings["n_updates"], tuple(settings["sampling"])
        return model


def _sampling(sampler: Sampler) -> tuple[str | None, bool]:
    """Its name, and whether it trains with a population."""
    return sampler.name, isinstance(for_training(sampler), Population)


def _fingerprint(*parts: Data | None) -> str:
    matrices = [
        rows
        for part in parts
        if part is not None
        for rows in [part.rows] + ([] if part.classes is None else [Rows(part.classes[:, None])])
    ]
    return " ".join(rows.fingerprint() for rows in matrices)
