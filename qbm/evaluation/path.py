"""The way from independent spins to a problem, and the moves that chains make along it.

At the level l, the energy is E0 + l (E - E0), for the uncoupled base E0 = sum_i base_i s_i. The
transverse field stays as it is. States are (batch, n_chains, n_slices, n_spins).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from qbm.evaluation.costs import COST_OF_OTHERS, sweep_cost
from qbm.ising import Array, Problem
from qbm.ising.ensemble import draw_spins
from qbm.ising.summed import Summed
from qbm.kernels.sweeps import free_spins, tables
from qbm.kernels.sweeps.anneal import anneal
from qbm.kernels.sweeps.world_lines import anneal_world_lines
from qbm.models.machine import Machine
from qbm.models.summing import free_problem
from qbm.samplers import Annealer, Gibbs, QuantumAnnealer, Sampler
from qbm.samplers.exact import n_enumerated
from qbm.samplers.jumps import Chains, jump
from qbm.samplers.marginal import Marginal
from qbm.samplers.summed_marginal import marginal_of

_NANOSECONDS_PER_CALL = 5e5
_NANOSECONDS_PER_FLIP = 30
_NANOSECONDS_SPARED_PER_EDGE = 0.03


def can_sweep(sampler: Sampler) -> bool:
    """Whether this sampler can carry chains along a path, and has not been told to keep none."""
    return sampler.population is not False and bool(sampler.abilities.sweep or _is_ours(sampler))


def _is_ours(sampler: Sampler) -> bool:
    return type(sampler) in (Annealer, Gibbs)


@dataclass(frozen=True, eq=False)
class Path:
    """`sweeper` makes the sweeps. `measured` (batch, n_spins) holds the first slice where +-1."""

    problem: Problem
    base: Array
    sweeper: Sampler
    n_slices: int
    measured: Array | None

    @classmethod
    def to(
        cls, problem: Problem, base: Array | None = None, sweeper: Sampler | None = None,
        measured: Array | None = None,
    ) -> "Path":  # fmt: skip
        """By default from uniform spins, in our own kernels."""
        problem.check_finite()
        if isinstance(problem, Summed):
            return SummedPath(problem, np.zeros(problem.fields.shape), Annealer(), 1, None)
        sweeper, n_slices = sweeper or (QuantumAnnealer() if problem.gamma else Annealer()), 1
        if isinstance(sweeper, QuantumAnnealer):
            n_slices = sweeper.slices_for(problem) if problem.gamma else 1
            sweeper = replace(sweeper, n_slices=n_slices)
        base = np.broadcast_to(0.0 if base is None else base, problem.fields.shape)
        if _is_ours(sweeper) and Marginal(problem).is_narrow:
            return NarrowPath(problem, 0 * base, sweeper, 1, None)
        return cls(problem, base, sweeper, n_slices, measured)

    @classmethod
    def of(cls, machine: Machine) -> "Path":
        """To the free machine, from independent units like its data."""
        return cls.to(free_problem(machine), None if machine.kinds else machine.base_fields)

    def rows(self, indices: Array) -> "Path":
        measured = None if self.measured is None else self.measured[indices]
        return replace(
            self, problem=self.problem.rows(indices), base=self.base[indices], measured=measured
        )

    def at(self, level: float) -> Problem:
        if level == 1:
            return self.problem
        fields = self.base + level * (self.problem.fields - self.base)
        return replace(self.problem, fields=fields, couplings=level * self.problem.couplings)

    def cost(self, n_chains: int) -> float:
        """Roughly the nanoseconds of one sweep of this many chains in all."""
        classical = n_chains * sweep_cost(replace(self.problem, gamma=0.0))
        if _is_ours(self.sweeper):
            is_wide = tables.suits(self.problem, n_chains)  # which spares most of the edges' cost
            spared = _NANOSECONDS_SPARED_PER_EDGE * self.problem.graph.n_edges * is_wide
            return classical - n_chains * spared
        ours = isinstance(self.sweeper, QuantumAnnealer)
        return classical * (8 * self.n_slices if ours else COST_OF_OTHERS) + _NANOSECONDS_PER_CALL

    def strength(self) -> float:
        """The typical change of a spin's beta x field along the path."""
        return (
            self.problem.beta
            * replace(self.problem, fields=self.problem.fields - self.base).typical_field()
        )

    def base_log_z(self) -> Array:
        """(batch,), with the problem's offset. World lines are summed with their Trotter error."""
        problem, n_slices = self.problem, self.n_slices
        tau, kink = Marginal(self.at(0)).ring(n_slices)
        fields = self.base.astype(np.float32)[:, None].repeat(n_slices, axis=1)
        links = problem.n_spins * n_slices * np.log(np.cosh(tau * problem.gamma))
        if n_slices == 1:  # a ring of one slice has no kink, and is summed as a classical spin
            return (
                np.logaddexp(tau * self.base, -tau * self.base).sum(axis=1)
                + links
                - tau * problem.offset
            )
        return free_spins.log_sums(fields, tau, kink) + links - problem.beta * problem.offset

    def hot(self, n_chains: int, rng: np.random.Generator, tilts: Array | float = 1.0) -> Array:
        """Classical draws of the base. `tilts` (n_chains,) scale their means."""
        means = np.tanh(-self.problem.beta * self.base)[:, None] * np.reshape(tilts, (-1, 1))
        shape = self.problem.batch, n_chains, self.problem.n_spins
        return self.stretched(draw_spins(np.broadcast_to(means, shape), rng))

    def stretched(self, spins: Array) -> Array:
        """States from classical ones (batch, n_chains, n_spins)."""
        return spins[:, :, None].repeat(self.n_slices, axis=2)

    def advance(
        self, states: Array, levels: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """A sweep at each of `levels`, and the log weights (batch, n_chains) gained on the way."""
        problem, (batch, n_chains) = self.problem, states.shape[:2]
        base = None if levels.min() == 1 else self.base
        n_threads = getattr(self.sweeper, "n_threads", None)
        if isinstance(self.sweeper, QuantumAnnealer):
            return anneal_world_lines(
                problem, levels, np.full(len(levels), problem.gamma), n_chains, self.n_slices, rng,
                states, self.measured, n_threads, base,
            )  # fmt: skip
        if _is_ours(self.sweeper):
            spins, gained = anneal(problem, levels, n_chains, rng, states[:, :, 0], base, n_threads)
            return spins[:, :, None], gained
        gained = np.zeros((batch, n_chains))
        if np.ptp(levels) == 0:
            return self._sweep(levels[0], states, len(levels), rng), gained
        change = replace(problem, fields=problem.fields - self.base, offset=np.zeros(batch))
        states = self._sweep(levels[0], states, 1, rng)
        for before, level in pairwise(levels):
            energies = change.energies(states[:, :, 0].astype(np.float32))
            gained -= problem.beta * (level - before) * energies
            states = self._sweep(level, states, 1, rng)
        return states, gained

    def _sweep(self, level: float, states: Array, n_sweeps: int, rng: np.random.Generator) -> Array:
        sweep = self.sweeper.abilities.sweep
        assert sweep
        return sweep(self.at(level), states, n_sweeps, rng).spins[:, :, None]

    def _tempered(self, level: float) -> tuple[Marginal, float]:
        """The distribution of the kept spins at this level is p* to a power."""
        return Marginal(self.at(level), self.measured), 1.0

    def jump(self, states: Array, level: float, centres: Array, rng: np.random.Generator) -> Array:
        """`centres` (batch, n_centres, n_spins) are classical states."""
        (marginal, power), flat = self._tempered(level), states.reshape(-1, *states.shape[2:])
        chains = Chains.weighed(marginal, flat[..., marginal.kept])
        chains, _, _ = jump(marginal, chains, centres.reshape(-1, centres.shape[2]), rng, power)
        return marginal.completed(chains.spins, chains.fields, rng).reshape(states.shape)

    def means(self, states: Array) -> Array:
        """(batch, n_spins). A measurement singles out the first slice; otherwise all count."""
        if self.problem.gamma > 0:
            return (states if self.measured is None else states[:, :, :1]).mean(axis=(1, 2))
        marginal, batch = Marginal(self.problem), len(states)
        kept = states.reshape(-1, *states.shape[2:])[..., marginal.kept]
        summed = np.tanh(-self.problem.beta * marginal.weigh(kept)[1])
        return marginal.joined(kept, summed).reshape(batch, -1, states.shape[3]).mean(axis=1)


class NarrowPath(Path):
    """For a few kept spins beside many summed ones: p* to the power l, from uniform kept spins.

    Any tilt of a wide layer adds up over its spins, so the plain path leads through modes that
    the problem itself hardly has, and chains freeze there. This one weighs the kept states in the
    same order at every level. The summed spins of a state are always drawn as at level 1.
    """

    @cached_property
    def _marginal(self) -> Marginal:
        return marginal_of(self.problem)

    @cached_property
    def _n_kept(self) -> int:
        return n_enumerated(self.problem)

    def _tempered(self, level: float) -> tuple[Marginal, float]:
        return self._marginal, level

    def cost(self, n_chains: int) -> float:
        return n_chains * self._n_kept * (_NANOSECONDS_PER_FLIP + 0.2 * self.problem.n_spins)

    def strength(self) -> float:
        return self.problem.beta * np.abs(self.problem.couplings).sum() / self._n_kept / 2

    def base_log_z(self) -> Array:
        return self._n_kept * np.log(2) - self.problem.beta * self.problem.offset

    def advance(
        self, states: Array, levels: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        marginal, flat = self._marginal, states.reshape(-1, *states.shape[2:])
        n_threads = getattr(self.sweeper, "n_threads", None)
        kept, gained = marginal.swept(flat[..., marginal.kept], levels, rng, n_threads)
        whole = marginal.completed(kept, marginal.weigh(kept)[1], rng)
        return whole.reshape(states.shape), gained.reshape(states.shape[:2])


class SummedPath(NarrowPath):
    """For a `Summed` problem, whose states are its kept spins alone."""

    problem: Summed

    def cost(self, n_chains: int) -> float:
        return n_chains * sweep_cost(self.problem)

    def strength(self) -> float:
        across = np.abs(self.problem.across)
        return float((across + across**2).sum() / self._n_kept / 2)

    def means(self, states: Array) -> Array:
        return states.mean(axis=(1, 2))
