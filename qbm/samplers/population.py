"""A weighted population of chains that follows a changing model, and takes no anneal on trust.

A short anneal picks its mode while it is still warm, in the proportions of that temperature, and a
persistent chain cannot change its mode at all. So at each step the chains are

1. reweighted by p*_new / p*_old, as in population annealing with training as the schedule;
2. resampled, once the effective sample size is under half their number;
3. offered the `MOVES`, with the data, fresh anneals and quenched states as the centres of jumps;
4. averaged, which gives the step's moments;
5. swept at the model's temperature.

An update lowers the probability of the very states that gave its gradient, so reweighting those
would be biased. That is why the sweeps come last.

The quenched states are the likeliest reached so far by a few sweeps from random starts. A wide
model can grow a mode that holds no data and that is born cold, so that no anneal ends in it.
Unseen, it would come to hold all the probability.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from qbm.ising import Array, Samples, WorldLines
from qbm.ising.ensemble import draw_spins
from qbm.montecarlo import Chains, Guide, Target
from qbm.montecarlo.chains import population_in
from qbm.montecarlo.moves import average, is_stranded, moved
from qbm.montecarlo.scales import (
    block_tree,
    broad_fields,
    conditional_means,
    regrouped,
    ward_groups,
)
from qbm.samplers.abilities import Abilities, Cost, Plan
from qbm.samplers.account import Account
from qbm.samplers.annealing import Annealer
from qbm.samplers.base import MAX_READS, MAX_SWEEPS, Sampler, State, TargetSampler
from qbm.samplers.budget import SharedBudget
from qbm.samplers.quantum_annealing import QuantumAnnealer
from qbm.support.errors import InputError, check_count
from qbm.support.state import nest, unnest

_MOST_DATA_CENTRES = 128
_N_QUENCHES, _N_QUENCHED_KEPT = 64, 16
_SETTLING_SWEEPS = 2
_SETTLING_RATE = 0.03
_FEWEST_SPARE, _MOST_SPARE = 8, 240  # sweeps at each step, for annealed jumps
_RENEWAL, _EASY_PAUSE = 32, 4  # steps between two clusterings, and two steps of k-means
_GROUP_MEMORY = 0.95
# The acceptance, and the effective share of the chains, at which every other step needs no moves.
_EASY, _STEADY = 0.35, 0.65
_CLASSICAL, _QUANTUM = Annealer(start=1.0), QuantumAnnealer(start=1.0)


@dataclass(frozen=True, kw_only=True)
class Population(TargetSampler):
    """`n_reads` weighted chains, which make `n_sweeps` sweeps at each step.

    `initial` (1, any number, n_spins) holds states to jump to; training passes the data.

    Parameters
    ----------
    n_reads
        The number of chains.
    n_sweeps
        Of each chain, at each step.
    annealer
        Proposes states and, if it can start from given ones, makes the sweeps too. Otherwise our
        kernels make them. `None` is a control, with no anneals.
    n_anneals
        The annealer's reads at each call.
    every
        Steps between its calls. By default from 8 to 32, the fewer the more of its proposals are
        accepted. The last reads go on proposing in between.
    population
        Not to be set: this is one.

    References
    ----------
    Carbone et al., Efficient training of energy-based models using Jarzynski equality, 2023,
    arXiv:2305.19414.

    Examples
    --------
    >>> from qbm.samplers import Annealer, Population
    >>> print(Population(annealer=Annealer(), n_sweeps=10))
    a population swept by sa
    """

    name = "population"
    n_reads: int = 128
    n_sweeps: int = 5
    annealer: Sampler | None = None
    n_anneals: int = 32
    every: int | None = None

    def __post_init__(self) -> None:
        if self.annealer is not None and not (
            isinstance(self.annealer, Sampler) and self.annealer.abilities.proposes
        ):
            raise InputError(
                f"annealer must be an annealer or a device, not {str(self.annealer)!r}."
            )
        if self.population is not None:
            raise InputError("This is a population already, and has no setting 'population'.")
        super().__post_init__()
        check_count("n_sweeps", self.n_sweeps, high=MAX_SWEEPS)
        check_count("n_anneals", self.n_anneals, high=MAX_READS)
        if self.every is not None:
            check_count("every", self.every)

    @classmethod
    def around(cls, annealer: Sampler) -> "Population":
        """What `population=true` means. `n_reads` counts the reads that the annealer makes."""
        if annealer.abilities.sweep:
            return cls(annealer=annealer, n_reads=annealer.n_reads)
        cost = annealer.abilities.cost
        return cls(annealer=annealer, n_anneals=annealer.n_reads, every=cost.every if cost else 1)

    def __str__(self) -> str:
        if self.annealer is None:
            return "a population swept by qbm's kernels, with no annealer"
        if self.annealer.abilities.sweep:
            return f"a population swept by {self.annealer}"
        return f"a population swept by qbm's kernels, with proposals from {self.annealer}"

    @cached_property
    def abilities(self) -> Abilities:
        inner = self.annealer.abilities if self.annealer else Abilities(transverse_field=True)
        cost = inner.cost and inner.cost._replace(plan=partial(self._plan, inner.cost))
        return Abilities(
            inner.transverse_field,
            starts=True,
            needs_data=True,
            persistent=True,
            proposes=False,
            weighted=True,
            cost=cost,
        )

    def _plan(self, cost: Cost, state: State, n_reads: int, batch: int) -> Plan:
        """For one step, on average."""
        plan, every = cost.plan(unnest("annealer", state), self.n_anneals, batch), self.every or 8
        shares = {
            name: getattr(plan, name) / every for name in ("calls", "seconds", "wall_seconds")
        }
        return plan._replace(**shares)

    def source(self, target: Target) -> str:
        if self.annealer and (notes := target.conversions(propose=True)):
            proposer = f"{self.annealer} ({', '.join(notes)})"
            return f"a population swept by qbm's kernels, with proposals from {proposer}"
        return str(self)

    def alone(self) -> Sampler:
        return self.annealer.alone() if self.annealer and self.annealer.abilities.sweep else self

    def charged_to(self, account: Account, shared_budget: SharedBudget | None = None) -> Sampler:
        return replace(
            self, annealer=self.annealer and self.annealer.charged_to(account, shared_budget)
        )

    def prepare_for(self, target: Target, rng: np.random.Generator) -> State:
        if target.problem.batch > 1:
            raise InputError(
                "A population follows one model as it changes, so it cannot sample a batch of"
                " problems. Use its annealer alone."
            )
        if self.annealer is None:
            return super().prepare_for(target, rng)
        return nest("annealer", self.annealer.prepare(target.to_ising(propose=True), rng))

    def read_from(
        self, target: Target, state: State, rng: np.random.Generator, near: Array | None = None
    ) -> tuple[Samples, State]:
        step = int(state.get("step", 0))
        state = state | {"step": np.array(step + 1)}
        data = np.empty((0, target.problem.n_spins)) if near is None else near[0]
        if len(data) > _MOST_DATA_CENTRES:
            data = data[rng.integers(len(data), size=_MOST_DATA_CENTRES)]
        if self.annealer and step % (self.every or _pause(state, "anneal_acceptance")) == 0:
            state |= self._anneal(self.annealer, target, data, state, rng)
        if step % _pause(state, "acceptance") == 0 or "quenched" not in state:
            state["quenched"] = self._quench(target, data, state, rng)

        chains = Chains.from_state(state, target.weigh) or self._first_chains(target, state, rng)
        effective_size = chains.effective_size
        average(state, "shown/ess", effective_size)
        if was_thin := effective_size < len(chains.states) / 2:
            chains = chains.resampled(rng)
        # Modes whose weights swing, so that chains are lost from them, need every jump.
        is_steady = state["shown/ess"] > _STEADY * len(chains.states) and not was_thin
        is_easy = is_steady and state.get("shown/acceptance", 0) > _EASY and not is_stranded(state)
        # The last, smallest updates set the modes' shares, and so need the most fresh chains.
        rate = float(state.get("rate", 1))
        if step % 2 == 0 or not is_easy or rate < _SETTLING_RATE:
            anneals = state.get("anneals", data[:0])
            centres = np.concatenate([anneals, state["quenched"], data], dtype=np.float32)
            state |= _learned_scales(target, centres, state, step, rng)
            broad = broad_fields(unnest("groups", state), target.problem.beta)
            guide = Guide(centres, state, broad, len(anneals))
            guide.spare_sweeps = min(max(1 / rate, _FEWEST_SPARE), _MOST_SPARE)
            guide.zeal = 3 if rate < _SETTLING_RATE else 1
            chains = moved(target, chains, guide, rng)

        states = target.completed(chains, rng)
        if was_thin:  # copies, of states that suited the last model, would give poor moments
            chains = _weighed(target, self._sweep(target, states, self.n_sweeps, rng))
            states = target.completed(chains, rng)
        swept = self._sweep(target, states, self.n_sweeps, rng)
        state |= _weighed(target, swept)._replace(log_weights=chains.log_weights).to_state()
        parts = target.problem, states[None, :, 0], np.ones((1, len(states)), int)
        weights: dict[str, Any] = {"log_weights": chains.log_weights[None]}
        is_quantum = isinstance(swept, WorldLines)
        reads = (
            WorldLines(*parts, states[None], **weights)
            if is_quantum
            else Samples(*parts, **weights)
        )
        return reads.raw() if swept.for_moments else target.adopted(reads, chains), state

    def _sweeper(self, target: Target) -> Sampler:
        if self.annealer and self.annealer.abilities.sweep:
            return self.annealer
        return _QUANTUM if target.problem.gamma > 0 else _CLASSICAL

    def _sweep(
        self, target: Target, starts: Array, n_sweeps: int, rng: np.random.Generator
    ) -> Samples:
        sweep = self._sweeper(target).abilities.sweep
        assert sweep
        return target.sweep(sweep, starts[None], n_sweeps, rng)

    def _first_chains(self, target: Target, state: State, rng: np.random.Generator) -> Chains:
        sweeper = self._sweeper(target)
        own = unnest("annealer", state) if sweeper is self.annealer else {}
        reads, _ = sweeper.with_reads(self.n_reads).read(target.to_ising(propose=True), own, rng)
        return _weighed(target, target.adopted(reads))

    def _anneal(
        self, annealer: Sampler, target: Target, data: Array, state: State, rng: np.random.Generator
    ) -> State:
        annealer, problem = annealer.with_reads(self.n_anneals), target.to_ising(propose=True)
        own = annealer.calibrate(problem, unnest("annealer", state), rng)
        limits = annealer.abilities.limits(own)
        has_starts = (
            annealer.abilities.needs_data and len(data) and data.shape[1] == problem.n_spins
        )
        weak = limits.weakened(problem) if limits else problem
        reads, own = annealer.read(weak, own, rng, data[None] if has_starts else None)
        anneals = target.adopted(reads).spins[0].repeat(reads.counts[0].astype(int), axis=0)
        if limits:  # they are reads of another model
            anneals = self._sweep(target, anneals[:, None], _SETTLING_SWEEPS, rng).spins[0]
        return nest("annealer", own) | nest("shown", unnest("shown", own)) | {"anneals": anneals}

    def _quench(self, target: Target, data: Array, state: State, rng: np.random.Generator) -> Array:
        """Starts range from uniform spins to ones with the data's means.

        They must not depend on the chains, or the Metropolis test would no longer be exact.
        """
        means = data[:, target.retained].sum(axis=0) / max(len(data), 1)
        starts = draw_spins(np.linspace(0, 1, _N_QUENCHES)[:, None, None] * means, rng)
        reached = self._sweep(
            target, target.completed(target.weigh(starts), rng), self.n_sweeps, rng
        )
        earlier = [state[name] for name in ("quenched", "anneals") if name in state]
        found = np.concatenate([reached.spins[0], *earlier])
        log_p = target.weigh(found[:, None, target.retained]).log_p
        return found[np.unique(-log_p, return_index=True)[1][:_N_QUENCHED_KEPT]]


def _learned_scales(
    target: Target, centres: Array, state: State, step: int, rng: np.random.Generator
) -> State:
    """The scales follow the model, and more closely while chains are stranded."""
    stranded, groups = is_stranded(state), unnest("groups", state)
    if groups and not stranded and step % _EASY_PAUSE:
        return {}
    means = conditional_means(target, centres)
    if groups and step % (_RENEWAL * (1 if stranded else 4)):
        learned = nest("groups", regrouped(groups, means, _GROUP_MEMORY))
    else:
        learned = nest("groups", ward_groups(means, rng))
    pause = _RENEWAL * max(1, (min(target.n_retained, 1024) // 200) ** 2)
    if stranded and target.n_retained > 2 and step >= state.get("blocks/step", -pause) + pause:
        learned |= nest("blocks", block_tree(means, rng) | {"step": np.array(step)})
    return learned


def _weighed(target: Target, reads: Samples) -> Chains:
    states = reads.slices[0] if isinstance(reads, WorldLines) else reads.spins[0, :, None]
    return target.weigh(states[..., target.retained])


def _pause(state: State, acceptance: str) -> int:
    """The steps until more is proposed. It never stops, since a new mode may grow at any time."""
    share = float(state.get(f"shown/{acceptance}", 1))
    return next((n for n in (8, 16) if n * share >= 0.75), 32)


def at_rate(state: State, rate: float) -> State:
    """Tell a population, if `state` is one's, what share of its learning rate the model has."""
    return state | {"rate": np.array(rate)} if population_in(state) else state


def proposed_states(population: Sampler, target: Target, rng: np.random.Generator) -> Array:
    """States (n, n_spins) from one call of its annealer or, if it has none, from quenches."""
    state = population.read_from(target, population.prepare_for(target, rng), rng)[1]
    return state.get("anneals", state["quenched"])


def kept_states(target: Target, state: State, rng: np.random.Generator) -> Array:
    """Equally weighted states (n, n_spins) from any sampler's `state`: none if it kept none."""
    if chains := Chains.from_state(state, target.weigh):
        return target.completed(chains.resampled(rng), rng)[:, 0]
    n_spins = target.problem.n_spins  # an Ising form has these spins first
    if "replicas" in state:
        return state["replicas"][0, :, -1, :n_spins]
    return state.get("chains", np.empty((1, 0, n_spins), np.int8))[0, :, :n_spins]
