"""Imputing a row's missing values from the machine, with the seen ones clamped.

A gradient at drawn values is, on average, the gradient of the seen cells' likelihood. Values are
(rows, n_visible) as for a clamp, with NaN where a cell is missing.
"""

import math
from typing import Any

import numpy as np

from qbm.ising import Array
from qbm.ising.graph import as_slice, sampling_precision
from qbm.ising.kinds import padded
from qbm.models.machine import Machine

N_FILLINGS = 16  # of a row, in training and validation
_N_MEAN_STEPS = 10
_N_SWAPS = 4
_SWEEPS_BETWEEN = 2
_MOST_DONORS = 512


def with_means(machine: Machine, values: Array) -> Array:
    """By mean field, which is quick, biased, and the same whatever other rows there are."""
    incomplete = np.isnan(values).any(axis=1)
    if not incomplete.any():
        return values
    seen, filled = _seen_spins(machine, values[incomplete], float), values.copy()
    start = np.where(np.isnan(seen), machine.centre, seen)
    means = _swept(machine, seen, start, _N_MEAN_STEPS, None)
    filled[incomplete] = _values(machine, means, values[incomplete])
    return filled


def with_draws(machine: Machine, values: Array, rng: np.random.Generator) -> Array:
    """`values`, with each NaN drawn from the machine given the rest of its row.

    Gibbs sweeps cannot change a row's mode. So now and then each row takes its free spins from a
    row of the batch, chosen by how likely that row's state makes its seen cells.

    Parameters
    ----------
    machine
        A `Machine`.
    values : (rows, n_visible)
        Spins, in a batch of rows like those that the machine models.
    rng
        A NumPy generator.

    Examples
    --------
    >>> machine, values = qbm.core.Machine.random((2, 3)), np.array([[1.0, np.nan]])
    >>> abs(qbm.core.with_draws(machine, values, np.random.default_rng(0)))
    array([[1., 1.]])
    """
    if not math.isnan(np.vdot(values, values)):
        return values
    seen = _seen_spins(machine, values, sampling_precision(machine.graph))
    free, n_visible = np.isnan(seen), machine.n_visible
    spins = np.where(free, machine.centre.astype(seen.dtype), seen)
    spins = _swept(machine, seen, spins, _SWEEPS_BETWEEN, rng)
    kinds = machine.visible_kinds
    cells = np.hstack([np.nan_to_num(seen[:, :n_visible]), ~free[:, kinds.firsts]])
    for _ in range(_N_SWAPS):
        donors = spins[rng.permutation(len(spins))[:_MOST_DONORS]]
        fields = machine.problem.local_fields(donors[None], np.arange(n_visible))[0]
        log_p = -cells @ np.hstack([fields, kinds.log_z(fields)]).T
        totals = np.exp((log_p - log_p.max(axis=1, keepdims=True)).clip(-50)).cumsum(axis=1)
        chosen = (totals > rng.random((len(totals), 1)) * totals[:, -1:]).argmax(axis=1)
        spins = _swept(machine, seen, np.where(free, donors[chosen], seen), _SWEEPS_BETWEEN, rng)
    return _values(machine, spins, values)


def fillings(machine: Machine, rows: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """(rows, n_draws, width): copies of the first visible units' `rows`, with each NaN drawn.

    Both are in the units of the data, where a bit is 0 or 1. Any further visible units are free.
    """
    (n_rows, width), step = rows.shape, max(_MOST_DONORS // n_draws, 64)
    filled = np.empty((n_rows, n_draws, width), np.float32)
    for first in range(0, n_rows, step):
        part = rows[first : first + step]
        values = np.full((len(part) * n_draws, machine.n_visible), np.nan, np.float32)
        values[:, :width] = 2 * part.repeat(n_draws, axis=0) - 1
        drawn = with_draws(machine, values, rng)[:, :width]
        filled[first : first + step] = ((drawn + 1) / 2).reshape(len(part), n_draws, width)
    return filled


def given_class(filled: Array, log_p: Array, rng: np.random.Generator) -> Array:
    """One of each row's fillings, chosen by how likely each makes its class, as `log_p` says.

    At such a filling, the gradient of ln P(class | row) is on average that given the seen cells.
    """
    return filled[np.arange(len(filled)), (log_p + rng.gumbel(size=log_p.shape)).argmax(axis=1)]


def _seen_spins(machine: Machine, values: Array, dtype: Any) -> Array:
    """(rows, n_spins), NaN where free."""
    seen = np.full((len(values), machine.graph.n_spins), np.nan, dtype)
    seen[:, : machine.n_visible] = values / machine.scales[: machine.n_visible]
    return seen


def _values(machine: Machine, spins: Array, values: Array) -> Array:
    found = (spins * machine.scales)[:, : machine.n_visible].astype(values.dtype)
    return np.where(np.isnan(values), found, values)


def _swept(
    machine: Machine, seen: Array, spins: Array, n_sweeps: int, rng: np.random.Generator | None
) -> Array:
    """Each colour in turn is drawn or, without `rng`, set to its means."""
    free = np.isnan(seen)
    for _ in range(n_sweeps):
        for colour in machine.graph.colours:
            fields, place = machine.problem.local_fields(spins[None], colour)[0], as_slice(colour)
            # Visible units of other kinds begin the colour that holds them.
            kinds = padded(machine.kinds if 0 in colour[:1] else None, len(colour))
            fields = kinds.draw(fields, rng) if rng else kinds.means(fields)
            np.copyto(fields, seen[:, place], where=~free[:, place])
            spins[:, place] = fields
    return spins
