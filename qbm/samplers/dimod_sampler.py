"""Any unstructured dimod sampler, as one of ours."""

import inspect
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import dimod
import numpy as np
from dwave.samplers import (
    PathIntegralAnnealingSampler,
    RotorModelAnnealingSampler,
    SimulatedAnnealingSampler,
)

from qbm.ising import Array, Problem, Samples
from qbm.ising.bqm import read_spins, to_bqm
from qbm.montecarlo.schedule import ramp
from qbm.samplers.abilities import Abilities
from qbm.samplers.base import MAX_SWEEPS, Sampler, Stack, State, check_reads
from qbm.samplers.calibration import Calibrated
from qbm.samplers.cloud_guard import no_paid_calls
from qbm.samplers.neal import Neal, neal_settings, ocean_seed
from qbm.support.errors import InputError, QBMError, SamplerError, check_count, unknown

_SCHEDULE_KEYS = {
    "beta", "beta_range", "beta_schedule", "beta_schedule_type", "beta_min", "beta_max",
    "schedule", "Hp_field", "Hd_field", "num_sweeps", "num_sweeps_per_beta",
}  # fmt: skip


def innermost(sampler: dimod.Sampler) -> dimod.Sampler:
    return innermost(sampler.child) if isinstance(sampler, dimod.Composite) else sampler


@lru_cache(maxsize=32)
def _signature(method: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(method).parameters.values())[2:]  # after self and the model


