"""Population annealing from two starts: one cooled from independent spins, and one begun cold.

Weights cannot show a mode that no chain visited, and neither can two runs that both start hot. So
the second population starts from what is known of the cold problem: the caller's hints, such as a
training population or rows of data, and the lowest states that a search finds. Both populations
may jump to such states at every level, under an exact Metropolis test.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from qbm.evaluation.path import Path
from qbm.evaluation.search import lowest_and_apart, quench, settled
from qbm.ising import Array
from qbm.ising.ensemble import normalised, resample
from qbm.support.progress import tracked

_SWEEPS_PER_JUMP = 6
_MANY_SPINS = 500
_MOST_JUMPS = 192
_MOST_CENTRES = 128  # of each kind
_MOST_COLD_CHAINS = 512


class Cooled(NamedTuple):
    """Equally weighted `states`, with ln Z and its variance, each (batch,).

    The variance comes from the shares of the final weight that the first chains' descendants hold.
    """

    states: Array
    log_z: Array
    variance: Array


@dataclass
class Annealing:
    """What lasts from one round of effort to the next.

    Attributes
    ----------
    cold
        The second population, at level 1.
    centres : (batch, n_centres, n_spins)
    knots
        Levels that cut the path into parts of about equal difficulty.
    """

    path: Path
    n_chains: int
    cold: Array
    centres: Array
    knots: Array
    rng: np.random.Generator

    @classmethod
    def begin(
        cls, path: Path, n_chains: int, hints: Array | None, n_scouts: int, rng: np.random.Generator
    ) -> "Annealing":
        """`hints` (n, n_spins) are states that may be typical of any row."""
        found, n_cold = quench(path, n_scouts, rng), min(n_chains, _MOST_COLD_CHAINS)
        n_hints = 0 if hints is None else min(len(hints), n_cold)
        if hints is not None and n_hints:
            some = hints[rng.permutation(len(hints))[:n_hints]]
            found = np.hstack([settled(path, np.tile(some, (len(found), 1, 1)), rng), found])
        order, log_p = lowest_and_apart(path, found, min(max(n_chains // 3, 16), _MOST_CENTRES))
        starts = order[:, np.arange(n_cold) % order.shape[1]]
        if n_hints:  # a scout takes a hint's place only if it is likelier than all of them
            best_hint = log_p[:, :n_hints].max(axis=1, keepdims=True)
            stands_out = np.take_along_axis(log_p, starts, axis=1) > best_hint
            places = np.arange(n_cold)
            starts = np.where(stands_out & (places < n_cold // 4), starts, places % n_hints)
        # Strong problems freeze early, so their levels begin in geometric steps.
        knots = np.expm1(np.linspace(0, np.log(2 + path.strength()), 33))
        cold, centres = (np.take_along_axis(found, k[..., None], axis=1) for k in (starts, order))
        return cls(path, n_chains, path.stretched(cold), centres, knots / knots[-1], rng)

    def keep_rows(self, indices: Array) -> None:
        self.path, self.cold, self.centres = (
            self.path.rows(indices),
            self.cold[indices],
            self.centres[indices],
        )

    def learn_from(self, states: Array) -> None:
        """Take typical states as centres, and keep the best of the earlier ones."""
        n_each = min(max(self.n_chains // 3, 16), _MOST_CENTRES)
        order, _ = lowest_and_apart(self.path, self.centres, n_each)
        earlier = np.take_along_axis(self.centres, order[..., None], axis=1)
        typical = states[:, self.rng.permutation(states.shape[1])[:n_each], 0]
        self.centres = np.hstack([earlier, typical])

    @property
    def _are_jumps_costly(self) -> bool:
        """On a large sparse graph a jump costs tens of sweeps, and is seldom accepted."""
        graph = self.path.problem.graph
        is_sparse = graph.n_edges < 20 * graph.n_spins and len(graph.colours) > 2
        return is_sparse and graph.n_spins > _MANY_SPINS

    @property
    def _sweeps_per_jump(self) -> int:
        return _SWEEPS_PER_JUMP * (5 if self._are_jumps_costly else 1)

    def _jumped(self, states: Array, level: float, n_parts_above: int, n_sweeps: int) -> Array:
        """After a part of `n_sweeps`. Costly jumps wait for several parts, if those are short."""
        every = min(-(-self._sweeps_per_jump // n_sweeps), 4) if self._are_jumps_costly else 1
        if n_parts_above % every:
            return states
        return self.path.jump(states, level, self.centres, self.rng)

    def _parts(self, n_sweeps: int) -> list[Array]:
        """The levels of each run of sweeps between two jumps."""
        n_parts = int(
            np.clip(n_sweeps // self._sweeps_per_jump, min(12, max(n_sweeps // 2, 1)), _MOST_JUMPS)
        )
        ends = np.interp(
            np.linspace(0, 1, n_parts + 1), np.linspace(0, 1, len(self.knots)), self.knots
        )
        return [np.linspace(a, b, max(n_sweeps // n_parts, 2)) for a, b in pairwise(ends)]

    def cool(self, n_sweeps: int) -> Cooled:
        path, n, rng, parts = self.path, self.n_chains, self.rng, self._parts(n_sweeps)
        states, log_z = path.hot(n, rng), path.base_log_z()
        log_weights, families = np.zeros((len(states), n)), np.tile(np.arange(n), (len(states), 1))
        slopes = []
        for k, levels in enumerate(tracked(f"Cooling for {n_sweeps:,} sweeps", parts), 1):
            states, gained = path.advance(states, levels, rng)
            slopes.append(np.vecdot(normalised(log_weights), gained) / (levels[-1] - levels[0]))
            log_weights += gained
            weights, last = normalised(log_weights), levels is parts[-1]
            if last:
                shares = np.array(list(map(np.bincount, families, weights, [n] * len(states))))
                variance = (n * np.vecdot(shares, shares) - 1).clip(0) / (n - 1)
            for row in np.flatnonzero(last | (np.vecdot(weights, weights) > 2 / n)):
                survivors = resample(weights[row], n, rng)
                states[row], families[row] = states[row, survivors], families[row, survivors]
                log_z[row] += logsumexp(log_weights[row]) - np.log(n)
                log_weights[row] = 0
            states = self._jumped(states, levels[-1], len(parts) - k, len(levels))
        self._respace(np.array([0, *(levels[-1] for levels in parts)]), np.array(slopes))
        return Cooled(states, log_z, variance)

    def _respace(self, ends: Array, slopes: Array) -> None:
        """A part is as hard as the root of its width times the rise of d ln Z / dl across it."""
        if len(slopes) > 2:
            rises = np.abs(np.gradient(slopes, axis=0)).mean(axis=1)
            lengths = np.sqrt(rises * np.diff(ends)) + 1e-9
            # Chains also stick where nothing seems to happen, so a share follows the width alone.
            progress = np.append(0, np.cumsum(2 * lengths / lengths.sum() + np.diff(ends)))
            self.knots = np.interp(np.linspace(0, progress[-1], 129), progress, ends)
            self.knots[-1] = 1

    def hold(self, states: Array, n_sweeps: int, n_jumps: int | None = None) -> Array:
        """Sweeps and jumps at the problem itself."""
        n_jumps = n_jumps or int(np.clip(n_sweeps // self._sweeps_per_jump, 2, _MOST_JUMPS // 2))
        for _ in range(n_jumps):
            states = self.path.jump(states, 1, self.centres, self.rng)
            states, _ = self.path.advance(
                states, np.ones(max(-(-n_sweeps // n_jumps), 1)), self.rng
            )
        return states

    def melt(self, n_sweeps: int) -> tuple[Array, Array, Array]:
        """ln Z, its variance and a bias, from the cold population on its way back to the base.

        Resampling would favour the chains that melt most easily, and so hide a deep mode. This is
        their mean log weight, less the bias that a normal spread of modest size explains. The bias
        returned is what the rest of their spread implies.
        """
        states, log_weights = self.cold, np.zeros(self.cold.shape[:2])
        parts = self._parts(n_sweeps)[::-1]
        for k, levels in enumerate(tracked(f"Melting for {n_sweeps:,} sweeps", parts)):
            states, gained = self.path.advance(states, levels[::-1], self.rng)
            states, log_weights = (
                self._jumped(states, levels[0], k, len(levels)),
                log_weights + gained,
            )
        spread = log_weights.var(axis=1, ddof=1)
        explained = np.minimum(spread, 1) / 2
        log_z = self.path.base_log_z() - log_weights.mean(axis=1) - explained
        bias = np.minimum(spread / 2, 2 * np.sqrt(spread)) - explained  # a wide one is not normal
        return log_z, (spread + 2 * explained**2) / len(log_weights[0]), bias
