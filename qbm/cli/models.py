"""From the command line's words to an estimator."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd

import qbm
from qbm.cli.checks import MODELS
from qbm.data.encoding import Encoding
from qbm.data.weights import split_weights
from qbm.estimators.reading import without_weightless
from qbm.ising.networks import in_unit_order
from qbm.samplers import SamplerLike
from qbm.samplers.hardware.chip import TOPOLOGIES, perfect_graph
from qbm.support.errors import InputError, check_count
from qbm.support.randomness import as_seed
from qbm.support.settings import parse_settings, parse_value


@dataclass(frozen=True)
class Choice:
    """A model in plain values, which a run's folder can hold."""

    model: str
    seed: int
    settings: dict[str, Any]
    graph: str | None = None

    @property
    def classifies(self) -> bool:
        return self.model.endswith("classifier")

    def build(self, sampler: SamplerLike, rows: Any, labels: Any = None) -> Any:
        estimator = getattr(qbm, MODELS[self.model])(random_state=self.seed)
        estimator.set_params(**self.settings | ({} if sampler is None else {"sampler": sampler}))
        if self.graph:
            graph = _graph(self.graph)
            n_classes = pd.Series(labels).nunique() if self.classifies else 0
            n_labels = n_classes * getattr(estimator, "n_copies", 1)
            estimator.set_params(graph=graph, visible=_visible(graph, rows, estimator, n_labels))
        return estimator


def _visible(graph: nx.Graph, rows: Any, estimator: Any, n_labels: int) -> list[Any]:
    """The nodes that the columns name, or else the first ones; and then the next, for labels."""
    nodes = in_unit_order(graph)
    inputs = nodes[: rows.shape[1]]
    if isinstance(rows, pd.DataFrame):
        table, weights = split_weights(without_weightless(rows, None, None, ())[0])
        encoding = Encoding.learn(
            table, n_labels > 0, estimator.numbers, estimator.n_bins, weights=weights
        )
        names = {column.name for column, _ in encoding.used}
        named = [node for node in nodes if str(node) in names]
        inputs = named if len(named) == encoding.width else nodes[: encoding.width]
    taken = set(inputs)
    return inputs + [node for node in nodes if node not in taken][:n_labels]


def choose(
    model: str, hidden: str | None, updates: int | None, seed: int | None, texts: list[str] | None,
    graph: str | None = None,
) -> Choice:  # fmt: skip
    settings = parse_settings(",".join(texts or []))
    for name, option in {"sampler": "--sampler", "random_state": "--seed"}.items():
        if name in settings:
            raise InputError(f"Set {name} with {option}.")
    if hidden is not None:
        settings["n_hidden"] = parse_value(hidden)
    if updates is not None:
        settings["n_updates"] = updates
    if graph and graph.partition(":")[0] not in TOPOLOGIES:
        graph = str(Path(graph).resolve())
    return Choice(model, as_seed(seed), settings, graph)


def _graph(text: str) -> nx.Graph:
    topology, _, size = text.partition(":")
    if topology in TOPOLOGIES:
        check_count(f"The size after {topology}:", parse_value(size), high=32)
        return perfect_graph(topology, (int(size),))
    try:
        graph = nx.read_edgelist(text, data=False, encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the edge list {text}: {error}") from error
    numbers = {str(k): k for k in range(len(graph))}
    return nx.relabel_nodes(graph, numbers) if numbers.keys() == set(graph) else graph
