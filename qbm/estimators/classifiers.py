"""Classifiers built from RBMs."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from qbm.core import free_energy_and_grad
from qbm.data.levels import Levels
from qbm.data.rows import Rows
from qbm.estimators import recipes
from qbm.estimators.base import Data, Estimator
from qbm.estimators.drawing import MachineEstimator
from qbm.estimators.layered import filled_rows, greedy_stage, hidden_sizes
from qbm.estimators.recipes import Course
from qbm.ising import Array, Estimate, Graph, LayeredGraph
from qbm.ising.graph import check_size
from qbm.ising.kinds import BINARY, Kinds
from qbm.models.machine import Machine
from qbm.models.network import forward, layers_of, sigmoid
from qbm.samplers import Population, Sampler, SamplerLike
from qbm.samplers.registry import for_kinds, for_training
from qbm.support.compute import serial_blas
from qbm.support.errors import (
    InputError,
    check_choice,
    check_count,
    check_number,
    check_positive,
    unknown,
)
from qbm.support.randomness import RandomState, stream
from qbm.support.state import State, nest, unnest
from qbm.training.backpropagation import BackpropagationStage
from qbm.training.objectives import Discriminative, Generative, Objective, each_class, guessed
from qbm.training.stages import Stage
from qbm.training.trial import best_of

MAX_CLASSES = 1000
# In widths of a column's training range, beyond its ends.
_FAR_FOR_GREY, _FAR_FOR_GAUSSIAN = 0.5, 3.0
_CELLS_AT_ONCE = 2**21


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, Estimator):
    """Any labels, and any columns. Grey values, such as pixels, are scaled to [0, 1]."""

    _role = "classifier"

    def _scorer(self, state: State) -> Callable[[Array], Array]:
        """From inputs (rows, width) to ln P(class | row), up to a constant per row."""
        raise NotImplementedError

    def _may_overfit(self, data: Data) -> bool:
        return True

    def _read_rows(self, X: Any, reset: bool) -> Rows:
        raw = self._units(X, reset).rows
        raw.check(probabilities=False)
        if reset:
            self.scale_, self._fitted_recipe = raw.range(), self.recipe
            self._binary = np.flatnonzero(raw.shares_at(self.scale_) == 1)
        else:
            self._check_range(raw)
        return raw if raw.kinds else Rows(raw.matrix, self.scale_)

    def _check_range(self, raw: Rows) -> None:
        """Grey values are clipped to their range. A Gaussian unit can go some way past its own."""
        low, high = self.scale_
        reach = (high - low) * (_FAR_FOR_GAUSSIAN if raw.kinds else _FAR_FOR_GREY)
        if (raw.ends[0] >= low - reach).all() and (raw.ends[1] <= high + reach).all():
            return
        far = np.vstack([(part < low - reach) | (part > high + reach) for part in raw.chunks()])
        if not (rows := far.any(axis=1)).any():
            return
        names = (
            [c.name for c, _ in self.encoding_.used for _ in range(c.width)]
            if self.encoding_
            else range(raw.width)
        )
        cause = (
            f"{rows.sum():,} of {raw.n_rows:,} rows lie far outside the range of the training rows,"
            f" such as row {rows.argmax()} (counting from 0) in column"
            f" {names[far[rows.argmax()].argmax()]!r}."
        )
        if rows.mean() > 0.5:
            raise InputError(f"{cause} Give them the units and scaling that training had.")
        effect = "are extrapolated" if raw.kinds else "count as the nearest end of that range"
        warnings.warn(f"{cause} Their values {effect}.", stacklevel=4)

    def _read(self, X: Any, y: Any, reset: bool) -> Data:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        rows = self._read_rows(X, reset)
        try:
            labels = (
                y.infer_objects().to_numpy()
                if isinstance(y, pd.Series)
                else column_or_1d(y, warn=True)
            )
        except ValueError as error:
            raise InputError(f"There must be one label for each row: {error}") from error
        if len(labels) != rows.n_rows:
            raise InputError(f"There are {rows.n_rows} rows, but {len(labels)} labels.")
        if (missing := pd.isna(labels)).any():
            raise InputError(
                f"The label of row {missing.argmax()} (counting from 0) is missing (NaN)."
            )
        if reset:
            try:
                check_classification_targets(labels)
            except (ValueError, TypeError) as error:
                raise InputError(str(error)) from error
            self.classes_ = np.unique(labels)
            self.label_name_ = (
                str(y.name) if isinstance(y, pd.Series) and y.name is not None else None
            )
            if not 2 <= len(self.classes_) <= MAX_CLASSES:
                raise InputError(
                    f"The labels hold {len(self.classes_):,} class(es);"
                    f" from 2 to {MAX_CLASSES:,} are needed."
                )
        return Data(rows, classes=self._indices(labels))

    def _indices(self, labels: Array) -> Array:
        """Each label's class, in whatever spelling; -1 for one that training did not have."""
        (codes, distinct), levels = (
            pd.Index(labels).factorize(),
            Levels(list(pd.Index(self.classes_))),
        )
        found = np.array([-1 if (k := levels.index(label)) is None else k for label in distinct])[
            codes
        ]
        if (new := found < 0).any():
            cause = f"{new.sum():,} of {len(new):,} labels, such as {str(labels[new][0])!r},"
            cause += " are no class of the model"
            if new.mean() > 0.5:
                raise InputError(f"{cause}: {', '.join(map(str, self.classes_[:10]))}.")
            warnings.warn(f"{cause}, and count as wrong.", stacklevel=4)
        return found

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted."""
        self._states()
        data = self._read(X, y, reset=False)
        right = (
            self._log_probabilities(self._states()[-1], data.rows).argmax(axis=1) == data.classes
        )
        return float(np.average(right, weights=sample_weight))

    def _class_shares(self, data: Data) -> Array:
        if ((classes := np.asarray(data.classes)) < 0).any():
            raise InputError("warm_start goes on with the classes that it has, and cannot add any.")
        counts = np.bincount(classes, data.rows.weights, len(self.classes_))
        return counts / counts.sum()

    def _one_hot(self, classes: Any) -> Array:
        return np.equal.outer(np.asarray(classes), np.arange(len(self.classes_)))

    def _log_probabilities(self, state: State, rows: Rows) -> Array:
        step = int(np.clip(_CELLS_AT_ONCE // (64 * len(self.classes_)), 1, 256))
        with serial_blas():
            scores = self._scorer(state)
            odds = [scores(rows.take(slice(k, k + step))) for k in range(0, rows.n_rows, step)]
        return log_softmax(np.concatenate(odds), axis=1)

    def _held_out_score(self, state: State, data: Data) -> Estimate:
        """The mean ln P(class | row), over the rows whose class was seen in training."""
        found = self._log_probabilities(state, data.rows)[self._one_hot(data.classes)]
        return Estimate(float(np.average(found, weights=data.rows.weights)), 0.0, "exact")

    def predict_log_proba(self, X: Any) -> Array:
        return self._log_probabilities(self._states()[-1], self._read_rows(X, reset=False))

    def predict_proba(self, X: Any) -> Array:
        """(rows, classes), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _settings(self) -> dict[str, Any]:
        is_time = self.classes_.dtype.kind in "Mm"
        return super()._settings() | {
            "classes": self.classes_.view(np.int64) if is_time else self.classes_,
            "class_type": self.classes_.dtype.str,
            "label_name": self.label_name_,
            "scale": self.scale_,
            "binary": self._binary,
            "fitted_recipe": self._fitted_recipe,
        }

    @classmethod
    def _restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> Self:
        model = super()._restored(settings, arrays, folder)
        model.classes_ = np.array(settings["classes"], settings["class_type"])
        model.label_name_, model.scale_ = settings["label_name"], np.array(settings["scale"])
        model._binary = np.array(settings["binary"], int)
        model._fitted_recipe = settings["fitted_recipe"]
        return model


