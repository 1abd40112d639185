"""Looking for modes that a cooling population would never enter."""

from dataclasses import replace

import numpy as np

from qbm.ising import Array
from qbm.montecarlo import Target
from qbm.montecarlo.mixture import Mixture
from qbm.montecarlo.paths import Path
from qbm.montecarlo.schedule import ramp

_QUENCH_SWEEPS = 6
_N_DEEP, _DEEP_SWEEPS = 256, (100, 400, 1600, 6400)
_FROZEN = 0.25  # of a state's energy: the most by which a hidden one is taken to lie lower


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


def _log_weights(path: Path, spins: Array) -> Array:
    """-beta E (n,) of the first row's states (n, n_spins), without the offset."""
    problem = path.problem
    return -problem.beta * (problem.energies(spins[None].astype(float))[0] - problem.offset[0])


def is_frozen(path: Path, spins: Array, log_z: float) -> bool:
    """Whether one state, a little lower than the lowest of `spins`, could outweigh all of Z."""
    log_z += path.problem.beta * path.problem.offset[0]
    return bool((1 + _FROZEN) * _log_weights(path, spins).max() > log_z)


def deep_states(path: Path, quenched: Array, seconds: float, rng: np.random.Generator) -> Array:
    """The ends (n, n_spins) of independent anneals of one row, lowest first.

    Resampling would abandon a chain that is on its way into a narrow well, so there is none. The
    anneals grow until a quarter of them end equally low, or until they would take over `seconds`.
    They stop early where two lengths beat none of the states `quenched`: that is no glass.
    """
    target, found = _classical(path), list[Array]()

    def deepest(spins: Array) -> float:
        return target.weigh(spins[:, None, target.retained]).log_p.max()

    for n_sweeps in _DEEP_SWEEPS:
        fractions = ramp(path.problem, n_sweeps)
        found.append(path.advance(path.hot(_N_DEEP, rng), fractions, rng)[0][0, :, 0])
        best = _log_weights(path, np.concatenate(found)).max()
        is_easy = np.mean(_log_weights(path, found[-1]) > best - 1) > 0.25
        is_easy |= len(found) == 2 and deepest(np.concatenate(found)) < deepest(quenched) + 1
        if is_easy or 4 * n_sweeps * path.cost(_N_DEEP) > 1e9 * seconds:
            break
    ends = np.concatenate(found)
    return ends[np.argsort(-_log_weights(path, ends), kind="stable")[:_N_DEEP]]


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
