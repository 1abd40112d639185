"""Classifiers that are one joint machine over the inputs and label columns."""

from collections.abc import Mapping
from typing import Any, Self

import dimod
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from qbm.data.levels import Levels
from qbm.data.rows import LabelledRows, Rows
from qbm.estimators.classifiers import Classifier
from qbm.estimators.reading import Data, Declared
from qbm.estimators.recipes import Recipe
from qbm.estimators.row_model import RowModel, check_same_size
from qbm.ising import Array, Estimate, Graph
from qbm.ising.kinds import Kinds
from qbm.models.machine import Machine
from qbm.samplers import Sampler, SamplerLike
from qbm.support.errors import InputError, unknown
from qbm.support.randomness import RandomState
from qbm.support.state import State
from qbm.training.objectives import Objective
from qbm.training.stages import Stage


class MachineClassifier(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Classifier):
    """The visible units are the inputs, and then `n_copies` sets of a unit for each class."""

    objective: str
    n_copies = 1

    # What a model adds.

    def _graph(self, n_visible: int) -> Graph:
        raise NotImplementedError

    def _objective(self, machine: Machine, sampler: Sampler) -> Objective:
        raise NotImplementedError

    def _kinds(self, inputs: Rows) -> Kinds | None:
        """Of all the visible units, unless they are binary."""
        return None

    # Training.

    def _joint(self, data: Data) -> Data:
        """Without classes, the label units are missing."""
        inputs = data.rows
        classes = np.full(inputs.n_rows, -1) if data.classes is None else data.classes
        rows = LabelledRows(inputs, classes, len(self.classes_), self.n_copies, self._kinds(inputs))
        return data._replace(rows=rows)

    def _check_warm_start(self, state: State, data: Data) -> None:
        check_same_size(state, self._graph(int(state["n_visible"])))

    def _last_stage(
        self, earlier: tuple[State, ...], start: State | None, data: Data, recipe: Recipe
    ) -> Stage:
        if (np.asarray(data.classes) < 0).any():
            raise InputError("Training goes on with the classes that it has, and cannot add any.")
        rows = self._joint(data).rows
        graph = self._graph(rows.width)
        if start:
            initial = Machine.from_state(start, graph)
        else:
            initial = recipe.untrained(graph, rows.means, rows.n_counted, rows.kinds)
        return recipe.stage(initial, self._objective(initial, recipe.sampler), rows)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """One more pass over these rows, at a rate that falls as 1 / sqrt(updates).

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        classes
            In the first call: all of them, if `y` lacks some.
        """
        return self._one_pass(X, y if y is None else Declared(y, classes), sample_weight)

    # Questions.

    @property
    def _model(self) -> RowModel:
        state, name = self._states()[-1], self.label_name_ or "label"
        labels = [f"{name}={level}" for level in self.classes_] * self.n_copies
        if self.encoding_ and self.encoding_.kinds:
            return RowModel(self, state, labels)
        grey = np.setdiff1d(np.arange(self.scale_.shape[1]), self._binary)
        return RowModel(self, state, labels, self.scale_, grey)

    @property
    def _model_of_rows(self) -> RowModel:
        model = self._model
        if self.objective == "discriminative":
            raise InputError("A discriminative RBM has no model of rows. Use objective='hybrid'.")
        return model

    @property
    def machine_(self) -> Machine:
        """The parameters in spin units: the inputs, the classes, and then the hidden units."""
        return Machine.from_state(self._states()[-1])

    @property
    def _n_features_out(self) -> int:
        return self.machine_.graph.n_spins - self.machine_.n_visible

    def _data(self, X: Any, y: Any = None, sample_weight: Any = None) -> Data:
        data = self._read_inputs(X, reset=False) if y is None else self._read(X, y, reset=False)
        if data.classes is not None and (data.classes < 0).any():
            raise InputError("A label is no class of the model, and so has no probability.")
        return self._joint(data.weighted(sample_weight))

    def _sampled(self, known: Array) -> Array:
        """The labels are more values to complete, unless the machine has no model of rows."""
        if self.objective == "discriminative":
            return super()._sampled(known)
        model = self._model
        known = np.pad(known, [(0, 0), (0, len(model.label_names))], constant_values=np.nan)
        labels = model.questions.complete(known, 0, self.seed_)[0][:, model.width :]
        return labels.reshape(len(known), -1, len(self.classes_)).mean(axis=1)

    def log_likelihood(
        self, X: Any, y: Any = None, method: str = "auto", n_steps: int | None = None,
        random_state: RandomState = None, sample_weight: Any = None,
    ) -> Estimate:  # fmt: skip
        """The mean ln P(row, class) or, without `y`, the mean ln P(row).

        Where the classes are bits, the second also counts their states that are no class.

        Parameters
        ----------
        X, y
            As in `score`.
        method, n_steps, random_state, sample_weight
            As in `RBM.log_likelihood`.
        """
        data = self._data(X, y, sample_weight)
        return self._model_of_rows.log_likelihood(data, method, n_steps, random_state)

    def score_samples(self, X: Any, y: Any = None) -> Array:
        """The same for each row.

        Parameters
        ----------
        X, y
            As in `log_likelihood`.
        """
        return self._model_of_rows.score_samples(self._data(X, y))

    def transform(self, X: Any, method: str = "auto") -> Array:
        """P(hidden unit = 1 | row), as (rows, hidden units), with the class unknown.

        Parameters
        ----------
        X, method
            As in `RBM.transform`.
        """
        return self._model.transform(X, self._data(X), method)

    def complete(
        self, X: Any, y: Any = None, n_draws: int | None = None, random_state: RandomState = None
    ) -> Any:
        """Fill each NaN from the rest of its row, and from its class if that is given.

        Parameters
        ----------
        X, y
            As in `log_likelihood`.
        n_draws, random_state
            As in `RBM.complete`.
        """
        return self._model_of_rows.complete(X, self._data(X, y), n_draws, random_state)

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None, n_sweeps: int | None = None, *,
        given: Any = None, beta: float = 1.0, sampler: SamplerLike = None,
    ) -> Any:  # fmt: skip
        """Rows in the columns and units of the training data, of one class or of all.

        A column of grey values gets its mean given the drawn hidden units, since its unit would
        only give the ends of its range.

        Parameters
        ----------
        n_samples, random_state, n_sweeps, beta, sampler
            As in `RBM.sample`.
        given
            A class; or a dictionary of columns, which may hold one under the label's name ("label"
            if it had none).
        """
        model, name = self._model_of_rows, self.label_name_ or "label"
        cells = dict(given) if isinstance(given, Mapping) else {name: given}
        label = cells.pop(name, None)
        chosen = -1 if label is None else Levels(self.classes_.tolist()).index(label)
        if chosen is None:
            raise unknown("class", label, self.classes_)
        row = model.given_row(cells)
        data = self._read_inputs(row, reset=False)._replace(classes=np.array([chosen]))
        return model.sample(
            row, self._joint(data), n_samples, random_state, n_sweeps, beta, sampler
        )

    def to_bqm(self, vartype: Any = "BINARY", penalty: float | None = None) -> dimod.BQM:
        """The energy of the joint machine: the inputs, the label units, and the hidden ones.

        Parameters
        ----------
        vartype, penalty
            As in `RBM.to_bqm`.
        """
        return self._model.to_bqm(vartype, penalty)
