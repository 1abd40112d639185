"""A weighted population of chains that follows a changing model, and takes no anneal on trust.

A short anneal picks its mode while it is still warm, in the proportions of that temperature, and a
persistent chain cannot change its mode at all. So at each step the chains are

1. reweighted by p*_new / p*_old, as in population annealing with training as the schedule;
2. resampled, once the effective sample size is under half their number;
3. offered jumps under a Metropolis test, to states near the data, fresh anneals and scouts,
   and where few are accepted and a wide layer pins the narrow one, single flips of that;
4. swept at the model's temperature.

Scouts are the likeliest states reached so far by a few sweeps from random starts. A wide model can
grow a mode that holds no data and that is born cold, so that no anneal ends in it. Unseen, it would
come to hold all the probability.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from qbm.ising import Array, Problem, Samples, WorldLines
from qbm.ising.ensemble import Averages, draw_spins, normalised, resample
from qbm.ising.summed import Summed
from qbm.samplers.abilities import Abilities, Cost, Plan
from qbm.samplers.annealing import Annealer
from qbm.samplers.base import MAX_READS, MAX_SWEEPS, Sampler, State
from qbm.samplers.jumps import Chains, jump
from qbm.samplers.marginal import Marginal
from qbm.samplers.quantum_annealing import QuantumAnnealer
from qbm.samplers.summed_marginal import marginal_of
from qbm.samplers.summed_samplers import BlockGibbs
from qbm.support.errors import InputError, check_count
from qbm.support.state import nest, unnest

_MOST_DATA_CENTRES = 128
_N_SCOUTS_SENT, _N_SCOUTS_KEPT = 64, 16
_SETTLING_SWEEPS = 2
_STUCK = 0.1  # the share of accepted jumps under which single flips are offered as well
_MEMORY = 0.95  # of the figures in the history: about twenty steps


@dataclass(frozen=True, kw_only=True)
class Population(Sampler):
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

    @property
    def abilities(self) -> Abilities:
        inner = self.annealer.abilities if self.annealer else Abilities(transverse_field=True)
        cost = inner.cost and inner.cost._replace(plan=partial(self._plan, inner.cost))
        return Abilities(
            inner.transverse_field,
            starts=True,
            needs_data=True,
            persistent=True,
            proposes=False,
            cost=cost,
        )

    def _plan(self, cost: Cost, state: State, n_reads: int, batch: int) -> Plan:
        """For one step, on average."""
        plan, every = cost.plan(unnest("annealer", state), self.n_anneals, batch), self.every or 8
        shares = {
            name: getattr(plan, name) / every for name in ("calls", "seconds", "wall_seconds")
        }
        return plan._replace(**shares)

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        if problem.batch > 1:
            raise InputError(
                "A population follows one model as it changes, so it cannot sample a batch of"
                " problems. Use its annealer alone."
            )
        if self.annealer is None:
            return super().prepare(problem, rng)
        return nest("annealer", self.annealer.prepare(problem, rng))

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        marginal, step = marginal_of(problem), int(state.get("step", 0))
        state = state | {"step": np.array(step + 1)}
        data = np.empty((0, problem.n_spins)) if initial is None else initial[0]
        if len(data) > _MOST_DATA_CENTRES:
            data = data[rng.integers(len(data), size=_MOST_DATA_CENTRES)]
        if self.annealer and step % (self.every or _pause(state, "anneal_acceptance")) == 0:
            state |= self._anneal(self.annealer, problem, data, state, rng)
        if step % _pause(state, "acceptance") == 0:
            state["scouts"] = self._scout(marginal, data, state, rng)
        if "chains" not in state:
            state |= self._first_chains(marginal, state, rng)

        chains = Chains.weighed(marginal, state["chains"])
        log_weights = _reweighted(state, chains)
        weights = normalised(log_weights)
        if (ess := 1 / (weights @ weights)) < len(weights) / 2:
            chains = chains.take(resample(weights, len(weights), rng))
            log_weights = np.zeros(len(weights))

        anneals = state.get("anneals", data[:0])
        centres = np.concatenate([anneals, state["scouts"], data], dtype=np.float32)
        chains, sources, accepted = jump(marginal, chains, centres, rng)
        _average(state, ess=ess, acceptance=np.count_nonzero(accepted) / len(accepted))
        if n_offered := len(theirs := accepted[sources < len(anneals)]):
            n_accepted = int(np.count_nonzero(theirs))
            _average(state, anneal_acceptance=n_accepted / n_offered)
            _count(state, anneal_proposals=n_offered, anneal_accepted=n_accepted)

        if state["shown/acceptance"] < _STUCK and problem.gamma == 0 and marginal.is_narrow:
            flipped, _ = marginal.swept(chains.spins[:, :1], np.ones(1), rng, n_threads=1)
            chains = Chains.weighed(marginal, flipped)

        swept = self._swept(marginal, chains, self.n_sweeps, rng)
        chains = Chains.weighed(marginal, _slices(swept)[..., marginal.kept])
        state |= {"chains": chains.spins, "log_p": chains.log_p, "log_weights": log_weights}
        return _weighted(swept, marginal, chains, log_weights), state

    def _sweeper(self, problem: Problem) -> Sampler:
        if isinstance(problem, Summed):
            return BlockGibbs()
        if self.annealer and self.annealer.abilities.sweep:
            return self.annealer
        return QuantumAnnealer(start=1.0) if problem.gamma > 0 else Annealer(start=1.0)

    def _sweep(
        self, problem: Problem, starts: Array, n_sweeps: int, rng: np.random.Generator
    ) -> Samples:
        sweeper = self._sweeper(problem)
        sweep = sweeper.sweep if isinstance(sweeper, BlockGibbs) else sweeper.abilities.sweep
        assert sweep
        return sweep(problem, starts[None], n_sweeps, rng)

    def _swept(
        self, marginal: Marginal, chains: Chains, n_sweeps: int, rng: np.random.Generator
    ) -> Samples:
        starts = marginal.completed(chains.spins, chains.fields, rng)
        return self._sweep(marginal.problem, starts, n_sweeps, rng)

    def _first_chains(self, marginal: Marginal, state: State, rng: np.random.Generator) -> State:
        sampler = self._sweeper(marginal.problem).with_reads(self.n_reads)
        own = unnest("annealer", state) if self.annealer and self.annealer.abilities.sweep else {}
        reads, _ = sampler.read(marginal.problem, own, rng)
        chains = Chains.weighed(marginal, _slices(reads)[..., marginal.kept])
        return {
            "chains": chains.spins,
            "log_p": chains.log_p,
            "log_weights": np.zeros(self.n_reads),
        }

    def _anneal(
        self,
        annealer: Sampler,
        problem: Problem,
        data: Array,
        state: State,
        rng: np.random.Generator,
    ) -> State:
        annealer = annealer.with_reads(self.n_anneals)
        own = annealer.calibrate(problem, unnest("annealer", state), rng)
        limits = annealer.abilities.limits(own)
        starts = data[None] if annealer.abilities.needs_data and len(data) else None
        weak = limits.weakened(problem) if limits else problem
        reads, own = annealer.read(weak, own, rng, starts)
        anneals = reads.spins[0].repeat(reads.counts[0].astype(int), axis=0)
        if limits:  # they are reads of another model
            anneals = self._sweep(problem, anneals[:, None], _SETTLING_SWEEPS, rng).spins[0]
        return nest("annealer", own) | nest("shown", unnest("shown", own)) | {"anneals": anneals}

    def _scout(
        self, marginal: Marginal, data: Array, state: State, rng: np.random.Generator
    ) -> Array:
        """Starts range from uniform spins to ones with the data's means.

        They must not depend on the chains, or the Metropolis test would no longer be exact.
        """
        means = data[:, marginal.kept].sum(axis=0) / max(len(data), 1)
        starts = draw_spins(np.linspace(0, 1, _N_SCOUTS_SENT)[:, None, None] * means, rng)
        reached = self._swept(marginal, Chains.weighed(marginal, starts), self.n_sweeps, rng)
        earlier = [state[name] for name in ("scouts", "anneals") if name in state]
        found = np.concatenate([reached.spins[0], *earlier])
        log_p = marginal.weigh(found[:, None, marginal.kept])[0]
        return found[np.unique(-log_p, return_index=True)[1][:_N_SCOUTS_KEPT]]


def _reweighted(state: State, chains: Chains) -> Array:
    return state["log_weights"] + chains.log_p - state["log_p"]


def _weighted(swept: Samples, marginal: Marginal, chains: Chains, log_weights: Array) -> Samples:
    """The fields on the summed spins are at hand, and so their conditional means cost little."""
    problem, log_weights = marginal.problem, log_weights[None]
    if swept.for_moments:
        return replace(swept, log_weights=log_weights).raw()
    if problem.gamma > 0 or chains.spins.shape[1] > 1 or isinstance(problem, Summed):
        return replace(swept, log_weights=log_weights)
    means = np.tanh(np.float32(-problem.beta) * chains.fields[:, 0])
    values = marginal.joined(chains.spins[:, 0], means)[None]
    smooth = Averages(problem, values, normalised(log_weights))
    return Samples(problem, swept.spins, swept.counts, log_weights=log_weights, for_moments=smooth)


def _slices(samples: Samples) -> Array:
    """(n_reads, n_slices, n_spins)."""
    return samples.slices[0] if isinstance(samples, WorldLines) else samples.spins[0, :, None]


def _pause(state: State, acceptance: str) -> int:
    """The steps until more is proposed. It never stops, since a new mode may grow at any time."""
    share = float(state.get(f"shown/{acceptance}", 1))
    return next((n for n in (8, 16) if n * share >= 0.75), 32)


def _average(state: State, **figures: float) -> None:
    for name, value in figures.items():
        before = float(state.get(f"shown/{name}", value))
        state[f"shown/{name}"] = np.array(value + _MEMORY * (before - value))


def _count(state: State, **counts: int) -> None:
    for name, count in counts.items():
        state[f"shown/{name}"] = np.array(int(state.get(f"shown/{name}", 0)) + count)
