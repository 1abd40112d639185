"""Steps that move free energies towards target values, for a batch of machines."""

from dataclasses import dataclass

import numpy as np

from qbm.ising import Array
from qbm.support.state import State

DEFAULT_RATES = {"gauss-newton": 1.0, "adagrad": 2.0, "sgd": 0.01}
_DAMPING = 0.001
_CAUTION = 3.0  # large errors damp the step, which would leave the range where G holds


@dataclass(frozen=True)
class Regression:
    """For outputs with the errors e (target less output) and the Jacobian G, the step is

    sgd           rate x G^T e
    adagrad       the same, with each parameter's divided by the root of its summed squares so far
    gauss-newton  rate x share x G^T (G G^T + damping)^-1 e: the least change that fits the batch
    """

    method: str
    rate: float

    def step(
        self, parameters: Array, places: Array, jacobian: Array, errors: Array, share: float,
        state: State,
    ) -> tuple[Array, State]:  # fmt: skip
        """The next `parameters` (batch, n), and the next state.

        `jacobian` (batch, rows, k) is by the parameters at `places` (batch, k), and `errors` are
        (batch, rows). `share` falls from 1 to 0 over a run, which averages out noisy targets.
        """
        if self.method == "gauss-newton":
            products = jacobian @ jacobian.swapaxes(1, 2)
            diagonal = np.einsum("brr->br", products)
            damping = _DAMPING * diagonal + _CAUTION * errors**2 + 1e-12
            diagonal += damping.mean(axis=1, keepdims=True)
            errors = share * np.linalg.solve(products, errors[..., None])[..., 0]
        flat = places + parameters.shape[1] * np.arange(len(parameters))[:, None]
        sums = np.bincount(flat.ravel(), (errors[:, None] @ jacobian).ravel(), parameters.size)
        slopes: Array = sums.reshape(parameters.shape)
        if self.method == "adagrad":
            state = {"squares": state.get("squares", 1.0) + slopes**2}
            slopes = slopes / np.sqrt(state["squares"])
        return parameters + self.rate * slopes, state
