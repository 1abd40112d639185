"""What every estimator shares: reading input, running its stages, and its file."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array

from qbm.data.encoding import Encoding
from qbm.data.rows import Rows
from qbm.estimators.recipes import RECIPES
from qbm.estimators.reports import Reports
from qbm.ising import Array, Estimate
from qbm.samplers import Population, Sampler, SamplerLike
from qbm.samplers.account import Account
from qbm.samplers.parameters import HoldsSampler
from qbm.samplers.registry import charged_to, for_training, without_population
from qbm.samplers.stored import Absent, describe, restore
from qbm.support.archive import write_archive
from qbm.support.compute import serial_blas
from qbm.support.errors import InputError, check_choice, check_count, check_number, check_positive
from qbm.support.files import PathLike, claimed, to_json, with_tuples
from qbm.support.randomness import RandomState, as_seed
from qbm.support.state import State, nest, unnest
from qbm.training.loop import Loop, Progress, Record
from qbm.training.planning import plan_stages, updates_within
from qbm.training.stages import Stage

MODEL_FILE = "model.qbm"
CHECKPOINT_FILE = "checkpoint.qbm"
DEFAULT_UPDATES = 2000
Callback = Callable[[Any, Record], bool | None]


class Data(NamedTuple):
    """Rows of units and, for a classifier, each row's class as an index."""

    rows: Rows
    classes: Array | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(Reports, HoldsSampler):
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

    # Until a fit sets its own. Without annotations, these are not settings.
    _progress = Progress()
    _stages_needed = 1
    _n_calls = 0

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
            self._fingerprint = _fingerprint(data, held_out)
            if folder is None:
                return self._train(data, held_out, callbacks)
            with claimed(folder) as path:
                if (path / MODEL_FILE).exists() or (path / CHECKPOINT_FILE).exists():
                    raise InputError(
                        f"{path} already holds a run, and nothing is overwritten. Choose another"
                        " folder, or resume that run."
                    )
                self._folder: Path | None = path.resolve()
                return self._train(data, held_out, callbacks)
        except (ValueError, TypeError):
            if not self._progress.states:
                self.__dict__ = before  # bad input must not cost the earlier fit
            raise

    def resume(
        self, X: Any, y: Any = None, *, validation: Any = None, callbacks: Iterable[Callback] = ()
    ) -> Self:
        """Finish an interrupted `fit` on the same data, with the result of an unbroken one."""
        if not self._progress.states:
            raise NotFittedError("There is no run to resume. Call fit, or qbm.load a run's folder.")
        self._check_settings()
        if changed := [
            k for k, value in self._plain_params().items() if value != self._begun_with.get(k)
        ]:
            raise InputError(
                f"{changed[0]} has changed, but a run resumes as it began. See partial_fit."
            )
        (name, _), now = self._sampling, _sampling(self._sampler())
        if name and now[0] != Absent.name and now != self._sampling:
            raise InputError(
                f"This run began with {self.statistics_}, and resumes as it began. To go on with"
                " another sampler, see partial_fit."
            )
        data, held_out = self._read(X, y, reset=False), self._read_validation(validation)
        if _fingerprint(data, held_out) != self._fingerprint:
            raise InputError(
                "The training or validation data differ from those that this run began with."
                " Restore them, or start a new run."
            )
        if self._progress.finished:
            return self
        if self._folder is None:
            return self._train(data, held_out, callbacks)
        with claimed(self._folder):
            if (self._folder / MODEL_FILE).exists():
                raise InputError(f"The run in {self._folder} has finished since it was loaded.")
            return self._train(data, held_out, callbacks)

    def _start(self, X: Any, y: Any) -> Data:
        self._progress, self._folder, self._fingerprint = Progress(), None, ""
        self._check_settings()
        data = self._read(X, y, reset=True)
        self.seed_, self._begun_with = as_seed(self.random_state), self._plain_params()
        self._stages_needed = self._n_stages()
        self._first_round = DEFAULT_UPDATES if self.n_updates is None else self.n_updates
        self._account, self._n_calls = Account(), 0
        self._take_sampler()
        self._check_model(data)
        if self.n_updates is None and (budget := self._sampler().abilities.budget):
            self._first_round = updates_within(budget, self._plans(data), self._first_round)
        return data

    def _take_sampler(self) -> None:
        self._sampling = _sampling(self._given_sampler())

    def _sampler(self) -> Sampler:
        """The run's own: it has a population only if the run began with one."""
        sampler = charged_to(self._given_sampler(), self._account)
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
        def stage(k: int, earlier: tuple[State, ...]) -> Stage:
            return self._stage(k, earlier, data)

        return plan_stages(stage, self._stages_needed, min(self.batch_size, data.rows.n_rows))

    def _plain_params(self) -> dict[str, str]:
        """Without the sampler, whose budget may be raised, or which must be passed again."""
        objects = ("sampler", "random_state", "graph", "visible")
        return {k: to_json(v) for k, v in self.get_params(deep=False).items() if k not in objects}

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
        folder, callbacks, on_device = self._folder, list(callbacks), self._sampler().abilities.cost

        def report(progress: Progress, record: Record) -> bool:
            self._progress = progress
            record |= asdict(self._account) if on_device else {}
            in_last_stage = self.__sklearn_is_fitted__()
            if held_out is not None and in_last_stage:
                score = self._validation_score(held_out)
                record |= {"validation": score.value, "validation_stderr": score.stderr}
                record |= {"validation_method": score.method, "validation_bound": score.bound}
                record["validation_converged"] = score.converged
            stops = [callback(self, dict(record)) for callback in callbacks]
            return in_last_stage and any(stops)

        def save(progress: Progress) -> None:
            self._progress = progress
            self.save(Path(str(folder)) / CHECKPOINT_FILE)

        loop = Loop(
            self._progress, self._stages_needed, lambda k, earlier: self._stage(k, earlier, data),
            report, self.n_reports, self.patience, save if folder else None,
        )  # fmt: skip
        with serial_blas():
            try:
                loop.run()
            finally:
                self._progress = loop.progress
            if folder:
                self.save(folder / MODEL_FILE)
                (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
            earlier = self._progress.states[:-1]
            miss = self._note_miss(self._stage(len(earlier), earlier, data))
        if miss and folder:  # the model was safe on disk before the check began
            self.save(folder / MODEL_FILE)
        if miss:
            self._warn_of(miss, had_population=self._sampling[1])
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return len(self._progress.states) == self._stages_needed

    def _states(self) -> tuple[State, ...]:
        if not self.__sklearn_is_fitted__():
            begun = bool(self._progress.states)
            cause = "stopped during pre-training: resume it" if begun else "is not fitted: call fit"
            raise NotFittedError(f"This {type(self).__name__} {cause} first.")
        return self._progress.states

    # Input.

    def _matrix(self, X: Any, reset: bool, allow_missing: bool = False) -> Any:
        """A dense or CSR matrix. A DataFrame's columns are encoded, and later matched by name."""
        if reset:
            self.encoding_ = (
                Encoding.learn(X, is_classifier(self)) if isinstance(X, pd.DataFrame) else None
            )
        elif not hasattr(self, "encoding_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted: call fit first.")
        if self.encoding_ is None or not isinstance(X, pd.DataFrame):
            try:
                X = check_array(
                    X, accept_sparse="csr", dtype=None if self.encoding_ else "numeric",
                    ensure_all_finite=False, estimator=self,
                )  # fmt: skip
            except ValueError as error:
                raise InputError(str(error)) from error
            if not reset and X.shape[1] != self.n_features_in_:
                raise InputError(
                    f"X has {X.shape[1]} features, but {type(self).__name__} is expecting"
                    f" {self.n_features_in_} features as input."
                )
        if reset:
            self.n_features_in_: int = X.shape[1]
        return X if self.encoding_ is None else self.encoding_.encode(self._table(X), allow_missing)

    def _table(self, X: Any) -> pd.DataFrame:
        if isinstance(X, pd.DataFrame):
            return X
        values = X.toarray() if hasattr(X, "toarray") else X
        return pd.DataFrame(values, columns=self.feature_names_in_)

    @property
    def feature_names_in_(self) -> Array:
        if self.encoding_ is None:
            raise AttributeError("The model was fitted on an array, whose columns have no names.")
        return np.array([column.name for column in self.encoding_.columns], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    # The file.

    def save(self, path: PathLike) -> None:
        """Write the model, with all that further training needs. `qbm.load` reads it."""
        if not self._progress.states:
            self._states()
        progress, arrays = self._progress, nest("best", self._progress.best)
        for k, state in enumerate(progress.states):
            arrays |= nest(f"stage{k}", state)
        kind = next(c.__name__ for c in type(self).__mro__ if c.__module__.startswith("qbm."))
        write_archive(path, kind, self._settings(), arrays)

    def _settings(self) -> dict[str, Any]:
        params, progress = self.get_params(deep=False), self._progress
        params["sampler"] = describe(self.sampler)
        params["random_state"] = None if self.random_state is None else self.seed_
        return {
            "params": params,
            "seed": self.seed_,
            "n_features": self.n_features_in_,
            "n_updates": self._first_round,
            "sampling": self._sampling,
            "account": asdict(self._account),
            "encoding": self.encoding_ and self.encoding_.to_settings(),
            "fingerprint": self._fingerprint,
            "stages": [len(progress.states), self._stages_needed],
            "step": progress.step,
            "finished": progress.finished,
            "cpu_seconds": progress.cpu_seconds,
            "history": progress.history,
        }

    @classmethod
    def _restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> Self:
        params = with_tuples(settings["params"])
        params["sampler"] = restore(params["sampler"])
        model = cls(**params)
        model._begun_with = model._plain_params()
        model.seed_, model.n_features_in_ = settings["seed"], settings["n_features"]
        model._first_round, model._account = settings["n_updates"], Account(**settings["account"])
        model._sampling = tuple(settings["sampling"])
        model.encoding_ = settings["encoding"] and Encoding.from_settings(settings["encoding"])
        model._fingerprint, model._folder = settings["fingerprint"], folder
        n_begun, model._stages_needed = settings["stages"]
        model._progress = Progress(
            states=tuple(unnest(f"stage{k}", arrays) for k in range(n_begun)),
            step=settings["step"],
            finished=settings["finished"],
            cpu_seconds=settings["cpu_seconds"],
            history=tuple(settings["history"]),
        )
        if any(key.startswith("best/") for key in arrays):
            model._progress = replace(model._progress, best=unnest("best", arrays))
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
