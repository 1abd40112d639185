"""A machine given the values of some units: the one way to a `Target`, and back to the machine."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from qbm.ising import Array, Graph, Moments, Problem
from qbm.ising.graph import as_slice
from qbm.ising.kinds import Kinds
from qbm.models.clamping import Clamp
from qbm.models.machine import Machine
from qbm.models.masking import EqualCounts, MixedClamp
from qbm.montecarlo import IsingTarget, Target
from qbm.montecarlo.ising_form import as_ising
from qbm.montecarlo.mixed_target import MixedTarget, lists_neighbours
from qbm.support.errors import InputError

_CELLS_AT_ONCE = 2**17
_WEIGHTS_AT_ONCE = 2**18
_USUALLY_AT_ONCE = 256  # rows, which are tried as one part
_ALL = slice(None)


class Conditioned(NamedTuple):
    """A `target` with a row for each of some `rows` of values.

    `spins` (machines, rows, clamp.n_values) are these `columns` of them, over each unit's scale.
    Without a `clamp`, the target's units are the machine's.
    """

    machine: Machine
    target: Target
    clamp: Clamp | None = None
    spins: Any = None
    rows: Array | slice = _ALL
    columns: Array | slice = _ALL

    @property
    def sees_all(self) -> bool:
        """Whether just the visible units are clamped, so that the target's are the hidden ones."""
        return type(self.clamp) is Clamp and self.clamp.n_values == self.machine.n_visible

    def whole(self, units: Array) -> Array:
        """The machine's spins, from the target's units (batch, n_units) or (batch, n, n_units)."""
        if self.clamp is None:
            return units
        spins = self.spins[0]
        if units.ndim == 3:
            spins = spins.astype(np.result_type(units, np.float32))[:, None]
            spins = np.broadcast_to(spins, (*units.shape[:2], spins.shape[2]))
        return self.clamp.fill(spins, units)

    def states_in(self, spins: Array) -> Array:
        """The target's classical states within the machine's `spins` (..., n_spins)."""
        return spins if self.clamp is None else spins[..., self.clamp.free]

    def _shaped(self, weights: Array) -> Array:
        assert self.clamp
        return weights.reshape(*self.spins.shape[:2], *self.clamp.per_row)

    def pullback(self, moments: Moments, weights: Array) -> tuple[Array, Array, Array | float]:
        """The derivatives of sum_r weights_r F_r by the fields, couplings and ln noise.

        `moments` are the target's, taken with the same `weights` (batch,). The first two results
        have an axis of machines.
        """
        machine, beta = self.machine, self.machine.problem.beta
        if self.clamp is None:
            return weights[:, None] * moments.means, moments.pairs, 0.0
        shaped = self._shaped(weights)
        fields, couplings = self.clamp.adjoint(machine.problem, self.spins, moments, shaped)
        if not len(machine.noise):
            return fields, couplings, 0.0
        by_noise = np.full(machine.graph.n_spins, weights.sum() * (1 - 1 / beta))
        if self.clamp.n_values:
            slopes = self.slopes(moments.means, weights)
            by_row = shaped.reshape(*slopes.shape[:2], -1).sum(axis=2, keepdims=True)
            by_held = np.nansum(by_row / beta - self.spins * slopes, axis=(0, 1))
            by_noise[self.clamp.held[: self.clamp.n_values]] += by_held
        return fields, couplings, by_noise[machine.visible_kinds.gaussian]

    def slopes(self, means: Array, weights: Array) -> Array:
        """The same sum's derivatives by `spins`. A Gaussian one also has the energy s^2 / 2."""
        assert self.clamp
        weights, machine = self._shaped(weights), self.machine
        slopes = self.clamp.slopes(machine.problem, self.spins, means, weights)
        if not len(machine.noise):
            return slopes
        real = machine.is_gaussian[self.clamp.held[: self.clamp.n_values]]
        by_row = weights.reshape(*slopes.shape[:2], -1).sum(axis=2, keepdims=True)
        return slopes + real * self.spins * by_row


class Approach(Protocol):
    """How a target would be solved."""

    @property
    def is_exact(self) -> bool: ...

    @property
    def rows_at_once(self) -> int: ...


Solver = Callable[[Conditioned], Approach]


