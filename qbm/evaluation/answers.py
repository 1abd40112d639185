"""ln Z and draws of a target by population annealing, checked from a second start.

The anneals grow fourfold until their two starts agree, or until the next would pass the effort.
They grow in length where the starts differ, and in chains where only their noise is too large.
"""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from qbm.evaluation.population_annealing import PopulationAnnealing
from qbm.evaluation.search import deep_states, is_frozen
from qbm.evaluation.wells import Wells
from qbm.ising import Array, Estimate
from qbm.ising.trotter import trotter_error
from qbm.montecarlo.paths import Path
from qbm.support.progress import tracked

METHOD = "population annealing"
MAX_SWEEPS = 2**16
_NANOSECONDS_PER_DRAW = 1.2e5  # between two from one chain, or longer if the effort allows
_N_SNAPSHOTS = 4
_AMPLE_SWEEPS = 1600
_MOST_GROWTH, _MOST_SPINS = 16, 2**24  # of the number of chains; in all of them


@dataclass(frozen=True)
class Effort:
    """`n_chains` for each row (up to `most_chains` for many draws), of `first` sweeps and up.

    `seconds` limits the estimated CPU time of one anneal of a row. A whole answer may take about
    three times that. `usual` is about the sweeps of all chains in an ordinary answer. `fixed` is a
    length that a user chose, and that does not grow. `tolerance` is the error of ln Z to aim for,
    and a gap too small to pursue. `n_draws` are wanted of each row. `search_seconds` may go to
    `deep_states`, for one frozen row of which nothing typical is known.
    """

    n_chains: int
    first: int
    seconds: float
    n_quenches: int
    usual: int = 0
    most_chains: int = 0
    fixed: int | None = None
    tolerance: float = 0.05
    n_draws: int = 0
    search_seconds: float = 0.0

    def for_draws(self, path: Path) -> "Effort":
        """Many draws can show a small bias, so they get more chains and a longer first anneal.

        Length comes first: no number of chains makes up for an anneal that is too short.
        """
        affordable = 1e9 * self.seconds / (path.cost(1024) / 1024 * _AMPLE_SWEEPS)
        n_chains = int(max(self.n_chains, min(self.n_draws, self.most_chains, affordable)))
        first = min(4 * self.n_draws / n_chains, 1e9 * self.seconds / path.cost(n_chains))
        return replace(self, n_chains=n_chains, first=int(max(self.first, first)))

    def longer(self, path: Path, n_chains: int, n_sweeps: int) -> int | None:
        longest = min(1e9 * self.seconds / path.cost(n_chains), MAX_SWEEPS)
        return (
            int(min(4 * n_sweeps, longest)) if 2 * n_sweeps <= longest and not self.fixed else None
        )

    def lengths(self, path: Path) -> Iterator[int]:
        n_sweeps: int | None = self.fixed or self.first
        while n_sweeps:
            yield n_sweeps
            n_sweeps = self.longer(path, self.n_chains, n_sweeps)

    def allows(self, path: Path, n_chains: int, n_sweeps: int) -> bool:
        """Whether the chains may grow to this number."""
        n_spins = n_chains * path.n_slices * path.problem.fields.size
        fits = n_chains <= _MOST_GROWTH * self.n_chains and n_spins <= _MOST_SPINS
        return fits and not self.fixed and n_sweeps * path.cost(n_chains) <= 1e9 * self.seconds


FULL = Effort(n_chains=256, first=100, seconds=20.0, n_quenches=1024, usual=1_000_000)
# A published likelihood is worth a long wait, which only a model that needs it gets.
LIKELIHOOD = replace(FULL, seconds=60.0)
DRAWS = replace(FULL, seconds=10.0, most_chains=1024)
EACH_ROW = Effort(n_chains=96, first=24, seconds=0.25, n_quenches=64, usual=10_000, tolerance=0.1)
# For the reports of a fit.
PASSING = Effort(n_chains=128, first=50, seconds=0.6, n_quenches=512, usual=100_000)


def warn_of_disagreement(subject: str, size: str) -> None:
    warnings.warn(
        f"{subject} did not converge: at the limit of effort, a second way to the same answer still"
        f" differs by {size}.",
        ConvergenceWarning,
        stacklevel=4,
    )


def warn_of_gap(subject: str, gap: float) -> None:
    warn_of_disagreement(subject, f"{gap:.2f} in the probability that a unit is on")


