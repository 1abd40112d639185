"""Learning the two-dimensional Ising model across its transition, beside exact values.

One RBM is trained at each temperature, on exact draws of a periodic square lattice. Its own draws
then give the energy, magnetisation and specific heat. See docs/ising.md.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import qbm
from qbm import plots
from qbm.study import Study, Trial

QUANTITIES = ("energy", "magnetisation", "specific_heat")


@dataclass(frozen=True)
class Settings:
    sampler: str = "sa"
    seed: int = 0
    n_seeds: int = 3
    side: int = 8  # up to 10
    temperatures: tuple[float, ...] = (1.6, 1.9, 2.1, 2.269, 2.5, 2.8, 3.4)
    n_hidden: int = 128  # one for each bond is enough to hold the lattice exactly
    n_rows: int = 100_000
    n_updates: int = 12_000
    n_draws: int = 50_000


PRESETS = {
    "quick": {
        "n_seeds": 2, "side": 4, "temperatures": (1.6, 2.269, 3.4), "n_hidden": 32,
        "n_rows": 20_000, "n_updates": 1000,
    },
    "paper": {"n_seeds": 10, "n_updates": 60_000},
}  # fmt: skip


def transfer_matrix(side, temperature):
    """Every line of spins (2^side, side), and the weight of each line beside each other."""
    if not 3 <= side <= 10:
        raise qbm.InputError(f"side must be from 3 to 10, for exact values, not {side}.")
    lines = 1 - 2 * (np.arange(2**side)[:, None] >> np.arange(side) & 1)
    along = (lines * np.roll(lines, 1, axis=1)).sum(axis=1)
    return lines, np.exp((lines @ lines.T + (along[:, None] + along) / 2 - 2 * side) / temperature)


def exact_draws(side, temperature, n_rows, rng):
    """Each line is drawn given the one before it, and the first, on which the lattice closes."""
    lines, weights = transfer_matrix(side, temperature)
    powers = [np.linalg.matrix_power(weights, k) for k in range(side + 1)]
    closed = powers[side].diagonal()
    chosen = [rng.choice(len(lines), n_rows, p=closed / closed.sum())]
    for n_left in range(side - 1, 0, -1):
        totals = (weights[chosen[-1]] * powers[n_left][chosen[0]]).cumsum(axis=1)
        chosen.append((totals < rng.random((n_rows, 1)) * totals[:, -1:]).sum(axis=1))
    return lines[np.transpose(chosen)].reshape(n_rows, -1)


def exact_values(side, temperature):
    """Per spin. The derivatives of ln Z give two; its Fourier transform in a field gives |m|."""
    n, step = side**2, 1e-4
    betas = 1 / temperature + step * np.arange(-1, 2)
    matrices = (transfer_matrix(side, 1 / beta)[1] for beta in betas)
    log_z = np.log([np.trace(np.linalg.matrix_power(m, side)) for m in matrices]) + 2 * n * betas
    lines, weights = transfer_matrix(side, temperature)
    phases = np.exp(2j * np.pi * np.outer(np.arange(n + 1), (lines > 0).sum(axis=1)) / (n + 1))
    traces = [np.trace(np.linalg.matrix_power(weights * p, side)) for p in phases]
    probabilities = np.fft.fft(traces).real
    return {
        "energy": (log_z[0] - log_z[2]) / (2 * step * n),
        "magnetisation": np.average(np.abs(np.linspace(-1, 1, n + 1)), weights=probabilities),
        "specific_heat": np.diff(log_z, 2).item() / (step**2 * n * temperature**2),
    }


def measured(spins, side, temperature):
    lattice = spins.reshape(-1, side, side)
    energies = -sum((lattice * np.roll(lattice, 1, axis)).sum(axis=(1, 2)) for axis in (1, 2))
    return {
        "energy": energies.mean() / side**2,
        "magnetisation": np.abs(spins.mean(axis=1)).mean(),
        "specific_heat": energies.var() / (side * temperature) ** 2,
    }


def learn(temperature, side, n_rows, n_draws, seed, **settings):
    rows = exact_draws(side, temperature, n_rows, np.random.default_rng(seed))
    model = qbm.RBM(random_state=seed, **settings).fit(rows)
    drawn = measured(model.sample(n_draws), side, temperature)
    data, exact = measured(rows, side, temperature), exact_values(side, temperature)
    return [{"quantity": q, "model": drawn[q], "data": data[q], "exact": exact[q]} for q in drawn]


def grid(s):
    names = "sampler", "side", "n_hidden", "n_rows", "n_updates", "n_draws"
    shared = {name: getattr(s, name) for name in names}
    for seed in range(s.seed, s.seed + s.n_seeds):
        for temperature in s.temperatures:
            cost = s.n_updates * s.n_hidden / 50_000
            yield Trial(learn, cost, temperature=temperature, seed=seed, **shared)


def report(settings, results):
    groups = results["learn"].groupby(["quantity", "temperature"])
    table = groups[["exact", "data", "model"]].mean().assign(stderr=groups["model"].sem())
    table["relative_error"] = table["model"] / table["exact"] - 1

    smooth = np.linspace(min(settings.temperatures), max(settings.temperatures), 19)
    curves = pd.DataFrame([exact_values(settings.side, t) for t in smooth])
    figure, axes = plots.figure(1, 3, f"The {settings.side}x{settings.side} Ising model", (3.6, 3))
    for panel, quantity in zip(axes, QUANTITIES, strict=True):
        rows = table.loc[quantity]
        panel.plot(smooth, curves[quantity], label="exact")
        panel.errorbar(rows.index, rows["model"], rows["stderr"], fmt="o", label="RBM")
        panel.set(xlabel="temperature", ylabel=f"{quantity.replace('_', ' ')} per spin")
    axes[0].legend()
    yield "quantities", figure
    yield "values", table.reset_index()


if __name__ == "__main__":
    Study("ising", Settings, grid, report, PRESETS).main()
