"""What every sampler is: frozen settings, with its state passed in and returned."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from qbm.ising import Array, Problem, Samples
from qbm.montecarlo import IsingTarget, Target
from qbm.samplers.abilities import Abilities
from qbm.samplers.account import Account
from qbm.samplers.budget import SharedBudget
from qbm.support.docstrings import inherit_entries
from qbm.support.errors import InputError, SamplerError, check_count, check_flag
from qbm.support.state import State, unnest

MAX_READS = 10_000_000
MAX_SWEEPS = 100_000_000


@dataclass(frozen=True, kw_only=True)
class Sampler(ABC):
    """The base of all samplers. Subclass it as a frozen dataclass, set `name` and write `read`.

    Parameters
    ----------
    n_reads
        Draws for each problem.
    population
        Whether training takes its statistics from a weighted `Population`, to which this sampler
        proposes states. By default it does if the sampler can also sweep that population.

    Examples
    --------
    >>> isinstance(qbm.samplers.resolve("sa"), qbm.samplers.Sampler)
    True
    """

    name: ClassVar[str]

    n_reads: int = 64
    population: bool | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        inherit_entries(cls)

    def __post_init__(self) -> None:
        check_count("n_reads", self.n_reads, high=MAX_READS)
        if self.population is not None:
            check_flag("population", self.population)
        if self.population and not self.abilities.proposes:
            raise InputError(f"{self.name!r} is no annealer, so it takes no population.")

    def __str__(self) -> str:
        return self.name

    @property
    def abilities(self) -> Abilities:
        """What this sampler can do."""
        return Abilities()

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        """Refuse problems like this one if they cannot be sampled; else give the first state."""
        problem.check_finite()
        if problem.gamma > 0 and not self.abilities.transverse_field:
            raise InputError(
                f"The sampler {str(self)!r} is classical, and cannot apply gamma={problem.gamma:g}."
                " Use 'sqa' or 'exact', or set gamma to 0."
            )
        return {}

    def calibrate(self, problem: Problem, state: State, rng: np.random.Generator) -> State:
        """Finish the first state, so that limits are known. Only now may QPU time be spent."""
        return state

    @abstractmethod
    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        """`n_reads` draws for each row, and the next state. `state` is left unchanged.

        `initial` (batch, n_reads, n_spins) is where chains start. Numbers in the state whose names
        begin with "shown/" go into the training history.
        """

    def draw(self, problem: Problem, rng: np.random.Generator) -> Samples:
        """The plain reads of one step from a first state."""
        return replace(self.read(problem, self.prepare(problem, rng), rng)[0], for_moments=None)

    def with_reads(self, n_reads: int) -> Self:
        """The same sampler with another `n_reads`."""
        return self if n_reads == self.n_reads else replace(self, n_reads=n_reads)

    # What qbm calls. A sampler of Ising problems is given a target's Ising form.

    def check_converts(self) -> None:
        """Refuse a target that is no Ising problem, if its Ising form would not serve."""
        if self.abilities.cost or self.abilities.needs_data:
            raise InputError(
                f"{self} cannot sample categorical or Gaussian units as they are: their Ising form"
                " is beyond a device's range, and has no rows to start from. Let it propose states,"
                " with population=true, or make all units binary, with numbers='codes'."
            )

    def prepare_for(self, target: Target, rng: np.random.Generator) -> State:
        if target.conversions():
            self.check_converts()
        return self.prepare(target.to_ising(), rng)

    def read_from(
        self, target: Target, state: State, rng: np.random.Generator, near: Array | None = None
    ) -> tuple[Samples, State]:
        reads, state = self.read(target.to_ising(), state, rng, near)
        return target.adopted(reads), state

    def source(self, target: Target) -> str:
        """What gives the statistics of this target, in words."""
        notes = target.conversions()
        said = f"fresh anneals by {self}" if self.abilities.sweep else str(self)
        return said + f" ({', '.join(notes)})" * bool(notes)

    def alone(self) -> "Sampler":
        """For separate problems, which no population can follow."""
        return replace(self, population=None) if self.population else self

    def charged_to(self, account: Account, shared_budget: SharedBudget | None = None) -> "Sampler":
        """With any QPU time going to this account and, if given, this budget."""
        return self

    def as_configured(self, beta: float) -> "Sampler":
        """With no schedule or temperature of ours that would hide its faults."""
        return self


class TargetSampler(Sampler):
    """One of our own, which works on any target, and so needs no Ising form."""

    def check_converts(self) -> None:
        return

    def prepare_for(self, target: Target, rng: np.random.Generator) -> State:
        return Sampler.prepare(self, target.problem, rng)

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        return self.prepare_for(IsingTarget(problem), rng)

    @abstractmethod
    def read_from(
        self, target: Target, state: State, rng: np.random.Generator, near: Array | None = None
    ) -> tuple[Samples, State]: ...

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        if not self.abilities.needs_data:
            check_starts(self, problem, initial)
        return self.read_from(IsingTarget(problem), state, rng, initial)

    def source(self, target: Target) -> str:
        return str(self)


@dataclass(frozen=True, kw_only=True)
class SweepingSampler(Sampler):
    """A sampler that runs Markov chains.

    Parameters
    ----------
    n_sweeps
        For each read. A sweep redraws every spin once.
    n_threads
        The most to use: by default NUMBA_NUM_THREADS, or else one for each core. The reads do not
        depend on it.
    """

    n_sweeps: int = 50
    n_threads: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_sweeps", self.n_sweeps, high=MAX_SWEEPS)
        if self.n_threads is not None:
            check_count("n_threads", self.n_threads, high=4096)


@dataclass(frozen=True, kw_only=True)
class Stack(Sampler):
    """Flat settings, under one name, for a stack of wrappers that does the work."""

    @abstractmethod
    def stack(self) -> Sampler: ...

    @property
    def abilities(self) -> Abilities:
        return self.stack().abilities

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        return super().prepare(problem, rng) | self.stack().prepare(problem, rng)

    def calibrate(self, problem: Problem, state: State, rng: np.random.Generator) -> State:
        return self.stack().calibrate(problem, state, rng)

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        check_starts(self, problem, initial)
        return self.stack().read(problem, state, rng, initial)


def shown(state: State) -> dict[str, float]:
    """The numbers that a sampler's state offers to the history."""
    return {name: value.item() for name, value in unnest("shown", state).items()}


def check_starts(sampler: Sampler, problem: Problem, initial: Array | None) -> None:
    if initial is None:
        return
    if not sampler.abilities.starts:
        raise InputError(
            f"The sampler {str(sampler)!r} cannot start from given states. Leave them out, or use"
            " 'neal', 'sa', 'sqa' or 'gibbs'."
        )
    shape = problem.batch, sampler.n_reads, problem.n_spins
    if np.shape(initial) != shape or (np.abs(initial) != 1).any():
        raise InputError(f"Starting states must be spins of -1 or 1, in the shape {shape}.")


def check_reads(source: object, counts: Array, n_asked: int) -> None:
    """`counts` (..., n) are how often each distinct read came back."""
    if (n_given := int(min(np.add.reduce(counts, -1).flat))) < n_asked:
        raise SamplerError(
            f"{source} returned {n_given:,} of the {n_asked:,} reads asked for. It must return all"
            " of them, or count repeats in num_occurrences: a selection has other statistics."
        )
