"""Classifiers built from RBMs."""

import warnings
from collections.abc import Mapping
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
from qbm.estimators.layered import greedy_stage, hidden_sizes
from qbm.ising import Array, Estimate, LayeredGraph
from qbm.ising.graph import check_size
from qbm.models.machine import Machine
from qbm.models.network import forward, layers_of, sigmoid
from qbm.samplers import SamplerLike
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
from qbm.support.state import State
from qbm.training.backpropagation import BackpropagationStage
from qbm.training.objectives import Discriminative, Generative, Objective, each_class
from qbm.training.stages import Stage

MAX_CLASSES = 1000


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, Estimator):
    """Any labels, and any numbers: those outside [0, 1] are scaled by the training range."""

    def _log_odds(self, inputs: Array) -> Array:
        """(rows, n_classes): ln P(class | row), up to a constant per row."""
        raise NotImplementedError

    def _read_rows(self, X: Any, reset: bool) -> Rows:
        raw = Rows(self._matrix(X, reset))
        raw.check(probabilities=False)
        if reset:
            self.scale_, self._fitted_recipe = raw.range(), self.recipe
            at_ends = ((part == self.scale_[0]) | (part == self.scale_[1]) for part in raw.chunks())
            self._binary = np.flatnonzero(np.all([part.all(axis=0) for part in at_ends], axis=0))
        return Rows(raw.matrix, self.scale_)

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
        return Data(rows, self._indices(labels))

    def _indices(self, labels: Array) -> Array:
        """Each label's class, in whatever spelling; -1 for one that training did not have."""
        (codes, distinct), levels = pd.factorize(labels), Levels(self.classes_.tolist())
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
        right = self._log_probabilities(data.rows).argmax(axis=1) == data.classes
        return float(np.average(right, weights=sample_weight))

    def _one_hot(self, data: Data) -> Array:
        return np.equal.outer(np.asarray(data.classes), np.arange(len(self.classes_)))

    def _log_probabilities(self, rows: Rows) -> Array:
        with serial_blas():
            odds = [
                self._log_odds(chunk[first : first + 256])
                for chunk in rows.chunks()
                for first in range(0, len(chunk), 256)
            ]
        return log_softmax(np.concatenate(odds), axis=1)

    def _validation_score(self, data: Data) -> Estimate:
        """The mean ln P(class | row), over the rows whose class was seen in training."""
        mean = self._log_probabilities(data.rows)[self._one_hot(data)].mean()
        return Estimate(float(mean), 0.0, "exact")

    def predict_log_proba(self, X: Any) -> Array:
        self._states()
        return self._log_probabilities(self._read_rows(X, reset=False))

    def predict_proba(self, X: Any) -> Array:
        """(rows, classes), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {
            "classes": self.classes_,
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
    """An RBM over the features and one unit per class. P(class | row) is exact.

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
        check_size(LayeredGraph((data.rows.width + len(self.classes_), self.n_hidden)))

    def _stage(self, k: int, earlier: tuple[State, ...], data: Data) -> Stage:
        rows, one_hot = data.rows, self._one_hot(data)
        means = np.concatenate([rows.means, one_hot.mean(axis=0)])
        graph = LayeredGraph((len(means), int(self.n_hidden)))
        initial = recipes.untrained(self, graph, means, rows.n_rows, "weights")

        def take(indices: Array) -> Array:
            return np.hstack([rows.take(indices), one_hot[indices]])

        objective = self._objective(initial)
        return recipes.stage(self, initial, objective, take, rows.n_rows, recipes.schedule(self))

    def _objective(self, machine: Machine) -> Objective:
        labels = each_class(machine, len(self.classes_))
        if self.objective == "discriminative":
            return Discriminative(labels)
        generative = Generative(machine, self._sampler())
        if self.objective == "generative":
            return generative
        return Discriminative(labels, generative, self.generative_weight)

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None, n_sweeps: int | None = None, *,
        given: Any = None, beta: float = 1.0, sampler: SamplerLike = None,
    ) -> Any:  # fmt: skip
        """Rows of one class, in the columns and units of the training data. See `RBM.sample`.

        `given` is the class, or a dictionary that holds it under the label's name ("label" if it
        had none) beside any other columns. A column of more than two numbers gets its mean given
        the drawn hidden units, since its unit would only give the ends of its range.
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
        raw = Rows(self._matrix(row, False, allow_missing=True))
        inputs = Rows(raw.matrix, self.scale_).take(slice(None))[0]
        known = np.append(inputs, np.arange(len(self.classes_)) == chosen)
        rng = stream(self._next_seed(random_state), "sample")
        spins = self._draw(known, n_samples, rng, n_sweeps, beta, sampler)
        odds = self._log_odds_of_units(spins, beta)[:, :n_inputs]
        units = sigmoid(odds)
        units[:, self._binary] = spins[:, self._binary] > 0
        values = self.scale_[0] + units * (self.scale_[1] - self.scale_[0])
        values = np.where(np.isnan(inputs), values, raw.matrix)
        if self.encoding_ is None:
            return values
        return self._as_table(self.encoding_.choose_levels(values, odds, rng), row)

    def _log_odds(self, inputs: Array) -> Array:
        machine = self.machine_
        clamp = each_class(machine, len(self.classes_))
        return -free_energy_and_grad(machine, clamp, 2 * inputs - 1).value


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

    def _n_stages(self) -> int:
        return len(hidden_sizes(self.n_hidden)) + 1

    def _check_model(self, data: Data) -> None:
        check_size(LayeredGraph((data.rows.width, *hidden_sizes(self.n_hidden))))
        check_number("ridge", self.ridge)
        if self.n_epochs is not None:
            check_count("n_epochs", self.n_epochs, low=0)
        if self.backprop_rate is not None:
            check_positive("backprop_rate", self.backprop_rate, high=10)

    def _stage(self, k: int, earlier: tuple[State, ...], data: Data) -> Stage:
        if k < self._run.n_stages - 1:
            return greedy_stage(
                self, hidden_sizes(self.n_hidden)[k], earlier, data, self._first_round
            )
        classic = self.recipe == "classic"
        enough = max(30, 3000 // -(-data.rows.n_rows // 100))
        return BackpropagationStage(
            [Machine.from_state(state) for state in earlier],
            data.rows,
            self._one_hot(data),
            enough if self.n_epochs is None else self.n_epochs,
            self.backprop_rate or (0.1 if classic else 0.01),
            recipes.weight_decay(self, data.rows.n_rows),
            self.ridge,
            classic,
            self.seed_,
        )

    def _log_odds(self, inputs: Array) -> Array:
        sums = forward(layers_of(self._states()[-1]), inputs)[-1]
        return -np.logaddexp(0, -sums) if self._fitted_recipe == "classic" else sums
