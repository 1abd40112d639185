"""Is this a Boltzmann sampler, and at what temperature?"""

import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.optimize import brentq

from qbm.evaluation.answers import FULL, METHOD, warn_of_gap
from qbm.evaluation.solving import Posterior, solve
from qbm.ising import Array, Estimate, LayeredGraph, Problem, Samples
from qbm.ising.bqm import from_bqm
from qbm.kernels.sweeps.chunks import sweep_work
from qbm.montecarlo import IsingTarget
from qbm.samplers import Sampler, SamplerLike, resolve
from qbm.samplers.registry import for_reads
from qbm.samplers.temperature import local_beta_ratio
from qbm.support.compute import working
from qbm.support.errors import InputError, check_choice, check_count
from qbm.support.randomness import RandomState, as_seed, stream

PROBLEMS = ("modes", "glass")
_LARGEST_RATIO = 12.0
_N_RESAMPLES, _MOST_STEPS = 60, 16
_NEGLIGIBLE = 0.01  # a moment error far below the noise of any training step
_SWEEPS_PER_REFERENCE = 50_000  # an exact one is solved some twenty times over


@dataclass(frozen=True, eq=False)
class Audit:
    """
    Attributes
    ----------
    passed
        Whether the reads follow exp(-beta E) for some beta, as far as their number can tell.
    local_beta, global_beta
        From single flips (pseudolikelihood), and from the mean energy. They differ when a sampler
        freezes, and are infinite when its reads are colder than can be measured.
    moment_error, sampling_noise
        Root mean squares over all <s_i> and <s_i s_j>: of the error at the global beta (at the
        stated one, if there is none), and of the error that independent reads would have.
    mode_coverage
        The probability that lies in the basins which got at least a tenth of their share of the
        reads, among all basins that should have got ten reads.
    seconds_per_effective_sample
        Wall time, over the number of independent reads that would give this moment error.
    moments, energies
        The reference's and the sampler's, for `qbm.plots.audit`.
    """

    problem: str
    reference: str
    passed: bool
    verdict: str
    local_beta: Estimate
    global_beta: Estimate
    moment_error: float
    sampling_noise: float
    mode_coverage: float
    seconds_per_effective_sample: float
    moments: tuple[Array, Array] = field(repr=False)
    energies: tuple[Array, Array] = field(repr=False)


def audit(
    sampler: SamplerLike, bqm: Any = "modes", beta: float = 1.0, n_reads: int = 4000,
    random_state: RandomState = None,
) -> Audit:  # fmt: skip
    """Compare a sampler's reads of a classical problem with the Boltzmann distribution.

    A dimod sampler runs as it is configured, without the schedule that training would give it.
    A QPU runs through the hardware path, and its beta is that of the programmed problem.

    Parameters
    ----------
    sampler
        A name, one of `qbm.samplers`, or any dimod sampler.
    bqm
        A dimod model, a fitted model, or one of the built-in "modes" and "glass". These are
        rescaled to suit the sampler's temperature, and a user's model is not.
    beta
        The inverse temperature that it is asked for.
    n_reads
        More can show smaller faults.
    random_state
        A whole number or a NumPy generator, for a result that repeats.

    Returns
    -------
    Audit
        With `passed`, a `verdict` in words, the temperatures `local_beta` and `global_beta`, the
        `moment_error` beside the `sampling_noise`, and the `mode_coverage`.

    Examples
    --------
    >>> qbm.audit("sa", "glass", random_state=0).passed
    True
    """
    check_count("n_reads", n_reads, low=200, high=10**6)
    rng = stream(as_seed(random_state), "audit")
    chosen = for_reads(resolve(sampler)).with_reads(n_reads)
    name = bqm if isinstance(bqm, str) else "given model"
    if getattr(bqm, "gamma", 0):
        raise InputError("The audit is classical, and this model has a transverse field.")
    if isinstance(bqm, str):
        problem = replace(_built_in(bqm), beta=beta)
    else:
        problem, _ = from_bqm(bqm.to_bqm() if hasattr(bqm, "machine_") else bqm, beta)
    if not problem.typical_field():
        raise InputError("The model has no biases, so its reads have no temperature.")
    with working("Auditing"):
        samples, assumed, seconds = _reads(chosen, problem, rng, isinstance(bqm, str))
        return _judge(name, samples, assumed, beta, seconds, rng)


