"""Likelihood, imputation, anomalies and synthetic rows on real tables; and a rare class.

See docs/tables.md. Every method sees the same splits, missing values and anomalies.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, precision_score, recall_score, roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import NearestNeighbors

import qbm
from qbm import plots
from qbm.study import Study, Trial, summarise

TABLES = {
    "wine": lambda: datasets.load_wine(as_frame=True).data,
    "breast cancer": lambda: datasets.load_breast_cancer(as_frame=True).data,
    # In its own units, so that no method gains or loses by a density for the two-valued column.
    "diabetes": lambda: datasets.load_diabetes(as_frame=True, scaled=False).data,
}
MEASURES = {
    "likelihood": "test log-likelihood",
    "imputation": "imputation error (lower is better)",
    "anomaly": "AUC for one cell times 1,000",
    "spread": "worst error of a spread (lower is better)",
    "correlation": "error of correlations (lower is better)",
}
N_SYNTHETIC = 5000


@dataclass(frozen=True)
class Settings:
    sampler: str = "neal"
    seed: int = 0
    n_splits: int = 5
    tables: tuple[str, ...] = tuple(TABLES)
    n_updates: int | None = None
    shares: tuple[float, ...] = (0.01, 0.03, 0.1)
    n_labelled: int = 5000


PRESETS = {
    "quick": {"n_splits": 1, "n_updates": 300, "shares": (0.1,), "n_labelled": 1000},
    "paper": {"n_splits": 20},
}


class Ours:
    def __init__(self, kind, train, **settings):
        self.model = kind(**settings).fit(train)
        self.density, self.fill, self.draw = (
            self.model.score_samples,
            self.model.complete,
            self.model.sample,
        )


class Standardised:
    """A baseline, which sees columns of mean 0 and spread 1."""

    def __init__(self, train):
        self.mean, self.spread = train.mean(), train.std()
        self.rows = self.scaled(train)

    def scaled(self, table):
        return ((table - self.mean) / self.spread).to_numpy()

    def unscaled(self, rows):
        return pd.DataFrame(rows, columns=self.mean.index) * self.spread + self.mean


class Mixture(Standardised):
    """Gaussians with full covariances, tuned by cross-validation; or one with none."""

    def __init__(self, train, seed, independent):
        super().__init__(train)
        self.model = GaussianMixture(
            covariance_type="diag" if independent else "full", random_state=seed
        )
        # Ridges are ample, or a component on one of a column's two values could have any density.
        grid = {} if independent else {"n_components": [1, 2, 3, 4], "reg_covar": [0.01, 0.03, 0.1]}
        self.model = GridSearchCV(self.model, grid, cv=5).fit(self.rows).best_estimator_
        self.covariances = [np.diag(c) if independent else c for c in self.model.covariances_]

    def density(self, table):
        return self.model.score_samples(self.scaled(table)) - np.log(self.spread).sum()

    def fill(self, table):
        rows = self.scaled(table).copy()
        for row in rows:
            missing = np.isnan(row)
            seen = ~missing
            log_p, means = [], []
            for mean, covariance in zip(self.model.means_, self.covariances, strict=True):
                among, across = covariance[seen][:, seen], covariance[missing][:, seen]
                log_p.append(multivariate_normal.logpdf(row[seen], mean[seen], among))
                means.append(mean[missing] + across @ np.linalg.solve(among, (row - mean)[seen]))
            log_p = np.log(self.model.weights_) + log_p
            row[missing] = np.exp(log_p - logsumexp(log_p)) @ np.array(means)
        return self.unscaled(rows)

    def draw(self, n_rows):
        return self.unscaled(self.model.sample(n_rows)[0])


class Imputer(Standardised):
    def __init__(self, train, model):
        super().__init__(train)
        self.model = model.fit(self.rows)

    def fill(self, table):
        return self.unscaled(self.model.transform(self.scaled(table)))


class Neighbours(Imputer):
    def normality(self, table):
        return -NearestNeighbors().fit(self.rows).kneighbors(self.scaled(table))[0].mean(axis=1)


METHODS = {
    "RBM": lambda train, seed, **own: Ours(qbm.RBM, train, random_state=seed, **own),
    "DBM": lambda train, seed, **own: Ours(qbm.DBM, train, random_state=seed, **own),
    "independent columns": lambda train, seed: Mixture(train, seed, independent=True),
    "Gaussian mixture": lambda train, seed: Mixture(train, seed, independent=False),
    "nearest neighbours": lambda train, seed: Neighbours(train, KNNImputer()),
    "IterativeImputer": lambda train, seed: Imputer(train, IterativeImputer(random_state=seed)),
}


def measure(table, method, seed, **own):
    rng = np.random.default_rng(seed)
    train, test = train_test_split(TABLES[table](), test_size=0.3, random_state=seed)
    missing = rng.random(test.shape) < 0.2
    many_valued = np.flatnonzero(train.nunique() > 2)
    struck = np.arange(test.shape[1]) == rng.choice(many_valued, (len(test), 1))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\[IterativeImputer\]|.*no training row had")
        model = METHODS[method](train, seed, **own)
        errors = (model.fill(test.mask(missing)).to_numpy() - test) / train.std()
        squares = errors.where(missing).to_numpy() ** 2
        found = {"imputation": np.nanmean(squares) ** 0.5}
        # Only we give a two-valued column one of its values, which costs more than a mean does.
        found["imputation_of_numbers"] = np.nanmean(squares[:, many_valued]) ** 0.5
        normality = getattr(model, "density", getattr(model, "normality", None))
        if normality:
            scores = np.append(normality(test), normality(test * np.where(struck, 1000, 1)))
            found["anomaly"] = roc_auc_score(np.arange(len(scores)) < len(test), scores)
    if hasattr(model, "density"):
        drawn = model.draw(N_SYNTHETIC)
        gaps = (drawn.corr() - test.corr()).to_numpy()[np.triu_indices(test.shape[1], 1)]
        found["likelihood"] = scores[: len(test)].mean()
        found["spread"] = (drawn.std() / train.std() - 1).abs().max()
        found["correlation"] = np.sqrt(np.mean(gaps**2))
    return found


def rare_class(model, share, n_shifted, n_rows, seed, **own):
    """Six normal features, of which `n_shifted` are 2.5 higher in the rare class."""
    rng = np.random.default_rng(seed)
    labels = rng.random(n_rows + 50_000) < share
    rows = rng.normal(size=(len(labels), 6)) + 2.5 * np.outer(labels, np.arange(6) < n_shifted)
    classifier = qbm.RBMClassifier(random_state=seed, **own) if own else LogisticRegression()
    classifier.fit(rows[:n_rows], labels[:n_rows])
    probabilities = classifier.predict_proba(rows[n_rows:])[:, 1]
    return {
        "recall": recall_score(labels[n_rows:], probabilities > 0.5),
        "precision": precision_score(labels[n_rows:], probabilities > 0.5, zero_division=0),
        "log_loss": log_loss(labels[n_rows:], probabilities),
    }


def grid(s):
    own = {"sampler": s.sampler, "n_updates": s.n_updates}
    for seed in range(s.seed, s.seed + s.n_splits):
        for table in s.tables:
            for method in METHODS:
                ours = own if method in ("RBM", "DBM") else {}
                yield Trial(
                    measure, 8 if ours else 1, table=table, method=method, seed=seed, **ours
                )
        for share in s.shares:
            for n_shifted in (1, 6):
                case = {
                    "share": share,
                    "n_shifted": n_shifted,
                    "n_rows": s.n_labelled,
                    "seed": seed,
                }
                yield Trial(rare_class, 10, model="RBMClassifier", **case, **own)
                yield Trial(rare_class, 0.1, model="logistic regression", **case)


def report(settings, results):
    found = results["measure"]
    figure, axes = plots.figure(len(settings.tables), 3, size=(4.4, 2.3))
    panels = iter(axes)
    for table in settings.tables:
        for name in ("likelihood", "imputation", "correlation"):
            rows = found[found["table"] == table].dropna(subset=name)
            panel = next(panels)
            plots.bars(panel, rows, name, "method")
            panel.set(xlabel=MEASURES[name], title=table)
    yield "tables", figure
    means = found.groupby(["table", "method"], sort=False)[
        [*MEASURES, "imputation_of_numbers"]
    ].mean()
    yield "means", means.reset_index()
    yield "imputation", summarise(found, ["table", "method"], "imputation")
    rare = results["rare_class"].groupby(["n_shifted", "share", "model"])
    yield "rare", rare[["recall", "precision", "log_loss"]].mean().reset_index()


if __name__ == "__main__":
    Study("tables", Settings, grid, report, PRESETS).main()
