"""The parts that every figure is made of."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context, rcParams, rcParamsDefault
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from qbm.ising import Array
from qbm.support.files import PathLike, atomic_write

# Okabe and Ito's palette, which colour-blind readers can tell apart, and four more.
_COLOURS = [
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#8C564B",
    "#999999",
    "#7B3294",
    "#BCBD22",
]


_TAKEN: ContextVar[dict[str, str] | None] = ContextVar("colours", default=None)


def _unless_styled(key: Any, ours: Any) -> Any:
    """What the user's Matplotlib style says, if it says anything."""
    return ours if rcParams[key] == rcParamsDefault[key] else rcParams[key]


def _palette() -> list[str]:
    cycle = _unless_styled("axes.prop_cycle", cycler(color=_COLOURS))
    return list(cycle.by_key().get("color", [rcParams["text.color"]]))


@contextmanager
def one_colour_each() -> Iterator[None]:
    """Within this, `band` gives a label the same colour in every panel and figure.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"arm": ["a", "a", "b", "b"], "x": 1, "y": [1, 3, 2, 6]})
    >>> figure, (axes,) = qbm.plots.figure()
    >>> with qbm.plots.one_colour_each():
    ...     qbm.plots.band(axes, table, "x", "y", by="arm")
    """
    token = _TAKEN.set({})
    try:
        yield
    finally:
        _TAKEN.reset(token)


def _colour_of(label: str, axes: Any) -> dict[str, str]:
    """A new label takes the least used colour that its panel does not have."""
    if (taken := _TAKEN.get()) is None or len(palette := _palette()) == 1:
        return {}
    shown, used = [line.get_color() for line in axes.lines], list(taken.values())
    rarest = min(palette, key=lambda colour: (colour in shown, used.count(colour)))
    return {"color": taken.setdefault(label, rarest)}


def plain(text: object) -> str:
    """Text that Matplotlib shows as it is, and does not read as mathematics."""
    return str(text).replace("$", r"\$")


def figure(
    n_rows: int = 1, n_columns: int = 1, title: str = "", size: tuple[float, float] = (4.2, 3.2),
    **options: Any,
) -> tuple[Figure, list[Any]]:  # fmt: skip
    """A figure, and a list of its panels, row by row.

    Parameters
    ----------
    n_rows, n_columns
        Of panels.
    title
        Shown above it, as plain text.
    size
        The width and height of one panel, in inches.
    options
        For Matplotlib's `subplots`.

    Examples
    --------
    >>> figure, (left, right) = qbm.plots.figure(1, 2, "Two panels")
    """
    made = Figure((size[0] * n_columns, size[1] * n_rows + 0.3 * bool(title)), layout="constrained")
    axes = list(made.subplots(n_rows, n_columns, squeeze=False, **options).flat)
    for panel in axes:
        panel.set_prop_cycle(_unless_styled("axes.prop_cycle", cycler(color=_COLOURS)))
        for side in ("top", "right"):
            panel.spines[side].set_visible(_unless_styled(f"axes.spines.{side}", False))
    if title:
        made.suptitle(plain(title))
    return made, axes


def save(made: Figure, stem: PathLike) -> None:
    """Write STEM.png and STEM.pdf.

    Parameters
    ----------
    made
        A Matplotlib figure.
    stem
        The path without a suffix.

    Examples
    --------
    >>> qbm.plots.save(qbm.plots.figure()[0], "empty")
    """
    # TrueType, because journals refuse Matplotlib's default of Type 3 fonts.
    fonts: Any = {"pdf.fonttype": _unless_styled("pdf.fonttype", 42)}
    for suffix in ("png", "pdf"):
        with rc_context(fonts), atomic_write(Path(f"{stem}.{suffix}")) as file:
            made.savefig(file, format=suffix, dpi=_unless_styled("savefig.dpi", 110))