def _built_in(name: str) -> Problem:
    check_choice("audit problem", name, PROBLEMS)
    graph = LayeredGraph((10, 8))
    if name == "glass":
        rng = np.random.RandomState(0)  # NumPy keeps this stream fixed
        return Problem.single(graph, rng.normal(0, 0.3, 18), rng.normal(0, 0.3, 80))
    # Two orthogonal patterns and their opposites: four modes, which the fields weigh unequally.
    left, right = (np.array([np.ones(n), (-1.0) ** np.arange(n)]) for n in graph.sizes)
    return Problem.single(
        graph, 0.1 * np.cos(np.arange(18) / 0.7), -0.13 * (left.T @ right).ravel()
    )


def _reads(
    sampler: Sampler, problem: Problem, rng: np.random.Generator, rescale: bool
) -> tuple[Samples, float, float]:
    """The reads, the sampler's beta if they match their problem, and the seconds that they took."""
    device, sampler = sampler.abilities.cost, sampler.as_configured(problem.beta)
    foreign = sampler.abilities.is_device and not device
    state = sampler.calibrate(problem, sampler.prepare(problem, rng), rng)
    if rescale and (limits := sampler.abilities.limits(state)):
        problem = limits.clip(problem)
    if not (foreign or device):
        sampler.with_reads(8).draw(problem, rng)  # compilation is no part of the cost
    elif rescale and foreign:
        ratio = local_beta_ratio(sampler.with_reads(200).read(problem, state, rng)[0]).value
        if 1 / _LARGEST_RATIO < ratio < _LARGEST_RATIO:
            state = state | {"beta": state["beta"] * ratio}
    started = time.perf_counter()
    samples, _ = sampler.read(problem, state, rng)
    return samples, float(state.get("beta", problem.beta)), time.perf_counter() - started


def _statistics(samples: Samples) -> Array:
    spins, weights = samples.spins.astype(float), samples.weights
    pairs = samples.problem.graph.pair_sums(spins, spins, weights)
    return np.concatenate([weights[0] @ spins[0], pairs[0]])


def _basins(problem: Problem, spins: Array) -> list[bytes]:
    """The local minimum below each read."""
    # With the reads along the last axis of memory, a sparse graph's sums need not turn them round.
    spins, moving = np.array(spins[0].T, float, order="C"), np.arange(spins.shape[1])
    while len(moving):
        part = np.ascontiguousarray(spins[:, moving])
        for colour in problem.graph.colours:
            fields = problem.local_fields(part.T[None], colour)[0].T
            part[colour] = np.where(np.abs(fields) < 1e-9, part[colour], -np.sign(fields))
        moved = (part != spins[:, moving]).any(axis=0)
        spins[:, moving], moving = part, moving[moved]
    return [row.tobytes() for row in spins.T > 0]


