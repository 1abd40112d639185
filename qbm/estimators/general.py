"""A Boltzmann machine on any graph."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import dimod
import networkx as nx
import numpy as np

from qbm.estimators.base import Data
from qbm.estimators.generative import WARM, GenerativeEstimator, ordered, visible_first
from qbm.ising import Graph, SparseGraph
from qbm.ising.bqm import variables
from qbm.ising.graph import check_counts
from qbm.ising.networks import (
    graph_from_settings,
    graph_settings,
    in_unit_order,
    index_graph,
    restored_label,
    stored_label,
)
from qbm.samplers import SamplerLike
from qbm.support.errors import InputError, check_number
from qbm.support.state import State


@dataclass(eq=False, repr=False)
class BoltzmannMachine(GenerativeEstimator):
    """A machine with one unit per node of a networkx `graph`, and one weight per edge.

    Parameters
    ----------
    graph
        By default, every pair of the data's columns is coupled.
    visible
        The nodes that the data's columns stand for, in order. By default all nodes: as the
        graph lists them or, if they are 0 to n - 1, by their numbers.
    gamma
        A transverse field, trained on the likelihood bound as in `QBM`.
    data_phase
        As in `DBM`. Where the hidden graph is large and not bipartite, "auto" uses the sampler.
    """

    graph: nx.Graph | None = None
    visible: Sequence[Hashable] | None = None
    gamma: float = 0.0
    data_phase: str = "auto"
    sampler: SamplerLike = field(default=None, kw_only=True)

    _takes_kinds = False

    def _nodes(self, n_visible: int) -> list[Hashable]:
        if self.graph is None and self.visible is None:
            return list(range(n_visible))
        if not isinstance(self.graph, nx.Graph):
            raise InputError(f"graph must be a networkx graph, not {type(self.graph).__name__}.")
        visible = self._visible_names()
        if len(visible) != n_visible:
            raise InputError(
                f"The data gives {n_visible} units, but {len(visible)} nodes are visible."
            )
        return ordered(list(self.graph), visible)

    def _graph(self, n_visible: int) -> Graph:
        nodes = self._nodes(n_visible)
        return (
            all_pairs(n_visible, n_visible)
            if self.graph is None
            else index_graph(self.graph, nodes)
        )

    def _visible_names(self) -> list[Hashable]:
        return in_unit_order(self.graph or ()) if self.visible is None else list(self.visible)

    def _gamma(self) -> float:
        check_number("gamma", self.gamma)
        return self.gamma

    def _data_phase(self) -> str:
        return self.data_phase

    def _check_model(self, data: Data) -> None:
        super()._check_model(data)
        nodes = self._nodes(data.rows.width)
        self._labels = None if self.graph is None else nodes

    @classmethod
    def from_bqm(
        cls, bqm: dimod.BQM, visible: int | Sequence[Hashable] | None = None, **params: Any
    ) -> Self:
        """The machine with these energies. `visible` is a list of labels, or a count."""
        labels, n_visible = visible_first(bqm, len(variables(bqm)) if visible is None else visible)
        graph = nx.empty_graph(labels)
        graph.add_edges_from(bqm.quadratic)
        return cls(graph, labels[:n_visible], **WARM | params)._adopt(bqm, labels, n_visible)

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings()
        if self.graph is not None:
            settings["params"]["graph"] = graph_settings(self.graph)
        if self.visible is not None:
            settings["params"]["visible"] = [stored_label(node) for node in self.visible]
        return settings

    @classmethod
    def _restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> Self:
        model, params = super()._restored(settings, arrays, folder), settings["params"]
        model.graph = params["graph"] and graph_from_settings(params["graph"])
        model.visible = params["visible"] and [restored_label(v) for v in params["visible"]]
        return model


def all_pairs(n_spins: int, n_visible: int) -> SparseGraph:
    """Every visible spin is coupled to every other spin."""
    check_counts(n_spins, n_visible * n_spins - n_visible * (n_visible + 1) // 2)
    return SparseGraph(n_spins, np.column_stack(np.triu_indices(n_visible, 1, n_spins)))
