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

# The arms whose accuracy is drawn against the length of pre-training.
CD = "CD"
ANNEALER = "annealer"
RAW = "neal, raw reads"
QUENCH = "two-sweep quench"
DEVICE = "paper's chip (simulated)"
# Controls, each at one length.
UNTRAINED = "no pre-training"
BINARY_CD = "CD, binary reconstructions"
CD_NO_RIDGE = "CD, no ridge"
ANNEALER_NO_RIDGE = "annealer, no ridge"

UNTUNED_BASELINES = ("linear SVM", "RBF SVM", "ReLU network")
TUNED_BASELINES = {f"tuned {name}": make for name, make in qbm.baselines.BASELINES.items()}
DATA_TITLES = {"mnist-coarse": "MNIST", "digits-coarse": "scikit-learn's 8x8 digits"}


# The settings.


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
    device: str | None = (
        "virtual-qpu:topology=chimera,size=8,dead=8,embedding=adachi,gauges=layers,n_reads=400,"
        "vote=0.5,chain_strength=1,coupling_limit=1,track=false"
    )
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


# The trials. The main one pre-trains a network, and scores it during backpropagation.


def split(data, label, n_rows, trial):
    """Trials take consecutive, disjoint rows for as long as the data lasts."""
    whole = qbm.data.load(data, label=label)
    n_available = len(whole.train)
    rows = (trial * n_rows + np.arange(min(n_rows, n_available))) % n_available
    train = np.asarray(whole.train)[rows], np.asarray(whole.train_labels)[rows]
    test = np.asarray(whole.test), whole.test_labels
    return train, test


def network(arm, sampler, data, label, n_rows, trial, seed, backpropagation, **training):
    train, test = split(data, label, n_rows, trial)
    chosen = qbm.samplers.without_population(sampler)
    if arm == DEVICE:
        best = min(calibration(32, sampler), key=lambda row: row["moment_error"])
        chosen = replace(chosen, beta=best["beta"])

    scores = []

    def measure(model, record):
        is_backpropagation = record["stage"] == len(model.n_hidden)
        epochs = record["update"]
        if is_backpropagation and epochs in backpropagation:
            scores.append(
                {"epochs": epochs, "train": model.score(*train), "test": model.score(*test)}
            )

    n_epochs = max(backpropagation)
    classifier = qbm.DBNClassifier(
        sampler=chosen,
        recipe="classic",
        n_epochs=n_epochs,
        n_reports=n_epochs,
        random_state=seed,
        **training,
    )
    classifier.fit(*train, callbacks=[measure])
    return scores


def pretrained(arm, sampler, data, label, n_rows, trial, seed, n_hidden, **training):
    """What pre-training leaves in the top RBM, and its features' spread along two main axes."""
    (rows, _), _ = split(data, label, n_rows, trial)
    chosen = qbm.samplers.without_population(sampler)
    for layer, size in enumerate(n_hidden):
        layer_seed = seed * len(n_hidden) + layer
        rbm = qbm.RBM(size, sampler=chosen, recipe="classic", random_state=layer_seed, **training)
        with warnings.catch_warnings():  # the paper stops long before convergence
            warnings.filterwarnings("ignore", "The model misses the data's moments")
            rbm.fit(rows)
        rows = rbm.transform(rows)
    first, second, *_ = np.linalg.svdvals(rows - rows.mean(axis=0)) / np.sqrt(len(rows))
    return {"weights": rbm.components_.std(), "first_axis": first, "second_axis": second}


def baseline(model, data, label, n_rows, trial, seed):
    train, test = split(data, label, n_rows, trial)
    if model == "linear SVM":
        classifier = LinearSVC(C=1, random_state=seed)
    elif model == "RBF SVM":
        classifier = SVC(C=10)
    elif model == "ReLU network":
        classifier = MLPClassifier((32, 32), max_iter=2000, random_state=seed)
    else:
        validation = ShuffleSplit(1, test_size=0.2, random_state=seed)
        classifier = TUNED_BASELINES[model](seed, validation)
    classifier.fit(*train)
    return {"train": classifier.score(*train), "test": classifier.score(*test)}


