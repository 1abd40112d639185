"""What `sample` means for every estimator that has a Boltzmann machine."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from qbm.estimators.base import Estimator
from qbm.estimators.reading import Data
from qbm.evaluation.inference import Questions
from qbm.evaluation.mixed_inference import MixedQuestions
from qbm.evaluation.questions import questions_to
from qbm.ising import Array, Graph
from qbm.models.machine import Machine
from qbm.samplers import SamplerLike, resolve
from qbm.samplers.account import Account
from qbm.support.compute import working
from qbm.support.errors import InputError, check_count, check_positive, unknown
from qbm.support.randomness import RandomState, as_seed, stream
from qbm.support.state import State, unnest

MAX_SAMPLED_CELLS = 500_000_000


@dataclass(eq=False, repr=False, kw_only=True)
class MachineEstimator(Estimator):
    """An estimator whose last stage is one machine."""

    @property
    def machine_(self) -> Machine:
        """The parameters in spin units, visible units first. A classifier's classes end those."""
        return Machine.from_state(self._states()[-1])

    def _chains(self) -> State:
        return unnest("samplers/model", self._states()[-1])

    def _questions(self, beta: float = 1.0) -> Questions | MixedQuestions:
        return questions_to(self.machine_, self._chains(), self.seed_, beta)

    def _graph(self, n_visible: int) -> Graph:
        raise NotImplementedError

    def _check_warm_start(self, state: State, data: Data) -> None:
        machine = Machine.from_state(state)
        has, asked = machine.graph, self._graph(machine.n_visible)
        if (has.n_spins, has.n_edges) != (asked.n_spins, asked.n_edges):
            raise InputError(
                f"warm_start goes on from {has.n_spins:,} units and {has.n_edges:,} weights, but"
                f" the settings now ask for {asked.n_spins:,} and {asked.n_edges:,}."
            )

    def _next_seed(self, random_state: RandomState) -> int:
        """A seeded model steps through a sequence, which begins again on fitting or loading."""
        if random_state is not None or self.random_state is None:
            return as_seed(random_state)
        self._n_calls += 1
        return as_seed(stream(self.seed_, "calls", self._n_calls))

    def _draw(
        self, row: Array, n_samples: int, rng: np.random.Generator, n_sweeps: int | None,
        beta: float, sampler: SamplerLike,
    ) -> Array:  # fmt: skip
        check_count("n_samples", n_samples, high=MAX_SAMPLED_CELLS // self.machine_.graph.n_spins)
        check_count("n_sweeps", 1 if n_sweeps is None else n_sweeps, high=10**8)
        check_positive("beta", beta)
        chosen = None if sampler is None else resolve(sampler)
        if chosen and isinstance(sampler, str) and sampler == self.sampler:  # and so its budget
            chosen = self._charged(chosen, Account())
        with working("Sampling"):
            return self._questions(beta).draw(row, n_samples, n_sweeps, chosen, rng)

    def _log_odds_of_units(self, spins: Array, beta: float = 1.0) -> Array:
        """(rows, n_visible): of each unit being on, given the others in `spins` (rows, n_spins)."""
        machine = self.machine_
        fields = machine.problem.local_fields(spins[None], np.arange(machine.n_visible))
        return -2 * beta * fields[0]

    def _given_row(self, given: Any, labels: Sequence[Hashable] | None = None) -> Any:
        """One row in the form of the training data, with NaN where it is free."""
        names = self._inputs.names if self.encoding_ or not labels else list(labels)
        if isinstance(given, pd.DataFrame) and len(given) == 1:
            given = given.to_dict("records")[0]
        if isinstance(given, pd.Series):
            given = given.to_dict()
        if given is None or isinstance(given, Mapping):
            cells, places = [np.nan] * len(names), {str(name): k for k, name in enumerate(names)}
            for name, value in (given or {}).items():
                if str(name) not in places:
                    raise unknown("column", name, names)
                cells[places[str(name)]] = value
        elif len(cells := list(np.ravel(np.asarray(given, object)))) != len(names):
            raise InputError(
                f"given must be one row of {len(names):,} values, with NaN where they are free, or"
                f" a dictionary of columns, not {len(cells):,} values."
            )
        if self._inputs.named:
            return pd.DataFrame([cells], columns=names)
        try:
            return np.array([cells], float)
        except (TypeError, ValueError) as error:
            raise InputError(f"given must hold numbers: {error}.") from error

    def _drawn_units(self, spins: Array, rng: np.random.Generator, beta: float = 1.0) -> Array:
        """The visible units of drawn `spins` (rows, n_spins), with one level of a category on."""
        assert self.encoding_
        units = (spins[:, : self.machine_.n_visible] + 1) / 2
        if not self.encoding_.has_idle_states:
            return units
        return self.encoding_.choose_levels(units > 0.5, self._log_odds_of_units(spins, beta), rng)

    def _as_table(self, units: Array, row: Any, rng: np.random.Generator) -> Any:
        """A given number stays as it is, where its bin's median would stand."""
        assert self.encoding_
        table, row = self.encoding_.decode(units, rng), self._inputs.table(row)
        for column, _ in self.encoding_.used:
            if (
                column.kind not in ("binary", "category", "levels", "constant")
                and row[column.name].notna().all()
            ):
                table[column.name] = pd.to_numeric(row[column.name]).item()
        return self._inputs.as_given(table)
