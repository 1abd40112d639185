"""Holding some units at given values, and carrying moments back through that."""

from dataclasses import replace

import numpy as np

from qbm.ising import Array, Graph, Moments, Problem
from qbm.ising.graph import as_slice, precision


class Clamp:
    """Folds the spins `held` into the fields and offset of the others.

    `values` (model.batch, rows, len(held)) are spins, or their means, in the order of `held`.
    Each row of the model gives `rows` problems.
    """

    def __init__(self, graph: Graph, held: Array) -> None:
        is_held = np.zeros(graph.n_spins, bool)
        is_held[held] = True
        self.held, self.free = held, np.flatnonzero(~is_held)
        self.graph, free_edges = graph.subgraph(~is_held)
        self._held, self._free, self._free_edges = map(as_slice, (held, self.free, free_edges))
        self._couples_held_spins = graph.subgraph(is_held)[0].n_edges > 0

    def fill(self, values: Array, free: Array | float) -> Array:
        """All spins (..., n_spins), from the held and the free ones."""
        spins = np.empty((*values.shape[:-1], len(self.held) + len(self.free)), precision(values))
        spins[..., self._held], spins[..., self._free] = values, free
        return spins

    def apply(self, model: Problem, values: Array) -> Problem:
        spins = self.fill(values, 0.0)
        offset = model.offset[:, None] + (values @ model.fields[:, self._held, None])[..., 0]
        if self._couples_held_spins:
            offset += model.coupling_energies(spins)
        return replace(
            model,
            graph=self.graph,
            fields=model.local_fields(spins, self.free).reshape(offset.size, len(self.free)),
            couplings=model.couplings[:, self._free_edges],
            offset=offset.ravel(),
        )

    def adjoint(self, model: Problem, values: Array, moments: Moments, weights: Array) -> Moments:
        """The derivatives of sum_r weights_r F_r by the model's fields and couplings.

        `moments` are those of `apply(model, values)`, taken with the same `weights`
        (model.batch, rows).
        """
        spins = self.fill(values, moments.means.reshape(*weights.shape, len(self.free)))
        weighted = spins * weights[..., None].astype(spins.dtype)
        pairs = model.graph.pair_sums(model.by_group(weighted), model.by_group(spins))
        pairs[:, self._free_edges] = moments.pairs
        return Moments(weighted.sum(axis=1, dtype=float), pairs)
