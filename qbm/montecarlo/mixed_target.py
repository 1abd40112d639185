"""Uncoupled spins x, whose binary, categorical and Gaussian neighbours are all marginalised.

At beta 1, p*(x) = exp(-h . x) prod over the free columns c of Z_c(own + x across).
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.special import expit

from qbm.ising import Array, Moments, Problem, Samples
from qbm.ising.ensemble import draw_spins
from qbm.kernels.sweeps import free_spins
from qbm.kernels.sweeps.collapsed_mixed import collapsed_mixed_sweeps
from qbm.montecarlo.chains import Chains
from qbm.montecarlo.enumeration import MAX_ENUMERATED, check_listable
from qbm.montecarlo.ising_form import Neighbours, as_ising
from qbm.montecarlo.mean_field import entropies
from qbm.montecarlo.mixed_enumeration import NeighbourEnumeration, SpinEnumeration
from qbm.montecarlo.target import NANOSECONDS_PER_FLIP, Cost, Sweep, Sweeper, Target
from qbm.support.threads import watched

_MOST_WEIGHTS_FLIPPED = 20_000  # above this, collapsed sweeps would be most of an update's cost
_FEW_WEIGHTS = 500  # up to which double precision costs nothing
_STATES_AT_ONCE = 2**23
_MOST_NEIGHBOUR_BITS = 10


def lists_neighbours(n_bits: Array, n_spins: int) -> Array:
    """Whether rows whose free neighbours have 2^n_bits states are solved by listing those.

    Only rows with the same free neighbours can then share a call, so it must spare a great deal.
    """
    return (n_bits > 0) & (n_bits <= min(n_spins - 12, _MOST_NEIGHBOUR_BITS))


@dataclass(eq=False)
class MixedTarget(Target):
    """`problem` holds only h and the offset. A state is its spins, which are all retained."""

    neighbours: Neighbours = field(kw_only=True)
    centre: Array = field(kw_only=True)

    def rows(self, indices: Array) -> Self:
        neighbours = self.neighbours._replace(free=self.neighbours.free[indices])
        return replace(self, problem=self.problem.rows(indices), neighbours=neighbours)

    # Weights.

    @property
    def retained(self) -> slice:
        return slice(None)

    @property
    def n_retained(self) -> int:
        return self.problem.n_spins

    @cached_property
    def _single(self) -> tuple[Array, Array, Array]:
        """`across`, `own` and h in single precision."""
        arrays = self.neighbours.across, self.neighbours.own, self.problem.fields[:, None]
        across, own, fields = (array.astype(np.float32) for array in arrays)
        return across, own, fields

    @cached_property
    def _free(self) -> Array | None:
        return None if self.neighbours.free.all() else self.neighbours.free[:, None]

    def _fields_on_neighbours(self, spins: Array) -> Array:
        """(batch, chains of a row, n_units)."""
        across, own, _ = self._single
        return self.by_row(spins.reshape(len(spins), -1).astype(np.float32) @ across + own)

    def _fields_on_spins(self, units: Array) -> Array:
        across, _, fields = self._single
        units = units if self._free is None else units * self._free
        return (units @ across.T + fields).reshape(-1, 1, self.problem.n_spins)

    def _log_sums(self, fields: Array) -> Array:
        """ln prod_c Z_c over the free columns, as (batch, chains of a row)."""
        kinds = self.neighbours.kinds
        log_z = kinds.log_z(fields)
        log_z = log_z if self._free is None else log_z * self._free[..., kinds.firsts]
        return log_z.sum(axis=2, dtype=float)

    def marginal(self, states: Array) -> tuple[Array, Array]:
        fields = self._fields_on_neighbours(states)
        energies = np.vecdot(self.by_row(states[:, 0]), self._single[2])
        return (self._log_sums(fields) - energies).ravel(), fields.reshape(len(states), 1, -1)

    def fields_on_retained(self, spins: Array, n_slices: int) -> Array:
        """With the neighbours at their means."""
        return self._fields_on_spins(self.neighbours.kinds.means(self._fields_on_neighbours(spins)))

    def completed(self, chains: Chains, rng: np.random.Generator) -> Array:
        return chains.states

    # Sweeps, which are always our own: no Ising sampler can draw a level in one move.

    def sweep(
        self, sweep: Sweep, starts: Array, n_sweeps: int, rng: np.random.Generator
    ) -> Samples:
        spins = self.gibbs(starts[:, :, 0], starts.shape[1], 0, n_sweeps, rng)
        return Samples.once_each(self.problem, spins)

    def gibbs(
        self, starts: Array | None, n_chains: int, burn_in: int, n_sweeps: int,
        rng: np.random.Generator, n_threads: int | None = None,
    ) -> Array:  # fmt: skip
        if starts is None:
            hot = draw_spins(np.zeros((self.problem.batch * n_chains, 1, self.n_retained)), rng)
            powers = np.linspace(0, 1, burn_in + 1) ** 2
            starts = self.by_row(self.collapsed_gibbs(hot, powers, rng, n_threads)[0][:, 0])
        for _ in range(n_sweeps):
            starts = self.reconstructed(starts, False, rng)
        return starts

    def _drawn(self, fields: Array, rng: np.random.Generator) -> Array:
        kinds, bits = self.neighbours.kinds, None
        if len(kinds.binary):  # the kernel is quicker than `Binary.draw`
            bits = free_spins.draw(fields.reshape(-1, 1, kinds.n_units), 1.0, 0.0, rng)
            bits = bits.reshape(fields.shape)
        return kinds.draw(fields, rng, bits)

    def reconstructed(self, starts: Array, keep_means: bool, rng: np.random.Generator) -> Array:
        fields = self._fields_on_neighbours(starts.reshape(-1, self.n_retained))
        units = self.neighbours.kinds.means(fields) if keep_means else self._drawn(fields, rng)
        return free_spins.draw(self._fields_on_spins(units), 1.0, 0.0, rng).reshape(starts.shape)

    def anneal_from(
        self, fields: Array, n_sweeps: int, ends: Chains | None, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """A sweep of the retained spins, by way of their neighbours, is its own reversal."""
        base = fields.reshape(-1, 1, self.n_retained).astype(np.float32)
        own = self._single[2] - fields
        first = self._fields_on_neighbours(np.tanh(-base))
        spins = free_spins.draw(base, 1.0, 0.0, rng) if ends is None else ends.states
        log_weights = self.by_row(free_spins.log_sums(base, 1.0, 0.0)) + self._log_sums(first)
        steps = list(pairwise(np.linspace(0, 1, n_sweeps + 1).tolist()))

        def swept(spins: Array, on_neighbours: Array, fraction: float) -> Array:
            pull = self._fields_on_spins(self._drawn(on_neighbours, rng)) - base
            return free_spins.draw(base + fraction * pull, 1.0, 0.0, rng)

        change = self._fields_on_neighbours(spins) - first
        for before, fraction in steps if ends is None else steps[::-1]:
            if ends is not None:
                spins = swept(spins, first + fraction * change, fraction)
                change = self._fields_on_neighbours(spins) - first
            now = first + fraction * change
            log_weights += self._log_sums(now) - self._log_sums(first + before * change)
            log_weights -= (fraction - before) * np.vecdot(self.by_row(spins[:, 0]), own)
            if ends is None:
                spins = swept(spins, now, fraction)
                change = self._fields_on_neighbours(spins) - first
        offset = self.problem.offset[:, None]
        return spins if ends is None else ends.states, log_weights - offset

    @property
    def is_narrow(self) -> bool:
        return self.neighbours.across.size <= _MOST_WEIGHTS_FLIPPED

    @cached_property
    def _factors(self) -> Array:
        """Of each level's weight, when a spin rises and when it falls. A bit has two levels."""
        kinds, shifts = self.neighbours.kinds, 2.0 * self.neighbours.across
        rises = (shifts[:, kinds.binary, None] * [1, -1]).reshape(len(shifts), -1)
        if len(kinds.categorical):
            own = shifts[:, kinds.categorical]
            rises = np.hstack([rises, 2 * own - kinds.levels.spread(kinds.levels.sums(own))])
        return np.exp(np.array([-rises, rises]))

    def collapsed_gibbs(
        self, states: Array, powers: Array, rng: np.random.Generator, n_threads: int | None
    ) -> tuple[Array, Array]:
        kinds, across, _, free = self.neighbours
        spins = states[:, 0].astype(np.int8)
        fields = self.neighbours.fields(spins)
        probabilities = [expit(fields[:, kinds.binary, None] * [-2, 2]).reshape(len(spins), -1)]
        if len(kinds.categorical):
            probabilities.append(kinds.levels.probabilities(fields[:, kinds.categorical]))
        sizes = np.concatenate([[0], np.full(len(kinds.binary), 2), kinds.levels.sizes])
        discrete = np.append(kinds.binary, kinds.categorical[kinds.levels.starts])
        arrays = (
            self.problem.fields.astype(float), 2.0 * across[:, kinds.gaussian],
            fields[:, kinds.gaussian], free[:, kinds.gaussian], self._factors,
            np.hstack(probabilities).clip(1e-300), np.cumsum(sizes), free[:, discrete], powers,
        )  # fmt: skip
        sweeps = partial(collapsed_mixed_sweeps, spins, *map(np.ascontiguousarray, arrays), rng)
        n_steps = len(spins) * len(powers)
        gained = watched(sweeps, n_steps * across.size * 2e-9, "Sweeping", n_steps)
        if powers[-1] != powers[0]:
            gained += (powers[-1] - powers[0]) * self.marginal(states)[0]
        return spins[:, None], gained

    @property
    def stiffness(self) -> float:
        across = np.abs(self.neighbours.across)
        return float((across + across**2).sum() / self.n_retained / 2)

    def needs_collapse(self, sweeper: Sweeper, if_narrow: bool) -> bool:
        return True

    # Answers.

    @cached_property
    def _n_neighbour_states(self) -> int:
        """0, unless the exact solution lists those."""
        kinds, _, _, free = self.neighbours
        n_bits = kinds.n_bits(free[:1])
        listed = lists_neighbours(n_bits, self.n_retained)[0] and (free == free[0]).all()
        return round(2 ** n_bits[0]) if listed else 0

    @cached_property
    def cost(self) -> Cost:
        n_spins, n_units = self.neighbours.across.shape
        sweep = n_spins * (NANOSECONDS_PER_FLIP + 2.0 * n_units)
        if n_terms := self._n_neighbour_states * n_spins:
            return Cost(10.0 * n_terms, sweep, sweep, _STATES_AT_ONCE // (16 * n_terms))
        exact = 10 * 2.0**n_spins * n_units if n_spins <= MAX_ENUMERATED else np.inf
        return Cost(exact, sweep, sweep, _STATES_AT_ONCE >> n_spins)

    def check_exact(self) -> None:
        check_listable(0 if self._n_neighbour_states else self.n_retained)

    def exact(self) -> SpinEnumeration | NeighbourEnumeration:
        self.check_exact()
        kind = NeighbourEnumeration if self._n_neighbour_states else SpinEnumeration
        return kind(self.problem, self.neighbours)

    def exact_log_z(self) -> Array:
        return self.exact().log_z

    def mean_field(self, n_iterations: int, tolerance: float) -> "_Averages":
        means = np.tile(self.centre, (self.problem.batch, 1, 1))
        for _ in range(n_iterations):
            means = np.tanh(-self.fields_on_retained(means, 1))
        return _Averages(self.neighbours, means, np.ones((len(means), 1)))

    def mean_field_log_z(self) -> Array:
        means = self.mean_field(30, 1e-4).spins
        return entropies(means[:, 0]) + self.marginal(means)[0] - self.problem.offset

    def means(self, states: Array) -> Array:
        spins = states[:, :, 0].astype(np.float32)
        units = self.neighbours.kinds.means(self.neighbours.fields(spins))
        return np.hstack([part.mean(axis=1, dtype=float) for part in (spins, units)])

    def units(self, spins: Array, rng: np.random.Generator) -> Array:
        drawn = self.neighbours.kinds.draw(self.neighbours.fields(spins), rng)
        return np.concatenate([spins, drawn], axis=2)

    # What a sampler sees.

    @cached_property
    def _penalised(self) -> Problem:
        return as_ising(self.problem, self.neighbours, self.centre)[0]

    def to_ising(self, propose: bool = False) -> Problem:
        """Of the first row. Proposals need no one-hot penalty, which would freeze an anneal."""
        return (
            as_ising(self.problem, self.neighbours, self.centre, 0.0)[0]
            if propose
            else self._penalised
        )

    def conversions(self, propose: bool = False) -> list[str]:
        kinds = self.neighbours.kinds
        levels = "as independent bits" if propose else "under a one-hot penalty"
        notes = ["Gaussian units summed out"] * bool(len(kinds.gaussian))
        return notes + [f"categorical units {levels}"] * bool(len(kinds.categorical))

    def adopted(self, reads: Samples, chains: Chains | None = None) -> Samples:
        spins = reads.spins[..., : self.n_retained]
        averages = _Averages(self.neighbours, spins, reads.weights)
        return Samples(
            self.problem, spins, reads.counts, log_weights=reads.log_weights, for_moments=averages
        )


@dataclass(frozen=True, eq=False)
class _Averages:
    """Weighted states (batch, n, n_spins), with their neighbours at their conditional means."""

    neighbours: Neighbours
    spins: Array
    weights: Array

    def moments(self, row_weights: Array) -> Moments:
        kinds, across, _, free = self.neighbours
        spins = self.spins.astype(np.float32 if across.size > _FEW_WEIGHTS else float)
        units = kinds.means(self.neighbours.fields(spins))
        units *= self.weights[..., None].astype(spins.dtype)
        means = np.hstack([(self.weights[:, None] @ spins)[:, 0], units.sum(axis=1)])
        units *= (row_weights[:, None] * free).astype(spins.dtype)[:, None]
        products = spins.reshape(-1, len(across)).T @ units.reshape(-1, kinds.n_units)
        return Moments(means, products.reshape(1, -1))
