"""The one value that says what a sampler can do, so that no caller looks at its class."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qbm.ising import Array, Problem
from qbm.montecarlo.target import Sweep, Sweeper
from qbm.support.state import State


class Limits(NamedTuple):
    """The largest weights that a sampler can represent, in spin units.

    Attributes
    ----------
    field
        The largest size of beta h.
    coupling
        That of beta J: one number, or one for each edge.

    Examples
    --------
    >>> problem = qbm.core.Machine.random((4, 3), weight_scale=9, random_state=0).problem
    >>> print(abs(qbm.samplers.Limits(1.0, 0.5).clip(problem).couplings).max())
    0.5
    """

    field: float
    coupling: float | Array

    def clip(self, problem: Problem) -> Problem:
        """The problem, with every field and coupling cut to these."""
        field, coupling = self.field / problem.beta, self.coupling / problem.beta
        return replace(
            problem,
            fields=problem.fields.clip(-field, field),
            couplings=problem.couplings.clip(-coupling, coupling),
        )

    def weakened(self, problem: Problem) -> Problem:
        """A copy that is weak enough for nine couplings in ten, with the rest cut."""
        strong = np.quantile(np.append(np.abs(problem.couplings), 1e-12), 0.9)
        scale = min(1.0, np.max(self.coupling) / max(problem.beta * strong, 1e-12))
        return self.clip(
            replace(problem, fields=scale * problem.fields, couplings=scale * problem.couplings)
        )


class Plan(NamedTuple):
    """What a device would need for one batch of problems. Times but the last are QPU seconds."""

    embedding: str
    qubits: int
    mean_chain: float
    longest_chain: int
    copies: int
    calls: float
    seconds: float
    calibration_seconds: float
    wall_seconds: float


class Cost(NamedTuple):
    """What a device asks for its reads.

    Attributes
    ----------
    paid
        Whether calls cost money, so that only training may make them.
    budget
        The QPU seconds that it may spend, if they are limited.
    plan
        `plan(state, n_reads, batch)` is what `batch` problems like the prepared one would need.
    capacity
        `capacity(state)` is the number of problems, and of reads of each, that fit in one call.
    check
        `check(seconds)` refuses work for which too little of the budget is left.
    every
        The updates between its calls, if it only proposes to a population.
    """

    paid: bool
    budget: float | None
    plan: Callable[[State, int, int], Plan]
    capacity: Callable[[State], tuple[int, int]]
    check: Callable[[float], None]
    every: int


def _unlimited(state: State) -> None:
    return None


@dataclass(frozen=True)
class Abilities:
    """What a sampler can do.

    Attributes
    ----------
    transverse_field
        It can sample where gamma > 0.
    starts
        It uses the argument `initial` of `read`. No other sampler is ever given one.
    needs_data
        Training passes it the batch of data as `initial`.
    equilibrium
        It claims to reach the Boltzmann distribution.
    exact
        Its moments have no sampling error.
    persistent
        Its state holds chains, which only serve a problem close to the last one.
    proposes
        Its reads may serve a population. A baseline's do not.
    sweep
        `sweep(problem, starts, n_sweeps, rng)` carries the chains `starts` (batch, n_chains,
        n_slices, n_spins) on at the problem's temperature; classical ones have one slice.
        A sampler that can do so runs a population itself, and trains with one by default.
    limits
        `limits(state)` is the largest weights that it can hold, once it is calibrated.
    cost
        For a device.
    kernels
        If its sweeps are those of qbm's kernels, their settings.
    weighted
        It is a weighted population, which follows one model as it changes.
    slow
        A sweep takes it tens of times as long as it takes qbm's kernels.
    scheduled
        Its anneals follow a user's schedule, which a path of ours must not replace.

    Examples
    --------
    >>> qbm.samplers.resolve("sqa").abilities.transverse_field
    True
    """

    transverse_field: bool = False
    starts: bool = False
    needs_data: bool = False
    equilibrium: bool = True
    exact: bool = False
    persistent: bool = False
    proposes: bool = True
    sweep: Sweep | None = None
    limits: Callable[[State], Limits | None] = _unlimited
    cost: Cost | None = None
    kernels: Sweeper | None = None
    weighted: bool = False
    slow: bool = False
    scheduled: bool = False

    @property
    def sweeper(self) -> Sweeper | None:
        """How it carries chains along a path, if it can."""
        if self.scheduled:
            return None
        return self.kernels or (Sweeper(self.sweep) if self.sweep else None)

    @property
    def is_device(self) -> bool:
        return self.cost is not None or self.limits is not _unlimited

    @property
    def paid(self) -> bool:
        return self.cost is not None and self.cost.paid

    @property
    def budget(self) -> float | None:
        return self.cost.budget if self.cost else None
