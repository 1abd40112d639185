"""Niazi et al. 2024: a sparse, deep machine on Pegasus that classifies and generates MNIST.

Each unit is one node of the chip's graph, with no chains. It needs the extra `dwave`, for that
graph. See docs/niazi2024.md.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from dwave.graphs import pegasus_graph

import qbm
from qbm import plots
from qbm.study import Output, Study, Trial

PUBLISHED = 0.9  # on MNIST, with size 14
ARMS = {
    "as in the paper": {"central": False, "objective": "generative"},
    "central": {"central": True, "objective": "generative"},
    "central, hybrid": {"central": True, "objective": "hybrid", "weight_decay": 2e-5},
}


@dataclass(frozen=True)
class Settings:
    sampler: str = "gibbs:n_reads=32,n_sweeps=100"
    seed: int = 0
    data: str = "mnist-grey"
    label: str | None = None  # the column, if `data` is a table of numbers
    threshold: float = 0.0  # a pixel above it is on
    size: int = 14  # of the Pegasus graph: 4,264 nodes
    n_copies: int = 5  # of each label
    n_updates: int = 12_000  # four times as many in the paper's arm, which learns slowly
    batch_size: int = 64
    learning_rate: float = 0.012
    weight_decay: float = 1e-4  # of the generative arms
    n_validation_rows: int = 2000  # held out of training, for the curve
    beta: float = 2.0  # of the generated images


PRESETS = {
    "quick": {
        "data": "digits-grey", "threshold": 0.45, "size": 5, "n_copies": 3, "n_updates": 800,
        "learning_rate": 0.03, "n_validation_rows": 200,
    },
    "paper": {"sampler": "gibbs:n_reads=500,n_sweeps=200", "n_updates": 30_000, "batch_size": 50},
}  # fmt: skip


def bits(rows, threshold):
    try:
        values = np.asarray(rows, np.float32)
    except ValueError as error:
        raise qbm.InputError(f"Every column but the label must hold numbers: {error}.") from error
    return np.where(np.isnan(values), values, values > threshold)


def visible_nodes(graph, size, is_central, rng):
    """At random. Central units share the middle of the chip with as many hidden ones."""
    nodes, n_central = list(graph), is_central.sum()
    _, line, offset, along = np.transpose(nodes)
    by_distance = np.hypot(line + offset / 12 - size / 2, along + 1 - size / 2).argsort()
    n_inner = min(2 * n_central, len(nodes) - (~is_central).sum())
    inner, outer = map(rng.permutation, np.split(by_distance, [n_inner]))
    places = np.empty(len(is_central), int)
    places[is_central], places[~is_central] = inner[:n_central], outer[: (~is_central).sum()]
    return [nodes[k] for k in places]


def machine(arm, central, data, label, threshold, size, n_validation_rows, beta, seed, **training):
    rows, graph = qbm.data.load(data, label=label), pegasus_graph(size, coordinates=True)
    order, n = np.random.default_rng(seed).permutation(len(rows.train)), n_validation_rows
    x, y = bits(rows.train, threshold)[order], np.asarray(rows.train_labels)[order]
    # A label unit hears only from pixels a few couplings away, so the busy ones should be near.
    is_busy = np.append(
        np.nanstd(x[:-n], axis=0) > 0.25, [True] * training["n_copies"] * len(set(y))
    )
    visible = visible_nodes(graph, size, is_busy & central, np.random.default_rng(seed))
    model = qbm.BoltzmannClassifier(graph, visible, data_phase="local", generative_weight=0.03)
    model.set_params(recipe="centred", n_reports=6, random_state=seed, **training)
    curve = []

    def validate(model, record):
        curve.append([record["update"], model.score(x[-n:], y[-n:])])

    model.fit(x[:-n], y[:-n], callbacks=[validate])
    test = bits(rows.test, threshold)
    accuracy = model.score(test, rows.test_labels)
    with warnings.catch_warnings():  # as in the paper, these are cold anneals, and not fair draws
        warnings.filterwarnings("ignore", "The draws")
        drawn = [model.sample(5, given=k, beta=beta, n_sweeps=200) for k in model.classes_]
    row = {
        "parameters": len(graph) + graph.number_of_edges(),
        "training_cpu_minutes": model.history_["cpu_seconds"].iloc[-1] / 60,
        "accuracy": accuracy,
        "stderr": np.sqrt(accuracy * (1 - accuracy) / len(test)),
    }
    return Output(row, {"curve": curve, "drawn": drawn, "shape": rows.image_shape or ()})


def grid(s):
    rows = qbm.data.load(s.data, label=s.label)
    if rows.train_labels is None:
        raise qbm.InputError(f"{s.data} has no labels. Name a table's column of them with --label.")
    if not 0 < s.n_validation_rows < len(rows.train):
        raise qbm.InputError(f"--n-validation-rows must be from 1 to {len(rows.train) - 1:,}.")
    n_visible = bits(rows.test, 0).shape[1] + s.n_copies * len(set(rows.train_labels))
    n_nodes = len(pegasus_graph(s.size))
    if n_visible > n_nodes:
        raise qbm.InputError(f"{n_visible:,} units do not fit {n_nodes:,} nodes. Raise --size.")
    for arm, own in ARMS.items():
        n_updates = s.n_updates * (1 if own["central"] else 4)
        settings = vars(s) | own | {"arm": arm, "n_updates": n_updates}
        yield Trial(machine, n_updates * n_nodes / 200_000, **settings)


def report(settings, results):
    figure, (axes,) = plots.figure(title=f"Pegasus {settings.size}, {settings.data}", size=(5, 3.6))
    for trial in results.trials:
        axes.plot(*trial.arrays["curve"].T, marker=".", label=trial.settings["arm"])
    is_papers = (settings.data, settings.size) == ("mnist-grey", 14)
    if is_papers:
        axes.axhline(PUBLISHED, color="grey", linestyle=":", label="published, on test rows")
    axes.set(xlabel="updates", ylabel="validation accuracy", xlim=0)
    axes.legend(loc="upper right", bbox_to_anchor=(1, 0.93), fontsize="small")
    yield "curves", figure

    title = f"Drawn at beta {settings.beta:g}, with only the labels given"
    figure, axes = plots.figure(len(results.trials), 1, title, (6, 3.2))
    for panel, trial in zip(axes, results.trials, strict=True):
        drawn, shape = trial.arrays["drawn"], tuple(trial.arrays["shape"]) or None
        images = (drawn.swapaxes(0, 1) if shape else drawn).reshape(-1, drawn.shape[2])
        plots.images(panel, images, shape, trial.settings["arm"], n_columns=len(drawn))
    yield "digits", figure

    table = results["machine"][["arm", *results.trials[0].rows]]
    yield "accuracy", table.assign(published=PUBLISHED if is_papers else np.nan)


if __name__ == "__main__":
    Study("niazi2024", Settings, grid, report, PRESETS).main()
