"""The methods that RBM, DBM, QBM and BoltzmannMachine share."""

import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import dimod
import numpy as np
import pandas as pd
from dimod.variables import deserialize_variable, serialize_variable
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from qbm.data.rows import Rows
from qbm.estimators import recipes
from qbm.estimators.base import Data, Estimator
from qbm.evaluation import inference
from qbm.evaluation.likelihood import Likelihood
from qbm.ising import Array, Estimate, Graph
from qbm.ising.bqm import on_graph, to_bqm, variables
from qbm.ising.graph import check_size
from qbm.models.machine import Machine
from qbm.samplers import Annealer
from qbm.samplers.account import Account
from qbm.samplers.stored import describe
from qbm.support.compute import serial_blas
from qbm.support.errors import InputError, check_count
from qbm.support.files import to_json
from qbm.support.randomness import RandomState, as_seed, stream
from qbm.support.state import State
from qbm.training.loop import Progress
from qbm.training.objectives import Generative, Objective
from qbm.training.stages import BoltzmannStage, Stage

MAX_SAMPLED_CELLS = 500_000_000


@dataclass(eq=False, repr=False, kw_only=True)
class GenerativeEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A model of P(row). Rows lie in [0, 1], and grey values count as probabilities."""

    _cached = None
    _energy_offset = 0.0

    def _graph(self, n_visible: int) -> Graph:
        raise NotImplementedError

    def _objective(self, machine: Machine, data: Data) -> Objective:
        return Generative(machine, self._sampler(), self._data_phase(), not data.rows.is_binary)

    def _data_phase(self) -> str:
        return "auto"

    # Training.

    def _read(self, X: Any, y: Any, reset: bool) -> Data:
        rows = Rows(self._matrix(self._in_order(X, reset), reset))
        rows.check()
        if reset:
            self._labels: list[Hashable] | None = None
            self._energy_offset = 0.0
        return Data(rows)

    def _in_order(self, X: Any, reset: bool) -> Any:
        """A DataFrame whose columns are named like the visible units is matched to them by name."""
        names = self._visible_names() if reset else (self._labels or [])[: self.n_features_in_]
        named = isinstance(X, pd.DataFrame) and len(names) == X.shape[1] and set(names) == set(X)
        return X[names] if named else X

    def _visible_names(self) -> list[Hashable]:
        return []

    def _check_model(self, data: Data) -> None:
        check_size(self._graph(data.rows.width))

    def _untrained(self, data: Data) -> Machine:
        graph, rows = self._graph(data.rows.width), data.rows
        machine = recipes.untrained(self, graph, rows.means, rows.n_rows, "weights")
        return machine.with_gamma(self._gamma())

    def _stage(self, k: int, earlier: tuple[State, ...], data: Data) -> Stage:
        return self._joint_stage(self._untrained(data), data)

    def _joint_stage(self, initial: Machine, data: Data, online: bool = False) -> BoltzmannStage:
        rows, schedule = data.rows, None if online else recipes.schedule(self)
        objective = self._objective(initial, data)
        return recipes.stage(self, initial, objective, rows.take, rows.n_rows, schedule)

    def _validation_score(self, data: Data) -> float:
        return (
            Likelihood(self.machine_, self.seed_, n_steps=1000).mean(data.rows, check=False).value
        )

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """One more pass over these rows, at a rate that falls as 1 / sqrt(updates)."""
        if self._progress.states:
            self._check_settings()
            data, initial = self._read(X, y, reset=False), self.machine_
            self._take_sampler()
        else:
            data = self._start(X, y)
            initial = self._untrained(data)
            self._stages_needed, self._progress = 1, Progress(states=(initial.to_state(),))
        stage, started = self._joint_stage(initial, data, online=True), time.process_time()
        state, step = self._progress.states[-1], self._progress.step
        # Chains and calibration belong to the sampler that made them.
        owner = np.array(to_json([describe(self.sampler), self.recipe]))
        with serial_blas():
            if state.get("owner") != owner:
                state = stage.restart(state)
            for _ in range(stage.schedule.length):
                state, step = stage.update(state, step), step + 1
        cpu_seconds = self._progress.cpu_seconds + time.process_time() - started
        self._progress = self._progress.with_state(
            state | {"owner": owner}, step=step, cpu_seconds=cpu_seconds, finished=True
        )
        return self

    # The trained model.

    @property
    def machine_(self) -> Machine:
        """The parameters in spin units."""
        return Machine.from_state(self._states()[-1])

    @property
    def _n_features_out(self) -> int:
        return self.machine_.graph.n_spins - self.machine_.n_visible

    def _likelihood(self) -> Likelihood:
        state = self._states()[-1]
        if self._cached is None or self._cached[0] is not state:
            self._cached = state, Likelihood(self.machine_, self.seed_)
        return self._cached[1]

    def _rows(self, X: Any) -> Rows:
        self._states()
        return self._read(X, None, reset=False).rows

    def log_likelihood(
        self,
        X: Any,
        method: str = "auto",
        n_steps: int | None = None,
        random_state: RandomState = None,
    ) -> Estimate:
        """The mean ln P(row) in nats, with its Monte Carlo error and how it was found.

        Parameters
        ----------
        method : "auto", "exact", "ais" or "reverse-ais"
            "auto" is exact if that takes seconds, and otherwise AIS checked by reverse AIS.
        n_steps
            The length of AIS. By default it grows until the chains agree.
        """
        rows = self._rows(X)
        seed = self.seed_ if random_state is None else as_seed(random_state)
        with serial_blas():
            if (method, n_steps, seed) == ("auto", None, self.seed_):
                return self._likelihood().mean(rows)
            return Likelihood(self.machine_, seed, method, n_steps).mean(rows)

    def score(self, X: Any, y: Any = None) -> float:
        """The value of `log_likelihood(X)`."""
        return self.log_likelihood(X).value

    def score_samples(self, X: Any) -> Array:
        """ln P(row) for each row, found as `log_likelihood` finds their mean."""
        rows = self._rows(X)
        with serial_blas():
            return self._likelihood().per_row(rows)

    def transform(self, X: Any) -> Array:
        """P(hidden unit = 1 | row), as (rows, all hidden units)."""
        rows = self._rows(X)
        with serial_blas():
            return inference.hidden_probabilities(self.machine_, rows)

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None, n_sweeps: int = 2000
    ) -> Any:
        """Independent rows of 0 and 1, or a DataFrame of values if the model was fitted on one.

        Small models are drawn exactly, and others by anneals of `n_sweeps` sweeps. Like
        scikit-learn's, a model with a `random_state` repeats its draws unless given another here.
        """
        machine = self.machine_
        check_count("n_samples", n_samples, high=MAX_SAMPLED_CELLS // machine.graph.n_spins)
        check_count("n_sweeps", n_sweeps, high=10**8)
        if random_state is None and self.random_state is not None:
            random_state = self.seed_
        rng = stream(as_seed(random_state), "sample")
        with serial_blas():
            spins = inference.draw(machine, n_samples, n_sweeps, rng)
        units = (spins[:, : machine.n_visible] > 0).astype(np.uint8)
        if self.encoding_ is None:
            return units
        # A draw may switch on no level of a category, or two. Adding Gumbel noise to the levels'
        # log odds and taking the largest draws from the same state, given that just one is on.
        scores, odds = units.astype(float), -2 * machine.problem.local_fields(spins[None])[0]
        for column, place in self.encoding_.used:
            if column.kind == "category":
                redraw = units[:, place].sum(axis=1) != 1
                noise = rng.gumbel(size=(redraw.sum(), column.width))
                scores[redraw, place] = odds[redraw, place] + noise
        return self.encoding_.decode(scores)

    def complete(self, X: Any) -> Any:
        """Fill each NaN from the rest of its row.

        An array gets P(unit = 1). A DataFrame gets the likeliest level, or the median number.
        """
        machine = self.machine_
        rows = Rows(
            self._matrix(
                X if self.encoding_ else self._in_order(X, False), False, allow_missing=True
            )
        )
        rows.check(allow_missing=True)
        with serial_blas():
            units = inference.complete(machine, rows.take(slice(None)), self.seed_)
        return units if self.encoding_ is None else self.encoding_.fill(self._table(X), units)

    # Exchange with dimod.

    def to_bqm(self, vartype: Any = "BINARY") -> dimod.BQM:
        """The classical energy, visible units first: without gamma, P is proportional to exp(-E).

        "BINARY" and "SPIN" give each state the same energy.
        """
        try:
            vartype = dimod.as_vartype(vartype)
        except TypeError as error:
            raise InputError(f"vartype must be 'BINARY' or 'SPIN', not {vartype!r}.") from error
        problem = self.machine_.problem
        all_off = problem.couplings.sum() - problem.fields.sum()
        problem = replace(problem, offset=np.array([self._energy_offset - all_off]))
        return to_bqm(problem, self._labels).change_vartype(vartype, inplace=True)

    def _adopt(self, bqm: dimod.BQM, labels: Sequence[Hashable], n_visible: int) -> Self:
        """Take the parameters of `bqm`, whose variables `labels` are the graph's spins in order."""
        self._check_settings()
        graph = self._graph(n_visible)
        check_size(graph)
        problem = on_graph(bqm, graph, labels)
        self.seed_, self.n_features_in_, self.encoding_ = (
            as_seed(self.random_state),
            n_visible,
            None,
        )
        self._first_round, self._fingerprint, self._folder = 0, "", None
        self._account = Account()
        self._take_sampler()
        self._begun_with = self._plain_params()
        self._labels = list(labels)
        self._energy_offset = float(problem.energies(-np.ones((1, 1, graph.n_spins)))[0, 0])
        reads = Annealer().draw(problem, stream(self.seed_, "centre")).spins[0]
        machine = Machine(problem, n_visible, reads.sum(axis=0) / (len(reads) + 2))
        state = machine.with_gamma(self._gamma()).to_state()
        self._progress = Progress(states=(state,), finished=True)
        return self

    def _settings(self) -> dict[str, Any]:
        labels = self._labels and [serialize_variable(label) for label in self._labels]
        return super()._settings() | {"labels": labels, "energy_offset": self._energy_offset}

    @classmethod
    def _restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> Self:
        model = super()._restored(settings, arrays, folder)
        labels = settings["labels"]
        model._labels = labels and [deserialize_variable(label) for label in labels]
        model._energy_offset = settings["energy_offset"]
        for state in model._progress.states:
            Machine.from_state(state)  # refuses arrays that do not fit together
        return model


def visible_first(bqm: dimod.BQM, visible: int | Sequence[Hashable]) -> tuple[list[Hashable], int]:
    """The variables with the visible ones first, and their number. A count takes the first ones."""
    labels = variables(bqm)
    if isinstance(visible, int | np.integer):
        check_count("visible", visible, high=len(labels))
        return labels, int(visible)
    return ordered(labels, visible), len(visible)


def ordered(units: list[Hashable], visible: Sequence[Hashable]) -> list[Hashable]:
    known, seen = set(units), set(visible)
    if stranger := [label for label in visible if label not in known]:
        raise InputError(f"The visible unit {stranger[0]!r} is not in the graph.")
    if len(seen) < len(visible) or not seen:
        raise InputError("visible must list at least one unit, and none twice.")
    return [*visible, *(label for label in units if label not in seen)]
