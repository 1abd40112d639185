"""What keeps a column's tails from setting the scale of its Gaussian unit.

A heavy tail is part of the column, and a monotone warp draws it in. A wild cell is not, and stays
far from the others under the warp that suits them.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import entr

from qbm.data.tally import Tally
from qbm.ising import Array

_MOST_WILD = 0.02  # of a column's weight, on each side
_WILD = 2.0  # widths of the rest: for a normal column, ten standard deviations from its mean
_SENTINEL = 11.0
_FEWEST_VALUES = 10  # distinct ones, from which to tell what is usual
_HEAVY = 6.0  # kurtosis: 3 for a normal column, and 9 for an exponential one
# In nats per cell. A warp bends the linear relations between columns, so it must earn its place.
_GAIN, _GAIN_IF_HEAVY = 1.0, 0.1
_COST_OF_A_SHIFT = 0.05  # so that a near tie goes to the plain logarithm
_MOST_JUDGED = 1024  # values, by which warps are compared


class Warp(NamedTuple):
    """asinh((x - shift) / knee), which is a logarithm well away from `shift`; without a knee, x."""

    shift: float = 0.0
    knee: float = 0.0

    def __call__(self, numbers: Array) -> Array:
        return np.arcsinh((numbers - self.shift) / self.knee) if self.knee else numbers

    def log_slope(self, numbers: Array) -> Array:
        return -np.log(np.hypot(numbers - self.shift, self.knee)) if self.knee else 0 * numbers

    def mean_before(self, means: Array, spread: float = 0.0) -> Array:
        """Of the numbers whose warps are normal. Without a spread, this is the inverse."""
        if not self.knee:
            return means
        return self.shift + self.knee * np.sinh(means) * np.exp(spread**2 / 2)

    def of(self, tally: Tally) -> Tally:
        return Tally(self(tally.values), tally.counts)


def _logarithm(tally: Tally) -> list[Warp]:
    return [Warp(0.0, float(tally.values[0]) / 10)] if tally.values[0] > 0 else []


def _candidates(tally: Tally) -> list[Warp]:
    """For a long tail on the right, on the left, and on both sides."""
    low, high, middle = float(tally.values[0]), float(tally.values[-1]), tally.median
    warps = _logarithm(tally)
    for end in (low, high):
        reach = abs(middle - end) or abs(tally.mean - end)
        warps += [Warp(end, share * reach) for share in (1, 0.3, 0.1, 0.03)]
    width = tally.quantile(0.75) - tally.quantile(0.25)
    warps += [Warp(middle, share * width) for share in (2, 1, 0.5)]
    return [warp for warp in warps if warp.knee]


def _fit_of_two_modes(tally: Tally, floor: float) -> float:
    """The same measure as a warp's `fit`, for the best two normal modes of one spread."""
    shares, spread = tally.counts / tally.counts.sum(), tally.spread
    below = shares.cumsum()[:-1].clip(1e-12, 1 - 1e-12)
    sums = (shares * (tally.values - tally.mean) / spread).cumsum()[:-1]
    within = (1 - sums**2 / (below * (1 - below))).clip(floor**2)
    return float(np.max(-np.log(within) / 2 - entr(below) - entr(1 - below)) - np.log(spread))


def _best_warp(tally: Tally, warps: list[Warp], least_gain: float, floor: float = 1.0) -> Warp:
    """By the log-likelihood of a normal distribution for the warped values, if any gains enough.

    A small, far mode is no tail: a hidden unit can hold it, with a noise over `floor`.
    """
    if len(tally.values) < 3 or not warps:
        return Warp()
    if (step := len(tally.values) // _MOST_JUDGED) > 1:
        starts = np.arange(0, len(tally.values), step)
        counts = np.add.reduceat(tally.counts, starts)
        tally = Tally(np.add.reduceat(tally.values * tally.counts, starts) / counts, counts)

    def fit(warp: Warp) -> float:
        slopes = tally.average(warp.log_slope(tally.values))
        return (
            slopes - np.log(warp.of(tally).spread or np.inf) - _COST_OF_A_SHIFT * bool(warp.shift)
        )

    best, unwarped = max(warps, key=fit), max(fit(Warp()), _fit_of_two_modes(tally, floor))
    return best if fit(best) > unwarped + least_gain else Warp()


def warp_for(tally: Tally, floor: float, is_eager: bool = False) -> Warp:
    """For a unit whose least noise is `floor`. One that `is_eager` takes a warp for any gain."""
    deviations = (tally.values - tally.mean) / (tally.spread or 1)
    if tally.average(deviations**4) > _HEAVY:
        return _best_warp(tally, _candidates(tally), 0 if is_eager else _GAIN_IF_HEAVY, floor)
    return _best_warp(tally, _logarithm(tally), 0 if is_eager else _GAIN)


def without_wild(tally: Tally) -> Tally:
    share = max(_MOST_WILD, 1.5 / tally.counts.sum())
    low, high = tally.quantile(min(share, 0.5)), tally.quantile(max(1 - share, 0.5) - 1e-12)
    inner = tally.only((tally.values >= low) & (tally.values <= high))
    is_far = _are_far(tally.values, low, high)
    if len(inner.values) < _FEWEST_VALUES or not is_far.any():
        return tally
    warp = _best_warp(inner, _candidates(inner), _GAIN_IF_HEAVY)
    is_wild = _are_far(warp(tally.values), *warp(np.array([low, high])))
    # A logarithm makes much of a small step to the wrong side of its knee.
    return tally.only(~(is_wild & is_far))


def without_sentinel(tally: Tally) -> Tally:
    """Less an end value, other than 0, that lies ten times the others' range from them."""
    for end in (0, len(tally.values) - 1) if len(tally.values) > 2 else ():
        rest = tally.only(np.arange(len(tally.values)) != end)
        is_minority = tally.counts[end] < rest.counts.sum()
        if (
            tally.values[end]
            and is_minority
            and np.ptp(tally.values) > _SENTINEL * np.ptp(rest.values)
        ):
            return rest
    return tally


def _are_far(values: Array, low: float, high: float) -> Array:
    return np.abs(values - values.clip(low, high)) > _WILD * (high - low)
