"""Our samplers, for the rest of Ocean."""

from dataclasses import replace
from typing import Any

import dimod
import numpy as np

from qbm.evaluation.answers import DRAWS, warn_of_gap
from qbm.evaluation.solving import solve
from qbm.ising import Array, Problem, Samples, WorldLines
from qbm.ising.bqm import from_bqm, given_spins
from qbm.montecarlo import IsingTarget
from qbm.samplers.base import Sampler, State, check_starts
from qbm.samplers.registry import SamplerLike, configure, resolve, setting_names
from qbm.support.compute import working
from qbm.support.errors import InputError
from qbm.support.randomness import RandomState, as_seed, stream


def as_dimod(sampler: SamplerLike) -> dimod.Sampler:
    """The sampler of this name or object, as a dimod sampler.

    An annealer's reads are plain anneals that end at beta. Where modes freeze on the way, they do
    not follow exp(-beta H). With `population=true` they are draws from that distribution, by
    population annealing, with a warning if its two starts disagree.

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
    return _Exported(resolve(sampler))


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
            starts = given_spins("initial_states", initial_states, labels)
            given.setdefault("n_reads", len(starts))
        sampler, rng = replace(self.sampler, **given), stream(as_seed(seed), "reads")
        if not labels:
            return dimod.SampleSet.from_samples_bqm((np.empty((sampler.n_reads, 0)), []), bqm)
        if sampler.abilities.cost:  # the same seed must not fetch an earlier call's answer
            self._n_calls += 1
            rng = stream(as_seed(seed), "reads", self._n_calls)
        with working("Sampling"):
            if sampler.population or sampler.abilities.weighted:
                samples = _checked_draws(sampler, problem, starts, rng)
            else:
                key = [labels, beta * gamma, given | {"n_reads": 0}]
                samples = self._reads(sampler, problem, starts, key, rng)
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

    def _reads(
        self, sampler: Sampler, problem: Problem, starts: Array | None, key: list[Any],
        rng: np.random.Generator,
    ) -> Samples:  # fmt: skip
        """A device keeps its state for each `key` and graph."""
        initial, on_device = None, sampler.abilities.cost
        if starts is not None and on_device and sampler.abilities.starts:
            initial = starts[None, : sampler.n_reads]
            sampler = resolve(configure(sampler, n_starts=initial.shape[1]))
        elif starts is not None:
            initial = np.resize(starts, (1, sampler.n_reads, problem.n_spins))
            check_starts(sampler, problem, initial)
        if not on_device:
            return sampler.read(problem, sampler.prepare(problem, rng), rng, initial)[0]
        if sampler.abilities.starts and starts is None:
            raise InputError("A reverse anneal needs initial_states.")
        name = repr([*key, problem.graph.edges.tolist()])
        state = self._states.get(name) or sampler.prepare(problem, rng)
        state = self._states[name] = sampler.calibrate(problem, state, rng)
        samples, self._states[name] = sampler.read(problem, state, rng, initial)
        return samples


def _checked_draws(
    sampler: Sampler, problem: Problem, starts: Array | None, rng: np.random.Generator
) -> Samples:
    first = max(getattr(sampler, "n_sweeps", None) or 0, DRAWS.first)
    effort, near = replace(DRAWS, n_draws=sampler.n_reads, first=first), lambda: starts
    posterior = solve(IsingTarget(problem), effort, rng, near, sampler)
    for gap in posterior.disagreements:
        warn_of_gap(f"The draws by {sampler}", gap)
    return Samples.once_each(problem, posterior.draws())
