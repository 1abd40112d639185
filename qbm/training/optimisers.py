"""From a gradient to the next machine.

Rates, decay and starting weights are in the usual 0/1 units, where a weight is -4 J and a bias
is -2 h.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from qbm.ising import Array, Graph
from qbm.models.machine import Machine
from qbm.samplers import Limits
from qbm.support.compute import kernel
from qbm.support.state import State
from qbm.training.objectives import Gradient

_CENTRE_RATE = 0.05


class Optimiser(Protocol):
    def start(self, graph: Graph, means: Array, n_rows: int, rng: np.random.Generator) -> Machine:
        """An untrained machine for `n_rows` rows of data with these column `means`."""
        ...

    def step(
        self, machine: Machine, gradient: Gradient, state: State, step: int, limits: Limits | None
    ) -> tuple[Machine, State]: ...


def default_learning_rate(n_weights: int) -> float:
    """Adam moves every weight by about the rate, so larger models need a smaller one."""
    return 0.04 * min(1.0, 1024 / max(n_weights, 1)) ** 0.4


def _data_centre(graph: Graph, means: Array, n_rows: int) -> Array:
    centre = np.zeros(graph.n_spins)
    centre[: len(means)] = (2 * means - 1) * n_rows / (n_rows + 2)
    return centre


def _about(centre: Array, gradient: Gradient, graph: Graph) -> Array:
    """c_i g_j + g_i c_j: what the couplings' gradient loses when spins are measured from c."""
    ends = np.array([[centre, gradient.fields]], gradient.couplings.dtype)
    return graph.pair_sums(ends, ends[:, ::-1].copy())[0]


def _moved(
    machine: Machine, centre: Array, bias_step: Array, couplings: Array, limits: Limits | None
) -> Machine:
    """Take the new couplings, and move the biases as measured from `centre`."""
    problem = machine.problem
    if limits:
        couplings = np.clip(couplings, -limits.coupling, limits.coupling)
    sums = [
        problem.graph.neighbour_sums(values, centre[None, None])[0]
        for values in (problem.couplings, couplings[None])
    ]
    fields = problem.fields + bias_step + sums[0] - sums[1]
    if limits:
        fields = np.clip(fields, -limits.field, limits.field)
    return replace(machine, problem=replace(problem, fields=fields, couplings=couplings[None]))


def within(machine: Machine, limits: Limits | None) -> Machine:
    if limits is None:
        return machine
    return _moved(machine, machine.centre, np.zeros(1), machine.problem.couplings[0], limits)


def _recentred(machine: Machine, gradient: Gradient) -> Machine:
    return replace(
        machine, centre=machine.centre + _CENTRE_RATE * (gradient.data_means - machine.centre)
    )


@kernel
def _adam(
    values: Array, gradient: Array, shift: Array, decay: float, averages: Array, size: float
) -> tuple[Array, Array]:
    """One pass over memory. The gradient used is `gradient - shift + decay * values`."""
    moved, after = np.empty_like(values), np.empty_like(averages)
    for i in range(len(values)):
        slope = np.float32(gradient[i] - shift[i] + decay * values[i])
        first = np.float32(0.9) * averages[0, i] + np.float32(0.1) * slope
        second = np.float32(0.999) * averages[1, i] + np.float32(0.001) * slope * slope
        # The floors keep the averages of a zero gradient from becoming slow subnormal numbers.
        after[0, i], after[1, i] = first + np.float32(1e-20), second + np.float32(1e-20)
        moved[i] = values[i] - size * (first / (np.sqrt(second) + np.float32(1e-8)))
    return moved, after


def adam(
    name: str, values: Array, gradient: Array, rate: float, step: int, state: State,
    shift: Array | None = None, decay: float = 0.0,
) -> tuple[Array, State]:  # fmt: skip
    """`values` after Adam's step number `step`, and the entry `name` of the next state."""
    averages = state[name] if name in state else np.zeros((2, values.size), np.float32)
    size = rate * np.sqrt(1 - 0.999 ** (step + 1)) / (1 - 0.9 ** (step + 1))
    shift = np.zeros(values.size, gradient.dtype) if shift is None else shift
    moved, averages = _adam(values.ravel(), gradient.ravel(), shift, float(decay), averages, size)
    return moved.reshape(values.shape), {name: averages}


@dataclass(frozen=True)
class CentredAdam:
    """Adam on the centred gradient, from a model of independent units.

    The rate falls in a line to zero at `n_updates`, or as 1 / sqrt(step) if no end is known.
    """

    learning_rate: float
    weight_decay: float
    n_updates: int | None
    weight_scale: float = 0.05

    def start(self, graph: Graph, means: Array, n_rows: int, rng: np.random.Generator) -> Machine:
        centre = _data_centre(graph, means, n_rows)
        couplings = rng.normal(0, self.weight_scale / 4, graph.n_edges)
        return Machine.centred(graph, len(means), -np.arctanh(centre), couplings, centre)

    def step(
        self, machine: Machine, gradient: Gradient, state: State, step: int, limits: Limits | None
    ) -> tuple[Machine, State]:
        share = 1 - step / self.n_updates if self.n_updates else (1 + step / 100) ** -0.5
        rate, problem = self.learning_rate * share, machine.problem
        machine = _recentred(machine, gradient)
        couplings, new_state = adam(
            "couplings", problem.couplings[0], gradient.couplings, rate / 4, step, state,
            _about(machine.centre, gradient, problem.graph), 16 * self.weight_decay,
        )  # fmt: skip
        others = np.append(gradient.fields, gradient.gamma)
        change, more_state = adam("others", np.zeros(len(others)), others, rate / 2, step, state)
        machine = _moved(machine, machine.centre, change[:-1], couplings, limits)
        if gradient.gamma:  # its sign is a gauge
            machine = machine.with_gamma(abs(problem.gamma + change[-1]))
        return machine, new_state | more_state


@dataclass(frozen=True)
class Momentum:
    """The classic recipe: the plain gradient in 0/1 units at a constant rate, from zero biases.

    Momentum is 0.5 for five updates and 0.9 after.
    """

    learning_rate: float
    weight_decay: float
    weight_scale: float = 0.1

    def start(self, graph: Graph, means: Array, n_rows: int, rng: np.random.Generator) -> Machine:
        couplings, off = (
            rng.normal(0, self.weight_scale / 4, graph.n_edges),
            -np.ones(graph.n_spins),
        )
        machine = Machine.centred(graph, len(means), 0 * off, couplings, off)
        return replace(machine, centre=_data_centre(graph, means, n_rows))

    def step(
        self, machine: Machine, gradient: Gradient, state: State, step: int, limits: Limits | None
    ) -> tuple[Machine, State]:
        off, couplings = -np.ones(machine.graph.n_spins), machine.problem.couplings[0]
        plain = gradient.couplings - _about(off, gradient, machine.graph)
        slopes = {
            "coupling_speed": plain / 16 + self.weight_decay * couplings,
            "bias_speed": gradient.fields / 4,
        }
        state = {
            name: momentum(step) * state.get(name, 0.0) - self.learning_rate * slope
            for name, slope in slopes.items()
        }
        moved = _moved(
            machine, off, state["bias_speed"], couplings + state["coupling_speed"], limits
        )
        return _recentred(moved, gradient), state


def momentum(step: int) -> float:
    return 0.5 if step < 5 else 0.9
