"""Deals Markov chains out to lanes and threads.

Chain c is read c % n_reads of row c // n_reads. A chunk is up to LANES consecutive chains that
share their couplings.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from qbm.ising import Array, Problem
from qbm.kernels.arrays.lanes import LANES, splat, store
from qbm.support.compute import inlined
from qbm.support.threads import Watch, map_threads, thread_count

# Multiply-adds below which waking a thread costs more than it saves.
_WORK_PER_THREAD = 2e7
SECONDS_PER_MULTIPLY_ADD = 2e-11


def sweep_work(problem: Problem) -> int:
    """One chain's sweep, in multiply-adds. Redrawing a spin costs about 25."""
    return 25 * problem.n_spins + 2 * problem.graph.n_edges


@lru_cache(maxsize=16)
def _chunks(n_groups: int, per_group: int) -> Array:
    groups, firsts = np.mgrid[:n_groups, :per_group:LANES].reshape(2, -1)
    counts = np.minimum(LANES, per_group - firsts)
    return np.column_stack([groups, groups * per_group + firsts, counts])


def run_chunks(
    run: Callable[[Array, Array, Watch], None],
    problem: Problem,
    n_reads: int,
    n_sweeps: int,
    rng: np.random.Generator,
    n_threads: int | None,
    n_steps: int | None = None,
) -> None:
    """Call `run(chunks, seeds, watch)` on each thread's share of the chunks.

    `chunks` (k, 3) holds the group, the first chain and the number of chains. `seeds`
    (n_chains, 4) gives every chain its own stream, so the split cannot change the result. `n_steps`
    is how often a chunk looks at the watch, if not once for each of `n_sweeps`.
    """
    n_chains = problem.batch * n_reads
    chunks = _chunks(problem.n_groups, n_chains // problem.n_groups)
    seeds = rng.bit_generator.random_raw((n_chains, 2)).view(np.uint32)
    work = len(chunks) * LANES * n_sweeps * sweep_work(problem)
    available = thread_count(n_threads)
    n_shares = int(max(1, min(available, len(chunks), work // _WORK_PER_THREAD)))
    shares = np.array_split(chunks, n_shares) if n_shares > 1 else [chunks]
    map_threads(
        lambda share, watch: run(share, seeds, watch), shares, available,
        work * SECONDS_PER_MULTIPLY_ADD, "Sweeping", len(chunks) * (n_steps or n_sweeps),
    )  # fmt: skip


@inlined
def gather(source: Array, first: int, count: int, per_row: int, target: Array) -> None:
    """Copy a chunk's rows of `source` (rows, k), each of `per_row` chains, to (k, LANES)."""
    if first // per_row == (first + count - 1) // per_row:
        for i in range(source.shape[1]):
            store(target, i, splat(target.dtype.type(source[first // per_row, i])))
        return
    for lane in range(count):
        row = (first + lane) // per_row
        for i in range(source.shape[1]):
            target[i, lane] = source[row, i]


@inlined
def scatter(source: Array, first: int, count: int, target: Array) -> None:
    """Copy `source` (k, LANES) to a chunk's rows of `target` (n_chains, k)."""
    for lane in range(count):
        for i in range(target.shape[1]):
            target[first + lane, i] = source[i, lane]
