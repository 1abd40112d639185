"""Clamps of layered machines that let each row leave other units free, by a NaN in its values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qbm.ising import Array, Graph, LayeredGraph, Moments, Problem
from qbm.ising.ensemble import weighted_sums
from qbm.ising.kinds import Kinds, padded
from qbm.models.clamping import Clamp
from qbm.models.machine import Machine
from qbm.montecarlo.ising_form import Neighbours
from qbm.montecarlo.mixed_target import MixedTarget


class EqualCounts(Clamp):
    """For rows that lack equally many visible spins, whose problems differ only in their biases.

    Most rows have a pattern of their own, so this makes far fewer calls than a clamp for each.
    """

    whole: LayeredGraph

    def fill(self, values: Array, free: Array | float) -> Array:
        if not np.ndim(free):
            return super().fill(np.nan_to_num(values), free)
        missing, hidden = np.split(free, [-len(self.free)], axis=-1)
        spins = super().fill(values, hidden)
        spins[np.isnan(spins)] = missing.ravel()
        return spins

    def _missing(self, values: Array) -> Array:
        """Their indices (rows, count)."""
        return np.nonzero(np.isnan(values[0]))[1].reshape(values.shape[1], -1)

    def apply(self, model: Problem, values: Array) -> Problem:
        missing, hidden = self._missing(values), super().apply(model, np.nan_to_num(values))
        below = self.whole.blocks(model.couplings[0])[0][missing].reshape(len(missing), -1)
        return replace(
            hidden,
            graph=LayeredGraph((missing.shape[1], *self.whole.sizes[1:])),
            fields=np.hstack([model.fields[0, missing], hidden.fields]),
            couplings=np.hstack([below, hidden.couplings.repeat(len(missing), axis=0)]),
        )

    def adjoint(self, model: Problem, values: Array, moments: Moments, weights: Array) -> Moments:
        missing, means = self._missing(values), moments.means
        whole = weighted_sums(model, self.fill(values, means[None]), weights, weights)
        count, n_beside = missing.shape[1], self.whole.sizes[1]
        below, above = np.split(moments.pairs, [count * n_beside], axis=1)
        products = (weights.T * means[:, :count])[..., None] * means[:, None, count:][
            ..., :n_beside
        ]
        covariances = below.reshape(products.shape) - products
        np.add.at(self.whole.blocks(whole.pairs[0])[0], missing, covariances)
        whole.pairs[0, self.free_edges] = above.sum(axis=0)
        return whole


class MixedClamp(Clamp):
    """Marginalises the visible layer and every second one above it, whatever their kinds.

    At another beta than 1, a free Gaussian unit of the target is the machine's times sqrt(beta).
    """

    def __init__(self, graph: Graph, kinds: Kinds | None, beta: float, held: Sequence[int]) -> None:
        super().__init__(graph, held)
        self.free, self._marginalised = graph.colours
        self.kinds = padded(kinds, len(self._marginalised))
        self._order = np.argsort(np.append(self.free, self._marginalised))
        places = np.empty(graph.n_spins, int)
        places[self.free] = len(self._marginalised) * np.arange(len(self.free))
        places[self._marginalised] = np.arange(len(self._marginalised))
        self._places = places[graph.edges].sum(axis=1)  # of each edge, in `across`
        self._widths = np.ones(len(self._marginalised))
        self._widths[self.kinds.gaussian] = beta**-0.5

    def sides(self, values: Array) -> tuple[Array, Array]:
        """The retained and the marginalised units of each row, NaN where they are free."""
        spins = np.full((values.shape[1], self.whole.n_spins), np.nan)
        spins[:, self._held] = values[0]
        return spins[:, self.free], spins[:, self._marginalised]

    def fill(self, values: Array, free: Array | float) -> Array:
        widths = np.append(np.ones(len(self.free)), self._widths)
        spins = (free * widths)[..., self._order]
        spins[..., self._held] = np.where(np.isnan(values), spins[..., self._held], values)
        return spins

    def target(self, machine: Machine, values: Array) -> MixedTarget:
        """Values that hold a retained spin must be one row. That spin is left idle."""
        problem, beta = machine.problem, machine.problem.beta
        across = np.zeros((len(self.free), len(self._marginalised)))
        across.ravel()[self._places] = problem.couplings[0]
        own, fields = problem.fields[0, self._marginalised], problem.fields[:, self.free]
        offset, free = problem.offset, np.ones((1, len(own)), bool)
        if len(self.held):
            retained, seen = self.sides(values)
            free, is_free = np.isnan(seen), np.isnan(retained[0])
            retained, seen = np.nan_to_num(retained[0]), np.nan_to_num(seen)
            own = own + retained @ across
            offset = offset + fields @ retained + seen @ own + (~is_free).sum() * np.log(2) / beta
            offset = offset + machine.own_energies(self.held, values[0])
            across = across * is_free[:, None]
            fields = fields * is_free + seen @ across.T
        if beta != 1:
            log_norms = (1 - beta) * np.log(machine.noise) - np.log(beta) / 2
            offset = beta * offset - free[:, self.kinds.gaussian] @ log_norms
            fields, own, across = (
                beta * fields,
                beta * self._widths * own,
                beta * self._widths * across,
            )
        spins = Problem(LayeredGraph((len(self.free),)), fields, np.zeros((1, 0)), offset)
        neighbours = Neighbours(self.kinds, across, own, free)
        return MixedTarget(spins, centre=machine.centre[self.free], neighbours=neighbours)

    def adjoint(self, model: Problem, values: Array, moments: Moments, weights: Array) -> Moments:
        spins, products = self.fill(values[0], moments.means), moments.pairs[0]
        if model.beta != 1:
            products = (products.reshape(len(self.free), -1) * self._widths).ravel()
        if len(self.held):
            retained, seen = self.sides(values)
            weighted = weights * spins[:, self.free].T
            of_held = weighted @ spins[:, self._marginalised]
            of_free = products.reshape(of_held.shape) + weighted @ np.nan_to_num(seen)
            products = np.where(np.isnan(retained[0])[:, None], of_free, of_held).ravel()
        return Moments(weights @ spins, products[self._places][None])
