"""Are sampled answers right, and are their errors honest? Every model here can be enumerated.

Free energies come from each kind of sampler. A wide RBM, which idle hidden units make too large to
enumerate without changing it, is also asked for draws, completions and a likelihood.
"""

import time
import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import qbm
from qbm import plots
from qbm.study import Study, Trial


@dataclass(frozen=True)
class Settings:
    sampler: str = "sa"
    other_samplers: tuple[str, ...] = (
        "gibbs",
        "sqa",
        "pt",
        "sa:population=false",
        "neal",
        "openjij:SASampler",
    )
    quantum_samplers: tuple[str, ...] = ("sqa", "dwave.samplers:PathIntegralAnnealingSampler")
    models: tuple[str, ...] = ("wide", "wide by cd", "clusters", "DBM", "graph", "QBM")
    data: str = "mnist"
    seed: int = 0
    n_runs: int = 20  # a tenth as many for samplers other than the defaults
    n_updates: int = 2000


PRESETS = {
    "quick": {"data": "digits", "other_samplers": ("gibbs",), "quantum_samplers": ("sqa",),
              "n_runs": 5, "n_updates": 500},
    "paper": {"n_runs": 200},
}  # fmt: skip


def grid(s):
    for model in s.models:
        shared = {"model": model, "data": s.data, "n_updates": s.n_updates, "seed": s.seed}
        samplers = s.quantum_samplers if model == "QBM" else (s.sampler, *s.other_samplers)
        for k, sampler in enumerate(samplers):
            n_runs = -(-s.n_runs // (10 if k else 1))
            cost = 40 if k and model.startswith("wide") else 5
            yield Trial(free_energies, cost, n_runs, sampler=sampler, n_runs=n_runs, **shared)
        if model.startswith("wide"):
            yield Trial(questions, 30, **shared)


def trained(model, data, n_updates):
    settings = {"sampler": "sa", "n_updates": n_updates, "random_state": 0}
    rng, width = np.random.default_rng(0), {"clusters": 100, "graph": 16, "QBM": 7}.get(model, 1)
    components = rng.integers(2, size=(3, width))[rng.choice(3, 2000, p=[0.7, 0.25, 0.05])]
    clustered = components ^ (rng.random(components.shape) < (0.05 if width > 16 else 0.01))
    kind, own, rows = {
        "wide": (qbm.RBM, {}, None),
        "wide by cd": (qbm.RBM, {"sampler": "cd", "recipe": "centred", "weight_decay": 1e-4}, None),
        "clusters": (qbm.RBM, {"n_hidden": 12}, clustered),
        "DBM": (qbm.DBM, {}, qbm.data.load("modes").train),
        "graph": (qbm.BoltzmannMachine, {}, clustered),
        "QBM": (qbm.QBM, {"n_hidden": 2, "sampler": "sqa"}, clustered),
    }[model]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # cd's does miss
        return kind(**settings | own).fit(qbm.data.load(data).train if rows is None else rows)


def free_energies(model, data, n_updates, sampler, seed, n_runs):
    fitted = trained(model, data, n_updates)
    bqm, gamma = fitted.to_bqm("SPIN"), fitted.machine_.problem.gamma
    truth = qbm.free_energy(bqm, gamma=gamma, sampler="exact").value
    for run in range(seed, seed + n_runs):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # tabulated
            found, seconds = timed(qbm.free_energy, bqm, 1.0, gamma, sampler, run)
        row = {"error": found.value - truth, "stderr": found.stderr, "converged": found.converged}
        yield row | {"seed": run, "cpu_seconds": seconds}


def timed(call, *arguments):
    started = time.process_time()
    return call(*arguments), time.process_time() - started


def questions(model, data, n_updates, seed):
    small, test = trained(model, data, n_updates), qbm.data.load(data).test[:1000]
    bqm, width, rng = small.to_bqm("SPIN"), test.shape[1], np.random.default_rng(seed)
    idle = range(len(bqm.variables), len(bqm.variables) + 16)
    bqm.add_quadratic_from((i, j, rng.normal(0, 1e-5)) for j in idle for i in range(width))
    holed = np.where(np.arange(width) < width // 4, test[:50], np.nan)
    pixels, completed = small.complete(np.full((1, width), np.nan)), small.complete(holed)
    for run in range(seed, seed + 3):
        large = qbm.RBM.from_bqm(bqm, width, random_state=run)  # it has no training population
        drawn, seconds = timed(large.sample, 1000)
        errors = {
            "pixel means of 1,000 draws": (
                np.sqrt(np.mean((drawn.mean(axis=0) - pixels) ** 2)),
                seconds,
            )
        }
        found, seconds = timed(large.complete, holed)
        errors["worst pixel of a completion"] = (
            np.median(abs(found - completed).max(axis=1)),
            seconds,
        )
        found, seconds = timed(large.score, test)
        errors["ln Z"] = abs(found - small.score(test)), seconds
        for question, (error, seconds) in errors.items():
            yield {"seed": run, "question": question, "error": error, "cpu_seconds": seconds}


def report(settings, results):
    table = results["free_energies"]
    table = table.assign(
        z=table.error / table.stderr, sampler=table.sampler.str.replace("dwave.samplers:", "")
    )
    figure, (axes,) = plots.figure(title="Free energies against the truth", size=(8, 3.6))
    samplers = list(table.sampler.unique())
    for converged, rows in table.groupby("converged"):
        heights = rows.sampler.map(samplers.index) + np.linspace(-0.25, 0.25, len(rows))
        label = "converged" if converged else "not converged"
        axes.plot(rows.z, heights, "o" if converged else "x", markersize=3.5, label=label)
    axes.axvspan(-2, 2, color="grey", alpha=0.15)
    axes.set_yticks(range(len(samplers)), samplers)
    axes.set_xlabel("error, in its own standard errors")
    figure.legend(loc="outside right center", fontsize="small")
    yield "errors", figure
    size = table.z.abs().where(table.converged)
    table = table.assign(size=size, within_two=(size <= 2).where(table.converged).astype(float))
    columns = {"runs": ("z", "size"), "converged": ("converged", "mean")}
    columns |= {"within_two": ("within_two", "mean"), "worst": ("size", "max")}
    yield (
        "calibration",
        table.groupby("sampler", sort=False)
        .agg(**columns, cpu_seconds=("cpu_seconds", "mean"))
        .reset_index(),
    )
    if any(model.startswith("wide") for model in settings.models):
        worst = results["questions"].groupby(["model", "question"])[["error", "cpu_seconds"]].max()
        yield "worst_answers", worst.reset_index()


if __name__ == "__main__":
    Study("answers", Settings, grid, report, PRESETS).main()
