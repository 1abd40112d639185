"""From a gradient to the next machine.

Rates, decay and starting weights are in the usual 0/1 units, where a weight is -4 J and a bias
is -2 h.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Protocol

import numpy as np

from qbm.core.gradient import Gradient
from qbm.core.schedule import Schedule
from qbm.core.whitening import damped_part, strong_directions
from qbm.ising import Array, Graph
from qbm.kernels.arrays.elementwise import adam_step, penalised_gradient
from qbm.models.machine import Machine
from qbm.support.state import State, nest

_CENTRE_RATE = 0.05
_FEW_INPUTS = 64
_LARGEST_BIAS_FACTOR = 64
# Adam's rate for each other parameter, and the classic recipe's, as shares of that in 0/1 units.
_ADAM_SHARES, _PLAIN_SHARE = {"gamma": 1 / 2, "noise": 1 / 4}, 1 / 4
_ENDLESS = Schedule(1, ends=False)


class Optimiser(Protocol):
    @property
    def weight_decay(self) -> float: ...

    def start(self, graph: Graph, means: Array, n_rows: int, rng: np.random.Generator) -> Machine:
        """An untrained machine for `n_rows` rows of data with these column `means`."""
        ...

    def first_state(self, graph: Graph, some_rows: Callable[[], Array]) -> State: ...

    def step(
        self, machine: Machine, gradient: Gradient, state: State, step: int
    ) -> tuple[Machine, State]:
        """The next machine and state. The first state may be empty, and `step` counts from 0."""
        ...


def default_learning_rate(n_weights: int, gaussian: bool) -> float:
    """Adam moves every weight by about the rate, so larger models need a smaller one.

    Gaussian units need larger weights, which grow as their noise falls.
    """
    return (0.2 if gaussian else 0.04) * min(1.0, 1024 / max(n_weights, 1)) ** 0.4


def default_weight_decay(n_rows: int) -> float:
    """A prior of fixed width, so that plentiful data is not overruled."""
    return min(2e-4, 0.3 / n_rows)


def _data_centre(graph: Graph, means: Array, n_rows: int) -> Array:
    centre = np.zeros(graph.n_spins)
    centre[: len(means)] = (2 * means - 1) * n_rows / (n_rows + 2)
    return centre


def _about(centre: Array, gradient: Gradient, graph: Graph) -> Array:
    """c_i g_j + g_i c_j: what the couplings' gradient loses when spins are measured from c."""
    ends = np.array([[centre, gradient.fields, centre]], gradient.couplings.dtype)
    return graph.pair_sums(ends[:, :2], ends[:, 1:])[0]


def _recentred(machine: Machine, gradient: Gradient) -> Machine:
    if gradient.data_means is None:
        return machine
    centre = machine.centre + _CENTRE_RATE * (gradient.data_means - machine.centre)
    return machine.with_problem(machine.problem, centre)


def adam(
    name: str, values: Array, gradient: Array, rate: float, step: int, state: State,
    shift: Array | None = None, decay: float = 0.0,
) -> tuple[Array, State]:  # fmt: skip
    """`values` after Adam's step number `step`, and the entry `name` of the next state."""
    averages = state[name] if name in state else np.zeros((2, values.size), np.float32)
    size = rate * (1 - 0.999 ** (step + 1)) ** 0.5 / (1 - 0.9 ** (step + 1))
    shift = np.zeros(values.size, gradient.dtype) if shift is None else shift
    moved, averages = adam_step(
        values.ravel(), gradient.ravel(), shift, float(decay), averages, size
    )
    return moved.reshape(values.shape), {name: averages}


@lru_cache(maxsize=16)
def _bias_factors(graph: Graph, n_visible: int) -> Array:
    """A hidden unit's weights together move its field far more than one step of its bias would."""
    ones = np.ones((1, 1, graph.n_spins), np.float32)
    degrees = graph.neighbour_sums(np.ones((1, graph.n_edges), np.float32), ones)[0, 0]
    factors = np.clip((degrees / _FEW_INPUTS) ** 2, 1, _LARGEST_BIAS_FACTOR)
    factors[:n_visible] = 1
    return factors


