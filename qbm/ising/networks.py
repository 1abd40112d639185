"""networkx graphs as our graphs, and as plain settings for a file."""

from collections.abc import Hashable, Iterable, Sequence
from datetime import date, datetime
from typing import Any

import networkx as nx
import numpy as np
from dimod.variables import serialize_variable

from qbm.ising.graph import SparseGraph
from qbm.support.errors import InputError


def in_unit_order(labels: Iterable[Hashable]) -> list[Any]:
    """As they come, unless they are 0 to n - 1, in which case label k is unit k."""
    listed = list(labels)
    return list(range(len(listed))) if set(listed) == set(range(len(listed))) else listed


def stored_label(label: Hashable) -> Any:
    """dimod's own form would turn a frozenset into a tuple."""
    if isinstance(label, frozenset):
        return {"frozenset": sorted(map(stored_label, label), key=repr)}
    if isinstance(label, date | np.datetime64):
        return {"time": str(label), "type": type(label).__name__}
    return list(map(stored_label, label)) if isinstance(label, tuple) else serialize_variable(label)


def restored_label(stored: Any) -> Hashable:
    if isinstance(stored, dict) and "time" in stored:
        import pandas as pd

        kinds: dict[str, Any] = {"date": date.fromisoformat, "datetime": datetime.fromisoformat}
        return (kinds | {"datetime64": np.datetime64}).get(stored["type"], pd.Timestamp)(
            stored["time"]
        )
    if isinstance(stored, dict):
        return frozenset(map(restored_label, stored["frozenset"]))
    return tuple(map(restored_label, stored)) if isinstance(stored, list | tuple) else stored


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
        "nodes": [stored_label(v) for v in nodes],
        "edges": index_graph(graph, nodes).edges,
    }


def graph_from_settings(settings: dict[str, Any]) -> nx.Graph:
    nodes = [restored_label(node) for node in settings["nodes"]]
    graph = nx.empty_graph(nodes)
    graph.add_edges_from((nodes[u], nodes[v]) for u, v in settings["edges"])
    return graph
