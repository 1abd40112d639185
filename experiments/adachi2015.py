"""Adachi and Henderson 2015: pre-training a 32/32/32/10 network by an annealer, or by CD.

`--sampler` is the annealer's arm; `--device` is the paper's chip, simulated.
See docs/adachi2015.md.
"""

import warnings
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
DEVICE, RAW, QUENCH = "paper's chip (simulated)", "neal, raw reads", "two-sweep quench"
NAMES = {"mnist-coarse": "MNIST", "digits-coarse": "scikit-learn's 8x8 digits"}


@dataclass(frozen=True)
class Settings:
    sampler: str = "neal:n_reads=400"
    seed: int = 0
    data: str = "mnist-coarse"
    label: str | None = None  # the column, if `data` is a table of numbers from 0 to 1
    n_hidden: tuple[int, ...] = (32, 32)
    n_trials: int = 10
    n_tuned_trials: int = 3
    # Recalled, or unknown. The chip holds layers of up to 32 units, and `none` leaves it out.
    device: str | None = f"{CHIP},vote=0.5,chain_strength=1,coupling_limit=1,track=false"
    raw_sampler: str = "neal:n_reads=400,smooth=false"
    quench: str = "sa:n_reads=400,n_sweeps=2,start=0.01"  # one hot sweep, and one at the target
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
        "data": "digits-coarse", "n_trials": 2, "n_tuned_trials": 0, "n_rows": 750,
        "pretraining": (1, 20), "backpropagation": (100, 200),
    },
    "paper": {"pretraining": tuple(range(1, 51)), "n_tuned_trials": 10},
}  # fmt: skip


def check_data(name, label):
    data = qbm.data.load(name, label=label)
    if data.train_labels is None:
        raise qbm.InputError(f"{name} has no labels. Name a table's column of them with --label.")
    cells = pd.to_numeric(np.ravel(data.train), errors="coerce")
    if not ((cells >= 0) & (cells <= 1)).all():
        raise qbm.InputError(f"The paper's features lie from 0 to 1, and those of {name} do not.")


def grid(s):
    check_data(s.data, s.label)
    names = "n_hidden", "batch_size", "learning_rate", "weight_decay", "weight_scale"
    training = {name: getattr(s, name) for name in names}
    tuning = {name: getattr(s, name) for name in ("backpropagation", "backprop_rate", "ridge")}
    cost, longest = 2e-6 * s.n_rows * max(s.backpropagation), max(s.pretraining)
    curves = {"CD": s.cd, "annealer": s.sampler, RAW: s.raw_sampler, QUENCH: s.quench}
    curves |= {DEVICE: s.device} if s.device else {}
    arms = [(arm, sampler, n, {}) for arm, sampler in curves.items() for n in s.pretraining]
    arms += [
        ("no pre-training", s.cd, 0, {}),
        ("CD, binary reconstructions", "cd", longest, {}),
        ("CD, no ridge", s.cd, longest, {"ridge": 0.0}),
        ("annealer, no ridge", s.sampler, longest, {"ridge": 0.0}),
    ]
    # Ten times the reads, and no annealer, tell the noise from the sampler.
    probed = {"CD": s.cd, "annealer": s.sampler, RAW: s.raw_sampler}
    probed["Gibbs, 4,000 chains"] = "gibbs:n_reads=4000,n_sweeps=50"
    baselines = ["linear SVM", "RBF SVM", "ReLU network"]
    for trial in range(s.n_trials):
        rows = {"data": s.data, "label": s.label, "n_rows": s.n_rows, "trial": trial}
        rows["seed"] = s.seed + trial
        for arm, sampler, n, changes in arms:
            own = {"arm": arm, "sampler": sampler, "n_updates": n}
            yield Trial(network, cost, **own | rows | training | tuning | changes)
        for arm, sampler in probed.items():
            yield Trial(pretrained, arm=arm, sampler=sampler, n_updates=longest, **rows | training)
        for model in baselines:
            yield Trial(baseline, cost, model=model, **rows)
        for model in qbm.baselines.BASELINES if trial < s.n_tuned_trials else ():
            yield Trial(baseline, 5 * cost, model=f"tuned {model}", **rows)
    for size in (5, 8, 16, 32) if s.device else ():
        yield Trial(calibration, n_fits=15, size=size, sampler=s.device)


def split(data, label, n_rows, trial):
    """Trials take consecutive, disjoint rows for as long as the data lasts."""
    whole = qbm.data.load(data, label=label)
    train, test = np.asarray(whole.train), np.asarray(whole.test)
    rows = (trial * n_rows + np.arange(min(n_rows, len(train)))) % len(train)
    return (train[rows], np.asarray(whole.train_labels)[rows]), (test, whole.test_labels)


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


def network(arm, sampler, data, label, n_rows, trial, seed, backpropagation, **training):
    train, test = split(data, label, n_rows, trial)
    chosen, rows = qbm.samplers.without_population(sampler), []
    if arm == DEVICE:
        best = min(calibration(32, sampler), key=lambda row: row["moment_error"])
        chosen = replace(chosen, beta=best["beta"])

    def measure(model, record):
        if record["stage"] == len(model.n_hidden) and record["update"] in backpropagation:
            scores = {"train": model.score(*train), "test": model.score(*test)}
            rows.append({"epochs": record["update"]} | scores)

    n_epochs = max(backpropagation)
    qbm.DBNClassifier(
        n_epochs=n_epochs, sampler=chosen, recipe="classic", n_reports=n_epochs, random_state=seed,
        **training,
    ).fit(*train, callbacks=[measure])  # fmt: skip
    return rows


