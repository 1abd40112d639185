"""A Boltzmann machine on any graph."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, cast

import dimod
import networkx as nx
import numpy as np

from qbm.estimators.exchange import ordered, visible_first
from qbm.estimators.generative import WARM, GenerativeEstimator
from qbm.estimators.graphs import arranged, on_chip, some_rows
from qbm.estimators.reading import Data
from qbm.ising import Graph, SparseGraph
from qbm.ising.bqm import variables
from qbm.ising.graph import check_counts
from qbm.ising.networks import (
    in_unit_order,
    index_graph,
)
from qbm.samplers import SamplerLike
from qbm.support.errors import InputError, check_count, check_flag
from qbm.support.randomness import stream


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
    data_phase : "auto", "exact", "sampler", "local" or "mean-field"
        How the hidden units are averaged when the visible ones are held at a row. "local" is exact
        or uses qbm's own annealer, whatever the sampler is. "auto" is exact for few hidden units;
        otherwise it is mean field, or the sampler if the hidden graph has odd cycles or a
        transverse field.
    sampler
        A name with optional settings, one of `qbm.samplers`, or any dimod sampler. By default
        `neal`, or `sqa` where gamma > 0.
    n_hidden
        Without a `graph`: hidden units, each coupled to every column.
    arrange
        Whether `fit` may give the columns their visible nodes in another order, so that correlated
        ones lie near each other.
    numbers
        This model has binary units only, so a table of other columns needs "codes".
    n_bins
        For each numeric column, with `numbers="bins"`, which this model does not take.

    Attributes
    ----------
    visible_
        The node of each column.

    References
    ----------
    Ackley, Hinton and Sejnowski, A learning algorithm for Boltzmann machines, 1985.

    Examples
    --------
    >>> import networkx as nx
    >>> model = qbm.BoltzmannMachine(nx.cycle_graph(8), [0, 2, 4, 6], sampler="sa", n_updates=20)
    >>> model.fit(qbm.data.bars_and_stripes(2)).to_bqm().num_interactions
    8
    """

    graph: nx.Graph | None = None
    visible: Sequence[Hashable] | None = None
    gamma: float = 0.0
    data_phase: str = "auto"
    sampler: SamplerLike = field(default=None, kw_only=True)
    n_hidden: int = field(default=0, kw_only=True)
    arrange: bool = field(default=False, kw_only=True)

    on_chip = cast(Any, classmethod(on_chip))

    def _why_binary(self) -> str:
        return "other kinds need a layer of their own, which a graph does not give them"

    def _nodes(self, n_visible: int) -> list[Hashable]:
        check_count("n_hidden", self.n_hidden, low=0)
        if self.graph is None and self.visible is None:
            return list(range(n_visible + self.n_hidden))
        if self.n_hidden:
            raise InputError("A graph has its own hidden nodes, so leave n_hidden at 0.")
        if not isinstance(self.graph, nx.Graph):
            raise InputError(f"graph must be a networkx graph, not {type(self.graph).__name__}.")
        visible = self._visible_names()
        if len(visible) != n_visible:
            raise InputError(
                f"The data gives {n_visible} units, but {len(visible)} nodes are visible."
            )
        kept = self.arrange and self._labels and set(self._labels[:n_visible]) == set(visible)
        return ordered(list(self.graph), self.visible_ if kept else visible)

    @property
    def visible_(self) -> list[Hashable]:
        """The node of each column."""
        n_visible = self.encoding_.width if self.encoding_ else self.n_features_in_
        return list((self._labels or range(n_visible))[:n_visible])

    def _graph(self, n_visible: int) -> Graph:
        nodes = self._nodes(n_visible)
        return (
            all_pairs(len(nodes), n_visible)
            if self.graph is None
            else index_graph(self.graph, nodes)
        )

    def _visible_names(self) -> list[Hashable]:
        return in_unit_order(self.graph or ()) if self.visible is None else list(self.visible)

    def _check_model(self, data: Data) -> None:
        super()._check_model(data)
        check_flag("arrange", self.arrange)
        nodes = self._nodes(data.rows.width)
        if self.arrange and self.graph is not None and not self._warm:
            rng = stream(self.seed_, "arrange")
            nodes = arranged(self.graph, nodes, some_rows(data.rows, rng), rng)
        self._labels = None if self.graph is None else nodes

    @classmethod
    def from_bqm(
        cls, bqm: dimod.BQM, visible: int | Sequence[Hashable] | None = None, **params: Any
    ) -> Self:
        """The machine with these energies.

        Parameters
        ----------
        bqm
            A dimod model, in spins or bits.
        visible
            The labels of the visible variables, or how many of the first ones are visible. By
            default all are.
        params
            Further settings of the model.
        """
        labels, n_visible = visible_first(bqm, len(variables(bqm)) if visible is None else visible)
        graph = nx.empty_graph(labels)
        graph.add_edges_from(bqm.quadratic)
        return cls(graph, labels[:n_visible], **WARM | params)._adopt(bqm, labels, n_visible)


def all_pairs(n_spins: int, n_visible: int) -> SparseGraph:
    """Every visible spin is coupled to every other spin."""
    check_counts(n_spins, n_visible * n_spins - n_visible * (n_visible + 1) // 2)
    return SparseGraph(n_spins, np.column_stack(np.triu_indices(n_visible, 1, n_spins)))
