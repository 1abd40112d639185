"""The one form in which everything above the kernels sees a distribution.

A target is a batch of distributions. Each has a set of uncoupled units that is marginalised, which
leaves the retained spins x with the weight p*(x). A state is (..., n_slices, n_spins), with one
slice if it is classical. It holds the retained spins, and any marginalised units that are spins of
the target's `problem`. The units of a target are those spins, and then the other marginalised ones.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from qbm.ising import Array, Moments, Problem, Samples
from qbm.ising.ensemble import Ensemble
from qbm.kernels.sweeps.world_lines import kink_weight
from qbm.montecarlo.chains import Chains

Sweep = Callable[[Problem, Array, int, np.random.Generator], Samples]
NANOSECONDS_PER_FLIP = 30


class Sweeper(NamedTuple):
    """What sweeps chains along a path: a sampler's own `sweep`, or else qbm's kernels.

    With `slices_for`, which gives a problem's number of slices, they are those for world lines.
    """

    sweep: Sweep | None = None
    n_threads: int | None = None
    slices_for: Callable[[Problem], int] | None = None

    @property
    def can_collapse(self) -> bool:
        """Whether collapsed Gibbs sweeps are its own work."""
        return self.sweep is None and self.slices_for is None


class Cost(NamedTuple):
    """Rough nanoseconds, from counts of operations. No clock is read, so seeds repeat anywhere.

    Attributes
    ----------
    exact
        Of solving one row; infinite past the limits.
    sweep, collapsed_sweep
        Of one chain.
    exact_rows
        How many rows to solve at once.
    """

    exact: float
    sweep: float
    collapsed_sweep: float
    exact_rows: int


class Solution(Protocol):
    """A distribution in closed form."""

    def moments(self, row_weights: Array) -> Moments: ...

    def draw(self, n_reads: int, rng: np.random.Generator) -> Array: ...


@dataclass(eq=False)
class Target(ABC):
    """
    Attributes
    ----------
    problem
        Its spins are those of a state.
    centre : (n_spins,)
        About their means, if anything is known of those.
    power
        Where set, the distribution is p* to this power.
    measured : (batch, n_spins)
        Where it is not 0, the distribution is that given this outcome of measuring the qubit.
    """

    problem: Problem
    centre: Array | None = None
    power: float | None = None
    measured: Array | None = None

    @abstractmethod
    def rows(self, indices: Array) -> Self: ...

    def raised_to(self, power: float) -> Self:
        twin = copy.copy(self)  # which keeps the cached matrices
        twin.power = float(power)
        return twin

    # Weights.

    @property
    @abstractmethod
    def retained(self) -> Array | slice:
        """The places of the retained spins in a state."""

    @property
    @abstractmethod
    def n_retained(self) -> int: ...

    @abstractmethod
    def marginal(self, states: Array) -> tuple[Array, Array]:
        """ln p* without the offset, and the fields on the marginalised units."""

    def weigh(self, states: Array) -> Chains:
        """Chains of equal weight in the retained `states` (n_chains, n_slices, n_retained)."""
        log_p, fields = self.marginal(states)
        log_p = log_p if self.power is None else self.power * log_p
        return Chains(states, log_p, fields, np.zeros(len(states)))

    @abstractmethod
    def fields_on_retained(self, spins: Array, n_slices: int) -> Array:
        """The local fields (n, n_slices, n_retained) in the classical states `spins`."""

    def ring(self, n_slices: int) -> tuple[float, float]:
        """The inverse temperature of one slice, and the weight of a kink between two."""
        tau = self.problem.beta / n_slices
        return tau, float(kink_weight(tau * self.problem.gamma)) if n_slices > 1 else 0.0

    def by_row(self, values: Array) -> Array:
        """(n_chains, ...) as (batch, chains of a row, ...)."""
        batch = self.problem.batch
        return values.reshape(batch, len(values) // batch, *values.shape[1:])

    @abstractmethod
    def completed(self, chains: Chains, rng: np.random.Generator) -> Array:
        """Whole states (n_chains, n_slices, n_spins)."""

    # Sweeps.

    @abstractmethod
    def sweep(
        self, sweep: Sweep, starts: Array, n_sweeps: int, rng: np.random.Generator
    ) -> Samples:
        """From `starts` (batch, n, n_slices, n_spins), by a sampler's `sweep` if that can do it."""

    @abstractmethod
    def gibbs(
        self, starts: Array | None, n_chains: int, burn_in: int, n_sweeps: int,
        rng: np.random.Generator, n_threads: int | None = None,
    ) -> Array:  # fmt: skip
        """Block Gibbs sweeps of `starts` (batch, n_chains, n_spins), or of annealed chains."""

    @abstractmethod
    def reconstructed(self, starts: Array, keep_means: bool, rng: np.random.Generator) -> Array:
        """One such sweep of spins or their means. Visible units may `keep_means`, undrawn."""

    @abstractmethod
    def anneal_from(
        self, fields: Array, n_sweeps: int, ends: Chains | None, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Classical anneals, each from independent spins in its `fields` (batch, n, n_retained).

        The marginalised units begin in the fields that those spins' means give them. Returns the
        retained states reached, and log weights (batch, n) whose exponentials average to Z. Given
        their `ends`, the anneals are drawn backwards in time.
        """

    @property
    @abstractmethod
    def is_narrow(self) -> bool:
        """Whether the marginalised units pin the retained ones, and collapsed sweeps pay."""

    @abstractmethod
    def collapsed_gibbs(
        self, states: Array, powers: Array, rng: np.random.Generator, n_threads: int | None
    ) -> tuple[Array, Array]:
        """Retained states after a sweep of p*^l for each power l, and the log weights gained."""

    @property
    @abstractmethod
    def stiffness(self) -> float:
        """The typical change of ln p* in a flip."""

    @abstractmethod
    def needs_collapse(self, sweeper: Sweeper, if_narrow: bool) -> bool:
        """Whether an anneal by this sweeper goes by collapsed sweeps."""

    # Answers.

    @property
    @abstractmethod
    def cost(self) -> Cost: ...

    @abstractmethod
    def check_exact(self) -> None:
        """Refuse a target that is past the limits of `exact`."""

    @abstractmethod
    def exact(self) -> Solution: ...

    @abstractmethod
    def exact_log_z(self) -> Array:
        """(batch,), offset included."""

    @abstractmethod
    def mean_field(self, n_iterations: int, tolerance: float) -> Ensemble:
        """The best product distribution near the centre."""

    @abstractmethod
    def mean_field_log_z(self) -> Array:
        """Its lower bound (batch,) on ln Z: the entropy, less beta times the mean energy."""

    @abstractmethod
    def means(self, states: Array) -> Array:
        """Of the units (batch, n_units), from equally weighted `states` (batch, n, ...)."""

    @abstractmethod
    def units(self, spins: Array, rng: np.random.Generator) -> Array:
        """Draws (batch, n, n_units), given classical states."""

    # What a sampler sees.

    @abstractmethod
    def to_ising(self, propose: bool = False) -> Problem:
        """Its first spins are a state's. One that is only to `propose` states may be rough."""

    @abstractmethod
    def conversions(self, propose: bool = False) -> list[str]:
        """What `to_ising` does, in words: nothing if the target is an Ising problem."""

    @abstractmethod
    def adopted(self, reads: Samples, chains: Chains | None = None) -> Samples:
        """Reads of `to_ising`, as ones of this target. `chains` are the same, already weighed."""
