"""An Ising problem as a target.

Its largest uncoupled set of spins is marginalised, so p*(x) = exp(-beta E(x)) prod_j 2 cosh(beta
f_j(x)). For an RBM the retained spins are the smaller layer. In a transverse field they are world
lines, and each factor is the sum over a ring of slices.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from qbm.ising import Array, Problem, Samples
from qbm.ising.ensemble import Averages, Independent, draw_spins, normalised, uncoupled_means
from qbm.ising.graph import precision
from qbm.ising.spectrum import MAX_QUBITS
from qbm.kernels.arrays.squares import Fixed, matmul
from qbm.kernels.sweeps import free_spins
from qbm.kernels.sweeps.anneal import anneal
from qbm.kernels.sweeps.chunks import sweep_work
from qbm.kernels.sweeps.collapsed import collapsed_sweeps
from qbm.montecarlo.chains import Chains
from qbm.montecarlo.elimination import TreeDecomposition, elimination
from qbm.montecarlo.enumeration import (
    MAX_ENUMERATED,
    Measurement,
    check_listable,
    closed_form,
    closed_log_z,
)
from qbm.montecarlo.mean_field import entropies, mean_field
from qbm.montecarlo.schedule import ramp
from qbm.montecarlo.splitting import Split, is_dense, matrices, split
from qbm.montecarlo.target import NANOSECONDS_PER_FLIP, Cost, Solution, Sweep, Sweeper, Target

_PIN = 12.0  # a field that leaves the other outcome odds of 4e-11
_NARROW = 3  # marginalised spins for each retained one
_MOST_FLIPPED = 256  # retained spins; with more, tens of plain sweeps beat a collapsed one
_NANOSECONDS_PER_MULTIPLY_ADD = 0.02
_COST_OF_WORLD_LINES = 64  # some thirty slices, at twice the work each
_STATES_AT_ONCE = 2**20
_WORTH_DECOMPOSING = 1e6  # nanoseconds of enumeration


@dataclass(eq=False)
class IsingTarget(Target):
    """Chains need one set of couplings for the whole batch.

    With `measured`, the rows are all the same problem, `unmeasured`.
    """

    unmeasured: Problem | None = None

    def rows(self, indices: Array) -> Self:
        measured = None if self.measured is None else self.measured[indices]
        return replace(self, problem=self.problem.rows(indices), measured=measured)

    # Weights.

    @cached_property
    def _split(self) -> Split:
        return split(self.problem.graph)

    @cached_property
    def _matrices(self) -> tuple[Any, Any, Fixed]:
        across, among = matrices(self.problem.graph, self.problem.couplings[0])
        return across, among, Fixed(across)

    @cached_property
    def _fields(self) -> Array:
        return self.problem.fields.astype(np.float32)[:, None, None]

    @property
    def retained(self) -> Array | slice:
        return self._split.retained

    @property
    def n_retained(self) -> int:
        return self._split.sizes[0]

    def _times(self, spins: Array, matrix: Any) -> Array:
        """For `spins` (n, k) in single precision, and one of the dense or sparse matrices."""
        if not is_dense(matrix):
            return np.ascontiguousarray(spins @ matrix)
        with self._matrices[2]:
            return matmul(spins, matrix)

    def _own_fields(self, part: Array | slice, n_slices: int) -> Array:
        """(batch, 1, 1 or n_slices, spins in that part). A measurement pins the first slice."""
        if self.measured is None:
            return self._fields[..., part]
        fields = self._fields.repeat(n_slices, axis=2)
        fields[:, 0, 0] -= _PIN / self.ring(n_slices)[0] * np.sign(self.measured)
        return fields[..., part]

    def marginal(self, states: Array) -> tuple[Array, Array]:
        n_chains, n_slices, n_retained = states.shape
        tau, kink = self.ring(n_slices)
        across, among, _ = self._matrices
        values = states.reshape(n_chains * n_slices, n_retained).astype(np.float32)
        fields = self._times(values, across).reshape(n_chains, n_slices, -1)
        self.by_row(fields)[:] += self._own_fields(self._split.marginalised, n_slices)
        lines = self.by_row(values.reshape(states.shape))
        energies = np.vecdot(lines, self._own_fields(self.retained, n_slices)).ravel()
        if among is not None:
            energies += np.vecdot(values, self._times(values, among)) / 2
        log_p = free_spins.log_sums(fields, tau, kink)
        if n_slices == 1:
            return log_p - tau * energies, fields
        energies = energies.reshape(n_chains, n_slices).sum(axis=1, dtype=float)
        return log_p - tau * energies + free_spins.log_kinks(states, kink), fields

    def fields_on_retained(self, spins: Array, n_slices: int) -> Array:
        spins = spins.astype(np.float32, copy=False)
        across, among, _ = self._matrices
        pull = self._times(spins[:, self._split.marginalised], across.T)
        if among is not None:
            pull += self._times(spins[:, self.retained], among)
        fields = pull[:, None].repeat(n_slices, axis=1)
        self.by_row(fields)[:] += self._own_fields(self.retained, n_slices)
        return fields

    def _joined(self, retained: Array, marginalised: Array) -> Array:
        spins = np.empty((*retained.shape[:-1], self.problem.n_spins), marginalised.dtype)
        spins[..., self.retained] = retained
        spins[..., self._split.marginalised] = marginalised
        return spins

    def completed(self, chains: Chains, rng: np.random.Generator) -> Array:
        drawn = free_spins.draw(chains.fields, *self.ring(chains.states.shape[1]), rng)
        return self._joined(chains.states, drawn)

    # Sweeps.

    def sweep(
        self, sweep: Sweep, starts: Array, n_sweeps: int, rng: np.random.Generator
    ) -> Samples:
        return sweep(self.problem, starts, n_sweeps, rng)

    def gibbs(
        self, starts: Array | None, n_chains: int, burn_in: int, n_sweeps: int,
        rng: np.random.Generator, n_threads: int | None = None,
    ) -> Array:  # fmt: skip
        schedule = np.ones(n_sweeps)
        if starts is None:
            schedule = np.concatenate([ramp(self.problem, burn_in), schedule])
        return anneal(self.problem, schedule, n_chains, rng, starts, n_threads=n_threads)[0]

    def reconstructed(self, starts: Array, keep_means: bool, rng: np.random.Generator) -> Array:
        problem, spins = self.problem, starts.astype(precision(starts))
        for k, colour in enumerate(problem.graph.colours):
            means = np.tanh(-problem.beta * problem.local_fields(spins, colour))
            spins[..., colour] = means if k and keep_means else draw_spins(means, rng)
        return spins

    def anneal_from(
        self, fields: Array, n_sweeps: int, ends: Chains | None, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        beta, (batch, n_chains, _) = self.problem.beta, fields.shape
        fields = fields.reshape(-1, 1, self.n_retained)
        base = self._joined(fields, self.marginal(np.tanh(-beta * fields))[1])
        each = self.problem.rows(np.arange(batch).repeat(n_chains))
        fractions = np.linspace(0, 1, n_sweeps + 1)
        if ends is None:
            spins, gained = anneal(each, fractions[1:], 1, rng, None, base[:, 0])
        else:
            spins = self.completed(ends, rng)
            gained = -anneal(each, fractions[::-1], 1, rng, spins, base[:, 0], backwards=True)[1]
        log_weights = gained[:, 0] + free_spins.log_sums(base, beta, 0.0) - beta * each.offset
        return spins[..., self.retained], self.by_row(log_weights)

    @property
    def is_narrow(self) -> bool:
        n_retained, n_marginalised = self._split.sizes
        if not 0 < _NARROW * n_retained <= n_marginalised or n_retained > _MOST_FLIPPED:
            return False
        return all(map(is_dense, self._matrices[:2]))

    def collapsed_gibbs(
        self, states: Array, powers: Array, rng: np.random.Generator, n_threads: int | None
    ) -> tuple[Array, Array]:
        log_p, fields = self.marginal(states)
        across, among, _ = self._matrices
        own = self._fields[:, 0, 0, self.retained].repeat(len(states) // self.problem.batch, axis=0)
        among = np.empty((0, 0), np.float32) if among is None else np.ascontiguousarray(among)
        beta = float(self.problem.beta)
        spins, gained = collapsed_sweeps(
            states[:, 0], fields[:, 0], own, across, among, beta, powers, rng, n_threads
        )
        return spins[:, None], gained + (powers[-1] - powers[0]) * log_p

    @property
    def stiffness(self) -> float:
        return self.problem.beta * np.abs(self.problem.couplings).sum() / self.n_retained / 2

    def needs_collapse(self, sweeper: Sweeper, if_narrow: bool) -> bool:
        return if_narrow and sweeper.can_collapse and self.is_narrow

    # Answers.

    @property
    def _n_listed(self) -> int:
        """The spins whose states an exact solution lists."""
        problem = self.problem
        if problem.graph.n_edges == 0:
            return 0
        return problem.n_spins if problem.gamma > 0 else self.n_retained

    @property
    def _listing_cost(self) -> float:
        n_listed = self._n_listed
        if self.problem.gamma > 0:
            return 8.0**n_listed * bool(n_listed) if n_listed <= MAX_QUBITS else np.inf
        return (
            2.0**n_listed * self.problem.n_spins * bool(n_listed)
            if n_listed <= MAX_ENUMERATED
            else np.inf
        )

    @cached_property
    def _is_decomposed(self) -> bool:
        """Whether a tree decomposition is the cheaper way to the exact answer."""
        cost = self._listing_cost
        may_pay = cost > _WORTH_DECOMPOSING and self.problem.gamma == 0
        return may_pay and elimination(self.problem.graph).cost < cost

    @cached_property
    def cost(self) -> Cost:
        problem = self.problem
        factor = _COST_OF_WORLD_LINES if problem.gamma > 0 else 1
        sweep = _NANOSECONDS_PER_MULTIPLY_ADD * factor * sweep_work(problem)
        collapsed = self._n_listed * (NANOSECONDS_PER_FLIP + 0.2 * problem.n_spins)
        if self._is_decomposed:
            return Cost(elimination(problem.graph).cost, sweep, collapsed, 16)
        return Cost(self._listing_cost, sweep, collapsed, _STATES_AT_ONCE >> self._n_listed)

    def check_exact(self) -> None:
        if not self._is_decomposed:
            check_listable(self._n_listed, self.problem.gamma > 0)

    def exact(self) -> Solution:
        self.check_exact()
        if self._is_decomposed:
            return TreeDecomposition(self.problem)
        if self.measured is None:
            return closed_form(self.problem)
        if self.unmeasured and self._n_listed:
            return Measurement(self.unmeasured, self.measured)
        means = uncoupled_means(self.problem)
        return Independent(self.problem, (means + self.measured) / (1 + means * self.measured))

    def exact_log_z(self) -> Array:
        self.check_exact()
        if self._is_decomposed:
            return TreeDecomposition(self.problem).log_z
        if self.measured is None:
            return closed_log_z(self.problem)
        if self.unmeasured and self._n_listed:
            return Measurement(self.unmeasured, self.measured).log_z
        outcomes = np.log((1 + self.measured * uncoupled_means(self.problem)) / 2)
        return closed_log_z(self.problem) + outcomes.sum(axis=1, where=self.measured != 0)

    def mean_field(self, n_iterations: int, tolerance: float) -> Independent:
        start = np.zeros(self.problem.n_spins) if self.centre is None else self.centre
        return mean_field(self.problem, start, n_iterations, tolerance)

    def mean_field_log_z(self) -> Array:
        """Dropping gamma can only lower ln Z, so this is a bound in a transverse field too."""
        means = self.mean_field(30, 1e-4).means
        return entropies(means) - self.problem.beta * self.problem.energies(means[:, None])[:, 0]

    def means(self, states: Array) -> Array:
        """A measurement singles out the first slice; otherwise all count."""
        if self.problem.gamma > 0:
            return (states if self.measured is None else states[:, :, :1]).mean(axis=(1, 2))
        retained = states.reshape(-1, *states.shape[2:])[..., self.retained]
        means = self._joined(retained, np.tanh(-self.problem.beta * self.marginal(retained)[1]))
        return means.reshape(len(states), -1, states.shape[3]).mean(axis=1)

    def units(self, spins: Array, rng: np.random.Generator) -> Array:
        return spins

    # What a sampler sees.

    def to_ising(self, propose: bool = False) -> Problem:
        return self.problem

    def conversions(self, propose: bool = False) -> list[str]:
        return []

    def adopted(self, reads: Samples, chains: Chains | None = None) -> Samples:
        """With the fields on the marginalised spins at hand, their means cost little."""
        if chains is None or self.problem.gamma > 0 or chains.states.shape[1] > 1:
            return reads
        means = np.tanh(np.float32(-self.problem.beta) * chains.fields[:, 0])
        values = self._joined(chains.states[:, 0], means)[None]
        smooth = Averages(self.problem, values, normalised(chains.log_weights[None]))
        return Samples(
            self.problem,
            reads.spins,
            reads.counts,
            log_weights=reads.log_weights,
            for_moments=smooth,
        )
