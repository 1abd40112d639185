"""From an estimator's settings to a stage of training."""

from collections.abc import Callable
from dataclasses import dataclass

from qbm.core import Schedule
from qbm.core.optimisers import CentredAdam, Momentum, Optimiser, default_learning_rate
from qbm.data.rows import Batches, Rows
from qbm.ising import Array, Graph
from qbm.ising.kinds import Kinds
from qbm.models.machine import Machine
from qbm.samplers import Sampler
from qbm.support.randomness import stream
from qbm.training.objectives import Objective
from qbm.training.stages import BoltzmannStage

RECIPES = ("whitened", "centred", "classic")


@dataclass(frozen=True)
class Recipe:
    """The settings of one stage. Without a `schedule`, it is one pass of `partial_fit`.

    `purpose` keys the random streams, and `owner` is that of a `BoltzmannStage`.
    """

    name: str
    sampler: Sampler
    schedule: Schedule | None
    weight_decay: float
    l1_penalty: float
    learning_rate: float | None
    weight_scale: float | None
    batch_size: int
    floors: Array
    seed: int
    owner: str
    purpose: str = "train"

    def _optimiser(self, graph: Graph, schedule: Schedule) -> Optimiser:
        if self.name == "classic":
            rate, scale = self.learning_rate or 0.1, self.weight_scale or 0.1
            return Momentum(rate, self.weight_decay, scale, self.l1_penalty)
        rate = self.learning_rate or default_learning_rate(graph.n_edges, len(self.floors) > 0)
        scale, whitened = self.weight_scale or 0.05, self.name == "whitened"
        return CentredAdam(rate, self.weight_decay, schedule, scale, whitened, self.l1_penalty)

    def untrained(
        self, graph: Graph, means: Array, n_rows: int, kinds: Kinds | None, key: str = "weights"
    ) -> Machine:
        """For data with these column `means`."""
        optimiser, rng = self._optimiser(graph, Schedule(0)), stream(self.seed, key)
        # The optimisers take each unit for a bit, whose mean lies in [0, 1].
        return optimiser.start(graph, means.clip(0, 1), n_rows, rng).with_kinds(kinds, self.floors)

    def stage(
        self, initial: Machine, objective: Objective, rows: Rows,
        take: Callable[[Array], Array] | None = None,
    ) -> BoltzmannStage:  # fmt: skip
        batches = Batches(rows, self.batch_size, self.seed, f"{self.purpose} order")
        schedule = self.schedule or Schedule(batches.per_pass, ends=False)
        return BoltzmannStage(
            initial, objective, self._optimiser(initial.graph, schedule), take or rows.take,
            batches, schedule, self.seed, self.purpose, self.owner,
        )  # fmt: skip
