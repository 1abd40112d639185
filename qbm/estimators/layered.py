"""Restricted and deep Boltzmann machines."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import dimod
import numpy as np

from qbm.core import Schedule
from qbm.data.rows import Rows
from qbm.estimators.exchange import visible_first
from qbm.estimators.generative import WARM, GenerativeEstimator, centred
from qbm.estimators.reading import Data
from qbm.estimators.recipes import Recipe
from qbm.ising import Array, Graph, LayeredGraph, Problem
from qbm.ising.bqm import variables
from qbm.ising.networks import in_unit_order
from qbm.models.imputation import fillings
from qbm.models.machine import Machine, stack
from qbm.models.network import recognition_layers, top_features
from qbm.models.units import Units
from qbm.samplers import SamplerLike
from qbm.support.errors import InputError, check_choice, check_count
from qbm.support.randomness import stream
from qbm.support.state import State
from qbm.training.objectives import DATA_PHASES, Generative
from qbm.training.stages import Stage


def hidden_sizes(n_hidden: Any) -> tuple[int, ...]:
    sizes = tuple(n_hidden) if isinstance(n_hidden, tuple | list) else (n_hidden,)
    for size in sizes or (None,):
        check_count("Each entry of n_hidden", size)
    return tuple(int(size) for size in sizes)


def greedy_stage(
    recipe: Recipe, n_hidden: int, below: tuple[State, ...], rows: Rows, n_updates: int
) -> Stage:
    """Train an RBM on the hidden probabilities of the RBMs `below`."""
    rbms, schedule = (
        [*map(Machine.from_state, below)],
        Schedule(n_updates, 1, recipe.name == "whitened"),
    )
    recipe = replace(recipe, schedule=schedule, purpose=f"layer {len(rbms)}")
    layers = recognition_layers(rbms)
    if rbms:
        rows = filled_rows(rbms[0], rows, recipe.seed)
        means = np.sum(
            [shares @ top_features(layers, part) for part, shares in rows.parts()], axis=0
        )
    else:
        means = rows.means
    graph, kinds = LayeredGraph((len(means), n_hidden)), None if rbms else rows.kinds
    initial = recipe.untrained(graph, means, rows.n_counted, kinds, f"{recipe.purpose} weights")

    def take(indices: Array) -> Array:
        return top_features(layers, rows.take(indices))

    return recipe.stage(initial, Generative(initial, recipe.sampler), rows, take)


def filled_rows(rbm: Machine, rows: Rows, seed: int) -> Rows:
    """With one draw of their missing cells from an RBM, for the layers above it."""
    if not rows.has_missing:
        return rows
    rng = stream(seed, "filled rows")
    filled = [fillings(rbm, chunk, 1, rng)[:, 0] for chunk in rows.chunks()]
    return Rows(np.concatenate(filled), None, rows.weights, rows.kinds)


@dataclass(eq=False, repr=False)
class RBM(GenerativeEstimator):
    """A restricted Boltzmann machine: one hidden layer, coupled to every column.

    With visible units v and hidden units h of 0 or 1, P(v, h) is proportional to exp(-E), where
    E = -b.v - c.h - h W v. A table's columns may also be categorical or Gaussian units.

    Parameters
    ----------
    n_hidden
        The number of hidden units.

    Attributes
    ----------
    components_ : (n_hidden, n_visible)
        W. It is read-only: see `from_weights`.
    intercept_visible_, intercept_hidden_ : (n_visible,) and (n_hidden,)
        b and c.

    References
    ----------
    Hinton, Training products of experts by minimizing contrastive divergence, 2002.

    Adachi and Henderson, Application of quantum annealing to training of deep neural networks,
    2015, arXiv:1510.06356.

    Examples
    --------
    >>> rows = qbm.data.bars_and_stripes(3)
    >>> rbm = qbm.RBM(4, sampler="sa", n_updates=20).fit(rows)
    >>> rbm.transform(rows).shape, rbm.log_likelihood(rows).method
    ((14, 4), 'exact')
    """

    n_hidden: int = 16

    def _graph(self, n_visible: int) -> Graph:
        check_count("n_hidden", self.n_hidden)
        return LayeredGraph((n_visible, int(self.n_hidden)))

    @property
    def components_(self) -> Array:
        """The weights W (n_hidden, n_visible)."""
        machine = self.machine_
        return machine.binary_parameters()[1].reshape(machine.n_visible, -1).T

    @property
    def intercept_visible_(self) -> Array:
        """The biases b (n_visible,)."""
        return self.machine_.binary_parameters()[0][: self.machine_.n_visible]

    @property
    def intercept_hidden_(self) -> Array:
        """The biases c (n_hidden,)."""
        return self.machine_.binary_parameters()[0][self.machine_.n_visible :]

    @classmethod
    def from_weights(
        cls,
        components: Any,
        intercept_visible: Any = 0.0,
        intercept_hidden: Any = 0.0,
        **params: Any,
    ) -> Self:
        """The binary RBM with these parameters. `fit` goes on from them.

        Parameters
        ----------
        components : (n_hidden, n_visible)
            W.
        intercept_visible, intercept_hidden
            b and c: one number, or one for each unit.
        params
            Further settings of the model.
        """
        try:
            weights = np.array(components, float)
            n_hidden, n_visible = weights.shape
            biases = (
                np.broadcast_to(intercept_visible, n_visible),
                np.broadcast_to(intercept_hidden, n_hidden),
            )
            parameters = np.concatenate([*biases, weights.T.ravel()], dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"components must be (n_hidden, n_visible), with an intercept per unit: {error}."
            ) from error
        model, half = cls(n_hidden, **WARM | params), np.full(n_hidden + n_visible, 0.5)
        problem = Units(model._graph(n_visible), half, half).problem(parameters[None])
        problem = Problem.single(problem.graph, *problem.fields, *problem.couplings)
        return model._take(centred(problem, n_visible))

    @classmethod
    def from_bqm(
        cls, bqm: dimod.BQM, visible: int | Sequence[Hashable] | None = None, **params: Any
    ) -> Self:
        """The RBM with these energies.

        Parameters
        ----------
        bqm
            A dimod model, in spins or bits.
        visible
            The labels of the visible variables, or how many of the first ones are visible. It may
            be left out if the couplings allow only one place to split the variables.
        params
            Further settings of the model.
        """
        labels, n_visible = visible_first(bqm, _only_split(bqm) if visible is None else visible)
        return cls(n_hidden=len(labels) - n_visible, **WARM | params)._adopt(bqm, labels, n_visible)


def _only_split(bqm: dimod.BQM) -> int:
    labels = in_unit_order(variables(bqm))
    _, (heads, tails, _), _ = bqm.to_numpy_vectors(labels)
    lower, upper = heads.clip(max=tails), heads.clip(min=tails)
    if not len(heads) or lower.max() + 1 != upper.min():
        raise InputError("Cannot tell which variables are visible. Pass visible=[labels].")
    return int(upper.min())


@dataclass(eq=False, repr=False)
class DBM(GenerativeEstimator):
    """A deep Boltzmann machine: hidden layers in a row, each coupled to the next.

    Parameters
    ----------
    n_hidden
        The size of each hidden layer, beginning beside the visible one.
    data_phase : "auto", "exact", "sampler", "local" or "mean-field"
        How the hidden units are averaged when the visible ones are held at a row. "local" is exact
        or uses qbm's own annealer, whatever the sampler is. "auto" is exact for few hidden units;
        otherwise it is mean field, or the sampler if the hidden graph has odd cycles or a
        transverse field.
    n_pretrain_updates
        Updates for each RBM of a greedy stack from which joint training starts. The default
        recipe needs none.
    gamma
        A transverse field, trained on the likelihood bound as in `QBM`.
    sampler
        A name with optional settings, one of `qbm.samplers`, or any dimod sampler. By default
        `neal`, or `sqa` where gamma > 0.

    Attributes
    ----------
    weights_
        One matrix (size, next size) for each pair of layers.

    References
    ----------
    Salakhutdinov and Hinton, Deep Boltzmann machines, 2009.

    Examples
    --------
    >>> dbm = qbm.DBM((4, 2), sampler="sa", n_updates=20).fit(qbm.data.bars_and_stripes(3))
    >>> [weights.shape for weights in dbm.weights_]
    [(9, 4), (4, 2)]
    """

    n_hidden: tuple[int, ...] = (16, 8)
    data_phase: str = "auto"
    n_pretrain_updates: int = 0
    gamma: float = 0.0
    sampler: SamplerLike = field(default=None, kw_only=True)

    def _graph(self, n_visible: int) -> Graph:
        return LayeredGraph((n_visible, *hidden_sizes(self.n_hidden)))

    def _n_pretrained(self) -> int:
        check_count("n_pretrain_updates", self.n_pretrain_updates, low=0)
        return len(hidden_sizes(self.n_hidden)) * (self.n_pretrain_updates > 0)

    def _check_model(self, data: Data) -> None:
        super()._check_model(data)
        check_choice("data_phase", self.data_phase, DATA_PHASES)
        if self.n_pretrain_updates:  # a sampler that cannot take the whole model must say so now
            self._last_stage((), None, data, self._recipe(data.rows)).start()

    def _pretraining(self, below: tuple[State, ...], data: Data, recipe: Recipe) -> Stage:
        size = hidden_sizes(self.n_hidden)[len(below)]
        return greedy_stage(recipe, size, below, data.rows, self.n_pretrain_updates)

    @property
    def weights_(self) -> list[Array]:
        """One matrix (size, next size) per pair of layers, in 0/1 units."""
        machine = self.machine_
        assert isinstance(machine.graph, LayeredGraph)
        return machine.graph.blocks(machine.binary_parameters()[1])

    @classmethod
    def from_bqm(cls, bqm: dimod.BQM, n_hidden: tuple[int, ...], **params: Any) -> Self:
        """The DBM with these energies.

        Parameters
        ----------
        bqm
            A dimod model whose variables come layer by layer, visible first.
        n_hidden
            The sizes of the hidden layers.
        params
            Further settings of the model.
        """
        labels, n_visible = visible_first(bqm, len(variables(bqm)) - sum(hidden_sizes(n_hidden)))
        return cls(n_hidden=n_hidden, **WARM | params)._adopt(bqm, labels, n_visible)

    @classmethod
    def from_rbms(cls, rbms: Sequence[RBM], **params: Any) -> Self:
        """A stack of RBMs, each fitted to the `transform` of the one before it.

        This is the start that `n_pretrain_updates` gives, with settings of your own for each layer.
        `fit` goes on from it.

        Parameters
        ----------
        rbms
            The lowest first, whose columns become the stack's. All weights but its own are halved,
            since each RBM already holds some of what the next one learned.
        params
            Further settings of the model.
        """
        rbms = [rbms] if isinstance(rbms, RBM) else list(rbms)
        if not (rbms and all(isinstance(rbm, RBM) for rbm in rbms)):
            raise InputError("from_rbms takes a list of fitted RBMs.")
        if any(rbm.encoding_ for rbm in rbms[1:]):
            raise InputError("Fit each RBM but the lowest on the array that `transform` gives.")
        machines = [rbm.machine_ for rbm in rbms]
        sizes = tuple(machine.graph.n_spins - machine.n_visible for machine in machines)
        if sizes[:-1] != tuple(machine.n_visible for machine in machines[1:]):
            raise InputError(
                "Each RBM needs a visible unit for each hidden unit of the one before."
            )
        return cls(sizes, **WARM | params)._take(stack(machines), inputs=rbms[0]._inputs)