def band(axes: Any, table: pd.DataFrame, x: str, y: str, by: str, **style: Any) -> None:
    """For each value of the column `by`, the mean of `y` at each `x`, +- one standard error.

    Parameters
    ----------
    axes
        A Matplotlib panel.
    table
        A DataFrame with a row for each run at each `x`.
    x, y, by
        Its columns.
    style
        For Matplotlib's `plot`.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"arm": ["a", "a", "b", "b"], "x": 1, "y": [1, 3, 2, 6]})
    >>> figure, (axes,) = qbm.plots.figure()
    >>> qbm.plots.band(axes, table, "x", "y", by="arm")
    """
    for label, rows in table.groupby(by, sort=False):
        curve = rows.groupby(x)[y].agg(["mean", "sem"]).fillna({"sem": 0})
        (line,) = axes.plot(
            curve.index, curve["mean"], label=plain(label), **_colour_of(str(label), axes) | style
        )
        low, high = curve["mean"] - curve["sem"], curve["mean"] + curve["sem"]
        axes.fill_between(curve.index, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set(xlabel=x.replace("_", " "), ylabel=y.replace("_", " "))


def bars(axes: Any, table: pd.DataFrame, y: str, by: str) -> None:
    """One line per value of `by`: each row's `y` as a dot, and their mean +- a standard error.

    Parameters
    ----------
    axes
        A Matplotlib panel.
    table
        A DataFrame with a row for each run.
    y, by
        Its columns.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"arm": ["a", "a", "b", "b"], "x": 1, "y": [1, 3, 2, 6]})
    >>> figure, (axes,) = qbm.plots.figure()
    >>> qbm.plots.bars(axes, table, "y", by="arm")
    """
    groups = table.groupby(by, sort=False)[y]
    for k, (_, values) in enumerate(groups):
        axes.plot(
            values, np.full(len(values), k), "o", color=_palette()[0], alpha=0.6, markersize=4
        )
        error = values.sem() if len(values) > 1 else 0
        axes.errorbar(
            values.mean(),
            k,
            xerr=error,
            fmt="|",
            color=rcParams["text.color"],
            markersize=12,
            capsize=3,
        )
    axes.set_yticks(range(groups.ngroups), [plain(label) for label, _ in groups])
    axes.set(xlabel=y.replace("_", " "), ylim=(groups.ngroups - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)


def images(
    axes: Any, rows: Array, shape: tuple[int, int] | None, title: str = "", signed: bool = False,
    n_columns: int | None = None,
) -> None:  # fmt: skip
    """Rows as a mosaic of images, or as one matrix without a `shape`. Ink is 1, or positive.

    Parameters
    ----------
    axes
        A Matplotlib panel.
    rows : (images, pixels)
        Values from 0 to 1.
    shape
        The height and width of each.
    title
        Shown above it, as plain text.
    signed
        For weights: each image has a scale of its own, about zero.
    n_columns
        Of the mosaic, which is square by default.

    Examples
    --------
    >>> figure, (axes,) = qbm.plots.figure()
    >>> qbm.plots.images(axes, qbm.data.bars_and_stripes(), (4, 4))
    """
    mosaic = np.asarray(rows, float)
    if signed:  # each filter on its own scale
        mosaic = mosaic / np.maximum(np.abs(mosaic).max(axis=1, keepdims=True), 1e-12)
    if shape is not None:
        side = n_columns or math.ceil(math.sqrt(len(rows)))
        n_down = -(-len(rows) // side)
        framed = np.full((n_down * side, shape[0] + 1, shape[1] + 1), np.nan)
        framed[: len(rows), :-1, :-1] = mosaic.reshape(-1, *shape)
        mosaic = np.block([list(line) for line in framed.reshape(n_down, side, *framed.shape[1:])])
        mosaic = mosaic[:-1, :-1]
    image = axes.imshow(
        mosaic, "RdBu_r" if signed else "Greys", vmin=-signed, vmax=1, interpolation="nearest",
        aspect="equal" if shape else "auto",
    )  # fmt: skip
    image.set_cmap(image.get_cmap().with_extremes(bad="#B8C4D0"))
    axes.set_title(plain(title), fontsize="medium")
    axes.set_axis_off()
