"""Losses as differences of free energies, and their gradients as differences of moments."""

import copy
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import softmax

from qbm.evaluation.costs import enumerates
from qbm.ising import Array, Moments, Problem
from qbm.ising.ensemble import draw_spins, uncoupled_log_z
from qbm.ising.spectrum import likelihood_derivatives
from qbm.models.clamping import Clamp
from qbm.models.machine import Machine
from qbm.samplers import Gibbs, Limits, Population, QuantumAnnealer, Sampler
from qbm.samplers.base import check_reads
from qbm.samplers.exact import check_exact, exact_cost, solve
from qbm.samplers.mean_field import mean_field
from qbm.samplers.registry import for_training
from qbm.support.errors import InputError, check_choice
from qbm.support.state import State, nest, unnest

DATA_PHASES = ("auto", "exact", "sampler", "mean-field")
_SWEEPS_PER_ROW = 100  # of an annealer, or their like in mean field
_READS_PER_ROW = 2


class Gradient(NamedTuple):
    """Of the mean loss, by the fields (n_spins,), couplings (n_edges,) and gamma.

    `data_means` (n_spins,) are the mean spins under this batch.
    """

    fields: Array
    couplings: Array
    data_means: Array
    gamma: float = 0.0


class Objective(Protocol):
    """`visible` (rows, n_visible) holds the batch as spins, or as their means for grey data."""

    def gradient(
        self, machine: Machine, visible: Array, state: State, rng: np.random.Generator
    ) -> tuple[Gradient, State]: ...

    def samplers(self) -> dict[str, tuple[Sampler, Problem]]:
        """The samplers in use, by the prefix of their state, each with a problem like its own."""
        ...

    def goal(self, machine: Machine, visible: Array, rng: np.random.Generator) -> Moments | None:
        """The model's moments at which the gradient vanishes, if any. No device is called."""
        ...


def tightest_limits(objective: Objective, state: State) -> Limits | None:
    found = {
        name: sampler.abilities.limits(unnest(name, state))
        for name, (sampler, _) in objective.samplers().items()
    }
    model, data = found.get("model"), found.get("data")
    if model is None or data is None:
        return model
    return Limits(min(model.field, data.field), np.minimum(model.coupling, np.max(data.coupling)))


def _uniform(visible: Array) -> Array:
    return np.full((1, len(visible)), 1 / len(visible))


def _difference(data: Moments, model: Moments, gamma: float = 0.0) -> Gradient:
    return Gradient(
        data.means[0] - model.means[0], data.pairs[0] - model.pairs[0], data.means[0], gamma
    )


def _for_clamped_rows(sampler: Sampler, quantum: bool) -> Sampler:
    """Each batch has other rows, which no population can follow, and whose hidden units no data."""
    if isinstance(sampler, Population) and sampler.annealer and sampler.annealer.abilities.sweep:
        sampler = sampler.annealer
    elif sampler.abilities.needs_data:
        sampler = QuantumAnnealer() if quantum else Gibbs(n_sweeps=1, burn_in=30)
    return sampler.with_reads(_READS_PER_ROW)


def source_of(objective: Objective) -> str:
    """What gives the model's statistics, in words."""
    if not (used := objective.samplers()):
        return "exact sums, with no sampler"
    sampler = used["model"][0]
    return f"fresh anneals by {sampler}" if sampler.abilities.sweep else str(sampler)


class Generative:
    """-ln P(v) = F(clamped to v) - F. With gamma > 0 this is the Golden-Thompson bound on it.

    With `binarise`, grey values are drawn afresh at every update, as their score assumes.
    """

    def __init__(
        self, machine: Machine, sampler: Sampler, data_phase: str = "auto", binarise: bool = False
    ) -> None:
        check_choice("data_phase", data_phase, DATA_PHASES)
        self._clamp, self._binarise = machine.visible_clamp(), binarise
        self._sampler = for_training(sampler)
        self._abilities = self._sampler.abilities
        self._model = machine.problem
        self._any_row = self._clamp.apply(machine.problem, np.zeros((1, 1, machine.n_visible)))
        cost, quantum = exact_cost(self._any_row), machine.problem.gamma > 0
        if cost == 0 or (
            data_phase == "auto"
            and (enumerates(self._any_row, _SWEEPS_PER_ROW) or self._abilities.exact)
        ):
            data_phase = "exact"
        elif data_phase == "auto":
            data_phase = "sampler" if quantum or len(machine.graph.colours) > 2 else "mean-field"
        if data_phase == "mean-field" and quantum:
            raise InputError("The mean-field data phase is classical. Use 'sampler' or 'exact'.")
        if data_phase == "exact":
            check_exact(self._any_row)
        self.data_phase = data_phase
        self._data_sampler = _for_clamped_rows(self._sampler, quantum)

    def samplers(self) -> dict[str, tuple[Sampler, Problem]]:
        used = {"model": (self._sampler, self._model), "data": (self._data_sampler, self._any_row)}
        return used if self.data_phase == "sampler" else {"model": used["model"]}

    def gradient(
        self, machine: Machine, visible: Array, state: State, rng: np.random.Generator
    ) -> tuple[Gradient, State]:
        problem = machine.problem
        data, visible, hidden, state = self._data_moments(problem, visible, state, rng)
        initial = None
        if self._abilities.needs_data:
            initial = self._clamp.fill(visible, draw_spins(hidden, rng))[None]
        free, after = self._sampler.read(problem, unnest("model", state), rng, initial)
        if not (self._abilities.needs_data or self._abilities.cost):  # a device may vote reads out
            check_reads(f"The sampler {str(self._sampler)!r}", free.counts, self._sampler.n_reads)
        return _difference(data, free.moments(np.ones(1))), state | nest("model", after)

    def goal(self, machine: Machine, visible: Array, rng: np.random.Generator) -> Moments:
        local = copy.copy(self)
        local._data_sampler = _for_clamped_rows(Population(), machine.problem.gamma > 0)
        return local._data_moments(machine.problem, visible, {}, rng)[0]

    def _data_moments(
        self, problem: Problem, visible: Array, state: State, rng: np.random.Generator
    ) -> tuple[Moments, Array, Array, State]:
        """Also the visible spins as they were clamped, and the means of the hidden ones."""
        if self._binarise:
            visible = draw_spins(visible, rng).astype(visible.dtype)
        clamped, weights = self._clamp.apply(problem, visible[None]), _uniform(visible)
        if self.data_phase == "mean-field":
            hidden = mean_field(clamped, 10, 1e-2).moments(weights[0])
        elif self.data_phase == "exact":
            hidden = solve(clamped).moments(weights[0])
        else:
            reads, after = self._data_sampler.read(clamped, unnest("data", state), rng)
            hidden = reads.moments(weights[0])
            if not self._data_sampler.abilities.persistent:  # the next batch has other rows
                state = state | nest("data", after)
        data = self._clamp.adjoint(problem, visible[None], hidden, weights)
        return data, visible, hidden.means, state


