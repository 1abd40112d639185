"""Crawford et al. 2016: free-energy reinforcement learning in mazes. See docs/crawford2016.md."""

import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import qbm
from qbm import plots
from qbm.study import Output, Study, Trial, difference, summarise

MAZES = {
    "plain": {},
    "random rewards": {"random_rewards": True},
    "windy": {"wind": 0.2},
    "uniform samples": {},
    "wall bumps": {"walls": "allowed"},
}
SMALL_QBM = "QBM 3+3"


@dataclass(frozen=True)
class Settings:
    sampler: str = "neal"
    other_samplers: tuple[str, ...] = ("sa",)
    quantum_sampler: str = "sqa:n_reads=12,n_sweeps=40,n_slices=16,gamma_start=20,start=1"
    sampled_mazes: tuple[str, ...] = ("plain",)
    map_file: str = ""  # a maze of your own, in place of the paper's 3 x 5
    n_hidden: int = 16  # of the RBM, and of the deep machines' two layers together
    free_energies: tuple[str, ...] = ("integration", "counting")
    seed: int = 0
    n_runs: int = 1440  # on the plain maze; elsewhere an eighth
    n_costly_runs: int = 20  # where F is sampled or diagonalised
    n_steps: int = 500
    n_reports: int = 10
    sizes: tuple[int, ...] = (3, 4, 5, 7, 9, 11)
    rates: tuple[float, ...] = (0.001, 0.002, 0.003, 0.005, 0.02)
    # Recalled, or unknown.
    learning_rate: float = 0.01
    optimiser: str = "sgd"
    weight_scale: float = 1.0
    sweep: str = "sweep"
    refresh: str = "everywhere"
    units: str = "binary"
    beta: float = 2.0
    gamma: float = 2.0


PRESETS = {
    "quick": {
        "n_runs": 32, "n_costly_runs": 2, "n_steps": 100, "n_reports": 4, "sizes": (3, 5),
        "rates": (0.003,), "free_energies": ("counting",),
    },
    "paper": {
        "sampler": "neal:n_reads=150,n_sweeps=50000", "other_samplers": (), "n_costly_runs": 1440,
        "quantum_sampler": "sqa:n_reads=150,n_sweeps=300,n_slices=25,gamma_start=20,start=1",
        "sampled_mazes": tuple(MAZES), "free_energies": ("counting",), "n_reports": 50,
    },
}  # fmt: skip


def variants(settings, names=MAZES):
    """A map states its own rewards, and so has no variant with random ones."""
    return [name for name in names if not (settings.map_file and name == "random rewards")]


def environment(map_file, maze="plain", n_rows=3):
    if map_file:
        return qbm.rl.Maze.from_text(Path(map_file).read_text("utf-8"), **MAZES[maze])
    return qbm.rl.Maze.crawford(n_rows, **MAZES[maze])