@dataclass(frozen=True)
class CentredAdam:
    """Adam on the gradient about the units' mean values, from a model of independent units.

    Parameters
    ----------
    learning_rate
        In 0/1 units.
    weight_decay, l1_penalty
        Penalties on half the sum of the squared weights, and on the sum of their sizes.
    schedule
        How the rate falls: by default as 1 / sqrt(step).
    weight_scale
        The spread of the weights in `start`.
    whitened
        Whether the data's strongest directions are damped, and hidden biases take larger steps
        where their units have many inputs.

    References
    ----------
    Melchior, Fischer and Wiskott, How to center deep Boltzmann machines, 2016.

    Examples
    --------
    >>> from qbm.core import Machine, free_energy_and_grad
    >>> machine, rows = Machine.random((4, 3)), np.ones((5, 4))
    >>> found = free_energy_and_grad(machine, machine.visible_clamp(), rows)
    >>> gradient = found.grad() - free_energy_and_grad(machine).grad()
    >>> machine, state = qbm.core.CentredAdam(0.05).step(machine, gradient, {}, 0)
    """

    learning_rate: float = 0.04
    weight_decay: float = 0.0
    schedule: Schedule = _ENDLESS
    weight_scale: float = 0.05
    whitened: bool = False
    l1_penalty: float = 0.0

    def start(self, graph: Graph, means: Array, n_rows: int, rng: np.random.Generator) -> Machine:
        """An untrained machine for `n_rows` rows with these column `means`."""
        centre = _data_centre(graph, means, n_rows)
        couplings = rng.normal(0, self.weight_scale / 4, graph.n_edges)
        return Machine.centred(graph, len(means), -np.arctanh(centre), couplings, centre)

    def first_state(self, graph: Graph, some_rows: Callable[[], Array]) -> State:
        return strong_directions(some_rows(), graph.n_spins) if self.whitened else {}

    def step(
        self, machine: Machine, gradient: Gradient, state: State, step: int
    ) -> tuple[Machine, State]:
        """The next machine and state. The first state may be empty; `step` counts from 0."""
        rate, problem = self.learning_rate * self.schedule.rate(step), machine.problem
        machine, graph = _recentred(machine, gradient), problem.graph
        slopes, shift = gradient.couplings, _about(machine.centre, gradient, graph)
        decay = 16 * self.weight_decay
        if self.l1_penalty:
            shift = shift - (4 * self.l1_penalty * np.sign(problem.couplings[0])).astype(
                shift.dtype
            )
        if self.whitened and "directions" in state:
            penalised_gradient(problem.couplings[0], slopes, shift, decay)
            slopes, decay = shift.astype(np.float32, copy=False), 0.0
            shift = damped_part(graph, slopes, state["directions"], state["damping"])
        couplings, new_state = adam(
            "couplings", problem.couplings[0], slopes, rate / 4, step, state, shift, decay
        )
        zeros = np.zeros(graph.n_spins)
        change, averages = adam(
            "fields", zeros, gradient.fields.astype(float), rate / 2, step, state
        )
        if self.whitened:
            change *= _bias_factors(graph, machine.n_visible)
        machine = machine.moved(machine.centre, change, couplings, gradient.limits, shift)
        for name, slope in gradient.others.items():
            change, own = adam(name, 0 * slope, slope, rate * _ADAM_SHARES[name], step, state)
            machine, averages = machine.stepped(name, change), averages | own
        return machine, state | new_state | averages


@dataclass(frozen=True)
class Momentum:
    """The classic recipe: the plain gradient in 0/1 units at a constant rate, from zero biases.

    Momentum is 0.5 for five updates and 0.9 after.

    Parameters
    ----------
    learning_rate
        In 0/1 units.
    weight_decay, l1_penalty
        Penalties on half the sum of the squared weights, and on the sum of their sizes.
    weight_scale
        The spread of the weights in `start`.

    Examples
    --------
    >>> from qbm.core import Machine, free_energy_and_grad
    >>> machine, rows = Machine.random((4, 3)), np.ones((5, 4))
    >>> found = free_energy_and_grad(machine, machine.visible_clamp(), rows)
    >>> gradient = found.grad() - free_energy_and_grad(machine).grad()
    >>> machine, state = qbm.core.Momentum(0.1).step(machine, gradient, {}, 0)
    """

    learning_rate: float = 0.1
    weight_decay: float = 0.0
    weight_scale: float = 0.1
    l1_penalty: float = 0.0

    def start(self, graph: Graph, means: Array, n_rows: int, rng: np.random.Generator) -> Machine:
        """An untrained machine for `n_rows` rows with these column `means`."""
        couplings, off = (
            rng.normal(0, self.weight_scale / 4, graph.n_edges),
            -np.ones(graph.n_spins),
        )
        machine = Machine.centred(graph, len(means), 0 * off, couplings, off)
        return replace(machine, centre=_data_centre(graph, means, n_rows))

    def first_state(self, graph: Graph, some_rows: Callable[[], Array]) -> State:
        return {}

    def step(
        self, machine: Machine, gradient: Gradient, state: State, step: int
    ) -> tuple[Machine, State]:
        """The next machine and state. The first state may be empty; `step` counts from 0."""
        off, couplings = -np.ones(machine.graph.n_spins), machine.problem.couplings[0]
        plain = gradient.couplings - _about(off, gradient, machine.graph)
        plain = plain + 4 * self.l1_penalty * np.sign(couplings)
        slopes = {
            "couplings": plain / 16 + self.weight_decay * couplings,
            "fields": gradient.fields / 4,
        }
        velocity = {
            name: momentum(step) * state.get(f"velocity/{name}", 0.0) - self.learning_rate * slope
            for name, slope in slopes.items()
        }
        moved = machine.moved(
            off, velocity["fields"], couplings + velocity["couplings"], gradient.limits
        )
        for name, slope in gradient.others.items():
            moved = moved.stepped(name, -self.learning_rate * slope * _PLAIN_SHARE)
        return _recentred(moved, gradient), nest("velocity", velocity)


def momentum(step: int) -> float:
    return 0.5 if step < 5 else 0.9
