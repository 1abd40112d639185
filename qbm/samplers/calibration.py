"""Samplers whose temperature is unknown: find it, follow it, and scale the problem to match."""

from dataclasses import dataclass, replace

import numpy as np

from qbm.ising import Array, Estimate, Problem, Samples
from qbm.samplers.abilities import Abilities, Limits, Plan
from qbm.samplers.base import Sampler, State
from qbm.samplers.temperature import local_beta_ratio, score_at_target
from qbm.support.errors import InputError, SamplerError, check_flag, check_positive

_MEMORY = 0.9  # about ten calls
_LARGEST_STEP = 0.1
_LARGEST_DRIFT = 100.0
_PROBED_SPINS = 4000
_PROBE_CALLS = 4  # as a rule


@dataclass(frozen=True, kw_only=True)
class Calibrated(Sampler):
    """Wraps a sampler that draws from exp(-beta_eff E), for some beta_eff of its own.

    `inner` is given the energy to program, with our estimate of beta_eff as the problem's beta.
    `beta` is that estimate to begin with; by default it is measured on a random problem, and a
    sampler without a temperature is refused. With `track`, it then follows the training samples.
    """

    name = "calibrated"
    inner: Sampler
    beta: float | None = None
    track: bool = True

    def __post_init__(self) -> None:
        check_flag("track", self.track)
        if self.beta is not None:
            check_positive("beta", self.beta)

    def __str__(self) -> str:
        return str(self.inner)

    @property
    def abilities(self) -> Abilities:
        inner = self.inner.abilities
        cost = inner.cost and inner.cost._replace(plan=self._plan)
        return replace(inner, limits=self._limits, cost=cost)

    def _limits(self, state: State, beta: float | None = None) -> Limits | None:
        beta = beta or float(state.get("beta", 0))
        programmed = self.inner.abilities.limits(state) if beta else None
        return programmed and Limits(beta * programmed.field, beta * programmed.coupling)

    def _plan(self, state: State, n_reads: int, batch: int) -> Plan:
        cost = self.inner.abilities.cost
        assert cost
        probe = cost.plan(state, max(n_reads, int(state["probe_reads"])), 1)
        probing = probe.seconds * _PROBE_CALLS if self.beta is None else 0.0
        return cost.plan(state, n_reads, batch)._replace(calibration_seconds=probing)

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        return self.inner.prepare(problem, rng) | {"probe_reads": np.array(_probe_reads(problem))}

    def calibrate(self, problem: Problem, state: State, rng: np.random.Generator) -> State:
        state = self.inner.calibrate(problem, state, rng)
        if "beta" in state:
            return state
        beta, information = self.beta, 0.0
        if beta is None:
            estimate, state = self.measure_beta(problem, state, rng)
            beta, information = estimate.value, (estimate.value / estimate.stderr) ** 2
        values = {"beta": beta, "first_beta": beta, "shown/beta": beta, "information": information}
        return state | {key: np.array(float(value)) for key, value in values.items()}

    def _read_at(
        self, problem: Problem, beta: float, state: State, rng: np.random.Generator,
        initial: Array | None = None,
    ) -> tuple[Samples, State]:  # fmt: skip
        """Reads of `problem`, on the assumption that beta_eff is `beta`."""
        scale = problem.beta / beta
        scaled = {name: scale * getattr(problem, name) for name in ("fields", "couplings", "gamma")}
        programmed = replace(problem, beta=beta, offset=np.zeros(problem.batch), **scaled)
        samples, state = self.inner.with_reads(self.n_reads).read(programmed, state, rng, initial)
        return replace(samples, problem=problem, for_moments=None), state

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        state = self.calibrate(problem, state, rng)
        samples, state = self._read_at(problem, float(state["beta"]), state, rng, initial)
        if not self.track or problem.gamma > 0:
            return samples, state
        # Calls count by their information, so the small weights at the start barely move beta.
        slope, curvature = score_at_target(samples)
        information = _MEMORY * state["information"] + curvature
        step = np.clip(slope / (information + 10), -_LARGEST_STEP, _LARGEST_STEP)
        beta = state["beta"] * np.exp(step)
        if not 1 / _LARGEST_DRIFT < beta / state["first_beta"] < _LARGEST_DRIFT:
            raise SamplerError(
                f"The reads of {str(self)!r} no longer follow the weights: their beta has run from"
                f" {state['first_beta']:.3g} to {beta:.3g}."
            )
        values = {"beta": beta, "shown/beta": beta, "information": information}
        return samples, state | {key: np.array(value) for key, value in values.items()}

    def measure_beta(
        self, like: Problem, state: State, rng: np.random.Generator
    ) -> tuple[Estimate, State]:
        """Rescale a probe until its reads are at beta 1, then see that they follow the scale."""
        probe, sampler = (
            probe_problem(like, rng),
            self.with_reads(max(self.n_reads, _probe_reads(like))),
        )
        beta, n_frozen = 1.0, 0
        for _ in range(8):
            held = limits.clip(probe) if (limits := self._limits(state, beta)) else probe
            samples, state = sampler._read_at(held, beta, state, rng)
            ratio = local_beta_ratio(samples)
            if ratio.value <= 8 and (samples.spins == samples.spins[:, :1]).all():
                raise self._refusal("the reads of one call are all the same")
            n_frozen += ratio.value > 8
            if n_frozen == 4:
                raise self._refusal("it returns only local minima, however weak the problem")
            beta *= float(np.clip(ratio.value, 1 / 8, 16))
            if 0.7 < ratio.value < 1.4:
                samples, state = sampler._read_at(held, 2 * beta, state, rng)
                halved = local_beta_ratio(samples)
                if abs(halved.value - 0.5) > 0.15 + 3 * halved.stderr:
                    break
                return Estimate(beta, beta * ratio.stderr / ratio.value, ratio.method), state
        raise self._refusal("its reads do not get warmer or colder as the problem is scaled")

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"This sampler cannot train a Boltzmann machine, as its draws have no temperature:"
            f" {reason}. Training needs reads in proportion to exp(-beta E) for some fixed beta."
            " Give it a schedule that ends at a fixed, finite beta, use 'neal' or 'sa', or let it"
            " only propose states, with population=true."
        )


def _probe_reads(problem: Problem) -> int:
    return max(_PROBED_SPINS // max(problem.n_spins, 1), 8)


def probe_problem(like: Problem, rng: np.random.Generator) -> Problem:
    """A random problem on the same graph, weak enough to mix and strong enough to measure."""
    graph = like.graph
    spread = np.sqrt(0.25 * graph.n_spins / max(2 * graph.n_edges, 1))
    fields = rng.choice([-0.8, 0.8], graph.n_spins)
    return Problem.single(graph, fields, rng.normal(0, spread, graph.n_edges))