@dataclass(eq=False, repr=False)
class RBMClassifier(Classifier, MachineEstimator):
    """An RBM over the features and a categorical unit for the class. P(class | row) is exact.

    Parameters
    ----------
    objective : "hybrid", "generative" or "discriminative"
        -ln P(class | row), -ln P(row, class), or the first plus `generative_weight` times the
        second. The discriminative objective needs no sampler.
    """

    n_hidden: int = 64
    objective: str = "hybrid"
    generative_weight: float = 0.3

    def _check_model(self, data: Data) -> None:
        check_count("n_hidden", self.n_hidden)
        check_choice("objective", self.objective, ("hybrid", "generative", "discriminative"))
        check_positive("generative_weight", self.generative_weight)
        check_size(self._graph(data.rows.width + len(self.classes_)))
        if (kinds := self._kinds(data.rows)) and self.objective != "discriminative":
            for_kinds(for_training(self._sampler()), kinds)  # refuses before the trial

    def _graph(self, n_visible: int) -> Graph:
        return LayeredGraph((n_visible, int(self.n_hidden)))

    def _kinds(self, rows: Rows) -> Kinds | None:
        """A device that is used as it is cannot hold a one-hot penalty, so its classes are bits."""
        sampler = for_training(self._sampler())
        plain_device = sampler.abilities.cost and not isinstance(sampler, Population)
        if not rows.kinds and (self.numbers == "codes" or plain_device):
            return None
        inputs = rows.kinds.codes if rows.kinds else [BINARY] * rows.width
        return Kinds.of([*inputs, len(self.classes_)])

    def _last_stage(
        self, earlier: tuple[State, ...], start: State | None, data: Data, course: Course
    ) -> Stage:
        rows, classes, shares = data.rows, np.asarray(data.classes), self._class_shares(data)
        if start:
            initial = Machine.from_state(start)
        else:
            means = np.concatenate([rows.means, shares])
            graph, kinds = self._graph(len(means)), self._kinds(rows)
            initial = recipes.untrained(self, graph, means, rows.n_counted, kinds, "weights")

        def take(indices: Array) -> Array:
            return np.hstack([rows.take(indices), self._one_hot(classes[indices])])

        return recipes.stage(
            self, initial, self._objective(initial, course.sampler), take, rows, course
        )

    def _objective(self, machine: Machine, sampler: Sampler) -> Objective:
        labels = each_class(machine, len(self.classes_))
        if self.objective == "discriminative":
            return Discriminative(labels)
        generative = Generative(machine, sampler)
        if self.objective == "generative":
            return generative
        return Discriminative(labels, generative, self.generative_weight)

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None, n_sweeps: int | None = None, *,
        given: Any = None, beta: float = 1.0, sampler: SamplerLike = None,
    ) -> Any:  # fmt: skip
        """Rows of one class, in the columns and units of the training data. See `RBM.sample`.

        `given` is the class, or a dictionary that holds it under the label's name ("label" if it
        had none) beside any other columns. A column of grey values gets its mean given the
        drawn hidden units, since its unit would only give the ends of its range.
        """
        n_inputs, name = self.machine_.n_visible - len(self.classes_), self.label_name_ or "label"
        if self.objective == "discriminative":
            raise InputError("A discriminative RBM has no model of rows. Use objective='hybrid'.")
        cells = dict(given) if isinstance(given, Mapping) else {name: given}
        if (label := cells.pop(name, None)) is None:
            classes = ", ".join(map(str, self.classes_[:10]))
            raise InputError(
                f"A classifier draws rows of one class. Give {name!r}: one of {classes}."
            )
        if (chosen := Levels(self.classes_.tolist()).index(label)) is None:
            raise unknown("class", label, self.classes_)
        row = self._given_row(cells)
        raw = self._units(row, reset=False).rows
        self._check_range(raw)
        inputs = (raw if raw.kinds else Rows(raw.matrix, self.scale_)).take(slice(None))[0]
        known = np.append(inputs, np.arange(len(self.classes_)) == chosen)
        rng = stream(self._next_seed(random_state), "sample")
        spins = self._draw(known, n_samples, rng, n_sweeps, beta, sampler)
        if raw.kinds:
            return self._as_table((spins[:, :n_inputs] + 1) / 2, row, rng)
        odds = self._log_odds_of_units(spins, beta)[:, :n_inputs]
        units = sigmoid(odds)
        units[:, self._binary] = spins[:, self._binary] > 0
        values = self.scale_[0] + units * (self.scale_[1] - self.scale_[0])
        values = np.where(np.isnan(inputs), values, raw.matrix)
        if self.encoding_ is None:
            return values
        return self._as_table(self.encoding_.choose_levels(values, odds, rng), row, rng)

    def _scorer(self, state: State) -> Callable[[Array], Array]:
        machine, models_rows = Machine.from_state(state), self.objective != "discriminative"
        clamp = each_class(machine, len(self.classes_))

        def scores(inputs: Array) -> Array:
            values = guessed(machine, 2 * inputs - 1, models_rows)
            return -free_energy_and_grad(machine, clamp, values).value

        return scores


