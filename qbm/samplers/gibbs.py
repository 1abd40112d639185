"""Block Gibbs sampling: persistent chains, and contrastive divergence."""

from dataclasses import dataclass

import numpy as np

from qbm.ising import Array, Problem, Samples
from qbm.ising.ensemble import draw_spins
from qbm.ising.graph import precision
from qbm.kernels.sweeps.anneal import anneal
from qbm.samplers.abilities import Abilities
from qbm.samplers.base import State, SweepingSampler, check_starts
from qbm.samplers.schedule import ramp
from qbm.support.errors import check_count, check_flag


@dataclass(frozen=True, kw_only=True)
class Gibbs(SweepingSampler):
    """`gibbs`: chains that persist from call to call, as in persistent contrastive divergence.

    Parameters
    ----------
    burn_in
        The sweeps for which new chains are first annealed.

    References
    ----------
    Tieleman, Training restricted Boltzmann machines using approximations to the likelihood
    gradient, 2008.

    Examples
    --------
    >>> problem = qbm.core.Machine.random((4, 3)).problem
    >>> qbm.samplers.Gibbs(n_reads=5).draw(problem, np.random.default_rng(0)).spins.shape
    (1, 5, 7)
    """

    name = "gibbs"
    abilities = Abilities(starts=True, persistent=True, proposes=False)
    n_reads: int = 128
    n_sweeps: int = 5
    burn_in: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("burn_in", self.burn_in, low=0)

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        check_starts(self, problem, initial)
        chains = state.get("chains") if initial is None else initial
        schedule = np.ones(self.n_sweeps)
        if chains is None:
            schedule = np.concatenate([ramp(problem, self.burn_in), schedule])
        chains, _ = anneal(problem, schedule, self.n_reads, rng, chains, n_threads=self.n_threads)
        return Samples.once_each(problem, chains), {"chains": chains}


@dataclass(frozen=True, kw_only=True)
class ContrastiveDivergence(SweepingSampler):
    """`cd`: chains of `n_sweeps` sweeps from the data. It does not claim to reach equilibrium.

    In training there is one chain per row of the batch, whatever `n_reads` is, and `initial` may
    hold grey values.

    Parameters
    ----------
    probabilities
        Whether the reconstruction of the visible units is their conditional mean and not a draw, as
        in many older codes.

    References
    ----------
    Hinton, Training products of experts by minimizing contrastive divergence, 2002.

    Examples
    --------
    >>> model = qbm.RBM(sampler=qbm.samplers.ContrastiveDivergence(n_sweeps=10))
    """

    name = "cd"
    abilities = Abilities(starts=True, needs_data=True, equilibrium=False, proposes=False)
    n_sweeps: int = 1
    probabilities: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("probabilities", self.probabilities)

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        spins, n_left = initial, self.n_sweeps
        # The kernel holds only +-1.
        while spins is not None and n_left and (self.probabilities or (np.abs(spins) < 1).any()):
            spins, n_left = self._sweep_grey(problem, spins, rng), n_left - 1
        if spins is None or n_left:
            n_reads = self.n_reads if spins is None else spins.shape[1]
            spins, _ = anneal(
                problem, np.ones(n_left), n_reads, rng, spins, n_threads=self.n_threads
            )
        return Samples.once_each(problem, spins), state

    def _sweep_grey(self, problem: Problem, start: Array, rng: np.random.Generator) -> Array:
        spins = start.astype(precision(start))
        for k, colour in enumerate(problem.graph.colours):
            means = np.tanh(-problem.beta * problem.local_fields(spins, colour))
            spins[..., colour] = means if k and self.probabilities else draw_spins(means, rng)
        return spins
