"""An RBM with a unit for the class."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qbm.core import free_energy_and_grad
from qbm.data.rows import Rows
from qbm.estimators import recipes
from qbm.estimators.machine_classifier import MachineClassifier
from qbm.estimators.reading import Data
from qbm.estimators.recipes import Course
from qbm.ising import Array, Graph, LayeredGraph
from qbm.ising.graph import check_size
from qbm.ising.kinds import BINARY, Kinds
from qbm.models.machine import Machine
from qbm.samplers import Population, Sampler
from qbm.samplers.registry import for_kinds, for_training
from qbm.support.errors import (
    check_choice,
    check_count,
    check_positive,
)
from qbm.support.state import State
from qbm.training.objectives import Discriminative, Generative, Objective, each_class, guessed
from qbm.training.stages import Stage


@dataclass(eq=False, repr=False)
class RBMClassifier(MachineClassifier):
    """An RBM over the features and a categorical unit for the class.

    P(class | row) is exact for a whole row. Missing cells are summed out, as in `RBM.complete`;
    the discriminative objective, which has no model of them, takes the columns as independent.

    Parameters
    ----------
    n_hidden
        The number of hidden units.
    objective : "hybrid", "generative" or "discriminative"
        -ln P(class | row), -ln P(row, class), or the first plus `generative_weight` times the
        second. The discriminative objective needs no sampler.
    generative_weight
        Of -ln P(row, class) in the hybrid objective.

    References
    ----------
    Larochelle and Bengio, Classification using discriminative restricted Boltzmann machines,
    2008.

    Examples
    --------
    >>> rows = qbm.data.bars_and_stripes(3)
    >>> labels = rows.sum(axis=1) > 4
    >>> qbm.RBMClassifier(4, sampler="sa", n_updates=20).fit(rows, labels).predict_proba(rows).shape
    (14, 2)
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

    def _model_of_inputs(self) -> tuple[Machine, State]:
        """Independent columns, whose means are all that a discriminative RBM knows of them."""
        whole, n_inputs = self.machine_, self.scale_.shape[1]
        means = np.append((whole.centre * whole.scales)[:n_inputs], 0.0)
        graph, fields = LayeredGraph((n_inputs, 1)), -np.arctanh(means.clip(-0.9999, 0.9999))
        machine = Machine.centred(graph, n_inputs, fields, np.zeros(n_inputs), means)
        if not whole.kinds or set(codes := whole.kinds.codes[:-1]) == {BINARY}:
            return machine, {}
        return machine.with_kinds(Kinds.of(codes), whole.floors), {}

    def _scorer(self, state: State) -> Callable[[Array], Array]:
        machine, models_rows = Machine.from_state(state), self.objective != "discriminative"
        clamp = each_class(machine, len(self.classes_))

        def scores(inputs: Array) -> Array:
            values = guessed(machine, 2 * inputs - 1, models_rows)
            return -free_energy_and_grad(machine, clamp, values).value

        return scores
