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
    """`dwave`: a D-Wave QPU. The token comes from Ocean's own configuration.

    Parameters
    ----------
    solver
        A name, or Ocean's features such as `{"topology__type": "zephyr"}`. A run stays on the
        solver that it began with while that is online.
    profile
        A section of Ocean's configuration.

    Examples
    --------
    >>> model = qbm.RBM(sampler=qbm.samplers.DWave(budget=5))  # nothing is sent before fit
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
    """`virtual-qpu`: the hardware path, on a simulated chip.

    Parameters
    ----------
    topology, size, dead, drift, noise, bias
        As in `VirtualQPU`.
    device_beta, device_seed
        Its `beta` and `seed`.

    Examples
    --------
    >>> model = qbm.RBM(4, sampler=qbm.samplers.Virtual(size=3), n_updates=10)
    >>> print(model.plan(qbm.data.bars_and_stripes(2))["embedding"][0])
    native
    """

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
    """The hardware path, on any structured dimod sampler.

    Parameters
    ----------
    sampler
        It counts as paid if it has a cloud client.

    Examples
    --------
    >>> chip = qbm.samplers.VirtualQPU(size=3, seed=0)
    >>> sampler = qbm.samplers.StructuredSampler(sampler=chip, n_gauges=4)
    """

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
    """Where a problem would lie on a chip, for `qbm.plots.embedding`.

    Parameters
    ----------
    sampler
        A device, such as `Virtual()`.
    problem
        Such as a model's `machine_.problem`.
    seed
        For the search.

    Returns
    -------
    segments, owners : (qubits, 2, 2) and (qubits,)
        The ends of each qubit, and its unit: -1 if it is idle, and -2 if it is dead.

    Examples
    --------
    >>> problem = qbm.core.Machine.random((4, 3)).problem
    >>> segments, owners = qbm.samplers.chip_layout(qbm.samplers.Virtual(size=3), problem)
    >>> segments.shape
    (128, 2, 2)
    """
    chip, state = sampler.chip, sampler.prepare(problem, np.random.default_rng(seed))
    labels, lines = segments(chip)
    owners = np.full(len(chip.labels) + 1, -1)
    owners[state["embedding/qubits"]], owners[-1] = state["embedding/spins"], -2
    u, line, start, end = lines.T
    ends = np.array([[line, start - 0.3], [line, end - 0.7]]).transpose(2, 0, 1)
    ends[u == 1] = ends[u == 1, :, ::-1]
    return ends, owners[[chip.index.get(label, -1) for label in labels]]
