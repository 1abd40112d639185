"""For estimators on a networkx graph: the order of their nodes, and the way onto a chip."""

from collections.abc import Hashable
from typing import Any, TypeVar

import networkx as nx
import numpy as np
from scipy.optimize import quadratic_assignment

from qbm.data.rows import Rows
from qbm.ising import Array
from qbm.samplers import SamplerLike, resolve
from qbm.samplers.hardware.patches import densest_patch, spread_out
from qbm.support.errors import InputError, check_count
from qbm.support.randomness import stream

T = TypeVar("T")
_ROWS_FOR_CORRELATIONS = 5000
_LEARNING_RATE = 0.055  # a unit has a dozen weights, however many the whole machine has


def on_chip(cls: type[T], sampler: SamplerLike, n_visible: int, n_hidden: int, **params: Any) -> T:
    """A machine on a dense part of a device's working graph, with one qubit for each unit.

    Visible units are spread out, each among as many hidden ones as can be, and `fit` then
    puts correlated columns near each other. The data phase runs here, so an update is one
    call. Nothing is sent yet.

    Parameters
    ----------
    sampler
        "dwave", "virtual-qpu", or any structured dimod sampler.
    n_visible
        For a classifier, this includes the label units.
    n_hidden
        The number of hidden units.
    params
        Further settings of the model.
    """
    check_count("n_visible", n_visible)
    check_count("n_hidden", n_hidden, low=0)
    device = resolve(sampler)
    if not hasattr(device, "chip"):
        raise InputError(f"on_chip needs a device, such as 'virtual-qpu', not {str(device)!r}.")
    rng = stream(0, "patch")  # so that every seed trains the same graph
    graph = densest_patch(device.chip, n_visible + n_hidden, rng)
    own = {"sampler": sampler, "data_phase": "local", "arrange": True}
    own["learning_rate"] = _LEARNING_RATE
    return cls(**own | {"graph": graph, "visible": spread_out(graph, n_visible, rng)} | params)


def some_rows(rows: Rows, rng: np.random.Generator) -> Array:
    """With means for missing values."""
    values = rows.take(np.sort(rng.permutation(rows.n_rows)[:_ROWS_FOR_CORRELATIONS]))
    return np.where(np.isnan(values), rows.means, values)


def arranged(
    graph: nx.Graph, nodes: list[Hashable], rows: Array, rng: np.random.Generator
) -> list[Hashable]:
    """`nodes`, with the visible ones in the order that suits the columns of `rows`.

    It seeks the largest sum, over pairs of columns, of their squared correlation times their
    nodes' nearness: 1 for a coupling, plus half the root of the hidden neighbours that they share.
    """
    n = rows.shape[1]
    n_tries = int(np.clip(1024 // n, 1, 32))
    links = nx.to_scipy_sparse_array(graph, nodes, dtype=float, weight=None)[:n]
    nearness = links[:, :n].toarray() + np.sqrt((links[:, n:] @ links[:, n:].T).toarray()) / 2
    scaled = (rows - rows.mean(axis=0)) / rows.std(axis=0).clip(1e-9)
    squares = (scaled.T @ scaled / len(rows)) ** 2 * (1 - np.eye(n))
    np.fill_diagonal(nearness, 0)
    options = {"maximize": True, "P0": "randomized", "rng": rng}
    starts = (quadratic_assignment(squares, nearness, options=options) for _ in range(n_tries))
    orders = [_after_swaps(squares, nearness, start.col_ind) for start in starts]
    best = max(orders, key=lambda order: np.vdot(squares, nearness[order][:, order]))
    return [nodes[k] for k in best] + nodes[n:]


def _after_swaps(first: Array, second: Array, order: Array) -> Array:
    """Make the best swap while any raises sum(first * second[order][:, order])."""
    placed = second[order][:, order]
    sums = first @ placed
    for _ in range(4 * len(order)):
        gains = sums + sums.T - np.add.outer(sums.diagonal(), sums.diagonal()) + 2 * first * placed
        pair = list(np.unravel_index(gains.argmax(), gains.shape))
        if gains.max() <= 1e-9:
            break
        (i, j), turned = pair, pair[::-1]
        sums += np.outer(first[i] - first[j], placed[j] - placed[i])
        order[pair], sums[:, pair], placed[pair] = order[turned], sums[:, turned], placed[turned]
        placed[:, pair] = placed[:, turned]
    return order
