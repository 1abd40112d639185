"""The time and memory of reading CSV files, beside pandas. Run it on a quiet machine."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

from qbm import plots
from qbm.study import Study, Trial

# Columns, bytes per cell, and the cells of a given shape.
CASES = {
    "floats": (20, 19.6, lambda rng, shape: rng.normal(size=shape)),
    "rounded floats": (50, 6.4, lambda rng, shape: rng.normal(size=shape).round(3)),
    "bits": (784, 2, lambda rng, shape: rng.integers(2, size=shape, dtype=np.int8)),
}
MEASURE = """
import sys, time, pandas, qbm.data
from qbm.support.memory import peak_bytes
read = {"qbm": qbm.data.read_file, "pandas": pandas.read_csv}[sys.argv[1]]
read(sys.argv[2])
before, started = peak_bytes(), time.process_time()
read(sys.argv[3])
print(time.process_time() - started, peak_bytes() - before)
"""


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    megabytes: tuple[float, ...] = (10.0, 100.0)
    n_repeats: int = 5


def read(case, megabytes, n_repeats, seed):
    """Each reading has a process of its own, which has read a small file first."""
    n_columns, cell_bytes, make = CASES[case]
    shape = round(1e6 * megabytes / cell_bytes / n_columns), n_columns
    table = pd.DataFrame(make(np.random.default_rng(seed), shape)).add_prefix("x")
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.csv"), Path(folder, "large.csv")
        table[:3].to_csv(small, index=False)
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table), large)
        for reader in ("pandas", "qbm") * n_repeats:
            command = [sys.executable, "-c", MEASURE, reader, small, large]
            seconds, added_bytes = map(float, subprocess.check_output(command).split())
            yield {"reader": reader, "seconds": seconds, "memory_megabytes": added_bytes / 1e6}


def grid(s):
    for case in CASES:
        for size in s.megabytes:
            cost = s.n_repeats * (4 + size / 20)
            yield Trial(read, cost, case=case, megabytes=size, n_repeats=s.n_repeats, seed=s.seed)


def report(settings, results):
    medians = results["read"].pivot_table(
        ["seconds", "memory_megabytes"], ["case", "megabytes"], "reader", "median"
    )
    ratios = medians.xs("qbm", axis=1, level=1) / medians.xs("pandas", axis=1, level=1)
    figure, (axes,) = plots.figure()
    ratios.plot.barh(ax=axes, xlabel="qbm over pandas")
    yield "ratios", figure
    medians.columns = [" ".join(names[::-1]) for names in medians.columns]
    yield "medians", medians.join(ratios.add_prefix("ratio of ")).reset_index()


if __name__ == "__main__":
    quick = {"megabytes": (1.0,), "n_repeats": 1}
    Study("reading", Settings, grid, report, {"quick": quick}, alone=True).main()
