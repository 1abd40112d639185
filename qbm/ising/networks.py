"""networkx graphs as our graphs, and as plain settings for a file."""

from collections.abc import Hashable, Sequence
from typing import Any

import networkx as nx
import numpy as np
from dimod.variables import deserialize_variable, serialize_variable

from qbm.ising.graph import SparseGraph
from qbm.support.errors import InputError


def index_graph(graph: nx.Graph, nodes: Sequence[Hashable]) -> SparseGraph:
    """A networkx graph, with its nodes numbered in this order."""
    if loops := list(nx.nodes_with_selfloops(graph)):
        raise InputError(f"The graph joins the node {loops[0]!r} to itself.")
    place = {node: k for k, node in enumerate(nodes)}
    edges = np.array([(place[u], place[v]) for u, v in graph.edges()], int).reshape(-1, 2)
    return SparseGraph(len(nodes), np.unique(np.sort(edges), axis=0), tuple(nodes))


def graph_settings(graph: nx.Graph) -> dict[str, Any]:
    nodes = list(graph)
    return {
        "nodes": [serialize_variable(v) for v in nodes],
        "edges": index_graph(graph, nodes).edges,
    }


def graph_from_settings(settings: dict[str, Any]) -> nx.Graph:
    nodes = [deserialize_variable(node) for node in settings["nodes"]]
    graph = nx.empty_graph(nodes)
    graph.add_edges_from((nodes[u], nodes[v]) for u, v in settings["edges"])
    return graph
