"""The Boltzmann distribution itself, by enumeration or diagonalisation."""

from dataclasses import dataclass, replace

import numpy as np

from qbm.ising import Array, Samples
from qbm.montecarlo import Target
from qbm.samplers.abilities import Abilities
from qbm.samplers.base import State, TargetSampler


@dataclass(frozen=True, kw_only=True)
class Exact(TargetSampler):
    """`exact`: independent draws, and moments without sampling error.

    It lists the states of up to 24 spins, beside any uncoupled set, or diagonalises up to 12
    qubits.

    Examples
    --------
    >>> problem = qbm.core.Machine.random((4, 3)).problem
    >>> qbm.samplers.Exact(n_reads=5).draw(problem, np.random.default_rng(0)).spins.shape
    (1, 5, 7)
    """

    name = "exact"
    abilities = Abilities(transverse_field=True, exact=True, proposes=False)

    def prepare_for(self, target: Target, rng: np.random.Generator) -> State:
        target.check_exact()
        return super().prepare_for(target, rng)

    def read_from(
        self, target: Target, state: State, rng: np.random.Generator, near: Array | None = None
    ) -> tuple[Samples, State]:
        solution = target.exact()
        reads = Samples.once_each(target.problem, solution.draw(self.n_reads, rng))
        return replace(reads, for_moments=solution), state