def pretrained(arm, sampler, data, label, n_rows, trial, seed, n_hidden, **training):
    """What pre-training leaves in the top RBM, and its features' spread along two main axes."""
    (rows, _), _ = split(data, label, n_rows, trial)
    training |= {"sampler": qbm.samplers.without_population(sampler), "recipe": "classic"}
    for layer, size in enumerate(n_hidden):
        rbm = qbm.RBM(size, random_state=seed * len(n_hidden) + layer, **training)
        with warnings.catch_warnings():  # the paper stops long before convergence
            warnings.filterwarnings("ignore", "The model misses the data's moments")
            rbm.fit(rows)
        rows = rbm.transform(rows)
    first, second, *_ = np.linalg.svdvals(rows - rows.mean(axis=0)) / np.sqrt(len(rows))
    return {"weights": rbm.components_.std(), "first_axis": first, "second_axis": second}


def baseline(model, data, label, n_rows, trial, seed):
    train, test = split(data, label, n_rows, trial)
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
    curves = table[table.arm.isin(["CD", "annealer", RAW, QUENCH, DEVICE])]
    curves = curves.replace({"annealer": settings.sampler.partition(":")[0]})
    means = baselines.groupby("model", sort=False)[["train", "test"]].mean()
    best = means.test.idxmax()
    for epochs in settings.backpropagation:
        title = f"{NAMES.get(settings.data, settings.data)}, {epochs} backpropagation iterations"
        figure, axes = plots.figure(1, 2, title, (4.8, 3.4), sharey=True)
        untrained = table[(table.n_updates == 0) & (table.epochs == epochs)]
        for panel, part in zip(axes, ("train", "test"), strict=True):
            plots.band(panel, curves[curves.epochs == epochs], "n_updates", part, "arm", marker=".")
            panel.axhline(untrained[part].mean(), color="grey", ls="--", label="no pre-training")
            panel.axhline(means[part][best], color="grey", ls=":", label=f"best baseline: {best}")
            panel.set(xlabel="pre-training iterations", ylabel=f"{part} accuracy")
        legend = axes[0].get_legend_handles_labels()
        figure.legend(*legend, loc="outside right center", fontsize="small")
        yield f"accuracy-{epochs}", figure


def chip(settings, errors):
    figure, axes = plots.figure(1, 1 + (settings.data in NAMES), size=(4, 3.6))
    plots.band(axes[0], errors, "beta", "moment_error", "size")
    axes[0].set(title="Calibrating the simulated chip", xlabel="assumed beta", ylim=0)
    axes[0].legend(title="units per layer")
    if settings.data in NAMES:
        digits = np.insert(qbm.data.load(settings.data).train[:25], [0, 4, 28, 32], np.nan, axis=1)
        plots.images(axes[1], digits, (6, 6), f"{NAMES[settings.data]}, 32 features")
    yield "calibration-and-digits", figure
    device = qbm.samplers.resolve(settings.device)
    layout = qbm.samplers.chip_layout(device, random_rbm(32, device))
    yield "embedding", plots.embedding(*layout, "A 32x32 RBM on the simulated chip")


def report(settings, results):
    table = results["network"]
    yield from accuracies(settings, table, results["baseline"])
    if settings.device:
        yield from chip(settings, results["calibration"])

    scores = table.groupby(["arm", "n_updates", "epochs"])["test"].get_group
    short, long = min(settings.backpropagation), max(settings.backpropagation)
    n = min(settings.pretraining, key=lambda count: abs(count - 20))
    most = max(settings.pretraining)
    annealers = [arm for arm in ("annealer", RAW, QUENCH, DEVICE) if arm in set(table.arm)]
    pairs = [((arm, n, short), ("CD", most, long)) for arm in annealers]
    pairs += [((arm, most, e), ("CD", most, e)) for arm in annealers for e in (short, long)]
    pairs += [(("annealer", n, short), ("no pre-training", 0, short))]
    pairs += [(("annealer", n, short), ("CD, no ridge", most, long))]
    pairs += [((RAW, most, e), ("CD, binary reconstructions", most, e)) for e in (short, long)]
    claims = [
        {"claim": "{} at {}/{} beats {} at {}/{}".format(*a, *b)} | difference(scores(a), scores(b))
        for a, b in pairs
    ]
    yield "claims", pd.DataFrame(claims)
    ends = table[table.n_updates.isin([0, 1, n, most]) & table.epochs.isin([short, long])]
    yield "accuracies", summarise(ends, ["arm", "n_updates", "epochs"], "test")
    yield "baselines", summarise(results["baseline"], "model", "test")
    top = results["pretrained"].groupby("arm", sort=False)[["weights", "first_axis", "second_axis"]]
    yield "features", top.mean().reset_index()


if __name__ == "__main__":
    Study("adachi2015", Settings, grid, report, PRESETS).main()
