"""The one rule that chooses between enumerating a problem and sampling it."""

from qbm.ising import Problem
from qbm.ising.summed import Summed
from qbm.kernels.sweeps.chunks import sweep_work
from qbm.samplers.exact import exact_cost

WORTH_OF_EXACTNESS = 16.0  # an answer without error may take this many times as long
COST_OF_OTHERS = 50  # neal's sweeps, against ours
_NANOSECONDS_PER_MULTIPLY_ADD = 0.02
_NANOSECONDS_PER_FLIP = 30
_MOST_SUMMED_STATES = 2**22  # each takes memory
_COST_OF_WORLD_LINES = 64  # some thirty slices, at twice the work each


def sweep_cost(problem: Problem) -> float:
    """Roughly the nanoseconds of one chain's sweep. No clock is read, so seeds repeat anywhere."""
    if isinstance(problem, Summed):
        return problem.n_spins * (_NANOSECONDS_PER_FLIP + 2.0 * problem.kinds.n_units)
    factor = _COST_OF_WORLD_LINES if problem.gamma > 0 else 1
    return _NANOSECONDS_PER_MULTIPLY_ADD * factor * sweep_work(problem)


def enumerates(problem: Problem, n_sweeps: float) -> bool:
    """Whether to solve a row exactly, where sampling it would take `n_sweeps` over all chains."""
    if isinstance(problem, Summed) and 2**problem.n_spins > _MOST_SUMMED_STATES:
        return False
    return exact_cost(problem) <= WORTH_OF_EXACTNESS * n_sweeps * sweep_cost(problem)
