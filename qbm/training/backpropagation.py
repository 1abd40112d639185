"""Fine-tuning a stack of RBMs as a feed-forward classifier. One update is one pass over the data."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from qbm.data.rows import Batches, Rows
from qbm.ising import Array
from qbm.models.machine import Machine
from qbm.models.network import (
    Layers,
    backward,
    forward,
    layers_of,
    recognition_layers,
    sigmoid,
    state_of,
    top_features,
)
from qbm.support.state import State, nest, unnest
from qbm.training.optimisers import adam, momentum
from qbm.training.stages import check_finite

_BATCH_SIZE = 100


@dataclass(frozen=True)
class BackpropagationStage:
    """The output layer starts as a ridge fit of the labels, with the penalty `ridge` per row.

    The `classic` recipe has sigmoid outputs, squared error and momentum at a constant rate.
    Otherwise it is softmax, cross-entropy and Adam at a rate that falls to zero.
    """

    rbms: list[Machine]
    rows: Rows
    one_hot: Array
    n_updates: int
    learning_rate: float
    weight_decay: float
    ridge: float
    classic: bool
    seed: int

    def start(self) -> State:
        layers = recognition_layers(self.rbms)
        features = np.concatenate([top_features(layers, chunk) for chunk in self.rows.chunks()])
        gram = features.T @ features + self.ridge * len(features) * np.eye(features.shape[1])
        weights = np.linalg.pinv(gram, hermitian=True) @ features.T @ self.one_hot
        return state_of([*layers, (weights, np.full((1, weights.shape[1]), -0.5))])

    def update(self, state: State, step: int) -> State:
        batches = Batches(self.rows.n_rows, _BATCH_SIZE, self.seed, "backpropagation")
        values, averages = state_of(layers_of(state)), unnest("optimiser", state)
        for count in range(step * batches.per_pass, (step + 1) * batches.per_pass):
            gradients = self.gradients(layers_of(values), batches.indices(count))
            for name, gradient in state_of(gradients).items():
                if self.classic:
                    kept = momentum(step) * averages.get(name, 0.0)
                    averages[name] = kept - self.learning_rate * gradient
                    values[name] = values[name] + averages[name]
                else:
                    rate = self.learning_rate * (1 - step / self.n_updates)
                    decay = self.weight_decay * name.startswith("weights")
                    values[name], after = adam(
                        name, values[name], gradient, rate, count, averages, decay=decay
                    )
                    averages |= after
        check_finite(values.values(), step)
        return values | nest("optimiser", averages)

    def gradients(self, layers: Layers, indices: Array) -> Layers:
        activations, targets = forward(layers, self.rows.take(indices)), self.one_hot[indices]
        if self.classic:
            outputs = sigmoid(activations[-1])
            slope = (outputs - targets) * outputs * (1 - outputs)
        else:
            slope = softmax(activations[-1], axis=1) - targets
        return backward(layers, activations, slope / len(indices))

    def diagnostics(self, state: State) -> dict[str, float]:
        return {}
