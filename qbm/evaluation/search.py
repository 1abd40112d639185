"""Looking for modes that a cooling population would never enter."""

from dataclasses import replace

import numpy as np

from qbm.evaluation.path import NarrowPath, Path
from qbm.ising import Array
from qbm.samplers.jumps import Proposals
from qbm.samplers.summed_marginal import marginal_of

_QUENCH_SWEEPS = 6


def quench(path: Path, n_scouts: int, rng: np.random.Generator) -> Array:
    """States (batch, n_scouts, n_spins) after a few cold sweeps from random starts.

    The starts are random in the kept spins, since the summed ones would outvote them and lead
    every scout into the same basin. They range from uniform spins to draws of the base.
    """
    marginal = marginal_of(replace(path.problem, gamma=0.0))
    starts = path.hot(n_scouts, rng, np.linspace(0, 1, n_scouts))[:, :, 0]
    kept = starts.reshape(-1, 1, starts.shape[2])[..., marginal.kept]
    if marginal.is_narrow and not isinstance(path, NarrowPath):  # this path's sweeps are pinned
        kept, _ = marginal.swept(kept, np.linspace(0, 1, 4 * _QUENCH_SWEEPS) ** 2, rng, None)
    whole = marginal.completed(kept, marginal.weigh(kept)[1], rng).reshape(starts.shape)
    return settled(path, whole, rng)


def settled(path: Path, spins: Array, rng: np.random.Generator) -> Array:
    return path.advance(path.stretched(spins), np.ones(_QUENCH_SWEEPS), rng)[0][:, :, 0]


def lowest_and_apart(path: Path, found: Array, n_chosen: int) -> tuple[Array, Array]:
    """Which of `found` (batch, n, n_spins) serve best as centres, and ln p* (batch, n) of all.

    Each next one is the state that the jumps to those before it serve worst, where p* / q is
    largest. So the likeliest comes first, and its near copies come last.
    """
    marginal, (batch, n_found, n_spins) = marginal_of(replace(path.problem, gamma=0.0)), found.shape
    flat = found.reshape(-1, n_spins)
    kept, rows = flat[:, None, marginal.kept], np.arange(batch)
    log_p = marginal.weigh(kept)[0].reshape(batch, n_found)
    log_q = Proposals(marginal, flat, 1).log_each(kept)
    chosen = [log_p.argmax(axis=1)]
    needs = np.full(log_p.shape, np.inf)
    for _ in range(min(n_chosen, n_found) - 1):
        needs = np.minimum(needs, log_p - log_q[rows, :, chosen[-1]])
        needs[rows, chosen[-1]] = -np.inf
        chosen.append(needs.argmax(axis=1))
    return np.stack(chosen, axis=1), log_p
