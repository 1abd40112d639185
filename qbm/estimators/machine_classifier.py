"""Classifiers that are one machine over inputs and labels, and so can draw rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qbm.data.levels import Levels
from qbm.data.rows import Rows
from qbm.estimators.classifiers import Classifier
from qbm.estimators.drawing import MachineEstimator
from qbm.ising import Array
from qbm.models.network import sigmoid
from qbm.samplers import SamplerLike
from qbm.support.errors import (
    InputError,
    unknown,
)
from qbm.support.randomness import RandomState, stream


class MachineClassifier(Classifier, MachineEstimator):
    """The visible units are the inputs, and then one or more sets of a unit for each class."""

    objective: str

    def _chances(self, known: Array) -> Array:
        """The labels are more cells to complete, unless the machine has no model of rows."""
        if self.objective == "discriminative":
            return super()._chances(known)
        (n_rows, width), n_visible = known.shape, self.machine_.n_visible
        known = np.pad(known, [(0, 0), (0, n_visible - width)], constant_values=np.nan)
        labels = self._questions().complete(known, 0, self.seed_)[0][:, width:]
        return labels.reshape(n_rows, -1, len(self.classes_)).mean(axis=1)

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None, n_sweeps: int | None = None, *,
        given: Any = None, beta: float = 1.0, sampler: SamplerLike = None,
    ) -> Any:  # fmt: skip
        """Rows of one class, in the columns and units of the training data.

        A column of grey values gets its mean given the drawn hidden units, since its unit would
        only give the ends of its range.

        Parameters
        ----------
        n_samples, random_state, n_sweeps, beta, sampler
            As in `RBM.sample`.
        given
            The class, or a dictionary that holds it under the label's name ("label" if it had none)
            beside any other columns.
        """
        self._states()
        if self.objective == "discriminative":
            raise InputError("A discriminative RBM has no model of rows. Use objective='hybrid'.")
        n_inputs, name = self.scale_.shape[1], self.label_name_ or "label"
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
        labels = np.resize(self._one_hot(chosen), self.machine_.n_visible - n_inputs)
        known = np.append(inputs, labels)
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
