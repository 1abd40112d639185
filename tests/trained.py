"""Data with separate, unequal modes, and models trained on it that can be enumerated."""

from functools import cache

import networkx as nx
import numpy as np

import qbm


def clusters(width, shares, n_rows=2000, flip=0.05, seed=0):
    """Rows, each a random centre with some bits flipped; the centres; and their actual shares."""
    rng = np.random.default_rng(seed)
    centres = rng.integers(2, size=(len(shares), width))
    labels = rng.choice(len(shares), n_rows, p=shares)
    rows = (centres[labels] ^ (rng.random((n_rows, width)) < flip)).astype(np.uint8)
    return rows, centres, np.bincount(labels) / n_rows


def shares_of(rows, centres):
    nearest = ((2.0 * rows - 1) @ (2 * centres.T - 1)).argmax(axis=1)
    return np.bincount(nearest, minlength=len(centres)) / len(rows)


def two_modes(width):
    """Four rows in five are nearly all on, and the others nearly all off."""
    rng = np.random.default_rng(0)
    return (rng.random((1000, 1)) < 0.8) ^ (rng.random((1000, width)) < 0.005)


@cache
def small(kind):
    """At most twelve units, with barriers that a Gibbs chain does not cross."""
    model, width = {
        "rbm": (qbm.RBM(3), 9),
        "tall": (qbm.RBM(7), 5),
        "dbm": (qbm.DBM((3, 2)), 7),
        "graph": (qbm.BoltzmannMachine(nx.complete_graph(10), range(8)), 8),
        "qbm": (qbm.QBM(2, gamma=1.0), 5),
    }[kind]
    settings = {"sampler": "exact", "n_updates": 500, "learning_rate": 0.2, "random_state": 0}
    return model.set_params(**settings).fit(two_modes(width))


KINDS = ("rbm", "tall", "dbm", "graph", "qbm")
