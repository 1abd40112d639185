"""A fitted machine as a model of a user's rows. A classifier's is one with label columns."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dimod
import numpy as np
import pandas as pd

from qbm.data.columns import Column
from qbm.data.rows import Rows
from qbm.estimators.base import Estimator
from qbm.estimators.exchange import labelled_bqm
from qbm.estimators.reading import Data
from qbm.evaluation.answers import DRAWS
from qbm.evaluation.inference import Questions
from qbm.evaluation.integration import FEWEST_CHAINS
from qbm.evaluation.likelihood import Likelihood
from qbm.ising import Array, Estimate, Graph
from qbm.models.machine import Machine
from qbm.models.network import sigmoid
from qbm.samplers import SamplerLike, configure, resolve
from qbm.samplers.account import Account
from qbm.samplers.registry import stated
from qbm.support.compute import working
from qbm.support.errors import InputError, check_choice, check_count, check_positive, unknown
from qbm.support.randomness import RandomState, as_seed, stream
from qbm.support.state import State, unnest

MAX_SAMPLED_CELLS = 500_000_000
_N_DRAWS_FOR_A_MEAN = 256
_CELLS_AT_ONCE = 2**23


def check_same_size(state: State, asked: Graph) -> None:
    has = Machine.from_state(state).graph
    if (has.n_spins, has.n_edges) != (asked.n_spins, asked.n_edges):
        raise InputError(
            f"warm_start goes on from {has.n_spins:,} units and {has.n_edges:,} weights, but"
            f" the settings now ask for {asked.n_spins:,} and {asked.n_edges:,}."
        )


@dataclass(eq=False)
class RowModel:
    """The machine in this `state` of an estimator's last stage.

    Its visible units are those of the user's columns, and then any `label_names`. With a `scale`
    (2, width), 0 and 1 stand for its two rows, and the units `grey` for any value between them.
    """

    owner: Estimator
    state: State
    label_names: Sequence[str] = ()
    scale: Array | None = None
    grey: Array | None = None

    def __post_init__(self) -> None:
        self.inputs, self.encoding = self.owner._inputs, self.owner._inputs.encoding
        self.chains = unnest("samplers/model", self.state)
        self.width = int(self.state["n_visible"]) - len(self.label_names)

    @cached_property
    def machine(self) -> Machine:
        return Machine.from_state(self.state)

    @property
    def questions(self) -> Questions:
        return Questions(self.machine, self.chains, self.owner.seed_)

    # Scores.

    def _kept_likelihood(self) -> Likelihood:
        """So that ln Z is found once."""
        cache = self.owner._run.cache
        if cache.get("state") is not self.state:
            likelihood = Likelihood(self.machine, self.chains, self.owner.seed_)
            cache.update(state=self.state, likelihood=likelihood)
        return cache["likelihood"]

    def log_likelihood(
        self, data: Data, method: str, n_steps: int | None, random_state: RandomState
    ) -> Estimate:
        seed = self.owner.seed_ if random_state is None else as_seed(random_state)
        with working("Scoring"):
            if (method, n_steps, seed) == ("auto", None, self.owner.seed_):
                likelihood = self._kept_likelihood()
            else:
                likelihood = Likelihood(self.machine, self.chains, seed, method, n_steps)
            return self.of_rows(likelihood.mean(data.rows), data)

    def of_rows(self, found: Estimate, data: Data) -> Estimate:
        """From the mean ln P of the units to that of the user's rows."""
        log_terms = np.broadcast_to(data.log_terms, data.rows.n_rows)
        value = found.value + np.average(log_terms, weights=data.rows.weights).item()
        if not (self.encoding and self.encoding.has_idle_states):
            return replace(found, value=value)
        method = f"{found.method}; a lower bound, since some binary codes stand for no row"
        return replace(found, value=value, method=method, bound="lower")

    def score_samples(self, data: Data) -> Array:
        with working("Scoring"):
            return self._kept_likelihood().per_row(data.rows) + data.log_terms

    def transform(self, X: Any, data: Data, method: str) -> Array:
        check_choice("method", method, ("auto", "mean-field"))
        with working("Transforming"):
            found = self.questions.hidden_probabilities(data.rows, method != "auto")
        return _typed_like(found, X if self.encoding else data.rows.matrix)

    # Draws.

    def given_row(self, given: Any, labels: Sequence[Hashable] | None = None) -> Any:
        """One row in the form of the training data, with NaN where it is free."""
        names = self.inputs.names if self.encoding or not labels else list(labels[: self.width])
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
        if self.inputs.named:
            return pd.DataFrame([cells], columns=names)
        try:
            return np.array([cells], float)
        except (TypeError, ValueError) as error:
            raise InputError(f"given must hold numbers: {error}.") from error

    def sample(
        self, row: Any, data: Data, n_samples: int, random_state: RandomState,
        n_sweeps: int | None, beta: float, sampler: SamplerLike,
    ) -> Any:  # fmt: skip
        """`data` holds the units of the given `row`."""
        check_count("n_samples", n_samples, high=MAX_SAMPLED_CELLS // self.machine.graph.n_spins)
        check_count("n_sweeps", 1 if n_sweeps is None else n_sweeps, high=10**8)
        check_positive("beta", beta)
        chosen = None if sampler is None else resolve(sampler)
        if chosen and isinstance(sampler, str) and sampler == self.owner.sampler:  # and its budget
            chosen = self.owner._charged(chosen, Account())
        effort = replace(DRAWS, n_draws=n_samples, fixed=n_sweeps)
        if chosen and chosen.abilities.sweeper:
            effort = replace(effort, fixed=n_sweeps or stated(sampler, "n_sweeps"))
            if n_chains := stated(sampler, "n_reads"):
                effort = replace(effort, n_chains=max(n_chains, FEWEST_CHAINS), most_chains=0)
        if chosen and n_sweeps and hasattr(chosen, "n_sweeps"):
            chosen = resolve(configure(chosen, n_sweeps=n_sweeps))
        known, rng = (
            data.rows.take(slice(None))[0],
            stream(self.owner._next_seed(random_state), "sample"),
        )
        with working("Sampling"):
            spins = self.questions.draw(known, effort, beta, chosen, rng)
        units = self._drawn_units(spins, rng, beta)
        if self.encoding:
            return self._as_table(units, row, rng)
        is_plain = self.scale is None and not (known % 1 > 0).any()
        return units if is_plain else np.where(np.isnan(row), units, row)

    def _unscaled(self, units: Array) -> Array:
        return (
            units if self.scale is None else self.scale[0] + units * (self.scale[1] - self.scale[0])
        )

    def _drawn_units(self, spins: Array, rng: np.random.Generator, beta: float = 1.0) -> Array:
        """The columns' units in drawn `spins` (rows, n_spins), with one level of a category on.

        A grey one gets its mean given the others, since a draw would give an end of its range.
        """
        if self.scale is None and not self.encoding:
            return (spins[:, : self.width] > 0).view(np.uint8)
        units = (spins[:, : self.width].astype(float) + 1) / 2
        if self.scale is None and self.encoding and not self.encoding.has_idle_states:
            return units
        log_odds = (
            -2 * beta * self.machine.problem.local_fields(spins[None], np.arange(self.width))[0]
        )
        if self.grey is not None:
            units[:, self.grey] = sigmoid(log_odds[:, self.grey])
        units = self._unscaled(units)
        return self.encoding.choose_levels(units, log_odds, rng) if self.encoding else units

    def _as_table(self, units: Array, row: Any, rng: np.random.Generator) -> Any:
        """A given number stays as it is, where its bin's median would stand."""
        assert self.encoding
        table, row = self.encoding.decode(units, rng), self.inputs.table(row)
        for column, _ in self.encoding.used:
            is_number = column.kind not in ("binary", "category", "levels", "constant")
            if is_number and row[column.name].notna().all():
                table[column.name] = pd.to_numeric(row[column.name]).item()
        return self.inputs.as_given(table)

    def complete(self, X: Any, data: Data, n_draws: int | None, random_state: RandomState) -> Any:
        rows, encoding = data.rows, self.encoding
        if n_draws is not None:
            most = MAX_SAMPLED_CELLS // (rows.n_rows * self.machine.graph.n_spins)
            check_count("n_draws", n_draws, high=most)
        is_fixed = n_draws is None and random_state is None
        seed = self.owner.seed_ if is_fixed else self.owner._next_seed(random_state)
        known, rng = rows.take(slice(None)), stream(seed, "levels")
        given = known if self.scale is None else Rows(rows.matrix).take(slice(None))
        incomplete = slice(None) if encoding else np.isnan(given).any(axis=1)
        with working("Completing"):
            means, draws = self.questions.complete(known[incomplete], n_draws or 0, seed)

        def filled(units: Array) -> Any:
            if encoding:
                return self._filled(X, lambda column, place: column.decode(units[:, place], rng))
            whole = given.copy() if n_draws else given
            whole[incomplete] = np.where(np.isnan(given[incomplete]), units, given[incomplete])
            return _typed_like(whole, rows.matrix)

        if n_draws:
            return [filled(self._drawn_units(spins, rng)) for spins in draws.swapaxes(0, 1)]
        units = self._unscaled(means[:, : self.width])
        if not encoding:
            return filled(units)
        nonlinear = self._nonlinear_means(known, seed)
        return self._filled(
            X, lambda c, place: c.expected(units[:, place]) if c.is_linear else nonlinear[c.name]
        )

    def _filled(self, X: Any, values: Callable[[Column, slice], Array]) -> Any:
        assert self.encoding
        return self.inputs.as_given(self.encoding.fill(self.inputs.table(X), values))

    def _nonlinear_means(self, known: Array, seed: int) -> dict[str, Array]:
        """Of the missing cells whose means do not follow from their units'.

        Each is exact given the hidden units, and averaged over draws of those.
        """
        assert self.encoding
        machine, used = self.machine, [pair for pair in self.encoding.used if not pair[0].is_linear]
        found = {column.name: np.full(len(known), np.nan) for column, _ in used}
        rows = np.flatnonzero(np.isnan(known[:, [place.start for _, place in used]]).any(axis=1))
        step = max(_CELLS_AT_ONCE // (_N_DRAWS_FOR_A_MEAN * machine.graph.n_spins), 1)
        for part in np.split(rows, range(step, len(rows), step)) if len(rows) else ():
            with working("Completing"):
                draws = self.questions.complete(known[part], _N_DRAWS_FOR_A_MEAN, seed)[1]
            spins, visible = draws.reshape(1, -1, draws.shape[2]), np.arange(machine.n_visible)
            means = machine.visible_kinds.means(machine.problem.local_fields(spins, visible)[0])
            units = (1 + means * machine.scales[visible]) / 2
            for column, place in used:
                each = column.expected(units[:, place], machine.scales[place.stop - 1])
                found[column.name][part] = each.reshape(len(part), -1).mean(axis=1)
        return found

    # dimod.

    def to_bqm(self, vartype: Any, penalty: float | None) -> dimod.BQM:
        labels = self.owner._labels or self._names()
        return labelled_bqm(self.machine, labels, self.owner._energy_offset, vartype, penalty)

    def _names(self) -> list[Hashable] | None:
        """Units that no graph or dimod model has labelled take their columns' names, if any."""
        if not (self.encoding and self.inputs.named):
            return None
        names = [name for column in self.encoding.columns for name in column.unit_names]
        names += self.label_names
        if names == [str(k) for k in range(len(names))] or len(set(names)) < len(names):
            return None
        return [*names, *range(len(names), self.machine.graph.n_spins)]


def _typed_like(values: Array, X: Any) -> Array:
    return values.astype(np.float32 if getattr(X, "dtype", 0) == np.float32 else float, copy=False)
