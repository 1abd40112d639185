"""What a sampler returns: weighted samples, or a distribution known in closed form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from qbm.ising.graph import Array, as_slice, precision, sampling_precision
from qbm.ising.problem import Problem


class Moments(NamedTuple):
    """The derivatives of the free energy: dF/dh_i = <s_i> and dF/dJ_ij = <s_i s_j>.

    `means` (batch, n_spins) are per row. `pairs` (groups, n_edges) are summed over each group's
    rows with the row weights, so that nothing of size batch x n_edges is built.
    """

    means: Array
    pairs: Array


class Ensemble(Protocol):
    @property
    def problem(self) -> Problem: ...

    def moments(self, row_weights: Array) -> Moments: ...


def pair_sums(problem: Problem, spins: Array, weights: Array) -> Array:
    weighted = spins * weights[..., None].astype(precision(spins))
    return problem.graph.pair_sums(problem.by_group(weighted), problem.by_group(spins))


@dataclass(frozen=True, eq=False)
class Samples:
    """`spins` (batch, n_reads, n_spins), each of which was read `counts` (batch, n_reads) times."""

    problem: Problem
    spins: Array
    counts: Array

    @classmethod
    def once_each(cls, problem: Problem, spins: Array) -> "Samples":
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
        return self.counts / self.counts.sum(axis=1, keepdims=True)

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
        spins, weights = self.smoothed_spins(), self.weights
        means = (weights[:, None].astype(spins.dtype) @ spins)[:, 0].astype(float)
        return Moments(means, pair_sums(self.problem, spins, weights * row_weights[:, None]))

    def coupling_energies(self) -> Array:
        """Each read's estimate (batch, n_reads) of <sum J_ij s_i s_j>."""
        return self.problem.coupling_energies(self.smoothed_spins())


class RawSamples(Samples):
    """Moments are plain averages of the reads, as most papers take them."""

    def smoothed_spins(self) -> Array:
        return self.spins.astype(float)


@dataclass(frozen=True, eq=False)
class WorldLines(Samples):
    """Path-integral samples: `slices` (batch, n_reads, n_slices, n_spins); `spins` is the first."""

    slices: Array

    @classmethod
    def from_slices(cls, problem: Problem, slices: Array) -> "WorldLines":
        return cls(problem, slices[:, :, 0], np.ones(slices.shape[:2], int), slices)

    def _slices_as_reads(self) -> Samples:
        batch, n_reads, n_slices, n_spins = self.slices.shape
        spins = self.slices.reshape(batch, n_reads * n_slices, n_spins)
        return Samples.once_each(self.problem, spins)

    def moments(self, row_weights: Array) -> Moments:
        return self._slices_as_reads().moments(row_weights)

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
        return Moments(self.means, pair_sums(self.problem, self.means, row_weights))


def draw_spins(means: Array, rng: np.random.Generator) -> Array:
    """Independent spins with these means."""
    return (rng.uniform(-1, 1, means.shape) < means).astype(np.int8) * np.int8(2) - np.int8(1)


def uncoupled_means(problem: Problem) -> Array:
    """<s> = -(h / D) tanh(beta D), D = sqrt(h^2 + gamma^2), of the problem without couplings."""
    if problem.gamma == 0:
        return np.tanh(-problem.beta * problem.fields)
    gap = np.hypot(problem.fields, problem.gamma)
    return -problem.fields / gap * np.tanh(problem.beta * gap)


def uncoupled_log_z(problem: Problem) -> Array:
    """ln Z = sum_i ln 2 cosh(beta D_i) - beta offset, of the problem without couplings."""
    fields, gamma = problem.fields, problem.gamma
    gap = problem.beta * (np.hypot(fields, gamma) if gamma else np.abs(fields))
    return (gap + np.log1p(np.exp(-2 * gap))).sum(axis=1) - problem.beta * problem.offset
