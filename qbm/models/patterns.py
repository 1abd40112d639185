"""Rows with missing cells, as batches of problems."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qbm.ising import Array, LayeredGraph, Problem
from qbm.models.clamping import Clamp

_WEIGHTS_AT_ONCE = 2**18


class Holed(NamedTuple):
    """Some `rows`, each one's `free` spins (rows, n_free), and the problem on those."""

    rows: Array
    free: Array
    problem: Problem


def by_pattern(missing: Array) -> Iterator[tuple[Array, Array]]:
    """Each distinct row of `missing` (rows, width), and the rows that are like it."""
    packed = np.packbits(missing, axis=1)
    keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}")[:, 0]
    order = np.argsort(keys, kind="stable")
    for rows in np.split(order, np.flatnonzero(keys[order][1:] != keys[order][:-1]) + 1):
        if len(rows):
            yield missing[rows[0]], rows


def by_count(
    model: Problem, values: Array, batch_size: Callable[[Problem], int]
) -> Iterator[Holed]:
    """For a layered model, where rows with equally many holes differ only in their weights.

    Most rows have a pattern of their own, so this makes far fewer calls than `by_pattern`. It skips
    a count for which `batch_size` of one such problem is 0.
    """
    graph, missing = model.graph, np.isnan(values)
    if not (isinstance(graph, LayeredGraph) and graph.sizes[0] == values.shape[1] < graph.n_spins):
        return
    first, counts = graph.blocks(model.couplings[0])[0], missing.sum(axis=1)
    clamp, upper = Clamp(graph, range(graph.sizes[0])), model.couplings[0, first.size :]

    def holed(rows: Array) -> Holed:
        holes = np.nonzero(missing[rows])[1].reshape(len(rows), -1)
        seen = clamp.apply(model, np.nan_to_num(values[rows])[None])
        problem = replace(
            seen,
            graph=LayeredGraph((holes.shape[1], *graph.sizes[1:])),
            fields=np.hstack([model.fields[0, holes], seen.fields]),
            couplings=np.hstack(
                [first[holes].reshape(len(rows), -1), np.tile(upper, (len(rows), 1))]
            ),
        )
        return Holed(rows, np.hstack([holes, np.tile(clamp.free, (len(rows), 1))]), problem)

    for count in np.unique(counts[counts > 0]):
        rows = np.flatnonzero(counts == count)
        one = holed(rows[:1]).problem
        if step := min(batch_size(one), -(-_WEIGHTS_AT_ONCE // one.graph.n_edges)):
            yield from map(holed, np.split(rows, range(step, len(rows), step)))
