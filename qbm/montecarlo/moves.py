"""The moves that every population makes between its sweeps, in training and in every answer.

A move must leave its target's distribution as it is. To add one, append it to `MOVES`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qbm.ising import Array
from qbm.ising.ensemble import resample
from qbm.montecarlo.chains import Chains
from qbm.montecarlo.group_anneals import GroupAnneals
from qbm.montecarlo.mixture import Mixture
from qbm.montecarlo.scales import GROUP_COUNTS
from qbm.montecarlo.target import Target
from qbm.support.state import State

_STUCK = 0.1  # the share of accepted jumps under which spins are flipped as well
# Between these shares jumps are repeated, unless blocks are doing their work.
_HOPELESS, _AMPLE = 0.005, 0.4
_LEAST_SHARE = 0.3  # of a scale, beside the best: narrow components alone reach a small mode
_MOST_REPEATS = 4
_OUT_OF_REACH = 3.0  # ln p*/q of a chain, over that of nearly all proposals
_FEW_STRANDED = 0.02
_BLOCKS_PER_GAIN = 3.0
_LEAST_GAIN = 0.01  # so that no size of block is given up for good
_SHORTEST, _FIRST_LENGTH, _LONGEST = 12, 100, 400  # of the anneals of a jump
_FAIR = 0.1  # their acceptance, under which they grow and get fewer sweeps
_MEMORY = 0.95  # of running averages: about twenty steps


def average(memory: State, name: str, value: float) -> None:
    before = float(memory.get(name, value))
    memory[name] = np.array(value + _MEMORY * (before - value))


@dataclass
class Guide:
    """What a move may use beside the chains. None of it depends on their present states.

    Attributes
    ----------
    centres : (batch x n_centres, n_spins)
        Classical states that may be typical of each row.
    memory
        What moves keep from call to call. A checkpoint holds it, and the history shows the numbers
        whose names begin with "shown/". Under "blocks/" it may have a `block_tree`.
    broad : (batch, n_groups, n_retained)
        The fields of further mixture components.
    n_annealed
        How many of the first centres are an annealer's reads.
    most_blocks
        That one call may try.
    spare_sweeps
        What one call adds to those that annealed jumps may spend, if every chain is stranded.
    zeal
        A factor on the jumps to be accepted, and on the blocks to be tried.
    """

    centres: Array
    memory: State
    broad: Array | None = None
    n_annealed: int = 0
    most_blocks: int = 8
    spare_sweeps: float = 0.0
    zeal: int = 1
    _fields: Array | None = None

    def count(self, name: str, count: int) -> None:
        self.memory[name] = np.array(int(self.memory.get(name, 0)) + count)

    def mixture(self, target: Target, n_slices: int, block: Array | None = None) -> Mixture:
        """A narrow component at each centre, and then the broad ones, on all spins or a block.

        Each scale's share follows how often its proposals have been accepted.
        """
        if self._fields is None:
            fields = target.by_row(target.fields_on_retained(self.centres, n_slices))
            if self.broad is not None:
                broad = self.broad[:, :, None].repeat(n_slices, axis=2)
                fields = np.concatenate([fields, broad], axis=1, dtype=np.float32)
            self._fields = fields.reshape(-1, *fields.shape[2:])
        fields = self._fields if block is None else self._fields.take(block, axis=2)
        if self.broad is None:
            return Mixture(target, fields)
        counts, acceptances = self._counts, self.memory.get("acceptances", 1.0) + 1e-3
        shares = np.maximum(acceptances / np.max(acceptances), _LEAST_SHARE)
        return Mixture(target, fields, np.repeat(shares / counts, counts))

    @cached_property
    def _counts(self) -> Array:
        """Of one row's components at each scale."""
        assert self.broad is not None
        return np.array([len(self.centres) // len(self.broad), *GROUP_COUNTS])

    def learn_shares(self, accepted: Array, sources: Array) -> None:
        if self.broad is not None:
            scales = self._counts.cumsum().searchsorted(sources, side="right")
            n_accepted, n_offered = (
                np.bincount(scales, w, len(self._counts)) for w in (accepted, None)
            )
            now = n_accepted / np.maximum(n_offered, 1)
            self.memory["acceptances"] = now + _MEMORY * (self.memory.get("acceptances", now) - now)

    def credit(self, accepted: Array, sources: Array) -> None:
        """Count the annealer's proposals, of whole states and of blocks."""
        annealed = accepted[sources < self.n_annealed]
        if len(annealed):
            n_accepted = int(np.count_nonzero(annealed))
            average(self.memory, "shown/anneal_acceptance", n_accepted / len(annealed))
            self.count("shown/anneal_proposals", len(annealed))
            self.count("shown/anneal_accepted", n_accepted)


Move = Callable[[Target, Chains, Guide, np.random.Generator], Chains]


def is_stranded(memory: State) -> bool:
    """Whether the last jump had no hope of moving some of the chains."""
    return float(memory.get("stranded", 0)) > _FEW_STRANDED


def jump(target: Target, chains: Chains, guide: Guide, rng: np.random.Generator) -> Chains:
    """Independence Metropolis-Hastings of whole states, from the guide's mixture.

    A state x' drawn from the mixture q is accepted with the probability min(1, p*(x') q(x) /
    (p*(x) q(x'))). That is exact, whatever the centres are and however they were found.
    """
    mixture = guide.mixture(target, chains.states.shape[1])
    acceptance = float(guide.memory.get("shown/acceptance", 1))
    is_slow = acceptance > _HOPELESS and guide.memory.get("shown/blocks", 0) < 1
    is_slow &= guide.broad is not None
    n_repeats = min(math.ceil(guide.zeal * _AMPLE / acceptance), _MOST_REPEATS) if is_slow else 1
    for _ in range(n_repeats):
        states, sources = mixture.draw(len(chains.states), rng)
        proposed, (log_q, proposed_log_q) = (
            target.weigh(states),
            mixture.log_q_of_both(chains.states, states),
        )
        # A chain can only leave for a proposal whose p* / q is about as large as its own.
        present, offered = (
            target.by_row(chains.log_p) - log_q,
            target.by_row(proposed.log_p) - proposed_log_q,
        )
        reach = np.sort(offered)[:, -1 - offered.shape[1] // 16, None] + _OUT_OF_REACH
        stranded = np.count_nonzero(present > reach) / present.size
        chains, accepted = chains.metropolis(proposed, (log_q - proposed_log_q).ravel(), rng)

        guide.credit(accepted, sources)
        average(guide.memory, "shown/acceptance", np.count_nonzero(accepted) / len(accepted))
        guide.learn_shares(accepted, sources)
    guide.memory["stranded"] = np.array(stranded)
    average(guide.memory, "shown/stranded", stranded)
    return chains


def jump_blocks(target: Target, chains: Chains, guide: Guide, rng: np.random.Generator) -> Chains:
    """The same on blocks of spins, with the others held, where whole states strand chains.

    A block is tried as often as its lifetime in the tree, times the gain of its size: the share of
    chains in which such blocks have lately changed at least half of their spins.
    """
    if not (is_stranded(guide.memory) and "blocks/order" in guide.memory):
        return chains
    order, bounds, lifetimes = (
        guide.memory[f"blocks/{k}"] for k in ("order", "bounds", "lifetimes")
    )
    gains = np.array(guide.memory.get("gains", np.full(16, 0.2)))
    scales = np.log2(bounds[:, 1] - bounds[:, 0]).astype(int)
    worth = lifetimes * (gains[scales] + _LEAST_GAIN)
    wanted = min(_BLOCKS_PER_GAIN * worth.sum(), guide.most_blocks)
    n_blocks = int(guide.zeal * wanted + rng.random())
    for node in resample(worth / worth.sum(), n_blocks, rng) if n_blocks else ():
        block = order[slice(*bounds[node])]
        mixture, old = (
            guide.mixture(target, chains.states.shape[1], block),
            chains.states[..., block],
        )
        new, sources = mixture.draw(len(old), rng)
        states = chains.states.copy()
        states[..., block] = new
        log_q, proposed_log_q = mixture.log_q_of_both(old, new)
        chains, accepted = chains.metropolis(
            target.weigh(states), (log_q - proposed_log_q).ravel(), rng
        )
        guide.credit(accepted, sources)
        gain = np.mean(accepted & ((old * new).sum(axis=(1, 2), dtype=int) <= 0))
        gains[scales[node]] += (1 - _MEMORY) * (gain - gains[scales[node]])
    guide.memory["gains"] = gains
    average(guide.memory, "shown/blocks", n_blocks / guide.zeal)
    return chains


def jump_annealed(target: Target, chains: Chains, guide: Guide, rng: np.random.Generator) -> Chains:
    """A tempered transition: heat each chain to a group, and cool a new one from any group.

    It is accepted with the ratio of the two anneals' weights (Neal, Sampling from multimodal
    distributions using tempered transitions, 1996). Sweeps are saved up for it while chains are
    stranded, and slowly where it fails too, or where blocks are doing the work.
    """
    memory = guide.memory
    if guide.broad is None or not is_stranded(memory) or target.problem.gamma or target.power:
        return chains
    n_sweeps = int(memory.get("annealed/length", _FIRST_LENGTH))
    promise = memory.get("shown/annealed_acceptance", 1) * (memory.get("shown/blocks", 0) < 1)
    pace = guide.spare_sweeps * memory["stranded"] * np.clip(promise / _FAIR, 0.1, 1)
    memory["annealed/saved"] = np.array(memory.get("annealed/saved", 0) + pace)
    if not pace or memory["annealed/saved"] < 2 * max(n_sweeps, _FIRST_LENGTH):
        return chains
    anneals = GroupAnneals(target, guide.broad)
    present = anneals.heat(chains, n_sweeps, rng)
    states, offered = anneals.cool(present.shape[1], n_sweeps, rng)
    proposed = target.weigh(states)
    log_q_ratios = (offered - present).ravel() - (proposed.log_p - chains.log_p)
    chains, accepted = chains.metropolis(proposed, log_q_ratios, rng)

    share = accepted.mean()
    factor = 1.5 if share < 1.5 * _FAIR else 0.7 if share > 3 * _FAIR else 1
    memory["annealed/length"] = np.array(round(np.clip(factor * n_sweeps, _SHORTEST, _LONGEST)))
    memory["annealed/saved"], memory["shown/annealed_acceptance"] = np.array(0.0), np.array(share)
    return chains


def flip(target: Target, chains: Chains, guide: Guide, rng: np.random.Generator) -> Chains:
    """A collapsed Gibbs sweep, where jumps fail and a wide layer pins the narrow one."""
    is_stuck = guide.memory.get("shown/acceptance", 0) < _STUCK
    # The sweeps of a target that is raised to a power are all collapsed.
    if not (is_stuck and target.power is None and target.problem.gamma == 0 and target.is_narrow):
        return chains
    states, _ = target.collapsed_gibbs(chains.states[:, :1], np.ones(1), rng, n_threads=1)
    return target.weigh(states)._replace(log_weights=chains.log_weights)


MOVES: list[Move] = [jump, jump_blocks, jump_annealed, flip]


def moved(target: Target, chains: Chains, guide: Guide, rng: np.random.Generator) -> Chains:
    for move in MOVES:
        chains = move(target, chains, guide, rng)
    return chains
