"""From an estimator's settings to a stage of training."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from qbm.core import Schedule
from qbm.core.optimisers import (
    CentredAdam,
    Momentum,
    Optimiser,
    default_learning_rate,
    default_weight_decay,
)
from qbm.data.rows import Batches, Rows
from qbm.ising import Array, Graph
from qbm.ising.kinds import Kinds
from qbm.models.machine import Machine
from qbm.samplers import Population, Sampler
from qbm.samplers.stored import describe
from qbm.support.randomness import stream
from qbm.training.convergence import MAX_ROUNDS
from qbm.training.objectives import Objective
from qbm.training.stages import BoltzmannStage
from qbm.training.trial import best_of, wants_more

if TYPE_CHECKING:
    from qbm.estimators.base import Estimator

RECIPES = ("whitened", "centred", "classic")


class Course(NamedTuple):
    """How one stage trains. Without a schedule, it is one pass of `partial_fit`."""

    sampler: Sampler
    weight_decay: float
    schedule: Schedule | None
    name: str = "train"


def usual_decay(model: "Estimator", rows: Rows) -> float:
    given = model.weight_decay
    return default_weight_decay(rows.n_counted) if given is None else given


def main_course(model: "Estimator", rows: Rows) -> Course:
    """Only a length that nobody chose, and that no device has to pay for, may grow."""
    sampler, trial, whitened = model._sampler(), model._trial, model.recipe == "whitened"
    grows = whitened and model.n_updates is None and not sampler.abilities.cost
    n_rounds = MAX_ROUNDS if grows and (not trial or wants_more(trial)) else 1
    chosen = trial and model.weight_decay is None
    decay = best_of(trial)["weight_decay"] if chosen else usual_decay(model, rows)
    return Course(sampler, decay, Schedule(model._first_round, n_rounds, whitened))


def pretraining_course(model: "Estimator", rows: Rows, n_updates: int, layer: int) -> Course:
    schedule = Schedule(n_updates, 1, model.recipe == "whitened")
    return Course(model._sampler(), usual_decay(model, rows), schedule, f"layer {layer}")


def trial_course(model: "Estimator", decay: float) -> Course:
    """Our own kernels run it, so that every sampler gets the same decay, and no QPU is called."""
    return Course(
        Population(), decay, Schedule(-(-model._first_round // 10), repeats=True), "trial"
    )


def _optimiser(model: "Estimator", graph: Graph, schedule: Schedule, decay: float) -> Optimiser:
    if model.recipe == "classic":
        return Momentum(
            model.learning_rate or 0.1, decay, model.weight_scale or 0.1, model.l1_penalty
        )
    rate = model.learning_rate or default_learning_rate(
        graph.n_edges, len(model._inputs.floors) > 0
    )
    return CentredAdam(
        rate,
        decay,
        schedule,
        model.weight_scale or 0.05,
        model.recipe == "whitened",
        model.l1_penalty,
    )


def untrained(
    model: "Estimator", graph: Graph, means: Array, n_rows: int, kinds: Kinds | None, name: str
) -> Machine:
    """For data with these column `means`. `name` keys the random stream."""
    optimiser = _optimiser(model, graph, Schedule(0), 0.0)
    if kinds:  # the optimisers take each unit for a bit, whose mean lies in [0, 1]
        means = means.clip(0, 1)
    machine = optimiser.start(graph, means, n_rows, stream(model.seed_, name))
    return machine.with_kinds(kinds, model._inputs.floors)


def stage(
    model: "Estimator", initial: Machine, objective: Objective, take: Callable[[Array], Array],
    rows: Rows, course: Course,
) -> BoltzmannStage:  # fmt: skip
    batches = Batches(rows, model.batch_size, model.seed_, f"{course.name} order")
    schedule = course.schedule or Schedule(batches.per_pass, ends=False)
    optimiser = _optimiser(model, initial.graph, schedule, course.weight_decay)
    owner = repr([describe(model.sampler), model.recipe])
    return BoltzmannStage(
        initial, objective, optimiser, take, batches, schedule, model.seed_, course.name, owner
    )
