"""What every sampler is: frozen settings, with its state passed in and returned."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from qbm.ising import Array, Ensemble, Problem, Samples
from qbm.support.errors import InputError, check_count
from qbm.support.state import State

MAX_READS = 10_000_000
MAX_SWEEPS = 100_000_000


class Limits(NamedTuple):
    """The largest |beta h| and |beta J|, in spin units, that a sampler can represent.

    `coupling` is one number, or one per edge.
    """

    field: float
    coupling: float | Array

    def clip(self, problem: Problem) -> Problem:
        field, coupling = self.field / problem.beta, self.coupling / problem.beta
        return replace(
            problem,
            fields=problem.fields.clip(-field, field),
            couplings=problem.couplings.clip(-coupling, coupling),
        )


class Plan(NamedTuple):
    """What a device would need for one batch of problems. Times are QPU seconds."""

    embedding: str
    qubits: int
    mean_chain: float
    longest_chain: int
    copies: int
    calls: int
    seconds: float
    calibration_seconds: float


@dataclass(frozen=True, kw_only=True)
class Sampler(ABC):
    """Subclass this as a frozen dataclass, set `name` and write `read`."""

    name: ClassVar[str]
    persistent: ClassVar[bool] = False
    """Whether the state holds chains, which only serve a problem close to the last one."""
    starts_at_data: ClassVar[bool] = False
    """Whether the trainer passes the batch of data as `initial`."""

    n_reads: int = 64

    def __post_init__(self) -> None:
        check_count("n_reads", self.n_reads, high=MAX_READS)

    @property
    def quantum(self) -> bool:
        """Whether it can sample with a transverse field."""
        return False

    @property
    def qpu_budget(self) -> float | None:
        """The QPU seconds that one run may spend, if they are limited."""
        return None

    @property
    def paid(self) -> bool:
        """Whether calls cost money, so that only training may make them."""
        return False

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        """Refuse problems like this one if they cannot be sampled; else give the first state."""
        if problem.gamma > 0 and not self.quantum:
            raise InputError(
                f"The sampler {self.name!r} is classical, and cannot apply gamma={problem.gamma:g}."
                " Use 'sqa' or 'exact', or set gamma to 0."
            )
        return {}

    def calibrate(self, problem: Problem, state: State, rng: np.random.Generator) -> State:
        """Make `limits` known. Unlike `prepare`, this may spend QPU time."""
        return state

    def plan(self, state: State, batch: int) -> Plan | None:
        """For a device: what `batch` problems like the prepared one would need."""
        return None

    @abstractmethod
    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        """`n_reads` draws for each row, and the next state. `state` is left unchanged.

        A sampler that runs chains starts them at `initial` (batch, n_reads, n_spins), if given.
        """

    def sample(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Ensemble, State]:
        """The best ensemble for taking moments: the reads, unless a closed form is known."""
        return self.read(problem, state, rng, initial)

    def draw(self, problem: Problem, rng: np.random.Generator) -> Samples:
        """Reads from a fresh state."""
        return self.read(problem, self.prepare(problem, rng), rng)[0]

    def with_reads(self, n_reads: int) -> Self:
        return replace(self, n_reads=n_reads)

    def with_more_sweeps(self, factor: int) -> Self:
        """The same sampler with longer chains, if it has an `n_sweeps`."""
        longer = {"n_sweeps": factor * self.n_sweeps} if hasattr(self, "n_sweeps") else {}
        return replace(self, **longer)

    def limits(self, state: State) -> Limits | None:
        return None

    def diagnostics(self, state: State) -> dict[str, float]:
        """Numbers for the training history."""
        return {}


@dataclass(frozen=True, kw_only=True)
class SweepingSampler(Sampler):
    """A sampler that makes `n_sweeps` sweeps per read, on up to `n_threads` threads."""

    n_sweeps: int = 50
    n_threads: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_sweeps", self.n_sweeps, high=MAX_SWEEPS)
        if self.n_threads is not None:
            check_count("n_threads", self.n_threads, high=4096)


def ramp(problem: Problem, n_sweeps: int, start: float | None = None) -> Array:
    """Fractions of the target beta: two thirds of the sweeps rise to 1, and the rest stay there.

    By default the ramp starts hot enough to melt the problem's typical field. It is geometric
    up to a fifth of the target, for problems so strong that they freeze there, and then linear.
    """
    n_rising = 2 * n_sweeps // 3
    if start is None:
        start = 1 / max(5.0, problem.beta * problem.typical_field())
    knee = 0.2
    first = knee * (1 + np.log(start / knee)) if start < knee else start
    line = np.linspace(first, 1, n_rising, endpoint=False)
    rising = np.where(line < knee, knee * np.exp(np.minimum(line / knee, 1) - 1), line)
    return np.concatenate([rising, np.ones(n_sweeps - n_rising)])
