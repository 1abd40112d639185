"""The settings of the hardware path, and the stack of wrappers that they stand for."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

import dimod
import numpy as np

from qbm.ising import Array, Problem, Samples
from qbm.samplers.account import Account
from qbm.samplers.base import Sampler, Stack, State, check_starts
from qbm.samplers.budget import Meter, SharedBudget
from qbm.samplers.calibration import Calibrated
from qbm.samplers.gauges import Gauged
from qbm.samplers.hardware.chip import Chip, as_points, is_reverse
from qbm.samplers.hardware.embedded import Embedded, chip_of
from qbm.samplers.hardware.embedding import METHODS
from qbm.samplers.hardware.reverse import Restarted, reverse_schedule
from qbm.samplers.hardware.submission import Submission
from qbm.support.errors import InputError, check_choice, check_count, check_number, check_positive

DEFAULT_BUDGET = 30.0


@dataclass(frozen=True, kw_only=True)
class Device(Stack):
    """The settings of the hardware path.

    Parameters
    ----------
    beta
        The inverse temperature of its reads. By default it is measured.
    track
        Whether to follow that temperature during training, by pseudolikelihood.
    embedding : "auto", "native", "biclique", "general" or "adachi"
        How units become chains of qubits. "auto" tries the next three in turn: one qubit for each
        unit, a layout for two layers, and minorminer's search.
    max_copies
        How many copies of the problem, or rows of a batch, may lie side by side on the chip.
    gauges : "random" or "layers"
        Each copy in each call gets a new random gauge, or in turn Adachi's four: none, either
        layer flipped, and both.
    n_gauges
        The fewest gauges among which a problem's reads are shared.
    vote
        A read is dropped if any chain has less than this share of its qubits in agreement.
        0.5 is a majority vote that keeps every read, and 1 keeps only unbroken ones.
    chain_strength
        By default the strongest that the solver allows.
    coupling_limit
        The largest programmed coupling, as a share of the chain strength. By default it is
        0.25 (16 / largest degree)^(2/3), and falls further while over 3% of chains break.
    gamma
        With `beta`, the transverse field that the reads are assumed to have felt.
    annealing_time
        By default the solver's own or, for chains of three qubits or more, up to 100 microseconds.
    anneal_schedule
        Points (microseconds, s), as Ocean takes them, in place of `annealing_time`.
    budget
        QPU seconds for this object and all its copies: by default 30 on a paid solver, and
        otherwise no limit.
    every
        With `population=True`, the updates between two calls.
    reverse
        Anneal from a given state back to this fraction s, pause, and go forward again. With it,
        `annealing_time` is the pause. A reverse `anneal_schedule` does the same.
    start : "data" or "reads"
        Where reverse anneals begin in training: at rows of the batch, or at the last reads.
    n_starts
        Different starts for each problem. By default, as many as there are copies on the chip.
    n_retries
        Further attempts after a fault that may pass.
    timeout
        Seconds to wait for a paid solver's answer.
    answers
        A folder in which to keep every raw answer.
    parameters
        Further keywords for the solver.
    account, shared_budget
        qbm's own records of the time spent by a run, and of what is left. Leave them out.
    """

    n_reads: int = 128
    beta: float | None = None
    track: bool = True
    embedding: str = "auto"
    max_copies: int = 64
    gauges: str = "random"
    n_gauges: int = 1
    vote: float = 0.5
    chain_strength: float | None = None
    coupling_limit: float | None = None
    gamma: float | None = None
    annealing_time: float | None = None
    anneal_schedule: Any = None
    budget: float | None = None
    every: int = 8
    reverse: float | None = None
    start: str = "data"
    n_starts: int | None = None
    n_retries: int = 3
    timeout: float = 600.0
    answers: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    account: Account = field(default_factory=Account, compare=False, repr=False)
    shared_budget: SharedBudget = field(default_factory=SharedBudget, compare=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("embedding", self.embedding, METHODS)
        check_count("max_copies", self.max_copies, high=10_000)
        check_count("n_retries", self.n_retries, low=0, high=6)
        check_count("every", self.every)
        check_choice("start", self.start, ("data", "reads"))
        check_number("reverse", self.reverse or 0, high=0.999)
        check_count("n_starts", 1 if self.n_starts is None else self.n_starts, high=10_000)
        if self.anneal_schedule is not None:
            object.__setattr__(self, "anneal_schedule", as_points(self.anneal_schedule))
            if self.reverse is not None:
                raise InputError("Give reverse or anneal_schedule, not both.")
        if stated := self.parameters.keys() & {"initial_state", "reinitialize_state"}:
            raise InputError(f"qbm sets {min(stated)} itself. See the settings reverse and start.")
        check_number("vote", self.vote, 0.5, 1)
        for name in (
            "chain_strength",
            "coupling_limit",
            "gamma",
            "annealing_time",
            "budget",
            "timeout",
        ):
            if getattr(self, name) is not None:
                check_positive(name, getattr(self, name))
        if self.gamma is not None and self.beta is None:
            raise InputError(
                "An assumed gamma needs an assumed beta as well, as in beta=2,gamma=0.5."
            )
        if "auto_scale" in self.parameters:
            raise InputError("auto_scale stays off: it would tie the temperature to the weights.")
        if self.answers is not None:
            object.__setattr__(self, "answers", str(self.answers))
        self.stack()  # the wrappers check their own settings

    def __deepcopy__(self, memo: Any) -> Self:
        """A cloud client cannot be copied, and a copy of the budget would double it."""
        return self

    @abstractmethod
    def device(self) -> dimod.Sampler:
        """The structured sampler: the same object at every call."""

    def __str__(self) -> str:
        schedule = self.parameters.get("anneal_schedule", self.anneal_schedule)
        backwards = self.reverse is not None or is_reverse({"anneal_schedule": schedule})
        way = f", in reverse from the {self.start}" * backwards
        return self._kind() + " (simulated)" * (not self.is_paid()) + way

    def _kind(self) -> str:
        return self.name

    def charged_to(self, account: Account, shared_budget: SharedBudget | None = None) -> Sampler:
        return replace(self, account=account, shared_budget=shared_budget or self.shared_budget)

    def as_configured(self, beta: float) -> Sampler:
        return replace(self, track=False)

    def is_paid(self) -> bool:
        return False

    @property
    def chip(self) -> Chip:
        return chip_of(self.device())

    def stack(self) -> Sampler:
        """Gauges go outside the embedding: flipping whole chains keeps them ferromagnetic."""
        paid = self.is_paid()
        budget = self.budget or (DEFAULT_BUDGET if paid else None)
        anneal = {"annealing_time": self.annealing_time, "anneal_schedule": self.anneal_schedule}
        parameters = {k: v for k, v in anneal.items() if v is not None} | self.parameters
        if "anneal_schedule" in parameters:
            parameters["anneal_schedule"] = as_points(parameters["anneal_schedule"])
        backwards = None
        if self.reverse is not None:
            backwards = reverse_schedule(self.reverse, parameters.pop("annealing_time", None))
        elif is_reverse(parameters) and "annealing_time" not in parameters:
            backwards = parameters.pop("anneal_schedule")
        meter = Meter(self.account, self.shared_budget, budget)
        embedded = Embedded(
            device=self.device,
            submission=Submission(meter, paid, self.n_retries, self.timeout, self.answers),
            label=str(self),
            parameters=parameters,
            backwards=backwards,
            every=self.every,
            embedding=self.embedding,
            max_copies=self.max_copies,
            vote=self.vote,
            chain_strength=self.chain_strength,
            coupling_limit=self.coupling_limit,
            adapts=self.coupling_limit is None and self.track,
            assumes_gamma=self.gamma is not None,
        )
        gauged = Gauged(inner=embedded, gauges=self.gauges, n_gauges=self.n_gauges)
        # A reverse anneal partly returns its start, which would be read as a temperature.
        track = self.track and not backwards
        calibrated = Calibrated(inner=gauged, n_reads=self.n_reads, beta=self.beta, track=track)
        if not backwards:
            return calibrated
        return Restarted(
            inner=calibrated, n_reads=self.n_reads, start=self.start, n_starts=self.n_starts
        )

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        """`initial` (batch, any number, n_spins) holds the starts of reverse anneals."""
        if not (stack := self.stack()).abilities.starts:
            check_starts(self, problem, initial)
        return stack.read(problem, state, rng, initial)

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        assumed = (self.beta or 0) * (self.gamma or 0)
        if not math.isclose(problem.beta * problem.gamma, assumed, rel_tol=1e-6):
            raise InputError(
                f"A QPU has no gamma setting. The problem has beta x gamma ="
                f" {problem.beta * problem.gamma:g}, and the reads are assumed to have {assumed:g}."
                f" State what to assume, as in {self.name}:beta=2,gamma=0.5, or use 'sqa'."
            )
        return super().prepare(problem, rng)
