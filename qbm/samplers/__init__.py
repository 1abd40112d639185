"""Samplers: each draws from a batch of Ising problems."""

import importlib
from typing import TYPE_CHECKING, Any

from qbm.samplers.abilities import Abilities, Limits
from qbm.samplers.annealing import Annealer
from qbm.samplers.base import Sampler, State
from qbm.samplers.dimod_sampler import DimodSampler
from qbm.samplers.exact import Exact
from qbm.samplers.gibbs import ContrastiveDivergence, Gibbs
from qbm.samplers.hardware.devices import DWave, StructuredSampler, Virtual, chip_layout
from qbm.samplers.hardware.virtual import VirtualQPU
from qbm.samplers.neal import Neal
from qbm.samplers.population import Population
from qbm.samplers.quantum_annealing import QuantumAnnealer
from qbm.samplers.registry import (
    SamplerLike,
    configure,
    from_command_line,
    resolve,
    without_population,
)
from qbm.samplers.tempering import ParallelTempering

if TYPE_CHECKING:
    from qbm.evaluation.export import as_dimod

__all__ = [
    "Abilities",
    "Annealer",
    "ContrastiveDivergence",
    "DWave",
    "DimodSampler",
    "Exact",
    "Gibbs",
    "Limits",
    "Neal",
    "ParallelTempering",
    "Population",
    "QuantumAnnealer",
    "Sampler",
    "SamplerLike",
    "State",
    "StructuredSampler",
    "Virtual",
    "VirtualQPU",
    "as_dimod",
    "chip_layout",
    "configure",
    "from_command_line",
    "resolve",
    "without_population",
]


def __getattr__(name: str) -> Any:
    if name != "as_dimod":  # which checks its draws, and so lives among the answers
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("qbm.evaluation.export").as_dimod


def __dir__() -> list[str]:
    return __all__
