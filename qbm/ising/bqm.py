"""Conversion between problems and dimod's models and sample sets."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import dimod
import numpy as np

from qbm.ising.graph import Array, Graph, LayeredGraph, SparseGraph
from qbm.ising.problem import Problem
from qbm.kernels.arrays.edges import neighbours_of, place_in_block
from qbm.support.errors import InputError, SamplerError, check_number, check_positive

# Above this share of the possible edges, a matrix product beats walking neighbour lists.
_DENSE_SHARE = 0.3


def to_bqm(problem: Problem, labels: Sequence[Hashable] | None = None) -> dimod.BQM:
    """The classical energy in spins. Rows lie side by side: spin i of row r is r n_spins + i."""
    shifts = problem.n_spins * np.arange(problem.batch)
    edges = (problem.graph.edges + shifts[:, None, None]).reshape(-1, 2)
    couplings = np.repeat(problem.couplings, problem.batch // problem.n_groups, axis=0)
    return dimod.BQM.from_numpy_vectors(
        problem.fields.ravel(),
        (edges[:, 0], edges[:, 1], couplings.ravel()),
        problem.offset.sum(),
        dimod.SPIN,
        variable_order=labels,
    )


def variables(bqm: dimod.BQM) -> list[Hashable]:
    if not isinstance(bqm, dimod.BinaryQuadraticModel):
        raise InputError(f"Expected a dimod.BinaryQuadraticModel, not {type(bqm).__name__}.")
    return list(bqm.variables)


def from_bqm(
    bqm: dimod.BQM, beta: float = 1.0, gamma: float = 0.0
) -> tuple[Problem, list[Hashable]]:
    """A batch of one with the same energies, and the label of each of its spins."""
    check_positive("beta", beta)
    check_number("gamma", gamma)
    labels = variables(bqm)
    linear, (heads, tails, quadratic), offset = bqm.to_numpy_vectors(labels)
    fields, couplings, offset = np.array(linear, float), np.asarray(quadratic, float), float(offset)
    if not np.isfinite(fields.sum() + couplings.sum() + offset):
        raise InputError("The model has a bias that is NaN or infinite.")
    if binary := bqm.vartype is dimod.BINARY:  # x = (s + 1) / 2
        fields /= 2
        couplings /= 4
        offset += fields.sum() + couplings.sum()
    heads, tails = (np.require(ends, np.int32, ["C", "W"]) for ends in (heads, tails))
    second = _second_layer(len(labels), heads, tails)
    if second is None:
        graph = SparseGraph(len(labels), np.column_stack([heads, tails]), tuple(labels))
        problem = Problem.single(graph, fields, couplings, beta, gamma)
    else:
        order = np.argsort(second, kind="stable")
        sizes = (int((~second).sum()), int(second.sum()))
        # An edge has one end in each layer, so the ends' shares add up to its place in the block.
        share = np.where(second, np.cumsum(second) - 1, (np.cumsum(~second) - 1) * sizes[1])
        block = np.zeros(sizes[0] * sizes[1])
        place_in_block(heads, tails, share, couplings, block)
        problem = Problem.single(LayeredGraph(sizes), fields[order], block, beta, gamma)
        labels = [labels[index] for index in order]
    if binary:
        problem = replace(problem, fields=problem.local_fields(np.ones((1, 1, len(labels))))[0])
    return replace(problem, offset=np.array([offset])), labels


def on_graph(bqm: dimod.BQM, graph: Graph, labels: Sequence[Hashable]) -> Problem:
    """`bqm` on a given graph, whose spins are the variables `labels`."""
    problem, own_labels = from_bqm(bqm)
    if problem.graph == graph and own_labels == list(labels):
        return problem
    place = {label: k for k, label in enumerate(labels)}
    places = np.array([place[label] for label in own_labels], int)
    fields, couplings = np.zeros(graph.n_spins), np.zeros(graph.n_edges)
    fields[places] = problem.fields[0]
    coupled = problem.couplings[0] != 0
    ends = places[problem.graph.edges[coupled]]
    wanted, present = (np.sort(pairs) @ [graph.n_spins, 1] for pairs in (ends, graph.edges))
    if (absent := ~np.isin(wanted, present)).any():
        first, second = (labels[end] for end in ends[absent.argmax()])
        raise InputError(f"The model couples {first!r} and {second!r}, which this machine cannot.")
    order = np.argsort(present)
    couplings[order[np.searchsorted(present, wanted, sorter=order)]] = problem.couplings[0, coupled]
    return replace(Problem.single(graph, fields, couplings), offset=problem.offset)


def _second_layer(n_spins: int, heads: Array, tails: Array) -> Array | None:
    """Which spins form the second layer, if the graph is dense and bipartite."""
    if len(heads) == 0 or len(heads) < n_spins - 1:
        return None
    side = np.zeros(n_spins, bool)
    side[heads[0]] = True
    for _ in range(3):  # in a dense graph, three steps from one spin reach the whole far side
        reached, n_crossing = neighbours_of(heads, tails, side)
        if n_crossing == len(heads):
            dense = len(heads) >= _DENSE_SHARE * side.sum() * (~side).sum()
            return side != side[0] if dense else None
        side = reached
    return None


def read_spins(sampleset: dimod.SampleSet, labels: Sequence[Hashable]) -> tuple[Array, Array]:
    """Spins (n_rows, len(labels)) in the order of `labels`, and how often each row occurred."""
    record, variables = sampleset.record, sampleset.variables
    if len(record) == 0:
        raise SamplerError("The sampler returned no reads.")
    if len(variables) == len(labels) and list(variables) == list(labels):
        values = record.sample
    else:
        try:
            values = record.sample[:, [variables.index(label) for label in labels]]
        except ValueError as error:
            raise SamplerError(f"The sampler's answer lacks a variable: {error}.") from error
    return (values > 0).astype(np.int8) * np.int8(2) - np.int8(1), record.num_occurrences


def given_spins(name: str, states: Any, labels: Sequence[Hashable]) -> Array:
    """(n, n_spins) from a user's argument `name`, which is anything that dimod takes as samples."""
    values, names = dimod.as_samples(states)
    if set(names) != set(labels):
        raise InputError(f"{name} must have exactly the model's variables.")
    if not np.isin(values, [-1, 0, 1]).all():
        raise InputError(f"{name} must hold spins of -1 and 1, or bits of 0 and 1.")
    return read_spins(dimod.SampleSet.from_samples((values, names), "SPIN", 0), labels)[0]
