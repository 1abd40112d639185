"""When does annealing help? Every sampler trains a 16-hidden RBM, scored by exact likelihood.

Annealers run with a population and without, and "population" is a control with no annealer. Each
gets the same three learning rates to choose from on validation rows, at equal updates and at equal
CPU time. The number of updates that fit in that time is measured, and so varies by machine.
"""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import qbm
from qbm import plots
from qbm.study import Study, Trial, summarise

ON_MNIST = ("neal", "sa", "sa:population=false", "population", "gibbs", "cd", "pt")
SECONDS_PER_UPDATE = {"neal": 0.008, "exact": 0.008, "virtual-qpu": 0.01, "pt": 0.004}


@dataclass(frozen=True)
class Settings:
    sampler: str = "neal"
    other_samplers: tuple[str, ...] = (
        "neal:population=false", "sa", "sa:population=false", "population", "gibbs", "cd", "pt",
        "exact", "virtual-qpu", "virtual-qpu:population=true,every=1",
    )  # fmt: skip
    datasets: tuple[str, ...] = ("bars-and-stripes", "digits", "modes", "mnist")
    seed: int = 0
    n_seeds: int = 5
    rates: tuple[float, ...] = (0.01, 0.03, 0.09)
    n_updates: int = 1000
    seconds: float = 2.0  # three times that on MNIST


PRESETS = {
    "quick": {
        "datasets": ("bars-and-stripes", "modes"),
        "other_samplers": ("sa", "sa:population=false", "population", "gibbs", "pt"),
        "n_seeds": 2, "rates": (0.04,), "n_updates": 200, "seconds": 0.3,
    },
    "paper": {"n_seeds": 20, "n_updates": 10_000, "seconds": 30.0},
}  # fmt: skip


def grid(s):
    for data in s.datasets:
        large = 3 if data == "mnist" else 1
        shared = {"data": data, "seed": s.seed, "n_seeds": s.n_seeds}
        n_fits = len(s.rates) + s.n_seeds
        for sampler in dict.fromkeys((s.sampler, *s.other_samplers)):
            if data == "mnist" and sampler not in ON_MNIST:
                continue
            tuned = shared | {"n_fits": n_fits + 3, "sampler": sampler, "rates": s.rates}
            cost = (
                n_fits
                * large
                * s.n_updates
                * SECONDS_PER_UPDATE.get(sampler.partition(":")[0], 0.0015)
            )
            yield Trial(train, cost, budget="updates", amount=s.n_updates, **tuned)
            if not sampler.startswith(("virtual-qpu", "dwave")):  # a device's cost is not CPU time
                yield Trial(
                    train,
                    n_fits * large * s.seconds,
                    budget="seconds",
                    amount=large * s.seconds,
                    **tuned,
                )
        cost = s.n_seeds * large * s.n_updates * 0.001
        yield Trial(
            train, cost, budget="defaults", amount=s.n_updates, sampler="sa", rates=[None], **shared
        )
        yield Trial(mixing, cost, data=data, n_updates=s.n_updates, seed=s.seed)


def train(data, sampler, budget, amount, rates, seed, n_seeds):
    split = qbm.data.load(data)
    cut = len(split.train) * 5 // 6
    known = split.test is split.train  # the whole distribution
    rows, validation = (split.train,) * 2 if known else (split.train[:cut], split.train[cut:])

    def fit(rows, n_updates, rate, seed):
        settings = {"n_updates": n_updates, "learning_rate": rate, "random_state": seed}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # tabulated
            return qbm.RBM(16, sampler=sampler, **settings).fit(rows)

    def seconds(model):
        return model.history_["cpu_seconds"].iloc[-1]

    n_updates = amount
    fit(rows[:256], 2, None, seed)  # compiles
    if budget == "seconds":
        n_updates = 100
        for _ in range(2):  # the first guess also pays for starting up
            n_updates = math.ceil(n_updates * amount / seconds(fit(rows, n_updates, None, seed)))
    rate = rates[0]
    if len(rates) > 1:
        rate = max(
            rates, key=lambda rate: fit(rows, n_updates, rate, seed + n_seeds).score(validation)
        )
    for own_seed in range(seed, seed + n_seeds):
        model = fit(split.train, n_updates, rate, own_seed)
        found = {"log_likelihood": model.log_likelihood(split.test, "exact").value}
        last = model.history_.iloc[-1]
        found |= {name: last[name] for name in ("statistics", "final_check", "moment_miss")}
        found["anneals_accepted"] = last.get("anneal_accepted", np.nan) / last.get(
            "anneal_proposals", 1
        )
        yield {
            "seed": own_seed,
            "rate": rate,
            "n_updates": n_updates,
            "cpu_seconds": seconds(model),
        } | found


