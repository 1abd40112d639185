"""Questions to a machine with categorical or Gaussian units. Only its kept spins are sampled."""

from dataclasses import dataclass, replace

import numpy as np

from qbm.data.rows import Rows
from qbm.evaluation.answers import DRAWS, EACH_ROW, Effort, Settled, annealed_samples, compared
from qbm.evaluation.free_energy import check_equilibrium
from qbm.evaluation.inference import Questions, warn_of_draws, warn_of_rows
from qbm.evaluation.missing import summed_batches
from qbm.evaluation.path import Path, can_sweep
from qbm.ising import Array, Problem
from qbm.ising.ensemble import resample
from qbm.ising.summed import Summed
from qbm.models.machine import Machine
from qbm.models.summing import sides, summed
from qbm.samplers import Population, Sampler
from qbm.samplers.exact import check_exact
from qbm.samplers.registry import for_kinds, for_training
from qbm.samplers.summed_exact import SummedEnumeration
from qbm.support.randomness import stream

_DRAWS_FOR_MEANS = 384


@dataclass(frozen=True, eq=False)
class MixedQuestions:
    """The methods of `Questions`. In answers, a Gaussian unit has its value, and not its spin."""

    machine: Machine
    hints: Array

    @classmethod
    def to(cls, machine: Machine, hints: Array, beta: float = 1.0) -> "MixedQuestions":
        """beta E is the energy of a machine with stronger weights and less noise."""
        assert machine.kinds
        factors, problem = np.ones((1, 1, machine.graph.n_spins)), machine.problem
        factors[..., machine.kinds.gaussian] = beta**-0.5
        couplings = beta * problem.couplings * machine.graph.pair_sums(factors, factors)
        problem = replace(problem, fields=beta * factors[0] * problem.fields, couplings=couplings)
        problem.check_finite()
        return cls(replace(machine, problem=problem, noise=machine.noise * beta**-0.5), hints)

    def hidden_probabilities(self, rows: Rows, by_mean_field: bool, seed: int) -> Array:
        machine, n_visible = self.machine, rows.width
        values = 2 * rows.take(slice(None)) - 1
        holed, found = (
            np.isnan(values).any(axis=1),
            np.empty((rows.n_rows, machine.graph.n_spins - n_visible)),
        )
        if holed.any():
            found[holed] = (self.answers(values[holed], 0, seed)[0][:, n_visible:] + 1) / 2
        if not holed.all():
            scaled = Rows((values[~holed] / machine.scales[:n_visible] + 1) / 2)
            ising = Questions(
                machine.problem,
                np.zeros((1, machine.graph.n_spins)),
                np.empty((0, machine.graph.n_spins), np.int8),
            )
            found[~holed] = ising.hidden_probabilities(scaled, by_mean_field, seed)
        return found

    def complete(self, rows: Array, n_draws: int, seed: int) -> tuple[Array, Array]:
        completed, holed = rows.copy(), np.isnan(rows).any(axis=1)
        draws = np.zeros((len(rows), n_draws, self.machine.graph.n_spins))
        draws[..., : rows.shape[1]] = 2 * rows[:, None] - 1
        if holed.any():
            means, draws[holed] = self.answers(2 * rows[holed] - 1, n_draws, seed)
            completed[holed] = (means[:, : rows.shape[1]] + 1) / 2
        return completed, draws

    def answers(self, values: Array, n_draws: int, seed: int) -> tuple[Array, Array]:
        """Means (rows, n_spins) and draws (rows, n_draws, n_spins), given the values not NaN."""
        rng, joined = stream(seed, "complete"), sides(self.machine.graph).joined
        means, draws, failures = [], [], []
        for _, problem in summed_batches(self.machine, values):
            assert isinstance(problem, Summed)
            if EACH_ROW.enumerates(problem):
                expected = (solution := SummedEnumeration(problem)).expected()
                kept = (
                    solution.draw(n_draws, rng)
                    if n_draws
                    else np.empty((problem.batch, 0, problem.n_spins))
                )
            else:
                found = self._settled(problem, EACH_ROW, max(n_draws, _DRAWS_FOR_MEANS), rng)
                failures += found.gaps[~found.agreed].tolist()
                equal = np.full(found.spins.shape[:2], 1 / found.spins.shape[1])
                expected = problem.expected(found.spins.astype(float), equal)
                kept = found.spins[:, :n_draws]
            means.append(joined(expected.spins, expected.units))
            draws.append(joined(kept, problem.kinds.draw(problem.summed_fields(kept), rng)))
        warn_of_rows(failures, len(values))
        return self._given(np.concatenate(means), values), self._given(
            np.concatenate(draws), values[:, None]
        )

    def _given(self, spins: Array, values: Array) -> Array:
        found = spins * self.machine.scales
        np.copyto(found[..., : values.shape[-1]], values, where=~np.isnan(values))
        return found

    def _settled(
        self, problem: Problem, effort: Effort, n_draws: int, rng: np.random.Generator
    ) -> Settled:
        return annealed_samples(Path.to(problem), self.hints, effort, n_draws, rng)

    def draw(
        self, row: Array, n_draws: int, n_sweeps: int | None, sampler: Sampler | None,
        rng: np.random.Generator,
    ) -> Array:  # fmt: skip
        values, effort = 2 * row[None] - 1, replace(DRAWS, fixed=n_sweeps)
        problem, questions = summed(self.machine, values), self
        if sampler and isinstance(for_training(sampler), Population):
            population = for_kinds(for_training(sampler), problem.kinds)
            _, state = population.read(problem, population.prepare(problem, rng), rng)
            questions, sampler = replace(self, hints=state.get("anneals", state["scouts"])), None
        elif sampler and can_sweep(sampler):  # Gibbs sweeps are what our kernels make
            sampler = None
        if sampler.abilities.exact if sampler else DRAWS.enumerates(problem):
            check_exact(problem)
            kept = SummedEnumeration(problem).draw(n_draws, rng)
        else:
            found = questions._settled(problem, effort, 0 if sampler else n_draws, rng)
            if sampler:
                found = _own_reads(sampler, problem, found, n_draws, rng)
            warn_of_draws(found, sampler)
            kept = found.spins
        units = problem.kinds.draw(problem.summed_fields(kept[0]), rng)
        return self._given(sides(self.machine.graph).joined(kept[0], units), values)


def _own_reads(
    sampler: Sampler, problem: Summed, reference: Settled, n_draws: int, rng: np.random.Generator
) -> Settled:
    check_equilibrium(sampler)
    reads = for_kinds(sampler, problem.kinds).with_reads(n_draws).draw(problem, rng)
    spins = reads.spins[:, rng.permutation(resample(reads.weights[0], n_draws, rng))]
    gaps, agreed = compared(spins.mean(axis=1), reference.means, n_draws, DRAWS.n_chains)
    return Settled(spins, reference.means, gaps, agreed & reference.agreed)
