"""A feed-forward network of sigmoid layers with a linear last layer."""

from itertools import pairwise

import numpy as np

from qbm.ising import Array
from qbm.models.machine import Machine
from qbm.support.state import State

# Weights (..., inputs, outputs) and biases (..., 1, outputs). Leading axes are separate networks.
Layers = list[tuple[Array, Array]]


def sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * x)  # NumPy vectorises tanh; SciPy's expit is scalar


def random_layers(
    sizes: list[int], rng: np.random.Generator, leading: tuple[int, ...] = ()
) -> Layers:
    return [
        (rng.normal(0, 1 / np.sqrt(a), (*leading, a, b)), np.zeros((*leading, 1, b)))
        for a, b in pairwise(sizes)
    ]


def forward(layers: Layers, inputs: Array) -> list[Array]:
    """The inputs (..., rows, k), each hidden layer's activations, and the last layer's sums."""
    activations = [inputs]
    for k, (weights, biases) in enumerate(layers, 1):
        sums = activations[-1] @ weights + biases
        activations.append(sums if k == len(layers) else sigmoid(sums))
    return activations


def backward(layers: Layers, activations: list[Array], output_gradient: Array) -> Layers:
    """The gradient of a loss by every layer, given its gradient by the last layer's sums."""
    gradients, delta = [], output_gradient
    for k in reversed(range(len(layers))):
        below = activations[k]
        gradients.append((below.swapaxes(-1, -2) @ delta, delta.sum(axis=-2, keepdims=True)))
        if k:
            delta = delta @ layers[k][0].swapaxes(-1, -2) * below * (1 - below)
    return gradients[::-1]


def recognition_layers(rbms: list[Machine]) -> Layers:
    """P(hidden | visible) of each RBM, as a sigmoid layer."""
    layers = []
    for rbm in rbms:
        biases, weights = rbm.binary_parameters()
        layers.append((weights.reshape(rbm.n_visible, -1), biases[None, rbm.n_visible :]))
    return layers


def top_features(layers: Layers, inputs: Array) -> Array:
    return sigmoid(forward(layers, inputs)[-1]) if layers else inputs


def layers_of(state: State) -> Layers:
    n_layers = sum(key.startswith("weights") for key in state)
    return [(state[f"weights{k}"], state[f"biases{k}"]) for k in range(n_layers)]


def state_of(layers: Layers) -> State:
    weights = {f"weights{k}": layer[0] for k, layer in enumerate(layers)}
    return weights | {f"biases{k}": layer[1] for k, layer in enumerate(layers)}
