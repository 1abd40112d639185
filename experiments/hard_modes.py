"""Data whose modes are many or wide: does a fit keep them, and does its final check know?

The truth comes from methods that share nothing with training: D-Wave's tree decomposition for the
teachers, and plain annealed importance sampling within each cluster for the shares.
"""

import os
import time
import warnings
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path

import dimod
import networkx as nx
import numpy as np
import pandas as pd
from dwave.graphs import chimera_elimination_order, chimera_graph
from dwave.samplers import TreeDecompositionSampler
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.cluster import KMeans

import qbm
from qbm import plots
from qbm.study import Study, Trial

N_ANNEALS = 3600
LIMITS = {"KL": 0.5, "share": 0.1}  # a fit that is off by more must not pass its check


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    n_seeds: int = 3
    samplers: tuple[str, ...] = ("sa", "neal")
    cases: tuple[str, ...] = (
        *(f"{kind} {size}" for kind in ("cells", "rigid cells") for size in (72, 128, 200)),
        "populations 100", "genomes 100", "deep 100", "categorical 100",
    )  # fmt: skip
    wide_cases: tuple[str, ...] = ("populations 500", "genomes 500")  # by the first sampler
    other_samplers: tuple[str, ...] = ("gibbs", "cd", "pt", "population", "sa:population=false")
    other_cases: tuple[str, ...] = ("cells 128", "populations 100")
    n_updates: int | None = None
    n_steps: int = 200  # of each anneal that measures a share


PRESETS = {
    "quick": {
        "n_seeds": 1, "samplers": ("sa",), "cases": ("cells 32", "populations 8"), "wide_cases": (),
        "other_samplers": ("gibbs",), "other_cases": ("cells 32",), "n_updates": 50, "n_steps": 5,
    }
}  # fmt: skip


# Many modes: a teacher on Chimera, whose rigid cells are joined weakly and with frustration.


def exact_reads(bqm, side, n_reads, seed):
    order = list(chimera_elimination_order(side))
    answer = TreeDecompositionSampler().sample(
        bqm, num_reads=n_reads, beta=1.0, marginals=False, seed=seed, elimination_order=order
    )
    columns = [answer.variables.index(k) for k in range(len(order))]
    return answer.record.sample[:, columns], answer.info["log_partition_function"]


