"""Adachi and Henderson 2015: pre-training a 32/32/32/10 network by an annealer, or by CD.

`--sampler` is the annealer's arm; `--device` is the paper's chip, simulated.
See docs/adachi2015.md.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.model_selection import ShuffleSplit
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, LinearSVC

import qbm
from qbm import plots
from qbm.ising import LayeredGraph, Problem
from qbm.study import Study, Trial, difference, summarise

CHIP = "virtual-qpu:topology=chimera,size=8,dead=8,embedding=adachi,gauges=layers,n_reads=400"
DEVICE = "paper's chip (simulated)"
RAW = "neal, raw reads"
NAMES = {"mnist-coarse": "MNIST", "digits-coarse": "scikit-learn's 8x8 digits"}


@dataclass(frozen=True)
class Settings:
    sampler: str = "neal:n_reads=400"
    seed: int = 0
    data: str = "mnist-coarse"
    n_trials: int = 10
    n_tuned_trials: int = 3
    # Recalled, or unknown.
    device: str = f"{CHIP},vote=0.5,chain_strength=1,coupling_limit=1,track=false"
    raw_sampler: str = "neal:n_reads=400,smooth=false"
    cd: str = "cd:probabilities=true"
    n_rows: int = 6000
    pretraining: tuple[int, ...] = (1, 10, 20, 35, 50)
    backpropagation: tuple[int, ...] = (100, 200, 400, 800)
    batch_size: int = 6000
    learning_rate: float = 0.1
    weight_decay: float = 0.002
    weight_scale: float = 0.1
    backprop_rate: float = 0.1
    ridge: float = 1e-4


PRESETS = {
    "quick": {
        "data": "digits-coarse",
        "n_trials": 2,
        "n_tuned_trials": 0,
        "n_rows": 750,
        "pretraining": (1, 20),
        "backpropagation": (100, 200),
    },
    "paper": {"pretraining": tuple(range(1, 51)), "n_tuned_trials": 10},
}


def grid(s):
    names = (
        "batch_size",
        "learning_rate",
        "weight_decay",
        "weight_scale",
        "backprop_rate",
        "ridge",
    )
    shared = {name: getattr(s, name) for name in (*names, "backpropagation")}
    cost, longest = 2e-6 * s.n_rows * max(s.backpropagation), s.pretraining[-1:]
    arms = [
        ("CD", s.cd, s.pretraining, {}),
        ("annealer", s.sampler, s.pretraining, {}),
        (RAW, s.raw_sampler, s.pretraining, {}),
        (DEVICE, s.device, s.pretraining, {}),
        ("no pre-training", s.cd, (0,), {}),
        ("CD, binary reconstructions", "cd", longest, {}),
        ("CD, no ridge", s.cd, longest, {"ridge": 0.0}),
        ("annealer, no ridge", s.sampler, longest, {"ridge": 0.0}),
    ]
    for trial in range(s.n_trials):
        split = {"data": s.data, "n_rows": s.n_rows, "trial": trial, "seed": s.seed + trial}
        for arm, sampler, counts, changes in arms:
            for n in counts:
                yield Trial(
                    network,
                    cost,
                    arm=arm,
                    sampler=sampler,
                    n_updates=n,
                    **split,
                    **shared | changes,
                )
        for model in ["linear SVM", "RBF SVM", "ReLU network"]:
            yield Trial(baseline, cost, model=model, **split)
        for model in qbm.baselines.BASELINES if trial < s.n_tuned_trials else ():
            yield Trial(baseline, 5 * cost, model=f"tuned {model}", **split)
    yield from (
        Trial(calibration, n_fits=15, size=size, sampler=s.device) for size in (5, 8, 16, 32)
    )


def split(data, n_rows, trial):
    """Trials take consecutive, disjoint rows for as long as the data lasts."""
    whole = qbm.data.load(data)
    rows = np.arange(trial * n_rows, (trial + 1) * n_rows) % len(whole.train)
    return (whole.train[rows], whole.train_labels[rows]), (whole.test, whole.test_labels)


def random_rbm(size, device):
    """Weights N(0, 0.5^2) in 0/1 units, without the couplings that the chip's faults remove."""
    rng, graph = np.random.default_rng(size), LayeredGraph((size, size))
    problem = Problem.single(graph, rng.normal(0, 0.25, 2 * size), rng.normal(0, 0.125, size**2))
    device = replace(device, beta=100.0)
    return device.abilities.limits(
        device.calibrate(problem, device.prepare(problem, rng), rng)
    ).clip(problem)


def calibration(size, sampler):
    device, rng = qbm.samplers.resolve(sampler), np.random.default_rng(0)
    problem = random_rbm(size, device)

    def pairs(source):
        return source.draw(problem, rng).moments(np.ones(1)).pairs

    reference = pairs(qbm.samplers.Gibbs(n_reads=20_000))
    return [
        {
            "beta": beta,
            "moment_error": np.sqrt(np.mean((pairs(replace(device, beta=beta)) - reference) ** 2)),
        }
        for beta in np.geomspace(0.8, 8, 15).round(2)
    ]


