"""A stage is one stretch of updates. Pre-training and fine-tuning are stages in a row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from qbm.ising import Array
from qbm.ising.graph import sampling_precision
from qbm.models.machine import Machine
from qbm.samplers.base import Plan
from qbm.support.errors import DivergenceError
from qbm.support.randomness import stream
from qbm.support.state import ACCOUNT, State, nest, unnest
from qbm.training.objectives import Objective, tightest_limits
from qbm.training.optimisers import Optimiser, within

# A 0/1 weight of this size changes a probability by e^400, which no data can ask for.
_LARGEST_WEIGHT = 400.0


class Stage(Protocol):
    @property
    def n_updates(self) -> int: ...

    def start(self) -> State: ...

    def update(self, state: State, step: int) -> State:
        """The next state, as a function of this one and the step alone."""
        ...

    def diagnostics(self, state: State) -> dict[str, float]: ...


@dataclass(frozen=True)
class BoltzmannStage:
    """model -> clamp -> sampler -> moments -> gradient -> model.

    `batch(step)` gives that update's rows in [0, 1]. `name` keys the random streams.
    """

    initial: Machine
    objective: Objective
    optimiser: Optimiser
    batch: Callable[[int], Array]
    n_updates: int
    seed: int
    name: str

    def start(self) -> State:
        """Refuses what a sampler cannot do, and spends no QPU time."""
        rng, samplers = stream(self.seed, f"{self.name} prepare"), State()
        for name, (sampler, problem) in self.objective.samplers().items():
            samplers |= nest(name, sampler.prepare(problem, rng))
        return self.initial.to_state() | nest("samplers", samplers)

    def plans(self, state: State, batch_size: int) -> dict[str, Plan]:
        """What one update asks of a device, for the model phase and the data phase."""
        plans = {
            name: sampler.plan(
                unnest(f"samplers/{name}", state), batch_size if name == "data" else 1
            )
            for name, (sampler, _) in self.objective.samplers().items()
        }
        return {name: plan for name, plan in plans.items() if plan}

    def restart(self, state: State) -> State:
        """A start that keeps the optimiser's memory and the time already paid for."""
        kept = {key: state[key] for key in state if key.startswith("optimiser/") or key == ACCOUNT}
        return self.start() | kept

    def update(self, state: State, step: int) -> State:
        machine, rng = (
            Machine.from_state(state, self.initial.graph),
            stream(self.seed, self.name, step),
        )
        visible = 2 * self.batch(step).astype(sampling_precision(machine.graph)) - 1
        samplers = unnest("samplers", state)
        for name, (sampler, problem) in self.objective.samplers().items():
            samplers |= nest(name, sampler.calibrate(problem, unnest(name, samplers), rng))
        machine = within(machine, tightest_limits(self.objective, samplers))
        gradient, samplers = self.objective.gradient(machine, visible, samplers, rng)
        limits = tightest_limits(self.objective, samplers)
        machine, optimiser = self.optimiser.step(
            machine, gradient, unnest("optimiser", state), step, limits
        )
        check_finite([machine.problem.fields], step)  # each coupling reaches two fields
        couplings = machine.problem.couplings
        if 4 * max(couplings.max(initial=0), -couplings.min(initial=0)) > _LARGEST_WEIGHT:
            raise _diverged(f"a weight passed {_LARGEST_WEIGHT:g}", step)
        return machine.to_state() | nest("samplers", samplers) | nest("optimiser", optimiser)

    def diagnostics(self, state: State) -> dict[str, float]:
        samplers, found = unnest("samplers", state), dict[str, float]()
        for name, (sampler, _) in reversed(self.objective.samplers().items()):
            found |= sampler.diagnostics(unnest(name, samplers))
        if limits := tightest_limits(self.objective, samplers):
            found["at_limit"] = float(np.mean(np.abs(state["couplings"]) >= 0.98 * limits.coupling))
        return found


def check_finite(arrays: Iterable[Array], step: int) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise _diverged("a parameter is not finite", step)


def _diverged(cause: str, step: int) -> DivergenceError:
    return DivergenceError(
        f"Training diverged at update {step + 1:,}: {cause}. The state before it is kept."
        " Lower learning_rate, or check the sampler with qbm.audit."
    )
