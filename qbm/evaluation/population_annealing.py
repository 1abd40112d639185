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
from qbm.montecarlo.group_anneals import GroupAnneals
from qbm.montecarlo.moves import is_stranded
from qbm.montecarlo.paths import Path
from qbm.montecarlo.scales import block_tree, broad_fields, conditional_means, ward_groups
from qbm.support.progress import tracked
from qbm.support.state import State, nest, unnest

_SWEEPS_PER_JUMP = 6
_MANY_SPINS = 500
_MOST_JUMPS = 192
_MOST_CENTRES = 128  # of each kind
_MOST_COLD_CHAINS = 512
_MOST_GIVEN = 2048
_LENIENCE = 2.0  # a state's weight says little of its basin's, so higher ones start chains too
_CLEARLY_HIGHER = 0.2  # in ln Z
_COLLAPSED = 0.3  # a variance at which three anneals hold the weight, and ln Z is luck
_SWEEPS_PER_BLOCK = 3  # about what one costs


class Cooled(NamedTuple):
    """Equally weighted `states`, with ln Z and its variance, each (batch,).

    The variance comes from the shares of the final weight that the first chains' descendants hold.
    """

    states: Array
    log_z: Array
    variance: Array


def _variance(shares: Array) -> Array:
    n = shares.shape[1]
    return (n * np.vecdot(shares, shares) - 1).clip(0) / (n - 1)


