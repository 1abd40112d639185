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


@dataclass(frozen=True)
class Settings:
    sampler: str = "gibbs:n_reads=64,n_sweeps=20"
    seed: int = 0
    data: str = "mnist-grey"
    label: str | None = None  # the column, if `data` is a table of numbers
    threshold: float = 0.0  # a pixel above it is on
    size: int = 14  # of the Pegasus graph: 4,264 nodes
    n_copies: int = 5  # of each label
    n_updates: int = 24_000
    batch_size: int = 64
    learning_rate: float = 0.03
    n_validation_rows: int = 1000  # held out of training, for the curve
    beta: float = 2.0  # of the generated images


PRESETS = {
    "quick": {
        "data": "digits-grey", "threshold": 0.45, "size": 5, "n_copies": 3, "n_updates": 1500,
        "n_validation_rows": 200,
    },
    "paper": {"n_updates": 120_000, "batch_size": 50},
}  # fmt: skip


def bits(rows, threshold):
    try:
        values = np.asarray(rows, np.float32)
    except ValueError as error:
        raise qbm.InputError(f"Every column but the label must hold numbers: {error}.") from error
    return np.where(np.isnan(values), values, values > threshold)


def placed(size, n_visible, seed):
    """The graph, and its visible nodes, which lie at random."""
    nodes = list(graph := pegasus_graph(size))
    if len(nodes) < n_visible:
        raise qbm.InputError(f"{n_visible:,} units do not fit {len(nodes):,} nodes. Raise --size.")
    order = np.random.default_rng(seed).permutation(len(nodes))
    return graph, [nodes[k] for k in order[:n_visible]]


def machine(data, label, threshold, size, n_copies, n_validation_rows, beta, seed, **training):
    rows = qbm.data.load(data, label=label)
    x, y, n = bits(rows.train, threshold), np.asarray(rows.train_labels), n_validation_rows
    graph, visible = placed(size, x.shape[1] + n_copies * len(set(y)), seed)
    model = qbm.BoltzmannClassifier(
        graph, visible, n_copies, recipe="centred", weight_decay=0, n_reports=12, random_state=seed,
        **training,
    )  # fmt: skip
    curve = []

    def validate(model, record):
        curve.append([record["update"], model.score(x[-n:], y[-n:])])

    model.fit(x[:-n], y[:-n], callbacks=[validate])
    accuracy = model.score(test := bits(rows.test, threshold), rows.test_labels)
    with warnings.catch_warnings():  # as in the paper, these are cold anneals, and not fair draws
        warnings.filterwarnings("ignore", "The draws")
        drawn = [model.sample(8, given=k, beta=beta, n_sweeps=500) for k in model.classes_]
    row = {
        "nodes": len(graph),
        "couplings": graph.number_of_edges(),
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
    placed(s.size, bits(rows.test, 0).shape[1] + s.n_copies * len(set(rows.train_labels)), s.seed)
    yield Trial(machine, s.n_updates * s.size**2 / 6000, **vars(s))


def report(settings, results):
    (trial,), is_papers = results.trials, (settings.data, settings.size) == ("mnist-grey", 14)
    figure, (left, right) = plots.figure(1, 2, f"Pegasus {settings.size}, {settings.data}", (5, 4))
    left.plot(*trial.arrays["curve"].T, marker=".", label="validation rows")
    left.plot(settings.n_updates, trial.rows.accuracy, "o", label="test rows")
    if is_papers:
        left.axhline(PUBLISHED, color="grey", linestyle=":", label="published")
    left.set(xlabel="updates", ylabel="accuracy", xlim=0)
    left.legend(loc="lower right")
    drawn, shape = trial.arrays["drawn"], tuple(trial.arrays["shape"]) or None
    by_class = drawn.swapaxes(0, 1) if shape else drawn
    title = f"Given each label, at beta {settings.beta:g}"
    plots.images(right, by_class.reshape(-1, drawn.shape[2]), shape, title, n_columns=len(drawn))
    yield "digits", figure
    yield "accuracy", trial.rows.assign(published=PUBLISHED if is_papers else np.nan)


if __name__ == "__main__":
    Study("niazi2024", Settings, grid, report, PRESETS).main()
