"""A discriminative loss for label units on any graph."""

from dataclasses import replace

import numpy as np

from qbm.core import Clamp, Gradient, Sampling, free_energy_and_grad
from qbm.evaluation.costs import enumerates
from qbm.ising import Array, Graph, Problem
from qbm.models.holes import with_draws
from qbm.models.machine import Machine
from qbm.samplers import Annealer, Exact, Sampler
from qbm.support.randomness import as_seed
from qbm.support.state import State, nest, unnest
from qbm.training.objectives import Generative

_PIN = 1000.0  # a field that no weights can overrule
_PAIRED = Annealer(n_reads=1, n_sweeps=30, start=0.3)


class _Pinning(Clamp):
    """Holds the inputs. The labels that follow them stay in the graph, under pinning fields."""

    def __init__(self, graph: Graph, n_inputs: int, n_visible: int) -> None:
        super().__init__(graph, range(n_inputs))
        self.n_values = n_visible

    def fill(self, values: Array, free: Array | float) -> Array:
        return super().fill(values[..., : len(self.held)], free)

    def apply(self, model: Problem, values: Array) -> Problem:
        inputs, labels = np.split(values, [len(self.held)], axis=2)
        problem = super().apply(model, inputs)
        fields = np.hstack([-_PIN * labels[0], problem.fields[:, labels.shape[2] :]])
        return replace(problem, fields=fields)


class SampledHybrid:
    """-ln P(labels | inputs) + `weight` x -ln P(inputs, labels).

    The first term is F(inputs and labels) - F(inputs). Unless they are exact, both come from our
    own annealer with the same random numbers, so that their noise cancels far from the labels.
    """

    def __init__(self, machine: Machine, sampler: Sampler, n_inputs: int, weight: float) -> None:
        self.weight, self._model = weight, Generative(machine, sampler, "local").samplers()["model"]
        self._inputs = Clamp(machine.graph, range(n_inputs))
        self._pinning = _Pinning(machine.graph, n_inputs, machine.n_visible)
        any_row = self._inputs.apply(machine.problem, np.zeros((1, 1, n_inputs)))
        self._clamped = Exact() if enumerates(any_row, _PAIRED.n_sweeps) else _PAIRED

    def samplers(self) -> dict[str, tuple[Sampler, Problem]]:
        return {"model": self._model}

    def gradient(
        self, machine: Machine, visible: Array, state: State, rng: np.random.Generator
    ) -> tuple[Gradient, State]:
        visible, seed = with_draws(machine, visible, rng), as_seed(rng)
        data, guess = (
            free_energy_and_grad(
                machine, clamp, visible[:, : clamp.n_values], sampler=Sampling(self._clamped, seed)
            )
            for clamp in (self._pinning, self._inputs)
        )
        sampling = Sampling(self._model[0], rng, unnest("model", state))
        free = free_energy_and_grad(machine, sampler=sampling, near=data)
        gradient = (1 + self.weight) * data.grad() - guess.grad() - self.weight * free.grad()
        return gradient, nest("model", sampling.state)

    def goal(self, machine: Machine, visible: Array, rng: np.random.Generator) -> None:
        """The first term moves the model's moments off the data's, by more than can be sampled."""