def cells(n_spins, rigidity, settings):
    side, rng = round((n_spins / 8) ** 0.5), np.random.default_rng(settings["random_state"])
    graph = nx.empty_graph(n_spins)
    graph.add_edges_from(chimera_graph(side).edges)
    signs, between = rng.choice([-1, 1], n_spins), rng.choice([-0.15, 0.15], (side**2, side**2))
    between = np.triu(between, 1) + np.triu(between, 1).T - rigidity * np.eye(side**2)
    couplings = {(a, b): signs[a] * signs[b] * between[a // 8, b // 8] for a, b in graph.edges}
    fields = signs * rng.normal(0, 0.04, side**2).repeat(8)
    teacher = dimod.BQM.from_ising(dict(enumerate(fields)), couplings)
    spins, teacher_log_z = exact_reads(teacher, side, 40_000, settings["random_state"])
    train, test = np.split(spins, 2)

    model, seconds = timed_fit(qbm.BoltzmannMachine(graph, **settings), train > 0)
    student = model.to_bqm("SPIN")
    excess = (student - teacher).energies((test, range(n_spins)))
    divergence = excess.mean() + exact_reads(student, side, 1, 0)[1] - teacher_log_z
    return model, seconds, "KL", divergence, excess.std() / len(test) ** 0.5


# Wide modes: populations that differ a little at each of many sites.


def populations(n_sites, n_levels, rng):
    """Each site's level, in rows from three populations of unequal size and closeness."""
    common = rng.dirichlet(np.full(n_levels, 3.0), n_sites)
    own = [[rng.dirichlet(closeness * site) for site in common] for closeness in (2, 5, 12)]
    groups = rng.choice(3, 4000, p=[0.25, 0.20, 0.55])
    return rng.multinomial(1, np.array(own)[groups]).argmax(axis=2)


def genomes():
    path = Path(os.environ["QBM_DATA_DIR"], "genomes", "snps805.train.data.gz")
    return np.loadtxt(path, int, delimiter=",")


def draw(fields, n_categorical, rng):
    """Spins in these fields. The first ones are sets of three levels, of which one is on."""
    levels = -2 * fields[:, :n_categorical].reshape(len(fields), -1, 3)
    levels -= np.log(rng.standard_exponential(levels.shape, np.float32) + 1e-30)
    chosen = (levels == levels.max(axis=2, keepdims=True)).reshape(len(fields), -1)
    rest = fields[:, n_categorical:]
    up = 2 * rng.random(rest.shape, np.float32) - 1 < np.tanh(-rest)
    return 2 * np.hstack([chosen, up]).astype(np.float32) - 1


def log_z(fields, n_categorical=0):
    """Of the same independent units."""
    levels, rest = fields[:, :n_categorical].reshape(len(fields), -1, 3), fields[:, n_categorical:]
    bits = (np.abs(rest) + np.log(1 + np.exp(-2 * np.abs(rest)))).sum(axis=1, dtype=float)
    return (
        bits + (logsumexp(-2 * levels, axis=2) + levels.sum(axis=2)).sum(axis=1)
        if n_categorical
        else bits
    )


def weighted_draws(machine, means, n_categorical, n_steps, rng):
    """States and their log weights, by anneals from independent units with each row of `means`.

    The first hidden layer is summed out. A second one counts among the visible units. A state's
    weight is shared among the starts, softly, by how likely each makes it.
    """
    first, *second = machine.graph.blocks(machine.problem.couplings[0].astype(np.float32))
    seen, own, above = np.split(
        machine.problem.fields[0].astype(np.float32), np.cumsum(first.shape)
    )
    fields, couplings = np.append(seen, above), np.vstack([first, *(block.T for block in second)])
    bases = -np.arctanh(means)
    bases[:, :n_categorical] = -np.log1p(means[:, :n_categorical]) / 2
    starts = np.arange(N_ANNEALS) % len(means)
    base, base_hidden = bases[starts], (own + means @ couplings)[starts]
    x, log_weights = draw(base, n_categorical, rng), log_z(base, n_categorical) + log_z(base_hidden)
    for before, now in pairwise(np.linspace(0, 1, n_steps + 1).tolist()):
        pull = own + x @ couplings - base_hidden
        log_weights += log_z(base_hidden + now * pull) - log_z(base_hidden + before * pull)
        log_weights -= (now - before) * np.vecdot(x, fields - base)
        hidden = draw(base_hidden + now * pull, 0, rng)
        x = draw(base + now * (fields - base + hidden @ couplings.T), n_categorical, rng)
    log_shares = log_softmax(0.1 * (-x @ bases.T - log_z(bases, n_categorical)), axis=1)
    return x[:, : len(seen)], log_weights + log_shares[np.arange(N_ANNEALS), starts]


def shares(data, n_hidden, n_steps, settings):
    rng, is_binary = np.random.default_rng(settings["random_state"]), data != "categorical"
    sites = (
        genomes() if data == "genomes" else populations(*((800, 2) if is_binary else (270, 3)), rng)
    )
    rows = sites if is_binary else pd.DataFrame(sites).astype(pd.CategoricalDtype(range(3)))
    model = qbm.DBM((n_hidden, 20), **settings) if data == "deep" else qbm.RBM(n_hidden, **settings)
    model, seconds = timed_fit(model, rows)

    spins = 2.0 * (sites if is_binary else model.encoding_.encode(rows)) - 1
    clusters = KMeans(3, n_init=4, random_state=0).fit(spins)
    units = np.hstack([spins, 2 * model.transform(rows, "mean-field")[:, n_hidden:] - 1])
    means = 0.99 * pd.DataFrame(units).groupby(clusters.labels_).mean().to_numpy(np.float32)
    states, log_weights = weighted_draws(
        model.machine_, means, spins.shape[1] * (not is_binary), n_steps, rng
    )
    weights = softmax(log_weights)
    found = np.bincount(clusters.predict(states.astype(float)), weights, 3)
    error = np.abs(found - np.bincount(clusters.labels_) / len(spins)).max()
    return model, seconds, "share", error, np.linalg.norm(weights) / 2


def timed_fit(model, rows):
    started = time.process_time()
    with warnings.catch_warnings(action="ignore"):  # the outcome is tabulated
        return model.fit(rows), time.process_time() - started


def fit(case, sampler, seed, n_updates, n_steps):
    """A case is its data and its size: the teacher's spins, or the model's hidden units."""
    data, size = case.rsplit(" ", 1)
    settings = {"sampler": sampler, "n_updates": n_updates, "random_state": seed}
    if data.endswith("cells"):
        model, seconds, *found = cells(int(size), 1 + data.startswith("rigid"), settings)
    else:
        model, seconds, *found = shares(data, int(size), n_steps, settings)
    last = model.history_.iloc[-1]
    row = dict(zip(("measure", "error", "stderr"), found, strict=True)) | {"cpu_seconds": seconds}
    shown = "final_check", "moment_miss", "moment_miss_stderr", "update", "acceptance", "stranded"
    yield row | {name: last.get(name, np.nan) for name in shown}


def grid(s):
    pairs = [
        *product(s.cases, s.samplers),
        *product(s.wide_cases, s.samplers[:1]),
        *product(s.other_cases, s.other_samplers),
    ]
    for k, (case, sampler) in product(range(s.n_seeds), pairs):
        own = {"case": case, "sampler": sampler, "seed": s.seed + k}
        yield Trial(fit, 40, **own, n_updates=s.n_updates, n_steps=s.n_steps)


def report(settings, results):
    fits = results["fit"].drop(columns=["n_updates", "n_steps"])
    yield "fits", fits
    figure, panels = plots.figure(1, 2, size=(4, 3.2))
    for axes, (measure, limit) in zip(panels, LIMITS.items(), strict=True):
        for outcome, marker in (("right", "o"), ("wrong", "x"), ("could not tell", "^")):
            own = fits[(fits["measure"] == measure) & (fits["final_check"] == outcome)]
            axes.plot(own["error"].clip(1e-3), own["moment_miss"], marker, label=outcome)
        axes.axvline(limit, color="grey", linestyle=":")
        axes.set(
            xscale="log",
            yscale="log",
            xlabel=f"true error ({measure})",
            ylabel="moment error that the check found",
        )
    axes.legend(title="the check says")
    yield "checks", figure


if __name__ == "__main__":
    Study("hard_modes", Settings, grid, report, PRESETS).main()
