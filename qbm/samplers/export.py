"""Our samplers, for the rest of Ocean."""

from dataclasses import replace
from typing import Any

import dimod
import numpy as np

from qbm.ising import WorldLines
from qbm.ising.bqm import from_bqm, read_spins
from qbm.samplers.base import Sampler, State, check_starts
from qbm.samplers.registry import SamplerLike, configure, for_reads, resolve, setting_names
from qbm.support.compute import working
from qbm.support.errors import InputError
from qbm.support.randomness import RandomState, as_seed, stream


def as_dimod(sampler: SamplerLike) -> dimod.Sampler:
    """A dimod sampler that draws from exp(-beta H), by the sampler of this name or object.

    A device keeps one budget over all calls, and its embedding and calibration for each graph.

    Parameters
    ----------
    sampler
        A name with optional settings, an import path, one of `qbm.samplers`, or any dimod sampler.

    Examples
    --------
    >>> import dimod
    >>> bqm = dimod.generators.ran_r(1, 6, seed=0)
    >>> len(qbm.samplers.as_dimod("sa").sample(bqm, num_reads=10, beta=0.5))
    10
    """
    return _Exported(for_reads(resolve(sampler)))


class _Exported(dimod.Sampler):
    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self._states, self._n_calls = sampler, dict[str, State](), 0
        # Ocean spells counts num_*, and `beta` here is always the target.
        self._settings = {
            "num_" + name[2:] if name.startswith("n_") else name: name
            for name in setting_names(type(sampler))
            if name not in ("beta", "gamma", "population")
        }

    @property
    def parameters(self) -> dict[str, list[str]]:
        abilities = self.sampler.abilities
        optional = ["gamma"] * abilities.transverse_field + ["initial_states"] * abilities.starts
        return {key: [] for key in ["beta", "seed", *optional, *self._settings]}

    @property
    def properties(self) -> dict[str, Any]:
        return {"name": self.sampler.name}

    def sample(
        self,
        bqm: dimod.BQM,
        *,
        beta: float = 1.0,
        gamma: float = 0.0,
        seed: RandomState = None,
        initial_states: Any = None,
        **settings: Any,
    ) -> dimod.SampleSet:
        """One row per read. `initial_states` are repeated until there is one for each read.

        From `sqa`, `record.slices` (reads, slices, variables) holds the world lines. An unknown
        keyword is ignored with a warning, as dimod asks of a sampler.
        """
        settings = self.remove_unknown_kwargs(**settings)
        given = {self._settings[key]: value for key, value in settings.items() if value is not None}
        problem, labels = from_bqm(bqm, beta, gamma)
        starts = None
        if initial_states is not None:
            values, names = dimod.as_samples(initial_states)
            if set(names) != set(labels):
                raise InputError("initial_states must have exactly the model's variables.")
            if not np.isin(values, [-1, 0, 1]).all():
                raise InputError("initial_states must hold spins of -1 and 1, or bits of 0 and 1.")
            starts = read_spins(dimod.SampleSet.from_samples((values, names), "SPIN", 0), labels)[0]
            given.setdefault("n_reads", len(starts))
        sampler, rng = replace(self.sampler, **given), stream(as_seed(seed), "reads")
        if not labels:
            return dimod.SampleSet.from_samples_bqm((np.empty((sampler.n_reads, 0)), []), bqm)
        initial, on_device = None, sampler.abilities.cost
        if starts is not None and on_device and sampler.abilities.starts:
            initial = starts[None, : sampler.n_reads]
            sampler = resolve(configure(sampler, n_starts=initial.shape[1]))
        elif starts is not None:
            initial = np.resize(starts, (1, sampler.n_reads, len(labels)))
            check_starts(sampler, problem, initial)
        if on_device and sampler.abilities.starts and starts is None:
            raise InputError("A reverse anneal needs initial_states.")
        key = (
            repr([labels, problem.graph.edges.tolist(), beta * gamma, given | {"n_reads": 0}])
            if on_device
            else ""
        )
        if on_device:  # the same seed must not fetch an earlier call's answer
            self._n_calls += 1
            rng = stream(as_seed(seed), "reads", self._n_calls)
        with working("Sampling"):
            state = self._states.get(key) or sampler.prepare(problem, rng)
            if on_device:
                state = self._states[key] = sampler.calibrate(problem, state, rng)
            samples, state = sampler.read(problem, state, rng, initial)
            self._states |= {key: state} if on_device else {}
            energies = problem.energies(samples.spins.astype(float))[0]

        def in_vartype(spins: Any) -> Any:
            return spins if bqm.vartype is dimod.SPIN else (spins > 0).view(np.int8)

        extra = {"slices": in_vartype(samples.slices[0])} if isinstance(samples, WorldLines) else {}
        return dimod.SampleSet.from_samples(
            (in_vartype(samples.spins[0]), labels),
            bqm.vartype,
            energies,
            info={"beta": beta, "gamma": gamma}
            | (sampler.account.to_settings() if hasattr(sampler, "account") else {}),
            num_occurrences=samples.counts[0].astype(int),
            sort_labels=False,
            **extra,
        )