def grid(s):
    environment(s.map_file)  # refuses a bad map before any trial runs
    layers = [s.n_hidden - s.n_hidden // 2, s.n_hidden // 2]
    deep = {"model": "dbm", "n_hidden": layers, "units": s.units, "beta": s.beta}
    quantum = {"model": "qbm", "n_hidden": layers, "gamma": s.gamma}
    exact = {
        "RBM": {"model": "rbm", "n_hidden": s.n_hidden, "units": "binary"},
        "DBM": deep,
        "DBM, spins": deep | {"units": "spin"},
        SMALL_QBM: quantum | {"beta": s.beta, "n_hidden": [3, 3]},
        "tabular": {"learning_rate": 1.0},
    }
    # A name alone is the label, unless two arms share it.
    given = dict.fromkeys((s.sampler, *s.other_samplers))
    names = ["sqa", *(text.partition(":")[0] for text in given)]
    sampled = {
        f"DBM by {name if names.count(name) == 1 else repr(text)}": deep | {"sampler": text}
        for name, text in zip(names[1:], given, strict=True)
    }
    sampled["DBM by sqa"] = deep | {"gamma": 0.01, "sampler": s.quantum_sampler}
    sampled["QBM by sqa"] = quantum | {"beta": s.beta, "sampler": s.quantum_sampler}
    shared = {k: getattr(s, k) for k in ("n_steps", "n_reports", "learning_rate", "refresh")}

    def trials(part, agent, settings, maze="plain", n_rows=3):
        costly = "sampler" in settings or agent == SMALL_QBM
        n_runs = (
            s.n_costly_runs
            if costly
            else s.n_runs // (1 if (part, maze) == ("curves", "plain") else 8)
        )
        if agent != "tabular":
            settings = settings | {"optimiser": s.optimiser, "weight_scale": s.weight_scale}
        batch = 20 if costly else n_runs
        samples = "uniform" if maze == "uniform samples" else s.sweep
        for first in range(0, n_runs, batch):
            size = min(batch, n_runs - first)
            cost = size * s.n_steps * seconds_per_sample(agent, settings)
            yield Trial(
                learn, cost, part=part, agent=agent, maze=maze, n_rows=n_rows, samples=samples,
                map_file="" if part == "sizes" else s.map_file, n_runs=size,
                seed=s.seed * 10**6 + first, **shared | settings,
            )  # fmt: skip

    for agent, settings in exact.items():
        for maze in variants(s):
            yield from trials("curves", agent, settings, maze)
    for agent in ("RBM", "DBM", SMALL_QBM):
        for rate in s.rates:
            yield from trials("rates", agent, exact[agent] | {"learning_rate": rate})
    for agent, n_hidden in {"RBM": 20, "DBM": [10, 10], SMALL_QBM: [3, 3], "tabular": None}.items():
        for n_rows in s.sizes:
            sized = exact[agent] | ({"n_hidden": n_hidden} if n_hidden else {})
            yield from trials("sizes", agent, sized, "random rewards", n_rows)
    for agent, settings in sampled.items():
        for maze in variants(s, s.sampled_mazes):
            for method in s.free_energies:
                yield from trials(method, agent, settings | {"free_energy": method}, maze)


def seconds_per_sample(agent, settings):
    if "sampler" not in settings:
        return 1.5e-3 if agent == SMALL_QBM else 5e-5 * ("DBM" in agent)
    name, _, options = settings["sampler"].partition(":")
    effort = {key: int(n) for key, n in re.findall(r"(n_reads|n_sweeps)=(\d+)", options)}
    sweeps = effort.get("n_reads", 8) * effort.get("n_sweeps", 20)
    n_nodes = 60 if settings["free_energy"] == "integration" else 1
    return n_nodes * sweeps * {"sa": 2e-7, "sqa": 3e-6}.get(name, 3e-6)


def learn(part, agent, map_file, maze, n_rows, samples, n_steps, n_reports, seed, **settings):
    kind = qbm.rl.TabularAgent if agent == "tabular" else qbm.rl.FreeEnergyAgent
    learner = kind(reward_range=None, random_state=seed, **settings)
    learner.learn(environment(map_file, maze, n_rows), n_steps, samples, n_reports)
    return Output(learner.history_[["step", "run", "fidelity"]], {"policy": learner.policy()})


def draw_curves(panel, rows, env, title):
    plots.band(panel, rows, "step", "fidelity", "agent")
    panel.axhline(env.random_fidelity(), color="grey", linestyle=":", label="random")
    panel.set(title=title, ylim=(0, 1.02), xlabel="samples")


def curves(settings, table):
    exact, mazes = table[table.part == "curves"], variants(settings)
    figure, axes = plots.figure(2, 3, "Exact free energies", (3.6, 2.9), sharey=True)
    for panel, maze in zip(axes, mazes, strict=False):
        draw_curves(panel, exact[exact.maze == maze], environment(settings.map_file, maze), maze)
    for panel in axes[len(mazes) :]:
        panel.set_axis_off()
    axes[-1].legend(*axes[0].get_legend_handles_labels(), loc="center")
    yield "curves", figure

    mazes, methods = variants(settings, settings.sampled_mazes), settings.free_energies
    beside = (table.part == "curves") & table.agent.isin(["RBM", "tabular"])
    figure, axes = plots.figure(len(mazes), len(methods), "Sampled free energies", sharey=True)
    for panel, (maze, method) in zip(axes, product(mazes, methods), strict=True):
        rows = table[(table.maze == maze) & (beside | (table.part == method))]
        draw_curves(panel, rows, environment(settings.map_file, maze), f"{maze}, F by {method}")
    legend = axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside right center", fontsize="small")
    yield "sampled", figure


def trends(settings, table):
    figure, axes = plots.figure(1, 4, size=(3.2, 3), sharey=True)
    sizes, last = table[table.part == "sizes"], settings.n_steps
    for panel, span in zip(axes, (last // settings.n_reports, last // 2, last), strict=False):
        recent = sizes[sizes.step > last - span].groupby(
            ["agent", "n_rows", "seed", "run"], sort=False
        )
        plots.band(
            panel, recent.fidelity.mean().reset_index(), "n_rows", "fidelity", "agent", marker="."
        )
        chance = [qbm.rl.Maze.crawford(n).random_fidelity() for n in settings.sizes]
        panel.plot(settings.sizes, chance, ":", color="grey", label="random")
        panel.set(title=f"mean over the last {span} samples", xlabel="n, of the n x 5 maze")
    rates = table.query("part in ('rates', 'curves') and maze == 'plain' and step == @last")
    plots.band(
        axes[3],
        rates[rates.agent.isin(["RBM", "DBM", SMALL_QBM])],
        "learning_rate",
        "fidelity",
        "agent",
        marker=".",
    )
    axes[3].axhline(rates[rates.agent == "tabular"].fidelity.mean(), color="#CC79A7")
    axes[3].axhline(environment(settings.map_file).random_fidelity(), color="grey", linestyle=":")
    axes[3].set(xscale="log", title=f"plain maze, {last} samples", ylim=(0, 1.02))
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside right center", fontsize="small"
    )
    axes[3].tick_params(which="minor", labelbottom=False)
    yield "trends", figure


def claims(settings, table):
    """Each is a difference in fidelity between independent runs, with its 95% interval."""
    steps = sorted(set(table.step))
    early, last = steps[min(1, len(steps) - 1)], steps[-1]

    def lead(claim, agent, other="RBM", part="curves", maze="plain", step=last, also="n_rows > 0"):
        rows = table[(table.maze == maze) & (table.step == step)].query(also)
        other_part = part if other in set(rows[rows.part == part].agent) else "curves"
        pair = [
            rows[(rows.agent == a) & (rows.part == p)].fidelity
            for a, p in ((agent, part), (other, other_part))
        ]
        return {"claim": f"{agent} beats {other}: {claim}"} | difference(*pair)

    yield lead(f"plain, {early} samples", "DBM", step=early)
    for agent, maze in product(("DBM", "DBM, spins"), variants(settings)):
        yield lead(maze, agent, maze=maze)
    for rate in settings.rates:
        yield lead(f"rate {rate}", "DBM", part="rates", also=f"learning_rate == {rate}")
    largest = max(settings.sizes)
    yield lead(
        f"{largest} x 5", "DBM", part="sizes", maze="random rewards", also=f"n_rows == {largest}"
    )
    for method in settings.free_energies:
        for step in (early, last):
            yield lead(f"{method}, {step} samples", "QBM by sqa", part=method, step=step)
        yield lead(method, "QBM by sqa", "DBM by sqa", method)
    yield lead("plain", "DBM", "tabular")


def report(settings, results):
    table = results["learn"]
    yield from curves(settings, table)
    yield from trends(settings, table)
    title = "Learned policies over all runs (red: not optimal)"
    figure, axes = plots.figure(2, 3, title, (3.2, 2.2))
    panels = product(("plain", "wall bumps"), ("RBM", "DBM", SMALL_QBM))
    for panel, (maze, agent) in zip(axes, panels, strict=True):
        trials = results.where("learn", part="curves", maze=maze, agent=agent)
        policies = np.vstack([trial.arrays["policy"] for trial in trials])
        plots.policy(panel, environment(settings.map_file, maze), policies, f"{agent}, {maze}")
    yield "policies", figure
    final = table[table.step == settings.n_steps].query("part not in ('sizes', 'rates')")
    yield "final", summarise(final, ["part", "maze", "agent"], "fidelity")
    yield "claims", pd.DataFrame(claims(settings, table))


if __name__ == "__main__":
    Study("crawford2016", Settings, grid, report, PRESETS).main()