def random_rbm(size, device):
    """Weights N(0, 0.5^2) in 0/1 units, without the couplings that the chip's faults remove."""
    rng = np.random.default_rng(size)
    fields = rng.normal(0, 0.25, 2 * size)
    couplings = rng.normal(0, 0.125, size**2)
    problem = Problem.single(LayeredGraph((size, size)), fields, couplings)
    device = replace(device, beta=100.0)  # so cold that its range clips no other weight
    state = device.calibrate(problem, device.prepare(problem, rng), rng)
    return device.abilities.limits(state).clip(problem)


def calibration(size, sampler):
    """How far the chip's pair moments lie from Gibbs sampling's, at each assumed beta."""
    device = qbm.samplers.resolve(sampler)
    problem = random_rbm(size, device)
    rng = np.random.default_rng(0)

    def pair_moments(source):
        return source.draw(problem, rng).moments(np.ones(1)).pairs

    reference = pair_moments(qbm.samplers.Gibbs(n_reads=20_000))
    rows = []
    for beta in np.geomspace(0.8, 8, 15).round(2):
        errors = pair_moments(replace(device, beta=beta)) - reference
        rows.append({"beta": beta, "moment_error": np.sqrt(np.mean(errors**2))})
    return rows


# The grid: which trials there are.


def check_data(name, label):
    data = qbm.data.load(name, label=label)
    if data.train_labels is None:
        raise qbm.InputError(f"{name} has no labels. Name a table's column of them with --label.")
    cells = pd.to_numeric(np.ravel(data.train), errors="coerce")
    if not ((cells >= 0) & (cells <= 1)).all():
        raise qbm.InputError(f"The paper's features lie from 0 to 1, and those of {name} do not.")


def arms(s):
    """For each network: its arm, its sampler, its updates of pre-training and its ridge."""
    samplers = {CD: s.cd, ANNEALER: s.sampler, RAW: s.raw_sampler, QUENCH: s.quench}
    if s.device:
        samplers[DEVICE] = s.device
    for arm, sampler in samplers.items():
        for n_updates in s.pretraining:
            yield arm, sampler, n_updates, s.ridge
    longest = max(s.pretraining)
    yield UNTRAINED, s.cd, 0, s.ridge
    yield BINARY_CD, "cd", longest, s.ridge
    yield CD_NO_RIDGE, s.cd, longest, 0.0
    yield ANNEALER_NO_RIDGE, s.sampler, longest, 0.0


def grid(s):
    check_data(s.data, s.label)
    cost = 2e-6 * s.n_rows * max(s.backpropagation)
    training = {
        "n_hidden": s.n_hidden,
        "batch_size": s.batch_size,
        "learning_rate": s.learning_rate,
        "weight_decay": s.weight_decay,
        "weight_scale": s.weight_scale,
    }
    probed = {
        CD: s.cd,
        ANNEALER: s.sampler,
        RAW: s.raw_sampler,
        # Ten times the reads, and no annealer, tell the noise from the sampler.
        "Gibbs, 4,000 chains": "gibbs:n_reads=4000,n_sweeps=50",
    }
    longest = max(s.pretraining)

    for trial in range(s.n_trials):
        rows = {
            "data": s.data,
            "label": s.label,
            "n_rows": s.n_rows,
            "trial": trial,
            "seed": s.seed + trial,
        }
        for arm, sampler, n_updates, ridge in arms(s):
            yield Trial(
                network,
                cost,
                arm=arm,
                sampler=sampler,
                n_updates=n_updates,
                **rows,
                **training,
                backpropagation=s.backpropagation,
                backprop_rate=s.backprop_rate,
                ridge=ridge,
            )
        for arm, sampler in probed.items():
            yield Trial(pretrained, arm=arm, sampler=sampler, n_updates=longest, **rows, **training)
        for model in UNTUNED_BASELINES:
            yield Trial(baseline, cost, model=model, **rows)
        if trial < s.n_tuned_trials:
            for model in TUNED_BASELINES:
                yield Trial(baseline, 5 * cost, model=model, **rows)

    if s.device:
        for size in (5, 8, 16, 32):
            yield Trial(calibration, n_fits=15, size=size, sampler=s.device)


# The report: figures, and then tables.


