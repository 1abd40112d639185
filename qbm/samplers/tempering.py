"""Parallel tempering that tunes its own ladder."""

from dataclasses import dataclass, replace

import numpy as np

from qbm.ising import Array, Problem, Samples
from qbm.kernels.sweeps.chunks import sweep_work
from qbm.kernels.sweeps.exchange import exchange
from qbm.samplers.abilities import Abilities
from qbm.samplers.base import MAX_SWEEPS, Sampler, State, check_starts
from qbm.support.errors import check_count

# New chains are tuned in rounds, and the last round, at a settled ladder, is half the burn-in.
_ROUNDS = (1 / 16, 1 / 16, 1 / 8, 1 / 4, 1 / 2)
_TARGET_REJECTION = 0.2
_FEWEST_RUNGS = 16
_N_SNAPSHOTS = 4
_WORK_PER_LADDER = 2e6  # multiply-adds in one call


@dataclass(frozen=True, kw_only=True)
class ParallelTempering(Sampler):
    """`pt`: `n_reads` persistent ladders of chains, from independent spins up to the problem.

    Neighbouring rungs swap their states. The lowest, which is redrawn at every sweep, already
    biases the spins that hardly ever change; that makes the path short. The rungs move until all
    swaps are refused equally often.

    Parameters
    ----------
    n_sweeps
        In each call. By default 32, enough to climb the ladder, and down to 4 for large problems.
    burn_in
        The sweeps in which new ladders are tuned.
    n_rungs, max_rungs
        Their number; or, unless that is set, the most that the problem may ask for.
    n_threads
        As in `Annealer`.

    References
    ----------
    Hukushima and Nemoto, Exchange Monte Carlo method and application to spin glass simulations,
    1996.

    Examples
    --------
    >>> problem = qbm.core.Machine.random((4, 3)).problem
    >>> sampler = qbm.samplers.ParallelTempering(n_reads=5)
    >>> sampler.draw(problem, np.random.default_rng(0)).spins.shape
    (1, 5, 7)
    """

    name = "pt"
    abilities = Abilities(starts=True, persistent=True, proposes=False)
    n_reads: int = 32
    n_sweeps: int | None = None
    burn_in: int = 640
    n_rungs: int | None = None
    max_rungs: int = 20
    n_threads: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("burn_in", self.burn_in, low=16)
        check_count("max_rungs", self.max_rungs, low=2, high=1024)
        for name, low, high in (
            ("n_rungs", 2, 1024),
            ("n_sweeps", 1, MAX_SWEEPS),
            ("n_threads", 1, 4096),
        ):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), low, high)

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        """Moments also take the top rung at earlier times of the call, which lowers their noise."""
        check_starts(self, problem, initial)
        if not state:
            state = self._burn_in(problem, rng)
        if initial is not None:
            below = state["replicas"][:, :, :-1]
            state = state | {"replicas": np.concatenate([below, initial[:, :, None]], axis=2)}
        affordable = _WORK_PER_LADDER // (len(state["ladder"]) * max(sweep_work(problem), 1))
        n_sweeps = self.n_sweeps or int(np.clip(affordable, 4, 32))
        tops = []
        # Stopping for a snapshot costs about two sweeps.
        for part in np.array_split(range(n_sweeps), np.clip(n_sweeps // 4, 1, _N_SNAPSHOTS)):
            state = self._advance(problem, state, len(part), rng)
            tops.append(state["replicas"][:, :, -1])
        snapshots = Samples.once_each(problem, np.concatenate(tops, axis=1))
        state = self._tune(state, rate=0.05)
        state["shown/rungs"] = np.array(len(state["ladder"]))
        state["shown/swap_rate"] = np.array(1 - state["rejections"].mean())
        return replace(Samples.once_each(problem, tops[-1]), for_moments=snapshots), state

    def _burn_in(self, problem: Problem, rng: np.random.Generator) -> State:
        n_rungs = self.n_rungs or min(_FEWEST_RUNGS, self.max_rungs)
        state: State = {
            "ladder": np.linspace(0, 1, n_rungs),
            "replicas": np.zeros((problem.batch, self.n_reads, n_rungs, problem.n_spins), np.int8),
            "means": np.zeros(problem.fields.shape),
        }
        for share in _ROUNDS:
            state = self._advance(problem, state, int(share * self.burn_in), rng)
            if share != _ROUNDS[-1]:
                state = self._tune(state, rate=0.7)
        return state

    def _advance(
        self, problem: Problem, state: State, n_sweeps: int, rng: np.random.Generator
    ) -> State:
        # A base at the plain means would favour the heaviest mode, and cut the others off from
        # the lowest rung. The high power keeps only the spins on which all modes agree.
        base = -np.arctanh(0.98 * state["means"] ** 11) / problem.beta
        replicas, rejections = exchange(
            problem, state["ladder"], state["replicas"], base, n_sweeps, rng, self.n_threads
        )
        return state | {"replicas": replicas, "rejections": rejections}

    def _tune(self, state: State, rate: float) -> State:
        """Move the base and the ladder by the share `rate` towards their ideals."""
        ladder, replicas = state["ladder"], state["replicas"]
        means = state["means"] + rate * (replicas[:, :, -1].mean(axis=1) - state["means"])
        barrier = np.concatenate([[0], np.cumsum(np.maximum(state["rejections"], 1e-3))])
        wanted = max(1 + barrier[-1] / _TARGET_REJECTION, _FEWEST_RUNGS)
        n_rungs = len(ladder)
        if self.n_rungs is None and not n_rungs - 1.5 < wanted < n_rungs + 0.2:
            n_rungs = int(np.clip(np.ceil(wanted), 2, self.max_rungs))
        ideal = np.interp(np.linspace(0, barrier[-1], n_rungs), barrier, ladder)
        if n_rungs == len(ladder):
            ideal = ladder + rate * (ideal - ladder)
        else:
            replicas = replicas[:, :, np.abs(ideal[:, None] - ladder).argmin(axis=1)]
        return state | {"ladder": ideal, "replicas": replicas, "means": means}
