"""The ways onto the hardware path: `dwave`, `virtual-qpu`, and a user's structured sampler."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import dimod
import numpy as np

from qbm.ising import Array, Problem
from qbm.samplers.dimod_sampler import innermost
from qbm.samplers.hardware.connection import Solver, connect
from qbm.samplers.hardware.device import Device
from qbm.samplers.hardware.lattice import segments
from qbm.samplers.hardware.virtual import VirtualQPU
from qbm.support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class DWave(Device):
    """A D-Wave QPU. The token, and by default the solver, come from Ocean's own configuration.

    `solver` is a name, or Ocean's features such as `{"topology__type": "zephyr"}`. A run stays on
    the solver that it began with while that is online.
    """

    name = "dwave"
    solver: Solver = None
    profile: str | None = None

    def is_paid(self) -> bool:
        return True

    def device(self) -> dimod.Sampler:
        fresh = not self.account.has_seen_solver
        found = connect(self.solver, self.profile, self.account.solver, fresh)
        self.account.has_seen_solver = True
        return found


@dataclass(frozen=True, kw_only=True)
class Virtual(Device):
    """`VirtualQPU`, whose `beta` and `seed` are `device_beta` and `device_seed` here."""

    name = "virtual-qpu"
    topology: str = "pegasus"
    size: int | None = None
    dead: float = 0.03
    device_beta: float | None = None
    drift: float = 0.05
    noise: float = 0.01
    bias: float = 0.01
    device_seed: int = 0

    def device(self) -> dimod.Sampler:
        return _virtual(
            self.topology,
            self.size,
            self.dead,
            self.device_beta,
            self.drift,
            self.noise,
            self.bias,
            self.device_seed,
        )


_virtual = lru_cache(maxsize=4, typed=True)(VirtualQPU)


@dataclass(frozen=True, kw_only=True)
class StructuredSampler(Device):
    """Any structured dimod `sampler`. It counts as paid if it has a cloud client."""

    name = "structured"
    sampler: dimod.Sampler

    def __post_init__(self) -> None:
        if (part := structured_part(self.sampler)) is None:
            raise InputError(f"sampler must be a structured dimod sampler, not {self.sampler!r}.")
        object.__setattr__(self, "sampler", part)
        super().__post_init__()

    def _kind(self) -> str:
        return type(innermost(self.sampler)).__name__

    def is_paid(self) -> bool:
        return hasattr(self.sampler, "client") and hasattr(self.sampler, "solver")

    def device(self) -> dimod.Sampler:
        return self.sampler


def structured_part(sampler: dimod.Sampler) -> dimod.Sampler | None:
    """The innermost layer that has a structure, if any does.

    What wraps it may rescale each problem, flip single qubits of a chain, or make many calls of
    one, and would leave neither a steady temperature nor a true count of time.
    """
    layers: list[Any] = [sampler]
    while hasattr(layers[-1], "child"):
        layers.append(layers[-1].child)
    structured = [k for k, layer in enumerate(layers) if isinstance(layer, dimod.Structured)]
    if not structured:
        return None
    if outer := ", ".join(type(layer).__name__ for layer in layers[: structured[-1]]):
        warnings.warn(
            f"{outer} is left out: qbm embeds the model, draws gauges and counts time itself.",
            stacklevel=2,
        )
    return layers[structured[-1]]


def chip_layout(sampler: Device, problem: Problem, seed: int = 0) -> tuple[Array, Array]:
    """For `qbm.plots.embedding`: every qubit as a segment (2, 2), and its unit."""
    chip, state = sampler.chip, sampler.prepare(problem, np.random.default_rng(seed))
    labels, lines = segments(chip)
    owners = np.full(len(chip.labels) + 1, -1)
    owners[state["embedding/qubits"]], owners[-1] = state["embedding/spins"], -2
    u, line, start, end = lines.T
    ends = np.array([[line, start - 0.3], [line, end - 0.7]]).transpose(2, 0, 1)
    ends[u == 1] = ends[u == 1, :, ::-1]
    return ends, owners[[chip.index.get(label, -1) for label in labels]]
