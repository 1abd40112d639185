"""An RBM with a unit for the class."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qbm.core import free_energy_and_grad
from qbm.data.rows import Rows
from qbm.estimators.machine_classifier import MachineClassifier
from qbm.estimators.reading import Data
from qbm.ising import Array, Graph, LayeredGraph
from qbm.ising.graph import check_size
from qbm.ising.kinds import Categorical, Kinds, padded
from qbm.models.machine import Machine
from qbm.samplers import Sampler
from qbm.samplers.registry import for_training
from qbm.support.errors import (
    check_choice,
    check_count,
    check_positive,
)
from qbm.support.state import State
from qbm.training.objectives import Discriminative, Generative, Objective, each_class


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
        if data.rows.kinds and self.objective != "discriminative":  # before the trial
            for_training(self._sampler()).check_converts()

    def _graph(self, n_visible: int) -> Graph:
        return LayeredGraph((n_visible, int(self.n_hidden)))

    def _kinds(self, inputs: Rows) -> Kinds | None:
        """A device that is used as it is cannot hold a one-hot penalty, so its classes are bits."""
        if self._run.progress.states:
            return self.machine_.kinds
        abilities = for_training(self._sampler()).abilities
        plain_device = abilities.cost and not abilities.weighted
        if not inputs.kinds and (self.numbers == "codes" or plain_device):
            return None
        return Kinds.of(
            [*padded(inputs.kinds, inputs.width).columns, Categorical(len(self.classes_))]
        )

    def _objective(self, machine: Machine, sampler: Sampler) -> Objective:
        labels = each_class(machine, len(self.classes_))
        if self.objective == "discriminative":
            return Discriminative(labels)
        generative = Generative(machine, sampler)
        if self.objective == "generative":
            return generative
        return Discriminative(labels, generative, self.generative_weight)

    def _model_of_inputs(self, state: State) -> Machine:
        """A discriminative RBM knows only the columns' means, and takes them as independent."""
        whole, n_inputs = Machine.from_state(state), self.scale_.shape[1]
        if self.objective != "discriminative":
            return whole
        means = np.append((whole.centre * whole.scales)[:n_inputs], 0.0)
        graph, fields = LayeredGraph((n_inputs, 1)), -np.arctanh(means.clip(-0.9999, 0.9999))
        machine = Machine.centred(graph, n_inputs, fields, np.zeros(n_inputs), means)
        return machine.with_kinds(self.encoding_.kinds if self.encoding_ else None, whole.floors)

    def _scorer(self, state: State) -> Callable[[Array], Array]:
        machine = Machine.from_state(state)
        clamp = each_class(machine, len(self.classes_))
        return lambda inputs: -free_energy_and_grad(machine, clamp, 2 * inputs - 1).value