@dataclass(eq=False, repr=False)
class DBNClassifier(Classifier):
    """RBMs stacked by the sampler, `n_updates` each, then tuned by backpropagation.

    Parameters
    ----------
    n_epochs
        Passes of backpropagation in batches of 100. By default, enough for 3,000 batches, and at
        least 30.
    backprop_rate
        By default 0.01, and 0.1 in the classic recipe, which also has sigmoid outputs and squared
        error in place of softmax and cross-entropy.
    ridge
        The penalty per row of the least-squares fit from which the output layer starts.
    """

    n_hidden: tuple[int, ...] = (32, 32)
    n_epochs: int | None = None
    backprop_rate: float | None = None
    ridge: float = 1e-4

    _role = "network"

    def _n_pretrained(self) -> int:
        return len(hidden_sizes(self.n_hidden))

    def _check_warm_start(self, state: State, data: Data) -> None:
        sizes = tuple(biases.shape[1] for _, biases in layers_of(state)[:-1])
        if sizes != hidden_sizes(self.n_hidden) or (np.asarray(data.classes) < 0).any():
            raise InputError(
                f"warm_start goes on with n_hidden={sizes}, and the classes that it has."
            )

    def _check_model(self, data: Data) -> None:
        check_size(LayeredGraph((data.rows.width, *hidden_sizes(self.n_hidden))))
        check_number("ridge", self.ridge)
        if self.n_epochs is not None:
            check_count("n_epochs", self.n_epochs, low=0)
        if self.backprop_rate is not None:
            check_positive("backprop_rate", self.backprop_rate, high=10)

    def _pretraining(self, below: tuple[State, ...], data: Data) -> Stage:
        size = hidden_sizes(self.n_hidden)[len(below)]
        return greedy_stage(self, size, below, data, self._first_round)

    def _last_stage(
        self, earlier: tuple[State, ...], start: State | None, data: Data, course: Course
    ) -> Stage:
        classic, rbms = self.recipe == "classic", [Machine.from_state(state) for state in earlier]
        first = unnest("first", start) if start and not rbms else rbms[0].to_state()
        enough = 3000 // -(-data.rows.n_rows // 100)
        n_epochs = max(30, enough) if self.n_epochs is None else self.n_epochs
        if course.name == "trial":  # in fewer batches, a network may not leave its first plateau
            n_epochs = min(n_epochs, max(enough, -(-n_epochs // 4)))
        return BackpropagationStage(
            rbms,
            filled_rows(Machine.from_state(first), data.rows),
            self._one_hot(data.classes),
            n_epochs,
            self.backprop_rate or (0.1 if classic else 0.01),
            course.weight_decay,
            self.ridge,
            classic,
            self.seed_,
            start if start and not rbms else nest("first", first),
        )

    def _judge_decay(self, state: State, data: Data) -> dict[str, float]:
        """With the factor on the outputs that suits these rows: a network tends to be too sure."""
        outputs, truth = self._log_probabilities(state, data.rows), self._one_hot(data.classes)

        def score(factor: float) -> float:
            found = log_softmax(factor * outputs, axis=1)[truth]
            return float(np.average(found, weights=data.rows.weights))

        sharpness = max(np.geomspace(1, 0.01, 41).tolist(), key=score)
        return {"score": score(sharpness), "sharpness": sharpness}

    def _scorer(self, state: State) -> Callable[[Array], Array]:
        first, layers = Machine.from_state(unnest("first", state)), layers_of(state)
        sharpness = best_of(self._trial).get("sharpness", 1.0) if self._trial else 1.0

        def scores(inputs: Array) -> Array:
            sums = sharpness * forward(layers, filled_rows(first, Rows(inputs)).matrix)[-1]
            return -np.logaddexp(0, -sums) if self._fitted_recipe == "classic" else sums

        return scores
