"""D-Wave's simulated annealer, set to draw Boltzmann samples and not to optimise."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from dwave.samplers import SimulatedAnnealingSampler  # the class that `neal` exports

from qbm.ising import Array, Problem
from qbm.ising.bqm import read_spins, to_bqm
from qbm.kernels.sweeps.chunks import sweep_work
from qbm.samplers.abilities import Abilities
from qbm.samplers.annealing import Annealer
from qbm.support.threads import Watch, map_threads, must_stop, thread_count

# A call costs neal about as much as 20,000 spin updates, so smaller calls are not worth a thread.
_UPDATES_PER_CALL = 120_000
_SWEEPS_PER_CALL = 400  # each call also pays for every variable, as much as for tens of sweeps
_MAX_CALLS = 16


def ocean_seed(rng: np.random.Generator) -> int:
    """Ocean takes seeds below 2^31, and its path-integral sampler treats 0 as no seed."""
    return int(rng.integers(1, 2**31))


def neal_settings(betas: Array) -> dict[str, Any]:
    # Sequential Metropolis flips every spin at each sweep when the weights are near zero.
    return {
        "beta_schedule_type": "custom",
        "beta_schedule": betas,
        "proposal_acceptance_criteria": "Gibbs",
    }


@dataclass(frozen=True, kw_only=True)
class Neal(Annealer):
    """`neal`: D-Wave's simulated annealer, with a schedule that ends at the problem's temperature.

    In training its anneals propose states to a `Population` of `n_reads` chains, which it also
    sweeps, unless `population` is false.

    Examples
    --------
    >>> problem = qbm.core.Machine.random((4, 3)).problem
    >>> qbm.samplers.Neal(n_reads=5).draw(problem, np.random.default_rng(0)).spins.shape
    (1, 5, 7)
    """

    name = "neal"
    n_reads: int = 64

    @cached_property
    def abilities(self) -> Abilities:
        return replace(super().abilities, slow=True)

    def _run(
        self, problem: Problem, schedule: Array, n_reads: int, rng: np.random.Generator,
        initial: Array | None,
    ) -> Array:  # fmt: skip
        bqm, labels = to_bqm(problem), range(problem.batch * problem.n_spins)
        settings = neal_settings(problem.beta * schedule)
        # The split follows the work alone, so that a seed gives the same reads on any machine.
        n_sweeps = n_reads * len(schedule)
        n_calls = min(n_sweeps * len(labels) // _UPDATES_PER_CALL, n_sweeps // _SWEEPS_PER_CALL)
        n_calls = 2 ** int(np.log2(np.clip(n_calls, 1, min(_MAX_CALLS, n_reads))))
        shares = np.array_split(np.arange(n_reads), n_calls)
        # neal's generator starts unmixed, which biases the first read of a short chain.
        n_spare = int(len(schedule) < 10)
        if initial is None:
            starts = 2 * rng.integers(2, size=(n_reads, len(labels)), dtype=np.int8) - 1
        else:
            starts = np.asarray(initial, np.int8).swapaxes(0, 1).reshape(n_reads, len(labels))

        def call(job: tuple[Array, int], watch: Watch) -> Array:
            reads, seed = job
            states = starts[np.concatenate([reads[:n_spare], reads])]
            answer = SimulatedAnnealingSampler().sample(
                bqm, initial_states=(states, labels), seed=seed, **settings,
                interrupt_function=partial(must_stop.py_func, watch) if is_long else None,
            )  # fmt: skip
            return read_spins(answer, labels)[0][n_spare:]

        jobs = [(reads, ocean_seed(rng)) for reads in shares]
        is_long = (seconds := n_sweeps * problem.batch * sweep_work(problem) * 5e-10) > 1
        n_threads, n_steps = thread_count(self.n_threads), n_reads if is_long else None
        spins = np.concatenate(map_threads(call, jobs, n_threads, seconds, "neal", n_steps))
        return spins.reshape(n_reads, problem.batch, problem.n_spins).swapaxes(0, 1)
