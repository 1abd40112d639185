"""Crawford et al. 2016: free-energy reinforcement learning in mazes. See docs/crawford2016.md."""

import math
from dataclasses import asdict, dataclass, replace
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
SMALL_QBM = "QBM 3+3"
PAPERS_QBM = "QBM by the paper's sqa"


# The settings.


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
    ends_a_tenth = rows.step * 10 % n_steps < 10
    arrays = {"fidelity": rows.fidelity.to_numpy(np.float32), "policy": learner.policy()}
    return Output(rows[ends_a_tenth], arrays)


# The grid: which agents there are, and which of them learn where.


@dataclass(frozen=True)
class Machine:
    """The settings of a `FreeEnergyAgent` that differ between arms. None leaves its default."""

    optimiser: str
    weight_scale: float
    model: str
    n_hidden: int | list[int]
    units: str | None = None
    beta: float | None = None
    gamma: float | None = None
    sampler: str | None = None
    free_energy: str | None = None


def exact_agents(s, n_hidden):
    """Those whose free energies are exact, and Q-learning with a table, which has no machine."""
    layers = [n_hidden - n_hidden // 2, n_hidden // 2]
    common = s.optimiser, s.weight_scale
    return {
        "RBM": Machine(*common, "rbm", n_hidden, units="binary"),
        "DBM": Machine(*common, "dbm", layers, units=s.units, beta=s.beta),
        "DBM, spins": Machine(*common, "dbm", layers, units="spin", beta=s.beta),
        SMALL_QBM: Machine(*common, "qbm", [3, 3], beta=s.beta, gamma=s.gamma),
        "tabular": None,
    }


def sampled_agents(s, dbm, full_qbm):
    agents = {}
    for sampler in (s.sampler, *s.other_samplers):
        agents[f"DBM by {sampler}"] = replace(dbm, sampler=sampler)
    agents["DBM by sqa, in a faint field"] = replace(dbm, gamma=0.01, sampler=s.quantum_sampler)
    agents["QBM by sqa"] = replace(full_qbm, sampler=s.quantum_sampler)
    return agents


def variants(s, names=MAZES):
    """A map states its own rewards, and so has no variant with random ones."""
    return [name for name in names if not (s.map_file and name == "random rewards")]


def effort(s, part, machine, maze):
    """The number of runs, how many go to a trial, and the CPU seconds of one run's step."""
    # Costly runs go four to a trial, so that cores can share them.
    if machine and machine.sampler:
        return s.n_costly_runs, 4, 0.03
    if machine and machine.model == "qbm":
        return s.n_costly_runs, 4, 2e-3
    is_main_curve = part == "curves" and maze == "plain"
    n_runs = max(1, s.n_runs if is_main_curve else s.n_runs // 8)
    return n_runs, n_runs, 3e-5


def trials(s, part, agent, machine, maze="plain", n_rows=3):
    """All the runs of one agent in one maze. The report finds them by their `part`."""
    total_runs, runs_per_trial, step_seconds = effort(s, part, machine, maze)
    own = asdict(machine) if machine else {}
    for first_run in range(0, total_runs, runs_per_trial):
        n_runs = min(runs_per_trial, total_runs - first_run)
        yield Trial(
            learn,
            cost=n_runs * s.n_steps * step_seconds,
            part=part,
            agent=agent,
            map_file=s.map_file,
            maze=maze,
            n_rows=n_rows,
            n_steps=s.n_steps,
            learning_rate=s.learning_rate if machine else 1.0,
            refresh=s.refresh,
            samples="uniform" if maze == "uniform samples" else s.sweep,
            n_runs=n_runs,
            seed=s.seed * 10**6 + first_run,
            **{name: value for name, value in own.items() if value is not None},
        )


def grid(s):
    environment(s.map_file)  # refuses a bad map before any trial runs

    # Exact free energies, in each variant of the maze.
    exact = exact_agents(s, s.n_hidden)
    for agent, maze in product(exact, variants(s)):
        yield from trials(s, "curves", agent, exact[agent], maze)

    # The plain maze again, with the whole policy refreshed at each step, and at other rates.
    for agent in ("RBM", "DBM", "tabular"):
        yield from trials(replace(s, refresh="everywhere"), "everywhere", agent, exact[agent])
    for agent, rate in product(("RBM", "DBM", SMALL_QBM), s.rates):
        yield from trials(replace(s, learning_rate=rate), "rates", agent, exact[agent])

    # The paper's n x 5 mazes, whatever the map, with a quarter more hidden units.
    wider = exact_agents(s, s.n_hidden * 5 // 4)
    without_map = replace(s, map_file="")
    for agent, n_rows in product(("RBM", "DBM", SMALL_QBM, "tabular"), s.sizes):
        yield from trials(without_map, "sizes", agent, wider[agent], "random rewards", n_rows)

    # Sampled free energies, with which the QBM can be as large as the DBM.
    full_qbm = replace(exact[SMALL_QBM], n_hidden=exact["DBM"].n_hidden)
    sampled = sampled_agents(s, exact["DBM"], full_qbm)
    for agent, maze, method in product(sampled, variants(s, s.sampled_mazes), s.free_energies):
        yield from trials(s, method, agent, replace(sampled[agent], free_energy=method), maze)
    if s.papers_sampler:
        papers_qbm = replace(full_qbm, sampler=s.papers_sampler, free_energy="counting")
        yield from trials(s, "counting", PAPERS_QBM, papers_qbm)


# The report: figures, and then tables.


def curves(finished):
    """A row for each run at each sample that a trial has kept."""
    tables = []
    for trial in finished:
        rows = trial.rows
        if "fidelity" in trial.arrays:
            fidelity = trial.arrays["fidelity"]
            step, run = np.divmod(np.arange(len(fidelity)), trial.settings["n_runs"])
            rows = pd.DataFrame({"step": step + 1, "run": run, "fidelity": fidelity})
        about = {name: trial.settings[name] for name in ("agent", "n_rows", "seed")}
        tables.append(rows.assign(**about))
    return pd.concat(tables).rename(columns={"step": "samples"})


def draw_curves(panel, finished, env, title):
    plots.band(panel, curves(finished), "samples", "fidelity", "agent")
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
    found = results.where("learn", part="everywhere")
    if found:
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
    last = s.n_steps

    # Three panels of fidelity against the size of the maze.
    sizes = curves(results.where("learn", part="sizes"))
    random_fidelities = [qbm.rl.Maze.crawford(n_rows).random_fidelity() for n_rows in s.sizes]
    spans = math.ceil(last / 50), math.ceil(last / 2), last
    for panel, span in zip(axes[:3], spans, strict=True):
        runs = sizes[sizes.samples > last - span].groupby(["agent", "n_rows", "seed", "run"])
        plots.band(panel, runs.mean().reset_index(), "n_rows", "fidelity", "agent", marker=".")
        panel.plot(s.sizes, random_fidelities, ":", color="grey", label="random")
        panel.set(title=f"mean over the last {span} samples", xlabel="n, of the n x 5 maze")

    # One of fidelity against the learning rate.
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
    early = table.step[table.step >= s.n_steps / 5].min()
    last = s.n_steps

    def lead(case, rows, agent, other="RBM", step=last):
        rows = rows[rows.step == step]
        found = difference(rows.fidelity[rows.agent == agent], rows.fidelity[rows.agent == other])
        return {"claim": f"{agent} beats {other}: {case}", "samples": step, **found}

    # Does the DBM beat the RBM early on?
    exact = table[table.part == "curves"]
    yield lead("plain", exact[exact.maze == "plain"], "DBM", step=early)
    everywhere = table[table.part == "everywhere"]
    if len(everywhere):
        yield lead("refreshed everywhere", everywhere, "DBM", step=early)

    # And at the end: in each variant of the maze, at each rate, and in the largest maze?
    for agent, maze in product(("DBM", "DBM, spins"), variants(s)):
        yield lead(maze, exact[exact.maze == maze], agent)
    for rate, rows in table[table.part == "rates"].groupby("learning_rate"):
        yield lead(f"rate {rate}", rows, "DBM")
    largest = table[(table.part == "sizes") & (table.n_rows == max(s.sizes))]
    yield lead(f"{max(s.sizes)} x 5", largest, "DBM")

    # Does a sampled QBM beat either of them?
    plain = table[table.maze == "plain"]
    for method in sorted(set(plain.part) & {"integration", "counting"}):
        rows = plain[plain.part.isin([method, "curves"])]
        quantum = sorted(set(rows.agent) & {"QBM by sqa", PAPERS_QBM})
        for agent, other, step in product(quantum, ("RBM", "DBM"), (early, last)):
            yield lead(method, rows, agent, other, step)

    # Does the DBM beat a table?
    yield lead("plain", exact[exact.maze == "plain"], "DBM", "tabular")


def report(s, results):
    yield "curves", exact_figure(s, results)
    yield "sampled", sampled_figure(s, results)
    yield "trends", trends_figure(s, results)
    yield "policies", policies_figure(s, results)
    table = results["learn"]
    final = table[~table.part.isin(["sizes", "rates"]) & (table.step == s.n_steps)]
    yield "final", summarise(final, ["part", "maze", "agent"], "fidelity")
    yield "claims", pd.DataFrame(claims(s, table))


if __name__ == "__main__":
    Study("crawford2016", Settings, grid, report, PRESETS).main()
