"""What a sampler returns: weighted samples, or a distribution known in closed form."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from qbm.ising.graph import Array, as_slice, precision, sampling_precision
from qbm.ising.problem import Problem
from qbm.kernels.arrays.elementwise import threshold_spins


class Moments(NamedTuple):
    """The derivatives of the free energy: dF/dh_i = <s_i> and dF/dJ_ij = <s_i s_j>.

    Attributes
    ----------
    means : (batch, n_spins)
        For each row.
    pairs : (groups, n_edges)
        Summed over each group's rows with the row weights, so that nothing of size batch x n_edges
        is built.

    Examples
    --------
    >>> problem = qbm.core.Machine.random((4, 3)).problem
    >>> reads = qbm.samplers.Exact().draw(problem, np.random.default_rng(0))
    >>> reads.moments(np.ones(1)).pairs.shape
    (1, 12)
    """

    means: Array
    pairs: Array


class Ensemble(Protocol):
    def moments(self, row_weights: Array) -> Moments: ...


def pair_sums(problem: Problem, spins: Array, weights: Array) -> Array:
    if not problem.graph.n_edges:
        return np.zeros((problem.n_groups, 0), precision(spins))
    grouped = problem.by_group(spins)
    return problem.graph.pair_sums(grouped, grouped, weights)


def weighted_sums(problem: Problem, values: Array, weights: Array, of_pairs: Array) -> Moments:
    """Of `values` (batch, n, n_spins) by `weights` (batch, n), and of their pairs by `of_pairs`."""
    means = (weights.astype(values.dtype)[:, None] @ values)[:, 0].astype(float)
    return Moments(means, pair_sums(problem, values, of_pairs))


def normalised(log_weights: Array, counts: Array | int = 1) -> Array:
    """Weights that add up to 1 along the last axis."""
    weights = counts * np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def resample(weights: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Systematic resampling: index i is drawn n_draws x weights[i] times, rounded up or down."""
    marks = (rng.random() + np.arange(n_draws)) / n_draws
    return np.searchsorted(np.cumsum(weights), marks).clip(max=len(weights) - 1)


@dataclass(frozen=True, eq=False)
class Averages:
    """Spins or conditional means `values` (batch, n, n_spins), with their `weights` (batch, n)."""

    problem: Problem
    values: Array
    weights: Array

    def moments(self, row_weights: Array) -> Moments:
        weights = self.weights
        return weighted_sums(self.problem, self.values, weights, weights * row_weights[:, None])


@dataclass(frozen=True, eq=False)
class Samples:
    """What a sampler returns.

    Attributes
    ----------
    problem
        What was sampled.
    spins : (batch, n_reads, n_spins)
        The reads.
    counts : (batch, n_reads)
        How often each was read.
    log_weights : (batch, n_reads)
        Importance weights, up to a constant per row, where the reads are not equally likely.
    for_moments
        A form of the same distribution that gives the moments in place of the reads.

    Examples
    --------
    >>> problem = qbm.core.Machine.random((4, 3)).problem
    >>> qbm.ising.Samples.once_each(problem, np.ones((1, 4, 7))).weights
    array([[0.25, 0.25, 0.25, 0.25]])
    """

    problem: Problem
    spins: Array
    counts: Array
    _: KW_ONLY
    log_weights: Array | None = None
    for_moments: Ensemble | None = None

    @classmethod
    def once_each(cls, problem: Problem, spins: Array) -> "Samples":
        """From `spins` (batch, n_reads, n_spins), each of which was read once."""
        return cls(problem, spins, np.ones(spins.shape[:2], int))

    @classmethod
    def from_rows(cls, problem: Problem, rows: Sequence[tuple[Array, Array]]) -> "Samples":
        """From each row's (spins, counts), which may differ in length."""
        width = max(len(counts) for _, counts in rows)
        spins = np.ones((len(rows), width, problem.n_spins), np.int8)
        counts = np.zeros((len(rows), width))
        for row, (row_spins, row_counts) in enumerate(rows):
            spins[row, : len(row_counts)], counts[row, : len(row_counts)] = row_spins, row_counts
        return cls(problem, spins, counts)

    @property
    def weights(self) -> Array:
        """(batch, n_reads), which add up to 1 in each row."""
        if self.log_weights is None:
            return self.counts / self.counts.sum(axis=1, keepdims=True)
        return normalised(self.log_weights, self.counts)

    @property
    def effective_size(self) -> Array:
        """(batch,): the number of equal, independent reads that would be as precise."""
        return 1 / (self.weights**2 / np.maximum(self.counts, 1)).sum(axis=1)

    def smoothed_spins(self) -> Array:
        """The spins, with one colour replaced by its conditional mean -tanh(beta f).

        No edge lies inside a colour, so the moments keep their expectation and lose variance.
        The formula is classical, so quantum readouts stay as they are.
        """
        problem, spins = self.problem, self.spins.astype(sampling_precision(self.problem.graph))
        if problem.gamma == 0:
            colour = problem.graph.colours[0]
            fields = problem.local_fields(spins, colour)
            spins[..., as_slice(colour)] = np.tanh(-problem.beta * fields)
        return spins

    def moments(self, row_weights: Array) -> Moments:
        """The `Moments`, with the pairs summed over the rows by these weights (batch,)."""
        averaged = self.for_moments or Averages(self.problem, self.smoothed_spins(), self.weights)
        return averaged.moments(row_weights)

    def raw(self) -> "Samples":
        """With moments that are plain averages of the reads, as most papers take them."""
        plain = Averages(self.problem, self.spins.astype(float), self.weights)
        return replace(self, for_moments=plain)

    def coupling_energies(self) -> Array:
        """Each read's estimate (batch, n_reads) of <sum J_ij s_i s_j>."""
        return self.problem.coupling_energies(self.smoothed_spins())


