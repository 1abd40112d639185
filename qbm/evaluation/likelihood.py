"""ln P(v) = ln Z(clamped to v) - ln Z, in nats."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy.special import xlogy
from scipy.stats import norm

from qbm.data.rows import Rows
from qbm.evaluation.ais import N_CHAINS, forward_ais, reverse_ais
from qbm.evaluation.answers import (
    EACH_ROW,
    LIKELIHOOD,
    METHOD,
    Effort,
    annealed_log_z,
    reconciled,
    warn_of_disagreement,
)
from qbm.evaluation.hints import hints_for
from qbm.evaluation.missing import holed_log_z
from qbm.evaluation.path import Path
from qbm.ising import Array, Estimate
from qbm.ising.ensemble import draw_spins
from qbm.ising.kinds import BINARY, Kinds
from qbm.ising.spectrum import Spectrum, states_of
from qbm.models.holes import with_draws
from qbm.models.machine import Machine
from qbm.models.summing import free_problem
from qbm.samplers import Annealer
from qbm.samplers.exact import check_exact, exact_cost, exact_log_z, n_enumerated
from qbm.samplers.mean_field import mean_field_log_z
from qbm.support.errors import InputError, check_choice, check_count
from qbm.support.progress import tracked
from qbm.support.randomness import stream
from qbm.support.state import State

METHODS = ("auto", "exact", "annealing", "mean-field", "ais", "reverse-ais")
_PAPERS = ("ais", "reverse-ais")
N_BINARISATIONS = 16


class Likelihood:
    """Scores rows under one machine, and keeps ln Z between calls.

    `chains` is the training sampler's state. `method="auto"` is exact where that is cheap, and
    otherwise population annealing. `n_steps` fixes the length of the anneals.
    """

    def __init__(
        self, machine: Machine, chains: State, seed: int, method: str = "auto",
        n_steps: int | None = None, effort: Effort = LIKELIHOOD,
    ) -> None:  # fmt: skip
        check_choice("method", method, METHODS)
        if n_steps is not None:
            check_count("n_steps", n_steps, high=10**8)
        machine.problem.check_finite()
        problem = self._free = free_problem(machine)
        if method == "exact":
            check_exact(problem)
        elif method in _PAPERS and (problem.gamma > 0 or machine.kinds):
            raise InputError(
                "AIS is classical, and for binary units. Where gamma > 0, or units are of other"
                " kinds, use method='auto' or 'exact'."
            )
        # In a transverse field, sampling gives only a bound, which serves only a fit's reports.
        at_any_cost = problem.gamma > 0 and effort is LIKELIHOOD
        cheap = np.isfinite(exact_cost(problem)) if at_any_cost else effort.enumerates(problem)
        self.machine, self.seed, self.method, self.n_steps = machine, seed, method, n_steps
        self.exact = method == "exact" or (method not in _PAPERS and cheap)
        self._effort = effort if method in _PAPERS else replace(effort, fixed=n_steps)
        self._chains, self._clamp = chains, machine.visible_clamp()
        any_row = self._clamp.apply(machine.problem, np.zeros((1, 1, machine.n_visible)))
        self._rows_exact = self.exact or EACH_ROW.enumerates(any_row)
        # Where hidden units form no layers, as on a chip's graph, mean field is many nats low.
        frustrated = (
            effort is LIKELIHOOD and len(any_row.graph.colours) > 2 and method != "mean-field"
        )
        wanted = method == "annealing" or frustrated
        self._rows_annealed = wanted and not (self._rows_exact or problem.gamma > 0)
        self._annealed: Estimate | None = None

    def per_row(self, rows: Rows) -> Array:
        """Missing cells are summed out."""
        draws, holed = self._unnormalised(rows)
        if not holed.converged:
            warn_of_disagreement("The scores of single rows", "a few tenths of a nat")
        return draws.mean(axis=0) - self._log_z(rows, warn=True).value

    def mean(self, rows: Rows, warn: bool = True) -> Estimate:
        (draws, holed), found = self._unnormalised(rows), self._log_z(rows, warn)
        draws = np.average(draws, axis=1, weights=rows.weights)
        found = replace(found, value=float(draws.mean() - found.value))
        if holed.stderr:
            summed = "each row" if self._rows_annealed else "missing cells"
            found = replace(
                found,
                stderr=float(np.hypot(found.stderr, holed.stderr)),
                method=f"{found.method}; {summed} by {holed.method}",
                converged=found.converged and holed.converged,
            )
        quantum = self.machine.problem.gamma > 0
        if not self.exact and (quantum or not (self._rows_exact or self._rows_annealed)):
            kind = "Golden-Thompson" if quantum else "mean-field"
            found = replace(
                found, method=f"{kind} lower bound, ln Z by {found.method}", bound="lower"
            )
        if len(draws) > 1:
            stderr = float(np.hypot(found.stderr, draws.std(ddof=1) / np.sqrt(len(draws))))
            method = f"{found.method}; average over {len(draws)} binarisations of grey values"
            found = replace(found, stderr=stderr, method=method)
        return found

    def _log_z(self, rows: Rows, warn: bool) -> Estimate:
        if self.exact:
            return self._exact_log_z
        found = self._annealed = self._annealed or self._anneal(rows)
        if self.method in _PAPERS:
            papers = self._forward[0] if self.method == "ais" else self._reverse(rows)
            found = reconciled(papers, found, 0.0)
        if warn and not found.converged:
            warn_of_disagreement(
                f"The likelihood by {found.method}", f"about {found.stderr:.2g} nats"
            )
        return found

    @cached_property
    def _spectrum(self) -> Spectrum:
        return Spectrum(self.machine.problem)

    @cached_property
    def _exact_log_z(self) -> Estimate:
        problem = self._free
        diagonalised = problem.gamma > 0 and problem.graph.n_edges > 0
        log_z = self._spectrum.log_z if diagonalised else exact_log_z(problem)
        return Estimate(float(log_z[0]), 0.0, "exact")

    def _anneal(self, rows: Rows) -> Estimate:
        machine, rng = self.machine, stream(self.seed, "ln Z")
        visible = 2 * rows.take(rng.permutation(rows.n_rows)[:N_CHAINS]) - 1
        hints = hints_for(machine, self._chains, visible, rng)
        target = max(0.05, 0.002 * n_enumerated(self._free))
        return annealed_log_z(Path.of(machine), hints, self._effort, target, rng)[0]

    @cached_property
    def _forward(self) -> tuple[Estimate, int]:
        machine = self.machine
        return forward_ais(
            machine.problem, machine.base_fields, stream(self.seed, "ln Z"), self.n_steps
        )

    def _reverse(self, rows: Rows) -> Estimate:
        machine, rng = self.machine, stream(self.seed, "reverse AIS")
        chosen = np.resize(rng.permutation(rows.n_rows), N_CHAINS)
        visible = draw_spins(with_draws(machine, 2 * rows.take(chosen) - 1, rng), rng)
        hidden = Annealer(n_reads=1).draw(self._clamp.apply(machine.problem, visible[None]), rng)
        starts = self._clamp.fill(visible, hidden.spins[:, 0])
        n_steps = self.n_steps or self._forward[1]
        return reverse_ais(machine.problem, machine.base_fields, starts, rng, n_steps)

    def _unnormalised(self, rows: Rows) -> tuple[Array, Estimate]:
        """ln Z clamped to each row, as (binarisations, rows); and the error of sampled rows."""
        score, sampled = self._row_scorer(), list[Estimate]()
        errors = list[float]()

        def with_holes(spins: Array, shares: Array) -> Array:
            if not (holed := np.isnan(spins).any(axis=1) | self._rows_annealed).any():
                return score(spins)
            log_z = np.empty(len(spins))
            if not holed.all():
                log_z[~holed] = score(spins[~holed])
            found = holed_log_z(self.machine, spins[holed], self.method == "exact", self.seed)
            log_z[holed] = [row.value for row in found]
            sampled.extend(found)
            errors.extend(shares[holed] * [row.stderr for row in found])
            return log_z

        plain = rows.is_binary or self.machine.kinds is not None
        chunks = [
            [with_holes(draw, shares) for draw in _binarisations(chunk, self.seed, plain)]
            for chunk, shares in tracked("Rows", rows.parts(), rows.n_chunks)
        ]
        draws: Array = np.concatenate(chunks, axis=1)
        stderr = float(np.linalg.norm(errors)) / len(draws)
        return draws, Estimate(0.0, stderr, METHOD, all(row.converged for row in sampled))

    def _row_scorer(self) -> Callable[[Array], Array]:
        problem = self.machine.problem
        if problem.gamma > 0 and self.exact and problem.graph.n_edges:
            marginal = self._spectrum.probabilities.reshape(-1, 2**self.machine.n_visible).sum(
                axis=0
            )
            return lambda spins: np.log(marginal[states_of(spins)]) + self._spectrum.log_z
        if problem.gamma > 0 and not problem.graph.n_edges:
            raise InputError("A quantum machine needs at least one coupling to be scored.")
        # Dropping gamma can only lower ln Z, so the classical mean field still gives a bound.
        machine, visible = self.machine, self._clamp.held
        bound = partial(mean_field_log_z, start=machine.centre[self._clamp.free])
        log_z = exact_log_z if self._rows_exact else bound

        def score(values: Array) -> Array:
            spins = values / machine.scales[visible] if machine.kinds else values
            own = machine.own_energies(visible, spins) if machine.kinds else 0
            return log_z(self._clamp.apply(problem, spins[None])) - own

        return score


def _binarisations(chunk: Array, seed: int, is_binary: bool) -> Iterator[Array]:
    """Spins drawn from grey values. A row's draws depend on that row and the seed alone."""
    if is_binary:
        yield 2 * chunk - 1
        return
    keys = [zlib.crc32(row.astype(np.float32).tobytes()) for row in chunk]
    streams = [stream(seed, "binarise", key) for key in keys]
    for _ in range(N_BINARISATIONS):
        thresholds = np.array([rng.random(chunk.shape[1]) for rng in streams])
        yield np.where(thresholds < chunk, 1.0, -1.0) + 0 * chunk  # NaN stays NaN


