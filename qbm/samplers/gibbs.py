"""Block Gibbs sampling: persistent chains, and contrastive divergence."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qbm.ising import Array, Samples
from qbm.montecarlo.target import Sweeper, Target
from qbm.samplers.abilities import Abilities
from qbm.samplers.base import State, SweepingSampler, TargetSampler
from qbm.support.errors import check_count, check_flag


@dataclass(frozen=True, kw_only=True)
class Gibbs(SweepingSampler, TargetSampler):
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
    n_reads: int = 128
    n_sweeps: int = 5
    burn_in: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("burn_in", self.burn_in, low=0)

    @cached_property
    def abilities(self) -> Abilities:
        kernels = Sweeper(n_threads=self.n_threads) if type(self) is Gibbs else None
        return Abilities(starts=True, persistent=True, proposes=False, kernels=kernels)

    def read_from(
        self, target: Target, state: State, rng: np.random.Generator, near: Array | None = None
    ) -> tuple[Samples, State]:
        starts = state.get("chains") if near is None else near
        chains = target.gibbs(
            starts, self.n_reads, self.burn_in, self.n_sweeps, rng, self.n_threads
        )
        return target.adopted(Samples.once_each(target.problem, chains)), {"chains": chains}


@dataclass(frozen=True, kw_only=True)
class ContrastiveDivergence(SweepingSampler, TargetSampler):
    """`cd`: chains of `n_sweeps` sweeps from the data. It does not claim to reach equilibrium.

    In training there is one chain per row of the batch, whatever `n_reads` is, and `initial` may
    hold the means of spins.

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

    def read_from(
        self, target: Target, state: State, rng: np.random.Generator, near: Array | None = None
    ) -> tuple[Samples, State]:
        spins, n_left = near, self.n_sweeps
        # The kernels hold only +-1.
        while spins is not None and n_left and (self.probabilities or (np.abs(spins) < 1).any()):
            spins = target.reconstructed(spins, self.probabilities, rng)
            n_left -= 1
        if spins is None or n_left:
            n_chains = self.n_reads if spins is None else spins.shape[1]
            spins = target.gibbs(spins, n_chains, 0, n_left, rng, self.n_threads)
        return target.adopted(Samples.once_each(target.problem, spins)), state