def accuracy_figure(s, results, epochs):
    networks = results["network"]
    networks = networks[networks.epochs == epochs]
    untrained = networks[networks.n_updates == 0]
    curves = networks[networks.arm.isin([CD, ANNEALER, RAW, QUENCH, DEVICE])]
    sampler_name = s.sampler.partition(":")[0]
    curves = curves.replace({ANNEALER: sampler_name})
    baselines = results["baseline"].groupby("model", sort=False)[["train", "test"]].mean()
    best = baselines.test.idxmax()

    title = f"{DATA_TITLES.get(s.data, s.data)}, {epochs} backpropagation iterations"
    figure, axes = plots.figure(1, 2, title, (4.8, 3.4), sharey=True)
    for panel, part in zip(axes, ("train", "test"), strict=True):
        plots.band(panel, curves, "n_updates", part, "arm", marker=".")
        panel.axhline(untrained[part].mean(), color="grey", ls="--", label=UNTRAINED)
        panel.axhline(baselines[part][best], color="grey", ls=":", label=f"best baseline: {best}")
        panel.set(xlabel="pre-training iterations", ylabel=f"{part} accuracy")
    legend = axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside right center", fontsize="small")
    return figure


def calibration_figure(s, results):
    has_digits = s.data in DATA_TITLES
    figure, axes = plots.figure(1, 2 if has_digits else 1, size=(4, 3.6))
    plots.band(axes[0], results["calibration"], "beta", "moment_error", "size")
    axes[0].set(title="Calibrating the simulated chip", xlabel="assumed beta", ylim=0)
    axes[0].legend(title="units per layer")
    if has_digits:
        features = qbm.data.load(s.data).train[:25]
        digits = np.insert(features, [0, 4, 28, 32], np.nan, axis=1)  # the corners of 6 x 6
        plots.images(axes[1], digits, (6, 6), f"{DATA_TITLES[s.data]}, 32 features")
    return figure


def embedding_figure(s):
    device = qbm.samplers.resolve(s.device)
    layout = qbm.samplers.chip_layout(device, random_rbm(32, device))
    return plots.embedding(*layout, "A 32x32 RBM on the simulated chip")


def early_stop(s):
    """The paper's claim is for 20 iterations of pre-training. This is the nearest that ran."""
    return min(s.pretraining, key=lambda n_updates: abs(n_updates - 20))


def claims(s, networks):
    """Each compares two networks, given as (arm, pre-training, backpropagation)."""
    accuracies = networks.groupby(["arm", "n_updates", "epochs"])["test"]

    def lead(first, second):
        claim = "{} at {}/{} beats {} at {}/{}".format(*first, *second)
        found = difference(accuracies.get_group(first), accuracies.get_group(second))
        return {"claim": claim, **found}

    early, longest = early_stop(s), max(s.pretraining)
    few_epochs, all_epochs = min(s.backpropagation), max(s.backpropagation)
    annealers = [arm for arm in (ANNEALER, RAW, QUENCH, DEVICE) if arm in set(networks.arm)]
    # Does a short training by an annealer beat the longest by CD?
    for arm in annealers:
        yield lead((arm, early, few_epochs), (CD, longest, all_epochs))
    # Does it win when both train for as long?
    for arm in annealers:
        for epochs in (few_epochs, all_epochs):
            yield lead((arm, longest, epochs), (CD, longest, epochs))
    # The controls.
    yield lead((ANNEALER, early, few_epochs), (UNTRAINED, 0, few_epochs))
    yield lead((ANNEALER, early, few_epochs), (CD_NO_RIDGE, longest, all_epochs))
    for epochs in (few_epochs, all_epochs):
        yield lead((RAW, longest, epochs), (BINARY_CD, longest, epochs))


def accuracy_table(s, networks):
    n_updates = [0, 1, early_stop(s), max(s.pretraining)]
    epochs = [min(s.backpropagation), max(s.backpropagation)]
    shown = networks[networks.n_updates.isin(n_updates) & networks.epochs.isin(epochs)]
    return summarise(shown, ["arm", "n_updates", "epochs"], "test")


def report(s, results):
    for epochs in s.backpropagation:
        yield f"accuracy-{epochs}", accuracy_figure(s, results, epochs)
    if s.device:
        yield "calibration-and-digits", calibration_figure(s, results)
        yield "embedding", embedding_figure(s)
    yield "claims", pd.DataFrame(claims(s, results["network"]))
    yield "accuracies", accuracy_table(s, results["network"])
    yield "baselines", summarise(results["baseline"], "model", "test")
    by_arm = results["pretrained"].groupby("arm", sort=False)
    yield "features", by_arm[["weights", "first_axis", "second_axis"]].mean().reset_index()


if __name__ == "__main__":
    Study("adachi2015", Settings, grid, report, PRESETS).main()
