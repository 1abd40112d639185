"""The moves of chains on a `Summed` problem, for the population and for population annealing."""

from functools import cached_property, partial

import numpy as np
import scipy

from qbm.ising import Array, Problem
from qbm.ising.summed import Summed
from qbm.kernels.sweeps import free_spins
from qbm.kernels.sweeps.collapsed_mixed import collapsed_mixed_sweeps
from qbm.samplers.marginal import Marginal
from qbm.support.threads import watched

_MOST_WEIGHTS_FLIPPED = 20_000  # above this, single flips would be most of an update's cost


def marginal_of(problem: Problem, measured: Array | None = None) -> Marginal:
    return SummedMarginal(problem) if isinstance(problem, Summed) else Marginal(problem, measured)


class SummedMarginal(Marginal):
    """All of the problem's spins are kept, and a whole state holds nothing else."""

    problem: Summed

    def __init__(self, problem: Summed) -> None:
        self.problem, self.kept = problem, slice(None)
        self._across, self._own = problem.across.astype(np.float32), problem.own.astype(np.float32)
        self._fields = problem.fields.astype(np.float32)[:, None]
        self._free = None if problem.free.all() else problem.free[:, None]

    def _summed_fields(self, spins: Array) -> Array:
        """(batch, chains of a row, n_units)."""
        flat = spins.reshape(len(spins), -1).astype(np.float32)
        return self._by_row(flat @ self._across + self._own)

    def _pull(self, units: Array) -> Array:
        """The spins' local fields, given the values of the summed units."""
        units = units if self._free is None else units * self._free
        return (units @ self._across.T + self._fields).reshape(-1, 1, self.problem.n_spins)

    def weigh(self, chains: Array) -> tuple[Array, Array]:
        fields, kinds = self._summed_fields(chains), self.problem.kinds
        log_z = kinds.log_z(fields)
        log_z = log_z if self._free is None else log_z * self._free[..., kinds.firsts]
        log_p = log_z.sum(axis=2, dtype=float) - np.vecdot(self._by_row(chains[:, 0]), self._fields)
        return log_p.ravel(), fields.reshape(len(chains), 1, -1)

    def fields_on_kept(self, spins: Array, n_slices: int) -> Array:
        """With the summed units at their means."""
        return self._pull(self.problem.kinds.means(self._summed_fields(spins)))

    def completed(self, chains: Array, fields: Array, rng: np.random.Generator) -> Array:
        return chains

    def gibbs(self, chains: Array, n_sweeps: int, rng: np.random.Generator) -> Array:
        """Draws of the summed units and of the spins in turn."""
        for _ in range(n_sweeps):
            kinds, fields = self.problem.kinds, self._summed_fields(chains)
            bits = None
            if len(kinds.binary):
                bits = free_spins.draw(fields.reshape(len(chains), 1, -1), 1.0, 0.0, rng)
                bits = bits.reshape(fields.shape)
            chains = free_spins.draw(self._pull(kinds.draw(fields, rng, bits)), 1.0, 0.0, rng)
        return chains

    @property
    def is_narrow(self) -> bool:
        return self._across.size <= _MOST_WEIGHTS_FLIPPED

    def _level_energies(self, fields: Array) -> Array:
        """Of each level of the discrete columns, where a binary unit counts as two."""
        kinds, levels = self.problem.kinds, self.problem.kinds.levels
        pairs = (fields[:, kinds.binary, None] * [1, -1]).reshape(len(fields), -1)
        if not len(kinds.categorical):
            return pairs
        own = fields[:, kinds.categorical]
        return np.hstack([pairs, 2 * own - levels.spread(levels.sums(own))])

    @cached_property
    def _factors(self) -> Array:
        rises = self._level_energies(2.0 * self.problem.across)
        return np.exp(np.array([-rises, rises]))

    def swept(
        self, chains: Array, levels: Array, rng: np.random.Generator, n_threads: int | None
    ) -> tuple[Array, Array]:
        problem, kinds, spins = self.problem, self.problem.kinds, chains[:, 0].astype(np.int8)
        fields = problem.summed_fields(spins)
        up = scipy.special.expit(fields[:, kinds.binary, None] * [-2, 2])
        probabilities = [up.reshape(len(spins), -1).clip(1e-300)]
        if len(kinds.categorical):
            probabilities.append(kinds.levels.chances(fields[:, kinds.categorical]).clip(1e-300))
        sizes = np.concatenate([[0], np.full(len(kinds.binary), 2), kinds.levels.sizes])
        discrete = np.append(kinds.binary, kinds.categorical[kinds.levels.starts])
        arrays = (
            problem.fields.astype(float), 2.0 * problem.across[:, kinds.gaussian],
            fields[:, kinds.gaussian], problem.free[:, kinds.gaussian], self._factors,
            np.hstack(probabilities), np.cumsum(sizes), problem.free[:, discrete], levels,
        )  # fmt: skip
        sweeps = partial(collapsed_mixed_sweeps, spins, *map(np.ascontiguousarray, arrays), rng)
        n_steps = len(spins) * len(levels)
        gained = watched(sweeps, n_steps * problem.across.size * 2e-9, "Sweeping", n_steps)
        if rise := levels[-1] - levels[0]:
            gained += rise * self.weigh(chains)[0]
        return spins[:, None], gained
