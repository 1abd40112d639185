"""Paths from independent spins, at the fraction 0, to a target, at the fraction 1.

States are (batch, n_chains, n_slices, n_spins).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from qbm.ising import Array, Problem
from qbm.ising.ensemble import draw_spins
from qbm.ising.trotter import slices_needed
from qbm.kernels.sweeps import free_spins, tables
from qbm.kernels.sweeps.anneal import anneal
from qbm.kernels.sweeps.world_lines import anneal_world_lines
from qbm.montecarlo.ising_target import IsingTarget
from qbm.montecarlo.moves import Guide, moved
from qbm.montecarlo.target import Sweeper, Target

COST_OF_OTHERS = 50  # neal's sweeps, against ours
_NANOSECONDS_PER_CALL = 5e5
_NANOSECONDS_SPARED_PER_EDGE = 0.03


def base_fields(centre: Array) -> Array:
    """Those in which independent spins have about this mean, but none is frozen."""
    return -np.arctanh(0.999 * centre)


def path_to(target: Target, sweeper: Sweeper | None = None, may_collapse: bool = True) -> "Path":
    """By default in our own kernels."""
    problem = target.problem
    problem.check_finite()
    sweeper = sweeper or Sweeper(slices_for=slices_needed if problem.gamma else None)
    if target.needs_collapse(sweeper, may_collapse):
        return PowerPath(target, sweeper, 1)
    n_slices = sweeper.slices_for(problem) if sweeper.slices_for and problem.gamma else 1
    return LinearPath(target, sweeper, n_slices)


@dataclass(frozen=True, eq=False)
class Path(ABC):
    target: Target
    sweeper: Sweeper
    n_slices: int

    @property
    def problem(self) -> Problem:
        return self.target.problem

    @cached_property
    def base(self) -> Array:
        """(batch, n_spins): the fields of the independent spins."""
        return np.zeros(self.problem.fields.shape)

    def rows(self, indices: Array) -> Self:
        return replace(self, target=self.target.rows(indices))

    @abstractmethod
    def at(self, fraction: float) -> Target: ...

    @abstractmethod
    def cost(self, n_chains: int) -> float:
        """Roughly the nanoseconds of one sweep of this many chains in all."""

    @abstractmethod
    def strength(self) -> float:
        """The typical change of a spin's log odds along the path."""

    @abstractmethod
    def base_log_z(self) -> Array:
        """(batch,), with the problem's offset."""

    @abstractmethod
    def advance(
        self, states: Array, fractions: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """A sweep at each of `fractions`, and the log weights (batch, n_chains) gained."""

    def fields_at(self, fraction: float, fields: Array) -> Array:
        """What fields (batch, n, n_retained) at the end of the path are like at this fraction."""
        return fields

    def hot(self, n_chains: int, rng: np.random.Generator, tilts: Array | float = 1.0) -> Array:
        """Classical draws of the base. `tilts` (n_chains,) scale their means."""
        means = np.tanh(-self.problem.beta * self.base)[:, None] * np.reshape(tilts, (-1, 1))
        shape = self.problem.batch, n_chains, self.problem.n_spins
        return self.stretched(draw_spins(np.broadcast_to(means, shape), rng))

    def stretched(self, spins: Array) -> Array:
        """States from classical ones (batch, n_chains, n_spins)."""
        return spins[:, :, None].repeat(self.n_slices, axis=2)

    def move(self, states: Array, fraction: float, guide: Guide, rng: np.random.Generator) -> Array:
        """One of each of the `MOVES`."""
        target, flat = self.at(fraction), states.reshape(-1, *states.shape[2:])
        chains = moved(target, target.weigh(flat[..., target.retained]), guide, rng)
        return target.completed(chains, rng).reshape(states.shape)


class LinearPath(Path):
    """At the fraction l the energy is E0 + l (E - E0), where E0 = sum_i base_i s_i.

    The base has the target's centre as its mean. The transverse field stays as it is.
    """

    target: IsingTarget

    @cached_property
    def base(self) -> Array:
        centre = self.target.centre
        fields = 0.0 if centre is None else base_fields(centre)
        return np.broadcast_to(fields, self.problem.fields.shape)

    def at(self, fraction: float) -> IsingTarget:
        if fraction == 1:
            return self.target
        fields = self.base + fraction * (self.problem.fields - self.base)
        problem = replace(self.problem, fields=fields, couplings=fraction * self.problem.couplings)
        return IsingTarget(problem, measured=self.target.measured)

    def fields_at(self, fraction: float, fields: Array) -> Array:
        base = self.base[:, None, self.target.retained]
        return base + fraction * (fields - base)

    def cost(self, n_chains: int) -> float:
        classical = n_chains * IsingTarget(replace(self.problem, gamma=0.0)).cost.sweep
        if self.sweeper.can_collapse:
            is_wide = tables.suits(self.problem, n_chains)  # which spares most of the edges' cost
            spared = _NANOSECONDS_SPARED_PER_EDGE * self.problem.graph.n_edges * is_wide
            return classical - n_chains * spared
        if self.sweeper.sweep:
            return classical * COST_OF_OTHERS + _NANOSECONDS_PER_CALL
        return classical * 2 * self.n_slices

    def strength(self) -> float:
        change = replace(self.problem, fields=self.problem.fields - self.base)
        return self.problem.beta * change.typical_field()

    def base_log_z(self) -> Array:
        """World lines are summed with their Trotter error."""
        problem, n_slices = self.problem, self.n_slices
        tau, kink = self.target.ring(n_slices)
        links = problem.n_spins * n_slices * np.log(np.cosh(tau * problem.gamma))
        if n_slices == 1:  # a ring of one slice has no kink, and is summed as a classical spin
            log_sums = np.logaddexp(tau * self.base, -tau * self.base).sum(axis=1)
        else:
            fields = self.base.astype(np.float32)[:, None].repeat(n_slices, axis=1)
            log_sums = free_spins.log_sums(fields, tau, kink)
        return log_sums + links - problem.beta * problem.offset

    def advance(
        self, states: Array, fractions: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        problem, n_chains, n_threads = self.problem, states.shape[1], self.sweeper.n_threads
        base = None if fractions.min() == 1 else self.base
        if self.sweeper.slices_for:
            measured = None if self.target.measured is None else np.sign(self.target.measured)
            return anneal_world_lines(
                problem, fractions, np.full(len(fractions), problem.gamma), n_chains,
                self.n_slices, rng, states, measured, n_threads, base,
            )  # fmt: skip
        if not (sweep := self.sweeper.sweep):
            starts = states[:, :, 0]
            spins, gained = anneal(problem, fractions, n_chains, rng, starts, base, n_threads)
            return spins[:, :, None], gained

        def swept(states: Array, fraction: float, n_sweeps: int) -> Array:
            return sweep(self.at(fraction).problem, states, n_sweeps, rng).spins[:, :, None]

        gained = np.zeros(states.shape[:2])
        if np.ptp(fractions) == 0:
            return swept(states, fractions[0], len(fractions)), gained
        change = replace(problem, fields=problem.fields - self.base, offset=0 * problem.offset)
        states = swept(states, fractions[0], 1)
        for before, fraction in pairwise(fractions):
            energies = change.energies(states[:, :, 0].astype(np.float32))
            gained -= problem.beta * (fraction - before) * energies
            states = swept(states, fraction, 1)
        return states, gained


class PowerPath(Path):
    """At the fraction l the retained spins follow p* to the power l, by collapsed Gibbs sweeps.

    Any tilt of a wide layer adds up over its spins, so the linear path leads through modes that
    the target itself hardly has, and chains freeze there. This one weighs the retained states in
    the same order all the way. The marginalised spins of a state are always drawn as at the end.
    """

    def at(self, fraction: float) -> Target:
        return self.target.raised_to(fraction)

    def cost(self, n_chains: int) -> float:
        return n_chains * self.target.cost.collapsed_sweep

    def strength(self) -> float:
        return self.target.stiffness

    def base_log_z(self) -> Array:
        return self.target.n_retained * np.log(2) - self.problem.beta * self.problem.offset

    def advance(
        self, states: Array, fractions: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        target = self.target
        retained = states.reshape(-1, *states.shape[2:])[..., target.retained]
        retained, gained = target.collapsed_gibbs(retained, fractions, rng, self.sweeper.n_threads)
        whole = target.completed(target.weigh(retained), rng)
        return whole.reshape(states.shape), gained.reshape(states.shape[:2])
