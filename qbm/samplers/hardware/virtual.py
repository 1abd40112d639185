"""A classical stand-in for a QPU. It is no evidence about quantum effects."""

import copy
from collections.abc import Mapping
from typing import Any

import dimod
import numpy as np
import scipy

from qbm.ising import Array, Problem, SparseGraph
from qbm.kernels.sweeps.anneal import anneal
from qbm.samplers.hardware import chip
from qbm.support.errors import (
    InputError,
    check_choice,
    check_count,
    check_number,
    check_positive,
    unknown,
)
from qbm.support.randomness import RandomState, as_seed, stream

_SIZES = {"chimera": 16, "pegasus": 16, "zephyr": 12}
_RANGES: dict[str, dict[str, list[float]]] = {
    "chimera": {"h_range": [-2.0, 2.0], "per_qubit_coupling_range": [-9.0, 6.0]},
    "pegasus": {"h_range": [-4.0, 4.0], "per_qubit_coupling_range": [-18.0, 15.0]},
    "zephyr": {"h_range": [-4.0, 4.0], "per_group_coupling_range": [-13.0, 10.0]},
}
_PARAMETERS = (
    "num_reads",
    "auto_scale",
    "answer_mode",
    "annealing_time",
    "anneal_schedule",
    "label",
    "initial_state",
    "reinitialize_state",
)
_SWEEPS_PER_MICROSECOND = 10
_FREEZES_AT = 0.65  # single qubits do at s = 0.61 to 0.68
_BETAS = {"chimera": (4, 6), "pegasus": (4, 6), "zephyr": (8.4, 8.9)}
_DRIFT_PERIODS = np.array([170.0, 710.0, 2300.0])  # in calls


