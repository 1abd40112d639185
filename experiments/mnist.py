"""Large machines on MNIST, beside the published likelihoods. `quick` uses the 8x8 digits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import qbm
from qbm import plots
from qbm.study import Output, Study, Trial

PUBLISHED = {
    ("RBM 16", "mnist"): (-142.56, "exact; PyDeep's centred RBM"),
    ("RBM 500", "mnist"): (-84.86, "AIS (reverse -96.61); PyDeep's centred RBM"),
    ("RBM 500", "mnist-stochastic"): (-86.34, "AIS; Salakhutdinov and Murray 2008"),
    ("DBM 500-1000", "mnist-stochastic"): (-84.62, "bound; Salakhutdinov and Hinton 2009"),
}


@dataclass(frozen=True)
class Settings:
    sampler: str = "sa"
    seed: int = 0
    models: tuple[str, ...] = ("small", "thresholded", "stochastic", "deep")
    data: str = "mnist"  # or an array of your own, with values from 0 to 1
    n_hidden: int = 500
    n_top: int = 1000
    n_updates: int = 140_000  # a quarter of them for the thresholded and the deep machine
    learning_rate: float = 0.002
    n_ais_steps: int = 100_000


PRESETS = {
    "quick": {
        "data": "digits", "n_hidden": 32, "n_top": 32, "n_updates": 2400, "learning_rate": 0.02,
        "n_ais_steps": 3000,
    },
    "paper": {"n_updates": 600_000, "n_ais_steps": 500_000},
}  # fmt: skip


def judged(model, test, minutes, n_ais_steps):
    """A row of the table, and pictures."""
    data, is_rbm = qbm.data.load(test), isinstance(model, qbm.RBM)
    hidden = [model.n_hidden] if is_rbm else model.n_hidden
    name = f"{type(model).__name__} {'-'.join(map(str, hidden))}"
    row = {"model": name, "test": test, "training_cpu_minutes": minutes}
    for column, method in {"forward": "ais", "reverse": "reverse-ais"}.items():
        found = model.log_likelihood(
            data.test, method if sum(hidden) > 20 else "exact", n_ais_steps
        )
        row |= {column: found.value, f"{column}_stderr": found.stderr}
    row |= {"method": found.method.replace("reverse ", ""), "error_percent": np.nan}
    if data.train_labels is not None:
        train, held_out = (model.transform(x, "mean-field") for x in (data.train, data.test))
        readout = LogisticRegression(max_iter=300).fit(train.astype("f"), data.train_labels)
        row["error_percent"] = 100 * (1 - readout.score(held_out, data.test_labels))
    filters = model.components_ if is_rbm else model.weights_[0].T
    return row, {
        "filters": filters[:36],
        "samples": model.sample(36),
        "shape": data.image_shape or (),
    }


def minutes_of(*models):
    return sum(model.history_["cpu_seconds"].iloc[-1] for model in models) / 60


def machine(train, test, n_top, n_ais_steps, seed, **training):
    """An RBM; and with `n_top`, the DBM that starts from it and from a second RBM above it."""
    rows, training = qbm.data.load(train).train, training | {"random_state": seed}
    rbm = qbm.RBM(**training).fit(rows)
    row, pictures = judged(rbm, test, minutes_of(rbm), n_ais_steps)
    if not n_top:
        return Output(row, pictures)
    n_updates, rate = training.pop("n_updates"), training.pop("learning_rate")
    del training["n_hidden"]
    top = qbm.RBM(n_top, n_updates=-(-n_updates // 30), **training).fit(rbm.transform(rows))
    dbm = qbm.DBM.from_rbms(
        [rbm, top], n_updates=n_updates // 4, learning_rate=rate / 2, **training
    )
    deep_row, deep = judged(dbm.fit(rows), test, minutes_of(rbm, top, dbm), n_ais_steps // 2)
    deep_row["top_weight_spread"] = dbm.weights_[1].std()
    return Output([row, deep_row], pictures | {f"deep {name}": deep[name] for name in deep})


def grid(s):
    for name in set(s.models) - set(Settings.models):
        raise qbm.InputError(f"Unknown model {name!r}. Valid: {', '.join(Settings.models)}.")
    if isinstance(qbm.data.load(s.data).train, pd.DataFrame):
        raise qbm.InputError(f"{s.data} is a table, and this study takes images: see qbm train.")
    usual = {"train": s.data, "test": s.data, "n_hidden": s.n_hidden, "n_top": 0, "seed": s.seed}
    usual |= {k: getattr(s, k) for k in ("sampler", "n_updates", "learning_rate", "n_ais_steps")}
    seconds = s.n_updates * s.n_hidden / 60_000
    if "small" in s.models:
        yield Trial(machine, seconds / 4, **usual | {"n_hidden": 16, "learning_rate": 0.04})
    if "thresholded" in s.models:
        own = {"n_updates": s.n_updates // 4, "weight_decay": 1e-4}
        yield Trial(machine, seconds / 3, **usual | own)
    if {"stochastic", "deep"} & set(s.models):
        # Training redraws each image's bits at every update. The test set is drawn once.
        grey = f"{s.data}-grey" if f"{s.data}-grey" in qbm.data.DATASETS else s.data
        own = {"train": grey, "test": grey.replace("mnist-grey", "mnist-stochastic")}
        own |= {"n_top": s.n_top * ("deep" in s.models), "weight_decay": 1.5e-5}
        yield Trial(machine, seconds * (2 if own["n_top"] else 1), **usual | own)


def report(settings, results):
    table = results["machine"]
    published = [
        PUBLISHED.get(key, (np.nan, "")) for key in zip(table.model, table.test, strict=True)
    ]
    shown = ["model", "test", "training_cpu_minutes", "forward", "forward_stderr", "reverse"]
    shown += ["reverse_stderr", "method", "error_percent"]
    yield "likelihoods", table[shown].join(pd.DataFrame(published, columns=["published", "source"]))

    figure, axes = plots.figure(2, len(table), size=(2.7, 2.9))
    pictures = [
        [trial.arrays[f"{kind}{name}"] for name in ("filters", "samples", "shape")]
        for trial in results.trials
        for kind in ("", "deep ")[: len(trial.rows)]
    ]
    for k, (filters, samples, shape) in enumerate(pictures):
        title, shape = f"{table.model[k]}, {table.test[k]}\nfilters", tuple(shape) or None
        plots.images(axes[k], filters, shape, title, signed=True)
        plots.images(axes[len(table) + k], samples, shape, "samples")
    yield "pictures", figure


if __name__ == "__main__":
    Study("mnist", Settings, grid, report, PRESETS).main()
