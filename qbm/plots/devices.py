"""Figures of a sampler's audit, and of chains on a chip."""

from collections.abc import Sequence

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from qbm.evaluation.audit import Audit
from qbm.ising import Array
from qbm.plots.basics import figure, plain


def audit(audits: Sequence[Audit], title: str = "") -> Figure:
    """For each audit, its moments and energies beside the reference at the best-fitting beta.

    Parameters
    ----------
    audits
        Results of `qbm.audit`.
    title
        Shown above it, as plain text.

    Examples
    --------
    >>> figure = qbm.plots.audit([qbm.audit("sa", "glass")])
    """
    made, axes = figure(len(audits), 2, title)
    for result, moments, energies in zip(audits, axes[::2], axes[1::2], strict=True):
        moments.plot([-1, 1], [-1, 1], color="grey", linewidth=1)
        moments.plot(*result.moments, ".", alpha=0.7)
        moments.set(xlabel="reference moment", ylabel="sampled moment")
        moments.set_title(plain(f"{result.problem}: {result.verdict}"), fontsize="medium")
        bins = np.histogram_bin_edges(np.concatenate(result.energies), 40)
        energies.hist(result.energies[0], bins, density=True, alpha=0.4, label="reference")
        energies.hist(result.energies[1], bins, density=True, histtype="step", label="sampled")
        energies.set(xlabel="energy", ylabel="density")
        energies.legend(fontsize="small")
    return made


def embedding(segments: Array, owners: Array, title: str = "") -> Figure:
    """A chip, with the chains of a model on it.

    Parameters
    ----------
    segments, owners
        As `qbm.samplers.chip_layout` gives them.
    title
        Shown above it, as plain text.

    Examples
    --------
    >>> problem = qbm.core.Machine.random((4, 3)).problem
    >>> segments, owners = qbm.samplers.chip_layout(qbm.samplers.Virtual(size=3), problem)
    >>> figure = qbm.plots.embedding(segments, owners)
    """
    made, (axes,) = figure(title=title, size=(5.5, 5.5))
    vertical = segments[:, 0, 0] == segments[:, 1, 0]
    for label, chosen, colour, width in (
        ("idle", owners == -1, "#DDDDDD", 0.6),
        ("vertical chains", (owners >= 0) & vertical, "#0072B2", 1.5),
        ("horizontal chains", (owners >= 0) & ~vertical, "#E69F00", 1.5),
        ("dead", owners == -2, "black", 3),
    ):
        if chosen.any():
            lines = LineCollection(
                list(segments[chosen]), colors=colour, linewidths=width, label=label
            )
            axes.add_collection(lines)
    axes.autoscale()
    axes.set_aspect("equal")
    axes.set_axis_off()
    made.legend(loc="outside lower center", ncols=4, fontsize="small")
    return made
