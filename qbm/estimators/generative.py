"""What a trained RBM, DBM, QBM or BoltzmannMachine can be asked, and its exchange with dimod."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import dimod
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from qbm.data.inputs import Inputs
from qbm.estimators.drawing import MAX_SAMPLED_CELLS
from qbm.estimators.exchange import labelled_bqm
from qbm.estimators.generative_training import GenerativeTraining
from qbm.estimators.reading import Data
from qbm.evaluation.likelihood import Likelihood
from qbm.ising import Array, Estimate, Problem
from qbm.ising.bqm import on_graph
from qbm.ising.graph import check_size
from qbm.ising.networks import restored_label, stored_label
from qbm.models.machine import Machine
from qbm.samplers import Annealer, SamplerLike
from qbm.support.compute import working
from qbm.support.errors import check_choice, check_count
from qbm.support.randomness import RandomState, as_seed, stream
from qbm.support.state import State, nest
from qbm.training.loop import Progress
from qbm.training.run import Run

# A model that was given its weights goes on from them, unless the user says otherwise.
WARM: dict[str, Any] = {"warm_start": True}


@dataclass(eq=False, repr=False, kw_only=True)
class GenerativeEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, GenerativeTraining):
    """A model of P(row)."""

    _cached = None

    @property
    def _n_features_out(self) -> int:
        return self.machine_.graph.n_spins - self.machine_.n_visible

    def _likelihood(self) -> Likelihood:
        state = self._states()[-1]
        if self._cached is None or self._cached[0] is not state:
            self._cached = state, Likelihood(self.machine_, self._chains(), self.seed_)
        return self._cached[1]

    def _data(self, X: Any) -> Data:
        self._states()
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
        data = self._data(X).weighted(sample_weight)
        seed = self.seed_ if random_state is None else as_seed(random_state)
        with working("Scoring"):
            if (method, n_steps, seed) == ("auto", None, self.seed_):
                likelihood = self._likelihood()
            else:
                likelihood = Likelihood(self.machine_, self._chains(), seed, method, n_steps)
            return self._of_rows(likelihood.mean(data.rows), data)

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
        data = self._data(X)
        with working("Scoring"):
            return self._likelihood().per_row(data.rows) + data.log_terms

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
        check_choice("method", method, ("auto", "mean-field"))
        rows = self._data(X).rows
        with working("Transforming"):
            found = self._questions().hidden_probabilities(rows, method != "auto", self.seed_)
        return _typed_like(found, X if self.encoding_ else rows.matrix)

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
            Any sampler, a device included. `neal`, `sa`, `sqa` and `gibbs` only make the sweeps, as
            many as `n_sweeps` here says. Any other gives its own reads, which are checked against
            the model.
        """
        n_visible = self.machine_.n_visible
        row = self._given_row(given, self._labels and self._labels[:n_visible])
        known = self._data(row).rows.take(slice(None))[0]
        rng = stream(self._next_seed(random_state), "sample")
        spins = self._draw(known, n_samples, rng, n_sweeps, beta, sampler)
        if self.encoding_:
            return self._as_table(self._drawn_units(spins, rng, beta), row, rng)
        units: Array = (spins[:, :n_visible] > 0).view(np.uint8)
        return np.where(np.isnan(known), units, known) if (known % 1 > 0).any() else units

    def complete(self, X: Any, n_draws: int | None = None, random_state: RandomState = None) -> Any:
        """Fill each NaN from the rest of its row.

        Bits in an array get P(unit = 1). A category gets its likeliest level, a real number its
        mean, and a count its median.

        Parameters
        ----------
        X : (rows, columns)
            In the form of the training rows.
        n_draws
            If given, the result is a list of that many copies, each filled by a random draw.
        random_state
            As in `sample`.
        """
        machine, rows = self.machine_, self._data(X).rows
        if n_draws is not None:
            most = MAX_SAMPLED_CELLS // (rows.n_rows * machine.graph.n_spins)
            check_count("n_draws", n_draws, high=most)
        fixed = n_draws is None and random_state is None
        seed, known = self.seed_ if fixed else self._next_seed(random_state), rows.take(slice(None))
        rng, inputs = stream(seed, "levels"), self._inputs
        holed = np.isnan(known).any(axis=1) if inputs.encoding is None else slice(None)
        with working("Completing"):
            chances, draws = self._questions().complete(known[holed], n_draws or 0, seed)

        def filled(spins: Array | None) -> Any:
            if inputs.encoding is None:
                units = chances if spins is None else spins[:, : rows.width] > 0
                whole = known.copy() if n_draws else known
                whole[holed] = np.where(np.isnan(known[holed]), units, known[holed])
                return _typed_like(whole, rows.matrix)
            if spins is None:
                return inputs.as_given(inputs.encoding.fill(inputs.table(X), chances))
            units = self._drawn_units(spins, rng)
            return inputs.as_given(inputs.encoding.fill(inputs.table(X), units, rng))

        return [filled(spins) for spins in draws.swapaxes(0, 1)] if n_draws else filled(None)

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
        return labelled_bqm(self.machine_, self._variables(), self._energy_offset, vartype, penalty)

    def _variables(self) -> list[Hashable] | None:
        """Units that no graph or dimod model has labelled take their columns' names, if any."""
        if self._labels or not (self.encoding_ and self._inputs.named):
            return self._labels
        names = [name for column in self.encoding_.columns for name in column.unit_names]
        if names == [str(k) for k in range(len(names))] or len(set(names)) < len(names):
            return None
        return [*names, *range(len(names), self.machine_.graph.n_spins)]

    def _adopt(self, bqm: dimod.BQM, labels: Sequence[Hashable], n_visible: int) -> Self:
        """Take the parameters of `bqm`, whose variables `labels` are the graph's spins in order."""
        self._check_settings()
        graph = self._graph(n_visible)
        check_size(graph)
        problem = on_graph(bqm, graph, labels)
        self._take(problem, n_visible, {})._labels = list(labels)
        self._energy_offset = float(problem.energies(-np.ones((1, 1, graph.n_spins)))[0, 0])
        return self

    def _take(
        self, problem: Problem, n_visible: int, chains: State, centre: Array | None = None
    ) -> Self:
        """Become the machine with this classical energy. `chains` may be a population's state."""
        self.seed_, self._first_round = as_seed(self.random_state), 0
        self._trial, self._warm = [], None
        self._inputs, self._labels = Inputs(type(self).__name__, n_visible), None
        self._take_sampler()
        if centre is None:
            reads = Annealer().draw(problem, stream(self.seed_, "centre")).spins[0]
            centre = reads.sum(axis=0) / (len(reads) + 2)
        machine = Machine(problem, n_visible, centre)
        state = machine.with_gamma(self._gamma()).to_state() | nest("samplers/model", chains)
        self._run = Run(1, Progress((state,), finished=True), begun_with=self._plain_params())
        return self

    def _settings(self) -> dict[str, Any]:
        labels = self._labels and [stored_label(label) for label in self._labels]
        return super()._settings() | {"labels": labels, "energy_offset": self._energy_offset}

    @classmethod
    def _restored(cls, settings: dict[str, Any], arrays: State, folder: Path | None) -> Self:
        model = super()._restored(settings, arrays, folder)
        labels = settings["labels"]
        model._labels = labels and [restored_label(label) for label in labels]
        model._energy_offset = settings["energy_offset"]
        for state in model._run.progress.states:
            Machine.from_state(state)  # refuses arrays that do not fit together
        return model


def _typed_like(values: Array, X: Any) -> Array:
    return values.astype(np.float32 if getattr(X, "dtype", 0) == np.float32 else float, copy=False)
