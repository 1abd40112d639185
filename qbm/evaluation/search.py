"""Looking for modes that a cooling population would never enter."""

from dataclasses import replace

import numpy as np

from qbm.ising import Array
from qbm.montecarlo import Target
from qbm.montecarlo.mixture import Mixture
from qbm.montecarlo.paths import Path

_QUENCH_SWEEPS = 6


def _classical(path: Path) -> Target:
    problem = path.problem
    return type(path.target)(replace(problem, gamma=0.0)) if problem.gamma else path.target


def quench(path: Path, n_quenches: int, rng: np.random.Generator) -> Array:
    """States (batch, n_quenches, n_spins) after a few cold sweeps from random starts.

    The starts are random in the retained spins, since the marginalised ones would outvote them and
    lead every chain into the same basin. They range from uniform spins to draws of the base.
    """
    target = _classical(path)
    starts = path.hot(n_quenches, rng, np.linspace(0, 1, n_quenches))[:, :, 0]
    retained = starts.reshape(-1, 1, starts.shape[2])[..., target.retained]
    if target.is_narrow and not target.needs_collapse(path.sweeper, True):  # its sweeps are pinned
        powers = np.linspace(0, 1, 4 * _QUENCH_SWEEPS) ** 2
        retained, _ = target.collapsed_gibbs(retained, powers, rng, None)
    return settled(path, target.completed(target.weigh(retained), rng).reshape(starts.shape), rng)


def settled(path: Path, spins: Array, rng: np.random.Generator) -> Array:
    return path.advance(path.stretched(spins), np.ones(_QUENCH_SWEEPS), rng)[0][:, :, 0]


def best_centres(path: Path, found: Array, n_chosen: int) -> tuple[Array, Array]:
    """Which of `found` (batch, n, n_spins) serve best as centres, and ln p* (batch, n) of all.

    A greedy cover: it begins with the likeliest state, and then adds the one with the largest
    p* / q, where q is its probability under the best of the components chosen so far.
    """
    target, (batch, n_found, n_spins) = _classical(path), found.shape
    flat = found.reshape(-1, n_spins)
    retained, rows = flat[:, None, target.retained], np.arange(batch)
    log_p = target.weigh(retained).log_p.reshape(batch, n_found)
    log_q = Mixture(target, target.fields_on_retained(flat, 1)).log_components(retained)
    chosen = [log_p.argmax(axis=1)]
    needs = np.full(log_p.shape, np.inf)
    for _ in range(min(n_chosen, n_found) - 1):
        needs = np.minimum(needs, log_p - log_q[rows, :, chosen[-1]])
        needs[rows, chosen[-1]] = -np.inf
        chosen.append(needs.argmax(axis=1))
    return np.stack(chosen, axis=1), log_p
