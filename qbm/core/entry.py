"""The one path: machine -> clamp -> sampler -> moments -> gradient."""

from typing import Any

import numpy as np

from qbm.core.free_energies import MEAN_FIELD, FreeEnergies
from qbm.core.sampling import Sampling
from qbm.ising import Array
from qbm.ising.graph import precision
from qbm.models.clamping import Clamp
from qbm.models.machine import Machine
from qbm.samplers import SamplerLike, resolve
from qbm.samplers.registry import for_training
from qbm.support.errors import InputError
from qbm.support.randomness import RandomState


def free_energy_and_grad(
    machine: Machine,
    clamp: Clamp | None = None,
    values: Any = None,
    *,
    sampler: Sampling | SamplerLike = "exact",
    near: FreeEnergies | None = None,
    random_state: RandomState = None,
) -> FreeEnergies:
    """F = -ln Z / beta of `machine` clamped to each row of `values`, and the gradient of any sum.

    With no clamp there is one F, that of the free machine. A device is calibrated on first use,
    and is given no more than it can hold. Its limits travel with the gradient to the optimiser.

    Parameters
    ----------
    machine
        A `Machine`.
    clamp
        A `Clamp`, which says which spins are held.
    values : (rows, len(clamp.held))
        Spins of -1 and 1, or their means; any number for a Gaussian unit. If the machine is a
        batch, (machines, rows, held). A NaN leaves its unit free in that row.
    sampler
        A `Sampling`; "mean-field"; or any sampler that keeps nothing between calls, which then
        uses `random_state`. Uncoupled spins are always summed exactly.
    near
        For the free machine: the result for a batch of data. A population jumps to states near
        those rows, and contrastive divergence starts from them.
    random_state
        For a sampler that is no `Sampling`.

    Examples
    --------
    >>> from qbm.core import Machine, free_energy_and_grad
    >>> machine, rows = Machine.random((4, 3)), np.ones((5, 4))
    >>> found = free_energy_and_grad(machine, machine.visible_clamp(), rows)
    >>> found.value.shape, found.grad().couplings.shape
    ((5,), (12,))
    """
    if (clamp is None) != (values is None):
        raise InputError("A clamp and its values go together. Give both, or neither.")
    if clamp is not None:
        values = _checked_values(machine, clamp, values)
    if isinstance(sampler, Sampling) or sampler in ("exact", MEAN_FIELD):
        return FreeEnergies(machine, clamp, values, sampler, near)
    chosen = resolve(sampler, machine.problem.gamma)
    abilities = (chosen if clamp else for_training(chosen)).abilities
    if abilities.is_device or (abilities.persistent and not clamp):
        raise InputError(
            f"{str(chosen)!r} carries chains, a temperature or a budget from call to call. Make"
            " one Sampling(sampler) before the loop, and pass that."
        )
    return FreeEnergies(machine, clamp, values, Sampling(chosen, random_state), near)


def _checked_values(machine: Machine, clamp: Clamp, values: Any) -> Array:
    values, graph = np.asarray(values), machine.graph
    if (clamp.whole.n_spins, clamp.whole.n_edges) != (graph.n_spins, graph.n_edges):
        raise InputError("The clamp was made for another graph than this machine's.")
    leading = () if values.ndim < 3 else values.shape[:-2]
    if (
        values.ndim < 2
        or (leading or (1,)) != (machine.problem.batch,)
        or values.shape[-1] != clamp.n_values
        or not values.shape[-2]
    ):
        raise InputError(
            f"values must hold rows of the {clamp.n_values:,} clamped spins, not the shape"
            f" {values.shape}."
        )
    values = values.astype(precision(values), copy=False)
    if not np.abs(values).max(initial=0) <= 1:
        spins = values[..., ~machine.is_gaussian[clamp.held[: clamp.n_values]]]
        if (np.abs(spins) > 1).any():
            raise InputError("values must be spins or their means, from -1 to 1: use 2.0 * x - 1.")
    return values
