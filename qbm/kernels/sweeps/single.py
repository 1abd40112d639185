"""`anneal` for so few chains that most lanes would be idle.

A chain keeps every spin's local field, and mends the neighbours' at each flip. The lanes draw a
whole sweep's thresholds at once: a spin is up if its log odds lie below its threshold.
"""

from functools import lru_cache

import numpy as np

from qbm.ising import Array, Graph, Problem, SparseGraph
from qbm.kernels.arrays.lanes import LANES
from qbm.kernels.arrays.numerics import LOG2_E, draw_thresholds, load_generator
from qbm.kernels.sweeps.chunks import sweep_work
from qbm.support.compute import kernel
from qbm.support.threads import Watch, map_threads, must_stop, thread_count

_MOST_CHAINS = 2
_FEWEST_SWEEPS = 50  # which pay for the lists of neighbours


def suits(problem: Problem, n_reads: int, n_sweeps: int) -> bool:
    return problem.batch * n_reads <= _MOST_CHAINS and n_sweeps >= _FEWEST_SWEEPS


@lru_cache(maxsize=2)
def _lists(graph: Graph) -> tuple[Array, Array, Array, Array, Array]:
    """The order of a sweep; `adjacency`; and whether a spin's neighbours are consecutive."""
    sparse = graph if isinstance(graph, SparseGraph) else SparseGraph(graph.n_spins, graph.edges)
    starts, neighbours, edges = sparse.adjacency
    n_gaps = np.cumsum(np.diff(neighbours, prepend=0, append=0) != 1)
    is_run = n_gaps[starts[:-1]] == n_gaps[starts[1:] - 1]
    indices = np.concatenate(graph.colours), starts, neighbours
    order, starts, neighbours = (part.astype(np.uint32) for part in indices)
    return order, starts, neighbours, edges, is_run


def anneal_each(
    problem: Problem, fractions: Array, fields: Array, bases: Array, spins: Array,
    rng: np.random.Generator, n_threads: int | None,
) -> Array:  # fmt: skip
    """Sweep `spins` (n_chains, n_spins) in place. There is no base, and so no work."""
    order, starts, neighbours, edges, is_run = _lists(problem.graph)
    local = problem.local_fields(spins.reshape(problem.batch, -1, problem.n_spins))
    local = np.array(local.reshape(spins.shape), float, order="C")
    seeds = rng.bit_generator.random_raw((len(spins), 2 * LANES)).view(np.uint32)
    scales = 2 * LOG2_E * problem.beta * fractions.astype(float)

    def run(k: int, watch: Watch) -> None:
        couplings = problem.couplings[k * problem.n_groups // len(spins)].take(edges).astype(float)
        lists = order, starts, neighbours, couplings, is_run
        _anneal(*lists, scales, seeds[k], spins[k], local[k], watch)

    n_steps = len(spins) * len(fractions)
    seconds = n_steps * sweep_work(problem) * 2e-10
    map_threads(run, range(len(spins)), thread_count(n_threads), seconds, "Sweeping", n_steps)
    return np.zeros(len(spins))


@kernel
def _anneal(
    order: Array, starts: Array, neighbours: Array, couplings: Array, is_run: Array, scales: Array,
    seeds: Array, spins: Array, local: Array, watch: Watch,
) -> None:  # fmt: skip
    generator, n_vectors = load_generator(seeds), -(-len(spins) // LANES)
    thresholds = np.empty(n_vectors * LANES, np.float32)
    for scale in scales:
        if must_stop(watch):
            return
        generator = draw_thresholds(thresholds, generator)
        for k in range(len(order)):
            i = order[k]
            spin = 1 if scale * local[i] < thresholds[k] else -1
            if spin == spins[i]:
                continue
            change, first, end = float(spin - spins[i]), starts[i], starts[i + 1]
            spins[i] = spin
            if is_run[i] and end - first >= 8:
                beside, own = local[neighbours[first] :], couplings[first:end]
                for j in range(len(own)):
                    beside[j] += change * own[j]
            else:
                for entry in range(first, end):
                    local[neighbours[entry]] += change * couplings[entry]
