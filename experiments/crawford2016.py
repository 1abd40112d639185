"""Crawford et al. 2016: free-energy reinforcement learning in mazes. See docs/crawford2016.md."""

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
PAPERS_SQA = "sqa:n_reads=150,n_sweeps=300,n_slices=25,gamma_start=20,start=1"
SMALL_QBM, PAPERS_QBM = "QBM 3+3", "QBM by the paper's sqa"


@dataclass(frozen=True)
class Settings:
    sampler: str = "neal"
    other_samplers: tuple[str, ...] = ("sa",)
    quantum_sampler: str = "sqa:n_reads=12,n_sweeps=40,n_slices=16,gamma_start=20,start=1"
    papers_sampler: str | None = PAPERS_SQA  # for one more QBM, with the paper's counted F
    sampled_mazes: tuple[str, ...] = ("plain",)
    map_file: str = ""  # a maze of your own, in place of the paper's 3 x 5
    n_hidden: int = 16  # of the RBM, and of the deep machines' two layers together
    free_energies: tuple[str, ...] = ("integration", "counting")
    refresh: str = "successor"
    seed: int = 0
    n_runs: int = 1440  # on the plain maze; elsewhere an eighth
    n_costly_runs: int = 12  # where F is sampled or diagonalised
    n_steps: int = 500
    sizes: tuple[int, ...] = (3, 4, 5, 7, 9, 11)
    rates: tuple[float, ...] = (0.001, 0.002, 0.003, 0.005, 0.02)
    # Recalled, or unknown.
    learning_rate: float = 0.01
    optimiser: str = "sgd"
    weight_scale: float = 1.0
    sweep: str = "sweep"
    units: str = "binary"
    beta: float = 2.0
    gamma: float = 2.0


PRESETS = {
    "quick": {
        "n_runs": 32, "n_costly_runs": 2, "n_steps": 100, "sizes": (3, 5), "rates": (0.003,),
        "free_energies": ("counting",), "papers_sampler": None,
    },
    "paper": {
        "sampler": "neal:n_reads=150,n_sweeps=50000", "other_samplers": (), "n_costly_runs": 1440,
        "quantum_sampler": PAPERS_SQA, "papers_sampler": None, "sampled_mazes": tuple(MAZES),
        "free_energies": ("counting",),
    },
}  # fmt: skip


# One trial: some independent runs of one agent in one maze.


def environment(map_file, maze="plain", n_rows=3):
    if map_file:
        return qbm.rl.Maze.from_text(Path(map_file).read_text("utf-8"), **MAZES[maze])
    return qbm.rl.Maze.crawford(n_rows, **MAZES[maze])


def learn(part, agent, map_file, maze, n_rows, samples, n_steps, seed, **settings):
    """The table has each run's fidelity ten times, and the array has it at every sample."""
    kind = qbm.rl.TabularAgent if agent == "tabular" else qbm.rl.FreeEnergyAgent
    learner = kind(reward_range=None, random_state=seed, **settings)
    learner.learn(environment(map_file, maze, n_rows), n_steps, samples, n_reports=n_steps)
    rows = learner.history_[["step", "run", "fidelity"]]
    arrays = {"fidelity": rows.fidelity.to_numpy("f"), "policy": learner.policy()}
    return Output(rows[rows.step * 10 % n_steps < 10], arrays)


# Which trials there are.


