"""Losses as weighted sums of free energies."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import log_softmax, softmax

from qbm.core import EachChoice, FreeEnergies, Gradient, Sampling, free_energy_and_grad
from qbm.evaluation.solving import enumerates
from qbm.ising import Array, Moments
from qbm.ising.ensemble import draw_spins
from qbm.ising.spectrum import likelihood_derivatives
from qbm.models.conditioning import given_any_row, unconditioned
from qbm.models.imputation import N_FILLINGS, given_class, with_draws
from qbm.models.machine import Machine
from qbm.montecarlo import Target
from qbm.samplers import Gibbs, Limits, Population, QuantumAnnealer, Sampler
from qbm.samplers.registry import for_training
from qbm.support.errors import InputError, check_choice
from qbm.support.state import State, nest, unnest

DATA_PHASES = ("auto", "exact", "sampler", "local", "mean-field")
_SWEEPS_PER_ROW = 100  # of an annealer, or their like in mean field
_READS_PER_ROW = 2
_MOST_SPINS_FOR_EXACT_IMPUTATION = 12


class Objective(Protocol):
    """`visible` (rows, n_visible) holds the batch as spins, or as their means for grey data.

    It is NaN where a cell is missing.
    """

    @property
    def weight(self) -> float:
        """Of the model's own moments in the gradient."""
        ...

    def gradient(
        self, machine: Machine, visible: Array, state: State, rng: np.random.Generator
    ) -> tuple[Gradient, State]: ...

    def samplers(self) -> dict[str, tuple[Sampler, Target]]:
        """The samplers in use, by the prefix of their state, each with a target like its own."""
        ...

    def goal(self, machine: Machine, visible: Array, rng: np.random.Generator) -> Moments | None:
        """The model's moments at which the gradient vanishes, if any. No device is called."""
        ...


def first_state(objective: Objective, rng: np.random.Generator) -> State:
    """Refuses what a sampler cannot do, and spends no QPU time."""
    state: State = {}
    for name, (sampler, target) in objective.samplers().items():
        state |= nest(name, sampler.prepare_for(target, rng))
    return state


def _for_clamped_rows(sampler: Sampler, quantum: bool) -> Sampler:
    """Each batch has other rows, which no population can follow, and whose hidden units no data."""
    sampler = sampler.alone()
    if sampler.abilities.needs_data or not sampler.abilities.equilibrium:
        sampler = QuantumAnnealer() if quantum else Gibbs(n_sweeps=1, burn_in=30)
    return sampler.with_reads(_READS_PER_ROW)


def source_of(objective: Objective) -> str:
    """What gives the model's statistics, in words."""
    if not (used := objective.samplers()):
        return "exact sums, with no sampler"
    sampler, target = used["model"]
    return sampler.source(target)


class Generative:
    """-ln P(v) = F(clamped to v) - F. With gamma > 0 this is the Golden-Thompson bound on it.

    With `binarise`, grey values are drawn afresh at every update, as their score assumes.
    Missing values are drawn from the machine, with the seen ones clamped. They stay free in the
    data phase where it is exact and cheap, and in a transverse field, where they are qubits.
    """

    weight = 1.0

    def __init__(
        self, machine: Machine, sampler: Sampler, data_phase: str = "auto", binarise: bool = False
    ) -> None:
        check_choice("data_phase", data_phase, DATA_PHASES)
        self._clamp, self._binarise = machine.visible_clamp(), binarise
        self._model, self._any_row = unconditioned(machine).target, given_any_row(machine).target
        self._sampler = for_training(sampler)
        self._abilities, quantum = self._sampler.abilities, machine.problem.gamma > 0
        self.data_phase = self._chosen_phase(data_phase, machine)
        if self.data_phase == "mean-field" and quantum:
            raise InputError("The mean-field data phase is classical. Use 'sampler' or 'exact'.")
        if self.data_phase == "exact":
            self._any_row.check_exact()
        own = Population() if data_phase == "local" else self._sampler
        self._data_sampler = _for_clamped_rows(own, quantum)
        is_small = (
            machine.is_layered and len(machine.graph.colours[0]) <= _MOST_SPINS_FOR_EXACT_IMPUTATION
        )
        self._marginalises = quantum or (
            self._abilities.exact and self.data_phase == "exact" and is_small
        )

    def _chosen_phase(self, asked: str, machine: Machine) -> str:
        is_cheap = enumerates(self._any_row, _SWEEPS_PER_ROW)
        if self._any_row.cost.exact == 0 or (is_cheap and asked in ("auto", "local")):
            return "exact"
        if asked != "auto":
            return "sampler" if asked == "local" else asked
        if self._abilities.exact:
            return "exact"
        is_frustrated = len(machine.graph.colours) > 2
        return "sampler" if is_frustrated or machine.problem.gamma > 0 else "mean-field"

    def samplers(self) -> dict[str, tuple[Sampler, Target]]:
        used = {"model": (self._sampler, self._model), "data": (self._data_sampler, self._any_row)}
        return used if self.data_phase == "sampler" else {"model": used["model"]}

    def samplings(self, state: State, rng: np.random.Generator) -> dict[str, Sampling]:
        used = self.samplers().items()
        return {name: Sampling(sampler, rng, unnest(name, state)) for name, (sampler, _) in used}

    def limits(self, state: State) -> Limits | None:
        """What the model's device can hold, once it is calibrated."""
        abilities = self._abilities
        return abilities.limits(unnest("model", state)) if abilities.is_device else None

    def clamped(
        self, machine: Machine, visible: Array, samplings: dict[str, Sampling]
    ) -> FreeEnergies:
        source = samplings.get("data", self.data_phase)
        if source == "exact" and machine.problem.gamma > 0 and np.isnan(visible).any():
            # Each missing qubit makes a diagonalisation eight times as long.
            source = (
                "exact"
                if self._abilities.exact
                else Sampling(self._data_sampler, samplings["model"].rng)
            )
        return free_energy_and_grad(machine, self._clamp, visible, sampler=source)

    def gradient(
        self, machine: Machine, visible: Array, state: State, rng: np.random.Generator
    ) -> tuple[Gradient, State]:
        samplings = self.samplings(state, rng)
        data = self.clamped(machine, self._drawn(machine, visible, rng), samplings)
        free = free_energy_and_grad(machine, sampler=samplings["model"], near=data)
        return data.grad() - free.grad(), states_of(samplings)

    def goal(self, machine: Machine, visible: Array, rng: np.random.Generator) -> Moments:
        local = Sampling(_for_clamped_rows(Population(), machine.problem.gamma > 0), rng)
        samplings = {"data" if self.data_phase == "sampler" else "model": local}
        found = self.clamped(machine, self._drawn(machine, visible, rng), samplings).grad()
        return Moments(found.fields[None], found.couplings[None])

    def _drawn(self, machine: Machine, visible: Array, rng: np.random.Generator) -> Array:
        if self._binarise:
            visible = draw_spins(visible, rng) + 0 * visible  # NaN stays NaN
        return visible if self._marginalises else with_draws(machine, visible, rng)


