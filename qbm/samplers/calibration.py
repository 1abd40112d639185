"""Samplers whose temperature is unknown: find it, follow it, and scale the problem to match."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from qbm.ising import Array, Estimate, Problem, Samples
from qbm.samplers.base import Limits, Sampler, State
from qbm.samplers.temperature import local_beta_ratio, score_at_target
from qbm.support.errors import InputError, SamplerError, check_flag, check_positive

_MEMORY = 0.9  # about ten calls
_LARGEST_STEP = 0.1
_LARGEST_DRIFT = 100.0
_PROBED_SPINS = 4000


@dataclass(frozen=True, kw_only=True)
class CalibratedSampler(Sampler):
    """Wraps `read_programmed`, which draws from exp(-beta_eff E) for some beta_eff of its own.

    `beta` is beta_eff to begin with; by default it is measured on a random problem, and a sampler
    without a temperature is refused. With `track`, it then follows the training samples.
    """

    beta: float | None = None
    track: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("track", self.track)
        if self.beta is not None:
            check_positive("beta", self.beta)

    @abstractmethod
    def read_programmed(
        self, programmed: Problem, state: State, rng: np.random.Generator
    ) -> tuple[Samples, State]:
        """Reads of the energy as it stands: `programmed.beta` is only our estimate of beta_eff."""

    def probe_reads(self, n_spins: int) -> int:
        return max(self.n_reads, _PROBED_SPINS // n_spins)

    def probe_limits(self, state: State, beta: float) -> Limits:
        """What `limits` would be at this beta_eff."""
        return Limits(np.inf, np.inf)

    def calibrate(self, problem: Problem, state: State, rng: np.random.Generator) -> State:
        if "beta" in state:
            return state
        beta, information = self.beta, 0.0
        if beta is None:
            estimate, state = self.measure_beta(probe_problem(problem, rng), state, rng)
            beta, information = estimate.value, (estimate.value / estimate.stderr) ** 2
        values = {"beta": beta, "first_beta": beta, "information": information}
        return state | {key: np.array(float(value)) for key, value in values.items()}

    def read_at(
        self, problem: Problem, beta: float, state: State, rng: np.random.Generator
    ) -> tuple[Samples, State]:
        """Reads of `problem`, on the assumption that beta_eff is `beta`."""
        scale = problem.beta / beta
        scaled = {name: scale * getattr(problem, name) for name in ("fields", "couplings", "gamma")}
        programmed = replace(problem, beta=beta, offset=np.zeros(problem.batch), **scaled)
        samples, state = self.read_programmed(programmed, state, rng)
        return replace(samples, problem=problem), state

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        samples, state = self.read_at(problem, float(state["beta"]), state, rng)
        if not self.track or problem.gamma > 0:
            return samples, state
        # Calls count by their information, so the small weights at the start barely move beta.
        slope, curvature = score_at_target(samples)
        information = _MEMORY * state["information"] + curvature
        step = np.clip(slope / (information + 10), -_LARGEST_STEP, _LARGEST_STEP)
        beta = state["beta"] * np.exp(step)
        if not 1 / _LARGEST_DRIFT < beta / state["first_beta"] < _LARGEST_DRIFT:
            raise SamplerError(
                f"The reads of {self.name!r} no longer follow the weights: their beta has run from"
                f" {state['first_beta']:.3g} to {beta:.3g}."
            )
        return samples, state | {"beta": np.array(beta), "information": np.array(information)}

    def diagnostics(self, state: State) -> dict[str, float]:
        return {"beta": float(state["beta"])} if "beta" in state else {}

    def measure_beta(
        self, probe: Problem, state: State, rng: np.random.Generator
    ) -> tuple[Estimate, State]:
        """Rescale the probe until its reads are at beta 1, then see that they follow the scale."""
        sampler = self.with_reads(self.probe_reads(probe.n_spins))
        beta, n_frozen = 1.0, 0
        for _ in range(8):
            held = self.probe_limits(state, beta).clip(probe)
            samples, state = sampler.read_at(held, beta, state, rng)
            ratio = local_beta_ratio(samples)
            n_frozen += ratio.value > 8
            if n_frozen == 4:
                raise self._refusal("it returns only local minima, however weak the problem")
            beta *= float(np.clip(ratio.value, 1 / 8, 16))
            if 0.7 < ratio.value < 1.4:
                samples, state = sampler.read_at(held, 2 * beta, state, rng)
                halved = local_beta_ratio(samples)
                if abs(halved.value - 0.5) > 0.15 + 3 * halved.stderr:
                    break
                return Estimate(beta, beta * ratio.stderr / ratio.value, ratio.method), state
        raise self._refusal("its reads do not get warmer or colder as the problem is scaled")

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"This sampler cannot train a Boltzmann machine, as its draws have no temperature:"
            f" {reason}. Training needs reads in proportion to exp(-beta E) for some fixed beta."
            " Give it a schedule that ends at a fixed, finite beta, or use 'neal' or 'sa'."
        )


def probe_problem(like: Problem, rng: np.random.Generator) -> Problem:
    """A random problem on the same graph, weak enough to mix and strong enough to measure."""
    graph = like.graph
    spread = np.sqrt(0.25 * graph.n_spins / max(2 * graph.n_edges, 1))
    fields = rng.choice([-0.8, 0.8], graph.n_spins)
    return Problem.single(graph, fields, rng.normal(0, spread, graph.n_edges))
