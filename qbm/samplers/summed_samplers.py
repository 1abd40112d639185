"""Any sampler, for a machine with categorical or Gaussian units. Reads hold the kept spins."""

from dataclasses import dataclass, replace

import numpy as np

from qbm.ising import Array, Problem, Samples
from qbm.ising.ensemble import draw_spins
from qbm.ising.summed import Summed, as_ising
from qbm.samplers.abilities import Abilities
from qbm.samplers.base import Sampler, State
from qbm.samplers.summed_marginal import SummedMarginal


@dataclass(frozen=True, kw_only=True)
class BlockGibbs(Sampler):
    """Our own sweeps, which draw a categorical unit's level in one move.

    Chains persist between calls or, with `from_data`, start at the data. `label` names it.
    """

    name = "block-gibbs"
    label: str = "qbm's kernels"
    n_sweeps: int = 5
    burn_in: int = 30
    from_data: bool = False

    def __str__(self) -> str:
        return self.label

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            starts=True, needs_data=self.from_data, equilibrium=not self.from_data,
            persistent=not self.from_data, proposes=False,
        )  # fmt: skip

    def sweep(
        self, problem: Problem, starts: Array, n_sweeps: int, rng: np.random.Generator
    ) -> Samples:
        assert isinstance(problem, Summed)
        chains = SummedMarginal(problem).gibbs(starts[0], n_sweeps, rng)
        return Samples.once_each(problem, chains[None, :, 0])

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        assert isinstance(problem, Summed)
        chains = state.get("chains") if initial is None else initial
        if chains is None:
            hot = draw_spins(np.zeros((self.n_reads, 1, problem.n_spins)), rng)
            levels = np.linspace(0, 1, self.burn_in + 1) ** 2
            chains = SummedMarginal(problem).swept(hot, levels, rng, 1)[0][None, :, 0]
        reads = self.sweep(problem, chains[:, :, None], self.n_sweeps, rng)
        return reads, {} if self.from_data else {"chains": reads.spins}


@dataclass(frozen=True, kw_only=True)
class ThroughIsing(Sampler):
    """Gives `inner` the Ising form of a problem, in which Gaussian units are summed out.

    Reads that `propose` need only be near the mark. Their categorical units get no penalty, which
    would freeze an anneal, and a device gets a copy that is weak enough for it.
    """

    name = "through-ising"
    inner: Sampler
    propose: bool
    label: str

    def __str__(self) -> str:
        return self.label

    @property
    def abilities(self) -> Abilities:
        inner = self.inner.abilities
        return Abilities(
            equilibrium=inner.equilibrium, persistent=inner.persistent, cost=inner.cost
        )

    def _ising(self, problem: Problem) -> Problem:
        assert isinstance(problem, Summed)
        return as_ising(problem, 0.0 if self.propose else None)[0]

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        return self.inner.with_reads(self.n_reads).prepare(self._ising(problem), rng)

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        inner, ising = self.inner.with_reads(self.n_reads), self._ising(problem)
        state = inner.calibrate(ising, state, rng)
        if self.propose and (limits := inner.abilities.limits(state)):
            ising = limits.weakened(ising)
        reads, state = inner.read(ising, state, rng)
        spins = reads.spins[..., : problem.n_spins]
        return replace(Samples(problem, spins, reads.counts), log_weights=reads.log_weights), state
