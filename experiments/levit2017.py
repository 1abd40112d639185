"""Levit et al. 2017: an agent on two Chimera cells, with a device's reads stacked as replicas.

`--sampler` is the device. The default is simulated, and classical. See docs/levit2017.md.
"""

from dataclasses import dataclass

import pandas as pd

import qbm
from qbm import plots
from qbm.study import Study, Trial, difference, summarise


@dataclass(frozen=True)
class Settings:
    sampler: str = "virtual-qpu:annealing_time=5"
    seed: int = 0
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


def grid(s):
    shared = {"n_runs": s.n_runs, "n_steps": s.n_steps, "seed": s.seed}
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
    is_device = hasattr(qbm.samplers.resolve(qbm.samplers.from_command_line(s.sampler)), "gamma")
    for beta, gamma in sorted({(s.beta, s.gamma), *((b, g) for b in s.betas for g in s.gammas)}):
        # A sampler that is no device cannot be told what to assume, so sqa stands in.
        assumed = device + f",beta={beta},gamma={gamma}" if is_device else sqa
        settings = counting | {"beta": beta, "gamma": gamma, "sampler": assumed}
        yield Trial(learn, cost, agent="stacked Chimera", **settings, **shared)
        if (beta, gamma) == (s.beta, s.gamma):  # raw rewards need weights beyond a device's range
            scaled = settings | {"reward_range": 10.0, "biases": False}
            yield Trial(learn, cost, agent="stacked Chimera, scaled rewards", **scaled, **shared)
    yield Trial(
        learn,
        cost,
        agent="our defaults, Chimera",
        sampler=device if is_device else s.sampler,
        **shared,
    )


def learn(agent, n_steps, seed, **settings):
    kind = {"neural Q": qbm.rl.NeuralAgent, "tabular": qbm.rl.TabularAgent}.get(
        agent, qbm.rl.FreeEnergyAgent
    )
    if "Chimera" in agent:
        settings |= qbm.rl.two_chimera_cells()
    if "sampler" in settings:
        settings["sampler"] = qbm.samplers.from_command_line(settings["sampler"])
    learner = kind(random_state=seed, **settings).learn(qbm.rl.Maze.crawford(), n_steps, "sweep")
    return learner.history_[["step", "run", "fidelity"]]


def report(settings, results):
    table, device = results["learn"], settings.sampler.partition(":")[0]
    device = {"dwave": "dwave", "virtual-qpu": "virtual-qpu (simulated)"}.get(
        device, "replaced by sqa"
    )
    stacked = table.agent == "stacked Chimera"
    shown = table[~stacked | ((table.beta == settings.beta) & (table.gamma == settings.gamma))]
    figure, (left, right) = plots.figure(
        1, 2, f"3 x 5 maze; the device is {device}", (5.2, 3.6), width_ratios=[3, 2]
    )
    plots.band(left, shown, "step", "fidelity", "agent")
    left.axhline(
        qbm.rl.Maze.crawford().random_fidelity(), color="grey", linestyle=":", label="random"
    )
    left.set(xlabel="samples", ylim=(0, 1.02))
    figure.legend(loc="outside left center", fontsize="small")
    means = table[stacked].pivot_table("fidelity", "gamma", "beta")
    image = right.imshow(means, origin="lower", vmin=0.3, vmax=1)
    right.set_xticks(range(means.shape[1]), means.columns)
    right.set_yticks(range(means.shape[0]), means.index)
    for (row, gamma), (column, beta) in (
        (a, b) for a in enumerate(means.index) for b in enumerate(means)
    ):
        right.text(column, row, f"{means.loc[gamma, beta]:.2f}", ha="center", color="white")
    right.set(xlabel="assumed beta", ylabel="assumed gamma", title="stacked replicas")
    figure.colorbar(image, label="mean fidelity while learning")
    yield "fidelity", figure

    final = shown[shown.step == settings.n_steps]
    yield "final", summarise(final, "agent", "fidelity")
    by_run = shown.groupby(["agent", "run"]).fidelity.mean()
    pairs = [
        ("stacked Chimera", other) for other in ("RBM", "neural Q", "SA Chimera", "SQA Chimera")
    ]
    pairs += [
        ("SQA Chimera", other)
        for other in ("SA Chimera", "exact classical Chimera", "RBM", "neural Q")
    ]
    yield (
        "claims",
        pd.DataFrame(
            [{"claim": f"{a} beats {b}"} | difference(by_run[a], by_run[b]) for a, b in pairs]
        ),
    )


if __name__ == "__main__":
    Study("levit2017", Settings, grid, report, PRESETS).main()
