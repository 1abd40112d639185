"""ln P(v) = ln Z(clamped to v) - ln Z, in nats."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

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
    reconciled,
    warn_of_disagreement,
)
from qbm.evaluation.inference import typical_states
from qbm.evaluation.solving import Exact, MeanField, Posterior, enumerates, solve
from qbm.ising import Array, Estimate, Estimates
from qbm.ising.ensemble import draw_spins
from qbm.ising.kinds import padded
from qbm.models.conditioning import Conditioned, condition, given_any_row, unconditioned
from qbm.models.imputation import with_draws
from qbm.models.machine import Machine
from qbm.montecarlo.paths import path_to
from qbm.samplers import Annealer
from qbm.support.errors import check_choice, check_count
from qbm.support.progress import tracked
from qbm.support.randomness import stream
from qbm.support.state import State

METHODS = ("auto", "exact", "annealing", "mean-field", "ais", "reverse-ais")
_PAPERS = ("ais", "reverse-ais")
N_BINARISATIONS = 16
_AT_ANY_COST = 1e30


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
        self.machine, self.seed, self.method, self.n_steps = machine, seed, method, n_steps
        self._chains = chains
        self._effort = effort if method in _PAPERS else replace(effort, fixed=n_steps)
        self._is_quantum, is_final = machine.problem.gamma > 0, effort is LIKELIHOOD
        # In a transverse field, sampling gives only a bound, which serves only a fit's reports.
        n_sweeps = _AT_ANY_COST if self._is_quantum and is_final else effort.usual
        is_cheap = method not in _PAPERS and enumerates(self._free.target, n_sweeps)
        self.exact = method == "exact" or is_cheap
        if self.exact:
            self._free.target.check_exact()
        row = given_any_row(machine).target
        # Where hidden units form no layers, as on a chip's graph, mean field is many nats low.
        is_frustrated = is_final and len(row.problem.graph.colours) > 2 and method != "mean-field"
        self._rows_exact = self.exact or enumerates(row, EACH_ROW.usual)
        self._rows_annealed = (method == "annealing" or is_frustrated) and not self._is_quantum
        self._annealed: Estimate | None = None

    @property
    def _free(self) -> Conditioned:
        """Made anew, since a model that keeps this may be pickled, or shared by threads."""
        return unconditioned(self.machine)

    def per_row(self, rows: Rows) -> Array:
        """Missing values are marginalised."""
        log_z, sampled = self._unnormalised(rows)
        if not sampled.converged:
            warn_of_disagreement("The scores of single rows", "a few tenths of a nat")
        return log_z.mean(axis=0) - self._log_z(rows, warn=True).value

    def mean(self, rows: Rows, warn: bool = True) -> Estimate:
        (log_z, sampled), found = self._unnormalised(rows), self._log_z(rows, warn)
        means = np.average(log_z, axis=1, weights=rows.weights)
        found = replace(found, value=float(means.mean() - found.value))
        if sampled.stderr:
            which = "each row" if self._rows_annealed and not self._rows_exact else "missing cells"
            found = replace(
                found,
                stderr=float(np.hypot(found.stderr, sampled.stderr)),
                method=f"{found.method}; {which} by {sampled.method}",
                converged=found.converged and sampled.converged,
            )
        if not self.exact and (self._is_quantum or sampled.bound):
            kind = "Golden-Thompson" if self._is_quantum else "mean-field"
            method = f"{kind} lower bound, ln Z by {found.method}"
            found = replace(found, method=method, bound="lower")
        if len(means) > 1:
            stderr = float(np.hypot(found.stderr, means.std(ddof=1) / np.sqrt(len(means))))
            method = f"{found.method}; average over {len(means)} binarisations of grey values"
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
            subject = f"The likelihood by {found.method}"
            warn_of_disagreement(subject, f"about {found.stderr:.2g} nats")
        return found

    @cached_property
    def _exact_log_z(self) -> Estimate:
        free = self._free
        if self._is_quantum:  # as a measurement of nothing, it shares the rows' diagonalisation
            nothing = np.full((1, self.machine.n_visible), np.nan)
            (free,) = condition(self.machine, nothing, measured=True)
        return Exact(free.target).log_z.row(0)

    def _anneal(self, rows: Rows) -> Estimate:
        target, rng = self._free.target, stream(self.seed, "ln Z")
        values = 2 * rows.take(rng.permutation(rows.n_rows)[:N_CHAINS]) - 1
        near = typical_states(self._free, self._chains, rng, values)
        effort = replace(self._effort, tolerance=max(0.05, 0.002 * target.n_retained), usual=0)
        return solve(target, effort, rng, lambda: near).log_z.row(0)

    @cached_property
    def _forward(self) -> tuple[Estimate, int]:
        path = path_to(self._free.target, may_collapse=False)
        return forward_ais(path, stream(self.seed, "ln Z"), self.n_steps)

    def _reverse(self, rows: Rows) -> Estimate:
        machine, rng = self.machine, stream(self.seed, "reverse AIS")
        chosen = np.resize(rng.permutation(rows.n_rows), N_CHAINS)
        values = with_draws(machine, 2 * rows.take(chosen) - 1, rng)
        (given,) = condition(machine, draw_spins(values, rng) if rows.is_grey else values)
        hidden = Annealer(n_reads=1).read_from(given.target, {}, rng)[0].spins[:, 0]
        starts = self._free.states_in(given.whole(hidden))
        path = path_to(self._free.target, may_collapse=False)
        return reverse_ais(path, starts, rng, self.n_steps or self._forward[1])

    def _unnormalised(self, rows: Rows) -> tuple[Array, Estimate]:
        """ln Z given each row, as (binarisations, rows); and the error and bound of their mean."""
        found, errors, rng = list[Estimates](), list[Array](), stream(self.seed, "rows")

        def solver(part: Conditioned) -> Posterior:
            is_measured = part.target.measured is not None
            if self.method == "exact" or is_measured or (part.sees_all and self._rows_exact):
                return Exact(part.target)
            if part.sees_all and not self._rows_annealed:
                return MeanField(part.target)
            return solve(part.target, EACH_ROW, rng)

        def log_z(values: Array, shares: Array) -> Array:
            each = np.empty(len(values))
            for part in condition(self.machine, values, solver=solver, measured=self.exact):
                found.append(solver(part).log_z)
                each[part.rows] = found[-1].value
                errors.append(shares[part.rows] * found[-1].stderr)
            return each

        chunks = [
            [log_z(values, shares) for values in _binarisations(chunk, self.seed, rows.is_grey)]
            for chunk, shares in tracked("Rows", rows.parts(), rows.n_chunks)
        ]
        all_rows: Array = np.concatenate(chunks, axis=1)
        stderr = float(np.linalg.norm(np.concatenate(errors)))
        converged = all(part.converged for part in found)
        bound = next((part.bound for part in found if part.bound), None)
        return all_rows, Estimate(0.0, stderr / len(all_rows), METHOD, converged, bound)


def _binarisations(chunk: Array, seed: int, is_grey: bool) -> Iterator[Array]:
    """Spins drawn from grey values. A row's draws depend on that row and the seed alone."""
    if not is_grey:
        yield 2 * chunk - 1
        return
    keys = [zlib.crc32(row.astype(np.float32).tobytes()) for row in chunk]
    streams = [stream(seed, "binarise", key) for key in keys]
    for _ in range(N_BINARISATIONS):
        thresholds = np.array([rng.random(chunk.shape[1]) for rng in streams])
        yield np.where(thresholds < chunk, 1.0, -1.0) + 0 * chunk  # NaN stays NaN


def independent_baseline(train: Rows, test: Rows) -> Estimate:
    """The mean log-likelihood of `test` under independent units, add-one smoothed on `train`."""
    kinds = padded(train.kinds, train.width)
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
