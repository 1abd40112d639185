"""Which hidden units an agent has, how they are coupled, and which see the state or the action."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from qbm.ising import Array, Graph, LayeredGraph
from qbm.ising.graph import check_size
from qbm.ising.networks import index_graph
from qbm.support.errors import InputError


class Layout(NamedTuple):
    """`sees` (2, n_hidden) is true where a unit is coupled to the state, and to the action."""

    graph: Graph
    sees: Array


def layered(sizes: tuple[int, ...]) -> Layout:
    """The first layer sees the state, and the last the action. One layer is an RBM."""
    graph = LayeredGraph(sizes)
    check_size(graph)
    sees = np.zeros((2, graph.n_spins), bool)
    sees[0, graph.layers[0]] = sees[1, graph.layers[-1]] = True
    return Layout(graph, sees)


def from_graph(graph: nx.Graph, *seeing: Sequence[Hashable] | None) -> Layout:
    if not isinstance(graph, nx.Graph) or not len(graph):
        raise InputError(f"graph must be a networkx graph with nodes, not {graph!r}.")
    if strangers := [unit for units in seeing for unit in units or () if unit not in graph]:
        raise InputError(f"The unit {strangers[0]!r} is not in the graph.")
    sees = [[units is None or node in units for node in graph] for units in seeing]
    return Layout(index_graph(graph, list(graph)), np.array(sees))


def two_chimera_cells() -> dict[str, Any]:
    """Levit et al.'s layout, as settings of `FreeEnergyAgent`."""
    graph = nx.empty_graph(16)
    graph.add_edges_from(
        (cell + i, cell + 4 + j) for cell in (0, 8) for i in range(4) for j in range(4)
    )
    graph.add_edges_from((4 + k, 12 + k) for k in range(4))
    return {
        "graph": graph,
        "state_units": (0, 1, 2, 3, 12, 13, 14, 15),
        "action_units": tuple(range(4, 12)),
    }