def agents(s, n_hidden):
    """The settings of those whose free energies are exact."""
    plain = {"optimiser": s.optimiser, "weight_scale": s.weight_scale}
    deep = plain | {"n_hidden": [n_hidden - n_hidden // 2, n_hidden // 2], "beta": s.beta}
    return {
        "RBM": plain | {"model": "rbm", "n_hidden": n_hidden, "units": "binary"},
        "DBM": deep | {"model": "dbm", "units": s.units},
        "DBM, spins": deep | {"model": "dbm", "units": "spin"},
        SMALL_QBM: deep | {"model": "qbm", "gamma": s.gamma, "n_hidden": [3, 3]},
        "tabular": {"learning_rate": 1.0},
    }


def variants(s, names=MAZES):
    """A map states its own rewards, and so has no variant with random ones."""
    return [name for name in names if not (s.map_file and name == "random rewards")]


def trials(s, part, agent, settings, maze="plain", n_rows=3):
    """Costly runs go four to a trial, so that cores can share them."""
    if "sampler" in settings or agent == SMALL_QBM:
        n_runs, per_trial, seconds = s.n_costly_runs, 4, 0.03 if "sampler" in settings else 2e-3
    else:
        n_runs = per_trial = max(1, s.n_runs // (1 if (part, maze) == ("curves", "plain") else 8))
        seconds = 3e-5
    where = {"map_file": "" if part == "sizes" else s.map_file, "maze": maze, "n_rows": n_rows}
    how = {"n_steps": s.n_steps, "learning_rate": s.learning_rate, "refresh": s.refresh}
    how["samples"] = "uniform" if maze == "uniform samples" else s.sweep
    for first in range(0, n_runs, per_trial):
        runs = {"n_runs": min(per_trial, n_runs - first), "seed": s.seed * 10**6 + first}
        cost = runs["n_runs"] * s.n_steps * seconds
        yield Trial(learn, cost, part=part, agent=agent, **where | how | runs | settings)


def grid(s):
    environment(s.map_file)  # refuses a bad map before any trial runs
    exact, wider = agents(s, s.n_hidden), agents(s, s.n_hidden * 5 // 4)
    for agent, maze in product(exact, variants(s)):
        yield from trials(s, "curves", agent, exact[agent], maze)
    for agent in ("RBM", "DBM", "tabular"):
        yield from trials(s, "everywhere", agent, exact[agent] | {"refresh": "everywhere"})
    for agent, rate in product(("RBM", "DBM", SMALL_QBM), s.rates):
        yield from trials(s, "rates", agent, exact[agent] | {"learning_rate": rate})
    for agent, n_rows in product(("RBM", "DBM", SMALL_QBM, "tabular"), s.sizes):
        yield from trials(s, "sizes", agent, wider[agent], "random rewards", n_rows)

    dbm = exact["DBM"]
    quantum = exact[SMALL_QBM] | {"n_hidden": dbm["n_hidden"]}
    sampled = {f"DBM by {text}": dbm | {"sampler": text} for text in (s.sampler, *s.other_samplers)}
    sampled["DBM by sqa, in a faint field"] = dbm | {"gamma": 0.01, "sampler": s.quantum_sampler}
    sampled["QBM by sqa"] = quantum | {"sampler": s.quantum_sampler}
    for agent, maze, method in product(sampled, variants(s, s.sampled_mazes), s.free_energies):
        yield from trials(s, method, agent, sampled[agent] | {"free_energy": method}, maze)
    if s.papers_sampler:
        papers = quantum | {"sampler": s.papers_sampler, "free_energy": "counting"}
        yield from trials(s, "counting", PAPERS_QBM, papers)


# The report.


def curves(trials):
    """A row for each run at each sample that a trial has kept."""
    tables = []
    for trial in trials:
        rows, about = trial.rows, {k: trial.settings[k] for k in ("agent", "n_rows", "seed")}
        if (fidelity := trial.arrays.get("fidelity")) is not None:
            step, run = np.divmod(np.arange(len(fidelity)), trial.settings["n_runs"])
            rows = pd.DataFrame({"step": step + 1, "run": run, "fidelity": fidelity})
        tables.append(rows.assign(**about))
    return pd.concat(tables).rename(columns={"step": "samples"})


def draw_curves(panel, trials, env, title):
    plots.band(panel, curves(trials), "samples", "fidelity", "agent")
    panel.axhline(env.random_fidelity(), color="grey", linestyle=":", label="random")
    panel.set(title=title, ylim=(0, 1.02))


def with_legend(figure, panel):
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center", fontsize="small")
    return figure


def exact_figure(s, results):
    figure, axes = plots.figure(2, 3, "Exact free energies", (3.9, 2.9), sharey=True)
    for panel, maze in zip(axes, variants(s), strict=False):
        found = results.where("learn", part="curves", maze=maze)
        draw_curves(panel, found, environment(s.map_file, maze), maze)
    if found := results.where("learn", part="everywhere"):
        draw_curves(axes[-1], found, environment(s.map_file), "plain, refreshed everywhere")
    for panel in axes:
        panel.set_visible(panel.has_data())
    return with_legend(figure, axes[0])


def sampled_figure(s, results):
    mazes, methods = variants(s, s.sampled_mazes), s.free_energies
    figure, axes = plots.figure(len(mazes), len(methods), "Sampled free energies", (5.2, 3.3))
    for panel, (maze, method) in zip(axes, product(mazes, methods), strict=True):
        found = results.where("learn", part="curves", maze=maze, agent="RBM")
        found += results.where("learn", part=method, maze=maze)
        draw_curves(panel, found, environment(s.map_file, maze), f"{maze}, F by {method}")
    return with_legend(figure, axes[len(methods) - 1])


def trends_figure(s, results):
    figure, axes = plots.figure(1, 4, size=(3.2, 3), sharey=True)
    sizes, last = curves(results.where("learn", part="sizes")), s.n_steps
    chance = [qbm.rl.Maze.crawford(n).random_fidelity() for n in s.sizes]
    for panel, span in zip(axes, (-(-last // 50), -(-last // 2), last), strict=False):
        runs = sizes[sizes.samples > last - span].groupby(["agent", "n_rows", "seed", "run"])
        plots.band(panel, runs.mean().reset_index(), "n_rows", "fidelity", "agent", marker=".")
        panel.plot(s.sizes, chance, ":", color="grey", label="random")
        panel.set(title=f"mean over the last {span} samples", xlabel="n, of the n x 5 maze")
    rates = results["learn"].query("part in ('rates', 'curves') and maze == 'plain'")
    rates = rates[rates.agent.isin(["RBM", "DBM", SMALL_QBM]) & (rates.step == last)]
    plots.band(axes[3], rates, "learning_rate", "fidelity", "agent", marker=".")
    axes[3].axhline(environment(s.map_file).random_fidelity(), color="grey", linestyle=":")
    axes[3].set(xscale="log", title=f"plain maze, {last} samples", ylim=(0, 1.02), ylabel="")
    axes[3].tick_params(which="minor", labelbottom=False)
    return with_legend(figure, axes[0])


def policies_figure(s, results):
    title = "Learned policies over all runs (red: not optimal)"
    figure, axes = plots.figure(2, 3, title, (3.2, 2.2))
    panels = product(("plain", "wall bumps"), ("RBM", "DBM", SMALL_QBM))
    for panel, (maze, agent) in zip(axes, panels, strict=True):
        found = results.where("learn", part="curves", maze=maze, agent=agent)
        policies = np.vstack([trial.arrays["policy"] for trial in found])
        plots.policy(panel, environment(s.map_file, maze), policies, f"{agent}, {maze}")
    return figure


def claims(s, table):
    """Each is a difference in fidelity between independent runs, with its 95% interval."""

    early, last = table.step[table.step >= s.n_steps / 5].min(), s.n_steps

    def lead(case, rows, agent, other="RBM", step=last):
        pair = (rows[(rows.agent == name) & (rows.step == step)] for name in (agent, other))
        found = difference(*(part.fidelity for part in pair))
        return {"claim": f"{agent} beats {other}: {case}", "samples": step} | found

    exact, plain = table[table.part == "curves"], table[table.maze == "plain"]
    yield lead("plain", exact[exact.maze == "plain"], "DBM", step=early)
    if len(rows := table[table.part == "everywhere"]):
        yield lead("refreshed everywhere", rows, "DBM", step=early)
    for agent, maze in product(("DBM", "DBM, spins"), variants(s)):
        yield lead(maze, exact[exact.maze == maze], agent)
    for rate, rows in table[table.part == "rates"].groupby("learning_rate"):
        yield lead(f"rate {rate}", rows, "DBM")
    largest = table[(table.part == "sizes") & (table.n_rows == max(s.sizes))]
    yield lead(f"{max(s.sizes)} x 5", largest, "DBM")
    for method in sorted(set(plain.part) & {"integration", "counting"}):
        rows = plain[plain.part.isin([method, "curves"])]
        quantum = sorted(set(rows.agent) & {"QBM by sqa", PAPERS_QBM})
        for agent, other, step in product(quantum, ("RBM", "DBM"), (early, last)):
            yield lead(method, rows, agent, other, step)
    yield lead("plain", exact[exact.maze == "plain"], "DBM", "tabular")


def report(settings, results):
    yield "curves", exact_figure(settings, results)
    yield "sampled", sampled_figure(settings, results)
    yield "trends", trends_figure(settings, results)
    yield "policies", policies_figure(settings, results)
    main = results["learn"].query("part not in ('sizes', 'rates') and step == @settings.n_steps")
    yield "final", summarise(main, ["part", "maze", "agent"], "fidelity")
    yield "claims", pd.DataFrame(claims(settings, results["learn"]))


if __name__ == "__main__":
    Study("crawford2016", Settings, grid, report, PRESETS).main()