class VirtualQPU(dimod.Sampler, dimod.Structured):
    """A structured sampler that anneals its qubits thermally, with a QPU's flaws and rules.

    Parameters
    ----------
    topology : "pegasus", "zephyr" or "chimera"
        The graph of the qubits.
    size
        By default that of the real systems: P16, Z12 or C16.
    dead
        The share of qubits that do not work or, as a whole number, how many.
    beta
        The inverse temperature at which an anneal ends, which no property reveals. By default
        the seed chooses it between 4 and 6, or on Zephyr between an Advantage2's 8.4 and 8.9.
        Beta rises as the square of the anneal fraction s, over ten sweeps per microsecond. In a
        reverse anneal nothing moves above s = 0.65, and beta is reached there.
    drift
        The relative spread of a slow wander of beta from call to call.
    noise
        The spread of an error added afresh to each programmed field and coupling at each call.
    bias
        The spread of a fixed offset in each qubit's field.
    seed
        Chooses the dead qubits, the temperature and the noise.

    Examples
    --------
    >>> len(qbm.samplers.VirtualQPU("chimera", size=2, dead=0).nodelist)
    32
    """

    def __init__(
        self,
        topology: str = "pegasus",
        size: int | None = None,
        dead: float = 0.03,
        beta: float | None = None,
        drift: float = 0.05,
        noise: float = 0.01,
        bias: float = 0.01,
        seed: RandomState = None,
    ) -> None:
        check_choice("topology", topology, chip.TOPOLOGIES)
        size = _SIZES[topology] if size is None else size
        check_count("size", size, low=1 + (topology == "pegasus"), high=32)
        for name, value in {"drift": drift, "noise": noise, "bias": bias}.items():
            check_number(name, value, high=1)
        shape = {"chimera": (size, size, 4), "pegasus": (size,), "zephyr": (size, 4)}[topology]
        graph = chip.perfect_graph(topology, shape)
        check_number("dead", dead, high=len(graph) // 2 if isinstance(dead, int) else 0.5)
        self._seed, self._clock = as_seed(seed), 0
        rng = stream(self._seed, "chip")
        n_dead = dead if isinstance(dead, int) else round(dead * len(graph))
        working = set(rng.permutation(sorted(graph))[n_dead:].tolist())
        self._nodes = sorted(working)
        self._edges = sorted((min(e), max(e)) for e in graph.edges if working.issuperset(e))
        self._beta = rng.uniform(*_BETAS[topology]) if beta is None else beta
        check_positive("beta", self._beta)
        self._drift, self._noise = drift, noise
        self._phases = rng.uniform(0, 2 * np.pi, len(_DRIFT_PERIODS))
        self._biases = rng.normal(0, bias, max(graph) + 1)
        self._properties: dict[str, Any] = _RANGES[topology] | {
            "category": "qpu",
            "chip_id": f"virtual {topology} (simulated)",
            "topology": {"type": topology, "shape": list(shape)},
            "j_range": [-1.0, 1.0],
            "extended_j_range": [-2.0, 1.0],
            "num_reads_range": [1, 10_000],
            "annealing_time_range": [0.5, 2000.0],
            "default_annealing_time": 20.0,
            "max_anneal_schedule_points": 12,
            "problem_run_duration_range": [0.0, 1e6],
        }
        self._chip = chip.Chip(self)
        self._keys = self._key(np.array(self._edges))
        sets, self._sum_range = self._chip.coupling_sums
        members = np.searchsorted(
            self._keys, self._key(np.array(self._nodes)[np.concatenate(sets)])
        )
        starts = np.cumsum([0, *map(len, sets)])
        self._sums = scipy.sparse.csr_array(
            (np.ones(len(members)), members, starts), (len(sets), len(self._edges))
        )
        self._last_graph: list[SparseGraph] = [SparseGraph(0, np.empty((0, 2)))]

    @property
    def nodelist(self) -> list[int]:
        return self._nodes

    @property
    def edgelist(self) -> list[tuple[int, int]]:
        return self._edges

    @property
    def properties(self) -> dict[str, Any]:
        return self._properties

    @property
    def parameters(self) -> dict[str, list[str]]:
        return {name: [] for name in _PARAMETERS}

    def at(self, clock: int, seed: int) -> "VirtualQPU":
        """This device after `clock` calls, with its own noise: a resumed run finds it as it was."""
        later = copy.copy(self)
        later._clock, later._seed = clock, seed
        return later

    def _key(self, pairs: Any) -> Any:
        return np.sort(pairs).astype(np.int64) @ [len(self._biases), 1]

    def sample(self, bqm: dimod.BQM, **parameters: Any) -> dimod.SampleSet:
        """As on a QPU, there is one read, `auto_scale` is on and answers are merged by default."""
        n_reads, seconds = self._check(parameters)
        labels = list(bqm.variables)
        if strangers := [label for label in labels if label not in self._chip.index]:
            raise dimod.BinaryQuadraticModelStructureError(f"{strangers[0]!r} is no working qubit.")
        spin_model = bqm if bqm.vartype is dimod.SPIN else bqm.change_vartype("SPIN", inplace=False)
        fields, (heads, tails, couplings), _ = spin_model.to_numpy_vectors(labels)
        qubits, edges = np.array(labels, int), np.column_stack([heads, tails])
        stretch = self._stretch(fields, couplings, self._key(qubits[edges]))
        if not np.isfinite(stretch) or (
            stretch > 1 + 1e-9 and not parameters.get("auto_scale", True)
        ):
            raise InputError(
                f"A bias, or a sum of couplings, is {stretch:.4g} times the solver's range."
            )
        scale = 1 / stretch if parameters.get("auto_scale", True) and stretch else 1.0

        rng = stream(self._seed, "call", self._clock)
        wander = np.sin(2 * np.pi * self._clock / _DRIFT_PERIODS + self._phases).sum() / np.sqrt(
            1.5
        )
        self._clock += 1
        graph = self._last_graph[0]  # its colouring is worth keeping
        if graph.n_spins != len(labels) or not np.array_equal(graph.edges, edges):
            graph = self._last_graph[0] = SparseGraph(len(labels), edges)
        problem = Problem.single(
            graph,
            scale * fields + self._biases[qubits] + rng.normal(0, self._noise, len(fields)),
            scale * couplings + rng.normal(0, self._noise, len(couplings)),
            self._beta * np.exp(self._drift * wander),
        )
        spins = _annealed(problem, labels, parameters, n_reads, rng)
        values = spins if bqm.vartype is dimod.SPIN else (spins > 0).astype(np.int8)
        info = {"timing": {"qpu_access_time": 1e6 * seconds}}
        answer = dimod.SampleSet.from_samples_bqm((values, labels), bqm, info=info)
        return answer if parameters.get("answer_mode") == "raw" else answer.aggregate()

    def _check(self, parameters: dict[str, Any]) -> tuple[int, float]:
        for key in parameters.keys() - set(_PARAMETERS):
            raise unknown("solver parameter", key, _PARAMETERS)
        check_choice("answer_mode", parameters.get("answer_mode", "raw"), ("raw", "histogram"))
        chip.check_anneal(self._properties, parameters)
        n_reads = parameters.get("num_reads", 1)
        check_count("num_reads", n_reads, *self._properties["num_reads_range"])
        seconds = self._chip.seconds(0, n_reads, parameters)
        if (
            1e6 * (seconds - self._chip.programming_seconds)
            > self._properties["problem_run_duration_range"][1]
        ):
            raise InputError(
                f"{n_reads:,} reads would run for {seconds:.2f} s, past the solver's limit."
            )
        return n_reads, seconds

    def _stretch(self, fields: Any, couplings: Any, keys: Any) -> float:
        """The largest ratio of any bias, or limited sum of couplings, to the end of its range."""
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        if (self._keys[places] != keys).any():
            raise dimod.BinaryQuadraticModelStructureError(
                "The model uses a coupler that the chip lacks."
            )
        sums = self._sums @ np.bincount(places, couplings, len(self._keys))
        ranges = self._properties["h_range"], self._properties["extended_j_range"], self._sum_range
        ratios = [
            np.max(values / end, initial=0)
            for values, bounds in zip((fields, couplings, sums), ranges, strict=True)
            for end in bounds
        ]
        return float(np.max(ratios))


def _annealed(
    problem: Problem, qubits: list[int], parameters: dict[str, Any], n_reads: int,
    rng: np.random.Generator,
) -> Array:  # fmt: skip
    duration, schedule = chip.anneal_microseconds(parameters), parameters.get("anneal_schedule")
    points = np.array([(0, 0), (duration, 1)] if schedule is None else schedule, float)
    times = np.linspace(0, duration, round(_SWEEPS_PER_MICROSECOND * duration) + 1)[1:]
    fractions = np.interp(times, *points.T)
    if not chip.is_reverse(parameters):
        return anneal(problem, fractions**2, n_reads, rng)[0][0]
    given, levels = (
        parameters["initial_state"],
        (fractions[fractions < _FREEZES_AT] / _FREEZES_AT) ** 2,
    )
    given = given if isinstance(given, Mapping) else dict(enumerate(given))
    if absent := [qubit for qubit in qubits if given.get(qubit, 3) == 3]:  # 3 is "unused"
        raise InputError(f"initial_state has no value for the qubit {absent[0]}.")
    reads = [np.array([[1 if given[qubit] > 0 else -1 for qubit in qubits]], np.int8)]
    at_once = n_reads if parameters.get("reinitialize_state", True) else 1
    for _ in range(n_reads // at_once):
        start = reads[-1].repeat(at_once, axis=0)
        reads.append(anneal(problem, levels, at_once, rng, start)[0][0] if len(levels) else start)
    return np.concatenate(reads[1:])