def unconditioned(machine: Machine) -> Conditioned:
    """The free machine."""
    if machine.kinds:
        return _part(machine, _mixed_clamp(machine, np.empty(0, int)), np.empty((1, 1, 0)))
    return Conditioned(machine, IsingTarget(machine.problem, machine.centre))


def ising_form(machine: Machine, penalty: float | None) -> tuple[Problem, Array | None]:
    """The free machine as an Ising problem, and which units its spins are, unless all in order."""
    target = unconditioned(machine).target
    if not isinstance(target, MixedTarget):
        return target.problem, None
    problem, units = as_ising(target.problem, target.neighbours, target.centre, penalty)
    retained, marginalised = machine.graph.colours
    return problem, np.append(retained, marginalised[units])


def given_any_row(machine: Machine, clamp: Clamp | None = None) -> Conditioned:
    """To plan with: one row under a clamp, by default that of the visible units."""
    clamp = clamp or machine.visible_clamp()
    return next(condition(machine, np.zeros((1, clamp.n_values)), clamp))


def condition(
    machine: Machine, values: Array, clamp: Clamp | None = None, *, solver: Solver | None = None,
    measured: bool = False, whole_batch: bool = False,
) -> Iterator[Conditioned]:  # fmt: skip
    """The machine given each row of `values`, in parts whose rows can share a call.

    Parameters
    ----------
    values : (rows, clamp.n_values)
        Spins, their means, or a Gaussian unit's value; NaN leaves a unit free.
    clamp
        Which units they are: by default, the visible ones.
    solver
        How a part will be solved, which decides its size.
    measured
        In a transverse field, a value is then the outcome of a measurement, and its qubit still
        feels gamma. Otherwise it is clamped, and does not.
    whole_batch
        Whether to keep all rows in one part, if the clamp alone describes them.
    """
    clamp = clamp or machine.visible_clamp()
    spins = values if values.ndim == 3 else values[None]
    if len(machine.noise):
        spins = spins / machine.scales[clamp.held[: clamp.n_values]].astype(spins.dtype)
    rows = np.arange(spins.shape[1])
    if measured and machine.problem.gamma > 0:
        return _batches(lambda some: _measured(machine, clamp, spins[0], some), rows, solver)
    if math.isnan(np.vdot(spins, spins)) or (machine.kinds and _leaves_mixed(machine.kinds, clamp)):
        return _grouped(machine, *clamp.spelt_out(spins), solver)
    if whole_batch or solver is None:
        return iter([_part(machine, clamp, spins)])
    return _batches(
        lambda some: _part(machine, clamp, spins[:, as_slice(some)], some), rows, solver
    )


@lru_cache(maxsize=16)
def _leaves_mixed(kinds: Kinds, clamp: Clamp) -> bool:
    return not np.isin(np.append(kinds.gaussian, kinds.categorical), clamp.held).all()


