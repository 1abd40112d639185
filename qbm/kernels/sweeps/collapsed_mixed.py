"""Collapsed Gibbs sweeps of spins whose Gaussian and discrete neighbours are marginalised."""

import numpy as np

from qbm.ising import Array
from qbm.support.compute import kernel
from qbm.support.threads import Watch, must_stop


@kernel
def collapsed_mixed_sweeps(
    spins: Array, own: Array, shifts: Array, real_fields: Array, real_free: Array, factors: Array,
    probabilities: Array, bounds: Array, free: Array, fractions: Array, rng: np.random.Generator,
    watch: Watch,
) -> Array:  # fmt: skip
    """A heat-bath sweep of p*^l at each of `fractions`, in place. The chains of a row lie together.

    Raising spin i moves the Gaussian fields by `shifts[i]`, and multiplies the weight of each level
    of the discrete columns by `factors[0, i]`; lowering it, by `factors[1, i]`. `probabilities` are
    those levels' present ones, and `bounds` part them into columns. Returns the log weights gained,
    as if ln p* had begun at 0.
    """
    gained, per_row = np.zeros(len(spins)), len(spins) // len(own)
    sums = np.ones(len(bounds) - 1)
    for chain in range(len(spins)):
        row, log_p, fields, probability = (
            chain // per_row,
            0.0,
            real_fields[chain],
            probabilities[chain],
        )
        for step in range(len(fractions)):
            if must_stop(watch):
                return gained
            gained[chain] += (fractions[step] - fractions[max(step - 1, 0)]) * log_p
            for i in range(spins.shape[1]):
                sign = -float(spins[chain, i])
                factor, rise, product = factors[int(sign < 0), i], -2 * sign * own[row, i], 1.0
                for j in range(len(fields)):
                    shift = sign * shifts[i, j]
                    rise += real_free[row, j] * shift * (fields[j] + shift / 2)
                for column in range(len(sums)):
                    if free[row, column]:
                        total = 0.0
                        for j in range(bounds[column], bounds[column + 1]):
                            total += probability[j] * factor[j]
                        sums[column], product = total, product * total
                        if not 1e-100 < product < 1e100:
                            rise, product = rise + np.log(product), 1.0
                rise += np.log(product)
                if rng.random() * (1 + np.exp(-fractions[step] * rise)) < 1:
                    spins[chain, i], log_p = -spins[chain, i], log_p + rise
                    for j in range(len(fields)):
                        fields[j] += sign * shifts[i, j]
                    for column in range(len(sums)):
                        if free[row, column]:
                            scale = 1 / sums[column]
                            for j in range(bounds[column], bounds[column + 1]):
                                probability[j] *= factor[j] * scale
    return gained
