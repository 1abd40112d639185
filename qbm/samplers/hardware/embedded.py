"""Embed, send and vote, with the weights kept within what the chains can hold."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import dimod
import numpy as np

from qbm.ising import Array, Graph, Problem, Samples
from qbm.ising.graph import graph_from_state, graph_state
from qbm.samplers.abilities import Abilities, Cost, Limits, Plan
from qbm.samplers.base import Sampler, State
from qbm.samplers.dimod_sampler import boltzmann_schedule, check_keywords, keywords
from qbm.samplers.hardware.chip import Chip, check_anneal
from qbm.samplers.hardware.cloud import Call
from qbm.samplers.hardware.embedding import find_embedding
from qbm.samplers.hardware.submission import Submission
from qbm.samplers.hardware.virtual import VirtualQPU
from qbm.samplers.hardware.wiring import Wiring
from qbm.samplers.neal import ocean_seed
from qbm.support.errors import InputError
from qbm.support.state import nest, unnest

_TARGET_BREAKS = 0.03
_MICROSECONDS_PER_LINK = 20
_MOST_LINKS_TIMED = 5
_SECONDS_PER_POST, _PROBLEMS_PER_POST = 0.2, 20  # at best: there may be a queue


@lru_cache(maxsize=4)
def chip_of(device: dimod.Sampler) -> Chip:
    return Chip(device)


@lru_cache(maxsize=8)
def _wiring(chip: Chip, *arrays: tuple[str, str, tuple[int, ...], bytes]) -> Wiring:
    state = {key: np.frombuffer(data, dtype).reshape(shape) for key, dtype, shape, data in arrays}
    owners = np.full((int(state["n_copies"]), len(chip.labels)), -1)
    owners[state["copies"], state["qubits"]] = state["spins"]
    return Wiring(graph_from_state(state), chip, owners)


@dataclass(frozen=True, kw_only=True)
class Embedded(Sampler):
    """Lays the rows of a batch side by side on a structured sampler, through `submission`.

    `device()` gives that sampler, the same object at every call, and may have to connect first. A
    read that fails the `vote` has the count 0. With `adapts`, the limit on couplings follows the
    share of broken chains. Given a start for each row, it follows the schedule `backwards`.
    The other settings are those of `Device`.
    """

    name = "embedded"
    device: Callable[[], dimod.Sampler]
    submission: Submission
    label: str
    parameters: dict[str, Any]
    backwards: list[list[float]] | None
    every: int
    embedding: str
    max_copies: int
    vote: float
    chain_strength: float | None
    coupling_limit: float | None
    adapts: bool
    assumes_gamma: bool

    def __str__(self) -> str:
        return self.label

    @property
    def abilities(self) -> Abilities:
        paid, meter = self.submission.paid, self.submission.meter
        cost = Cost(paid, meter.budget, self._plan, self._capacity, meter.check, self.every)
        return Abilities(self.assumes_gamma, bool(self.backwards), limits=self._limits, cost=cost)

    @property
    def chip(self) -> Chip:
        return chip_of(self.device())

    def wiring(self, state: State) -> Wiring:
        arrays = sorted(unnest("embedding", state).items())
        return _wiring(self.chip, *((k, v.dtype.str, v.shape, v.tobytes()) for k, v in arrays))

    # Before anything is sent.

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        check_keywords(self.device(), self.parameters)
        check_anneal(self.chip.properties, self.parameters)
        if self.backwards:
            check_keywords(self.device(), self._reverse({}))
            check_anneal(self.chip.properties, self._reverse({0: 1}))
        fresh = {"clock": np.array(0), "shown/chain_breaks": np.array(0.0)}
        return fresh | self._embed(problem.graph, rng)

    def _embed(self, graph: Graph, rng: np.random.Generator) -> State:
        chip = self.chip
        method, owners = find_embedding(
            graph, chip, self.embedding, self.max_copies, ocean_seed(rng)
        )
        copies, qubits = np.nonzero(owners >= 0)
        layout = {"n_copies": np.array(len(owners)), "copies": copies, "qubits": qubits}
        state = nest("embedding", graph_state(graph) | layout | {"spins": owners[copies, qubits]})
        strength, largest = self._ranges(self.wiring(state))
        values = {"strength": strength, "largest": largest, "limit": largest}
        return state | {
            k: np.array(v)
            for k, v in (
                values | {"method": method, "chip": chip.fingerprint, "solver": chip.name}
            ).items()
        }

    def _ranges(self, wiring: Wiring) -> tuple[float, float]:
        """The chain strength, and the largest coupling that chains hold and every range allows."""
        graph, strongest = wiring.graph, self.chip.strongest_chain
        chained = (wiring.lengths.reshape(-1, graph.n_spins) > 1).any(axis=0)
        degree = np.bincount(graph.edges.ravel(), minlength=graph.n_spins)[chained].max(initial=4)
        # Couplings of random sign would pull on a chain as the root of their number. Trained ones
        # agree somewhat; the power and the factor were tuned on the virtual QPU.
        share = self.coupling_limit or (
            min(0.5, 0.25 * (16 / degree) ** (2 / 3)) if chained.any() else np.inf
        )
        links, others, (low, high) = wiring.sum_loads()
        strongest = min(strongest, -low / max((links + min(share, 0.25) * others).max(), 1e-9))
        strength = self.chain_strength or strongest
        if strength > strongest:
            raise InputError(
                f"chain_strength is {strength:g}, and this solver allows {strongest:g}."
            )
        room = np.minimum(-low - strength * links, high + strength * links) / np.maximum(
            others, 1e-9
        )
        return float(strength), float(min(self.chip.largest_coupling, share * strength, room.min()))

    def _parameters(self, wiring: Wiring) -> dict[str, Any]:
        """Long chains freeze early, so they get a slower anneal; readout takes longer still."""
        given, allowed = self.parameters, self.chip.properties.get("annealing_time_range")
        links = min(int(wiring.lengths.max()) - 1, _MOST_LINKS_TIMED)
        stated = given.keys() & {"annealing_time", "anneal_schedule"} or self.embedding == "adachi"
        if stated or links < 2 or not allowed or "annealing_time" not in self.device().parameters:
            return given
        return given | {"annealing_time": float(np.clip(_MICROSECONDS_PER_LINK * links, *allowed))}

    def _reverse(self, start: dict[Any, int]) -> dict[str, Any]:
        """Ocean's estimate of the time assumes no reinitialising, and the solver the opposite."""
        own = {"anneal_schedule": self.backwards, "reinitialize_state": True}
        return self.parameters | own | {"initial_state": start}

    def _in_training(self, wiring: Wiring) -> dict[str, Any]:
        return self._reverse({0: 1}) if self.backwards else self._parameters(wiring)

    def _capacity(self, state: State) -> tuple[int, int]:
        wiring = self.wiring(state)
        n_qubits = wiring.n_qubits(wiring.n_copies)
        return wiring.n_copies, min(
            self.chip.most_reads(n_qubits, parameters)
            for parameters in (self._parameters(wiring), self._in_training(wiring))
        )

    def _plan(self, state: State, n_reads: int, batch: int) -> Plan:
        wiring = self.wiring(state)
        calls = _calls(wiring, batch)
        parameters = self._in_training(wiring)
        seconds = sum(
            self.chip.seconds(wiring.n_qubits(len(r)), n_reads, parameters) for r in calls
        )
        wall_seconds = seconds + _SECONDS_PER_POST * -(-len(calls) // _PROBLEMS_PER_POST)
        return Plan(
            str(state["method"]), wiring.n_qubits(1), float(wiring.lengths.mean()),
            int(wiring.lengths.max()), wiring.n_copies, len(calls), seconds, 0.0, wall_seconds,
        )  # fmt: skip

    # Sampling.

    def _is_for_this_chip(self, state: State) -> bool:
        chip = self.chip
        return (
            str(state["chip"]) == chip.fingerprint and state.get("solver", chip.name) == chip.name
        )

    def calibrate(self, problem: Problem, state: State, rng: np.random.Generator) -> State:
        if not self._is_for_this_chip(state):
            warnings.warn(
                "The solver or its working graph has changed since this run's embedding was found."
                f" It goes on with {self.chip.name}, by a new embedding and calibration.",
                stacklevel=2,
            )
            state = {key: value for key, value in state.items() if key != "beta"}
            state |= self._embed(problem.graph, rng)
        return state

    def _limits(self, state: State) -> Limits | None:
        return self._programmable(state) if self._is_for_this_chip(state) else None

    def _programmable(self, state: State) -> Limits:
        wiring, coupling = self.wiring(state), float(state["limit"])
        field = self.chip.largest_field * int(wiring.lengths.min())
        return Limits(field, coupling if wiring.wired.all() else coupling * wiring.wired)

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        wiring, fields = self.wiring(state), self._fields_in_range(problem, state)
        clock, groups = int(state["clock"]), _calls(wiring, problem.batch)
        calls, parts = [], []
        for k, rows in enumerate(groups):
            couplings = problem.couplings[rows * problem.n_groups // problem.batch]
            bqm = wiring.program(fields[rows], couplings, float(state["strength"]))
            parameters = self._parameters(wiring)
            if initial is not None:
                parameters = self._reverse(wiring.spread(initial[rows, 0]))
            calls.append(self._call(bqm, parameters, clock + k, rng))
        answers = self.submission.send(calls, self.n_reads)
        for rows, call, (qubits, counts) in zip(groups, calls, answers, strict=True):
            noted = {name: state[name][rows] for name in ("gauges", "rows") if name in state}
            self.submission.keep(call.bqm, spins=qubits, counts=counts, beta=problem.beta, **noted)
            # Answers come sorted by energy, so they are shuffled before any is left over.
            order = rng.permutation(np.repeat(np.arange(len(counts)), counts))[: self.n_reads]
            parts.append(wiring.vote(qubits[order], len(rows), rng))
        spins, agreement = map(np.concatenate, zip(*parts, strict=True))
        breaks, limit, largest = (agreement < 1).mean(), state["limit"], state["largest"]
        if self.adapts:
            # Once chains break, reads stop following the weights, and training would diverge.
            step = 0.01 * np.clip(1 - breaks / _TARGET_BREAKS, -1, 1)
            limit = np.clip(limit * np.exp(step), largest / 4, largest)
        after = {"clock": clock + len(calls), "shown/chain_breaks": breaks, "limit": limit}
        samples = Samples(problem, spins, (agreement.min(axis=2) >= self.vote).astype(int))
        return samples, state | {key: np.array(value) for key, value in after.items()}

    def _fields_in_range(self, programmed: Problem, state: State) -> Array:
        """Nothing that would change the distribution is clipped: that is an error."""
        field, coupling = self._programmable(state)
        beyond = (
            np.abs(programmed.couplings) > np.minimum(state["largest"], coupling * 1e9) * (1 + 1e-9)
        ).any()
        if (clipped := np.abs(programmed.fields) > field * (1 + 1e-9)).any():
            # Clamping adds up large fields. One that outweighs its couplings only pins its spin.
            opposed = programmed.largest_fields() - np.abs(programmed.fields)
            beyond |= (programmed.beta * (field - opposed[clipped]) < 3).any()
        if beyond:
            raise InputError(
                "The problem is beyond what this device can hold at its temperature: about"
                f" {programmed.beta * field:.3g} for beta h and"
                f" {programmed.beta * np.max(coupling):.3g} for beta J."
            )
        return programmed.fields.clip(-field, field)

    def _call(
        self, bqm: dimod.BQM, parameters: dict[str, Any], clock: int, rng: np.random.Generator
    ) -> Call:
        """Call number `clock`."""
        device, seed = self.device(), ocean_seed(rng)
        accepted = keywords(device)
        ours = {"num_reads": self.n_reads, "auto_scale": False, "answer_mode": "raw", "seed": seed}
        ours = {key: value for key, value in ours.items() if key in accepted}
        # A software annealer behind a structure would optimise unless told where to stop.
        ours |= boltzmann_schedule(accepted, parameters, np.linspace(0.1, 1, 200) ** 2 * 2)
        if isinstance(device, VirtualQPU):
            device = device.at(clock, seed)
        seconds = self.chip.seconds(bqm.num_variables, self.n_reads, parameters)
        return Call(device, bqm, ours | parameters, seconds, seed)


def _calls(wiring: Wiring, batch: int) -> list[Array]:
    """The rows that go in each call."""
    return np.split(np.arange(batch), range(wiring.n_copies, batch, wiring.n_copies))