def independent_baseline(train: Rows, test: Rows) -> Estimate:
    """The mean log-likelihood of `test` under independent units, add-one smoothed on `train`."""
    kinds = train.kinds or Kinds.of([BINARY] * train.width)
    n_seen, sums, squares = (
        train.n_counted
        * sum(
            shares @ np.nan_to_num(part**power * ~np.isnan(part)) for part, shares in train.parts()
        )
        for power in range(3)
    )
    sizes = np.full(train.width, 2)
    sizes[kinds.categorical] = kinds.levels.spread(kinds.levels.sizes)
    on, real, total = np.add(sums, 1) / (n_seen + sizes), kinds.gaussian, 0.0
    mean = np.divide(sums, n_seen)[real]
    spread = 2 * np.sqrt(np.divide(squares, n_seen)[real] - mean**2)
    for chunk, shares in test.parts():
        discrete, shares = np.append(kinds.binary, kinds.categorical), shares[:, None]
        total += np.nansum(shares * xlogy(chunk[:, discrete], on[discrete]))
        total += np.nansum(shares * xlogy(1 - chunk[:, kinds.binary], 1 - on[kinds.binary]))
        total += np.nansum(shares * norm.logpdf(2 * chunk[:, real], 2 * mean, spread))
    return Estimate(float(total), 0.0, "exact")
