"""Q(s, a) = -F(s, a): the free energy of hidden units clamped to a one-hot state and action."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import networkx as nx
import numpy as np

from qbm.evaluation.costs import enumerates
from qbm.evaluation.free_energy import check_equilibrium, integrate
from qbm.ising import Array, Ensemble, Moments, Problem
from qbm.ising.networks import (
    graph_from_settings,
    graph_settings,
    restored_label,
    stored_label,
)
from qbm.rl.agent import Agent, Values
from qbm.rl.counting import counted_free_energy
from qbm.rl.experience import Transitions
from qbm.rl.layouts import Layout, from_graph, layered
from qbm.samplers import Sampler, SamplerLike, resolve
from qbm.samplers.account import Account
from qbm.samplers.base import shown
from qbm.samplers.exact import exact_log_z, solve
from qbm.samplers.parameters import HoldsSampler
from qbm.samplers.registry import charged_to, split_text
from qbm.samplers.stored import describe, restore
from qbm.support.errors import InputError, check_choice, check_count, check_number, check_positive
from qbm.support.state import State, nest, unnest

_SIZES = {"rbm": (16,), "dbm": (8, 8), "qbm": (8, 8)}
_SWEEPS_PER_PROBLEM = 1000  # over all reads and nodes
# An agent samples thousands of small problems, and learning averages over their noise.
_LIGHT_EFFORT: dict[str, dict[str, Any]] = {
    "neal": {"n_reads": 8, "n_sweeps": 15},
    "sa": {"n_reads": 32, "n_sweeps": 20},
    "sqa": {"n_reads": 6, "n_sweeps": 12, "tolerance": 0.02},
}
_EXTRA_READS = 8  # the factor for questions, which are few and deserve less noise


@dataclass(eq=False, repr=False)
class FreeEnergyAgent(HoldsSampler, Agent):
    """E = -sum w_vh v h - sum w_hh' h h', with no biases. See `Agent` for the shared settings.

    Parameters
    ----------
    model : "rbm", "dbm" or "qbm"
        16 uncoupled hidden units; layers of 8 and 8 between the state and the action; or those
        layers in a transverse field. `n_hidden` changes the sizes.
    graph, state_units, action_units
        Any networkx graph of hidden units, and those that see the state and the action (by
        default all).
    sampler
        By default `exact` where that is quick, and otherwise `neal`, or `sqa` where gamma > 0.
        Given by name, `neal`, `sa` and `sqa` take fewer reads and sweeps than in training.
    units : "spin" or "binary"
        Hidden units of +-1, or of 0 and 1. Binary units that turn off stop learning.
    gamma
        By default 1 for "qbm", and otherwise 0.
    free_energy : "integration" or "counting"
        How reads give F: by thermodynamic integration over `n_nodes` strengths of the couplings
        (by default, more as the couplings grow), or by the papers' count of distinct reads,
        with `n_stacked` readouts to a ring of slices.
    optimiser : "adagrad" or "sgd"
        The papers' step is learning_rate x error x dQ/dw, at the rate 0.01 by default. Adagrad
        divides each weight's step by the root of the sum of its squared steps so far.
    """

    model: str = "rbm"
    n_hidden: int | tuple[int, ...] | None = None
    graph: nx.Graph | None = None
    state_units: Sequence[Hashable] | None = None
    action_units: Sequence[Hashable] | None = None
    sampler: SamplerLike = None
    units: str = "spin"
    beta: float = 1.0
    gamma: float | None = None
    free_energy: str = "integration"
    n_nodes: int | None = None
    n_stacked: int = 25
    optimiser: str = "adagrad"
    weight_scale: float = 0.3

    @cached_property
    def _layout(self) -> Layout:
        check_choice("model", self.model, _SIZES)
        if self.graph is not None:
            return from_graph(self.graph, self.state_units, self.action_units)
        sizes = tuple(
            np.atleast_1d(_SIZES[self.model] if self.n_hidden is None else self.n_hidden).tolist()
        )
        for size in sizes or (None,):
            check_count("Each entry of n_hidden", size)
        if (len(sizes) == 1) != (self.model == "rbm") and self.model != "qbm":
            raise InputError(
                f"An 'rbm' has one hidden layer, and a 'dbm' more; n_hidden is {self.n_hidden}."
            )
        return layered(sizes)

    def _gamma(self) -> float:
        return float(self.model == "qbm") if self.gamma is None else self.gamma

    @property
    def _unit_values(self) -> tuple[float, float]:
        """A unit's value is the first plus the second times its spin."""
        return (0.5, 0.5) if self.units == "binary" else (0, 1)

    def _level(self) -> float:
        """Without biases, -F has a floor near its value at zero weights, so Q stays above it."""
        floor = self._layout.graph.n_spins * np.logaddexp(
            self.beta * self._gamma(), -self.beta * self._gamma()
        )
        return floor / self.beta + (self.reward_range or 0)

    def _sampler(self, problem: Problem, learning: bool = True) -> Sampler:
        given = self.sampler
        if given is None or (not learning and resolve(given).abilities.paid):
            exact = enumerates(problem, _SWEEPS_PER_PROBLEM) and self.free_energy != "counting"
            given = "exact" if exact else "sqa" if problem.gamma else "neal"
        # A question must not move the account of QPU time.
        sampler = charged_to(resolve(given), self._account if learning else Account())
        if isinstance(given, str) and (light := _LIGHT_EFFORT.get(sampler.name)):
            sampler = replace(sampler, **light | split_text(given)[1])
        counted = self.free_energy == "counting"  # its bias depends on the number of reads
        return (
            sampler if learning or counted else sampler.with_reads(_EXTRA_READS * sampler.n_reads)
        )

    def _first_state(self, n_states: int, n_actions: int, rng: np.random.Generator) -> State:
        self.__dict__.pop("_layout", None)
        self._account = Account()
        check_choice("units", self.units, ("binary", "spin"))
        check_choice("free_energy", self.free_energy, ("integration", "counting"))
        check_choice("optimiser", self.optimiser, ("adagrad", "sgd"))
        check_count("n_nodes", 1 if self.n_nodes is None else self.n_nodes, high=1000)
        check_count("n_stacked", self.n_stacked)
        check_positive("beta", self.beta)
        check_positive("weight_scale", self.weight_scale)
        check_number("gamma", self._gamma())
        graph, sees = self._layout
        check_count(
            "The number of weights",
            self.n_runs * int((n_states + n_actions) * graph.n_spins + graph.n_edges),
            high=10**8,
        )
        state = {
            "by_state": sees[0]
            * rng.normal(0, self.weight_scale, (self.n_runs, n_states, graph.n_spins)),
            "by_action": sees[1]
            * rng.normal(0, self.weight_scale, (self.n_runs, n_actions, graph.n_spins)),
            "hidden": rng.normal(0, self.weight_scale, (self.n_runs, graph.n_edges)),
        }
        problem = self._any_problem(state)
        check_equilibrium(sampler := self._sampler(problem))
        return state | nest("sampler", sampler.prepare(problem, rng))

    def _problems(self, state: State, states: Array, actions: Array) -> Problem:
        """One row for each pair, and one group of couplings for each run."""
        graph, hidden, (mid, half) = self._layout.graph, state["hidden"], self._unit_values
        runs = np.arange(self.n_runs)[:, None]
        inputs = state["by_state"][runs, states] + state["by_action"][runs, actions]
        pull = graph.neighbour_sums(hidden, np.full((1, 1, graph.n_spins), float(mid)))
        offset = -mid * inputs.sum(axis=2) - mid**2 * hidden.sum(axis=1, keepdims=True)
        fields = -half * (inputs + pull).reshape(-1, graph.n_spins)
        return Problem(graph, fields, -(half**2) * hidden, offset.ravel(), self.beta, self._gamma())

    def _any_problem(self, state: State) -> Problem:
        return self._problems(state, *np.zeros((2, self.n_runs, 1), int))

    def _calibrated(self, state: State, rng: np.random.Generator) -> State:
        if not (own := unnest("sampler", state)):
            return state
        problem = self._any_problem(state)
        return self._held(
            state | nest("sampler", self._sampler(problem).calibrate(problem, own, rng))
        )

    def _held(self, state: State) -> State:
        """Keep the weights within what a device can hold."""
        own = unnest("sampler", state)
        if not own or not (limits := self._sampler(self._any_problem(state)).abilities.limits(own)):
            return state
        (mid, half), (graph, sees) = self._unit_values, self._layout
        largest, reach = limits.coupling / self.beta / half**2, limits.field / self.beta / half
        if mid and graph.n_edges:  # between binary units, couplings use up to half of the fields
            largest = min(largest, reach / (2 * mid * np.bincount(graph.edges.ravel()).max()))
        hidden = state["hidden"].clip(-largest, largest)
        pull = graph.neighbour_sums(hidden, np.full((1, 1, graph.n_spins), float(mid)))
        room = (reach - np.abs(pull)) / sees.sum(axis=0).clip(1)
        inputs = {name: state[name].clip(-room, room) for name in ("by_state", "by_action")}
        return state | inputs | {"hidden": hidden}

    def _free_energies(
        self, problem: Problem, sampler: Sampler, own: State, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        if self.free_energy == "counting":
            return counted_free_energy(sampler.read(problem, own, rng)[0], self.n_stacked)
        if sampler.abilities.exact or not problem.graph.n_edges:
            return -exact_log_z(problem) / problem.beta, np.zeros(problem.batch)
        # Strong couplings overrule the fields abruptly along the path, which takes more nodes.
        strength = (
            problem.beta * replace(problem, fields=np.zeros_like(problem.fields)).typical_field()
        )
        return integrate(
            problem, sampler, own, rng, self.n_nodes or min(3 + int(strength * 0.7), 64)
        )[:2]

    def _values(
        self, state: State, states: Array, actions: Array, rng: np.random.Generator, learning: bool
    ) -> Values:
        problem, own = self._problems(state, states, actions), unnest("sampler", state)
        free, stderr = self._free_energies(problem, self._sampler(problem, learning), own, rng)
        return Values(-free.reshape(states.shape), stderr.reshape(states.shape))

    def _fitted(
        self, state: State, seen: Transitions, targets: Array, rng: np.random.Generator
    ) -> State:
        problem, own = self._problems(state, seen.states, seen.actions), unnest("sampler", state)
        sampler, (graph, sees) = self._sampler(problem), self._layout
        errors = targets + self._free_energies(problem, sampler, own, rng)[0].reshape(targets.shape)
        ensemble: Ensemble
        if sampler.abilities.exact or not (graph.n_edges or self.free_energy == "counting"):
            ensemble, after = solve(problem), own
        else:
            ensemble, after = sampler.read(problem, own, rng)
        changes, runs = (
            self._gradient(ensemble.moments(errors.ravel()), errors),
            np.arange(self.n_runs)[:, None],
        )
        slopes = {"hidden": changes.pairs}
        for name, indices, mask in (
            ("by_state", seen.states, sees[0]),
            ("by_action", seen.actions, sees[1]),
        ):
            slopes[name] = np.zeros_like(state[name])
            np.add.at(slopes[name], (runs, indices), changes.means * mask)
        state = state | nest("sampler", own if sampler.abilities.persistent else after)
        for name, slope in slopes.items():
            if self.optimiser == "sgd":
                state[name] = state[name] + (self.learning_rate or 0.01) * slope
            else:
                squares = state[f"squares/{name}"] = state.get(f"squares/{name}", 1.0) + slope**2
                state[name] = state[name] + (self.learning_rate or 2.0) * slope / np.sqrt(squares)
        return self._held(state)

    def _gradient(self, moments: Moments, steps: Array) -> Moments:
        """steps x <h> (runs, k, n_hidden), and the sum of steps x <h h'> (runs, n_edges)."""
        (mid, half), edges = self._unit_values, self._layout.graph.edges
        spins = steps[..., None] * moments.means.reshape(*steps.shape, -1)
        ends = spins.sum(axis=1)[:, edges].sum(axis=2)
        pairs = (
            mid**2 * steps.sum(axis=1, keepdims=True) + mid * half * ends + half**2 * moments.pairs
        )
        return Moments(mid * steps[..., None] + half * spins, pairs)

    @property
    def diagnostics_(self) -> dict[str, float]:
        """The sampler's present temperature, chain breaks and QPU time, where it has them."""
        self._check_learned()
        on_device = self._sampler(self._any_problem(self._state)).abilities.cost
        return shown(unnest("sampler", self._state)) | (asdict(self._account) if on_device else {})

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"account": asdict(self._account)}

    def _params(self) -> dict[str, Any]:
        params = super()._params() | {"sampler": describe(self.sampler)}
        for name in ("state_units", "action_units"):
            params[name] = params[name] and [stored_label(unit) for unit in params[name]]
        return params | {"graph": self.graph and graph_settings(self.graph)}

    @classmethod
    def _restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> Self:
        agent, params = super()._restored(settings, arrays, folder), settings["params"]
        agent.sampler, agent._account = restore(params["sampler"]), Account(**settings["account"])
        agent.graph = params["graph"] and graph_from_settings(params["graph"])
        for name in ("state_units", "action_units"):
            setattr(agent, name, params[name] and tuple(map(restored_label, params[name])))
        if arrays["hidden"].shape != (agent.n_runs, agent._layout.graph.n_edges):
            raise ValueError("the weights do not fit the graph")
        return agent