def keywords(sampler: dimod.Sampler) -> set[str]:
    """What `sample` takes. Several samplers leave some of it out of their `parameters`."""
    named = set(sampler.parameters)
    for layer in (sampler, innermost(sampler)):
        found = _signature(type(layer).sample)
        named |= {p.name for p in found if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        if all(p.kind != p.VAR_KEYWORD for p in found):
            break
    return named


def check_keywords(sampler: dimod.Sampler, parameters: dict[str, Any]) -> None:
    """Ocean's samplers drop a misspelt keyword in silence."""
    valid = keywords(sampler) - {"num_reads", "seed"}
    for key in parameters.keys() - valid:
        raise unknown(f"{type(sampler).__name__} parameter", key, sorted(valid))


def boltzmann_schedule(accepted: set[str], given: dict[str, Any], betas: Array) -> dict[str, Any]:
    """Keywords that make an annealer which we know follow `betas`, unless a schedule is `given`."""
    if given.keys() & _SCHEDULE_KEYS:
        return {}
    if {"beta_schedule", "proposal_acceptance_criteria"} <= accepted:
        return neal_settings(betas)
    if {"beta_min", "beta_max", "schedule"} <= accepted:  # OpenJij
        return {"schedule": [[float(beta), 1] for beta in betas]}
    if {"beta_range", "num_sweeps"} <= accepted:  # dimod's reference annealer
        return {"beta_range": (float(betas[0]), float(betas[-1])), "num_sweeps": len(betas)}
    if {"beta", "marginals"} <= accepted:  # tree decomposition
        return {"beta": float(betas[-1]), "marginals": False}
    return {}


@dataclass(frozen=True, kw_only=True)
class DimodCalls(Sampler):
    """Calls `sampler.sample(bqm, **parameters)` for each row, and takes its reads as they come.

    With `n_sweeps`, and unless `parameters` hold a schedule, an annealer that we know is given one
    of that length which ends at beta 1.
    """

    name = "dimod"
    sampler: dimod.Sampler
    parameters: dict[str, Any]
    n_sweeps: int | None

    def __str__(self) -> str:
        return f"{type(self.sampler).__module__.partition('.')[0]}'s {type(self.sampler).__name__}"

    @property
    def abilities(self) -> Abilities:
        ours = self.n_sweeps is not None and not self.parameters.keys() & _SCHEDULE_KEYS
        quantum = ours and isinstance(innermost(self.sampler), PathIntegralAnnealingSampler)
        # Only of neal itself do we know the temperature, and that read k continues start k.
        if ours and type(self.sampler) is SimulatedAnnealingSampler and not self.parameters:
            return Neal().abilities
        return Abilities(transverse_field=quantum, slow=True)

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        settings, rows = self._schedule(problem) | self.parameters, []
        for row in range(problem.batch):
            if initial is not None:
                settings["initial_states"] = initial[row].astype(np.int8), range(problem.n_spins)
            rows.append(self._row(to_bqm(problem.rows(np.array([row]))), settings, rng))
        return Samples.from_rows(problem, rows), state

    def _row(
        self, bqm: dimod.BQM, settings: dict[str, Any], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """A sampler that takes no `num_reads` is called until there are enough."""
        accepted, answers, n_read = keywords(self.sampler), [], 0
        while n_read < self.n_reads:
            ours = {"num_reads": self.n_reads, "seed": ocean_seed(rng)}
            ours = {key: value for key, value in ours.items() if key in accepted}
            try:
                with no_paid_calls(self.sampler):
                    answer = self.sampler.sample(bqm, **settings, **ours)
                    answers.append(read_spins(answer, range(bqm.num_variables)))
            except QBMError:
                raise
            except Exception as error:
                raise SamplerError(
                    f"{type(self.sampler).__name__} failed: {type(error).__name__}: {error}"
                ) from error
            check_reads(type(self.sampler).__name__, answers[-1][1], ours.get("num_reads", 1))
            n_read += answers[-1][1].sum()
        spins, counts = map(np.concatenate, zip(*answers, strict=True))
        return spins, counts

    def _schedule(self, programmed: Problem) -> dict[str, Any]:
        if self.n_sweeps is None:
            return {}
        betas = ramp(programmed, self.n_sweeps)
        if self.abilities.transverse_field:
            transverse = betas * programmed.gamma
            return {"beta_schedule_type": "custom", "Hp_field": betas, "Hd_field": transverse}
        return boltzmann_schedule(keywords(self.sampler), self.parameters, betas)


@dataclass(frozen=True, kw_only=True)
class DimodSampler(Stack):
    """Any unstructured dimod sampler, at a measured temperature.

    Whatever `beta` is, a sampler whose draws have no temperature is refused, unless `population`
    is true: a Metropolis test makes any proposal safe, so that one is not measured.

    Parameters
    ----------
    sampler
        The dimod sampler.
    parameters
        Keywords for its `sample`.
    n_sweeps
        The length of the schedule, unless `parameters` hold `num_sweeps`.
    set_schedule
        Annealers optimise by default. With this, and unless `parameters` hold a schedule, those
        that qbm knows are given one that ends at beta 1.
    beta
        The inverse temperature of its reads. By default it is measured.
    track
        Whether to follow that temperature during training, by pseudolikelihood.

    Examples
    --------
    >>> import neal
    >>> theirs = neal.SimulatedAnnealingSampler()
    >>> sampler = qbm.samplers.DimodSampler(sampler=theirs, parameters={"num_sweeps": 20})
    """

    name = "dimod"
    sampler: dimod.Sampler
    parameters: dict[str, Any] = field(default_factory=dict)
    n_sweeps: int = 50
    set_schedule: bool = True
    beta: float | None = None
    track: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.sampler, dimod.Sampler):
            raise InputError(f"sampler must be a dimod sampler, not {self.sampler!r}.")
        check_keywords(self.sampler, self.parameters)
        check_count("n_sweeps", self.parameters.get("num_sweeps", self.n_sweeps), high=MAX_SWEEPS)
        super().__post_init__()
        _check_kind(innermost(self.stack().inner.sampler), bool(self.population))

    def __str__(self) -> str:
        return str(self.stack())

    def stack(self) -> Any:
        parameters, n_sweeps = dict(self.parameters), self.n_sweeps if self.set_schedule else None
        calls = DimodCalls(sampler=self.sampler, parameters=parameters, n_sweeps=n_sweeps)
        if parameters.keys() & _SCHEDULE_KEYS == {"num_sweeps"}:  # a length alone is no schedule
            rest = {key: value for key, value in parameters.items() if key != "num_sweeps"}
            known = boltzmann_schedule(keywords(self.sampler), rest, np.ones(1))
            if self.set_schedule and known:
                calls = replace(calls, parameters=rest, n_sweeps=parameters["num_sweeps"])
        # A path integral's schedule sets its beta, and the classical estimate would not apply.
        quantum = calls.abilities.transverse_field
        is_measured = not (quantum or self.population)
        beta, track = self.beta or (None if is_measured else 1.0), self.track and is_measured
        return Calibrated(inner=calls, n_reads=self.n_reads, beta=beta, track=track)

    def as_configured(self, beta: float) -> Sampler:
        return replace(self, set_schedule=False, beta=beta, track=False).stack()

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        """Its calls are free, so it is measured at once."""
        state, stack = super().prepare(problem, rng), self.stack()
        if self.beta is not None and not (stack.abilities.transverse_field or self.population):
            stack.measure_beta(problem, state, rng)
        return stack.calibrate(problem, state, rng)


def _check_kind(sampler: dimod.Sampler, only_proposes: bool) -> None:
    if hasattr(sampler, "client"):
        raise InputError(
            "Each call of this sampler is paid, and no budget would count it; a hybrid solver also"
            " only optimises. Use 'dwave', or pass a DWaveSampler as it is."
        )
    if only_proposes:
        return
    instead = "Use 'sqa' or PathIntegralAnnealingSampler, or let it propose with population=true."
    if isinstance(sampler, RotorModelAnnealingSampler):
        raise InputError(
            "RotorModelAnnealingSampler simulates classical rotors, whose readouts follow no"
            f" Boltzmann distribution of the spins. {instead}"
        )
    if type(sampler).__module__.startswith("openjij") and "trotter" in keywords(sampler):
        raise InputError(
            f"OpenJij's {type(sampler).__name__} returns the lowest of its Trotter slices, which"
            f" follows no Boltzmann distribution, and with a seed its reads are equal. {instead}"
        )
