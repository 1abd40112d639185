"""Any unstructured dimod sampler, as one of ours."""

import inspect
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import dimod
import numpy as np
from dwave.samplers import PathIntegralAnnealingSampler, RotorModelAnnealingSampler

from qbm.ising import Array, Problem, Samples
from qbm.ising.bqm import read_spins, to_bqm
from qbm.samplers.base import MAX_SWEEPS, State, ramp
from qbm.samplers.calibration import CalibratedSampler
from qbm.samplers.neal import neal_settings, ocean_seed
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
class DimodSampler(CalibratedSampler):
    """Calls `sampler.sample(bqm, **parameters)` once per row.

    Annealers optimise by default. With `set_schedule`, and unless `parameters` hold a schedule,
    those that we know are given one of `n_sweeps` sweeps that ends at beta 1.
    Their temperature is measured all the same.
    """

    name = "dimod"
    sampler: dimod.Sampler
    parameters: dict[str, Any] = field(default_factory=dict)
    n_sweeps: int = 50
    set_schedule: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_sweeps", self.n_sweeps, high=MAX_SWEEPS)
        check_keywords(self.sampler, self.parameters)
        if hasattr(innermost(self.sampler), "client"):
            raise InputError("A hybrid solver only optimises, and each call is paid. Use 'dwave'.")
        if isinstance(innermost(self.sampler), RotorModelAnnealingSampler):
            raise InputError(
                "RotorModelAnnealingSampler simulates classical rotors, whose readouts follow no"
                " Boltzmann distribution of the spins. Use 'sqa' or PathIntegralAnnealingSampler."
            )

    @property
    def quantum(self) -> bool:
        path_integral = isinstance(innermost(self.sampler), PathIntegralAnnealingSampler)
        return path_integral and not self.parameters.keys() & _SCHEDULE_KEYS

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        if self.quantum:  # its schedule sets beta, and the classical estimate would not apply
            return super().prepare(problem, rng) | {"beta": np.array(self.beta or 1.0)}
        return self.calibrate(problem, super().prepare(problem, rng), rng)

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        if self.quantum:
            return self.read_at(problem, float(state["beta"]), state, rng)
        return super().read(problem, state, rng)

    def read_programmed(
        self, programmed: Problem, state: State, rng: np.random.Generator
    ) -> tuple[Samples, State]:
        accepted = keywords(self.sampler)
        settings = self._schedule(programmed, accepted) | self.parameters
        rows = []
        for row in range(programmed.batch):
            ours = {"num_reads": self.n_reads, "seed": ocean_seed(rng)}
            ours = {key: value for key, value in ours.items() if key in accepted}
            bqm = to_bqm(programmed.rows(np.array([row])))
            try:
                answer = self.sampler.sample(bqm, **settings, **ours)
                rows.append(read_spins(answer, range(programmed.n_spins)))
            except QBMError:
                raise
            except Exception as error:
                raise SamplerError(
                    f"{type(self.sampler).__name__} failed: {type(error).__name__}: {error}"
                ) from error
        return Samples.from_rows(programmed, rows), state

    def _schedule(self, programmed: Problem, accepted: set[str]) -> dict[str, Any]:
        betas = ramp(programmed, self.n_sweeps)
        if self.quantum:
            transverse = betas * programmed.gamma
            return {"beta_schedule_type": "custom", "Hp_field": betas, "Hd_field": transverse}
        return boltzmann_schedule(accepted, self.parameters, betas) if self.set_schedule else {}
