"""From an estimator's settings to a stage of training."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from qbm.core import Schedule
from qbm.core.optimisers import (
    CentredAdam,
    Momentum,
    Optimiser,
    default_learning_rate,
    default_weight_decay,
)
from qbm.data.rows import Batches
from qbm.ising import Array, Graph
from qbm.models.machine import Machine
from qbm.samplers.stored import describe
from qbm.support.randomness import stream
from qbm.training.convergence import MAX_ROUNDS
from qbm.training.objectives import Objective
from qbm.training.stages import BoltzmannStage

if TYPE_CHECKING:
    from qbm.estimators.base import Estimator

RECIPES = ("whitened", "centred", "classic")


def weight_decay(model: "Estimator", n_rows: int) -> float:
    return default_weight_decay(n_rows) if model.weight_decay is None else model.weight_decay


def _optimiser(model: "Estimator", graph: Graph, schedule: Schedule, n_rows: int) -> Optimiser:
    decay = weight_decay(model, n_rows)
    if model.recipe == "classic":
        return Momentum(model.learning_rate or 0.1, decay, model.weight_scale or 0.1)
    rate, whitened = (
        model.learning_rate or default_learning_rate(graph.n_edges),
        model.recipe == "whitened",
    )
    return CentredAdam(rate, decay, schedule, model.weight_scale or 0.05, whitened)


def untrained(model: "Estimator", graph: Graph, means: Array, n_rows: int, name: str) -> Machine:
    """For data with these column `means`. `name` keys the random stream."""
    optimiser = _optimiser(model, graph, Schedule(0), n_rows)
    return optimiser.start(graph, means, n_rows, stream(model.seed_, name))


def schedule(model: "Estimator", n_updates: int | None = None) -> Schedule:
    """Only a length that nobody chose, and that no device has to pay for, may grow."""
    whitened = model.recipe == "whitened"
    if n_updates is not None:
        return Schedule(n_updates, 1, whitened)
    free = whitened and model.n_updates is None and not model._sampler().abilities.cost
    return Schedule(model._first_round, MAX_ROUNDS if free else 1, whitened)


def stage(
    model: "Estimator", initial: Machine, objective: Objective, take: Callable[[Array], Array],
    n_rows: int, schedule: Schedule | None, name: str = "train",
) -> BoltzmannStage:  # fmt: skip
    """Without a schedule, one pass of `partial_fit`."""
    batches = Batches(n_rows, model.batch_size, model.seed_, f"{name} order")
    schedule = schedule or Schedule(batches.per_pass, ends=False)
    optimiser = _optimiser(model, initial.graph, schedule, n_rows)
    owner = repr([describe(model.sampler), model.recipe])
    return BoltzmannStage(
        initial, objective, optimiser, take, batches, schedule, model.seed_, name, owner
    )
