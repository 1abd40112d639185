"""Any small machine, conditioned in any way, by listing its states. It reads only parameters."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import logsumexp
from threadpoolctl import ThreadpoolController

BIT, REAL = "bit", "real"  # any other variable is categorical, and is given as its number of levels
LIMIT = 4.5  # standard errors
_NODES, _NODE_WEIGHTS = hermegauss(3)  # exact up to a Gaussian's fifth moment


def width(variable):
    return 1 if variable in (BIT, REAL) else variable


@dataclass(frozen=True)
class Posterior:
    """`spins` (states, n_spins) have the probabilities `p`. A Gaussian spin is value / noise."""

    log_z: float
    spins: np.ndarray
    p: np.ndarray

    def mean_and_variance(self, statistics):
        mean = self.p @ statistics
        return mean, self.p @ (statistics - mean) ** 2


@dataclass(frozen=True)
class Oracle:
    """`variables` are the first units. The rest are bits."""

    variables: tuple
    fields: np.ndarray
    edges: np.ndarray
    couplings: np.ndarray
    offset: float
    noise: np.ndarray
    beta: float
    gamma: float

    @classmethod
    def of(cls, machine, variables=()):
        problem = machine.problem
        n_bits = problem.n_spins - sum(map(width, variables))
        return cls(
            (*variables, *[BIT] * n_bits), problem.fields[0], machine.graph.edges,
            problem.couplings[0], problem.offset[0], machine.noise, problem.beta, problem.gamma,
        )  # fmt: skip

    @property
    def is_real(self):
        return np.array([v == REAL for v in self.variables for _ in range(width(v))])

    @property
    def scales(self):
        scales = np.ones(len(self.fields))
        scales[self.is_real] = self.noise
        return scales

    def products(self, spins):
        return spins[:, self.edges[:, 0]] * spins[:, self.edges[:, 1]]

    def local_fields(self, spins):
        matrix = np.zeros((len(self.fields),) * 2)
        matrix[*self.edges.T] = self.couplings
        return self.fields + spins @ (matrix + matrix.T)

    def energies(self, spins):
        own = (spins[:, self.is_real] ** 2 / 2 + np.log(self.noise)).sum(axis=1)
        return self.offset + spins @ self.fields + self.products(spins) @ self.couplings + own

    def given(self, values=(), measured=True):
        """`values` of the first units, NaN where free. A measured qubit still feels gamma."""
        held = np.full(len(self.fields), np.nan)
        held[: len(values)] = values
        held /= self.scales
        if self.gamma:
            spins, log_weights = self._quantum(held, measured)
        else:
            spins, log_widths = self._integrated(self._states(held), np.isnan(held) & self.is_real)
            log_weights = log_widths - self.beta * self.energies(spins)
        log_z = logsumexp(log_weights)
        return Posterior(log_z, spins, np.exp(log_weights - log_z))

    def _states(self, held):
        """Free Gaussian spins are left at 0."""
        cells = np.split(held, np.cumsum([width(v) for v in self.variables])[:-1])
        states = np.empty((1, 0))
        for variable, cell in zip(self.variables, cells, strict=True):
            if not np.isnan(cell).any() or variable == REAL:
                levels = np.nan_to_num(cell)[None]
            else:
                levels = np.array([[-1], [1]]) if variable == BIT else 2 * np.eye(variable) - 1
            states = np.hstack([states.repeat(len(levels), 0), np.tile(levels, (len(states), 1))])
        return states

    def _integrated(self, states, free):
        """Gauss-Hermite nodes around each state's peak, and ln of the dx that each stands for."""
        nodes = np.array([*itertools.product(range(len(_NODES)), repeat=free.sum())], int)
        spins, spread = states[:, None].repeat(len(nodes), axis=1), self.beta**-0.5
        spins[..., free] = spread * _NODES[nodes] - self.local_fields(states)[:, None, free]
        widths = (_NODE_WEIGHTS * np.exp(_NODES**2 / 2))[nodes] * spread * self.scales[free]
        return np.concatenate(spins), np.tile(np.log(widths).sum(axis=1), len(states))

    @ThreadpoolController().wrap(limits=1)  # on busy cores, threads take a hundred times as long
    def _quantum(self, held, measured):
        """The diagonal of exp(-beta H), in which gamma joins states that differ by one flip."""
        spins = self._states(np.nan * held if measured else held)
        one_flip = (spins[:, None] != spins).sum(axis=2) == 1
        levels, vectors = np.linalg.eigh(np.diag(self.energies(spins)) - self.gamma * one_flip)
        agrees = ((spins == held) | np.isnan(held)).all(axis=1)
        return spins[agrees], np.log(vectors[agrees] ** 2 @ np.exp(-self.beta * levels))


def deviation(found, mean, variance, n_draws):
    """The largest error, in standard errors of that many independent draws, or of exact sums.

    A mean that rare states decide is far from normal, so two such draws are allowed for.
    """
    assert np.shape(found) == np.shape(mean)
    stderr = np.sqrt(variance / n_draws) + 1 / n_draws + 1e-6
    return np.max(np.abs(found - mean) / stderr, initial=0)
