"""What an RBM, DBM, QBM and BoltzmannMachine share: each is a model of P(row)."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import dimod
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from qbm.data.inputs import Inputs
from qbm.estimators.base import Estimator
from qbm.estimators.reading import Data
from qbm.estimators.recipes import Recipe
from qbm.estimators.row_model import RowModel, check_same_size
from qbm.evaluation.answers import PASSING
from qbm.evaluation.likelihood import Likelihood
from qbm.ising import Array, Estimate, Graph, Problem
from qbm.ising.bqm import on_graph
from qbm.ising.graph import check_size
from qbm.ising.kinds import BINARY
from qbm.models.machine import Machine, stack
from qbm.samplers import Annealer, Sampler, SamplerLike
from qbm.samplers.registry import for_training
from qbm.support.errors import InputError
from qbm.support.randomness import RandomState, as_seed, stream
from qbm.support.state import State, nest
from qbm.training.loop import Progress
from qbm.training.objectives import Generative, Objective
from qbm.training.run import Run
from qbm.training.stages import BoltzmannStage

# A model that was given its weights goes on from them, unless the user says otherwise.
WARM: dict[str, Any] = {"warm_start": True}
NO_FLIP = "a transverse field flips a spin, and no other kind of unit has such a flip"


@dataclass(eq=False, repr=False, kw_only=True)
class GenerativeEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A model of P(row)."""

    # What a model adds.

    def _graph(self, n_visible: int) -> Graph:
        raise NotImplementedError

    def _visible_names(self) -> list[Hashable]:
        return []

    def _why_binary(self) -> str | None:
        """The reason, if all its units must be binary."""
        return NO_FLIP if self._gamma() else None

    def _objective(self, machine: Machine, data: Data, sampler: Sampler) -> Objective:
        return Generative(machine, sampler, getattr(self, "data_phase", "auto"), data.rows.is_grey)

    def _report_method(self) -> str:
        return "auto"

    # Training.

    def _read(self, X: Any, y: Any, reset: bool, sample_weight: Any = None) -> Data:
        labels = self._visible_names() if reset else (self._labels or [])[: self.n_features_in_]
        data = self._units(X, reset, labels, sample_weight)
        if not data.rows.kinds:
            data.rows.check()
        elif reason := self._why_binary():
            assert self.encoding_
            column = next(c for c, _ in self.encoding_.used if set(c.units) - {BINARY})
            raise InputError(
                f"This {type(self).__name__} has binary units only, since {reason}. Column"
                f" {column.name!r} needs {column.rule()}. Use a classical RBM or DBM, or code the"
                " table in bits with numbers='codes'."
            )
        return data

    def _check_model(self, data: Data) -> None:
        check_size(self._graph(data.rows.width))
        if data.rows.kinds:  # before the trial
            for_training(self._sampler()).check_converts()

    def _check_warm_start(self, state: State, data: Data) -> None:
        check_same_size(state, self._graph(data.rows.width))

    def _last_stage(
        self, earlier: tuple[State, ...], start: State | None, data: Data, recipe: Recipe
    ) -> BoltzmannStage:
        rows = data.rows
        if start:
            initial = Machine.from_state(start)
        elif earlier:
            initial = stack([*map(Machine.from_state, earlier)]).with_gamma(self._gamma())
        else:
            initial = recipe.untrained(
                self._graph(rows.width), rows.means, rows.n_counted, rows.kinds
            )
            initial = initial.with_gamma(self._gamma())
        return recipe.stage(initial, self._objective(initial, data, recipe.sampler), rows)

    def _held_out_score(self, state: State, data: Data) -> Estimate:
        model, method = RowModel(self, state), self._report_method()
        likelihood = Likelihood(model.machine, model.chains, self.seed_, method, effort=PASSING)
        return model.of_rows(likelihood.mean(data.rows, warn=False), data)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One more pass over these rows, at a rate that falls as 1 / sqrt(updates).

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        return self._one_pass(X, y, sample_weight)

    # Questions.

    @property
    def _model(self) -> RowModel:
        return RowModel(self, self._states()[-1])

    @property
    def machine_(self) -> Machine:
        """The parameters in spin units, visible units first."""
        return self._model.machine

    @property
    def _n_features_out(self) -> int:
        return self.machine_.graph.n_spins - self.machine_.n_visible

    def _data(self, X: Any) -> Data:
        return self._read(X, None, reset=False)

    def log_likelihood(
        self,
        X: Any,
        method: str = "auto",
        n_steps: int | None = None,
        random_state: RandomState = None,
        sample_weight: Any = None,
    ) -> Estimate:
        """The mean ln P(row) in nats, with its Monte Carlo error and how it was found.

        For real columns, P is a density in their own units. Missing cells are summed out.

        Parameters
        ----------
        X : (rows, columns)
            In the form of the training rows.
        method : "auto", "exact", "annealing", "mean-field", "ais" or "reverse-ais"
            "auto" is exact where that is cheap, and otherwise population annealing from two starts.
            Many coupled hidden units are summed out of each row by "mean-field", a fast lower
            bound, if they form layers, and otherwise by "annealing". "ais" and "reverse-ais" are
            the papers' protocols, and are checked against population annealing.
        n_steps
            The length of the anneals. By default it grows until the starts agree.
        random_state
            By default the model's own seed, so that calls agree.
        sample_weight : (rows,)
            How much each row counts.
        """
        return self._model.log_likelihood(
            self._data(X).weighted(sample_weight), method, n_steps, random_state
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The value of `log_likelihood(X)`.

        Parameters
        ----------
        X : (rows, columns)
            In the form of the training rows.
        y
            Ignored.
        sample_weight : (rows,)
            How much each row counts.
        """
        return self.log_likelihood(X, sample_weight=sample_weight).value

    def score_samples(self, X: Any) -> Array:
        """ln P(row) for each row, found as `log_likelihood` finds their mean.

        Parameters
        ----------
        X : (rows, columns)
            In the form of the training rows.

        Returns
        -------
        (rows,)
            In nats.
        """
        return self._model.score_samples(self._data(X))

    def transform(self, X: Any, method: str = "auto") -> Array:
        """P(hidden unit = 1 | row), as (rows, all hidden units).

        Parameters
        ----------
        X : (rows, columns)
            In the form of the training rows.
        method : "auto" or "mean-field"
            "auto" is exact where that is cheap, and otherwise sampled. "mean-field" is far faster
            on large coupled hidden layers, but biased, and nothing checks it.
        """
        return self._model.transform(X, self._data(X), method)

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None, n_sweeps: int | None = None, *,
        given: Any = None, beta: float = 1.0, sampler: SamplerLike = None,
    ) -> Any:  # fmt: skip
        """Rows like the training rows: an array, or a DataFrame if the model was fitted on one.

        Small models are drawn exactly, and others by population annealing from two starts.

        Parameters
        ----------
        n_samples
            The number of rows.
        random_state
            By default, calls on a seeded model differ, in a sequence that its seed repeats.
        n_sweeps
            The length of the anneals. By default it grows until the starts agree.
        given
            What every row must have: `{"column": value}`, or a row with NaN where it is free.
        beta
            Draws follow exp(-beta E): above 1 is colder than the model, and below 1 warmer.
        sampler
            Any sampler, a device included. `neal`, `sa`, `sqa` and `gibbs` make the sweeps, and
            any `n_sweeps` and `n_reads` that they are given set the anneals' length and chains.
            Any other gives its own reads, which are checked against the model.
        """
        model = self._model
        row = model.given_row(given, self._labels)
        return model.sample(row, self._data(row), n_samples, random_state, n_sweeps, beta, sampler)

    def complete(self, X: Any, n_draws: int | None = None, random_state: RandomState = None) -> Any:
        """Fill each NaN from the rest of its row.

        Bits in an array get P(unit = 1). In a table, a category or a two-valued column gets its
        likeliest level, and any other number its mean.

        Parameters
        ----------
        X : (rows, columns)
            In the form of the training rows.
        n_draws
            If given, the result is a list of that many copies, each filled by a random draw.
        random_state
            As in `sample`.
        """
        return self._model.complete(X, self._data(X), n_draws, random_state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    # Exchange with dimod.

    def to_bqm(self, vartype: Any = "BINARY", penalty: float | None = None) -> dimod.BQM:
        """The classical energy, visible units first: without gamma, P is proportional to exp(-E).

        Gaussian units are summed out, which couples the hidden ones.

        Parameters
        ----------
        vartype : "BINARY" or "SPIN"
            Both give each state the same energy.
        penalty
            A categorical unit has a variable for each level, and the energy penalty x (levels on -
            1)^2. By default that is enough, whatever the hidden units are, to leave other states
            under a thousandth of the probability.
        """
        return self._model.to_bqm(vartype, penalty)

    def _adopt(self, bqm: dimod.BQM, labels: Sequence[Hashable], n_visible: int) -> Self:
        """Take the parameters of `bqm`, whose variables `labels` are the graph's spins in order."""
        self._check_settings()
        graph = self._graph(n_visible)
        check_size(graph)
        problem = on_graph(bqm, graph, labels)
        self._take(centred(problem, n_visible))._labels = list(labels)
        self._energy_offset = float(problem.energies(-np.ones((1, 1, graph.n_spins)))[0, 0])
        return self

    def _take(
        self, machine: Machine, chains: State | None = None, inputs: Inputs | None = None
    ) -> Self:
        """Become this machine. `chains` may be a population's state."""
        self._check_settings()
        self.seed_, self._first_round = as_seed(self.random_state), 0
        self._trial, self._warm = [], None
        self._inputs = replace(inputs or Inputs("", machine.n_visible), owner=type(self).__name__)
        self._take_sampler()
        state = machine.with_gamma(self._gamma()).to_state() | nest("samplers/model", chains or {})
        self._run = Run(1, Progress((state,), finished=True), begun_with=self._plain_params())
        return self

    @classmethod
    def _restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> Self:
        model = super()._restored(settings, arrays, folder)
        for state in model._run.progress.states:
            Machine.from_state(state)  # refuses arrays that do not fit together
        return model


def centred(problem: Problem, n_visible: int) -> Machine:
    """The machine with this classical energy, centred on the means of some anneals."""
    reads = Annealer().draw(problem, stream(0, "centre")).spins[0]
    return Machine(problem, n_visible, reads.sum(axis=0) / (len(reads) + 2))
