"""Amin et al. 2018: classical, bound-trained and exactly trained machines on a Bernoulli mixture.

Every machine is fully visible and fully coupled, and all three see the same instances.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

import qbm
from qbm import plots
from qbm.study import Study, Trial, interval


@dataclass(frozen=True)
class Settings:
    sampler: str = "exact"  # for the classical machine
    quantum_sampler: str = "exact"  # for the bound
    seed: int = 0
    n_instances: int = 8
    n_units: int = 10
    n_modes: int = 8
    agreement: float = 0.9
    gamma: float = 2.0
    n_rows: int = 10_000
    n_updates: int = 150
    learning_rate: float = 0.5


PRESETS = {
    "quick": {"n_units": 6, "n_modes": 4, "n_instances": 3},
    "paper": {"n_instances": 100, "n_updates": 500},
}


def grid(s):
    shared = {
        k: getattr(s, k)
        for k in ("n_units", "n_modes", "agreement", "n_rows", "n_updates", "learning_rate")
    }
    cost = 3e-10 * s.n_updates * 8**s.n_units
    for seed in range(s.seed, s.seed + s.n_instances):
        yield Trial(fit, machine="classical", gamma=0.0, sampler=s.sampler, seed=seed, **shared)
        yield Trial(
            fit,
            cost,
            machine="bound",
            gamma=s.gamma,
            sampler=s.quantum_sampler,
            seed=seed,
            **shared,
        )
        yield Trial(fit, cost, machine="exact", gamma=s.gamma, sampler="exact", seed=seed, **shared)


def fit(machine, gamma, sampler, seed, n_units, n_modes, agreement, n_rows, **training):
    rng = np.random.default_rng(seed)
    states = np.array(list(itertools.product([0, 1], repeat=n_units)))
    distances = (states[:, None] != rng.integers(2, size=(n_modes, n_units))).sum(axis=2)
    truth = (agreement ** (n_units - distances) * (1 - agreement) ** distances).mean(axis=1)
    rows, curve = states[rng.choice(len(states), n_rows, p=truth)], []

    def measure(model, record):
        divergence = truth @ (np.log(truth) - model.score_samples(states))
        curve.append(
            {"update": record["update"], "divergence": divergence, "final_gamma": model.gamma_}
        )

    exact = machine == "exact"
    qbm.QBM(
        n_hidden=0, gamma=gamma, objective="exact" if exact else "bound", learn_gamma=exact,
        sampler=qbm.samplers.without_population(sampler), batch_size=n_rows, weight_decay=0,
        recipe="centred", n_reports=15, random_state=seed, **training,
    ).fit(rows, callbacks=[measure])  # fmt: skip
    return curve


def report(settings, results):
    table = results["fit"]
    figure, (axes,) = plots.figure(
        title=f"{settings.n_units} units, {settings.n_modes} modes", size=(5, 3.5)
    )
    plots.band(axes, table, "update", "divergence", "machine")
    axes.set(ylabel="KL divergence from the mixture (nats)", ylim=0)
    axes.legend()
    yield "divergence", figure
    final = table[table["update"] == settings.n_updates].pivot(
        index="seed", columns="machine", values="divergence"
    )
    for first, second in (("classical", "bound"), ("bound", "exact"), ("classical", "exact")):
        final[f"{first} minus {second}"] = final[first] - final[second]
    yield "summary", pd.DataFrame([{"divergence": name} | interval(final[name]) for name in final])


if __name__ == "__main__":
    Study("amin2018", Settings, grid, report, PRESETS).main()
