"""Questions to a trained machine: draws, hidden means, and the missing part of a row.

None of these calls the training sampler, which may cost money.
"""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qbm.data.rows import Rows
from qbm.evaluation.answers import (
    DRAWS,
    EACH_ROW,
    FULL,
    Effort,
    Settled,
    annealed_samples,
    compared,
    warn_of_disagreement,
)
from qbm.evaluation.free_energy import check_equilibrium
from qbm.evaluation.missing import enumerable_batch
from qbm.evaluation.path import Path, can_sweep
from qbm.ising import Array, Problem
from qbm.ising.ensemble import resample, uncoupled_means
from qbm.ising.spectrum import Spectrum, spins_of
from qbm.models.clamping import Clamp
from qbm.models.machine import Machine
from qbm.models.patterns import by_count, by_pattern
from qbm.samplers import Exact, Population, Sampler
from qbm.samplers.exact import n_enumerated, solve
from qbm.samplers.mean_field import mean_field
from qbm.samplers.registry import for_training
from qbm.support.errors import InputError
from qbm.support.progress import progress_bar, tracked
from qbm.support.randomness import stream

_ROWS_AT_ONCE = 128
_SPINS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Questions:
    """To `problem`, which may be a machine's at another beta. `hints` (n, n_spins) may be none."""

    problem: Problem
    base: Array
    hints: Array

    @classmethod
    def to(cls, machine: Machine, hints: Array, beta: float = 1.0) -> "Questions":
        problem = replace(machine.problem, beta=float(beta))
        problem.check_finite()
        return cls(problem, machine.base_fields, hints)

    def hidden_probabilities(self, rows: Rows, by_mean_field: bool, seed: int) -> Array:
        """P(hidden unit = 1 | row) as (rows, n_hidden), with the visible units clamped."""
        if by_mean_field and self.problem.gamma > 0:
            raise InputError("Mean field is classical, and this model has a transverse field.")
        if rows.has_holes:
            return self._means_given(rows.take(slice(None)), 0, seed, True)[0][:, rows.width :]
        clamp, failures = Clamp(self.problem.graph, np.arange(rows.width)), []
        chances, step = np.empty((rows.n_rows, len(clamp.free))), self._batch_size(clamp)
        for k, first in enumerate(tracked("Rows", range(0, rows.n_rows, step))):
            seen = 2 * rows.take(part := slice(first, first + step)) - 1
            if by_mean_field or not clamp.graph.n_edges:
                clamped, usual = clamp.apply(self.problem, seen[None]), self.base[0, clamp.free]
                means = (
                    mean_field(clamped, np.tanh(-usual), 60, 0).means
                    if clamp.graph.n_edges
                    else uncoupled_means(clamped)
                )
            else:
                _, means, gaps, agreed = self._clamped(
                    clamp, seen, EACH_ROW, 0, stream(seed, "transform", k)
                )
                failures += gaps[~agreed].tolist()
            chances[part] = np.clip((means + 1) / 2, 0, 1)
        warn_of_rows(failures, rows.n_rows)
        return chances

    def complete(self, rows: Array, n_draws: int, seed: int) -> tuple[Array, Array]:
        """For `rows` (rows, n_visible) with holes: P(unit = 1 | the rest of its row), and draws.

        The draws are spins (rows, n_draws, n_spins), or their means where a grey value was seen.
        """
        chances, draws = self._means_given(rows, n_draws, seed, False)
        return chances[:, : rows.shape[1]], draws

    def _means_given(
        self, rows: Array, n_draws: int, seed: int, whole_rows_too: bool
    ) -> tuple[Array, Array]:
        """The chances (rows, n_spins) of all units, and the draws."""
        chances, failures = np.pad(rows, ((0, 0), (0, self.problem.n_spins - rows.shape[1]))), []
        draws = np.zeros((len(rows), n_draws, self.problem.n_spins), np.float32)
        draws[..., : rows.shape[1]] = 2 * rows[:, None] - 1
        is_left: Array = np.isnan(rows).sum(axis=1) + whole_rows_too > 0
        rng = stream(seed, "complete")

        def keep(batch: Array, free: Array, found: Settled) -> None:
            chances[batch[:, None], free], is_left[batch] = (found.means + 1) / 2, False
            draws[batch[:, None], :, free] = found.spins.swapaxes(1, 2)
            failures.extend(found.gaps[~found.agreed].tolist())
            task.done += len(batch)

        with progress_bar("Rows", is_left.sum()) as task:
            if self.problem.gamma == 0:
                for batch, free, problem in by_count(self.problem, 2 * rows - 1, enumerable_batch):
                    keep(batch, free, _solved(problem, n_draws, rng))
            left = np.flatnonzero(is_left)
            for missing, alike in by_pattern(np.isnan(rows[left])):
                clamp = Clamp(self.problem.graph, np.flatnonzero(~missing))
                rng = stream(seed, "complete", zlib.crc32(missing.tobytes()))
                step = self._batch_size(clamp) if len(alike) > 1 else 1
                for batch in np.split(left[alike], range(step, len(alike), step)):
                    seen = 2 * rows[batch][:, ~missing] - 1
                    keep(batch, clamp.free, self._given(clamp, seen, EACH_ROW, n_draws, rng))
        warn_of_rows(failures, len(rows))
        return chances.clip(0, 1, out=chances), draws

    def draw(
        self, row: Array, n_draws: int, n_sweeps: int | None, sampler: Sampler | None,
        rng: np.random.Generator,
    ) -> Array:  # fmt: skip
        """Spins (n_draws, n_spins), given the units of `row` (n_visible,) that are not NaN.

        Those keep their values, or their signs if they are grey.
        """
        clamp = Clamp(self.problem.graph, np.flatnonzero(~np.isnan(row)))
        seen, effort = 2 * row[None, clamp.held] - 1, replace(DRAWS, fixed=n_sweeps)
        if sampler is None:
            found = self._given(clamp, seen, effort, n_draws, rng)
        else:
            found = self._by_sampler(sampler, clamp, seen, effort, n_draws, rng)
        warn_of_draws(found, sampler)
        if not len(clamp.held):
            return found.spins[0]
        spins = np.empty((n_draws, self.problem.n_spins), np.int8)
        spins[:, clamp.held], spins[:, clamp.free] = np.where(seen > 0, 1, -1), found.spins[0]
        return spins

    def _batch_size(self, clamp: Clamp) -> int:
        row = clamp.apply(self.problem, np.zeros((1, 1, len(clamp.held))))
        size = EACH_ROW.n_chains * self.problem.n_spins * (32 if self.problem.gamma else 1)
        if EACH_ROW.enumerates(row):
            size = 2 ** n_enumerated(row) if row.graph.n_edges else 1
        return int(np.clip(_SPINS_AT_ONCE // size, 1, _ROWS_AT_ONCE))

    def _given(
        self, clamp: Clamp, seen: Array, effort: Effort, n_draws: int, rng: np.random.Generator,
        sweeper: Sampler | None = None,
    ) -> Settled:  # fmt: skip
        """Of the free spins. Conditioning on a measurement is not clamping: the seen qubits still
        feel gamma."""
        problem = self.problem
        if problem.gamma == 0 or len(clamp.held) == 0 or problem.graph.n_edges == 0:
            return self._clamped(clamp, seen, effort, n_draws, rng, sweeper)
        if sweeper is None and FULL.enumerates(problem):
            return self._from_outcomes(clamp, seen, n_draws, rng)
        measured = clamp.fill(np.where(seen > 0, 1, -1), 0.0)
        path = Path.to(problem.rows(np.zeros(len(seen), int)), self.base, sweeper, measured)
        found = annealed_samples(path, self.hints, effort, n_draws, rng)
        return found._replace(spins=found.spins[..., clamp.free], means=found.means[:, clamp.free])

    def _clamped(
        self, clamp: Clamp, seen: Array, effort: Effort, n_draws: int, rng: np.random.Generator,
        sweeper: Sampler | None = None,
    ) -> Settled:  # fmt: skip
        problem = clamp.apply(self.problem, seen[None])
        if problem.graph.n_edges and (sweeper or not effort.enumerates(problem)):
            path = Path.to(problem, self.base[:, clamp.free], sweeper)
            return annealed_samples(path, self.hints[:, clamp.free], effort, n_draws, rng)
        return _solved(problem, n_draws, rng)

    @cached_property
    def _outcomes(self) -> Array:
        return Spectrum(self.problem).probabilities[0]

    def _from_outcomes(
        self, clamp: Clamp, seen: Array, n_draws: int, rng: np.random.Generator
    ) -> Settled:
        states = spins_of(np.arange(len(self._outcomes)), self.problem.n_spins)
        weights = self._outcomes * np.prod(1 + seen[:, None] * states[:, clamp.held], axis=2)
        weights, free = weights / weights.sum(axis=1, keepdims=True), states[:, clamp.free]
        draws = free[np.array([rng.choice(len(free), n_draws, p=row) for row in weights])]
        return Settled.exactly(draws, weights @ free)

    def _by_sampler(
        self, sampler: Sampler, clamp: Clamp, seen: Array, effort: Effort, n_draws: int,
        rng: np.random.Generator,
    ) -> Settled:  # fmt: skip
        """It sweeps the population, proposes to it, or else gives its own reads, which we check."""
        problem = clamp.apply(self.problem, seen[None])
        if can_sweep(sampler):
            sampler.prepare(problem, rng)
            return self._given(clamp, seen, effort, n_draws, rng, sampler)
        if problem.gamma > 0 and len(clamp.held):
            if not sampler.abilities.exact:
                raise InputError(f"{sampler} cannot condition on a measurement. Use 'sqa'.")
            Exact().prepare(self.problem, rng)
            return self._from_outcomes(clamp, seen, n_draws, rng)
        if isinstance(population := for_training(sampler), Population):
            _, state = population.read(problem, population.prepare(problem, rng), rng)
            proposed = state.get("anneals", state["scouts"])
            hints = clamp.fill(seen.repeat(len(proposed), axis=0), proposed).astype(np.int8)
            return replace(self, hints=hints)._given(clamp, seen, effort, n_draws, rng)
        check_equilibrium(sampler)
        reads = sampler.with_reads(n_draws).draw(problem, rng)
        if (n_read := int(reads.counts.sum())) < n_draws:
            raise InputError(f"Only {n_read:,} of the {n_draws:,} reads passed the vote. Lower it.")
        spins = reads.spins[:, rng.permutation(resample(reads.weights[0], n_draws, rng))]
        if sampler.abilities.exact:
            return Settled.exactly(spins, spins.mean(axis=1))
        reference = self._given(clamp, seen, replace(effort, fixed=None), 0, rng)
        n_reference = effort.n_chains if reference.gaps.any() else np.inf
        gaps, agreed = compared(spins.mean(axis=1), reference.means, n_draws, n_reference)
        return Settled(spins, reference.means, gaps, agreed & reference.agreed)


def _solved(problem: Problem, n_draws: int, rng: np.random.Generator) -> Settled:
    solution = solve(problem)
    means = solution.moments(np.zeros(problem.batch)).means
    none = np.empty((problem.batch, 0, problem.n_spins), np.int8)
    return Settled.exactly(solution.draw(n_draws, rng) if n_draws else none, means)


def warn_of_draws(found: Settled, sampler: Sampler | None) -> None:
    if not found.agreed[0]:
        subject = "The draws" + ("" if sampler is None else f" by {sampler}")
        warn_of_disagreement(subject, f"{found.gaps[0]:.2f} in the chance that a unit is on")


def warn_of_rows(gaps: list[float], n_rows: int) -> None:
    if gaps:
        subject = f"The answers for {len(gaps):,} of {n_rows:,} rows"
        warn_of_disagreement(subject, f"up to {max(gaps):.2f} in the chance that a unit is on")
