"""A layered machine with its visible units, and every second layer above them, summed out."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qbm.ising import Array, Graph, LayeredGraph, Moments, Problem
from qbm.ising.kinds import BINARY, Kinds
from qbm.ising.summed import Expected, Summed
from qbm.models.machine import Machine


class Sides(NamedTuple):
    """The `kept` spins and the `summed` ones, and each edge's place in a matrix between them."""

    kept: Array
    summed: Array
    places: Array

    def joined(self, kept: Array, summed: Array) -> Array:
        """Values (..., n_spins) in the machine's order."""
        values = np.empty((*kept.shape[:-1], len(self.kept) + len(self.summed)), summed.dtype)
        values[..., self.kept], values[..., self.summed] = kept, summed
        return values

    def moments(self, expected: Expected) -> Moments:
        pairs = expected.products.ravel()[self.places]
        return Moments(self.joined(expected.spins, expected.units.astype(float)), pairs[None])


@lru_cache(maxsize=16)
def sides(graph: Graph) -> Sides:
    kept, summed = graph.colours
    number = np.empty(graph.n_spins, int)
    number[kept], number[summed] = len(summed) * np.arange(len(kept)), np.arange(len(summed))
    return Sides(kept, summed, number[graph.edges].sum(axis=1))


@lru_cache(maxsize=16)
def _summed_kinds(kinds: Kinds | None, n_summed: int) -> Kinds:
    seen = kinds or Kinds.of([])
    return Kinds.of([*seen.codes, *[BINARY] * (n_summed - seen.n_units)])


def can_be_summed(machine: Machine) -> bool:
    graph = machine.graph
    layered = isinstance(graph, LayeredGraph) and graph.sizes[0] == machine.n_visible
    return layered and graph.n_edges > 0 and machine.problem.gamma == 0


def summed(machine: Machine, values: Array | None = None) -> Summed:
    """Clamped to `values` (rows, n_visible), which are NaN where free; by default, not at all.

    The offset includes the Gaussian units' own energies, so that ratios of Z are densities.
    """
    (kept, others, places), problem = sides(machine.graph), machine.problem
    across = np.zeros((len(kept), len(others)))
    across.ravel()[places] = problem.couplings[0]
    own, fields, offset = problem.fields[0, others], problem.fields[:, kept], problem.offset
    free, n_visible = np.ones((1, len(others)), bool), machine.n_visible
    if values is not None:
        spins = values / machine.scales[:n_visible]
        free = np.pad(np.isnan(spins), ((0, 0), (0, len(others) - n_visible)), constant_values=True)
        offset = offset + machine.own_energies(np.arange(n_visible), spins)
        spins = np.nan_to_num(spins)
        fields, offset = fields + spins @ across[:, :n_visible].T, offset + spins @ own[:n_visible]
    return Summed(
        LayeredGraph((len(kept),)), fields, np.zeros((1, 0)), offset, across=across, own=own,
        kinds=_summed_kinds(machine.kinds, len(others)), free=free, centre=machine.centre[kept],
    )  # fmt: skip


def free_problem(machine: Machine) -> Problem:
    """What a sampler is given for the machine with nothing clamped."""
    return summed(machine) if machine.kinds else machine.problem


def free_spins(machine: Machine, spins: Array) -> Array:
    """The part of `spins` (..., n_spins) that is a state of that problem."""
    return spins[..., sides(machine.graph).kept] if machine.kinds else spins
