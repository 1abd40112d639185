"""A classical problem of small treewidth in closed form, by D-Wave's tree decomposition."""

import heapq
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import dimod
import numpy as np
from dwave.samplers import TreeDecompositionSampler
from dwave.samplers.tree.utilities import min_fill_heuristic

from qbm.ising import Array, Graph, Moments, Problem, SparseGraph
from qbm.ising.bqm import read_spins, to_bqm

MAX_TREEWIDTH = 22
_HOPELESS_WIDTH = 32  # by least degree, which is quick, and is worse than least fill
_MOST_SPINS_FOR_FILL = 1000
_NANOSECONDS_PER_ENTRY, _NANOSECONDS_PER_BIAS, _NANOSECONDS_PER_CALL = 60, 1e4, 5e5


class Elimination(NamedTuple):
    """An `order` in which to sum the spins out, and the nanoseconds that it takes."""

    order: list[int]
    cost: float


def _eliminated(graph: SparseGraph, order: list[int] | None) -> tuple[list[int], list[int]]:
    """The order, by default that of least degree, and each step's width. It stops if hopeless."""
    starts, ends, _ = graph.adjacency
    neighbours = {k: set(own.tolist()) for k, own in enumerate(np.split(ends, starts[1:-1]))}
    queue = [*enumerate(order)] if order else sorted((len(own), k) for k, own in neighbours.items())
    done, widths = [], [0]
    widest = _HOPELESS_WIDTH if graph.n_spins <= _MOST_SPINS_FOR_FILL else MAX_TREEWIDTH
    while queue and widths[-1] <= widest:
        degree, spin = heapq.heappop(queue)
        if spin not in neighbours or not (order or degree == len(neighbours[spin])):
            continue
        clique = neighbours.pop(spin)
        done.append(spin)
        widths.append(len(clique))
        for other in clique:
            neighbours[other] = (neighbours[other] | clique) - {other, spin}
            if not order:
                heapq.heappush(queue, (len(neighbours[other]), other))
    return done, widths


@lru_cache(maxsize=64)
def elimination(graph: Graph) -> Elimination:
    """Its cost is infinite past the limit. Dense layers gain nothing over enumeration."""
    if not isinstance(graph, SparseGraph) or graph.n_edges > MAX_TREEWIDTH * graph.n_spins // 2:
        return Elimination([], np.inf)
    order, widths = _eliminated(graph, None)
    if 8 < max(widths) <= _HOPELESS_WIDTH and graph.n_spins <= _MOST_SPINS_FOR_FILL:
        shape = Problem.single(graph, np.zeros(graph.n_spins), np.ones(graph.n_edges))
        by_fill = _eliminated(graph, list(min_fill_heuristic(to_bqm(shape))[1]))
        order, widths = min((order, widths), by_fill, key=lambda found: max(found[1]))
    if max(widths) > MAX_TREEWIDTH:
        return Elimination([], np.inf)
    overhead = _NANOSECONDS_PER_CALL + _NANOSECONDS_PER_BIAS * (graph.n_spins + graph.n_edges)
    return Elimination(order, overhead + _NANOSECONDS_PER_ENTRY * np.exp2(widths).sum())


class TreeDecomposition:
    """One call for each row."""

    def __init__(self, problem: Problem) -> None:
        # The solver gives no marginal for a pair whose coupling is 0.
        couplings = np.where(problem.couplings == 0, 1e-30, problem.couplings)
        self._problem = replace(problem, couplings=couplings)

    def _answers(self, marginals: bool, n_reads: int = 1, seeds: Any = 0) -> list[dimod.SampleSet]:
        problem, order = self._problem, elimination(self._problem.graph).order
        return [
            TreeDecompositionSampler().sample(
                to_bqm(problem.rows(np.array([row]))), n_reads, order, problem.beta, marginals, seed
            )
            for row, seed in enumerate(np.broadcast_to(seeds, problem.batch).tolist())
        ]

    @property
    def log_z(self) -> Array:
        return np.array([answer.info["log_partition_function"] for answer in self._answers(False)])

    def moments(self, row_weights: Array) -> Moments:
        problem, infos = self._problem, [answer.info for answer in self._answers(True)]
        up = [[info["variable_marginals"][k] for k in range(problem.n_spins)] for info in infos]
        pairs = np.empty((problem.batch, problem.graph.n_edges))
        for row, info in enumerate(infos):
            tables = info["interaction_marginals"]
            for edge, (i, j) in enumerate(problem.graph.edges.tolist()):
                table = tables.get((i, j)) or tables[j, i]
                pairs[row, edge] = 2 * (table[1, 1] + table[-1, -1]) - 1
        return Moments(
            2 * np.array(up) - 1, problem.by_group(row_weights[:, None] * pairs).sum(axis=1)
        )

    def draw(self, n_reads: int, rng: np.random.Generator) -> Array:
        answers = self._answers(False, n_reads, rng.integers(2**31, size=self._problem.batch))
        return np.array([read_spins(answer, range(self._problem.n_spins))[0] for answer in answers])
