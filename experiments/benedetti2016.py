"""Benedetti et al. 2016: how much does a device's temperature matter? On bars and stripes.

`--sampler` is the device; the default is simulated. A sampler whose temperature is known, such as
neal, has nothing to calibrate and gets one arm.
"""

from dataclasses import dataclass
from itertools import product

import networkx as nx
import pandas as pd

import qbm
from qbm import plots
from qbm.study import Study, Trial, difference, summarise

CALIBRATIONS = {
    "no calibration": {"beta": 1, "track": False},
    "fixed": {"track": False},
    "tracked": {"track": True},
}
PATTERNS = "bars-and-stripes"


@dataclass(frozen=True)
class Settings:
    sampler: str = "virtual-qpu"
    seed: int = 0
    n_seeds: int = 5
    data: str = PATTERNS
    n_hidden: int = 16  # of the full RBM
    n_updates: int = 1000
    graphs: tuple[str, ...] = ("chimera", "full")  # the paper's, as recalled, and a whole RBM


PRESETS = {
    "quick": {"n_seeds": 2, "n_updates": 200, "graphs": ("full",)},
    "paper": {"n_seeds": 20, "n_updates": 5000},
}


def grid(s):
    for graph in s.graphs:
        if graph not in ("chimera", "full"):
            raise qbm.InputError(f"A graph is 'chimera' or 'full', not {graph!r}.")
    if qbm.data.load(s.data).train.shape[1] != 16 and "chimera" in s.graphs:
        raise qbm.InputError("The Chimera graph takes 16 columns. For others, pass --graphs full.")
    arms = {s.sampler: s.sampler}
    if hasattr(qbm.samplers.resolve(s.sampler), "track"):
        arms = {arm: qbm.samplers.configure(s.sampler, **own) for arm, own in CALIBRATIONS.items()}
    shared = {"data": s.data, "n_hidden": s.n_hidden, "n_updates": s.n_updates}
    for arm, sampler in (arms | {"CD-1": "cd", "CD-100": "cd:n_sweeps=100"}).items():
        cost = s.n_updates * (0.001 if arm.startswith("CD") else 0.005)
        for graph, seed in product(s.graphs, range(s.seed, s.seed + s.n_seeds)):
            yield Trial(fit, cost, arm=arm, graph=graph, sampler=sampler, seed=seed, **shared)


def four_cells():
    """2x2 Chimera cells, of which one colour is visible. A cell sees a quarter of the image."""
    graph, visible = nx.Graph(), []
    for row in range(2):
        for column in range(2):
            graph.add_edges_from(
                ((row, column, 0, i), (row, column, 1, j)) for i in range(4) for j in range(4)
            )
    for line in range(2):
        graph.add_edges_from(((0, line, 0, k), (1, line, 0, k)) for k in range(4))
        graph.add_edges_from(((line, 0, 1, k), (line, 1, 1, k)) for k in range(4))
    for y in range(4):
        visible += [(y // 2, x // 2, (y // 2 + x // 2) % 2, 2 * (y % 2) + x % 2) for x in range(4)]
    return graph, visible


def fit(arm, graph, sampler, data, n_hidden, n_updates, seed):
    training = {"sampler": qbm.samplers.without_population(sampler), "n_updates": n_updates}
    training |= {"recipe": "centred", "weight_decay": 1e-4, "n_reports": 20, "random_state": seed}
    if graph == "full":
        model = qbm.RBM(n_hidden, numbers="codes", **training)
    else:
        model = qbm.BoltzmannMachine(*four_cells(), numbers="codes", **training)
    rows = qbm.data.load(data)
    history = model.fit(rows.train, validation=rows.test).history_
    return history.rename(columns={"validation": "log_likelihood"}).drop(columns="cpu_seconds")


def report(settings, results):
    table, device = (
        results["fit"],
        settings.sampler + " (simulated)" * ("virtual" in settings.sampler),
    )
    name = "Bars and stripes" if settings.data == PATTERNS else settings.data
    figure, axes = plots.figure(len(settings.graphs), 2, f"{name} on {device}")
    for graph, left, right in zip(settings.graphs, axes[::2], axes[1::2], strict=True):
        rows = table[table.graph == graph]
        plots.band(left, rows, "update", "log_likelihood", "arm")
        left.set(title=f"{graph} graph", ylabel="log-likelihood (nats)")
        if settings.data == PATTERNS:
            left.axhline(-3.401, color="grey", linestyle=":", label="optimum")
            left.set(ylim=(-12, -3), ylabel="exact log-likelihood (nats)")
        if "beta" in rows:
            plots.band(right, rows.dropna(subset="beta"), "update", "beta", "arm")
            right.set(ylabel="assumed beta", ylim=0)
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside right center", fontsize="small"
    )
    yield "likelihood", figure
    final = table[table["update"] == settings.n_updates]
    yield "final", summarise(final, ["graph", "arm"], "log_likelihood")
    pairs = [
        ("fixed", "no calibration"),
        ("fixed", "CD-1"),
        ("tracked", "fixed"),
        ("tracked", "CD-100"),
    ]
    rows = [
        {"graph": graph, "claim": f"{a} beats {b}"}
        | difference(*(part[part.arm == arm].log_likelihood for arm in (a, b)))
        for graph, part in final.groupby("graph")
        for a, b in pairs
        if a in set(part.arm)
    ]
    if rows:
        yield "claims", pd.DataFrame(rows)


if __name__ == "__main__":
    Study("benedetti2016", Settings, grid, report, PRESETS).main()