def checked(estimate: Estimate, other: Estimate, tolerance: float = 0.0) -> Estimate:
    """`estimate`, with an error that covers whatever gap to `other` their noise cannot explain."""
    gap, noise = abs(estimate.value - other.value), math.hypot(estimate.stderr, other.stderr)
    agreed = gap <= max(3 * noise, tolerance)
    unexplained = math.sqrt(max(gap**2 - 4 * noise**2, 0)) if agreed else gap
    converged = agreed and estimate.converged and other.converged
    stderr = math.hypot(estimate.stderr, unexplained, 0 if other.converged else other.stderr)
    return replace(estimate, stderr=stderr, converged=converged)


def annealed_log_z(
    path: Path, near: Array | None, effort: Effort, rng: np.random.Generator
) -> list[Estimate]:
    """Of each row."""
    tolerance = effort.tolerance
    run, problem = (
        PopulationAnnealing.begin(path, effort.n_chains, near, effort.n_quenches, rng),
        path.problem,
    )
    trotter = trotter_error(problem, path.n_slices) * problem.n_spins
    rounding = 1e-6 * (problem.n_spins + problem.beta * problem.largest_fields().sum(axis=1))
    found, rows = dict[int, Estimate](), list(range(problem.batch))
    n_sweeps: int | None = effort.fixed or effort.first
    wells = None
    if effort.search_seconds and is_frozen(path, run.centres[0], run.cool(12).log_z[0]):
        floors = run.admit(deep_states(path, run.centres[0], effort.search_seconds, rng))
        wells = None if problem.gamma else Wells(path.target, floors, rng)
    while n_sweeps:
        has_failed = not all(estimate.converged for estimate in found.values())
        run.is_hard |= has_failed and n_sweeps > PASSING.first
        run.is_hard |= not effort.longer(run.path, run.n_chains, n_sweeps)
        cooled = run.cool(n_sweeps)
        run.learn_from(cooled.states)
        run.cold = run.hold(run.cold, n_sweeps // 4)
        heated = run.heat(n_sweeps)
        for row, *both, bias in zip(rows, *cooled[1:], *heated, strict=True):
            forward, backward = (
                Estimate(float(log_z), math.sqrt(variance), METHOD)
                for log_z, variance in (both[:2], both[2:])
            )
            found[row] = reconciled(forward, backward, tolerance, float(bias))
            if wells and (by_wells := wells.weighed(forward, cooled.states, run.cold)):
                found[row] = by_wells
        left = [
            k for k, r in enumerate(rows) if not found[r].converged or found[r].stderr > tolerance
        ]
        if not left:
            break
        run.keep_rows(np.array(left))
        rows = [rows[k] for k in left]
        gaps = np.maximum(np.abs(cooled.log_z - heated[0]), heated[2])
        is_noise = (gaps <= 3 * np.sqrt(cooled.variance))[left].all()
        longer = effort.longer(run.path, run.n_chains, n_sweeps)
        if (is_noise or not longer) and effort.allows(run.path, 4 * run.n_chains, n_sweeps):
            run.n_chains *= 4
        else:
            n_sweeps = longer
    return [replace(e, stderr=math.hypot(e.stderr, trotter, rounding[k])) for k, e in found.items()]


def reconciled(
    forward: Estimate, backward: Estimate, tolerance: float, bias: float = 0
) -> Estimate:
    """`checked`, for an estimate by importance weights. `backward` should be `bias` too high."""
    gap = abs(forward.value - backward.value)
    # A gap below that bias is no agreement: the cold start may have frozen in the wrong shares too.
    if forward.stderr <= (0.15 if gap < bias else 0.3):
        return checked(forward, backward, tolerance)
    # When a few ancestors hold all the weight, their shares no longer tell the error.
    gap = max(gap, bias) + backward.stderr
    return replace(forward, stderr=math.hypot(forward.stderr, gap), converged=gap <= tolerance)


class Settled(NamedTuple):
    """Draws `spins` (batch, n_draws, n_spins), and `means` (batch, n_units) over a longer stretch.

    `gaps` (batch,) is the largest difference between the two starts in the probability that a
    unit is on, and `agreed` says where noise explains it.
    """

    spins: Array
    means: Array
    gaps: Array
    agreed: Array


def compared(first: Array, second: Array, n_first: float, n_second: float) -> tuple[Array, Array]:
    """`gaps` and `agreed` for two sets of mean spins (batch, n_spins), of so many reads each."""
    squares = (first - second) ** 2
    variances = (1 - ((first + second) / 2) ** 2) * (1 / n_first + 1 / n_second) + 1e-4
    agreed = (squares.sum(axis=1) <= 4 * variances.sum(axis=1)) & (squares <= 25 * variances).all(
        axis=1
    )
    return np.sqrt(squares.max(axis=1, initial=0)) / 2, agreed


def annealed_samples(
    path: Path, near: Array | None, effort: Effort, rng: np.random.Generator
) -> Settled:
    """Draws beyond the number of chains come from running the chains on."""
    effort, n_draws = effort.for_draws(path), effort.n_draws
    problem, rows = path.problem, np.arange(path.problem.batch)
    spins = np.empty((problem.batch, n_draws, problem.n_spins), np.int8)
    means, gaps, agreed = dict[int, Array](), np.empty(len(rows)), np.empty(len(rows), bool)
    run = PopulationAnnealing.begin(
        path, effort.n_chains, near, effort.n_quenches, rng, effort.n_chains
    )
    lengths, of_spins = list(effort.lengths(path)), (slice(None), slice(problem.n_spins))
    for n_sweeps in lengths:
        run.is_hard = bool(means) or len(lengths) == 1
        cooled = run.cool(n_sweeps)
        run.learn_from(cooled.states)
        run.cold, cold_means = _held(run, run.cold, n_sweeps // 2)
        states, cooled_means = _held(run, cooled.states, n_sweeps // 2)
        means.update(zip(rows, cooled_means, strict=True))
        gaps[rows], agreed[rows] = compared(
            cooled_means[of_spins], cold_means[of_spins], run.n_chains, run.cold.shape[1]
        )
        # Copies made by resampling count as one chain, as far as they remember their parent.
        precise = cooled.variance * _memory(cooled.states, states) <= 2 / run.n_chains
        done = (agreed[rows] & precise) | (n_sweeps == lengths[-1])
        if done.any():
            finished = replace(run)
            if not done.all():
                finished.keep_rows(np.flatnonzero(done))
            spins[rows[done]] = _drawn(finished, states[done], n_draws, n_sweeps // 2, effort)
        if done.all():
            break
        run.keep_rows(np.flatnonzero(~done))
        rows = rows[~done]
    return Settled(spins, np.array(list(means.values())), gaps, agreed)


def _held(run: PopulationAnnealing, states: Array, n_sweeps: int) -> tuple[Array, Array]:
    """The states after that many sweeps, and the units' means over the second half of them."""
    states, means = run.hold(states, n_sweeps // 2), []
    for _ in range(_N_SNAPSHOTS):
        part = max(n_sweeps // (2 * _N_SNAPSHOTS), 1)
        states = run.hold(states, part, int(np.clip(part // 6, 1, 16)))
        means.append(run.path.target.means(states))
    return states, np.mean(means, axis=0, dtype=float)


def _memory(before: Array, after: Array) -> Array:
    """The correlation (batch,) of chains with their earlier selves."""
    first, second = (
        s[:, :, 0] - s[:, :, 0].mean(axis=1, keepdims=True, dtype=np.float32)
        for s in (before, after)
    )
    return (first * second).sum(axis=(1, 2)) / np.maximum((second**2).sum(axis=(1, 2)), 1)


def _drawn(
    run: PopulationAnnealing, states: Array, n_draws: int, n_sweeps: int, effort: Effort
) -> Array:
    draws = np.empty((len(states), n_draws, states.shape[3]), np.int8)
    allowed = max(_NANOSECONDS_PER_DRAW, 4e8 * effort.seconds / max(draws[..., 0].size, 1))
    n_between = int(
        np.clip(allowed * run.n_chains / run.path.cost(run.n_chains), 4, max(n_sweeps, 4))
    )
    places = run.rng.permutation(n_draws)
    for first in tracked("Draws", range(0, n_draws, run.n_chains)):
        if first:
            states = run.hold(states, n_between, 2)
        chosen = places[first : first + run.n_chains]
        draws[:, chosen] = states[:, run.rng.permutation(run.n_chains)[: len(chosen)], 0]
    return draws
