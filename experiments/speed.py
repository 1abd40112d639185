"""Our samplers beside their peers: whole calls, on the same problems, reads and sweeps.

Run it on a quiet machine. It needs OpenJij (the extra `test`), and `standard` needs MNIST and
plants. rbms and dwave-pytorch-plugin take part if they are installed.
"""

import itertools
import os
import platform
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from dataclasses import dataclass
from functools import partial, wraps
from operator import itemgetter
from pathlib import Path
from unittest import mock

import dimod
import numpy as np
from benchmark_helpers import peers, trainers
from dwave.samplers import SimulatedAnnealingSampler
from threadpoolctl import threadpool_limits

import qbm
from qbm import plots
from qbm.study import Study, Trial

OUR_GRID = ("gibbs", 0.02), ("gibbs", 0.06), ("gibbs", 0.15), ("sa", 0.05), ("sa", 0.2), ("sa", 0.4)
OUR_LENGTHS = (25, 50, 75, 100, 150, 200, 300, 400, 600, 800, 1200, 1600, 2400, 3200, 6400)


@dataclass(frozen=True)
class Settings:
    sampler: str = "sa"
    seed: int = 0
    n_repeats: int = 3
    effort: float = 1.0  # the share of each case's sweeps
    cases: tuple[str, ...] = tuple(peers.CASES)
    datasets: tuple[str, ...] = ("digits", "plants", "mnist")
    hidden_sizes: tuple[int, ...] = (16,)
    peer_seconds: float = 3.0  # of training, for each setting; three times that for wide rows
    n_training_seeds: int = 3
    quantum_cells: tuple[int, ...] = (2, 8)
    cold_start: bool = True


PRESETS = {
    "quick": {
        "cases": ("RBM 32x32",),
        "datasets": ("digits",),
        "peer_seconds": 0.3,
        "n_training_seeds": 1,
        "quantum_cells": (1,),
        "cold_start": False,
    },
    "paper": {"n_repeats": 11},
}


def grid(s):
    for case in s.cases:
        is_single = peers.CASES[case][3] == 1
        is_matrix = "RBM" in case and not is_single
        for source in (
            s.sampler,
            *(name for name in peers.PEERS if name in ("neal", "OpenJij") or is_matrix),
        ):
            parallel = source not in ("OpenJij", "BernoulliRBM") and not is_single
            for n_threads in sorted({1, os.cpu_count() if parallel else 1}):
                yield Trial(
                    classical,
                    8,
                    case=case,
                    source=source,
                    n_threads=n_threads,
                    n_repeats=s.n_repeats,
                    effort=s.effort,
                    seed=s.seed,
                )
    for n_cells in s.quantum_cells:
        for source in peers.QUANTUM:
            yield Trial(
                quantum, 8, n_qubits=8 * n_cells, source=source, n_repeats=s.n_repeats, seed=s.seed
            )
    for data, n_hidden, source in itertools.product(
        s.datasets, s.hidden_sizes, trainers.installed()
    ):
        seconds = s.peer_seconds * (3 if qbm.data.load(data).train.shape[1] > 500 else 1)
        own = {"data": data, "n_hidden": n_hidden, "source": source, "allowed": seconds}
        for seed in range(s.seed, s.seed + s.n_training_seeds):
            yield Trial(training, 8 * seconds, **own, seed=seed)
    yield Trial(growth, 3, sampler=s.sampler, seed=s.seed)
    yield Trial(overhead, 15, seed=s.seed)
    yield Trial(machine, 30, cold_start=s.cold_start)


