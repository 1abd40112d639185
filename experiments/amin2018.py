"""Amin et al. 2018: classical, bound-trained and exactly trained machines on a Bernoulli mixture.

By default every machine is fully visible and fully coupled. All three see the same instances.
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
    data: str | None = None  # rows of up to 12 bits, in place of the mixtures
    n_units: int = 10
    n_hidden: int = 0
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
    names = "data", "n_units", "n_hidden", "n_modes", "agreement", "n_rows", "n_updates"
    shared = {name: getattr(s, name) for name in (*names, "learning_rate")}
    width = own_rows(s.data)[0].shape[1] if s.data else s.n_units
    if width + s.n_hidden > 12:
        raise qbm.InputError(f"Exact training takes up to 12 units, not {width + s.n_hidden}.")
    machines = {
        "classical": {"gamma": 0.0, "sampler": s.sampler},
        "bound": {"gamma": s.gamma, "sampler": s.quantum_sampler},
        "exact": {"gamma": s.gamma, "sampler": "exact"},
    }
    for seed in range(s.seed, s.seed + s.n_instances):
        for machine, own in machines.items():
            cost = 3e-10 * s.n_updates * 8 ** (width + s.n_hidden) if own["gamma"] else 1
            yield Trial(fit, cost, machine=machine, seed=seed, **own | shared)


def mixture(n_units, n_modes, agreement, n_rows, rng):
    """Rows to train on, every state, and the probability of each."""
    states = np.array(list(itertools.product([0, 1], repeat=n_units)))
    distances = (states[:, None] != rng.integers(2, size=(n_modes, n_units))).sum(axis=2)
    truth = (agreement ** (n_units - distances) * (1 - agreement) ** distances).mean(axis=1)
    return states[rng.choice(len(states), n_rows, p=truth)], states, truth


def own_rows(name):
    """The same, with the shares of the test rows for the probabilities."""
    data = qbm.data.load(name)
    if not all(np.isin(part, [0, 1]).all() for part in (data.train, data.test)):
        raise qbm.InputError(f"Every cell of {name} must be 0 or 1.")
    states, counts = np.unique(np.asarray(data.test, int), axis=0, return_counts=True)
    return np.asarray(data.train, int), states, counts / counts.sum()


def fit(machine, sampler, seed, data, n_units, n_modes, agreement, n_rows, **training):
    rng, curve = np.random.default_rng(seed), []
    rows, states, truth = (
        own_rows(data) if data else mixture(n_units, n_modes, agreement, n_rows, rng)
    )

    def measure(model, record):
        divergence = truth @ (np.log(truth) - model.score_samples(states))
        curve.append(
            {"update": record["update"], "divergence": divergence, "final_gamma": model.gamma_}
        )

    exact = machine == "exact"
    qbm.QBM(
        lateral=True, objective="exact" if exact else "bound", learn_gamma=exact,
        sampler=qbm.samplers.without_population(sampler), batch_size=len(rows), weight_decay=0,
        recipe="centred", n_reports=15, random_state=seed, **training,
    ).fit(rows, callbacks=[measure])  # fmt: skip
    return curve


def report(settings, results):
    table = results["fit"]
    figure, (axes,) = plots.figure(
        title=settings.data or f"{settings.n_units} units, {settings.n_modes} modes", size=(5, 3.5)
    )
    plots.band(axes, table, "update", "divergence", "machine")
    axes.set(
        ylabel=f"KL divergence from the {'test rows' if settings.data else 'mixture'} (nats)",
        ylim=0,
    )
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
