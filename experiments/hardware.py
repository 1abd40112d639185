"""Three ways to train on a device, within one budget; and where visible units should lie on a chip.

See docs/hardware.md. The default device is a classical simulation.
"""

import warnings
from dataclasses import dataclass

import numpy as np

import qbm
from qbm import plots
from qbm.samplers import configure
from qbm.study import Study, Trial, summarise


@dataclass(frozen=True)
class Settings:
    sampler: str = "virtual-qpu:budget=30"
    seed: int = 0
    n_seeds: int = 3
    topologies: tuple[str, ...] = ("pegasus", "zephyr", "chimera")  # of the stand-in
    datasets: tuple[str, ...] = ("bars-and-stripes", "digits", "modes")
    n_hidden: int = 16  # of the RBM
    n_hidden_on_chip: int = 64
    reverse: float = 0.3


PRESETS = {
    "quick": {
        "sampler": "virtual-qpu:budget=3,size=6", "n_seeds": 1, "topologies": ("pegasus",),
        "datasets": ("bars-and-stripes",), "n_hidden_on_chip": 16,
    },
    "paper": {"n_seeds": 10},
}  # fmt: skip


def fit(way, data, topology, sampler, n_hidden, seed):
    rows = qbm.data.load(data)
    if way.startswith("on chip"):
        model = qbm.BoltzmannMachine.on_chip(sampler, rows.train.shape[1], n_hidden)
    else:
        model = qbm.RBM(n_hidden, sampler=sampler)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model misses")  # it goes in the table
        last = model.set_params(random_state=seed).fit(rows.train).history_.iloc[-1]
    found = model.log_likelihood(rows.test)
    row = {"log_likelihood": found.value, "converged": found.converged}
    row |= {name: last[name] for name in ("update", "qpu_seconds", "final_check", "moment_miss")}
    if way == "proposals":
        row["accepted"] = last["anneal_accepted"] / last["anneal_proposals"]
        row["without_device"] = model.control().fit(rows.train).score(rows.test)
    return row


def place(rule, data, device, n_hidden, seed):
    """Scored on a sixth of the training rows. No device is called, so only the places differ."""
    rows = qbm.data.load(data).train
    train, validation = np.split(rows, [len(rows) * 5 // 6])
    model = qbm.BoltzmannMachine.on_chip(device, rows.shape[1], n_hidden, n_updates=600)
    model.set_params(sampler="population", arrange=rule.endswith("arranged"), random_state=seed)
    if rule.startswith("random"):
        nodes = np.random.default_rng(seed).permutation(model.graph)
        model.set_params(visible=nodes[: rows.shape[1]].tolist())
    return {"log_likelihood": model.fit(train).score(validation)}


def grid(s):
    simulated = s.sampler.startswith("virtual-qpu")
    for seed in range(s.seed, s.seed + s.n_seeds):
        for k, topology in enumerate(s.topologies if simulated else ["the solver's"]):
            device = configure(s.sampler, topology=topology) if simulated else s.sampler
            ways = {
                "chains": (device, s.n_hidden),
                "on chip": (device, s.n_hidden_on_chip),
                "on chip, reverse": (configure(device, reverse=s.reverse), s.n_hidden_on_chip),
                "proposals": (configure(device, population=True), s.n_hidden),
            }
            for data in s.datasets:
                for way, (sampler, n_hidden) in ways.items():
                    if k == 0 or "reverse" not in way:
                        case = {"way": way, "data": data, "topology": topology, "seed": seed}
                        yield Trial(fit, 12, sampler=sampler, n_hidden=n_hidden, **case)
            for rule in ("random", "random, arranged", "spread", "spread, arranged") * (k == 0):
                case = {"data": s.datasets[len(s.datasets) // 2], "device": device, "seed": seed}
                yield Trial(place, 10, rule=rule, n_hidden=s.n_hidden_on_chip, **case)


def report(settings, results):
    table = results["fit"]
    title = "A simulated QPU" if settings.sampler.startswith("virtual-qpu") else settings.sampler
    figure, axes = plots.figure(
        1, len(settings.datasets), f"{title} (dashed: no device)", (4.2, 3.6)
    )
    for panel, (data, rows) in zip(axes, table.groupby("data", sort=False), strict=True):
        rows = rows.sort_values("way", kind="stable")
        plots.bars(panel, rows.assign(arm=rows.way + ": " + rows.topology), "log_likelihood", "arm")
        panel.axvline(rows["without_device"].mean(), color="grey", linestyle="--")
        panel.set(title=data, xlabel="test log-likelihood")
    yield "ways", figure
    shown = ["log_likelihood", "without_device", "accepted", "update", "qpu_seconds", "moment_miss"]
    groups = table.groupby(["data", "way", "topology"])
    means = groups[shown].mean().assign(stderr=groups["log_likelihood"].sem())
    yield "means", means.assign(converged=groups["converged"].all()).reset_index()
    yield "places", summarise(results["place"], "rule", "log_likelihood")


if __name__ == "__main__":
    Study("hardware", Settings, grid, report, PRESETS).main()
