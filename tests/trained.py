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


@cache
def large(kind):
    """Too hard for a short anneal or a Gibbs chain, and still quick to enumerate. Also its rows."""
    if kind == "qbm":
        return small(kind), two_modes(5)
    images = qbm.data.load("digits").train.reshape(-1, 8, 8).repeat(3, axis=1).repeat(3, axis=2)
    images = images.reshape(-1, 576) ^ (np.random.default_rng(0).random((1500, 576)) < 0.03)
    model, rows = {
        "images": (qbm.RBM(12), images),
        "cd": (qbm.RBM(12, sampler="cd", recipe="centred"), images),
        "clusters": (qbm.RBM(8), clusters(100, [0.7, 0.25, 0.05])[0]),
        "square": (qbm.RBM(14), clusters(24, [0.7, 0.25, 0.05], flip=0.01)[0]),
        "dbm": (qbm.DBM((10, 6)), qbm.data.load("modes").train),
        "graph": (qbm.BoltzmannMachine(), clusters(16, [0.75, 0.2, 0.05], flip=0.01)[0]),
    }[kind]
    sampler = "cd" if kind == "cd" else "sa"
    return model.set_params(sampler=sampler, n_updates=1000, random_state=0).fit(rows), rows


LARGE_KINDS = ("images", "cd", "clusters", "square", "dbm", "graph", "qbm")