def states_of(samplings: dict[str, Sampling]) -> State:
    return {k: v for name, own in samplings.items() for k, v in nest(name, own.state).items()}


@dataclass(frozen=True)
class QuantumLikelihood:
    """The true -ln P(v) of a transverse-field machine, by diagonalisation."""

    learn_gamma: bool
    weight: float = 0.0

    def samplers(self) -> dict[str, tuple[Sampler, Target]]:
        return {}

    def goal(self, machine: Machine, visible: Array, rng: np.random.Generator) -> None:
        return None

    def gradient(
        self, machine: Machine, visible: Array, state: State, rng: np.random.Generator
    ) -> tuple[Gradient, State]:
        outcomes = draw_spins(visible, rng) * ~np.isnan(visible)
        moments, by_gamma = likelihood_derivatives(machine.problem, outcomes)
        seen, hidden = np.split(machine.centre, [machine.n_visible])
        data_means = np.append(np.where(np.isnan(visible), seen, visible).mean(axis=0), hidden)
        gamma = by_gamma if self.learn_gamma else 0.0
        return Gradient(moments.means[0], moments.pairs[0], data_means, gamma), state


def each_class(machine: Machine, n_classes: int) -> EachChoice:
    """For an RBM whose last visible units hold a class, one unit each."""
    n_inputs = machine.n_visible - n_classes
    return EachChoice(machine.graph, range(n_inputs), range(n_inputs, machine.n_visible))


@dataclass(frozen=True)
class Discriminative:
    """-ln P(class | input) = F(clamped to input and label) - F(clamped to the input), exactly.

    With `generative`, `weight` times its loss is added: Larochelle and Bengio's hybrid. Missing
    inputs are drawn given the class: from the machine or, if it is no model of rows, as independent
    columns.
    """

    labels: EachChoice
    generative: Generative | None = None
    weight: float = 0.0

    def samplers(self) -> dict[str, tuple[Sampler, Target]]:
        return self.generative.samplers() if self.generative else {}

    def goal(self, machine: Machine, visible: Array, rng: np.random.Generator) -> Moments | None:
        if self.generative is None:
            return None
        visible = self._drawn(machine, visible, rng)
        means, pairs = self.generative.goal(machine, visible, rng)
        own = self._own_gradient(machine, visible)
        return Moments(means + own.fields / self.weight, pairs + own.couplings / self.weight)

    def _drawn(self, machine: Machine, visible: Array, rng: np.random.Generator) -> Array:
        if self.generative or not np.isnan(visible).any():
            return with_draws(machine, visible, rng)
        n_inputs, kinds = self.labels.n_values, machine.visible_kinds
        fields = kinds.fields_for((machine.centre * machine.scales)[: machine.n_visible])
        draws = kinds.draw(np.tile(fields, (len(visible), N_FILLINGS, 1)), rng)
        filled = np.where(np.isnan(visible[:, None]), draws, visible[:, None]).astype(visible.dtype)
        inputs = filled[..., :n_inputs].reshape(-1, n_inputs)
        log_p = log_softmax(-free_energy_and_grad(machine, self.labels, inputs).value, axis=1)
        truth = filled[..., n_inputs:] > 0
        return given_class(filled, log_p[truth.reshape(log_p.shape)].reshape(-1, N_FILLINGS), rng)

    def _own_gradient(self, machine: Machine, visible: Array) -> Gradient:
        inputs, label = np.split(visible, [self.labels.n_values], axis=1)
        found, truth = free_energy_and_grad(machine, self.labels, inputs), (label + 1) / 2
        gradient = found.grad((truth - softmax(-found.value, axis=1)) / len(visible))
        hidden = np.einsum("rc,rch->h", truth, found.means) / len(visible)
        seen = (
            np.append(inputs.mean(axis=0), label.mean(axis=0)) / machine.scales[: machine.n_visible]
        )
        return gradient.centred_on(np.append(seen, hidden))

    def gradient(
        self, machine: Machine, visible: Array, state: State, rng: np.random.Generator
    ) -> tuple[Gradient, State]:
        visible = self._drawn(machine, visible, rng)
        gradient = self._own_gradient(machine, visible)
        if self.generative is None:
            return gradient, state
        extra, state = self.generative.gradient(machine, visible, state, rng)
        return gradient + self.weight * extra, state
