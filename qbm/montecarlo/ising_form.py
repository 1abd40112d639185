"""Spins with marginalised neighbours of any kind, as a plain Ising model."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qbm.ising import Array, Graph, LayeredGraph, Problem, SparseGraph
from qbm.ising.kinds import Kinds

_RARE = 9.0  # by default, the energy by which a state that is not one-hot exceeds one that is


class Neighbours(NamedTuple):
    """Marginalised units, which feel the fields `own` + x `across` in the state x of some spins.

    Attributes
    ----------
    across : (n_spins, n_units)
    own : (n_units,)
    free : (batch, n_units)
        False where a unit is clamped, and so has become part of the spins' fields and offset.
    """

    kinds: Kinds
    across: Array
    own: Array
    free: Array

    def fields(self, spins: Array) -> Array:
        """(..., n_units) for `spins` (..., n_spins), in single precision if they are."""
        dtype = np.float32 if spins.dtype == np.float32 else float
        return spins @ self.across.astype(dtype, copy=False) + self.own.astype(dtype, copy=False)


def as_ising(
    problem: Problem, neighbours: Neighbours, centre: Array, penalty: float | None = None
) -> tuple[Problem, Array]:
    """The first row as an Ising model of its spins and then of some units, and which units.

    Gaussian units sum out exactly, and leave couplings among the spins. A categorical column gets
    `penalty` x (levels on - 1)^2: by default, enough for any state of the spins. With a penalty of
    0 its levels are independent, and have the right probabilities only near the centre.
    """
    kinds, levels, free = neighbours.kinds, neighbours.kinds.levels, neighbours.free[0]
    across, own = neighbours.across * free, neighbours.own * free
    real, shift = across[:, kinds.gaussian], own[kinds.gaussian]
    among = -real.astype(float) @ real.T
    fields = problem.fields[0] - real @ shift
    offset = problem.offset[0] + (np.trace(among) - shift @ shift) / 2
    offset -= free[kinds.gaussian].sum() * np.log(2 * np.pi) / 2
    strengths = np.zeros(len(levels.sizes))
    at = kinds.categorical
    if len(at):
        # Adding one number to all the fields of a column changes its energy by a known amount.
        # Measured from their mean, the fields need a far smaller penalty.
        both = np.vstack([across[:, at], own[at]])
        probabilities = levels.probabilities(centre @ both[:-1] + both[-1])
        means = levels.sums(both * probabilities)
        both -= levels.spread(means)
        if penalty == 0:
            at_centre = centre @ both[:-1] + both[-1]
            lift = (levels.log_z(at_centre) - levels.sums(at_centre)) / 2
        else:
            lift = np.maximum.reduceat(np.abs(both[:-1]).sum(axis=0) - both[-1], levels.starts) / 2
            strengths += 2 * lift + _RARE + np.log(levels.sizes) if penalty is None else penalty
        both[-1] += levels.spread(lift)
        means[-1] -= lift
        moved = means @ (2 - levels.sizes)
        excess = (levels.sizes - 2) * strengths / 2
        across[:, at], own[at] = both[:-1], both[-1] + levels.spread(excess)
        fields, is_free = fields + moved[:-1], free[at][levels.starts]
        constants = strengths * ((levels.sizes - 2) ** 2 + levels.sizes) / 4
        offset += moved[-1] + constants @ is_free
    graph, units, columns = _graph(kinds, problem.n_spins, free.tobytes(), penalty != 0)
    upper = among[np.triu_indices(problem.n_spins, 1)] if len(kinds.gaussian) else []
    couplings = np.concatenate([across[:, units].ravel(), upper, strengths[columns] / 2])
    ising = Problem.single(graph, np.append(fields, own[units]), couplings)
    return replace(ising, offset=np.array([offset])), units


@lru_cache(maxsize=16)
def _graph(kinds: Kinds, n_spins: int, free: bytes, penalised: bool) -> tuple[Graph, Array, Array]:
    """Also the units that it holds, and the categorical column of each edge of a penalty."""
    units = np.setdiff1d(np.flatnonzero(np.frombuffer(free, bool)), kinds.gaussian)
    if not (len(kinds.gaussian) or penalised):
        return LayeredGraph((n_spins, len(units))), units, np.empty(0, int)
    edges = [np.mgrid[:n_spins, n_spins : n_spins + len(units)].reshape(2, -1).T]
    if len(kinds.gaussian):
        edges.append(np.column_stack(np.triu_indices(n_spins, 1)))
    columns = []
    firsts = kinds.categorical[kinds.levels.starts]
    for column, (first, size) in enumerate(zip(firsts, kinds.levels.sizes, strict=True)):
        if penalised and first in units:
            pairs = np.column_stack(np.triu_indices(size, 1))
            edges.append(pairs + n_spins + np.searchsorted(units, first))
            columns += [column] * len(pairs)
    return SparseGraph(n_spins + len(units), np.vstack(edges)), units, np.array(columns, int)