def mixing(data, n_updates, seed):
    """The two ways to fail, on one well-trained model: anneals are biased, and chains are slow."""
    problem = (
        qbm.RBM(16, sampler="sa", n_updates=n_updates, random_state=seed)
        .fit(qbm.data.load(data).train)
        .machine_.problem
    )
    rng, exact, one = np.random.default_rng(seed), qbm.samplers.Exact(n_reads=4096), np.ones(1)
    truth = exact.read(problem, {}, rng)[0].moments(one).pairs

    def error(sampler):
        return np.sqrt(np.mean((sampler.draw(problem, rng).moments(one).pairs - truth) ** 2))

    row = {"sampling_noise": error(exact)}
    row |= {
        f"anneal_error_{n}": error(qbm.samplers.Annealer(n_reads=4096, n_sweeps=n))
        for n in (50, 500)
    }
    before = exact.draw(problem, rng).spins
    for n in (50, 500):
        after = qbm.samplers.Gibbs(n_reads=4096, n_sweeps=n).read(problem, {}, rng, before)[0].spins
        centred = [spins[0] - spins[0].mean(axis=0) for spins in (before, after)]
        row[f"chain_memory_{n}"] = np.sum(centred[0] * centred[1]) / np.sum(centred[0] ** 2)
    return row


def report(settings, results):
    table = results["train"]
    table["arm"] = table.sampler.where(table.budget != "defaults", "sa, untuned").replace(
        {
            ":population=false": ", fresh",
            ":population=true(,every=1)?": ", population",
            "^population$": "no annealer",
        },
        regex=True,
    )
    figure, axes = plots.figure(
        2, len(settings.datasets), "Test log-likelihood, a dot for each seed in range", (4.3, 3.3)
    )
    for k, data in enumerate(settings.datasets):
        rows = table[table.data == data]
        best = rows.groupby(["budget", "arm"]).log_likelihood.mean().max()
        span = 35 if data == "mnist" else 1.5
        for panel, timed in zip(axes[k :: len(settings.datasets)], (False, True), strict=True):
            part = rows[(rows.budget == "seconds") == timed]
            means = part.groupby("arm").log_likelihood.transform("mean")
            named = part.assign(arm=part.arm + means.map(": {:.2f}".format))
            plots.bars(panel, named, "log_likelihood", "arm")
            unit = "CPU seconds" if timed else "updates"
            panel.set(
                title=f"{data}, {part.amount.iloc[0]:g} {unit}",
                xlabel="nats",
                xlim=(best - span, best + span / 5),
            )
    yield "likelihoods", figure
    summary = summarise(table, ["data", "budget", "arm"], "log_likelihood")
    means = table.groupby(["data", "budget", "arm"], sort=False)[
        ["rate", "n_updates", "cpu_seconds", "moment_miss", "anneals_accepted"]
    ].mean()
    yield "summary", summary.join(means.reset_index(drop=True))
    yield "causes", results["mixing"].drop(columns=["n_updates", "seed"])


if __name__ == "__main__":
    Study("samplers", Settings, grid, report, PRESETS).main()