def _part(
    machine: Machine, clamp: Clamp, spins: Array, rows: Array | slice = _ALL,
    columns: Array | slice = _ALL,
) -> Conditioned:  # fmt: skip
    if isinstance(clamp, MixedClamp):
        return Conditioned(machine, clamp.target(machine, spins), clamp, spins, rows, columns)
    problem = clamp.apply(machine.problem, spins)
    if len(machine.noise):
        own = machine.own_energies(clamp.held[: clamp.n_values], spins)
        problem.offset[:] += own.repeat(problem.batch // own.size)
    centre = None if isinstance(clamp, EqualCounts) else machine.centre[clamp.free]
    return Conditioned(machine, IsingTarget(problem, centre), clamp, spins, rows, columns)


def _measured(machine: Machine, clamp: Clamp, spins: Array, rows: Array) -> Conditioned:
    outcomes = clamp.fill(np.nan_to_num(spins[rows]), 0.0)
    copies = machine.problem.rows(np.zeros(len(rows), int))
    target = IsingTarget(copies, machine.centre, measured=outcomes, unmeasured=machine.problem)
    return Conditioned(machine, target, rows=rows)


def _batches(
    part: Callable[[Array], Conditioned], rows: Array, solver: Solver | None,
    first: Conditioned | None = None, most: int = 2**62,
) -> Iterator[Conditioned]:  # fmt: skip
    """`first` is the part of the first row alone, if that is at hand."""
    if solver and len(rows) > 1:
        if first is None and len(rows) <= _USUALLY_AT_ONCE:
            first = part(rows)
        first = first or part(rows[:1])
        most = min(most, solver(first).rows_at_once, _CELLS_AT_ONCE // first.machine.graph.n_spins)
        if first.spins is not None and first.spins.shape[1] == len(rows) <= most:
            return iter([first])
    step = max(most, 1)
    return (part(rows[start : start + step]) for start in range(0, len(rows), step))


def _grouped(
    machine: Machine, clamp: Clamp, spins: Array, solver: Solver | None
) -> Iterator[Conditioned]:
    """Rows with free mixed units, then with equally many missing values, then the same ones."""
    if len(spins) > 1:
        raise InputError("Give missing values, or free mixed units, one machine at a time.")
    missing, is_left = np.isnan(spins[0]), np.ones(spins.shape[1], bool)

    def parts(own: Clamp, columns: Array | slice = _ALL) -> Callable[[Array], Conditioned]:
        return lambda rows: _part(machine, own, spins[:, rows][..., columns], rows, columns)

    if machine.kinds:
        mixed = _mixed_clamp(machine, clamp.held)
        for rows in _mixed_groups(mixed, spins):
            is_left[rows] = False
            yield from _batches(parts(mixed), rows, solver)
    if solver and machine.is_layered and np.array_equal(clamp.held, np.arange(machine.n_visible)):
        by_count, counts = (
            parts(_equal_counts(machine.graph, machine.n_visible)),
            missing.sum(axis=1),
        )
        for count in np.unique(counts[is_left & (counts > 0)]):
            rows = np.flatnonzero(is_left & (counts == count))
            one = by_count(rows[:1])
            if solver(one).is_exact:  # chains need one set of couplings
                is_left[rows] = False
                most = _WEIGHTS_AT_ONCE // one.target.problem.graph.n_edges
                yield from _batches(by_count, rows, solver, one, most)
    for rows in _alike(missing, np.flatnonzero(is_left)):
        seen = np.flatnonzero(~missing[rows[0]])
        own = clamp if len(seen) == clamp.n_values else Clamp(machine.graph, clamp.held[seen])
        yield from _batches(parts(own, seen), rows, solver)


def _mixed_groups(clamp: MixedClamp, spins: Array) -> Iterator[Array]:
    """The rows in which a categorical or Gaussian unit is free."""
    retained, marginalised = clamp.sides(spins)
    kinds, free = clamp.kinds, np.isnan(marginalised)
    levels = free[:, kinds.categorical]
    if (levels != kinds.levels.spread(levels[:, kinds.levels.starts])).any():
        raise InputError("Hold all levels of a categorical unit, or none.")
    is_mixed = levels.any(axis=1) | free[:, kinds.gaussian].any(axis=1)
    if not np.isnan(retained).all():
        yield from np.flatnonzero(is_mixed)[:, None]
        return
    is_listed = is_mixed & lists_neighbours(kinds.n_bits(free), len(clamp.free))
    yield from _alike(free, np.flatnonzero(is_listed))
    yield np.flatnonzero(is_mixed & ~is_listed)


def _alike(patterns: Array, rows: Array) -> list[Array]:
    """These `rows`, in groups that have the same row of the booleans `patterns`."""
    packed = np.ascontiguousarray(np.packbits(patterns[rows], axis=1))
    keys = packed.view(f"V{packed.shape[1]}")[:, 0]
    order = np.argsort(keys, kind="stable")
    groups = np.split(rows[order], np.flatnonzero(keys[order][1:] != keys[order][:-1]) + 1)
    return groups if len(rows) else []


@lru_cache(maxsize=16)
def _equal_counts(graph: Graph, n_visible: int) -> EqualCounts:
    return EqualCounts(graph, np.arange(n_visible))


def _mixed_clamp(machine: Machine, held: Array) -> MixedClamp:
    problem = machine.problem
    if not machine.is_layered or problem.gamma:
        raise InputError(
            "Categorical and Gaussian units need a layer of their own, and no transverse field:"
            " that flips a spin, and they have no such flip."
        )
    return _cached_mixed_clamp(problem.graph, machine.kinds, problem.beta, tuple(held.tolist()))


_cached_mixed_clamp = lru_cache(maxsize=16)(MixedClamp)
