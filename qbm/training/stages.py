"""A stage is one stretch of updates. Pre-training and fine-tuning are stages in a row."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from qbm.core import Schedule
from qbm.core.optimisers import Optimiser
from qbm.data.rows import Batches
from qbm.ising import Array
from qbm.ising.graph import sampling_precision
from qbm.kernels.arrays.elementwise import set_spins
from qbm.kernels.arrays.squares import Fixed
from qbm.models.machine import Machine
from qbm.samplers.abilities import Plan
from qbm.samplers.base import shown
from qbm.samplers.population import at_rate
from qbm.support.errors import DivergenceError
from qbm.support.randomness import stream
from qbm.support.state import State, nest, unnest
from qbm.training.convergence import followed, gap_and_noise, judged
from qbm.training.final_check import Check, final_check
from qbm.training.objectives import Objective, first_state, source_of

# A 0/1 weight of this size changes a probability by e^400, which no data can ask for.
_LARGEST_WEIGHT = 400.0
_GAUSSIAN_GAIN = 5  # about what its spread will be, once it is divided by a trained noise
_THEN = "; then "


class Stage(Protocol):
    def length(self, state: State) -> int:
        """The number of updates, as far as it is known in this state."""
        ...

    def start(self) -> State: ...

    def update(self, state: State, step: int) -> State:
        """The next state, as a function of this one and the step alone."""
        ...

    def diagnostics(self, state: State) -> dict[str, Any]: ...

    def plans(self, state: State) -> dict[str, Plan]:
        """What each phase of one update asks of a device."""
        ...


@dataclass(frozen=True)
class BoltzmannStage:
    """model -> clamp -> sampler -> moments -> gradient -> model.

    `take(indices)` gives those rows of the data in [0, 1]. `name` keys the random streams.
    `owner` stands for the settings to which the chains and calibration in a state belong.
    """

    initial: Machine
    objective: Objective
    optimiser: Optimiser
    take: Callable[[Array], Array]
    batches: Batches
    schedule: Schedule
    seed: int
    name: str
    owner: str

    def length(self, state: State) -> int:
        return int(state.get("convergence/length", self.schedule.length))

    def start(self) -> State:
        """Refuses what a sampler cannot do, and spends no QPU time."""
        rng, state = stream(self.seed, f"{self.name} prepare"), self.initial.to_state()
        state |= nest("samplers", first_state(self.objective, rng))
        state["owner"] = np.array(self.owner)

        def some_rows() -> Array:
            rows, means = self._some_rows(1024), (1 + self.initial.centre) / 2
            gains = np.where(self.initial.is_gaussian, _GAUSSIAN_GAIN, 1)[: rows.shape[1]]
            return gains * np.where(np.isnan(rows), means[: rows.shape[1]], rows)

        optimiser = self.optimiser.first_state(self.initial.graph, some_rows)
        return (
            state | nest("optimiser", optimiser) | {"source": np.array(source_of(self.objective))}
        )

    def _some_rows(self, n_rows: int, n_cells: int = 2**22) -> Array:
        """At most that many of each."""
        order = self.batches.shuffled(stream(self.seed, "some rows"))
        return self.take(order[: min(n_rows, -(-n_cells // self.initial.n_visible))])

    def plans(self, state: State) -> dict[str, Plan]:
        return {
            name: cost.plan(
                unnest(f"samplers/{name}", state),
                sampler.n_reads,
                self.batches.size if name == "data" else 1,
            )
            for name, (sampler, _) in self.objective.samplers().items()
            if (cost := sampler.abilities.cost)
        }

    def take_over(self, state: State) -> State:
        """`state` if this stage owns it; else a start that keeps its optimiser and record."""
        if str(state.get("owner")) == self.owner:
            return state
        fresh = self.start() | nest("optimiser", unnest("optimiser", state))
        sources = dict.fromkeys([*str(state.get("source", "")).split(_THEN), str(fresh["source"])])
        return fresh | {"source": np.array(_THEN.join(filter(None, sources)))}

    def update(self, state: State, step: int) -> State:
        machine = Machine.from_state(state, self.initial.graph)
        rng, rows = stream(self.seed, self.name, step), self.take(self.batches.indices(step))
        visible = _as_spins(rows, sampling_precision(machine.graph))
        samplers = unnest("samplers", state)
        samplers |= nest("model", at_rate(unnest("model", samplers), self.schedule.rate(step)))
        with Fixed(machine.problem.couplings, is_rough=True):
            gradient, samplers = self.objective.gradient(machine, visible, samplers, rng)
        machine, optimiser = self.optimiser.step(
            machine, gradient, unnest("optimiser", state), step
        )
        fields, couplings = machine.problem.fields, machine.problem.couplings
        if not math.isfinite(np.vdot(fields, fields)):  # each coupling reaches two fields
            raise _diverged("a parameter is not finite", step)
        may_be_large = 16 * np.vdot(couplings, couplings) > _LARGEST_WEIGHT**2  # a quicker test
        if may_be_large and 4 * np.abs(couplings).max() > _LARGEST_WEIGHT:
            raise _diverged(f"a weight passed {_LARGEST_WEIGHT:g}", step)
        watch = followed(unnest("convergence", state), gradient)
        watch = judged(self.schedule, watch, step, machine, self.batches.rows.n_counted)
        after = machine.to_state() | nest("samplers", samplers) | nest("optimiser", optimiser)
        if gradient.limits:
            after["at_limit"] = np.array(
                np.mean(np.abs(couplings) >= 0.98 * gradient.limits.coupling)
            )
        return state | after | nest("convergence", watch)

    def diagnostics(self, state: State) -> dict[str, Any]:
        samplers, found = unnest("samplers", state), dict[str, Any]()
        for name in reversed(self.objective.samplers()):
            found |= shown(unnest(name, samplers))
        if "at_limit" in state:
            found["at_limit"] = float(state["at_limit"])
        machine = Machine.from_state(state, self.initial.graph)
        gap, noise = gap_and_noise(
            unnest("convergence", state), machine, self.batches.rows.n_counted
        )
        return {
            "statistics": str(state["source"]),
            "moment_gap": gap,
            "moment_noise": noise,
        } | found

    def check(self, state: State) -> Check | None:
        machine, rng = Machine.from_state(state, self.initial.graph), stream(self.seed, "check")

        def some_rows(n_rows: int) -> Array:
            return _as_spins(self._some_rows(n_rows, 2**24), sampling_precision(machine.graph))

        return final_check(
            machine, self.objective, self.optimiser.weight_decay, some_rows, self.batches.rows,
            unnest("samplers/model", state), self.length(state), rng,
        )  # fmt: skip


def _as_spins(rows: Array, dtype: Any) -> Array:
    spins = np.empty(rows.shape, dtype)
    set_spins(rows.ravel(), spins.ravel())
    return spins


def check_finite(arrays: Iterable[Array], step: int) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise _diverged("a parameter is not finite", step)


def _diverged(cause: str, step: int) -> DivergenceError:
    return DivergenceError(
        f"Training diverged at update {step + 1:,}: {cause}. The state before it is kept."
        " Lower learning_rate, or check the sampler with qbm.audit."
    )
