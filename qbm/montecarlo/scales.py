"""The scales at which jumps propose, learned from centres and never from the chains.

Over spins, they are the nodes of a tree of blocks. Over states, they are groups of centres, whose
means give broad mixture components. Both begin from the centres' `conditional_means`.
"""

from collections.abc import Iterable

import numpy as np
from scipy.cluster.hierarchy import fcluster, leaves_list, linkage
from scipy.spatial.distance import squareform

from qbm.ising import Array
from qbm.montecarlo.target import Target
from qbm.support.state import State

# Few groups have precise means. Many reach the tails of clusters that have clusters within.
GROUP_COUNTS = (4, 16)
_MOST_CLUSTERED = 256  # centres; the others join the nearest group
_MOST_SPINS = 1024  # in one tree, whose cost grows as their square
_LOOSE = 0.6  # the distance beyond which spins no longer hold each other
_LARGEST_MEAN = 0.995  # so that a broad component rules out no state


def conditional_means(target: Target, centres: Array) -> Array:
    """(batch, n_centres, n_retained): of the retained spins, given the rest of each centre."""
    fields = target.fields_on_retained(centres, 1)[:, 0]
    return target.by_row(np.tanh(np.float32(-target.problem.beta) * fields))


def block_tree(means: Array, rng: np.random.Generator) -> State:
    """Average linkage of the spins by 1 - |correlation| over the centres of all rows.

    Node k holds the spins `order[bounds[k, 0] : bounds[k, 1]]`. Its `lifetime` is the distance over
    which it stays unmerged. The root is left out, since it is the jump of a whole state.
    """
    n_spins = min(means.shape[2], _MOST_SPINS)
    first = int(rng.integers(means.shape[2] - n_spins + 1))
    window = means[..., first : first + n_spins]
    values = (window - window.mean(axis=1, keepdims=True)).reshape(-1, n_spins)
    # The spins' own variances, so that weak units, which sweeps move, form no block.
    variances = (1 - window.mean(axis=1) ** 2).sum(axis=0) * window.shape[1]
    values /= np.sqrt(variances.clip(0) + 1e-3)
    distances = 1 - np.abs(values.T @ values)
    merges = linkage(squareform(distances, checks=False).clip(0), "average")
    order, children = leaves_list(merges), merges[:, :2].astype(int)
    starts = np.append(np.argsort(order), np.zeros(n_spins - 1, int))
    for node, left in enumerate(children[:, 0], n_spins):
        starts[node] = starts[left]
    ends = np.empty(2 * n_spins - 1)
    ends[children] = merges[:, 2:3]
    bounds = starts[n_spins:, None] + merges[:, 3:].astype(int) * [0, 1]
    lifetimes = (ends[n_spins:-1].clip(max=_LOOSE) - merges[:-1, 2]).clip(0)
    return {"order": first + order, "bounds": bounds[:-1], "lifetimes": lifetimes}


def ward_groups(means: Array, rng: np.random.Generator) -> State:
    """The `sums` (batch, n_groups, n_retained) and `counts` of each row's groups of centres.

    For each of `GROUP_COUNTS`, that many groups in turn share out all the centres.
    """
    some = means[:, rng.permutation(means.shape[1])[:_MOST_CLUSTERED]]
    labels = np.stack([_ward_labels(row) for row in some], axis=1)
    return regrouped(_totals(labels, some), means, memory=0.0)


def _ward_labels(points: Array) -> Array:
    squares = np.vecdot(points, points)
    distances = np.sqrt((squares[:, None] + squares - 2 * points @ points.T).clip(0))
    merges = linkage(squareform(distances, checks=False), "ward")
    return np.array([fcluster(merges, count, "maxclust") - 1 for count in GROUP_COUNTS])


def _totals(labels: Iterable[Array], means: Array) -> State:
    pairs = zip(labels, GROUP_COUNTS, strict=True)
    members = [own[:, None] == np.arange(count)[:, None] for own, count in pairs]
    weights = np.concatenate(members, axis=1, dtype=np.float32)
    return {"sums": weights @ means, "counts": weights.sum(axis=2, keepdims=True)}


def _means(groups: State) -> Array:
    """An empty group is uniform spins."""
    return groups["sums"] / np.maximum(groups["counts"], 1e-6)


def _nearest(groups: State, means: Array) -> list[Array]:
    """The labels (batch, n_centres) for each of `GROUP_COUNTS`."""
    middles = _means(groups)
    nearness = 2 * means @ middles.swapaxes(1, 2) - np.vecdot(middles, middles)[:, None]
    return [
        part.argmax(axis=2) for part in np.split(nearness, np.cumsum(GROUP_COUNTS)[:-1], axis=2)
    ]


def regrouped(groups: State, means: Array, memory: float) -> State:
    """A step of online k-means. With many spins, one batch's means would be too noisy to serve."""
    new = _totals(_nearest(groups, means), means)
    kept = np.where(new["counts"] > 0, np.float32(memory), np.float32(1))
    return {name: new[name] + kept * groups[name] for name in new}


def broad_fields(groups: State, beta: float) -> Array:
    """(batch, n_groups, n_retained): those in which independent spins have the groups' means."""
    return np.arctanh(_LARGEST_MEAN * _means(groups)) / np.float32(-beta)