@dataclass(frozen=True, eq=False)
class WorldLines(Samples):
    """Path-integral samples.

    Attributes
    ----------
    slices : (batch, n_reads, n_slices, n_spins)
        Each spin's ring of copies.
    problem, spins, counts, log_weights, for_moments
        As in `Samples`. `spins` is the first slice.

    Examples
    --------
    >>> problem = qbm.core.Machine.random((4, 3)).with_gamma(1.0).problem
    >>> reads = qbm.samplers.QuantumAnnealer(n_reads=5).draw(problem, np.random.default_rng(0))
    >>> reads.transverse().shape
    (1, 5, 7)
    """

    slices: Array

    @classmethod
    def from_slices(cls, problem: Problem, slices: Array) -> "WorldLines":
        return cls(problem, slices[:, :, 0], np.ones(slices.shape[:2], int), slices)

    def _slices_as_reads(self) -> Samples:
        batch, n_reads, n_slices, n_spins = self.slices.shape
        spins = self.slices.reshape(batch, n_reads * n_slices, n_spins)
        return Samples(self.problem, spins, self.weights.repeat(n_slices, axis=1))

    def moments(self, row_weights: Array) -> Moments:
        return (self.for_moments or self._slices_as_reads()).moments(row_weights)

    def coupling_energies(self) -> Array:
        energies = self._slices_as_reads().coupling_energies()
        return energies.reshape(self.slices.shape[:3]).mean(axis=2)

    def transverse(self) -> Array:
        """Each read's estimate (batch, n_reads, n_spins) of <sigma^x>.

        A link between slices adds tanh(beta gamma / n_slices), or its inverse at a kink.
        """
        t = np.tanh(self.problem.beta * self.problem.gamma / self.slices.shape[2])
        kinks = (self.slices != np.roll(self.slices, 1, axis=2)).mean(axis=2)
        return (1 - kinks) * t + kinks / t if t > 0 else kinks


@dataclass(frozen=True, eq=False)
class Independent:
    """Independent spins with these `means` (batch, n_spins): exact if there are no edges."""

    problem: Problem
    means: Array

    def moments(self, row_weights: Array) -> Moments:
        if not np.count_nonzero(row_weights):  # only the means are wanted
            return Moments(self.means, np.zeros(self.problem.couplings.shape))
        return Moments(self.means, pair_sums(self.problem, self.means, row_weights))

    def draw(self, n_reads: int, rng: np.random.Generator) -> Array:
        return draw_spins(self.means[:, None].repeat(n_reads, axis=1), rng)


def draw_spins(means: Array, rng: np.random.Generator) -> Array:
    """Independent spins with these means."""
    return threshold_spins(rng.random(means.size), means.ravel()).reshape(means.shape)


def uncoupled_means(problem: Problem) -> Array:
    """<s> = -(h / D) tanh(beta D), D = sqrt(h^2 + gamma^2), of the problem without couplings."""
    if problem.gamma == 0:
        return np.tanh(-problem.beta * problem.fields)
    gap = np.hypot(problem.fields, problem.gamma)
    return -problem.fields / gap * np.tanh(problem.beta * gap)


def uncoupled_log_z(problem: Problem) -> Array:
    """ln Z = sum_i ln 2 cosh(beta D_i) - beta offset, of the problem without couplings."""
    fields, gamma = problem.fields, problem.gamma
    gap = float(problem.beta) * (np.hypot(fields, gamma) if gamma else np.abs(fields))
    log_z = gap.sum(axis=1) - problem.beta * problem.offset
    gap *= -2
    factors = np.add(np.exp(gap, out=gap), 1, out=gap)
    # One logarithm serves 64 factors of at most 2, whose product fits single precision.
    products = np.multiply.reduceat(factors, np.arange(0, problem.n_spins, 64), axis=1)
    return log_z + np.log(products).sum(axis=1)
