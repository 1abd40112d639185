"""The time and memory of everything that users call, at two sizes, beside peers and NumPy.

Run it on a quiet machine, with NUMBA_NUM_THREADS=1. It needs the extra `dwave`.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from benchmark_helpers import workloads

import qbm
from qbm import plots
from qbm.study import Study, Trial

COMMAND = """
import atexit, os, runpy, sys
from qbm.support.memory import peak_bytes
atexit.register(lambda: print(sum(os.times()[:4]), peak_bytes(), file=sys.stderr))
runpy.run_module("qbm", run_name="__main__")
"""


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    only: tuple[str, ...] = ("",)  # the workloads whose names hold any of these
    factors: tuple[int, ...] = (1, 10)


PRESETS = {"quick": {"only": ("RBM.transform", "one read", "qbm evaluate", "wrong")}}


def run_command(words, status=0):
    before = sum(os.times()[2:4])
    done = subprocess.run([sys.executable, "-c", COMMAND, *words], capture_output=True, text=True)
    if done.returncode != status:
        raise RuntimeError(done.stderr)
    own_seconds, peak = map(float, done.stderr.split()[-2:])
    seconds = sum(os.times()[2:4]) - before  # with the exit, but on Windows always 0
    return seconds or own_seconds, peak / 1e6


def measured(call):
    """CPU seconds, and peak megabytes: those that a call allocates, or all of a command's."""
    if isinstance(call, list):
        return run_command(call)
    tracemalloc.start()
    call()
    peak, times = tracemalloc.get_traced_memory()[1], []
    tracemalloc.stop()
    while sum(times) < 0.3:
        started = time.process_time()
        call()
        times.append(time.process_time() - started)
    return np.median(times), peak / 1e6


def work(name, factors, seed):
    prepare, size, unit, reference = workloads.WORKLOADS[name]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for factor in factors:
            with warnings.catch_warnings(action="ignore"):  # such short fits do not converge
                calls = prepare(size * factor, np.random.default_rng(seed))
                ours, theirs = calls if reference else (calls, None)
                if factor == factors[0]:  # compiles
                    run_command(ours) if isinstance(ours, list) else ours()
                row = {"size": f"{size * factor:,} {unit}"}
                row["seconds"], row["megabytes"] = measured(ours)
                if theirs:
                    row["reference"] = reference
                    row["its_seconds"], row["its_megabytes"] = measured(theirs)
            yield row


def mistakes():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("ragged.csv").write_text("a,b\n1,2\n3,4,5\n")
        for words in workloads.MISTAKES:
            yield {"command": f"qbm {words}", "seconds": run_command(words.split(), status=2)[0]}


def grid(s):
    names = [*workloads.WORKLOADS, "wrong arguments"]
    if not (chosen := [name for name in names if any(part in name for part in s.only)]):
        raise qbm.InputError(f"--only matches none of: {'; '.join(names)}.")
    for name in chosen:
        own = {"name": name, "factors": s.factors, "seed": s.seed}
        yield Trial(mistakes, 5) if name == names[-1] else Trial(work, 8, **own)


def report(settings, results):
    if "mistakes" in results.names:
        yield "refusals", results["mistakes"]
    if "work" not in results.names:
        return
    table = results["work"].drop(columns=["factors", "seed"])
    table["growth"] = table.seconds / table.groupby("name").seconds.shift()
    if "reference" in table:
        table["times_as_fast"] = table.its_seconds / table.seconds
    yield "times", table
    ends = table.groupby("name", sort=False).seconds.agg(["first", "last"])[::-1]
    figure, (axes,) = plots.figure(size=(7.5, 1.2 + 0.22 * len(ends)))
    axes.hlines(ends.index, ends["first"], ends["last"], color="lightgrey")
    axes.plot(ends["first"], ends.index, "o", label="a usual size")
    axes.plot(ends["last"], ends.index, "s", label=f"{settings.factors[-1]} times that")
    axes.set(xscale="log", xlabel="CPU seconds", ymargin=0.8 / len(ends))
    figure.legend(loc="outside upper right", ncols=2)
    yield "breadth", figure


if __name__ == "__main__":
    Study("breadth", Settings, grid, report, PRESETS, alone=True).main()
