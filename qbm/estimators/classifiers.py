"""What every classifier shares: labels, scaled inputs and predictions."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import log_softmax, logsumexp
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from qbm.data.levels import Levels
from qbm.data.rows import Rows
from qbm.estimators.base import Estimator
from qbm.estimators.reading import Data, Declared
from qbm.evaluation.inference import Questions
from qbm.ising import Array, Estimate
from qbm.models.imputation import N_FILLINGS, fillings
from qbm.models.machine import Machine
from qbm.support.compute import working
from qbm.support.errors import (
    InputError,
)
from qbm.support.progress import tracked
from qbm.support.randomness import stream
from qbm.support.state import State, unnest

MAX_CLASSES = 1000
# In widths of a column's training range, beyond its ends.
_FAR_FOR_GREY, _FAR_FOR_GAUSSIAN = 0.5, 3.0
_CELLS_AT_ONCE = 2**21
_UNSEEN = 1e-3  # about what a few hundred draws can miss, shared among the classes
_N_CHECKED_FILLINGS = 128  # for a standard error under 0.05


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, Estimator):
    """Any labels, and any columns. Grey values, such as pixels, are scaled to [0, 1].

    Attributes
    ----------
    classes_ : (classes,)
        The distinct labels, sorted.
    """

    _role = "classifier"

    def _scorer(self, state: State) -> Callable[[Array], Array]:
        """From whole inputs (rows, width) to ln P(class | row), up to a constant per row."""
        raise NotImplementedError

    def _may_overfit(self, data: Data) -> bool:
        return True

    def _read_inputs(self, X: Any, reset: bool, sample_weight: Any = None) -> Data:
        data = self._units(X, reset, sample_weight=sample_weight)
        raw = data.rows
        raw.check(probabilities=False)
        if reset:
            self.scale_, self._fitted_recipe = raw.range(), self.recipe
            self._binary = np.flatnonzero(raw.shares_at(self.scale_) == 1)
        else:
            self._check_range(raw)
        return data if raw.kinds else data._replace(rows=Rows(raw.matrix, self.scale_, raw.weights))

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

    def _read(self, X: Any, y: Any, reset: bool, sample_weight: Any = None) -> Data:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y, classes = y if isinstance(y, Declared) else (y, None)
        rows, log_terms, _ = self._read_inputs(X, reset, sample_weight)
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
            self.classes_ = np.unique(labels if classes is None else classes)
            self.label_name_ = (
                str(y.name) if isinstance(y, pd.Series) and y.name is not None else None
            )
            if not 2 <= len(self.classes_) <= MAX_CLASSES:
                raise InputError(
                    f"The labels hold {len(self.classes_):,} class(es);"
                    f" from 2 to {MAX_CLASSES:,} are needed."
                )
        return Data(rows, log_terms, self._indices(labels))

    def _indices(self, labels: Array) -> Array:
        """Each label's class, in whatever spelling; -1 for one that training did not have."""
        codes, distinct = pd.Index(labels).factorize()
        levels = Levels(list(pd.Index(self.classes_)))
        found = np.array([-1 if k is None else k for k in map(levels.index, distinct)])[codes]
        if (new := found < 0).any():
            cause = f"{new.sum():,} of {len(new):,} labels, such as {str(labels[new][0])!r},"
            cause += " are no class of the model"
            if new.mean() > 0.5:
                raise InputError(f"{cause}: {', '.join(map(str, self.classes_[:10]))}.")
            warnings.warn(f"{cause}, and count as wrong.", stacklevel=4)
        return found

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted.

        Parameters
        ----------
        X : (rows, columns)
            In the form of the training rows.
        y : (rows,)
            The true labels.
        sample_weight : (rows,)
            How much each row counts.
        """
        self._states()
        data = self._read(X, y, False, sample_weight)
        right = self._predicted(data.rows).argmax(axis=1) == data.classes
        return float(np.average(right, weights=data.rows.weights))

    def _one_hot(self, classes: Any) -> Array:
        return np.equal.outer(np.asarray(classes), np.arange(len(self.classes_)))

    def _log_probabilities(self, state: State, rows: Rows) -> Array:
        """Quickly, so missing cells get only a few unchecked draws."""
        step = int(np.clip(_CELLS_AT_ONCE // (64 * len(self.classes_)), 1, 256))
        scores, rng, found = self._scorer(state), stream(self.seed_, "fillings"), []
        with working("Predicting"):
            for first in tracked("Rows", range(0, rows.n_rows, step)):
                part = rows.take(slice(first, first + step))
                if not rows.has_missing:
                    found.append(scores(part))
                    continue
                filled = fillings(self._model_of_inputs(state), part, N_FILLINGS, rng)
                each = [log_softmax(scores(one), axis=1) for one in filled.swapaxes(0, 1)]
                found.append(logsumexp(each, axis=0))
        return log_softmax(np.concatenate(found), axis=1)

    def _predicted(self, rows: Rows) -> Array:
        """Missing values are marginalised. Their means would stand for one mode, and seem sure."""
        state, is_sampled = self._states()[-1], self._needs_sampling(rows)
        if not is_sampled.any():
            return self._log_probabilities(state, rows)
        found = np.empty((rows.n_rows, len(self.classes_)))
        if not is_sampled.all():
            found[~is_sampled] = self._log_probabilities(
                state, rows.only(np.flatnonzero(~is_sampled))
            )
        with working("Predicting"):
            sampled = self._sampled(rows.take(np.flatnonzero(is_sampled)))
        sampled[sampled == 0] = _UNSEEN / len(self.classes_)
        found[is_sampled] = np.log(sampled / sampled.sum(axis=1, keepdims=True))
        return found

    def _needs_sampling(self, rows: Rows) -> Array:
        """For which rows `_log_probabilities` is only a guess."""
        if not rows.has_missing:
            return np.zeros(rows.n_rows, bool)
        return np.concatenate([np.isnan(chunk).any(axis=1) for chunk in rows.chunks()])

    def _model_of_inputs(self, state: State) -> Machine:
        """A machine whose first visible units are the inputs."""
        return Machine.from_state(state)

    def _sampled(self, known: Array) -> Array:
        """P(class | row), averaged over draws of the NaN in `known`.

        A grey cell gets its mean given the drawn hidden units, if it is coupled to any.
        """
        states = self._states()
        machine, state = self._model_of_inputs(states[-1]), states[-1]
        chains = unnest("samplers/model", states[0])
        questions, (n_rows, width) = Questions(machine, chains, self.seed_), known.shape
        step = max(1, _CELLS_AT_ONCE // (_N_CHECKED_FILLINGS * machine.graph.n_spins))
        rows_have_kinds = self.encoding_ and self.encoding_.kinds
        smooths = machine.problem.couplings.any() and not rows_have_kinds
        grey = np.setdiff1d(np.arange(width * smooths), self._binary)
        probabilities = []
        for part in tracked("Rows", np.split(known, range(step, n_rows, step))):
            spins = questions.complete(part, _N_CHECKED_FILLINGS, self.seed_)[1]
            spins = spins.reshape(-1, machine.graph.n_spins)
            spins[:, grey] = np.tanh(-machine.problem.local_fields(spins[None], grey)[0])
            seen = part.repeat(_N_CHECKED_FILLINGS, axis=0)
            filled = np.where(np.isnan(seen), (spins[:, :width] + 1) / 2, seen)
            each = np.exp(self._log_probabilities(state, Rows(filled)))
            probabilities.append(each.reshape(len(part), _N_CHECKED_FILLINGS, -1).mean(axis=1))
        return np.concatenate(probabilities)

    def _held_out_score(self, state: State, data: Data) -> Estimate:
        """The mean ln P(class | row), over the rows whose class was seen in training."""
        data = data.only(np.flatnonzero(np.asarray(data.classes) >= 0))
        found = self._log_probabilities(state, data.rows)[self._one_hot(data.classes)]
        value = float(np.average(found, weights=data.rows.weights))
        if data.rows.has_missing:  # the logarithm of an average of draws is too low, on average
            method = f"exact, for {N_FILLINGS} draws of the missing cells"
            return Estimate(value, np.nan, method, bound="lower")
        return Estimate(value, 0.0, "exact")

    def predict_log_proba(self, X: Any) -> Array:
        """ln P(class | row), as (rows, classes).

        Parameters
        ----------
        X : (rows, columns)
            In the form of the training rows.
        """
        self._states()
        return self._predicted(self._read_inputs(X, reset=False).rows)

    def predict_proba(self, X: Any) -> Array:
        """P(class | row), as (rows, classes) in the order of `classes_`.

        Parameters
        ----------
        X : (rows, columns)
            In the form of the training rows.
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        """The likeliest label of each row.

        Parameters
        ----------
        X : (rows, columns)
            In the form of the training rows.
        """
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
