"""Sweeps of the kept spins alone, with the others summed out at every flip.

A wide layer pins a narrow one: drawn given the wide layer, a narrow unit almost never changes,
even where its two values are about equally likely. These sweeps see the true odds.
"""

import math

import numpy as np

from qbm.ising import Array
from qbm.samplers.kernels.free_spins import log_cosh_sum
from qbm.samplers.kernels.lanes import LANES, fma, load, store
from qbm.support.compute import kernel, map_threads, thread_count

_CHUNK = 32  # chains that share a random stream, whatever the number of threads


def collapsed_sweeps(
    spins: Array, fields: Array, own_fields: Array, across: Array, among: Array, beta: float,
    levels: Array, rng: np.random.Generator, n_threads: int | None,
) -> tuple[Array, Array]:  # fmt: skip
    """One heat-bath sweep of p*^l at each level l.

    Parameters
    ----------
    spins, own_fields : (n_chains, n_kept)
    fields : (n_chains, n_summed), those on the summed spins in these states
    across, among : (n_kept, n_summed) and (n_kept, n_kept) couplings; `among` may be empty

    Returns
    -------
    The spins, and sum_k (l_k - l_(k-1)) (ln p* - ln p* at the start) for each chain.
    """
    padding = (0, 0), (0, -fields.shape[1] % LANES)
    fields, across = (np.ascontiguousarray(np.pad(part, padding)) for part in (fields, across))
    spins, own_fields = (np.array(part, np.float32, order="C") for part in (spins, own_fields))
    gained, chunks = np.zeros(len(spins)), range(0, len(spins), _CHUNK)

    def run(job: tuple[int, np.random.Generator]) -> None:
        part = slice(job[0], job[0] + _CHUNK)
        _sweep(
            spins[part],
            fields[part],
            own_fields[part],
            across,
            among,
            beta,
            levels,
            job[1],
            gained[part],
        )

    map_threads(run, zip(chunks, rng.spawn(len(chunks)), strict=True), thread_count(n_threads))
    return spins.astype(np.int8), gained


@kernel
def _sweep(
    all_spins: Array, all_fields: Array, own_fields: Array, across: Array, among: Array,
    beta: float, levels: Array, rng: np.random.Generator, gained: Array,
) -> None:  # fmt: skip
    tried, lanes = np.empty(across.shape[1], np.float32), np.empty(LANES, np.float32)
    for chain in range(len(all_spins)):
        spins, fields, rise = all_spins[chain], all_fields[chain], 0.0
        log_sum = log_cosh_sum(fields, beta, lanes)
        for k in range(len(levels)):
            gained[chain] += (levels[k] - levels[max(k - 1, 0)]) * rise
            for i in range(len(spins)):
                change, own = np.float32(-2) * spins[i], own_fields[chain, i]
                for block in range(len(tried) // LANES):
                    store(tried, block, fma(load(across[i], block), change, load(fields, block)))
                for j in range(len(among)):
                    own += among[i, j] * spins[j]
                tried_sum = log_cosh_sum(tried, beta, lanes)
                log_ratio = tried_sum - log_sum - beta * change * own
                if rng.random() * (1 + math.exp(-levels[k] * log_ratio)) < 1:
                    spins[i], log_sum, rise = -spins[i], tried_sum, rise + log_ratio
                    fields, tried = tried, fields
