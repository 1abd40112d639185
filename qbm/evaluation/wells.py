"""The part of Z that lies in narrow wells, by importance sampling around their floors.

Behind a first-order transition, neither cooling nor a jump carries a chain into such a well, even
when a search has found it. With q a mixture at the deep states, the wells are the states whose
p* / q is under a ceiling. Their weights are bounded, and cooling need only weigh the rest.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from qbm.ising import Array, Estimate
from qbm.montecarlo import Target
from qbm.montecarlo.mixture import Mixture

_N_DRAWS = 8192
_CEILING = 4.0  # ln p*/q, over the wells' own ln Z
_MOSTLY = 0.25  # of a population that was begun in them


@dataclass(eq=False)
class Wells:
    """Of a classical target of one row, around the states `floors` (n, n_spins)."""

    target: Target
    floors: Array
    rng: np.random.Generator
    _earlier_rest: float = -math.inf

    def __post_init__(self) -> None:
        depths = self.target.weigh(self.floors[:, None, self.target.retained]).log_p
        shares = (softmax(depths) + 1 / len(depths)) / 2
        self._mixture = Mixture(self.target, self.target.fields_on_retained(self.floors, 1), shares)
        ratios = self._log_ratios(self._mixture.draw(_N_DRAWS, self.rng)[0])
        self._ceiling = logsumexp(ratios) - math.log(_N_DRAWS) + _CEILING
        weights = np.exp(ratios - self._ceiling) * (ratios < self._ceiling) + 1e-300
        self._log_z = self._ceiling + math.log(weights.mean())
        self._variance = weights.var() / weights.mean() ** 2 / _N_DRAWS

    def _log_ratios(self, retained: Array) -> Array:
        problem, log_q = self.target.problem, self._mixture.log_q(retained)
        return self.target.weigh(retained).log_p - problem.beta * problem.offset[0] - log_q

    def _share(self, states: Array) -> float:
        return float(
            np.mean(self._log_ratios(states[0][..., self.target.retained]) < self._ceiling)
        )

    def weighed(self, cooling: Estimate, cooled: Array, cold: Array) -> Estimate | None:
        """ln Z, if the wells outweigh the rest; from one round's estimate and its two populations.

        The `cold` one tells how much of their basins lies over the ceiling. Cooling underestimates
        the rest, so its error is twice what it has gained since the last round.
        """
        rest = cooling.value + math.log(1 - self._share(cooled) + 1e-9)
        most_rest, self._earlier_rest = rest + 2 * abs(rest - self._earlier_rest) + 3, rest
        if most_rest > self._log_z or (share := self._share(cold)) < _MOSTLY:
            return None
        value = float(np.logaddexp(self._log_z - math.log(share), rest))
        variance = self._variance + (1 - share + 1 / cold.shape[1]) / share / cold.shape[1]
        stderr = math.hypot(math.sqrt(variance), math.exp(most_rest - value))
        return replace(cooling, value=value, stderr=stderr, converged=True)
