"""The settings of the hardware path."""

from dataclasses import dataclass, field
from typing import Any

from qbm.samplers.calibration import CalibratedSampler
from qbm.samplers.hardware.embedding import METHODS
from qbm.support.errors import InputError, check_choice, check_count, check_number, check_positive

DEFAULT_BUDGET = 30.0


@dataclass(frozen=True, kw_only=True)
class HardwareSettings(CalibratedSampler):
    """`beta` and `track` are the logical temperature's, as in `CalibratedSampler`.

    Parameters
    ----------
    embedding : "auto", "native", "biclique", "general" or "adachi"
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
    budget
        QPU seconds for a whole run: by default 30 on a paid solver, and otherwise no limit.
    timeout
        Seconds to wait for a paid solver's answer.
    answers
        A folder in which to keep every raw answer.
    parameters
        Further keywords for the solver.
    """

    n_reads: int = 128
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
    n_retries: int = 3
    timeout: float = 600.0
    answers: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("embedding", self.embedding, METHODS)
        check_choice("gauges", self.gauges, ("random", "layers"))
        check_count("max_copies", self.max_copies, high=10_000)
        check_count("n_gauges", self.n_gauges, high=10_000)
        check_count("n_retries", self.n_retries, low=0, high=6)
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

    @property
    def quantum(self) -> bool:
        return self.gamma is not None

    @property
    def qpu_budget(self) -> float | None:
        return self.budget or (DEFAULT_BUDGET if self.paid else None)

    def solver_parameters(self) -> dict[str, Any]:
        anneal = {"annealing_time": self.annealing_time, "anneal_schedule": self.anneal_schedule}
        return {key: value for key, value in anneal.items() if value is not None} | self.parameters
