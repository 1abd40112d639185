"""Sweeps of the retained spins alone, with the others summed out at every flip.

A wide layer pins a narrow one: drawn given the wide layer, a narrow unit almost never changes,
even where its two values are about equally likely. These sweeps see the true odds.
"""

import numpy as np

from qbm.ising import Array
from qbm.kernels.arrays.lanes import LANES, aligned, fma, lane_sum, load, splat, store, vectors
from qbm.kernels.arrays.numerics import LOG2_E, draw_thresholds, load_generator, log2
from qbm.kernels.sweeps.free_spins import BLOCKS_PER_LOG, log_cosh_sum
from qbm.support.compute import inlined, kernel
from qbm.support.threads import Watch, map_threads, must_stop, thread_count

_CHUNK = 32  # chains that share a random stream, whatever the number of threads


def collapsed_sweeps(
    spins: Array, fields: Array, own_fields: Array, across: Array, among: Array, beta: float,
    fractions: Array, rng: np.random.Generator, n_threads: int | None,
) -> tuple[Array, Array]:  # fmt: skip
    """One heat-bath sweep of p*^l at each fraction l.

    Parameters
    ----------
    spins, own_fields : (n_chains, n_retained)
    fields : (n_chains, n_marginalised), those on the marginalised spins in these states
    across : (n_retained, n_marginalised), the couplings between the two sets
    among : (n_retained, n_retained), those within the first; it may be empty

    Returns
    -------
    The spins, and sum_k (l_k - l_(k-1)) (ln p* - ln p* at the start) for each chain.
    """
    padding = (0, 0), (0, -fields.shape[1] % LANES)
    fields, across = (np.ascontiguousarray(np.pad(part, padding)) for part in (fields, across))
    spins, own_fields = (np.array(part, np.float32, order="C") for part in (spins, own_fields))
    pulls = aligned(across.size // LANES, zeros=False).reshape(across.shape)
    pulls[:], sizes = np.tanh(2 * beta * across), np.abs(2 * beta * across)
    stretches = (sizes + np.log((1 + np.exp(-2 * sizes)) / 2)).sum(axis=1, dtype=float)  # ln cosh
    gained, chunks = np.zeros(len(spins)), range(0, len(spins), _CHUNK)

    def run(job: tuple[int, Array], watch: Watch) -> None:
        part = slice(job[0], job[0] + _CHUNK)
        states = spins[part], fields[part], own_fields[part]
        _sweep(
            *states, across, pulls, stretches, among, beta, fractions, job[1], gained[part], watch
        )

    seeds = rng.bit_generator.random_raw((len(chunks), 2 * LANES)).view(np.uint32)
    jobs, n_steps = zip(chunks, seeds, strict=True), len(spins) * len(fractions)
    seconds = n_steps * len(across) * (3e-8 + 2e-10 * across.shape[1])
    map_threads(run, jobs, thread_count(n_threads), seconds, "Sweeping", n_steps)
    return spins.astype(np.int8), gained


@inlined
def _most_rise(slopes: Array, pulls: Array, sign: np.float32) -> float:
    """A close upper bound on sum_j ln(1 + sign x slope_j x pull_j), whatever rounding has done."""
    n_blocks, total = len(slopes) // LANES, 0.0
    for first in range(0, n_blocks, BLOCKS_PER_LOG):
        product = splat(np.float32(1))
        for block in range(first, min(first + BLOCKS_PER_LOG, n_blocks)):
            product = product * fma(load(slopes, block) * sign, load(pulls, block), 1 + 1e-5)
        total += lane_sum(log2(product + 1e-27))
    return total / LOG2_E


@kernel
def _sweep(
    all_spins: Array, all_fields: Array, own_fields: Array, across: Array, pulls: Array,
    stretches: Array, among: Array, beta: float, fractions: Array, seeds: Array,
    gained: Array, watch: Watch,
) -> None:  # fmt: skip
    """cosh(f + c) = cosh f cosh c (1 + tanh f tanh c) refuses most flips with no exponential."""
    scratch = vectors(3 * across.shape[1] // LANES, np.float32).reshape(3, across.shape[1])
    thresholds = vectors(-(-len(across) // LANES), np.float32).ravel()
    generator = load_generator(seeds)
    tried, slopes, tried_slopes = scratch[0], scratch[1], scratch[2]
    for chain in range(len(all_spins)):
        spins, fields, rise = all_spins[chain], all_fields[chain], 0.0
        log_sum = log_cosh_sum(fields, beta, slopes)
        for k in range(len(fractions)):
            if must_stop(watch):
                return
            gained[chain] += (fractions[k] - fractions[max(k - 1, 0)]) * rise
            generator = draw_thresholds(thresholds, generator)
            for i in range(len(spins)):
                change, own = np.float32(-2) * spins[i], own_fields[chain, i]
                for j in range(len(among)):
                    own += among[i, j] * spins[j]
                needed = thresholds[i] / LOG2_E
                most = stretches[i] + _most_rise(slopes, pulls[i], -spins[i]) - beta * change * own
                if fractions[k] * most < needed:
                    continue
                for block in range(len(tried) // LANES):
                    store(tried, block, fma(load(across[i], block), change, load(fields, block)))
                tried_sum = log_cosh_sum(tried, beta, tried_slopes)
                log_ratio = tried_sum - log_sum - beta * change * own
                if fractions[k] * log_ratio > needed:
                    spins[i], log_sum, rise = -spins[i], tried_sum, rise + log_ratio
                    for block in range(len(tried) // LANES):
                        store(fields, block, load(tried, block))
                        store(slopes, block, load(tried_slopes, block))
