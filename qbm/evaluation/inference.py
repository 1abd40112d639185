"""Questions to a trained machine. None calls the training sampler, which may cost money.

Rows are (rows, n_visible) in the units of the data, where a bit is 0 or 1 and NaN is missing.
Answers hold the value of every unit: a spin, or a Gaussian unit's number.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from qbm.data.rows import Rows
from qbm.evaluation.answers import EACH_ROW, FULL, Effort, warn_of_gap
from qbm.evaluation.solving import MeanField, Posterior, solve
from qbm.ising import Array
from qbm.ising.ensemble import draw_spins
from qbm.ising.graph import as_slice
from qbm.models.conditioning import Conditioned, condition, unconditioned
from qbm.models.imputation import with_means
from qbm.models.machine import Machine
from qbm.montecarlo.chains import population_in
from qbm.samplers import Sampler
from qbm.samplers.population import kept_states
from qbm.support.progress import progress_bar
from qbm.support.randomness import stream
from qbm.support.state import State

_CELLS_AT_ONCE = 2**17  # which stay in the cache
_FEWEST_ROWS = 128


def typical_states(
    free: Conditioned,
    chains: State,
    rng: np.random.Generator,
    values: Array | None = None,
    always: bool = False,
) -> Array:
    """Of the free machine, from the state `chains` of the sampler that trained it.

    A population is in equilibrium already. Other chains may be stuck, so states near the visible
    `values` (rows, n_visible) join them, as they `always` do if the population is on trial.
    """
    states, machine = kept_states(free.target, chains, rng), free.machine
    if values is None or (population_in(chains) and not always):
        return states
    (given,) = condition(machine, with_means(machine, values))
    means = given.target.mean_field(30, 1e-4).moments(np.zeros(len(values))).means
    return np.concatenate([states, draw_spins(free.states_in(given.whole(means)), rng)])


@dataclass(eq=False)
class Questions:
    """`chains` is the state of the sampler that trained the `machine`, and may be empty."""

    machine: Machine
    chains: State
    seed: int

    @cached_property
    def _typical(self) -> Array:
        """(n, n_spins), at the temperature of training."""
        free, rng = unconditioned(self.machine), stream(self.seed, "near")
        states = typical_states(free, self.chains, rng)
        return np.where(free.whole(free.target.units(states[None], rng))[0] > 0, 1, -1).astype(
            np.int8
        )

    def _solve(
        self, part: Conditioned, effort: Effort, rng: np.random.Generator,
        sampler: Sampler | None = None,
    ) -> Posterior:  # fmt: skip
        if part.target.measured is not None:  # one diagonalisation serves every row
            effort = replace(effort, usual=FULL.usual)
        return solve(part.target, effort, rng, lambda: part.states_in(self._typical), sampler)

    def _answers(
        self, chunks: Iterator[Array], n_rows: int, solver: Callable[[Conditioned], Posterior],
        measured: bool,
    ) -> Iterator[tuple[Array, Conditioned, Posterior]]:  # fmt: skip
        """The indices of some rows at a time, and their answers."""
        first, gaps = 0, list[float]()
        with progress_bar("Rows", n_rows) as task:
            for rows in chunks:
                for part in condition(self.machine, 2 * rows - 1, solver=solver, measured=measured):
                    posterior = solver(part)
                    yield first + np.arange(len(rows))[part.rows], part, posterior
                    gaps += posterior.disagreements.tolist()
                    task.done += part.target.problem.batch
                first += len(rows)
        if gaps:
            warn_of_gap(f"The answers for {len(gaps):,} of {n_rows:,} rows", max(gaps))

    def hidden_probabilities(self, rows: Rows, by_mean_field: bool) -> Array:
        """P(hidden unit = 1 | row) as (rows, n_hidden), with the visible units clamped."""
        rng, n_hidden = stream(self.seed, "transform"), self.machine.graph.n_spins - rows.width

        def solver(part: Conditioned) -> Posterior:
            if by_mean_field and (part.target.cost.exact or self.machine.problem.gamma):
                return MeanField(part.target)
            return self._solve(part, EACH_ROW, rng)

        found = np.empty((rows.n_rows, n_hidden))
        step = max(_CELLS_AT_ONCE // self.machine.graph.n_spins, _FEWEST_ROWS)
        chunks = (rows.take(slice(k, k + step)) for k in range(0, rows.n_rows, step))
        for indices, part, posterior in self._answers(chunks, rows.n_rows, solver, False):
            means = posterior.means
            if not part.sees_all:
                means = part.whole(means)[:, rows.width :]
            ups = 0.5 * means
            ups += 0.5
            found[as_slice(indices)] = ups.clip(0, 1, out=ups)
        return found

    def complete(self, rows: Array, n_draws: int, seed: int) -> tuple[Array, Array]:
        """The rows with the mean of each missing unit, and draws (rows, n_draws, n_spins)."""
        machine, width = self.machine, rows.shape[1]
        completed, incomplete = rows.copy(), np.flatnonzero(np.isnan(rows).any(axis=1))
        draws = np.zeros((len(rows), n_draws, machine.graph.n_spins), np.float32)
        effort, rng = replace(EACH_ROW, n_draws=n_draws), stream(seed, "complete")
        solver, chunks = partial(self._solve, effort=effort, rng=rng), iter([rows[incomplete]])
        for indices, part, posterior in self._answers(chunks, len(incomplete), solver, True):
            means = part.whole(posterior.means)[:, :width] * machine.scales[:width]
            completed[incomplete[indices]] = (means + 1) / 2
            if n_draws:
                draws[incomplete[indices]] = part.whole(posterior.draws()) * machine.scales
        np.clip(completed, 0, 1, out=completed, where=~machine.is_gaussian[:width])
        np.copyto(completed, rows, where=~np.isnan(rows))
        if n_draws:
            np.copyto(draws[..., :width], 2 * rows[:, None] - 1, where=~np.isnan(rows)[:, None])
        return completed, draws

    def draw(
        self, row: Array, effort: Effort, beta: float, sampler: Sampler | None,
        rng: np.random.Generator,
    ) -> Array:  # fmt: skip
        """(n_draws, n_spins), given the units of `row` (n_visible,) that are not NaN."""
        machine = self.machine.with_beta(beta)
        if np.isnan(row).all():
            part = unconditioned(machine)
        else:
            (part,) = condition(machine, 2 * row[None] - 1, measured=True)
        posterior = self._solve(part, effort, rng, sampler)
        spins = part.whole(posterior.draws())[0]
        for gap in posterior.disagreements:
            warn_of_gap("The draws" + ("" if sampler is None else f" by {sampler}"), gap)
        return spins * machine.scales if len(machine.noise) else spins