def network(arm, sampler, data, n_rows, trial, seed, backpropagation, **training):
    train, test = split(data, n_rows, trial)
    chosen, rows = qbm.samplers.without_population(sampler), []
    if arm == DEVICE:
        best = min(calibration(32, sampler), key=lambda row: row["moment_error"])
        chosen = replace(chosen, beta=best["beta"])

    def measure(model, record):
        if record["stage"] == 2 and record["update"] in backpropagation:
            rows.append(
                {
                    "epochs": record["update"],
                    "train": model.score(*train),
                    "test": model.score(*test),
                }
            )

    n_epochs = max(backpropagation)
    qbm.DBNClassifier(
        (32, 32),
        n_epochs,
        sampler=chosen,
        recipe="classic",
        n_reports=n_epochs,
        random_state=seed,
        **training,
    ).fit(*train, callbacks=[measure])
    return rows


def baseline(model, data, n_rows, trial, seed):
    train, test = split(data, n_rows, trial)
    untuned = {
        "linear SVM": LinearSVC(C=1, random_state=seed),
        "RBF SVM": SVC(C=10),
        "ReLU network": MLPClassifier((32, 32), max_iter=2000, random_state=seed),
    }
    validation = ShuffleSplit(1, test_size=0.2, random_state=seed)
    fitted = (
        untuned[model] if model in untuned else qbm.baselines.BASELINES[model[6:]](seed, validation)
    )
    return {"train": fitted.fit(*train).score(*train), "test": fitted.score(*test)}


def accuracies(settings, table, baselines):
    curves = table[table.arm.isin(["CD", "annealer", RAW, DEVICE])].replace(
        {"annealer": settings.sampler.partition(":")[0]}
    )
    means = baselines.groupby("model", sort=False)[["train", "test"]].mean()
    means = means.drop(
        [name[6:] for name in means.index if name[6:] in means.index]
    )  # the tuned one stands
    for epochs in settings.backpropagation:
        title = f"{NAMES.get(settings.data, settings.data)}, {epochs} backpropagation iterations"
        figure, axes = plots.figure(1, 2, title, (4.8, 3.4), sharey=True)
        for panel, part in zip(axes, ("train", "test"), strict=True):
            for arm, rows in curves[curves.epochs == epochs].groupby("arm", sort=False):
                found = rows.groupby("n_updates")[part].agg(["mean", "std"])
                panel.errorbar(
                    found.index, found["mean"], found["std"], marker=".", capsize=2, label=arm
                )
            untrained = table[(table.n_updates == 0) & (table.epochs == epochs)][part].mean()
            panel.axhline(
                untrained, color="black", linestyle="--", linewidth=1, label="no pre-training"
            )
            for k, (model, level) in enumerate(means[part].items()):
                panel.axhline(level, color=f"C{k + 4}", linestyle=":", label=model)
            panel.set(xlabel="pre-training iterations", ylabel=f"{part} accuracy (mean, sd)")
        figure.legend(
            *axes[0].get_legend_handles_labels(), loc="outside right center", fontsize="small"
        )
        yield f"accuracy-{epochs}", figure


def report(settings, results):
    table = results["network"]
    yield from accuracies(settings, table, results["baseline"])
    figure, (left, right) = plots.figure(1, 2, size=(4, 3.6))
    plots.band(
        left,
        results["calibration"].rename(columns={"beta": "assumed_beta"}),
        "assumed_beta",
        "moment_error",
        "size",
    )
    left.set(title="Calibrating the simulated chip", ylim=0)
    left.legend(title="units per layer")
    digits = np.insert(qbm.data.load(settings.data).train[:25], [0, 4, 28, 32], np.nan, axis=1)
    plots.images(right, digits, (6, 6), f"{NAMES.get(settings.data, settings.data)}, 32 features")
    yield "calibration-and-digits", figure
    device = qbm.samplers.resolve(settings.device)
    layout = qbm.samplers.chip_layout(device, random_rbm(32, device))
    yield "embedding", plots.embedding(*layout, "A 32x32 RBM on the simulated chip")

    def test(arm, n_updates, epochs):
        return table[
            (table.arm == arm) & (table.n_updates == n_updates) & (table.epochs == epochs)
        ].test

    short, long = min(settings.backpropagation), max(settings.backpropagation)
    n, most = min(settings.pretraining, key=lambda count: abs(count - 20)), settings.pretraining[-1]
    pairs = [((arm, n, short), ("CD", most, long)) for arm in ("annealer", RAW, DEVICE)]
    pairs += [
        ((arm, most, e), ("CD", most, e))
        for arm in ("annealer", RAW, DEVICE)
        for e in (short, long)
    ]
    pairs += [(("annealer", n, short), ("no pre-training", 0, short))]
    pairs += [(("annealer", n, short), ("CD, no ridge", most, long))]
    pairs += [((RAW, most, e), ("CD, binary reconstructions", most, e)) for e in (short, long)]
    rows = [
        {"claim": "{} at {}/{} beats {} at {}/{}".format(*a, *b)} | difference(test(*a), test(*b))
        for a, b in pairs
    ]
    yield "claims", pd.DataFrame(rows)
    ends = table[table.n_updates.isin([0, 1, n, most]) & table.epochs.isin([short, long])]
    yield "accuracies", summarise(ends, ["arm", "n_updates", "epochs"], "test")
    yield "baselines", summarise(results["baseline"], "model", "test")


if __name__ == "__main__":
    Study("adachi2015", Settings, grid, report, PRESETS).main()
