"""Which hidden units an agent has, how they are coupled, and which see the state or the action."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import networkx as nx
import numpy as np

from qbm.ising import Array, Graph, LayeredGraph, SparseGraph
from qbm.ising.graph import check_size
from qbm.ising.networks import index_graph
from qbm.support.errors import InputError, check_choice, check_count

_SIZES = {"rbm": (16,), "dbm": (8, 8), "qbm": (8, 8)}


@dataclass(frozen=True, eq=False)
class Layout:
    """`sees` (2, n_hidden) is true where a unit is coupled to the state, and to the action.

    A whole machine has its input units first, then the hidden ones, then one for each action. Its
    edges come in that order too, and its parameters are the biases and then the weights.
    """

    graph: Graph
    sees: Array

    def whole(self, n_inputs: int, n_actions: int) -> Graph:
        if isinstance(self.graph, LayeredGraph):
            return LayeredGraph((n_inputs, *self.graph.sizes, n_actions))
        first_action = n_inputs + self.graph.n_spins
        by_state, by_action = (n_inputs + np.flatnonzero(seen) for seen in self.sees)
        edges = [
            *product(range(n_inputs), by_state),
            *(n_inputs + self.graph.edges),
            *product(by_action, range(first_action, first_action + n_actions)),
        ]
        return SparseGraph(first_action + n_actions, np.array(edges))

    def packed(self, by_state: Array, hidden: Array, by_action: Array) -> Array:
        """Parameters (runs, n) from weights (runs, inputs or actions, n_hidden) and hidden ones."""
        n_runs, n_units = len(hidden), sum(by_state.shape[1:]) + by_action.shape[1]
        parts = by_state[..., self.sees[0]], hidden, by_action[..., self.sees[1]].swapaxes(1, 2)
        biases = np.zeros((n_runs, n_units))
        return np.hstack([biases, *(part.reshape(n_runs, -1) for part in parts)])

    def places(self, inputs: Array, n_inputs: int, n_actions: int) -> Array:
        """Where a machine with only these `inputs` (runs, k) has its parameters in the whole."""
        (n_runs, k), (n_seeing, n_acting) = inputs.shape, self.sees.sum(axis=1)
        n_others = self.graph.n_spins + n_actions
        n_shared = self.graph.n_edges + n_acting * n_actions
        n_units, end = n_inputs + n_others, k + n_others + k * n_seeing
        places = np.empty((n_runs, end + n_shared), int)
        places[:, :k], places[:, k : k + n_others] = inputs, np.arange(n_inputs, n_units)
        own = n_units + n_seeing * inputs[..., None] + np.arange(n_seeing)
        places[:, k + n_others : end] = own.reshape(n_runs, -1)
        places[:, end:] = n_units + n_inputs * n_seeing + np.arange(n_shared)
        return places


def chosen(
    model: str, n_hidden: Any, graph: nx.Graph | None, *seeing: Sequence[Hashable] | None
) -> Layout:
    """From the settings of `FreeEnergyAgent`."""
    check_choice("model", model, _SIZES)
    if graph is not None:
        return _from_graph(graph, *seeing)
    sizes = tuple(np.atleast_1d(_SIZES[model] if n_hidden is None else n_hidden).tolist())
    for size in sizes or (None,):
        check_count("Each entry of n_hidden", size)
    if (len(sizes) == 1) != (model == "rbm") and model != "qbm":
        raise InputError(
            f"An 'rbm' has one hidden layer, and a 'dbm' more; n_hidden is {n_hidden}."
        )
    return _layered(sizes)


def _layered(sizes: tuple[int, ...]) -> Layout:
    """The first layer sees the state, and the last the action. One layer is an RBM."""
    graph = LayeredGraph(sizes)
    check_size(graph)
    sees = np.zeros((2, graph.n_spins), bool)
    sees[0, graph.layers[0]] = sees[1, graph.layers[-1]] = True
    return Layout(graph, sees)


def _from_graph(graph: nx.Graph, *seeing: Sequence[Hashable] | None) -> Layout:
    if not isinstance(graph, nx.Graph) or not len(graph):
        raise InputError(f"graph must be a networkx graph with nodes, not {graph!r}.")
    unknown = [unit for units in seeing for unit in units or () if unit not in graph]
    if unknown:
        raise InputError(f"The unit {unknown[0]!r} is not in the graph.")
    sees = [[units is None or node in units for node in graph] for units in seeing]
    return Layout(index_graph(graph, list(graph)), np.array(sees))


def two_chimera_cells() -> dict[str, Any]:
    """Levit et al.'s layout, as settings of `FreeEnergyAgent`.

    References
    ----------
    Levit et al., Free energy-based reinforcement learning using a quantum processor, 2017,
    arXiv:1706.00074.

    Examples
    --------
    >>> agent = qbm.rl.FreeEnergyAgent(model="dbm", **qbm.rl.two_chimera_cells())
    """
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
