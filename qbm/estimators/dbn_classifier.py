"""A network that starts from a stack of RBMs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from qbm.estimators.classifiers import Classifier
from qbm.estimators.layered import greedy_stage, hidden_sizes
from qbm.estimators.reading import Data
from qbm.estimators.recipes import Recipe
from qbm.ising import Array, LayeredGraph
from qbm.ising.graph import check_size
from qbm.models.machine import Machine
from qbm.models.network import forward, layers_of
from qbm.support.errors import (
    InputError,
    check_count,
    check_number,
    check_positive,
)
from qbm.support.state import State, nest, unnest
from qbm.training.backpropagation import BackpropagationStage
from qbm.training.stages import Stage
from qbm.training.trial import best_of


@dataclass(eq=False, repr=False)
class DBNClassifier(Classifier):
    """A deep belief network: stacked RBMs of `n_updates` each, then tuned by backpropagation.

    A prediction averages over draws of a row's missing cells from the first RBM.

    Parameters
    ----------
    n_hidden
        The size of each hidden layer.
    n_epochs
        Passes of backpropagation in batches of 100. By default, enough for 3,000 batches, and at
        least 30.
    backprop_rate
        By default 0.01, and 0.1 in the classic recipe, which also has sigmoid outputs and squared
        error in place of softmax and cross-entropy.
    ridge
        The penalty per row of the least-squares fit from which the output layer starts.

    References
    ----------
    Adachi and Henderson, Application of quantum annealing to training of deep neural networks,
    2015, arXiv:1510.06356.

    Examples
    --------
    >>> rows = qbm.data.bars_and_stripes(3)
    >>> labels = rows.sum(axis=1) > 4
    >>> network = qbm.DBNClassifier((4, 4), n_epochs=5, sampler="sa", n_updates=20)
    >>> network.fit(rows, labels).predict(rows).shape
    (14,)
    """

    n_hidden: tuple[int, ...] = (32, 32)
    n_epochs: int | None = None
    backprop_rate: float | None = None
    ridge: float = 1e-4

    _role = "network"

    def _n_pretrained(self) -> int:
        return len(hidden_sizes(self.n_hidden))

    def _check_warm_start(self, state: State, data: Data) -> None:
        sizes = tuple(biases.shape[1] for _, biases in layers_of(state)[:-1])
        if sizes != hidden_sizes(self.n_hidden) or (np.asarray(data.classes) < 0).any():
            raise InputError(
                f"warm_start goes on with n_hidden={sizes}, and the classes that it has."
            )

    def _check_model(self, data: Data) -> None:
        check_size(LayeredGraph((data.rows.width, *hidden_sizes(self.n_hidden))))
        check_number("ridge", self.ridge)
        if self.n_epochs is not None:
            check_count("n_epochs", self.n_epochs, low=0)
        if self.backprop_rate is not None:
            check_positive("backprop_rate", self.backprop_rate, high=10)

    def _pretraining(self, below: tuple[State, ...], data: Data, recipe: Recipe) -> Stage:
        size = hidden_sizes(self.n_hidden)[len(below)]
        return greedy_stage(recipe, size, below, data.rows, self._first_round)

    def _last_stage(
        self, earlier: tuple[State, ...], start: State | None, data: Data, recipe: Recipe
    ) -> Stage:
        classic, rbms = self.recipe == "classic", [Machine.from_state(state) for state in earlier]
        first = unnest("first", start) if start and not rbms else rbms[0].to_state()
        enough = 3000 // -(-data.rows.n_rows // 100)
        n_epochs = max(30, enough) if self.n_epochs is None else self.n_epochs
        if recipe.purpose == "trial":  # in fewer batches, a network may not leave its first plateau
            n_epochs = min(n_epochs, max(enough, -(-n_epochs // 4)))
        return BackpropagationStage(
            rbms,
            data.rows,
            self._one_hot(data.classes),
            n_epochs,
            self.backprop_rate or (0.1 if classic else 0.01),
            recipe.weight_decay,
            self.ridge,
            classic,
            self.seed_,
            start if start and not rbms else nest("first", first),
        )

    def _judge_decay(self, state: State, data: Data) -> dict[str, float]:
        """With the factor on the outputs that suits these rows: a network tends to be too sure."""
        outputs, truth = self._log_probabilities(state, data.rows), self._one_hot(data.classes)

        def score(factor: float) -> float:
            found = log_softmax(factor * outputs, axis=1)[truth]
            return float(np.average(found, weights=data.rows.weights))

        sharpness = max(np.geomspace(1, 0.01, 41).tolist(), key=score)
        return {"score": score(sharpness), "sharpness": sharpness}

    def _model_of_inputs(self, state: State) -> Machine:
        return Machine.from_state(unnest("first", state))

    def _scorer(self, state: State) -> Callable[[Array], Array]:
        layers = layers_of(state)
        sharpness = best_of(self._trial).get("sharpness", 1.0) if self._trial else 1.0

        def scores(inputs: Array) -> Array:
            sums = sharpness * forward(layers, inputs)[-1]
            return -np.logaddexp(0, -sums) if self._fitted_recipe == "classic" else sums

        return scores
