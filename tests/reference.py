"""Brute-force answers, written without the code under test, and the checks that use them."""

import itertools
from functools import reduce

import dimod
import numpy as np
from dwave.samplers import TreeDecompositionSampler
from scipy.linalg import expm
from scipy.special import logsumexp

from qbm.ising import LayeredGraph, Problem, SparseGraph

GRAPHS = {
    "rbm": LayeredGraph((4, 3)),
    "deep": LayeredGraph((3, 2, 2)),
    "wide": LayeredGraph((9, 2)),
    "complete": SparseGraph(7, list(itertools.combinations(range(7), 2))),
    "ring": SparseGraph(6, [(1, 0), (1, 2), (3, 2), (3, 4), (4, 0)]),
}


def random_problem(graph, batch=1, groups=1, scale=0.5, beta=1.0, gamma=0.0, seed=0):
    rng = np.random.default_rng(seed)
    fields = rng.normal(0, scale, (batch, graph.n_spins))
    couplings = rng.normal(0, scale, (groups, graph.n_edges))
    return Problem(graph, fields, couplings, rng.normal(size=batch), beta, gamma)


def all_spins(n):
    return np.array(list(itertools.product([-1, 1], repeat=n)))


def all_rows(n):
    return (all_spins(n) + 1) // 2


def pair_products(problem, spins):
    return spins[..., problem.graph.edges[:, 0]] * spins[..., problem.graph.edges[:, 1]]


def energies(problem, row=0):
    spins = all_spins(problem.n_spins)
    couplings = problem.couplings[row * problem.n_groups // problem.batch]
    return (
        problem.offset[row]
        + spins @ problem.fields[row]
        + pair_products(problem, spins) @ couplings
    )


def sigma_x(i, n):
    return reduce(np.kron, [np.eye(2)[::-1] if k == i else np.eye(2) for k in range(n)])


def density(problem, row=0):
    """exp(-beta H), not normalised."""
    transverse = sum(sigma_x(i, problem.n_spins) for i in range(problem.n_spins))
    return expm(-problem.beta * (np.diag(energies(problem, row)) - problem.gamma * transverse))


def log_weights(problem, row=0):
    if problem.gamma:
        return np.log(np.diag(density(problem, row)))
    return -problem.beta * energies(problem, row)


def log_z(problem, row=0):
    return logsumexp(log_weights(problem, row))


def probabilities(problem, row=0):
    return np.exp(log_weights(problem, row) - log_z(problem, row))


def statistics(problem, spins):
    """Every spin, then every edge's product."""
    return np.concatenate([spins, pair_products(problem, spins)], axis=-1)


def moments(problem, row=0):
    return probabilities(problem, row) @ statistics(problem, all_spins(problem.n_spins))


def worst_deviation(problem, spins, counts=None, row=0):
    """The largest error of any moment of the reads (n_reads, n_spins), in standard errors."""
    counts = np.ones(len(spins)) if counts is None else counts
    exact = moments(problem, row)
    measured = np.average(statistics(problem, spins), axis=0, weights=counts)
    return np.max(np.abs(measured - exact) / np.sqrt((1 - exact**2) / counts.sum()))


class SecretTemperature(dimod.Sampler):
    """Exact draws at a beta that it does not tell, optionally merged and with shuffled columns."""

    parameters = {"num_reads": [], "seed": []}  # noqa: RUF012
    properties = {}  # noqa: RUF012

    def __init__(self, beta=1.0, merge=False, shuffle=False, fail_on=None):
        self._beta, self.merge, self.shuffle, self.fail_on = beta, merge, shuffle, fail_on
        self.n_calls = 0

    def sample(self, bqm, num_reads=1, seed=None):
        self.n_calls += 1
        if self.n_calls == self.fail_on:
            return dimod.SampleSet.from_future(None, lambda _: 1 / 0)
        answer = TreeDecompositionSampler().sample(
            bqm, num_reads=num_reads, seed=seed, beta=self._beta, marginals=False
        )
        if self.shuffle:
            order = np.random.default_rng(seed).permutation(len(answer.variables))
            columns = (answer.record.sample[:, order], [answer.variables[i] for i in order])
            answer = dimod.SampleSet.from_samples_bqm(columns, bqm, sort_labels=False)
        return answer.aggregate() if self.merge else answer
