"""Fine-tuning a stack of RBMs as a feed-forward classifier. One update is one epoch."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy.special import log_softmax, softmax

from qbm.core.optimisers import adam, momentum
from qbm.data.rows import Batches, Rows
from qbm.ising import Array
from qbm.models.imputation import N_FILLINGS, fillings, given_class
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
from qbm.samplers.abilities import Plan
from qbm.support.randomness import stream
from qbm.support.state import State, nest, unnest
from qbm.training.stages import check_finite

_BATCH_SIZE = 100
_FETCHED_AT_ONCE = 20
_MOST_FILLED_CELLS = 2**27


@dataclass(frozen=True)
class BackpropagationStage:
    """The output layer starts as a ridge fit of the labels, with the penalty `ridge` per row.

    The `classic` recipe has sigmoid outputs, squared error and momentum at a constant rate.
    Otherwise it is softmax, cross-entropy and Adam at a rate that falls to zero.

    `initial` holds the first RBM, and any layers to go on from. A row with missing cells has some
    fillings from that RBM, and each pass takes one of them, given the row's class.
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
    initial: State = field(default_factory=dict)

    def length(self, state: State) -> int:
        return self.n_updates

    @cached_property
    def _fillings(self) -> Array:
        """(n_rows, n_fillings, width)."""
        first, rng = (
            Machine.from_state(unnest("first", self.initial)),
            stream(self.seed, "fillings"),
        )
        n = int(np.clip(_MOST_FILLED_CELLS // (self.rows.n_rows * self.rows.width), 1, N_FILLINGS))
        return np.concatenate([fillings(first, chunk, n, rng) for chunk in self.rows.chunks()])

    def _inputs(self, layers: Layers, indices: Array, key: int) -> Array:
        if not self.rows.has_missing:
            return self.rows.take(indices)
        filled = self._fillings[indices]
        sums = forward(layers, filled.reshape(-1, self.rows.width))[-1]
        odds = -np.logaddexp(0, -sums) if self.classic else sums
        log_p = log_softmax(odds, axis=1).reshape(*filled.shape[:2], -1)
        of_class = np.vecdot(log_p, self.one_hot[indices, None].astype(log_p.dtype))
        return given_class(filled, of_class, stream(self.seed, "given the class", key))

    def start(self) -> State:
        kept = nest("first", unnest("first", self.initial))
        if layers := layers_of(self.initial):
            return kept | state_of(layers)
        layers = recognition_layers(self.rbms)
        rows = Rows(self._fillings[:, 0]) if self.rows.has_missing else self.rows
        features = np.concatenate([top_features(layers, chunk) for chunk in rows.chunks()])
        counted = (
            features.T
            if self.rows.weights is None
            else features.T * (self.rows.weights / self.rows.weights.mean())
        )
        gram = counted @ features + self.ridge * len(features) * np.eye(features.shape[1])
        weights = np.linalg.pinv(gram, hermitian=True) @ counted @ self.one_hot
        return kept | state_of([*layers, (weights, np.full((1, weights.shape[1]), -0.5))])

    def update(self, state: State, step: int) -> State:
        """Parameters are views of one single-precision vector: small steps are mostly overhead."""
        named = state_of(layers_of(state))
        values = np.concatenate([array.ravel() for array in named.values()], dtype=np.float32)
        parts = np.split(values, np.cumsum([array.size for array in named.values()])[:-1])
        views = {
            name: part.reshape(named[name].shape) for name, part in zip(named, parts, strict=True)
        }
        decay = np.concatenate(
            [
                np.full(a.size, self.weight_decay * name.startswith("weights"))
                for name, a in named.items()
            ]
        )
        layers, averages = layers_of(views), unnest("optimiser", state)
        speed = averages.get("speed", np.zeros_like(values))
        for count, inputs, targets in self._batches(layers, step):
            by_weights, by_biases = zip(*self.gradients(layers, inputs, targets), strict=True)
            gradient = np.concatenate(by_weights + by_biases, axis=None)
            if self.classic:
                speed = averages["speed"] = momentum(step) * speed - self.learning_rate * gradient
                values += speed
            else:
                rate = self.learning_rate * (1 - step / self.n_updates)
                values[:], averages = adam(
                    "adam", values.astype(float), gradient + decay * values, rate, count, averages
                )
        check_finite([values], step)
        return (
            state
            | {name: view.astype(float) for name, view in views.items()}
            | nest("optimiser", averages)
        )

    def _batches(self, layers: Layers, step: int) -> Iterator[tuple[int, Array, Array]]:
        """The number, inputs and targets of each batch of this pass. Many are fetched at once."""
        batches = Batches(self.rows, _BATCH_SIZE, self.seed, "backpropagation")
        counts = range(step * batches.per_pass, (step + 1) * batches.per_pass)
        for first in range(0, len(counts), _FETCHED_AT_ONCE):
            indices = [batches.indices(count) for count in counts[first : first + _FETCHED_AT_ONCE]]
            together, bounds = np.concatenate(indices), accumulate(map(len, indices), initial=0)
            inputs, targets = (
                part.astype(np.float32)
                for part in (self._inputs(layers, together, counts[first]), self.one_hot[together])
            )
            for count, (start, stop) in zip(counts[first:], pairwise(bounds), strict=False):
                yield count, inputs[start:stop], targets[start:stop]

    def gradients(self, layers: Layers, inputs: Array, targets: Array) -> Layers:
        activations = forward(layers, inputs)
        if self.classic:
            outputs = sigmoid(activations[-1])
            slope = (outputs - targets) * outputs * (1 - outputs)
        else:
            slope = softmax(activations[-1], axis=1) - targets
        return backward(layers, activations, slope / len(inputs))

    def diagnostics(self, state: State) -> dict[str, float]:
        return {}

    def plans(self, state: State) -> dict[str, Plan]:
        return {}
