"""Figures of one run, and of several samplers or classifiers side by side."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from qbm.ising import Array
from qbm.plots.basics import band, bars, figure, images

_CURVES = {
    "validation": "validation log-likelihood (nats)",
    "moment_gap": "gap in moments, data - model",
    "ess": "effective sample size",
    "acceptance": "share of jumps accepted",
    "beta": "effective beta",
    "chain_breaks": "share of broken chains",
    "at_limit": "share of weights at their limit",
    "qpu_seconds": "QPU time (s)",
    "swap_rate": "swap rate",
    "cpu_seconds": "CPU time (s)",
}
# A second curve in the same panel: the first one's label, and the second's column and label.
_BESIDE = {
    "moment_gap": ("gap (rms)", "moment_noise", "its noise"),
    "acceptance": ("all", "anneal_acceptance", "to anneals"),
}


def training(
    history: pd.DataFrame, title: str = "", filters: Array | None = None,
    samples: Array | None = None, image_shape: tuple[int, int] | None = None,
) -> Figure:  # fmt: skip
    """Everything in a model's `history_` against updates, then any filters and samples.

    Parameters
    ----------
    history
        A model's `history_`.
    title
        Shown above it, as plain text.
    filters, samples : (images, pixels)
        Weights, and drawn rows.
    image_shape
        The height and width of those, if they are images.

    Examples
    --------
    >>> model = qbm.RBM(4, sampler="sa", n_updates=20).fit(qbm.data.bars_and_stripes(3))
    >>> figure = qbm.plots.training(model.history_, filters=model.components_)
    """
    curves = [name for name in _CURVES if name in history]
    pictures = {k: v for k, v in {"filters": filters, "samples": samples}.items() if v is not None}
    n_panels = max(1, len(curves) + len(pictures))
    made, axes = figure(-(-n_panels // 4), min(n_panels, 4), title, (3.4, 2.9))
    for panel, name in zip(axes, curves, strict=False):
        label, second, second_label = _BESIDE.get(name, ("", "", ""))
        for stage, rows in history.dropna(subset=name).groupby("stage"):
            prefix = f"stage {stage} " * (history["stage"].nunique() > 1)
            (line,) = panel.plot(rows["update"], rows[name], label=prefix + label or None)
            if second in rows:
                style = {"color": line.get_color(), "label": prefix + second_label}
                panel.plot(rows["update"], rows[second], ":", **style)
        panel.set(xlabel="update", ylabel=_CURVES[name])
        if name in (*_BESIDE, "ess"):
            panel.set_ylim(bottom=0)
        if panel.get_legend_handles_labels()[0]:
            panel.legend(fontsize="small")
    for panel, (name, rows) in zip(axes[len(curves) :], pictures.items(), strict=False):
        images(panel, rows, image_shape, name, signed=name == "filters")
    for panel in axes[len(curves) + len(pictures) :]:
        panel.set_axis_off()
    return made


def comparison(
    curves: pd.DataFrame, baseline: float, pictures: dict[str, dict[str, Any]], title: str = "",
    image_shape: tuple[int, int] | None = None,
) -> Figure:  # fmt: skip
    """Learning curves of several samplers, and pictures under them, as `qbm compare` draws.

    Parameters
    ----------
    curves
        A DataFrame with the columns sampler, update, cpu_seconds and log_likelihood, for several
        seeds.
    baseline
        The log-likelihood of independent units.
    pictures
        For each sampler, a dictionary with its "filters" and "samples".
    title
        Shown above it, as plain text.
    image_shape
        The height and width of those, if they are images.

    Examples
    --------
    >>> import pandas as pd
    >>> curves = pd.read_csv("runs/compare-digits/curves.csv")  # doctest: +SKIP
    >>> figure = qbm.plots.comparison(curves, -24.59, {})  # doctest: +SKIP
    """
    n_columns = max(2, len(pictures))
    made, axes = figure(
        3, n_columns, title, (max(1.8, 9 / n_columns), 2.8), height_ratios=[3, 2, 2]
    )
    top = axes[0].get_gridspec()[0, :].subgridspec(1, 2)
    for panel in axes:
        panel.set_axis_off()
    mean_time = curves.groupby(["sampler", "update"])["cpu_seconds"].transform("mean")
    curves = curves.assign(cpu_seconds=mean_time)
    best = max(curves["log_likelihood"].max(), baseline + 0.1)
    for k, (x, label) in enumerate({"update": "updates", "cpu_seconds": "CPU seconds"}.items()):
        panel = made.add_subplot(top[k])
        band(panel, curves, x, "log_likelihood", "sampler")
        panel.axhline(baseline, color="grey", linestyle=":", label="independent units")
        panel.set(
            xlabel=label, ylabel="test log-likelihood (nats)", xscale="log" if k else "linear"
        )
        panel.set_ylim(baseline - 0.15 * (best - baseline), best + 0.05 * (best - baseline))
    panel.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    for k, (sampler, arrays) in enumerate(pictures.items()):
        name = sampler.replace(":", ":\n", 1)
        if "filters" in arrays:
            images(axes[n_columns + k], arrays["filters"], image_shape, f"{name}\nfilters", True)
        images(axes[2 * n_columns + k], arrays["samples"], image_shape, f"{name}\nsamples")
    return made


def accuracy(table: pd.DataFrame, title: str = "") -> Figure:
    """Classifiers side by side.

    Parameters
    ----------
    table
        A DataFrame with the columns model and accuracy, and a row for each seed.
    title
        Shown above it, as plain text.

    Examples
    --------
    >>> import pandas as pd
    >>> figure = qbm.plots.accuracy(pd.DataFrame({"model": "RBM", "accuracy": [0.9, 0.92]}))
    """
    made, (axes,) = figure(title=title, size=(6.5, 1 + 0.4 * table["model"].nunique()))
    bars(axes, table, "accuracy", "model")
    axes.set_xlabel("test accuracy")
    return made