def timed(call, n_repeats):
    times = []
    for _ in range(n_repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return {"seconds": np.median(times), "spread": np.ptp(times) / np.median(times)}


def classical(case, source, n_threads, n_repeats, effort, seed):
    """Accuracy is measured on the case's largest relative that can be enumerated."""
    make, size, solvable_size, n_reads, n_sweeps = peers.CASES[case]
    rng = np.random.default_rng(seed)
    n_sweeps = max(1, round(effort * n_sweeps))
    models, solvable = make(size, rng), make(solvable_size, rng)
    with threadpool_limits(n_threads):
        reads = peers.reader(source, solvable, n_reads, n_sweeps, n_threads)()
        call = peers.reader(source, models, n_reads, n_sweeps, n_threads)
        ours = source not in peers.PEERS
        if ours:
            call()  # compiles
        row = timed(call, n_repeats * (15 if ours else 1))
    updates = n_reads * n_sweeps * sum(model.num_variables for model in models)
    n_products = n_reads * n_sweeps * sum(model.num_interactions for model in models)
    row["ns_per_update"] = 1e9 * row["seconds"] / updates
    row["equivalent_gflops"] = 4e-9 * n_products / row["seconds"]
    return row | peers.moment_error(solvable, reads)


def quantum(n_qubits, source, n_repeats, seed):
    """1,000 readouts at beta 2 and gamma 1, with the fewest sweeps that are accurate."""
    cells = [
        peers.rbm((4, 4), np.random.default_rng([seed, k]), 0.5, "SPIN")[0]
        for k in range(n_qubits // 8)
    ]
    bqm = dimod.quicksum(
        c.relabel_variables({i: 8 * k + i for i in range(8)}, False) for k, c in enumerate(cells)
    )
    for n_sweeps in (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128):
        call = partial(peers.QUANTUM[source], bqm, 1000, n_sweeps)
        row = peers.moment_error(cells, np.split(call(), len(cells), axis=1), beta=2.0, gamma=1.0)
        if row["moment_error"] < 0.04:
            break
    return {"n_sweeps": n_sweeps} | row | timed(call, n_repeats)


def peer_curve(trainer, setting, train, n_hidden, seconds, rng):
    """Models, and the seconds that they took, at times that double up to `seconds`."""
    rows = train.astype(np.float32)
    batches = (rows[rng.integers(len(rows), size=setting[1])] for _ in itertools.count())
    updates, spent = trainer(rows, batches, n_hidden, *setting), 0.0
    for _ in range(3):  # setting up, and compiling, are not counted
        weights = next(updates)
    for limit in seconds * 0.5 ** np.arange(6)[::-1]:
        started = time.process_time()
        while spent + time.process_time() - started < limit:
            weights = next(updates)
        spent += time.process_time() - started
        yield qbm.RBM.from_weights(*weights(), random_state=0), spent


def training(data, n_hidden, source, allowed, seed):
    """The peer's best over its grid, and our shortest fit that matches it, on validation rows."""
    rows, rng = qbm.data.load(data, validation=1 / 6), np.random.default_rng(seed)
    (trainer, settings), validation = trainers.TRAINERS[source], rows.validation[:3000]
    tried = [
        {"log_likelihood": model.score(validation), "seconds": spent, "settings": str(setting)}
        for setting in settings
        for model, spent in peer_curve(trainer, setting, rows.train, n_hidden, allowed, rng)
    ]
    # A peer is not charged for the time that it spends on a plateau.
    best = max(row["log_likelihood"] for row in tried)
    theirs = min((r for r in tried if r["log_likelihood"] > best - 0.05), key=itemgetter("seconds"))
    warnings.filterwarnings("ignore", "The model misses")  # as the shortest fits must
    qbm.RBM(n_hidden, sampler="sa", n_updates=20).fit(rows.train)  # compiles
    ours = quickest_fit(rows.train, validation, n_hidden, theirs["log_likelihood"], seed)
    return theirs | ours | {"times_as_fast": theirs["seconds"] / ours["our_seconds"]}


def quickest_fit(train, validation, n_hidden, goal, seed):
    """Each setting's fits grow until one reaches the goal, or is slower than one that has."""
    best, last = {"our_seconds": np.inf}, dict.fromkeys(OUR_GRID, 0.0)
    for n_updates, (sampler, rate) in itertools.product(OUR_LENGTHS, OUR_GRID):
        if last[sampler, rate] >= best["our_seconds"]:
            continue
        model = qbm.RBM(n_hidden, sampler=f"{sampler}:n_threads=1", n_updates=n_updates)
        fit = partial(model.set_params(learning_rate=rate, random_state=seed).fit, train)
        started = time.process_time()
        fit()
        last[sampler, rate] = time.process_time() - started
        score = model.score(validation)
        if score >= goal:
            seconds = last[sampler, rate] = timed(fit, 3)["seconds"]
            found = {"our_log_likelihood": score, "our_seconds": seconds}
            found["our_settings"] = f"{sampler}, rate {rate}, {n_updates} updates"
            best = min(best, found, key=itemgetter("our_seconds"))
    return best


def growth(sampler, seed):
    """A ring with ten neighbours per spin."""
    rng = np.random.default_rng(seed)
    for name, (n, n_reads, batch) in {
        "start": (1000, 128, 1),
        "10 x spins": (10_000, 128, 1),
        "10 x reads": (1000, 1280, 1),
        "10 x batch": (1000, 128, 10),
    }.items():
        graph = qbm.ising.SparseGraph(n, [(i, (i + k) % n) for i in range(n) for k in range(1, 6)])
        problem = qbm.ising.Problem(
            graph, rng.normal(size=(batch, n)), rng.normal(0, 0.3, (1, 5 * n)), np.zeros(batch)
        )
        chosen = qbm.samplers.resolve(
            f"{sampler.partition(':')[0]}:n_reads={n_reads},n_sweeps=100,n_threads=1"
        )
        row = timed(partial(chosen.draw, problem, rng), 5)
        tracemalloc.start()
        chosen.draw(problem, rng)
        yield {"size": name, "peak_megabytes": tracemalloc.get_traced_memory()[1] / 1e6} | row
        tracemalloc.stop()


def overhead(seed):
    """Our work around a sampler's own call, per update of a 64x16 RBM."""
    problem = (
        qbm.RBM(sampler="sa", n_updates=300, random_state=seed)
        .fit(qbm.data.load("digits").train)
        .machine_.problem
    )
    rng, neal_class = np.random.default_rng(seed), SimulatedAnnealingSampler
    paths = {
        "neal": ("neal:n_threads=1", neal_class),
        "any dimod sampler": (neal_class(), neal_class),
        "hardware": ("virtual-qpu", qbm.samplers.VirtualQPU),
    }
    for path, (given, kind) in paths.items():
        sampler = qbm.samplers.resolve(given)
        real = kind.sample
        inside = []
        state = sampler.calibrate(problem, sampler.prepare(problem, rng), rng)
        limits = sampler.abilities.limits(state)
        clipped = limits.clip(problem) if limits else problem

        @wraps(real)
        def watched(*arguments, real=real, inside=inside, **options):
            started, answer = time.perf_counter(), real(*arguments, **options)
            inside.append(time.perf_counter() - started)
            return answer

        with mock.patch.object(kind, "sample", watched):
            started = time.perf_counter()
            for _ in range(100):
                sampler.read(clipped, state, rng)
            total = time.perf_counter() - started
        yield {"path": path, "sampler_ms": 10 * sum(inside), "our_ms": 10 * (total - sum(inside))}


def machine(cold_start):
    square, info = np.ones((1500, 1500), np.float32), Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next(
        (line.split(": ")[1] for line in lines if "model name" in line), platform.processor()
    )
    row = {
        "processor": name,
        "avx512": any("avx512f" in line for line in lines),
        "cores": os.cpu_count(),
    }
    row["matrix_gflops"] = 2e-9 * 1500**3 / timed(lambda: square @ square, 7)["seconds"]
    fit = "import qbm; qbm.RBM(sampler='sa', n_updates=2).fit(qbm.data.load('digits').train)"
    commands = {"import": ["-c", "import qbm"], "help": ["-m", "qbm", "--help"]}
    commands |= {"first_fit": ["-c", fit], "later_fit": ["-c", fit]} if cold_start else {}
    with tempfile.TemporaryDirectory() as cache:
        for key, arguments in commands.items():
            started = time.perf_counter()
            subprocess.run(
                [sys.executable, *arguments],
                env=os.environ | {"NUMBA_CACHE_DIR": cache},
                check=True,
                capture_output=True,
            )
            row[f"{key}_seconds"] = time.perf_counter() - started
    return row


def report(settings, results):
    table = results["classical"]
    one_thread = table[table.n_threads == 1].set_index(["case", "source"]).seconds
    table["times_neal"] = table.case.map(one_thread.xs("neal", level="source")) / table.seconds
    table["share_of_matrix_rate"] = (
        table.equivalent_gflops / table.n_threads / results["machine"].matrix_gflops[0]
    )
    shown = [
        "case",
        "source",
        "n_threads",
        "seconds",
        "spread",
        "ns_per_update",
        "times_neal",
        "share_of_matrix_rate",
    ]
    yield "sampling", table[[*shown, "moment_error", "sampling_noise"]]
    for name in [name for name in results.names if name != "classical"]:
        yield f"{name}-table", results[name]
    if "training" in results.names:
        ratios = results["training"].groupby(["data", "n_hidden", "source"], sort=False)
        yield "training-ratios", ratios.times_as_fast.agg(["median", "min", "max"]).reset_index()
    n = len(settings.cases)
    figure, axes = plots.figure(-(-n // 3), min(n, 3), "One thread, whole calls", (3.6, 2.4))
    for panel, (case, rows) in zip(
        axes, table[table.n_threads == 1].groupby("case", sort=False), strict=False
    ):
        panel.bar_label(panel.barh(rows.source, rows.ns_per_update), fmt="%.3g", padding=2)
        panel.set(
            title=case,
            xscale="log",
            xlabel="ns per spin update",
            xlim=(0.1, 3000),
            ylim=(len(rows) - 0.5, -0.5),
        )
    yield "speed", figure


if __name__ == "__main__":
    Study("speed", Settings, grid, report, PRESETS, alone=True).main()
