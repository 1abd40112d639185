"""The ways onto the hardware path: `dwave`, `virtual-qpu`, and a user's structured sampler."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import dimod
import numpy as np

from qbm.ising import Array, Problem
from qbm.samplers.dimod_sampler import innermost
from qbm.samplers.hardware.chip import ocean
from qbm.samplers.hardware.device import Device
from qbm.samplers.hardware.lattice import segments
from qbm.samplers.hardware.submission import without_token
from qbm.samplers.hardware.virtual import VirtualQPU
from qbm.support.errors import InputError, SamplerError


@dataclass(frozen=True, kw_only=True)
class DWave(Device):
    """A D-Wave QPU. The token, and by default the solver, come from Ocean's own configuration."""

    name = "dwave"
    solver: str | None = None
    profile: str | None = None

    def is_paid(self) -> bool:
        return True

    def device(self) -> dimod.Sampler:
        return connect(self.solver, self.profile)


@lru_cache(maxsize=4)
def connect(solver: str | None, profile: str | None) -> dimod.Sampler:
    system, config = ocean("dwave.system"), ocean("dwave.cloud.config")
    try:
        token = config.load_config(profile=profile).get("token")
    except Exception as error:  # a parser's message would quote the file, token and all
        raise InputError(
            f"Ocean's configuration cannot be read ({type(error).__name__}). Check the file and"
            " profile with `dwave config inspect`."
        ) from None
    if not token:
        raise InputError(
            "No D-Wave token is configured. Run `dwave config create`, or set DWAVE_API_TOKEN."
            " To rehearse without hardware, use the sampler 'virtual-qpu'."
        )
    try:
        return system.DWaveSampler(profile=profile, **({"solver": solver} if solver else {}))
    except Exception as error:
        raise SamplerError(
            f"Cannot reach a D-Wave solver ({without_token(error, token)})."
        ) from None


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

    def __str__(self) -> str:
        return "virtual-qpu (simulated)"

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

    def __str__(self) -> str:
        inner = innermost(self.sampler)
        return type(inner).__name__ + " (simulated)" * (not self.is_paid())

    def is_paid(self) -> bool:
        return hasattr(innermost(self.sampler), "client")

    def device(self) -> dimod.Sampler:
        return self.sampler


def structured_part(sampler: dimod.Sampler) -> dimod.Sampler | None:
    """What lies under the last embedding composite, if it has a structure.

    Those composites rescale each problem and choose its chain strength from the weights, which
    leaves no steady temperature, and they keep no budget.
    """
    layers: list[Any] = [sampler]
    while hasattr(layers[-1], "child"):
        layers.append(layers[-1].child)
    if not any(isinstance(layer, dimod.Structured) for layer in layers):
        return None
    names = [" ".join(kind.__name__ for kind in type(layer).__mro__) for layer in layers[:-1]]
    embedders = [
        k
        for k, name in enumerate(names)
        if any(w in name for w in ("Embedding", "Tiling", "Clique"))
    ]
    if not embedders:
        return sampler
    warnings.warn(
        f"{type(layers[embedders[-1]]).__name__} is left out: qbm embeds the model itself.",
        stacklevel=2,
    )
    return layers[embedders[-1] + 1]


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
