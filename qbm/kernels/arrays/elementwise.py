"""Steps of a training update, each fused into one pass over memory."""

import numpy as np

from qbm.support.compute import kernel
from qbm.support.state import Array


@kernel
def threshold_spins(uniform: Array, means: Array) -> Array:
    spins = np.empty(len(means), np.int8)
    for i in range(len(means)):
        spins[i] = 1 if 2 * uniform[i] - 1 < means[i] else -1
    return spins


@kernel
def set_spins(values: Array, spins: Array) -> None:
    for i in range(len(values)):
        spins[i] = 2 * values[i] - 1


@kernel
def adam_step(
    values: Array, gradient: Array, shift: Array, decay: float, averages: Array, size: float
) -> tuple[Array, Array]:
    """One pass over memory, with the gradient `gradient - shift + decay * values`.

    `shift` is left holding how far each value fell.
    """
    moved, after = np.empty_like(values), np.empty_like(averages)
    for i in range(len(values)):
        slope = np.float32(gradient[i] - shift[i] + decay * values[i])
        first = np.float32(0.9) * averages[0, i] + np.float32(0.1) * slope
        second = np.float32(0.999) * averages[1, i] + np.float32(0.001) * slope * slope
        # The floors keep the averages of a zero gradient from becoming slow subnormal numbers.
        after[0, i], after[1, i] = first + np.float32(1e-20), second + np.float32(1e-20)
        fall = size * (first / (np.sqrt(second) + np.float32(1e-8)))
        moved[i], shift[i] = values[i] - fall, fall
    return moved, after


@kernel
def penalised_gradient(values: Array, gradient: Array, shift: Array, decay: float) -> None:
    """Leaves `shift` holding the gradient that `adam_step` would use."""
    for i in range(len(values)):
        shift[i] = gradient[i] - shift[i] + decay * values[i]


@kernel
def running_average(new: Array, share: np.float32, old: Array) -> Array:
    """The floor keeps the average of a zero gradient from becoming a slow subnormal number."""
    return share * new + (np.float32(1) - share) * old + np.float32(1e-20)
