"""Restricted and deep Boltzmann machines."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import dimod

from qbm.estimators import recipes
from qbm.estimators.base import Data, Estimator
from qbm.estimators.generative import GenerativeEstimator, visible_first
from qbm.ising import Array, Graph, LayeredGraph
from qbm.ising.bqm import variables
from qbm.ising.networks import in_unit_order
from qbm.models.machine import Machine, stack
from qbm.models.network import recognition_layers, top_features
from qbm.support.errors import InputError, check_choice, check_count
from qbm.support.state import State
from qbm.training.objectives import DATA_PHASES, Generative
from qbm.training.stages import Stage


def hidden_sizes(n_hidden: Any) -> tuple[int, ...]:
    sizes = tuple(n_hidden) if isinstance(n_hidden, tuple | list) else (n_hidden,)
    for size in sizes or (None,):
        check_count("Each entry of n_hidden", size)
    return tuple(int(size) for size in sizes)


def greedy_stage(
    model: Estimator, n_hidden: int, below: tuple[State, ...], data: Data, n_updates: int
) -> Stage:
    """Train an RBM on the hidden probabilities of the RBMs `below`."""
    layers = recognition_layers([Machine.from_state(state) for state in below])
    rows, name = data.rows, f"layer {len(below)}"
    means = sum(top_features(layers, chunk).sum(axis=0) for chunk in rows.chunks()) / rows.n_rows
    graph = LayeredGraph((len(means), n_hidden))
    initial = recipes.untrained(model, graph, means, rows.n_rows, f"{name} weights")
    return recipes.stage(
        model,
        initial,
        Generative(initial, model._sampler()),
        lambda indices: top_features(layers, rows.take(indices)),
        rows.n_rows,
        recipes.schedule(model, n_updates),
        name,
    )


@dataclass(eq=False, repr=False)
class RBM(GenerativeEstimator):
    """A restricted Boltzmann machine: E = -b.v - c.h - h W v, with units of 0 or 1.

    W, b and c are `components_`, `intercept_visible_` and `intercept_hidden_`. See `Estimator`
    for the settings of training.
    """

    n_hidden: int = 16

    def _graph(self, n_visible: int) -> Graph:
        check_count("n_hidden", self.n_hidden)
        return LayeredGraph((n_visible, int(self.n_hidden)))

    @property
    def components_(self) -> Array:
        machine = self.machine_
        return machine.binary_parameters()[1].reshape(machine.n_visible, -1).T

    @property
    def intercept_visible_(self) -> Array:
        return self.machine_.binary_parameters()[0][: self.machine_.n_visible]

    @property
    def intercept_hidden_(self) -> Array:
        return self.machine_.binary_parameters()[0][self.machine_.n_visible :]

    @classmethod
    def from_bqm(
        cls, bqm: dimod.BQM, visible: int | Sequence[Hashable] | None = None, **params: Any
    ) -> Self:
        """The RBM with these energies. `visible` is a list of labels, or how many come first.

        It may be left out if the couplings allow only one place to split the variables.
        """
        labels, n_visible = visible_first(bqm, _only_split(bqm) if visible is None else visible)
        return cls(n_hidden=len(labels) - n_visible, **params)._adopt(bqm, labels, n_visible)


def _only_split(bqm: dimod.BQM) -> int:
    labels = in_unit_order(variables(bqm))
    _, (heads, tails, _), _ = bqm.to_numpy_vectors(labels)
    lower, upper = heads.clip(max=tails), heads.clip(min=tails)
    if not len(heads) or lower.max() + 1 != upper.min():
        raise InputError("Cannot tell which variables are visible. Pass visible=[labels].")
    return int(upper.min())


@dataclass(eq=False, repr=False)
class DBM(GenerativeEstimator):
    """A deep Boltzmann machine, with hidden layers of the sizes `n_hidden`.

    Parameters
    ----------
    data_phase : "auto", "exact", "sampler" or "mean-field"
        How the hidden units are averaged when clamped to data. "auto" is exact for small hidden
        layers, and otherwise mean field.
    n_pretrain_updates
        Updates for each RBM of a greedy stack from which joint training starts. The default
        recipe needs none.
    """

    n_hidden: tuple[int, ...] = (16, 8)
    data_phase: str = "auto"
    n_pretrain_updates: int = 0

    def _graph(self, n_visible: int) -> Graph:
        return LayeredGraph((n_visible, *hidden_sizes(self.n_hidden)))

    def _data_phase(self) -> str:
        return self.data_phase

    def _n_stages(self) -> int:
        check_count("n_pretrain_updates", self.n_pretrain_updates, low=0)
        return 1 + len(hidden_sizes(self.n_hidden)) * (self.n_pretrain_updates > 0)

    def _check_model(self, data: Data) -> None:
        super()._check_model(data)
        check_choice("data_phase", self.data_phase, DATA_PHASES)
        if self.n_pretrain_updates:  # a sampler that cannot take the whole model must say so now
            self._joint_stage(self._untrained(data), data).start()

    def _stage(self, k: int, earlier: tuple[State, ...], data: Data) -> Stage:
        if k < self._run.n_stages - 1:
            size = hidden_sizes(self.n_hidden)[k]
            return greedy_stage(self, size, earlier, data, self.n_pretrain_updates)
        rbms = [Machine.from_state(state) for state in earlier]
        return self._joint_stage(stack(rbms) if rbms else self._untrained(data), data)

    @property
    def weights_(self) -> list[Array]:
        """One matrix (size, next size) per pair of layers, in 0/1 units."""
        machine = self.machine_
        assert isinstance(machine.graph, LayeredGraph)
        return machine.graph.blocks(machine.binary_parameters()[1])

    @classmethod
    def from_bqm(cls, bqm: dimod.BQM, n_hidden: tuple[int, ...], **params: Any) -> Self:
        """The DBM with these energies. The variables come layer by layer, visible first."""
        labels, n_visible = visible_first(bqm, len(variables(bqm)) - sum(hidden_sizes(n_hidden)))
        return cls(n_hidden=n_hidden, **params)._adopt(bqm, labels, n_visible)
