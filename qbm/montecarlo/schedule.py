"""How an anneal cools."""

import numpy as np

from qbm.ising import Array, Problem


def ramp(problem: Problem, n_sweeps: int, start: float | None = None) -> Array:
    """Fractions of the target beta: two thirds of the sweeps rise to 1, and the rest stay there.

    By default the ramp starts hot enough to overcome the problem's typical field. It is geometric
    up to a fifth of the target, for problems so strong that they freeze there, and then linear.
    """
    n_rising = 2 * n_sweeps // 3
    if start is None:
        start = 1 / max(5.0, problem.beta * problem.typical_field())
    knee = 0.2
    first = knee * (1 + np.log(start / knee)) if start < knee else start
    line = np.linspace(first, 1, n_rising, endpoint=False)
    rising = np.where(line < knee, knee * np.exp(np.minimum(line / knee, 1) - 1), line)
    return np.concatenate([rising, np.ones(n_sweeps - n_rising)])
