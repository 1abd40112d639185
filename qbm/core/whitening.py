"""Damping the gradient along the few directions in which the data varies most.

Along such a direction, a small change of the weights moves the probability of a whole cluster by
many nats. Left alone, that part of the gradient drowns the rest: every hidden unit learns the same
split of the data, saturates, and none is left for the rare clusters.
"""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from qbm.ising import Array, Graph, LayeredGraph
from qbm.support.state import State

# In 0/1 units, where one unit has at most 1/4: only eight units or more together can pass it.
_LARGEST_VARIANCE = 2.0
_MOST_DIRECTIONS = 32


def strong_directions(rows: Array, n_spins: int) -> State:
    """The principal `directions` (k, n_spins) of `rows`, and the `damping` (k,) that each needs."""
    centred = (rows - rows.mean(axis=0)) / np.sqrt(len(rows))
    if np.vdot(centred, centred) <= _LARGEST_VARIANCE:
        return {}
    _, spreads, vectors = randomized_svd(
        centred, min(_MOST_DIRECTIONS, *rows.shape), n_iter=2, random_state=0
    )
    if not (strong := spreads**2 > _LARGEST_VARIANCE).any():
        return {}
    directions = np.zeros((strong.sum(), n_spins), np.float32)
    directions[:, : rows.shape[1]] = vectors[strong]
    damping = 1 - _LARGEST_VARIANCE / spreads[strong] ** 2
    return {"directions": directions, "damping": damping.astype(np.float32)}


def damped_part(graph: Graph, slopes: Array, directions: Array, damping: Array) -> Array:
    """G - P G P on the graph's edges, for the symmetric matrix G of `slopes` (n_edges,).

    P = 1 - sum_k damping_k u_k u_k^T is positive definite, so P G P is zero only where G is, and
    training has the same fixed points as without it.
    """
    scaled = damping[:, None] * directions
    along = graph.neighbour_sums(slopes[None], directions[None])[0]
    if isinstance(graph, LayeredGraph) and not directions[:, graph.sizes[0] :].any():
        return graph.pair_sums(scaled[None], along[None])[0]  # no edge ends in the first layer
    along = along - (along @ directions.T) @ scaled / 2
    return graph.pair_sums(np.vstack([scaled, along])[None], np.vstack([along, scaled])[None])[0]
