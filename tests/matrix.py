"""Small trained models of every kind, their data, and what brute force says of them."""

import copy
from dataclasses import dataclass
from functools import cache

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import logsumexp
from scipy.stats import norm

import qbm
from tests.oracle import BIT, REAL, Oracle

# Three groups of unequal shares. A row's class is its group.
SHARES, CLASSES = np.array([0.6, 0.3, 0.1]), np.array(["a", "b", "c"])
CHANCES = 0.06 + 0.88 * np.array([[1, 1, 0, 0, 1], [0, 0, 1, 1, 1], [1, 0, 1, 0, 0]])
WARDS, WARD_CHANCES = np.array(["east", "north", "west"]), 0.05 + 0.85 * np.eye(3)
DOSES, DOSE_SPREAD = np.array([20.0, 26.0, 14.0]), 2.0
VARIABLES = {"bits": (BIT,) * 5, "table": (BIT, REAL, 3, BIT)}


def data(units, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.choice(3, n_rows, p=SHARES)
    bits = (rng.random((n_rows, 5)) < CHANCES[group]).astype(float)
    if units == "bits":
        return bits, CLASSES[group]
    columns = {
        "smoker": bits[:, 0],
        "dose": rng.normal(DOSES[group], DOSE_SPREAD),
        "ward": WARDS[rng.multinomial(1, WARD_CHANCES[group]).argmax(axis=1)],
        "fever": bits[:, 1],
    }
    return pd.DataFrame(columns), CLASSES[group]


def with_holes(X, missing):
    return X.mask(missing) if isinstance(X, pd.DataFrame) else np.where(missing, np.nan, X)


def training_data(units, holed=False):
    X, y = data(units, 600)
    return with_holes(X, np.random.default_rng(1).random(X.shape) < 0.2 * holed), y


def questions(units, holed):
    """Six rows, of all classes. With holes, each column is missing somewhere; one row is whole."""
    X, y = data(units, 100, seed=2)
    rows = np.concatenate([np.flatnonzero(y == label)[:2] for label in CLASSES])
    missing = np.zeros((6, X.shape[1]), bool)
    for row, columns in enumerate([[0], [1, 2], [], [0, 1, -1], [2, 3], [1, 2, 3]]):
        missing[row, columns] = holed
    X = X[rows] if units == "bits" else X.iloc[rows].reset_index(drop=True)
    return with_holes(X, missing), y[rows]


def true_log_p(X):
    """ln P(seen cells, class) under the source of the data, as (rows, classes)."""
    is_table = isinstance(X, pd.DataFrame)
    bits = X[["smoker", "fever"]].to_numpy() if is_table else X
    terms = [
        np.log(np.abs(1 - bit[:, None] - on)) for bit, on in zip(bits.T, CHANCES.T, strict=False)
    ]
    if is_table:
        terms.append(norm.logpdf(X.dose.to_numpy()[:, None], DOSES, DOSE_SPREAD))
        terms.append((X.ward.to_numpy(object)[:, None] == WARDS) @ np.log(WARD_CHANCES.T))
    return np.log(SHARES) + np.nansum(terms, axis=0)


def _graph(n_visible, n_hidden):
    """Each hidden node sees all others, and some visible ones see each other."""
    graph = nx.complete_multipartite_graph(n_visible, *[1] * n_hidden)
    graph.add_edges_from([(0, 1), (1, 2), (2, 3)])
    return graph, list(range(n_visible))


MODELS = {
    "RBM": lambda: qbm.RBM(4),
    "DBM": lambda: qbm.DBM((4, 2)),
    "BoltzmannMachine": lambda: qbm.BoltzmannMachine(*_graph(5, 3)),
    "QBM": lambda: qbm.QBM(2, gamma=0.7),
    "RBMClassifier": lambda: qbm.RBMClassifier(4),
    "BoltzmannClassifier": lambda: qbm.BoltzmannClassifier(*_graph(8, 3)),
    "DBNClassifier": lambda: qbm.DBNClassifier((4, 4), n_epochs=30),
}
BITS_ONLY = ("BoltzmannMachine", "QBM", "BoltzmannClassifier")
SETTINGS = {
    "sampler": "exact",
    "n_updates": 80,
    "learning_rate": 0.2,
    "weight_decay": 1e-4,
    "n_reports": 1,
    "random_state": 0,
}


def untrained(name, **settings):
    return MODELS[name]().set_params(**SETTINGS | settings)


@cache
def _trained(name, units):
    return untrained(name, n_updates=200).fit(*training_data(units))


def trained(name, units):
    """A copy, since a model keeps the ln Z that it has found."""
    return copy.deepcopy(_trained(name, units))


@dataclass(frozen=True)
class Truth:
    """Of a model that was fitted on `units`."""

    model: object
    units: str

    @property
    def n_inputs(self):
        return 5 if self.units == "bits" else 6

    @property
    def oracle(self):
        """An RBM's class is one categorical unit. On any graph, each class has a bit."""
        label = (3,) if isinstance(self.model, qbm.RBMClassifier) else ()
        return Oracle.of(self.model.machine_, VARIABLES[self.units] + label)

    @property
    def dose(self):
        facts = self.model.encoding_.columns[1].facts
        assert not (facts["knee"] or facts["zeros"])
        return facts["mean"], facts["spread"]

    def values(self, X, y=None):
        """(rows, visible units), as the machine holds them."""
        if self.units == "bits":
            values = 2 * np.asarray(X, float) - 1
        else:
            (mean, spread), levels = self.dose, self.model.encoding_.columns[2].values
            ward = 2.0 * (X.ward.to_numpy(object)[:, None] == levels) - 1
            ward[X.ward.isna()] = np.nan
            columns = [2 * X.smoker - 1, (X.dose - mean) / spread, ward, 2 * X.fever - 1]
            values = np.column_stack(columns).astype(float)
        return values if y is None else np.hstack([values, 2 * (y[:, None] == CLASSES) - 1])

    def scores(self, X, y=None, oracle=None, measured=True):
        oracle = oracle or self.oracle
        rows, which = np.unique(self.values(X, y), axis=0, return_inverse=True)
        log_z = np.array([oracle.given(row, measured).log_z for row in rows])[which]
        stretch = X.dose.notna().to_numpy() * np.log(self.dose[1]) if self.units == "table" else 0
        return log_z - oracle.given().log_z - stretch

    def means(self, X, y, oracle, measured=True):
        """The mean and the variance of every unit's value, as (2, rows, n_spins)."""
        posteriors = [oracle.given(row, measured) for row in self.values(X, y)]
        return np.stack([p.mean_and_variance(p.spins * oracle.scales) for p in posteriors], axis=1)

    def moments(self, given, oracle):
        """The mean and the variance of `products`, over rows that have the values `given`."""
        posterior = oracle.given(given)
        values = (posterior.spins * oracle.scales)[:, : self.n_inputs]
        return posterior.mean_and_variance(products(values))


def products(values):
    """Each value, and the product of each pair."""
    first, second = np.triu_indices(values.shape[1])
    return np.hstack([values, values[:, first] * values[:, second]])


@cache
def _yardstick(units):
    """New rows, and their mean log-likelihood under an untrained RBM and under the source."""
    X, _ = data(units, 60, seed=3)
    blank = untrained("RBM", n_updates=0).fit(training_data(units)[0])
    return X, Truth(blank, units).scores(X).mean(), logsumexp(true_log_p(X), axis=1).mean()


def share_learned(model, units):
    """0 for a model that has learned only each column's mean, and 1 for the source."""
    X, least, most = _yardstick(units)
    return (Truth(model, units).scores(X).mean() - least) / (most - least)
