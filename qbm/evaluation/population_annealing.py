"""Population annealing from two starts: one cooled from independent spins, and one begun cold.

Weights cannot show a mode that no chain visited, and neither can two runs that both start hot. So
the second population starts from what is known of the cold problem: states that the caller gives,
such as a training population or rows of data, and the lowest ones that a search finds. Both
populations make the `MOVES` all along the path, with such states as the centres of jumps.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from qbm.evaluation.search import best_centres, quench, settled
from qbm.ising import Array
from qbm.ising.ensemble import normalised, resample
from qbm.montecarlo import Guide
from qbm.montecarlo.paths import Path
from qbm.support.progress import tracked
from qbm.support.state import State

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
class PopulationAnnealing:
    """What lasts from one round of effort to the next.

    Attributes
    ----------
    cold
        The second population, at the end of the path.
    centres : (batch, n_centres, n_spins)
    knots
        Fractions that cut the path into parts of about equal difficulty.
    """

    path: Path
    n_chains: int
    cold: Array
    centres: Array
    knots: Array
    rng: np.random.Generator
    memory: State = field(default_factory=dict)

    @classmethod
    def begin(
        cls,
        path: Path,
        n_chains: int,
        near: Array | None,
        n_quenches: int,
        rng: np.random.Generator,
    ) -> "PopulationAnnealing":
        """`near` (n, n_spins) are states that may be typical of any row."""
        found, n_cold = quench(path, n_quenches, rng), min(n_chains, _MOST_COLD_CHAINS)
        n_given = 0 if near is None else min(len(near), n_cold)
        if near is not None and n_given:
            some = near[rng.permutation(len(near))[:n_given]]
            found = np.hstack([settled(path, np.tile(some, (len(found), 1, 1)), rng), found])
        order, log_p = best_centres(path, found, min(max(n_chains // 3, 16), _MOST_CENTRES))
        starts = order[:, np.arange(n_cold) % order.shape[1]]
        if (
            n_given
        ):  # a quenched state takes a given one's place only if it is likelier than all of them
            best_given = log_p[:, :n_given].max(axis=1, keepdims=True)
            stands_out = np.take_along_axis(log_p, starts, axis=1) > best_given
            places = np.arange(n_cold)
            starts = np.where(stands_out & (places < n_cold // 4), starts, places % n_given)
        # Strong problems freeze early, so their fractions begin in geometric steps.
        knots = np.expm1(np.linspace(0, np.log(2 + path.strength()), 33))
        cold, centres = (np.take_along_axis(found, k[..., None], axis=1) for k in (starts, order))
        return cls(path, n_chains, path.stretched(cold), centres, knots / knots[-1], rng)

    def keep_rows(self, indices: Array) -> None:
        self.path = self.path.rows(indices)
        self.cold, self.centres = self.cold[indices], self.centres[indices]

    def learn_from(self, states: Array) -> None:
        """Take typical states as centres, and keep the best of the earlier ones."""
        n_each = min(max(self.n_chains // 3, 16), _MOST_CENTRES)
        order, _ = best_centres(self.path, self.centres, n_each)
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

    def _moved(self, states: Array, fraction: float) -> Array:
        guide = Guide(self.centres.reshape(-1, self.centres.shape[2]), self.memory)
        return self.path.move(states, fraction, guide, self.rng)

    def _jumped(self, states: Array, fraction: float, n_parts_above: int, n_sweeps: int) -> Array:
        """After a part of `n_sweeps`. Costly jumps wait for several parts, if those are short."""
        every = min(-(-self._sweeps_per_jump // n_sweeps), 4) if self._are_jumps_costly else 1
        if n_parts_above % every:
            return states
        return self._moved(states, fraction)

    def _parts(self, n_sweeps: int) -> list[Array]:
        """The fractions of each run of sweeps between two jumps."""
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
        log_weights, ancestors = np.zeros((len(states), n)), np.tile(np.arange(n), (len(states), 1))
        slopes = []
        for k, fractions in enumerate(tracked(f"Cooling for {n_sweeps:,} sweeps", parts), 1):
            states, gained = path.advance(states, fractions, rng)
            slopes.append(
                np.vecdot(normalised(log_weights), gained) / (fractions[-1] - fractions[0])
            )
            log_weights += gained
            weights, last = normalised(log_weights), fractions is parts[-1]
            if last:
                shares = np.array(list(map(np.bincount, ancestors, weights, [n] * len(states))))
                variance = (n * np.vecdot(shares, shares) - 1).clip(0) / (n - 1)
            for row in np.flatnonzero(last | (np.vecdot(weights, weights) > 2 / n)):
                survivors = resample(weights[row], n, rng)
                states[row], ancestors[row] = states[row, survivors], ancestors[row, survivors]
                log_z[row] += logsumexp(log_weights[row]) - np.log(n)
                log_weights[row] = 0
            states = self._jumped(states, fractions[-1], len(parts) - k, len(fractions))
        self._respace(np.array([0, *(fractions[-1] for fractions in parts)]), np.array(slopes))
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
            states = self._moved(states, 1)
            states, _ = self.path.advance(
                states, np.ones(max(-(-n_sweeps // n_jumps), 1)), self.rng
            )
        return states

    def heat(self, n_sweeps: int) -> tuple[Array, Array, Array]:
        """ln Z, its variance and a bias, from the cold population on its way back to the base.

        Resampling would favour the chains that leave their mode most easily, and so hide a deep
        one. This is their mean log weight, less the bias that a normal spread of modest size
        explains. The bias returned is what the rest of their spread implies.
        """
        states, log_weights = self.cold, np.zeros(self.cold.shape[:2])
        parts = self._parts(n_sweeps)[::-1]
        for k, fractions in enumerate(tracked(f"Heating for {n_sweeps:,} sweeps", parts)):
            states, gained = self.path.advance(states, fractions[::-1], self.rng)
            log_weights += gained
            states = self._jumped(states, fractions[0], k, len(fractions))
        spread = log_weights.var(axis=1, ddof=1)
        explained = np.minimum(spread, 1) / 2
        log_z = self.path.base_log_z() - log_weights.mean(axis=1) - explained
        bias = np.minimum(spread / 2, 2 * np.sqrt(spread)) - explained  # a wide one is not normal
        return log_z, (spread + 2 * explained**2) / len(log_weights[0]), bias
