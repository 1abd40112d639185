"""Does default training get separate modes right? Each case has an answer that is known.

Every model is trained with a population, as by default, and on fresh anneals alone.
"""

import warnings
from dataclasses import dataclass

import dimod
import networkx as nx
import numpy as np
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning

import qbm
from qbm import plots
from qbm.study import Study, Trial

SHARES = (0.6, 0.2, 0.12, 0.06, 0.02)


@dataclass(frozen=True)
class Settings:
    sampler: str = "neal"
    other_samplers: tuple[str, ...] = ("sa", "sa:population=false")
    quantum_samplers: tuple[str, ...] = ("sqa", "sqa:population=false")
    seed: int = 0
    n_seeds: int = 3
    widths: tuple[int, ...] = (50, 200, 500)
    n_spin_rows: int = 100_000
    n_updates: int = 0  # the default length


PRESETS = {
    "quick": {
        "sampler": "sa",
        "n_seeds": 1,
        "widths": (50,),
        "n_spin_rows": 5000,
        "n_updates": 500,
    },
    "paper": {"n_seeds": 10},
}


def grid(s):
    for seed in range(s.seed, s.seed + s.n_seeds):
        shared = {"seed": seed, "n_updates": s.n_updates or None}
        for sampler in dict.fromkeys((s.sampler, *s.other_samplers)):
            own, cost = shared | {"sampler": sampler}, 20 if "neal" in sampler else 4
            yield Trial(measure, cost, case="wine", size=0, **own)
            for case in ("RBM", "DBM"):
                yield from (Trial(measure, cost, case=case, size=n, **own) for n in s.widths)
            yield Trial(measure, 2 * cost, case="specific heat", size=s.n_spin_rows // 5, **own)
            yield Trial(measure, 2 * cost, case="coupling", size=s.n_spin_rows, **own)
        for sampler in s.quantum_samplers:
            yield Trial(measure, 15, case="QBM", size=8, sampler=sampler, **shared)


def measure(case, size, sampler, n_updates, seed):
    training = {"sampler": sampler, "n_updates": n_updates, "random_state": seed}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        name, model, error = CASES.get(case, clusters)(case, size, training)
    warned = any("misses" in str(warning.message) for warning in caught)
    return {"problem": name, "error": error, "warned": warned, "updates": model.n_updates_}


def wine(case, size, training):
    data = load_wine(as_frame=True)
    table = data.data.assign(kind=data.target_names[data.target])
    model = qbm.RBM(numbers="codes", **training).fit(table)
    drawn, real = (
        rows["kind"].value_counts(normalize=True) for rows in (model.sample(20_000), table)
    )
    return "wine: worst class share", model, drawn.sub(real, fill_value=0).abs().max()


def clusters(case, width, training):
    """Random mixture components with 5% of their bits flipped; for the small QBM, two with 1%."""
    shares, flip = ((0.7, 0.3), 0.01) if case == "QBM" else (SHARES, 0.05)
    rng = np.random.default_rng(100 + training["random_state"])
    components = rng.integers(2, size=(len(shares), width))
    if case == "QBM":
        components[1] = 1 - components[0]
    rows = components[rng.choice(len(shares), 4000, p=shares)] ^ (rng.random((4000, width)) < flip)
    model = getattr(qbm, case)(**training | ({"n_hidden": 2} if case == "QBM" else {})).fit(rows)

    def found(rows):
        nearest = ((2.0 * rows - 1) @ (2 * components.T - 1)).argmax(axis=1)
        return np.bincount(nearest, minlength=len(shares)) / len(rows)

    error = np.abs(found(model.sample(20_000)) - found(rows)).max()
    return f"{case}, {width} bits: worst share", model, error


def ferromagnet(side, temperature, n_rows):
    """Rows of the periodic Ising model with coupling 1, from long anneals, and its edges."""
    lattice = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side, periodic=True))
    bqm = dimod.BQM(dict.fromkeys(lattice, 0), dict.fromkeys(lattice.edges, -1), 0, "SPIN")
    reads = qbm.samplers.as_dimod("sa").sample(
        bqm, beta=1 / temperature, num_reads=n_rows, num_sweeps=600, seed=0
    )
    return reads.samples(sorted_by=None)[:, list(lattice)] > 0, np.array(lattice.edges)


def specific_heat(case, n_rows, training):
    rows, edges = ferromagnet(8, 2.269, n_rows)
    model = qbm.RBM(64, **training).fit(rows)
    drawn, real = (
        (2.0 * x - 1)[:, edges].prod(axis=2).sum(axis=1).var() for x in (model.sample(n_rows), rows)
    )
    return "8x8 Ising: specific heat, relative", model, abs(drawn / real - 1)


def coupling(case, n_rows, training):
    rows, edges = ferromagnet(6, 1.6, n_rows)
    model = qbm.BoltzmannMachine(**training).fit(rows)
    learned = model.to_bqm("SPIN").quadratic
    mean = -1.6 * np.mean([learned[i, j] for i, j in edges.tolist()])
    return "6x6 Ising: coupling, relative", model, abs(mean - 1)


CASES = {"wine": wine, "specific heat": specific_heat, "coupling": coupling}


def report(settings, results):
    table = results["measure"]
    problems = list(table.problem.unique())
    figure, (axes,) = plots.figure(
        title="Error of default fits, a dot for each seed", size=(8, 4.5)
    )
    for k, (sampler, rows) in enumerate(table.groupby("sampler", sort=False)):
        heights = rows.problem.map(problems.index) + 0.18 * (k % 3 - 1)
        axes.plot(rows.error.clip(1e-3), heights, "x" if "false" in sampler else "o", label=sampler)
    axes.set_yticks(range(len(problems)), problems)
    axes.set(xscale="log", xlabel="error", ylim=(len(problems) - 0.5, -0.5))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", fontsize="small")
    yield "errors", figure
    columns = {"worst_error": ("error", "max"), "mean_error": ("error", "mean")}
    columns |= {"n_warned": ("warned", "sum"), "most_updates": ("updates", "max")}
    yield "summary", table.groupby(["problem", "sampler"], sort=False).agg(**columns).reset_index()


if __name__ == "__main__":
    Study("modes", Settings, grid, report, PRESETS).main()
