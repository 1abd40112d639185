"""Adachi and Henderson's question with qbm's own recipe: does pre-training by an annealer help?

Every arm sees the same labelled rows, and no others. See docs/adachi2015.md.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import qbm
from qbm import plots
from qbm.study import Study, Trial, difference, summarise


@dataclass(frozen=True)
class Settings:
    sampler: str = "sa"
    seed: int = 0
    data: str = "mnist-coarse"
    label: str | None = None  # the column, if `data` is a table
    n_hidden: tuple[int, ...] = (32, 32)
    label_counts: tuple[int, ...] = (100, 300, 1000, 6000, 60_000)
    n_trials: int = 10
    n_updates: int | None = None


PRESETS = {
    "quick": {"data": "digits-coarse", "label_counts": (100, 1500), "n_trials": 2},
    "paper": {"n_trials": 50},
}


def accuracy(arm, data, label, n_labels, seed, **settings):
    rows = qbm.data.load(data, label=label)
    chosen = np.random.default_rng(seed).permutation(len(rows.train))[:n_labels]
    network = qbm.DBNClassifier(random_state=seed, **settings)
    network.fit(rows.train.take(chosen, axis=0), rows.train_labels.take(chosen))
    return {"accuracy": network.score(rows.test, rows.test_labels)}


def grid(s):
    labels = qbm.data.load(s.data, label=s.label).train_labels
    n_labels = 0 if labels is None else len(labels)
    if n_labels < max(s.label_counts):
        raise qbm.InputError(f"{s.data} has {n_labels:,} labels. See --label and --label-counts.")
    arms = {
        "annealer": {"sampler": s.sampler, "n_updates": s.n_updates},
        "CD": {"sampler": "cd", "n_updates": s.n_updates},
        "no pre-training": {"n_updates": 0},
        # Pre-training enlarges the weights, so a control has large ones that learned nothing.
        "no pre-training, wide weights": {"n_updates": 0, "weight_scale": 1.0},
    }
    shared = {"data": s.data, "label": s.label, "n_hidden": s.n_hidden}
    for seed in range(s.seed, s.seed + s.n_trials):
        for n_labels in s.label_counts:
            for arm, settings in arms.items():
                yield Trial(accuracy, 2, arm=arm, n_labels=n_labels, seed=seed, **shared | settings)


def report(settings, results):
    table = results["accuracy"]
    scores = table.pivot(index=["n_labels", "seed"], columns="arm", values="accuracy")
    # The arms of a trial share their rows, whose luck drops out of the differences.
    leads = scores.rsub(scores["annealer"], axis=0).drop(columns="annealer")

    figure, (left, right) = plots.figure(1, 2, settings.data)
    plots.band(left, table, "n_labels", "accuracy", "arm", marker=".")
    tidy = leads.melt(value_name="lead", ignore_index=False).reset_index()
    plots.band(right, tidy, "n_labels", "lead", "arm", marker=".")
    right.axhline(0, color="grey", linestyle=":")
    left.set(xscale="log", xlabel="labelled rows", ylabel="test accuracy")
    right.set(xscale="log", xlabel="labelled rows", ylabel="the annealer's lead over each")
    left.legend(fontsize="small")
    yield "accuracy", figure
    yield "accuracies", summarise(table, ["n_labels", "arm"], "accuracy")
    # Against constant zeros, Welch's interval is that of the paired differences.
    claims = [
        {"claim": f"annealer beats {arm}", "n_labels": n_labels} | difference(rows["lead"], [0, 0])
        for (arm, n_labels), rows in tidy.groupby(["arm", "n_labels"])
    ]
    yield "claims", pd.DataFrame(claims)


if __name__ == "__main__":
    Study("labels", Settings, grid, report, PRESETS).main()
