"""Levit et al. 2017: an agent on two Chimera cells, with a device's reads stacked as replicas.

`--sampler` is the device. The default is simulated, and classical. See docs/levit2017.md.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import qbm
from qbm import plots
from qbm.study import Study, Trial, difference, summarise

PANELS = {
    "Simulated annealers": ["SA Chimera", "SQA Chimera", "SA bipartite", "SQA bipartite"],
    "The device": ["stacked Chimera", "stacked Chimera, scaled rewards", "our defaults, Chimera"],
    "No sampling": ["exact classical Chimera", "RBM", "neural Q", "tabular"],
}
CLAIMS = {
    "stacked Chimera": ("RBM", "neural Q", "SA Chimera", "SQA Chimera"),
    "SQA Chimera": ("SA Chimera", "exact classical Chimera", "RBM", "neural Q"),
}


@dataclass(frozen=True)
class Settings:
    sampler: str = "virtual-qpu:annealing_time=5"
    seed: int = 0
    map_file: str = ""  # a maze of your own, in place of the paper's 3 x 5
    n_runs: int = 16
    n_steps: int = 500
    n_reads: int = 50
    n_slices: int = 25
    n_sweeps: int = 100
    beta: float = 2.0
    gamma: float = 0.5
    betas: tuple[float, ...] = (1.0, 2.0, 4.0)
    gammas: tuple[float, ...] = (0.1, 0.5, 2.0)
    # Recalled, or unknown.
    units: str = "spin"
    first_gamma: float = 20.0
    learning_rate: float = 0.01
    weight_scale: float = 1.0


PRESETS = {
    "quick": {"n_runs": 2, "n_steps": 50, "n_sweeps": 30, "betas": (2.0,), "gammas": (0.5, 2.0)},
    "paper": {
        "n_runs": 175,
        "n_reads": 150,
        "n_sweeps": 300,
        "sampler": "virtual-qpu",
    },
}


def environment(map_file):
    if map_file:
        return qbm.rl.Maze.from_text(Path(map_file).read_text("utf-8"))
    return qbm.rl.Maze.crawford()


def grid(s):
    environment(s.map_file)  # refuses a bad map before any trial runs
    shared = {"map_file": s.map_file, "n_runs": s.n_runs, "n_steps": s.n_steps, "seed": s.seed}
    cost = s.n_runs * s.n_steps * s.n_reads * 8e-5
    plain = {
        "learning_rate": s.learning_rate,
        "weight_scale": s.weight_scale,
        "optimiser": "sgd",
        "reward_range": None,
    }
    deep = plain | {"model": "dbm", "units": s.units, "beta": s.beta}
    counting = deep | {"free_energy": "counting", "n_stacked": s.n_slices}
    effort = f"n_reads={s.n_reads},n_sweeps={s.n_sweeps}"
    sqa = f"sqa:{effort},n_slices={s.n_slices},gamma_start={s.first_gamma},start=1"
    for layout in ("Chimera", "bipartite"):
        for name, gamma, sampler in (("SA", 0.0, f"sa:{effort}"), ("SQA", s.gamma, sqa)):
            own = {"agent": f"{name} {layout}", "gamma": gamma, "sampler": sampler}
            yield Trial(learn, cost, **own, **counting, **shared)
    yield Trial(learn, agent="exact classical Chimera", **deep, **shared)
    yield Trial(learn, agent="RBM", units="binary", **plain, **shared)
    yield Trial(learn, agent="neural Q", **shared)
    yield Trial(learn, agent="tabular", learning_rate=1.0, reward_range=None, **shared)
    device = s.sampler + ",:"[":" not in s.sampler] + f"n_reads={s.n_reads}"
    is_device = hasattr(qbm.samplers.resolve(s.sampler), "gamma")
    for beta, gamma in sorted({(s.beta, s.gamma), *((b, g) for b in s.betas for g in s.gammas)}):
        # A sampler that is no device cannot be told what to assume, so sqa stands in.
        assumed = device + f",beta={beta},gamma={gamma}" if is_device else sqa
        settings = counting | {"beta": beta, "gamma": gamma, "sampler": assumed}
        yield Trial(learn, cost, agent="stacked Chimera", **settings, **shared)
        if (beta, gamma) == (s.beta, s.gamma):  # raw rewards need weights beyond a device's range
            scaled = settings | {"reward_range": 10.0, "biases": False}
            yield Trial(learn, cost, agent="stacked Chimera, scaled rewards", **scaled, **shared)
    ours = device if is_device else s.sampler
    yield Trial(learn, cost, agent="our defaults, Chimera", sampler=ours, **shared)


def learn(agent, map_file, n_steps, seed, **settings):
    baselines = {"neural Q": qbm.rl.NeuralAgent, "tabular": qbm.rl.TabularAgent}
    if "Chimera" in agent:
        settings |= qbm.rl.two_chimera_cells()
    learner = baselines.get(agent, qbm.rl.FreeEnergyAgent)(random_state=seed, **settings)
    learner.learn(environment(map_file), n_steps, "sweep")
    return learner.history_[["step", "run", "fidelity"]]


def draw_map(panel, stacked):
    means = stacked.pivot_table("fidelity", "gamma", "beta")
    image = panel.imshow(means, origin="lower", vmin=0, vmax=1)
    panel.set_xticks(range(means.shape[1]), means.columns)
    panel.set_yticks(range(means.shape[0]), means.index)
    for (row, column), mean in np.ndenumerate(means):
        panel.text(column, row, f"{mean:.2f}", ha="center", color="white")
    panel.set(xlabel="assumed beta", ylabel="assumed gamma", title="Stacked replicas")
    panel.figure.colorbar(image, label="mean fidelity while learning")


def report(settings, results):
    table, devices = results["learn"], {"dwave": "dwave", "virtual-qpu": "virtual-qpu (simulated)"}
    device = devices.get(settings.sampler.partition(":")[0], "replaced by sqa")
    stacked = table.agent == "stacked Chimera"
    shown = table[~stacked | ((table.beta == settings.beta) & (table.gamma == settings.gamma))]
    random_fidelity = environment(settings.map_file).random_fidelity()
    figure, axes = plots.figure(2, 2, f"The device is {device}", (4.6, 3.5))
    for panel, (title, agents) in zip(axes, PANELS.items(), strict=False):
        plots.band(panel, shown[shown.agent.isin(agents)], "step", "fidelity", "agent")
        panel.axhline(random_fidelity, color="grey", linestyle=":", label="random")
        panel.set(title=title, xlabel="samples", ylim=(0, 1.02))
        panel.legend(loc="lower right", ncols=len(agents) // 2, fontsize="x-small")
    draw_map(axes[-1], table[stacked])
    yield "fidelity", figure

    yield "final", summarise(shown[shown.step == settings.n_steps], "agent", "fidelity")
    by_run = shown.groupby(["agent", "run"]).fidelity.mean()
    claims = [
        {"claim": f"{agent} beats {other}"} | difference(by_run[agent], by_run[other])
        for agent, others in CLAIMS.items()
        for other in others
    ]
    yield "claims", pd.DataFrame(claims)


if __name__ == "__main__":
    Study("levit2017", Settings, grid, report, PRESETS).main()
