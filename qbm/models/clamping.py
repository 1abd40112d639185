"""Holding some units at given values, and carrying moments back through that."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from qbm.ising import Array, Graph, Moments, Problem
from qbm.ising.ensemble import weighted_sums
from qbm.ising.graph import as_slice, precision
from qbm.support.errors import InputError


class Clamp:
    """Folds the spins `held` into the fields and offset of the others.

    `values` (model.batch, rows, len(held)) are spins, or their means, in the order of `held`.
    Each row of the model gives `rows` problems.

    Parameters
    ----------
    graph
        The machine's.
    held
        The indices of the spins that are held.

    Examples
    --------
    >>> from qbm.core import Machine, free_energy_and_grad
    >>> machine, rows = Machine.random((4, 3)), np.ones((5, 4))
    >>> clamp = qbm.core.Clamp(machine.graph, [0, 1])
    >>> free_energy_and_grad(machine, clamp, rows[:, :2]).means.shape
    (5, 5)
    """

    per_row: tuple[int, ...] = ()  # the shape of the problems that one row of values gives

    def __init__(self, graph: Graph, held: Array | Sequence[int]) -> None:
        held, is_held = np.asarray(held), np.zeros(graph.n_spins, bool)
        if held.ndim == 1 and (held.dtype.kind in "iu" or not held.size):
            held = held.astype(int)
            is_held = np.isin(np.arange(graph.n_spins), held)
        if is_held.sum() != held.size:
            raise InputError(f"held must list different spins from 0 to {graph.n_spins - 1}.")
        self.whole, self.held, self.free = graph, held, np.flatnonzero(~is_held)
        self.n_values = len(held)
        self.graph, self.free_edges = graph.subgraph(~is_held)
        self._held, self._free, self._free_edges = map(as_slice, (held, self.free, self.free_edges))
        self._couples_held_spins = graph.subgraph(is_held)[0].n_edges > 0

    def fill(self, values: Array, free: Array | float) -> Array:
        """All spins (..., n_spins), from the held and the free ones."""
        spins = np.empty((*values.shape[:-1], len(self.held) + len(self.free)), precision(values))
        spins[..., self._held], spins[..., self._free] = values, free
        return spins

    def apply(self, model: Problem, values: Array) -> Problem:
        """The problems on the free spins, one for each row of `values`."""
        spins = self.fill(values, 0.0)
        on_held = model.fields[:, self._held, None].astype(spins.dtype, copy=False)
        offset = model.offset[:, None] + (values @ on_held)[..., 0]
        if self._couples_held_spins:
            offset += model.coupling_energies(spins)
        fields = model.local_fields(spins, self.free).reshape(offset.size, len(self.free))
        couplings = model.couplings[:, self._free_edges]
        return Problem(self.graph, fields, couplings, offset.ravel(), model.beta, model.gamma)

    def adjoint(self, model: Problem, values: Array, moments: Moments, weights: Array) -> Moments:
        """The derivatives of sum_r weights_r F_r by the model's fields and couplings.

        `moments` are those of `apply(model, values)`, taken with the same `weights`
        (model.batch, rows).
        """
        spins = self.fill(values, moments.means.reshape(*weights.shape, len(self.free)))
        whole = weighted_sums(model, spins, weights, weights)
        if self.graph.n_edges:
            whole.pairs[:, self._free_edges] = moments.pairs
        return whole

    def slopes(self, model: Problem, values: Array, means: Array, weights: Array) -> Array:
        """The derivatives of sum_r weights_r F_r by `values`: the mean fields on those spins."""
        spins = self.fill(values, means.reshape(*weights.shape, means.shape[-1]))
        return weights[..., None] * model.local_fields(spins, self.held)

    def spelt_out(self, values: Array) -> tuple["Clamp", Array]:
        """A plain clamp, and a row of its values for each problem."""
        return self, values


@lru_cache(maxsize=16)
def first_spins(graph: Graph, n_held: int) -> Clamp:
    return Clamp(graph, np.arange(n_held))


class EachChoice(Clamp):
    """A clamp that gives each row one problem for each class or action.

    The work is linear in the number of choices.

    Parameters
    ----------
    graph, held
        As in `Clamp`.
    choices
        Spins that are on in turn. They must not be coupled to each other.
    off
        The value of the other choices meanwhile.

    Examples
    --------
    >>> from qbm.core import Machine, free_energy_and_grad
    >>> machine, rows = Machine.random((4, 3)), np.ones((5, 4))
    >>> clamp = qbm.core.EachChoice(machine.graph, [0, 1], choices=[2, 3])
    >>> free_energy_and_grad(machine, clamp, rows[:, :2]).value.shape
    (5, 2)
    """

    def __init__(
        self, graph: Graph, held: Array | Sequence[int], choices: Array | Sequence[int],
        off: float = -1.0,
    ) -> None:  # fmt: skip
        super().__init__(graph, [*held, *choices])
        self.n_values, self.per_row, self._off = len(held), (len(choices),), off
        self._choices = self.held[len(held) :]
        self._rises = (1 - off) * np.equal.outer(self._choices, np.arange(graph.n_spins))[None]
        if graph.subgraph(self._rises[0].any(axis=0))[0].n_edges:
            raise InputError("The choices must not be coupled to each other.")

    @cached_property
    def _links(self) -> tuple[Array, Array, Array]:
        """The edges between a choice and a free spin, and the places of those two ends."""
        places = np.full((2, self.whole.n_spins), -1)
        for own, spins in zip(places, (self._choices, self.free), strict=True):
            own[spins] = np.arange(len(spins))
        involved = places.max(axis=0) >= 0
        graph, edges = self.whole.subgraph(involved)
        choices, free = places[:, involved][:, graph.edges].max(axis=2)
        return edges[choices >= 0], choices[choices >= 0], free[choices >= 0]

    def spelt_out(self, values: Array) -> tuple[Clamp, Array]:
        rows = self._all_off(values)[:, :, None] + self._rises[0][:, self.held]
        return Clamp(self.whole, self.held), rows.reshape(len(values), -1, len(self.held))

    def _all_off(self, values: Array) -> Array:
        off = np.full((*values.shape[:2], *self.per_row), self._off, values.dtype)
        return np.concatenate([values, off], axis=2)

    def apply(self, model: Problem, values: Array) -> Problem:
        values = self._all_off(values)
        base, shape = super().apply(model, values), (*values.shape[:2], 1)
        pulls = np.zeros((model.n_groups, *self.per_row, len(self.free)), base.fields.dtype)
        edges, choices, free = self._links
        pulls[:, choices, free] = (1 - self._off) * model.couplings[:, edges]
        fields = base.fields.reshape(*shape, -1) + pulls[:, None]
        on_choices = model.local_fields(self.fill(values, 0.0), self._choices)
        offset = (base.offset.reshape(shape) + (1 - self._off) * on_choices).ravel()
        return replace(base, fields=fields.reshape(len(offset), len(self.free)), offset=offset)

    def _weighted(self, values: Array, means: Array, weights: Array) -> tuple[Array, Array, Array]:
        """The held spins with all choices off, and the weighted free ones by row and by choice."""
        held = self.fill(self._all_off(values), 0.0)
        free = weights[..., None] * means.reshape(*weights.shape, len(self.free))
        by_row, by_choice = np.zeros_like(held), weights.swapaxes(1, 2).astype(held.dtype) @ held
        by_row[..., self._free], by_choice[..., self._free] = free.sum(axis=2), free.sum(axis=1)
        return held, by_row, by_choice

    def adjoint(self, model: Problem, values: Array, moments: Moments, weights: Array) -> Moments:
        """`weights` are (model.batch, rows, n_choices)."""
        held, by_row, by_choice = self._weighted(values, moments.means, weights)
        rises = np.broadcast_to(self._rises, by_choice.shape).astype(held.dtype)
        spins = held * weights.sum(axis=2, keepdims=True).astype(held.dtype) + by_row
        left = np.concatenate([spins, held, rises, by_choice], axis=1)
        right = np.concatenate([held, by_row, by_choice, rises], axis=1)
        pairs = model.graph.pair_sums(model.by_group(left), model.by_group(right))
        pairs[:, self._free_edges] = moments.pairs
        return Moments(spins.sum(axis=1, dtype=float) + weights.sum(axis=1) @ self._rises[0], pairs)

    def slopes(self, model: Problem, values: Array, means: Array, weights: Array) -> Array:
        held, by_row, _ = self._weighted(values, means, weights)
        totals, inputs = weights.sum(axis=2, keepdims=True), self.held[: self.n_values]
        spins = totals * held + by_row + weights @ self._rises[0]
        return model.local_fields(spins, inputs) + (totals - 1) * model.fields[:, None, inputs]