class _Reference:
    """Exact where that is quick, and otherwise by population annealing."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng, self.n_reads = problem, rng, 0
        self.exact = self._solved(1.0).is_exact
        self.name = "exact" if self.exact else METHOD
        self.n_reads = 20_000 if self.exact else int(np.clip(1e7 // sweep_work(problem), 128, 2048))

    def _solved(self, ratio: float) -> Posterior:
        target = IsingTarget(replace(self.problem, beta=ratio * self.problem.beta))
        effort = replace(
            FULL, n_chains=self.n_reads, n_draws=self.n_reads, usual=_SWEEPS_PER_REFERENCE
        )
        return solve(target, effort, self.rng)

    def draw(self, ratio: float) -> Samples:
        posterior = self._solved(ratio)
        reads = Samples.once_each(posterior.target.problem, posterior.draws())
        for gap in posterior.disagreements:
            warn_of_gap("The audit's reference", gap)
        return reads

    def moments(self, ratio: float) -> Array:
        means, pairs = self._solved(ratio).moments(np.ones(1))
        return np.concatenate([means[0], pairs[0]])

    def match(self, observed: Array, guess: float) -> tuple[float, Samples, Array]:
        """The ratio of betas that gives the `observed` mean energy; reads and moments there."""
        biases = np.concatenate([self.problem.fields[0], self.problem.couplings[0]])
        if self.exact:

            def excess(ratio: float) -> float:
                return float(biases @ (self.moments(ratio) - observed))

            ratio = 0.0 if excess(1e-3) < 0 else np.inf
            if ratio and excess(_LARGEST_RATIO) < -1e-9:
                ratio = brentq(excess, 1e-3, _LARGEST_RATIO, rtol=1e-5)
            used = ratio if 0 < ratio < np.inf else 1.0
            return ratio, self.draw(used), self.moments(used)
        # Newton's method, within a bracket: the energy's slope is its variance.
        low, high, ratio = 0.0, _LARGEST_RATIO, guess if 0 < guess < _LARGEST_RATIO else 1.0
        for _ in range(_MOST_STEPS):
            reads = self.draw(ratio)
            moments, spread = _statistics(reads), self.problem.energies(reads.spins).std()
            gap = biases @ (moments - observed)
            step = gap / max(self.problem.beta * spread**2, 1e-12)
            if abs(gap) <= 3 * spread / np.sqrt(self.n_reads) and abs(step) <= ratio / 4:
                return ratio + step, reads, moments
            low, high = (ratio, high) if gap > 0 else (low, ratio)
            if high - low < 0.01 * max(ratio, 0.1):
                break
            stepped = min(ratio + step, 2 * ratio)
            ratio = stepped if low < stepped < high else (low + high) / 2
        is_beyond = low > 0.95 * _LARGEST_RATIO or spread == 0
        return np.inf if is_beyond else ratio if low else 0.0, reads, moments


def _judge(
    name: str,
    samples: Samples,
    assumed: float,
    stated: float,
    seconds: float,
    rng: np.random.Generator,
) -> Audit:
    problem, counts, observed = samples.problem, samples.counts[0], _statistics(samples)
    n_reads, local, reference = counts.sum(), local_beta_ratio(samples), _Reference(problem, rng)
    ratio, reads, expected = reference.match(observed, local.value)
    energies = (
        problem.energies(reads.spins)[0],
        np.repeat(problem.energies(samples.spins)[0], counts.astype(int)),
    )
    per_read = 1 / n_reads + (0 if reference.exact else 1 / reference.n_reads)
    # Reads that are not Boltzmann may spread more widely than the reference.
    energy_variance = per_read * max(energies[0].var(), energies[1].var())
    ratio_error = np.sqrt(energy_variance) / max(problem.beta * energies[0].var(), 1e-12)
    variance = max(np.mean(1 - expected**2), 1 / n_reads)
    error, noise = np.sqrt(np.mean((observed - expected) ** 2)), np.sqrt(variance * per_read)

    # Moments err together, so how far chance can carry their error is found by resampling.
    resampled = rng.multinomial(round(1 / per_read), reads.weights[0], (_N_RESAMPLES, 1))
    centre = _statistics(reads)
    squares = [np.mean((_statistics(replace(reads, counts=c)) - centre) ** 2) for c in resampled]
    tolerated = np.sqrt(np.mean(squares) + 6 * np.std(squares) + _NEGLIGIBLE**2)

    basins, sizes = np.unique(np.array(_basins(problem, reads.spins), object), return_counts=True)
    due = (sizes >= 5) & (sizes / reference.n_reads * n_reads >= 10)
    visits: dict[bytes, float] = defaultdict(float)
    for basin, share in zip(_basins(problem, samples.spins), samples.weights[0], strict=True):
        visits[basin] += share
    found = np.array([visits[basin] for basin in basins]) > 0.1 * sizes / reference.n_reads
    coverage = sizes[due & found].sum() / sizes[due].sum() if due.any() else np.nan

    gap, allowed = abs(local.value - ratio), 4 * np.hypot(local.stderr, ratio_error) + 0.05 * ratio
    faults = {
        "its reads are local minima, or too cold to measure": local.value > _LARGEST_RATIO,
        "its reads ignore the energy": local.value <= 3 * local.stderr,
        f"it misses modes that hold {1 - coverage:.0%} of the probability": coverage < 0.98,
        "its mean energy fits no temperature": not 0 < ratio < np.inf,
        f"its moment error is {error / noise:.1f} times the sampling noise": error > tolerated,
        "its local and global temperatures differ": gap > allowed,
    }
    fault = next((text for text, present in faults.items() if present), None)
    verdict = f"Boltzmann at beta {ratio * assumed:.3g}"
    if abs(ratio * assumed - stated) > (4 * ratio_error + 0.02) * assumed:
        verdict += f", not at the stated {stated:g}"
    return Audit(
        name,
        reference.name,
        fault is None,
        f"not Boltzmann: {fault}" if fault else verdict,
        Estimate(local.value * assumed, local.stderr * assumed, local.method),
        Estimate(float(ratio * assumed), float(ratio_error * assumed), "mean energy"),
        float(error),
        float(noise),
        float(coverage),
        float(seconds / min(n_reads, variance / max(error**2, 1e-300))),
        (expected, observed),
        energies,
    )
