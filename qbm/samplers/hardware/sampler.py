"""Gauge, embed, send and vote, with the weights kept within what the chains can hold."""

import math
import warnings
from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import dimod
import numpy as np

from qbm.ising import Array, Graph, Problem, Samples
from qbm.ising.graph import graph_from_state, graph_state
from qbm.samplers.base import Limits, Plan, State
from qbm.samplers.dimod_sampler import boltzmann_schedule, check_keywords, keywords
from qbm.samplers.hardware.chip import Chip, check_anneal
from qbm.samplers.hardware.embedding import find_embedding
from qbm.samplers.hardware.settings import HardwareSettings
from qbm.samplers.hardware.submission import Submission
from qbm.samplers.hardware.virtual import VirtualQPU
from qbm.samplers.hardware.wiring import Wiring
from qbm.samplers.neal import ocean_seed
from qbm.support.errors import InputError, SamplerError
from qbm.support.state import ACCOUNT, nest, unnest

_READS_PER_COPY = 32  # a QPU's programming takes as long as some 70 reads
_TARGET_BREAKS = 0.03
_CALIBRATION_CALLS = 4
_MICROSECONDS_PER_LINK = 20
_MOST_LINKS_TIMED = 5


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
class HardwareSampler(HardwareSettings):
    """The state holds the embedding, chain strength, temperature and weight limit."""

    @abstractmethod
    def device(self) -> dimod.Sampler:
        """The structured sampler: the same object at every call."""

    @property
    def chip(self) -> Chip:
        return chip_of(self.device())

    def wiring(self, state: State) -> Wiring:
        arrays = sorted(unnest("embedding", state).items())
        return _wiring(
            self.chip, *((k, v.dtype.str, v.shape, v.tobytes()) for k, v in arrays if k != ACCOUNT)
        )

    # Before anything is sent.

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        assumed = (self.beta or 0) * (self.gamma or 0)
        if not math.isclose(problem.beta * problem.gamma, assumed, rel_tol=1e-6):
            raise InputError(
                f"A QPU has no gamma setting. The problem has beta x gamma ="
                f" {problem.beta * problem.gamma:g}, and the reads are assumed to have {assumed:g}."
                f" State what to assume, as in {self.name}:beta=2,gamma=0.5, or use 'sqa'."
            )
        check_keywords(self.device(), self.solver_parameters())
        check_anneal(self.chip.properties, self.solver_parameters())
        fresh = {"clock": np.array(0), "breaks": np.array(0.0), ACCOUNT: np.zeros(2)}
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
            for k, v in (values | {"method": method, "chip": chip.fingerprint}).items()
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
        given, allowed = self.solver_parameters(), self.chip.properties.get("annealing_time_range")
        links = min(int(wiring.lengths.max()) - 1, _MOST_LINKS_TIMED)
        stated = given.keys() & {"annealing_time", "anneal_schedule"} or self.embedding == "adachi"
        if stated or links < 2 or not allowed or "annealing_time" not in self.device().parameters:
            return given
        return given | {"annealing_time": float(np.clip(_MICROSECONDS_PER_LINK * links, *allowed))}

    def plan(self, state: State, batch: int) -> Plan:
        wiring = self.wiring(state)

        def cost(n_reads: int, n_rows: int) -> tuple[int, float]:
            calls = self._calls(wiring, n_reads, n_rows)
            sizes = [(wiring.n_qubits(len(call)), int(call[:, 2].max())) for call in calls]
            return len(calls), sum(
                self.chip.seconds(*size, self._parameters(wiring)) for size in sizes
            )

        probing = cost(self.probe_reads(wiring.graph.n_spins), 1)[1] * _CALIBRATION_CALLS
        return Plan(
            str(state["method"]), wiring.n_qubits(1), float(wiring.lengths.mean()),
            int(wiring.lengths.max()), wiring.n_copies, *cost(self.n_reads, batch),
            probing if self.beta is None else 0.0,
        )  # fmt: skip

    def _calls(self, wiring: Wiring, n_reads: int, batch: int) -> list[Array]:
        """For each call, each copy's row of the batch, turn among that row's gauges, and reads."""
        most = self.chip.most_reads(wiring.n_qubits(wiring.n_copies), self._parameters(wiring))
        side_by_side = min(wiring.n_copies // batch, n_reads // _READS_PER_COPY)
        n_gauges = max(self.n_gauges, 4 * (self.gauges == "layers"))
        n_turns = min(n_reads, max(n_gauges, -(-n_reads // most), side_by_side))
        rows, turns = np.mgrid[:batch, :n_turns].reshape(2, -1)
        jobs = np.column_stack([rows, turns, (n_reads + turns) // n_turns])
        return np.split(jobs, range(wiring.n_copies, len(jobs), wiring.n_copies))

    # Sampling.

    def calibrate(self, problem: Problem, state: State, rng: np.random.Generator) -> State:
        if str(state["chip"]) != self.chip.fingerprint:
            warnings.warn(
                "The solver's working graph has changed since this run's embedding was found."
                " A new embedding is used from here on.",
                stacklevel=2,
            )
            state = state | self._embed(problem.graph, rng)
        return super().calibrate(problem, state, rng)

    def limits(self, state: State) -> Limits | None:
        return self._limits(state, float(state["beta"])) if "beta" in state else None

    def _limits(self, state: State, beta: float) -> Limits:
        wiring, coupling = self.wiring(state), beta * float(state["limit"])
        field = beta * self.chip.largest_field * int(wiring.lengths.min())
        return Limits(field, coupling if wiring.wired.all() else coupling * wiring.wired)

    def probe_limits(self, state: State, beta: float) -> Limits:
        return self._limits(state, beta)

    def diagnostics(self, state: State) -> dict[str, float]:
        spent = {"qpu_seconds": float(state[ACCOUNT][0]), "qpu_calls": int(state[ACCOUNT][1])}
        return super().diagnostics(state) | spent | {"chain_breaks": float(state["breaks"])}

    def read_programmed(
        self, programmed: Problem, state: State, rng: np.random.Generator
    ) -> tuple[Samples, State]:
        wiring, fields = self.wiring(state), self._fields_in_range(programmed, state)
        rows: list[list[Array]] = [[] for _ in range(programmed.batch)]
        clock, breaks = int(state["clock"]), []
        for call in self._calls(wiring, self.n_reads, programmed.batch):
            # Flipping whole chains keeps them ferromagnetic, as the extended range requires.
            gauges = self._gauges(wiring.graph, call[:, 1], rng)
            couplings = programmed.couplings[call[:, 0] * programmed.n_groups // programmed.batch]
            signs = gauges[:, wiring.graph.edges[:, 0]] * gauges[:, wiring.graph.edges[:, 1]]
            bqm = wiring.program(
                fields[call[:, 0]] * gauges, couplings * signs, float(state["strength"])
            )
            submission, parameters = self._submission(state, clock, int(call[:, 2].max()), rng)
            seconds = self.chip.seconds(
                len(bqm.variables), call[:, 2].max(), self._parameters(wiring)
            )
            qubits, counts = submission.send(bqm, parameters, seconds)
            submission.keep(
                bqm,
                spins=qubits,
                counts=counts,
                gauges=gauges,
                rows=call[:, 0],
                beta=programmed.beta,
            )
            # Answers come sorted by energy, so they are shuffled before any is left over.
            order = rng.permutation(np.repeat(np.arange(len(counts)), counts))
            spins, agreement = wiring.vote(qubits[order], len(call), rng)
            for k, (row, _, n_reads) in enumerate(call):
                kept = agreement[k, :n_reads].min(axis=1) >= self.vote
                rows[row].append(spins[k, :n_reads][kept] * gauges[k])
            clock += 1
            breaks.append((agreement < 1).mean())
        reads = [np.concatenate(parts) for parts in rows]
        if not all(map(len, reads)):
            raise SamplerError(f"No read passed vote={self.vote:g}. Lower it, or take more reads.")
        samples = Samples.from_rows(programmed, [(spins, np.ones(len(spins))) for spins in reads])
        return samples, state | {"clock": np.array(clock), "breaks": np.array(np.mean(breaks))}

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        samples, state = super().read(problem, self.calibrate(problem, state, rng), rng)
        if self.coupling_limit is None and self.track:
            # Once chains break, reads stop following the weights, and training would diverge.
            step = 0.01 * np.clip(1 - state["breaks"] / _TARGET_BREAKS, -1, 1)
            smallest = state["largest"] / 4
            state = state | {
                "limit": np.array(
                    np.clip(state["limit"] * np.exp(step), smallest, state["largest"])
                )
            }
        return samples, state

    def _fields_in_range(self, programmed: Problem, state: State) -> Array:
        """Nothing that would change the distribution is clipped: that is an error."""
        field, coupling = self._limits(state, 1.0)
        beyond = (
            np.abs(programmed.couplings) > np.minimum(state["largest"], coupling * 1e9) * (1 + 1e-9)
        ).any()
        if (clipped := np.abs(programmed.fields) > field * (1 + 1e-9)).any():
            # Clamping adds up large fields. One that outweighs its couplings only pins its spin.
            opposed = programmed.largest_fields() - np.abs(programmed.fields)
            beyond |= (programmed.beta * (field - opposed[clipped]) < 3).any()
        if beyond:
            limits = self._limits(state, programmed.beta)
            raise InputError(
                f"The problem is beyond what this device can hold at its temperature: about"
                f" {limits.field:.3g} for beta h and {np.max(limits.coupling):.3g} for beta J."
            )
        return programmed.fields.clip(-field, field)

    def _gauges(self, graph: Graph, turns: Array, rng: np.random.Generator) -> Array:
        if self.gauges == "random":
            return 2 * rng.integers(2, size=(len(turns), graph.n_spins), dtype=np.int8) - 1
        layer = np.isin(np.arange(graph.n_spins), graph.colours[0]).astype(int)
        return (1 - 2 * (turns[:, None] >> layer & 1)).astype(np.int8)

    def _submission(
        self, state: State, clock: int, n_reads: int, rng: np.random.Generator
    ) -> tuple[Submission, dict[str, Any]]:
        device, seed = self.device(), ocean_seed(rng)
        parameters = self._parameters(self.wiring(state))
        accepted = keywords(device)
        ours = {"num_reads": n_reads, "auto_scale": False, "answer_mode": "raw", "seed": seed}
        ours = {key: value for key, value in ours.items() if key in accepted}
        # A software annealer behind a structure would optimise unless told where to stop.
        ours |= boltzmann_schedule(accepted, parameters, np.linspace(0.1, 1, 200) ** 2 * 2)
        if isinstance(device, VirtualQPU):
            device = device.at(clock, seed)
        config = getattr(getattr(self.chip.device, "client", None), "config", None)
        submission = Submission(
            device,
            state[ACCOUNT],
            self.qpu_budget,
            self.n_retries,
            self.timeout if self.paid else None,
            getattr(config, "token", None),
            self.answers,
        )
        return submission, ours | parameters
