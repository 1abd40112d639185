"""What a structured sampler says about itself: its working graph, ranges and timing."""

import hashlib
import importlib
from functools import cached_property, lru_cache
from typing import Any

import dimod
import networkx as nx
import numpy as np

from qbm.ising import Array
from qbm.samplers.dimod_sampler import innermost
from qbm.support.errors import InputError

TOPOLOGIES = ("chimera", "pegasus", "zephyr")
# For devices that publish no timing model: an Advantage's figures, but for the programming of the
# slowest Advantage2 on Zephyr.
_PROGRAMMING_SECONDS = {"zephyr": 0.0336, None: 0.015}
READOUT_SECONDS = 0.0002


def ocean(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which comes with the extra 'dwave'. In qbm's source folder, run:"
            ' pip install ".[dwave]"'
        ) from error


@lru_cache(maxsize=8)
def perfect_graph(topology: str, shape: tuple[int, ...]) -> nx.Graph:
    """Shared between callers, so it must not be changed."""
    return getattr(ocean("dwave.graphs"), f"{topology}_graph")(*shape)


class Chip:
    """Qubits are numbered by their place in `labels`."""

    def __init__(self, sampler: dimod.Sampler) -> None:
        self.sampler, self.device = sampler, innermost(sampler)
        nodes, edges, _ = dimod.child_structure_dfs(sampler)
        self.labels = list(nodes)
        self.index = {label: k for k, label in enumerate(self.labels)}
        pairs = np.array([(self.index[u], self.index[v]) for u, v in edges], int).reshape(-1, 2)
        self.couplers = np.unique(np.sort(pairs), axis=0)
        properties = self.properties = self.device.properties
        # A sampler that states no ranges gets ones wide enough for chains to hold at beta 1.
        self.largest_field = _symmetric(properties.get("h_range", (-8, 8)))
        self.largest_coupling = _symmetric(j_range := properties.get("j_range", (-4, 4)))
        self.strongest_chain = -float(properties.get("extended_j_range", j_range)[0])
        topology = properties.get("topology", {})
        self.topology = topology.get("type") if topology.get("type") in TOPOLOGIES else None
        self.shape = tuple(topology.get("shape", ()))
        self.programming_seconds = _PROGRAMMING_SECONDS.get(
            self.topology, _PROGRAMMING_SECONDS[None]
        )
        name = getattr(getattr(self.device, "solver", None), "name", None)
        self.name = name or properties.get("chip_id", type(self.device).__name__)

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(repr(self.labels).encode() + self.couplers.tobytes()).hexdigest()

    @cached_property
    def graph(self) -> nx.Graph:
        graph = nx.empty_graph(len(self.labels))
        graph.add_edges_from(self.couplers.tolist())
        return graph

    @cached_property
    def coupling_sums(self) -> tuple[list[Array], tuple[float, float]]:
        """Sets of couplers (k, 2) whose couplings must add up to within a range, and that range."""
        if "per_group_coupling_range" in self.properties and self.topology == "zephyr":
            working = nx.relabel_nodes(self.graph, dict(enumerate(self.labels)))
            working.graph.update(family="zephyr", rows=self.shape[0])
            groups = ocean("dwave.system.coupling_groups").coupling_groups(working)
            sets = [[(self.index[u], self.index[v]) for u, v in group] for group in groups]
            bounds = self.properties["per_group_coupling_range"]
        elif "per_qubit_coupling_range" in self.properties:
            sets = [list(self.graph.edges(qubit)) for qubit in self.graph]
            bounds = self.properties["per_qubit_coupling_range"]
        else:
            return [], (-1e9, 1e9)
        return [np.array(couplers) for couplers in sets if couplers], tuple(bounds)

    def seconds(self, n_qubits: int, n_reads: int, parameters: dict[str, Any]) -> float:
        """The QPU time of one call, by the solver's own model if it has one."""
        if "problem_timing_data" in self.properties and hasattr(self.device, "solver"):
            estimate = self.device.solver.estimate_qpu_access_time
            return float(estimate(n_qubits, num_reads=n_reads, **parameters)) / 1e6
        return self.programming_seconds + n_reads * (
            READOUT_SECONDS + anneal_microseconds(parameters) / 1e6
        )

    def most_reads(self, n_qubits: int, parameters: dict[str, Any]) -> int:
        """In one call. Ocean's `max_num_reads` ignores readout, and passes the run-time limit."""
        most = self.properties.get("num_reads_range", (1, 10**9))[1]
        if "problem_run_duration_range" in self.properties:
            limit = self.properties["problem_run_duration_range"][1] / 1e6
            limit *= 0.8 if hasattr(self.device, "solver") else 1  # its timing is an estimate
            one, two = (self.seconds(n_qubits, n, parameters) for n in (1, 2))
            most = min(most, 1 + (limit - one) // (two - one))
        return max(1, int(most))


def _symmetric(bounds: Any) -> float:
    """A gauge may give any bias either sign."""
    return float(min(-bounds[0], bounds[1]))


def anneal_microseconds(parameters: dict[str, Any]) -> float:
    if parameters.get("anneal_schedule") is not None:
        return float(parameters["anneal_schedule"][-1][0])
    return float(parameters.get("annealing_time") or 20)


def as_points(schedule: Any) -> list[list[float]]:
    try:
        return np.array(schedule, float).reshape(len(schedule), 2).tolist()
    except (TypeError, ValueError) as error:
        raise InputError("anneal_schedule must be a list of (microseconds, s) points.") from error


def is_reverse(parameters: dict[str, Any]) -> bool:
    schedule = parameters.get("anneal_schedule")
    return schedule is not None and len(schedule) > 0 and schedule[0][1] == 1


def check_anneal(properties: dict[str, Any], parameters: dict[str, Any]) -> None:
    """The solver would refuse these only after the problem was sent."""
    schedule = parameters.get("anneal_schedule")
    low, high = properties.get("annealing_time_range", (0, np.inf))
    if schedule is not None:
        if parameters.get("annealing_time") is not None:
            raise InputError("Give annealing_time or anneal_schedule, not both.")
        times, fractions = np.reshape(as_points(schedule), (-1, 2)).T
        reverse = is_reverse(parameters)
        most = properties.get("max_anneal_schedule_points", np.inf) + reverse
        if not 2 <= times.size <= most or (times[0], fractions[0], fractions[-1]) != (
            0,
            reverse,
            1,
        ):
            raise InputError(
                f"anneal_schedule must go from (0, 0), or in reverse from (0, 1), to s = 1 in 2 to"
                f" {most} points."
            )
        steps, rises = np.diff(times), np.diff(fractions)
        allowed = (steps > 0) & ((rises >= 0) | reverse) & (abs(rises) * low <= steps * (1 + 1e-9))
        if not (allowed.all() and fractions.min() >= 0 and fractions.max() <= 1):
            raise InputError(
                "anneal_schedule must keep s from 0 to 1, and rise unless it is a reverse one, by"
                f" at most 1 in {low:g} microseconds."
            )
    if is_reverse(parameters) != ("initial_state" in parameters):
        raise InputError("A reverse anneal_schedule and an initial_state go together.")
    if not low <= (time := anneal_microseconds(parameters)) <= high:
        raise InputError(
            f"The anneal takes {time:g} microseconds; this solver allows {low:g} to {high:g}."
        )
