"""Q(s, a) = -F(s, a): the free energy of hidden units clamped to an observation and an action."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from qbm.core import Clamp, EachChoice, FreeEnergies, Machine, Sampling, free_energy_and_grad
from qbm.core.regression import Regression
from qbm.ising import Array, Estimates
from qbm.models.units import Units
from qbm.rl.experience import Transitions
from qbm.rl.layouts import Layout
from qbm.rl.q_function import QFunction
from qbm.samplers import Sampler
from qbm.samplers.abilities import Plan
from qbm.support.errors import check_count
from qbm.support.state import State, nest, unnest

_NODES_PLANNED = 8  # about the most that couplings within a device's range need


class _Parts(NamedTuple):
    units: Units
    pair: Clamp
    each_action: EachChoice


@lru_cache(maxsize=32)
def _parts(layout: Layout, n_inputs: int, n_actions: int, binary: bool) -> _Parts:
    """Inputs are clamped at their own values, so only hidden units can differ from spins."""
    graph = layout.whole(n_inputs, n_actions)
    inputs, actions = range(n_inputs), range(graph.n_spins - n_actions, graph.n_spins)
    mid = np.pad(np.full(layout.graph.n_spins, binary / 2), (n_inputs, n_actions))
    pair, each = Clamp(graph, [*inputs, *actions]), EachChoice(graph, inputs, actions, off=0.0)
    # The same spins and edges, but swept from the action's side: a short anneal feels the order.
    pair.graph = each.graph = layout.graph
    return _Parts(Units(graph, mid, 1 - mid), pair, each)


@dataclass(frozen=True, eq=False)
class MachineQ(QFunction):
    """A step builds machines of only the input units that it meets, so its cost is theirs.

    `sampling` holds the keywords of a `Sampling`.
    """

    layout: Layout
    binary: bool
    beta: float
    gamma: float
    biases: bool
    weight_scale: float
    regression: Regression
    sampler: Sampler
    sampling: dict[str, Any]

    @property
    def _sizes(self) -> tuple[int, int]:
        return self.features.n_units, self.features.spaces.n_actions

    def _parts(self, n_inputs: int) -> _Parts:
        return _parts(self.layout, n_inputs, self._sizes[1], self.binary)

    def first_state(self, rng: np.random.Generator) -> State:
        graph, scale = self.layout.graph, self.weight_scale
        n_weights = self.n_runs * (sum(self._sizes) * graph.n_spins + graph.n_edges)
        check_count("The number of weights", n_weights, high=10**8)
        by_state, by_action = (
            rng.normal(0, scale, (self.n_runs, size, graph.n_spins)) for size in self._sizes
        )
        hidden = rng.normal(0, scale, (self.n_runs, graph.n_edges))
        weights = self.layout.packed(by_state / np.sqrt(self.features.n_active), hidden, by_action)
        state = {"q/weights": weights}
        problem = self._any_pair(state, "exact").problem
        return state | nest("sampler", self.sampler.prepare(problem, rng))

    @cached_property
    def _floor(self) -> float:
        gap = self.beta * self.gamma
        return float(self.layout.graph.n_spins * np.logaddexp(gap, -gap) / self.beta)

    def level(self) -> float:
        """Without biases, -F has a floor near its value at zero weights, so Q stays above it."""
        return self._floor + (self.reward_range or 0)

    def _machines(self, state: State, inputs: Array, copies: int = 1) -> tuple[Machine, Array]:
        """`copies` for each run, with only its `inputs` (runs, n); and their parameters' places."""
        units, places = self._parts(inputs.shape[1]).units, self.layout.places(inputs, *self._sizes)
        parameters = np.take_along_axis(state["q/weights"], places, axis=1).repeat(copies, axis=0)
        return Machine(
            units.problem(parameters, self.beta, self.gamma), inputs.shape[1], units.mid
        ), places

    def _sampling(self, state: State, rng: np.random.Generator) -> Sampling:
        return Sampling(self.sampler, rng, unnest("sampler", state), **self.sampling)

    def _any_pair(self, state: State, source: Sampling | str) -> FreeEnergies:
        machines, _ = self._machines(state, np.zeros((self.n_runs, 1), int))
        values = np.zeros((self.n_runs, 1, 1 + self._sizes[1]))
        return free_energy_and_grad(machines, self._parts(1).pair, values, sampler=source)

    def ready(self, state: State, rng: np.random.Generator) -> State:
        if not self._on_device:
            return {}
        self._any_pair(state, sampling := self._sampling(state, rng))
        return self._kept(state["q/weights"], sampling)

    @cached_property
    def _on_device(self) -> bool:
        return self.sampler.abilities.is_device

    def _kept(self, weights: Array, sampling: Sampling) -> State:
        if limits := sampling.limits:
            units, pair, _ = self._parts(self.features.n_units)
            n_terms = np.array([self.features.n_active, 1]) @ self.layout.sees + self.biases
            weights = units.clipped(weights, pair, n_terms, limits, self.beta)
        return {"q/weights": weights} | nest("sampler", sampling.state)

    def values(self, state: State, rows: Array, rng: np.random.Generator, check: bool) -> Estimates:
        inputs, values = self.features.encode(state, rows)
        found = free_energy_and_grad(
            self._machines(state, inputs)[0],
            self._parts(inputs.shape[1]).each_action,
            values,
            sampler=self._sampling(state, rng),
        )
        free = found.estimate if check else found.unchecked
        return Estimates(-free.value, free.stderr, free.method, free.converged)

    def fitted(
        self, state: State, seen: Transitions, targets: Array, share: float,
        rng: np.random.Generator,
    ) -> State:  # fmt: skip
        """Each pair gets a machine of its own, whose gradient is then a row of the Jacobian."""
        inputs, values = self.features.encode(state, seen.states)
        taken = seen.actions[..., None] == np.arange(self._sizes[1])
        values = np.concatenate([values, taken], axis=2).reshape(targets.size, 1, -1)
        units, pair, _ = self._parts(inputs.shape[1])
        machines, places = self._machines(state, inputs, targets.shape[1])
        sampling = self._sampling(state, rng)
        found = free_energy_and_grad(machines, pair, values, sampler=sampling)
        errors, slopes = targets + found.unchecked.value.reshape(targets.shape), found.grad()
        jacobian = -units.gradient(slopes.fields, slopes.couplings, 1).reshape(*targets.shape, -1)
        learned = slice(0 if self.biases else units.graph.n_spins, None)
        weights, own = self.regression.step(
            state["q/weights"], places[:, learned], jacobian[..., learned], errors, share,
            unnest("optimiser", state),
        )  # fmt: skip
        return self._kept(weights, sampling) | nest("optimiser", own)

    def plans(self, state: State, n_valued: int, n_fitted: int) -> dict[str, Plan]:
        counting, cost = self.sampling["method"] == "counting", self.sampler.abilities.cost
        if not (cost and (counting or self.layout.graph.n_edges)):
            return {}
        n_nodes = 1 if counting else self.sampling["n_nodes"] or _NODES_PLANNED
        n_actions, own = self._sizes[1], unnest("sampler", state)
        batches = [n_fitted * n_actions * n_nodes, n_fitted * n_nodes, n_fitted]
        batches += [n_actions * n_nodes] * (n_valued - n_fitted)
        plans = [cost.plan(own, self.sampler.n_reads, self.n_runs * batch) for batch in batches]
        names = "calls", "seconds", "wall_seconds"
        totals: dict[str, Any] = {name: sum(getattr(p, name) for p in plans) for name in names}
        return {"pairs": plans[0]._replace(**totals)}