@dataclass
class PopulationAnnealing:
    """What lasts from one round of effort to the next.

    Attributes
    ----------
    cold
        The second population, at the end of the path.
    centres, typical : (batch, n, n_spins)
        The states at which narrow mixture components lie, and those from which scales are learned.
    knots
        Fractions that cut the path into parts of about equal difficulty.
    is_hard
        Whether to use groups and blocks: after a round has failed, and in the last.
    from_groups
        Whether `GroupAnneals` take the path's place. `None` until both have been tried.
    """

    path: Path
    n_chains: int
    cold: Array
    centres: Array
    typical: Array
    knots: Array
    rng: np.random.Generator
    memory: State = field(default_factory=dict)
    is_hard: bool = False
    from_groups: bool | None = None

    @classmethod
    def begin(
        cls,
        path: Path,
        n_chains: int,
        near: Array | None,
        n_quenches: int,
        rng: np.random.Generator,
        most_cold: int = _MOST_COLD_CHAINS,
    ) -> "PopulationAnnealing":
        """`near` (n, n_spins) are states that may be typical of any row."""
        found, n_cold = quench(path, n_quenches, rng), min(n_chains, most_cold)
        given = found[:, :0]
        if near is not None and len(near):
            given = np.tile(near[rng.permutation(len(near))[:_MOST_GIVEN]], (len(found), 1, 1))
            given = settled(path, given if len(found) == 1 else given[:, :n_cold], rng)
        n_given = min(given.shape[1], n_cold, _MOST_COLD_CHAINS)
        found = np.hstack([given[:, :n_given], found])
        order, log_p = best_centres(path, found, min(max(n_chains // 3, 16), _MOST_CENTRES))
        starts = order[:, np.arange(n_cold) % order.shape[1]]
        if n_given:
            # A quenched state takes a given one's place only if it is likelier than all of them.
            best_given = log_p[:, :n_given].max(axis=1, keepdims=True)
            stands_out = np.take_along_axis(log_p, starts, axis=1) > best_given
            places = np.arange(n_cold)
            starts = np.where(stands_out & (places < n_cold // 4), starts, places % n_given)
        # Strong problems freeze early, so their fractions begin in geometric steps.
        knots = np.expm1(np.linspace(0, np.log(2 + path.strength()), 33))
        cold, centres = (np.take_along_axis(found, k[..., None], axis=1) for k in (starts, order))
        typical = np.hstack([given, centres])
        return cls(path, n_chains, path.stretched(cold), centres, typical, knots / knots[-1], rng)

    def admit(self, found: Array) -> Array:
        """One row's deep states (n, n_spins) start the cold population. Returns the new centres."""
        known = np.hstack([found[None], self.cold[:, :, 0]])
        known = np.hstack([known, -known])  # weak fields leave each well a mirror image
        order, log_p = best_centres(self.path, known, _MOST_CENTRES // 2)
        self.centres = np.hstack([known[:, order[0]], self.centres])
        self.typical, self.memory = np.hstack([found[None], self.typical]), {}
        starts = resample(normalised(log_p / _LENIENCE)[0], self.cold.shape[1], self.rng)
        self.cold = self.path.stretched(known[:, starts])
        return known[0, order[0]]

    def keep_rows(self, indices: Array) -> None:
        self.path = self.path.rows(indices)
        self.cold, self.centres = self.cold[indices], self.centres[indices]
        self.typical, self.memory = self.typical[indices], {}

    def learn_from(self, states: Array) -> None:
        """Take typical states as centres, and keep the best of the earlier ones."""
        n_each = min(max(self.n_chains // 3, 16), _MOST_CENTRES)
        order, _ = best_centres(self.path, self.centres, n_each)
        earlier = np.take_along_axis(self.centres, order[..., None], axis=1)
        typical = states[:, self.rng.permutation(states.shape[1])[:n_each], 0]
        self.centres, self.typical = (
            np.hstack([earlier, typical]),
            np.hstack([self.typical, typical]),
        )
        self.memory = {}

    @property
    def _are_jumps_costly(self) -> bool:
        """On a large sparse graph a jump costs tens of sweeps, and is seldom accepted."""
        graph = self.path.problem.graph
        is_sparse = graph.n_edges < 20 * graph.n_spins and len(graph.colours) > 2
        return is_sparse and graph.n_spins > _MANY_SPINS

    @property
    def _sweeps_per_jump(self) -> int:
        return _SWEEPS_PER_JUMP * (5 if self._are_jumps_costly else 1)

    def _learn_scales(self) -> None:
        target = self.path.target
        if "groups/sums" not in self.memory:
            means = conditional_means(target, self.typical.reshape(-1, self.typical.shape[2]))
            self.memory |= nest("groups", ward_groups(means, self.rng))
            if target.n_retained > 2:
                self.memory |= nest("blocks", block_tree(means, self.rng))

    def _broad(self) -> Array:
        return broad_fields(unnest("groups", self.memory), self.path.problem.beta)

    def _moved(self, states: Array, fraction: float, n_sweeps: int) -> Array:
        """The moves that go with `n_sweeps`. Scales are learned once they are needed."""
        memory, centres = self.memory, self.centres.reshape(-1, self.centres.shape[2])
        if self.is_hard and is_stranded(memory):
            self._learn_scales()
        broad = self.path.fields_at(fraction, self._broad()) if "groups/sums" in memory else None
        guide = Guide(
            centres, memory, broad, most_blocks=-(-n_sweeps // _SWEEPS_PER_BLOCK),
            spare_sweeps=n_sweeps * bool(self.from_groups),
        )  # fmt: skip
        return self.path.move(states, fraction, guide, self.rng)

    def _jumped(self, states: Array, fraction: float, n_parts_above: int, n_sweeps: int) -> Array:
        """After a part of `n_sweeps`. Costly jumps wait for several parts, if those are short."""
        every = min(-(-self._sweeps_per_jump // n_sweeps), 4) if self._are_jumps_costly else 1
        if n_parts_above % every:
            return states
        return self._moved(states, fraction, n_sweeps)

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
        """Along the path or, if chains stay stranded there, perhaps from the groups.

        An anneal underestimates ln Z by what it misses, so a clearly higher estimate decides.
        """
        if self.from_groups:
            return self._cool_from_groups(n_sweeps)
        cooled, path = self._cool_along_path(n_sweeps), self.path
        may_help = self.is_hard and is_stranded(self.memory) and not path.problem.gamma
        if may_help and self.from_groups is None and path.sweeper.can_collapse:
            other = self._cool_from_groups(n_sweeps)
            first, second = (c.log_z - np.sqrt(c.variance) for c in (cooled, other))
            is_higher = np.mean(second - first) > _CLEARLY_HIGHER
            self.from_groups = bool(is_higher and other.variance.mean() < _COLLAPSED)
            return other if self.from_groups else cooled
        return cooled

    def _group_anneals(self) -> GroupAnneals:
        self._learn_scales()
        return GroupAnneals(self.path.target, self._broad())

    def _cool_from_groups(self, n_sweeps: int) -> Cooled:
        target, n, rng = self.path.target, self.n_chains, self.rng
        states, log_weights = self._group_anneals().cool(n, n_sweeps, rng)
        weights = normalised(log_weights)
        survivors = [n * row + resample(own, n, rng) for row, own in enumerate(weights)]
        states = target.completed(target.weigh(states[np.concatenate(survivors)]), rng)
        log_z = logsumexp(log_weights, axis=1) - np.log(n)
        return Cooled(target.by_row(states), log_z, _variance(weights))

    def _cool_along_path(self, n_sweeps: int) -> Cooled:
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
                variance = _variance(shares)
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
            states = self._moved(states, 1, -(-n_sweeps // n_jumps))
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
        if self.from_groups:
            target = self.path.target
            cold = target.weigh(self.cold.reshape(-1, *self.cold.shape[2:])[..., target.retained])
            log_weights = self._group_anneals().heat(cold, n_sweeps, self.rng)
        else:
            log_weights = self._heat_along_path(n_sweeps)
        spread = log_weights.var(axis=1, ddof=1)
        explained = np.minimum(spread, 1) / 2
        log_z = log_weights.mean(axis=1) - explained
        bias = np.minimum(spread / 2, 2 * np.sqrt(spread)) - explained  # a wide one is not normal
        return log_z, (spread + 2 * explained**2) / len(log_weights[0]), bias

    def _heat_along_path(self, n_sweeps: int) -> Array:
        """The log weights that anneals which ended in the cold states would have had."""
        states, lost = self.cold, np.zeros(self.cold.shape[:2])
        parts = self._parts(n_sweeps)[::-1]
        for k, fractions in enumerate(tracked(f"Heating for {n_sweeps:,} sweeps", parts)):
            states, gained = self.path.advance(states, fractions[::-1], self.rng)
            lost -= gained
            states = self._jumped(states, fractions[0], k, len(fractions))
        return self.path.base_log_z()[:, None] + lost
