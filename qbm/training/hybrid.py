"""A discriminative loss for label units on any graph."""

from dataclasses import replace

import numpy as np

from qbm.core import Clamp, Gradient, Sampling
from qbm.core.reads import Reads
from qbm.evaluation.solving import Exact, Posterior, enumerates
from qbm.ising import Array
from qbm.ising.ensemble import draw_spins
from qbm.models.conditioning import Conditioned, condition, given_any_row, unconditioned
from qbm.models.imputation import with_draws
from qbm.models.machine import Machine
from qbm.montecarlo import IsingTarget, Target
from qbm.samplers import Annealer, Sampler
from qbm.samplers.registry import for_training
from qbm.support.randomness import as_seed
from qbm.support.state import State, nest, unnest

_PIN = 1000.0  # a field that no weights can overrule
_PAIRED = Annealer(n_reads=1, n_sweeps=30, start=0.3)


class SampledHybrid:
    """-ln P(labels | inputs) + `weight` x -ln P(inputs, labels).

    The first term is F(inputs and labels) - F(inputs). Unless they are exact, both come from our
    own annealer with the same random numbers, so that their noise cancels far from the labels. The
    labels are therefore pinned by their fields, and stay in the graph.
    """

    def __init__(self, machine: Machine, sampler: Sampler, n_inputs: int, weight: float) -> None:
        self.weight, self._model = weight, (for_training(sampler), unconditioned(machine).target)
        self._inputs = Clamp(machine.graph, range(n_inputs))
        self._is_exact = enumerates(given_any_row(machine, self._inputs).target, _PAIRED.n_sweeps)

    def samplers(self) -> dict[str, tuple[Sampler, Target]]:
        return {"model": self._model}

    def gradient(
        self, machine: Machine, visible: Array, state: State, rng: np.random.Generator
    ) -> tuple[Gradient, State]:
        inputs, labels = np.split(
            with_draws(machine, visible, rng), [self._inputs.n_values], axis=1
        )
        (given,) = condition(machine, inputs, self._inputs)
        problem, seed = given.target.problem, as_seed(rng)
        fields = np.hstack([-_PIN * labels, problem.fields[:, labels.shape[1] :]])
        labelled = given._replace(target=IsingTarget(replace(problem, fields=fields)))

        def solved(part: Conditioned) -> Posterior:
            return (
                Exact(part.target) if self._is_exact else Reads(part, Sampling(_PAIRED, seed), True)
            )

        data = solved(labelled)
        sampling, free = (
            Sampling(self._model[0], rng, unnest("model", state)),
            unconditioned(machine),
        )
        model = Reads(free, sampling, False, lambda rng: given.whole(draw_spins(data.means, rng)))
        of_data = mean_gradient(labelled, data)
        gradient = (1 + self.weight) * of_data - mean_gradient(given, solved(given))
        gradient -= self.weight * mean_gradient(free, model)
        return gradient.centred_on(of_data.fields), nest("model", sampling.state)

    def goal(self, machine: Machine, visible: Array, rng: np.random.Generator) -> None:
        """The first term moves the model's moments off the data's, by more than can be sampled."""


def mean_gradient(part: Conditioned, posterior: Posterior) -> Gradient:
    weights = np.full(part.target.problem.batch, 1 / part.target.problem.batch)
    fields, couplings, _ = part.pullback(posterior.moments(weights), weights)
    return Gradient(fields[0], couplings[0], limits=posterior.limits)
