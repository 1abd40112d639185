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
    sampler: str = "gibbs:n_sweeps=8"
    seed: int = 0
    models: tuple[str, ...] = ("small", "thresholded", "stochastic", "deep")
    data: str = "mnist"
    n_hidden: int = 500
    n_top: int = 1000
    n_updates: int = 48_000
    learning_rate: float = 0.003
    n_ais_steps: int = 100_000


PRESETS = {
    "quick": {
        "data": "digits", "n_hidden": 32, "n_top": 32, "n_updates": 1600, "learning_rate": 0.02,
        "n_ais_steps": 3000,
    },
    "paper": {"n_updates": 300_000, "n_ais_steps": 500_000},
}  # fmt: skip


def grid(settings):
    s, is_mnist = settings, settings.data == "mnist"
    thresholded = {"train": s.data, "test": s.data, "weight_decay": 1e-4}
    # Training redraws each grey image's pixels at every update. The test set is drawn once.
    redrawn = {
        "train": f"{s.data}-grey",
        "test": "mnist-stochastic" if is_mnist else f"{s.data}-grey",
        "weight_decay": 3e-5,
    }
    usual = {
        "hidden": [s.n_hidden], "n_updates": s.n_updates, "n_pretrain_updates": 0,
        "learning_rate": s.learning_rate, "n_ais_steps": s.n_ais_steps,
    }  # fmt: skip
    models = {
        "small": thresholded
        | {"hidden": [16], "n_updates": s.n_updates // 2, "learning_rate": None},
        "thresholded": thresholded,
        "stochastic": redrawn,
        "deep": redrawn
        | {
            "hidden": [s.n_hidden, s.n_top],
            "n_updates": s.n_updates // 4,
            "n_pretrain_updates": s.n_updates // 8,
            "learning_rate": s.learning_rate * 2 / 3,
            "n_ais_steps": s.n_ais_steps * 3 // 10,
        },
    }
    for name in s.models:
        if name not in models:
            raise qbm.InputError(f"Unknown model {name!r}. Valid: {', '.join(models)}.")
        cost = s.n_updates * (0.03 if is_mnist else 0.003) * (0.06 if name == "small" else 1)
        yield Trial(machine, cost=cost, **usual | models[name], sampler=s.sampler, seed=s.seed)


def machine(train, test, hidden, n_pretrain_updates, n_ais_steps, sampler, seed, **training):
    training |= {"sampler": sampler, "recipe": "centred", "random_state": seed}
    if len(hidden) == 1:
        model = qbm.RBM(hidden[0], **training)
    else:
        model = qbm.DBM(tuple(hidden), n_pretrain_updates=n_pretrain_updates, **training)
    source, data = qbm.data.load(train), qbm.data.load(test)
    model.fit(source.train)
    row = {
        "model": f"{type(model).__name__} {'-'.join(map(str, hidden))}",
        "training_cpu_minutes": model.history_["cpu_seconds"].iloc[-1] / 60,
    }
    exact = sum(hidden) <= 20
    for name, method in {"forward": "ais", "reverse": "reverse-ais"}.items():
        found = model.log_likelihood(data.test, "exact" if exact else method, n_ais_steps)
        row |= {name: found.value, f"{name}_stderr": found.stderr}
    row["method"] = found.method.replace("reverse ", "")
    features, held_out = (model.transform(x, "mean-field") for x in (data.train, data.test))
    features = features.astype(np.float32)
    readout = LogisticRegression(max_iter=300).fit(features, data.train_labels)
    row["error_percent"] = 100 * (1 - readout.score(held_out, data.test_labels))
    filters = model.components_ if len(hidden) == 1 else model.weights_[0].T
    samples = model.sample(36, n_sweeps=n_ais_steps // 5)
    return Output(row, {"filters": filters[:36], "samples": samples, "shape": data.image_shape})


def report(settings, results):
    table = results["machine"]
    published = [
        PUBLISHED.get(key, (np.nan, "")) for key in zip(table.model, table.test, strict=True)
    ]
    shown = ["model", "test", "training_cpu_minutes", "forward", "forward_stderr", "reverse"]
    shown += ["reverse_stderr", "method", "error_percent"]
    yield "likelihoods", table[shown].join(pd.DataFrame(published, columns=["published", "source"]))

    figure, axes = plots.figure(2, len(table), size=(2.7, 2.9))
    for k, (trial, row) in enumerate(zip(results.trials, table.itertuples(), strict=True)):
        shape, name = tuple(trial.arrays["shape"]), f"{row.model}, {row.test}"
        plots.images(axes[k], trial.arrays["filters"], shape, f"{name}\nfilters", signed=True)
        plots.images(axes[len(table) + k], trial.arrays["samples"], shape, "samples")
    yield "pictures", figure


if __name__ == "__main__":
    Study("mnist", Settings, grid, report, PRESETS).main()
