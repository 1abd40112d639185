"""A classifier on any graph."""

from collections.abc import Callable, Hashable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, cast

import networkx as nx
import numpy as np

from qbm.core import Clamp, Sampling, free_energy_and_grad
from qbm.data.rows import Rows
from qbm.estimators.exchange import ordered
from qbm.estimators.graphs import arranged, on_chip, some_rows
from qbm.estimators.machine_classifier import MachineClassifier
from qbm.estimators.reading import Data
from qbm.evaluation.solving import enumerates
from qbm.ising import Array, Estimate, Graph
from qbm.ising.networks import index_graph
from qbm.models.conditioning import given_any_row
from qbm.models.machine import Machine
from qbm.samplers import Annealer, Sampler
from qbm.support.errors import InputError, check_choice, check_count, check_flag, check_positive
from qbm.support.randomness import stream
from qbm.support.state import State
from qbm.training.hybrid import SampledHybrid
from qbm.training.objectives import Generative, Objective

_VOTERS = Annealer(n_reads=32, n_sweeps=50)
_MOST_CHECKED = 500  # free spins, since a checked answer costs some sixty times a vote


@dataclass(eq=False, repr=False)
class BoltzmannClassifier(MachineClassifier):
    """A model of inputs and labels together, with one binary unit per node of `graph`.

    A prediction clamps the inputs, and takes each class's share of the label units that are on.
    That is exact for a small machine, and otherwise sampled and checked as in `RBM.complete`. But
    beyond 500 hidden and label units it is a vote of 32 short anneals, which is no calibrated
    probability. qbm's kernels make all of these, whatever sampler trained the machine.

    Parameters
    ----------
    graph
        A networkx graph. The model learns a weight for each edge.
    visible
        The nodes of the inputs, and then of `n_copies` sets of one label unit for each class.
    n_copies
        On a sparse graph, one unit has too few neighbours to gather the evidence for a class.
    data_phase : "auto", "exact", "sampler", "local" or "mean-field"
        How the hidden units are averaged when the visible ones are held at a row. "local" is exact
        or uses qbm's own annealer, whatever the sampler is. "auto" is exact for few hidden units;
        otherwise it is mean field, or the sampler if the hidden graph has odd cycles or a
        transverse field.
    arrange
        Whether `fit` may give the columns their visible nodes in another order, so that correlated
        ones lie near each other.
    objective : "generative" or "hybrid"
        -ln P(row, labels); or -ln P(labels | row) plus `generative_weight` times that. The hybrid
        ignores `data_phase`: its rows are enumerated if that is cheap. Otherwise each gets one
        short anneal, which suits labels that the inputs decide, and misjudges ambiguous ones.
    generative_weight
        In the hybrid objective.
    weight_decay
        An L2 penalty on 0/1 weights: by default 2e-4, or 0.3 / rows if that is less.
    numbers
        This model has binary units only, so a table of other columns needs "codes".
    n_bins
        For each numeric column, with `numbers="bins"`, which this model does not take.

    References
    ----------
    Niazi et al., Training deep Boltzmann networks with sparse Ising machines, 2024,
    arXiv:2303.10728.

    Examples
    --------
    >>> import networkx as nx
    >>> rows = qbm.data.bars_and_stripes(3)
    >>> labels = rows.sum(axis=1) > 4
    >>> model = qbm.BoltzmannClassifier(nx.complete_graph(12), range(11), n_updates=20)
    >>> model.fit(rows, labels).sample(3, given=True).shape
    (3, 9)
    """

    graph: nx.Graph | None = None
    visible: Sequence[Hashable] | None = None
    n_copies: int = 1
    data_phase: str = "auto"
    arrange: bool = False
    objective: str = "generative"
    generative_weight: float = 0.3

    _role = "network"
    on_chip = cast(Any, classmethod(on_chip))

    def _may_overfit(self, data: Data) -> bool:
        return False

    def _check_model(self, data: Data) -> None:
        check_count("n_copies", self.n_copies)
        check_flag("arrange", self.arrange)
        check_choice("objective", self.objective, ("generative", "hybrid"))
        check_positive("generative_weight", self.generative_weight)
        if data.rows.kinds:
            raise InputError(
                "A BoltzmannClassifier has binary units only, since other kinds need a layer of"
                " their own, and some columns are not two-valued. Pass numbers='codes'."
            )
        if not isinstance(self.graph, nx.Graph) or not isinstance(self.visible, Sized):
            raise InputError(
                "A BoltzmannClassifier needs a networkx graph, and a list of visible nodes."
            )
        n_labels = self.n_copies * len(self.classes_)
        if len(self.visible) != data.rows.width + n_labels:
            raise InputError(
                f"The data gives {data.rows.width} units and the labels {n_labels}, but"
                f" {len(self.visible)} nodes are visible."
            )
        if self._warm:
            return
        self._labels = nodes = ordered(list(self.graph), self.visible)
        if self.arrange:
            rng, n_inputs = stream(self.seed_, "arrange"), data.rows.width
            # Copies of a label that lay together would see the same inputs, so they stay apart.
            others = nodes[:n_inputs] + nodes[n_inputs + n_labels :]
            nodes[:n_inputs] = arranged(self.graph, others, some_rows(data.rows, rng), rng)[
                :n_inputs
            ]

    def _graph(self, n_visible: int) -> Graph:
        return index_graph(self.graph, self._labels or [])

    def _objective(self, machine: Machine, sampler: Sampler) -> Objective:
        if self.objective == "hybrid":
            return SampledHybrid(machine, sampler, self.scale_.shape[1], self.generative_weight)
        return Generative(machine, sampler, self.data_phase)

    def _on_inputs(self, machine: Machine) -> tuple[Clamp, bool]:
        """The clamp of the inputs, and whether listing the other spins costs less than a vote."""
        clamp = Clamp(machine.graph, range(self.scale_.shape[1]))
        any_row = given_any_row(machine, clamp).target
        return clamp, enumerates(any_row, _VOTERS.n_reads * _VOTERS.n_sweeps)

    def _needs_sampling(self, rows: Rows) -> Array:
        """A short anneal picks its class while it is warm, so votes lean towards even odds."""
        clamp, exact = self._on_inputs(self.machine_)
        if exact or len(clamp.free) > _MOST_CHECKED:
            return super()._needs_sampling(rows)
        return np.ones(rows.n_rows, bool)

    def _held_out_score(self, state: State, data: Data) -> Estimate:
        found = super()._held_out_score(state, data)
        if self._on_inputs(Machine.from_state(state))[1]:
            return found
        method = found.method.replace("exact", "unchecked votes of short anneals")
        return replace(found, stderr=np.nan, method=method, converged=False)

    def _scorer(self, state: State) -> Callable[[Array], Array]:
        machine, n_classes = Machine.from_state(state), len(self.classes_)
        clamp, exact = self._on_inputs(machine)

        def scores(inputs: Array) -> Array:
            sampler = Sampling("exact" if exact else _VOTERS, stream(self.seed_, "votes"))
            means = free_energy_and_grad(machine, clamp, 2 * inputs - 1, sampler=sampler).means
            on = (1 + means[:, : self.n_copies * n_classes].astype(float)) / 2
            return np.log(on.reshape(len(on), -1, n_classes).mean(axis=1).clip(1e-6))

        return scores
