"""ln P(v) = ln Z(clamped to v) - ln Z, in nats."""

import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import xlogy

from qbm.data.rows import Rows
from qbm.evaluation.ais import N_CHAINS, forward_ais, reverse_ais
from qbm.evaluation.free_energy import estimate_free_energy
from qbm.ising import Array, Estimate
from qbm.ising.ensemble import draw_spins
from qbm.ising.spectrum import Spectrum, states_of
from qbm.models.machine import Machine
from qbm.samplers import Annealer, QuantumAnnealer
from qbm.samplers.exact import check_exact, exact_cost, exact_log_z
from qbm.samplers.mean_field import mean_field_log_z
from qbm.support.errors import InputError, check_choice, check_count
from qbm.support.randomness import stream

METHODS = ("auto", "exact", "ais", "reverse-ais")
N_BINARISATIONS = 16
# In the nanoseconds of `exact_cost`: for Z, which is needed once, and for each clamped row.
_AFFORDABLE = 2.0**36
_AFFORDABLE_CLASSICAL = 2.0**32
_AFFORDABLE_PER_ROW = 2.0**24


class Likelihood:
    """Scores rows under one machine, and keeps ln Z between calls.

    `method="auto"` is exact where that takes seconds, and otherwise AIS. `n_steps` sets the length
    of AIS, which by default grows until the chains agree.
    """

    def __init__(
        self, machine: Machine, seed: int, method: str = "auto", n_steps: int | None = None
    ) -> None:
        check_choice("method", method, METHODS)
        if n_steps is not None:
            check_count("n_steps", n_steps, high=10**8)
        problem = machine.problem
        if method == "exact":
            check_exact(problem)
        elif method != "auto" and problem.gamma > 0:
            raise InputError("AIS is classical. Where gamma > 0, use method='auto' or 'exact'.")
        affordable = _AFFORDABLE if problem.gamma > 0 else _AFFORDABLE_CLASSICAL
        self.machine, self.seed, self.method, self.n_steps = machine, seed, method, n_steps
        self.exact = method == "exact" or (method == "auto" and exact_cost(problem) <= affordable)
        self._clamp = machine.visible_clamp()
        row_cost = exact_cost(self._clamp.apply(problem, np.zeros((1, 1, machine.n_visible))))
        self._rows_exact = self.exact or row_cost <= _AFFORDABLE_PER_ROW

    def per_row(self, rows: Rows) -> Array:
        return self._unnormalised(rows).mean(axis=0) - self._log_z(rows).value

    def mean(self, rows: Rows, check: bool = True) -> Estimate:
        """With `check`, an automatic AIS estimate is compared with reverse AIS."""
        draws, log_z = self._unnormalised(rows).mean(axis=1), self._log_z(rows)
        value, stderr, notes = draws.mean() - log_z.value, log_z.stderr, [log_z.method]
        if self.machine.problem.gamma > 0 and not self.exact:
            notes = [f"Golden-Thompson lower bound, ln Z by {log_z.method}"]
        elif not self._rows_exact:
            notes = [f"mean-field lower bound, ln Z by {log_z.method}"]
        if check and self.method == "auto" and log_z.method == "AIS":
            reverse = self._reverse(rows)
            gap = reverse.value - log_z.value
            notes.append(f"reverse AIS gives {value - gap:.2f} +- {reverse.stderr:.2f}")
            if gap > 1 + 3 * np.hypot(log_z.stderr, reverse.stderr):
                stderr = float(np.hypot(stderr, gap / 2))
                warnings.warn(
                    f"AIS and reverse AIS differ by {gap:.1f} nats, so the likelihood may be too"
                    " high by as much. Pass a larger n_steps to log_likelihood.",
                    stacklevel=4,
                )
        if len(draws) > 1:
            stderr = float(np.hypot(stderr, draws.std(ddof=1) / np.sqrt(len(draws))))
            notes.append(f"average over {len(draws)} binarisations of grey values")
        return Estimate(float(value), stderr, "; ".join(notes))

    def _log_z(self, rows: Rows) -> Estimate:
        return self._reverse(rows) if self.method == "reverse-ais" else self._forward[0]

    @cached_property
    def _spectrum(self) -> Spectrum:
        return Spectrum(self.machine.problem)

    @cached_property
    def _forward(self) -> tuple[Estimate, int]:
        problem, rng = self.machine.problem, stream(self.seed, "ln Z")
        if self.exact:
            diagonalised = problem.gamma > 0 and problem.graph.n_edges > 0
            log_z = self._spectrum.log_z if diagonalised else exact_log_z(problem)
            return Estimate(float(log_z[0]), 0.0, "exact"), 0
        if problem.gamma > 0:
            free = estimate_free_energy(problem, QuantumAnnealer(), rng, tolerance=0.002)
            return replace(free, value=-free.value), 0
        return forward_ais(problem, self.machine.base_fields, rng, self.n_steps)

    def _reverse(self, rows: Rows) -> Estimate:
        machine, rng = self.machine, stream(self.seed, "reverse AIS")
        chosen = np.resize(rng.permutation(rows.n_rows), N_CHAINS)
        visible = draw_spins(2 * rows.take(chosen) - 1, rng)
        hidden = Annealer(n_reads=1).draw(self._clamp.apply(machine.problem, visible[None]), rng)
        starts = self._clamp.fill(visible, hidden.spins[:, 0])
        n_steps = self.n_steps or self._forward[1]
        return reverse_ais(machine.problem, machine.base_fields, starts, rng, n_steps)

    def _unnormalised(self, rows: Rows) -> Array:
        """ln Z clamped to each row, as (binarisations, rows)."""
        score = self._row_scorer()
        chunks = [
            [score(draw) for draw in _binarisations(chunk, self.seed, rows.is_binary)]
            for chunk in rows.chunks()
        ]
        return np.concatenate(chunks, axis=1)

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
        log_z = exact_log_z if self._rows_exact else mean_field_log_z
        return lambda spins: log_z(self._clamp.apply(problem, spins[None]))


def _binarisations(chunk: Array, seed: int, is_binary: bool) -> Iterator[Array]:
    """Spins drawn from grey values. A row's draws depend on that row and the seed alone."""
    if is_binary:
        yield 2 * chunk - 1
        return
    keys = [zlib.crc32(row.astype(np.float32).tobytes()) for row in chunk]
    streams = [stream(seed, "binarise", key) for key in keys]
    for _ in range(N_BINARISATIONS):
        thresholds = np.array([rng.random(chunk.shape[1]) for rng in streams])
        yield np.where(thresholds < chunk, 1.0, -1.0)


def independent_baseline(train: Rows, test: Rows) -> Estimate:
    """The mean log-likelihood of `test` under independent units, add-one smoothed on `train`."""
    on = (train.means * train.n_rows + 1) / (train.n_rows + 2)
    value = (xlogy(test.means, on) + xlogy(1 - test.means, 1 - on)).sum()
    return Estimate(float(value), 0.0, "exact")