@dataclass(frozen=True)
class QuantumLikelihood:
    """The true -ln P(v) of a transverse-field machine, by diagonalisation."""

    learn_gamma: bool

    def samplers(self) -> dict[str, tuple[Sampler, Problem]]:
        return {}

    def goal(self, machine: Machine, visible: Array, rng: np.random.Generator) -> None:
        return None

    def gradient(
        self, machine: Machine, visible: Array, state: State, rng: np.random.Generator
    ) -> tuple[Gradient, State]:
        moments, by_gamma = likelihood_derivatives(machine.problem, draw_spins(visible, rng))
        data_means = np.concatenate([visible.mean(axis=0), machine.centre[machine.n_visible :]])
        gamma = by_gamma if self.learn_gamma else 0.0
        return Gradient(moments.means[0], moments.pairs[0], data_means, gamma), state


class Labels:
    """An RBM whose last visible units hold a class, one unit each."""

    def __init__(self, machine: Machine, n_classes: int) -> None:
        self.n_inputs = machine.n_visible - n_classes
        self.inputs = Clamp(machine.graph, np.arange(self.n_inputs))
        self.label = Clamp(self.inputs.graph, np.arange(n_classes))
        self._one_hot = 2 * np.eye(n_classes) - 1

    def each_class(self, problem: Problem, inputs: Array) -> tuple[Problem, Array, Problem]:
        """The problem clamped to each row of `inputs`, every label for it, and both clamped."""
        given = self.inputs.apply(problem, inputs[None])
        labels = np.broadcast_to(self._one_hot, (len(inputs), *self._one_hot.shape))
        return given, labels, self.label.apply(given, labels)

    def scores(self, problem: Problem, inputs: Array) -> Array:
        """-F(input, class) as (rows, n_classes)."""
        return uncoupled_log_z(self.each_class(problem, inputs)[2]).reshape(len(inputs), -1)


@dataclass(frozen=True)
class Discriminative:
    """-ln P(class | input) = F(clamped to input and label) - F(clamped to the input), exactly.

    With `generative`, `weight` times its loss is added: Larochelle and Bengio's hybrid.
    """

    labels: Labels
    generative: Generative | None = None
    weight: float = 0.0

    def samplers(self) -> dict[str, tuple[Sampler, Problem]]:
        return self.generative.samplers() if self.generative else {}

    def goal(self, machine: Machine, visible: Array, rng: np.random.Generator) -> Moments | None:
        if self.generative is None:
            return None
        means, pairs = self.generative.goal(machine, visible, rng)
        own, _ = Discriminative(self.labels).gradient(machine, visible, {}, rng)
        return Moments(means + own.fields / self.weight, pairs + own.couplings / self.weight)

    def gradient(
        self, machine: Machine, visible: Array, state: State, rng: np.random.Generator
    ) -> tuple[Gradient, State]:
        problem, labels = machine.problem, self.labels
        inputs, truth = np.split(visible, [labels.n_inputs], axis=1)
        given, every_label, both = labels.each_class(problem, inputs)
        hidden = solve(both).moments(np.zeros(both.batch))

        def moments(class_weights: Array) -> Moments:
            means, pairs = labels.label.adjoint(given, every_label, hidden, class_weights)
            per_row = Moments(means, pairs / len(inputs))
            return labels.inputs.adjoint(problem, inputs[None], per_row, _uniform(inputs))

        predicted = softmax(uncoupled_log_z(both).reshape(truth.shape), axis=1)
        gradient = _difference(moments((truth + 1) / 2), moments(predicted))
        if self.generative is None:
            return gradient, state
        extra, state = self.generative.gradient(machine, visible, state, rng)
        return gradient._replace(
            fields=gradient.fields + self.weight * extra.fields,
            couplings=gradient.couplings + self.weight * extra.couplings,
        ), state
