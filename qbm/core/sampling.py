"""A sampler at work on one machine as it changes."""

from dataclasses import replace

import numpy as np

from qbm.ising import Array, Problem
from qbm.ising.ensemble import Ensemble
from qbm.montecarlo import Target
from qbm.samplers import Limits, Sampler, SamplerLike, resolve
from qbm.samplers.base import check_reads
from qbm.samplers.registry import check_equilibrium, for_training
from qbm.support.errors import InputError, check_choice, check_count
from qbm.support.randomness import RandomState, as_seed, stream
from qbm.support.state import State

METHODS = ("integration", "counting")


class Sampling:
    """A sampler with what it carries from call to call: its chains, temperature and QPU budget.

    Make one for the free machine and one for each clamp, and keep them for the whole loop. On the
    free machine a sampler works as in `fit`, through a population if it has one. On clamped rows,
    which change with every batch, it gives plain reads.

    Parameters
    ----------
    sampler
        As for any model. `None` is `neal`, or `sqa` in a transverse field.
    random_state
        A whole number or a NumPy generator, for a result that repeats.
    state
        The attribute `state` of an earlier one, to go on from there. It is a dictionary of arrays.
    method : "integration" or "counting"
        How plain reads give F: by thermodynamic integration, or by the papers' count of distinct
        reads. Unless this or `n_nodes` is set, qbm's kernels give F for a population, and where
        categorical or Gaussian units are free.
    n_nodes
        The strengths of the couplings over which to integrate. By default, more as they grow.
    n_stacked
        When counting in a transverse field, the readouts that make a ring of slices.

    Examples
    --------
    >>> from qbm.core import Machine, free_energy_and_grad
    >>> machine, rows = Machine.random((4, 3)), np.ones((5, 4))
    >>> sampling = qbm.core.Sampling("sa", random_state=0)
    >>> free_energy_and_grad(machine, sampler=sampling).grad().fields.shape
    (7,)
    """

    def __init__(
        self, sampler: SamplerLike = None, random_state: RandomState = None,
        state: State | None = None, *, method: str = "integration", n_nodes: int | None = None,
        n_stacked: int = 25,
    ) -> None:  # fmt: skip
        check_choice("method", method, METHODS)
        if n_nodes is not None:
            check_count("n_nodes", n_nodes, high=1000)
        if method == "counting":
            check_count("n_stacked", n_stacked)
        self._given = None if sampler is None else resolve(sampler)
        self.rng = (
            random_state
            if isinstance(random_state, np.random.Generator)
            else stream(as_seed(random_state), "sampling")
        )
        self.method, self._n_nodes, self.n_stacked = method, n_nodes, n_stacked
        self._prepared, self.state = state is not None, state or {}
        self.is_new_device = False
        self._serves: tuple[int, int, bool] | None = None

    def take(self, target: Target, clamped: bool) -> None:
        """Get ready for this target. A device is embedded and calibrated the first time."""
        problem = target.problem
        kind = problem.n_spins, problem.graph.n_edges, clamped
        if self._serves is None:
            sampler = self._given or resolve(None, problem.gamma)
            if clamped:
                check_equilibrium(sampler)
            self.sampler: Sampler = sampler if clamped else for_training(sampler)
            self.abilities, self._clamped = self.sampler.abilities, clamped
            if not self._prepared:
                self.state = self.sampler.prepare_for(target, self.rng)
            self._serves = kind
        if kind != self._serves:
            raise InputError(
                "This Sampling has served another machine or clamp. Make one for the free machine,"
                " and one for each clamp."
            )
        if self.abilities.is_device and not self.abilities.weighted:
            self.is_new_device = self.abilities.limits(self.state) is None
            self.state = self.sampler.calibrate(target.to_ising(), self.state, self.rng)

    def afresh(self) -> "Sampling":
        """With the same settings and no state, for rows that leave other units free."""
        if self._given and self._given.abilities.cost:
            raise InputError(
                "A device would need an embedding and a calibration for each pattern of missing"
                " values. Fill them with qbm.core.with_draws, or use a sampler that costs nothing."
            )
        return Sampling(
            self._given,
            self.rng,
            method=self.method,
            n_nodes=self._n_nodes,
            n_stacked=self.n_stacked,
        )

    @property
    def limits(self) -> Limits | None:
        """What a device can hold at present; `None` before its first use, or for no device."""
        return self.abilities.limits(self.state) if self._serves else None

    @property
    def is_exact(self) -> bool:
        return bool(self._given and self._given.abilities.exact) and self.method != "counting"

    @property
    def has_method(self) -> bool:
        """Whether the user has said how plain reads are to give F."""
        return self.method == "counting" or self._n_nodes is not None

    def read(self, target: Target, near: Array | None = None) -> Ensemble:
        """One step of the sampler. `near` (1, rows, n_spins) holds states like the data."""
        if self.abilities.exact:
            return target.exact()
        reads, after = self.sampler.read_from(target, self.state, self.rng, near)
        if not (self.abilities.needs_data or self.abilities.cost):  # a device may vote reads out
            check_reads(f"The sampler {str(self.sampler)!r}", reads.counts, self.sampler.n_reads)
        if not (self._clamped and self.abilities.persistent):  # the next batch has other rows
            self.state = after
        return reads

    def n_nodes(self, problem: Problem) -> int:
        """Strong couplings overrule the fields abruptly along the path, which takes more nodes."""
        if self.method == "counting":
            return 1
        strength = replace(problem, fields=np.zeros_like(problem.fields)).typical_field()
        return self._n_nodes or min(3 + int(problem.beta * strength * 0.7), 64)
