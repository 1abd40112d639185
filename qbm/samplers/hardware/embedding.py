"""Finding chains of qubits for a graph's spins, in as many copies as fit on the chip.

An embedding is `owners` (copies, qubits of the chip): the spin that a qubit stands for, or -1.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import networkx as nx
import numpy as np

from qbm.ising import Array, Graph
from qbm.samplers.hardware.chip import Chip, ocean, perfect_graph
from qbm.samplers.hardware.lattice import Chains, Lattice
from qbm.support.errors import InputError

METHODS = ("auto", "native", "biclique", "general", "adachi")
_SEARCH_SECONDS = 60
_MOST_SEARCHES = 4
_MOST_SPINS_REROUTED = 200


def find_embedding(
    graph: Graph, chip: Chip, method: str, max_copies: int, seed: int
) -> tuple[str, Array]:
    """The method that worked, and `owners`. "auto" tries native, biclique and general in turn."""
    methods: tuple[str, ...] = METHODS[1:4] if method == "auto" else (method,)
    if graph.n_spins > len(chip.labels) or (
        graph.n_edges > len(chip.couplers) and method != "adachi"
    ):
        methods = ()
    for name in methods:
        if (method, name) == ("auto", "general"):
            _check_lattice(graph, chip)
        if copies := list(islice(_FINDERS[name](graph, chip, seed), max_copies)):
            owners = np.full((len(copies), len(chip.labels)), -1, np.int32)
            for copy, chains in zip(owners, copies, strict=True):
                for spin, chain in enumerate(chains):
                    copy[chain] = spin
            return name, owners
    raise InputError(
        f"No embedding ({method}) was found for {graph.n_spins:,} units with {graph.n_edges:,}"
        f" couplings on this chip of {len(chip.labels):,} working qubits. Use a smaller model."
    )


def _sides(graph: Graph) -> list[Array]:
    return sorted(graph.colours, key=lambda colour: colour[0]) if graph.n_edges else []


def _by_spin(sides: list[Array], chains: Chains) -> Chains:
    return [chains[k] for k in np.argsort(np.concatenate(sides))]


def _biclique(graph: Graph, chip: Chip, seed: int) -> Iterator[Chains]:
    if chip.topology and len(sides := _sides(graph)) == 2:
        for chains in Lattice(chip).bicliques((len(sides[0]), len(sides[1]))):
            yield _by_spin(sides, chains)


def _adachi(graph: Graph, chip: Chip, seed: int) -> Iterator[Chains]:
    """A dead qubit cuts its chain, whose pieces still vote together, and loses its couplings."""
    if chip.topology != "chimera" or len(sides := _sides(graph)) != 2:
        raise InputError("Adachi's layout takes a model of two layers, on a Chimera chip.")
    lattice, (a, b) = Lattice(chip), map(len, sides)
    chains = lattice.whole_lines(0, a, b) + lattice.whole_lines(1, b, a)
    if len(chains) == a + b and all(chains):
        yield _by_spin(sides, chains)


def _native(graph: Graph, chip: Chip, seed: int) -> Iterator[Chains]:
    """One qubit per spin: where the model's labels say, or else wherever the graph fits."""
    labels = getattr(graph, "labels", None)
    if labels is not None and all(label in chip.index for label in labels):
        qubits = np.array([chip.index[label] for label in labels])
        if all(chip.graph.has_edge(*edge) for edge in qubits[graph.edges].tolist()):
            yield [[qubit] for qubit in qubits.tolist()]
            return
    if placements := _placements(graph, chip):
        used: set[int] = set()
        for places in placements:
            if _n_faults(graph, chip, places) == 0 and used.isdisjoint(places.tolist()):
                used.update(places.tolist())
                yield [[qubit] for qubit in places.tolist()]
        return
    # Proving that a dense graph does not fit takes the search long, and chains of one find it too.
    if np.bincount(graph.edges.ravel()).max(initial=0) > max(
        degree for _, degree in chip.graph.degree
    ):
        return
    if (
        chip.topology
        and len(sides := _sides(graph)) == 2
        and graph.n_edges == len(sides[0]) * len(sides[1])
    ):
        yield from (c for c in _biclique(graph, chip, seed) if max(map(len, c)) == 1)
        return
    search = ocean("minorminer.subgraph").find_subgraph
    yield from _repeatedly(
        graph, chip, lambda s, t: search(s, t, timeout=3, seed=seed, as_embedding=True)
    )


def _placements(graph: Graph, chip: Chip) -> list[Array]:
    """For a part of a lattice of the chip's own kind, its shifts: qubits, or -1 where dead."""
    labels = getattr(graph, "labels", None)
    if not (labels and chip.topology and graph.n_edges):
        return []
    pairs, whole = [(labels[u], labels[v]) for u, v in graph.edges], chip.shape
    for size in range(1 + (chip.topology == "pegasus"), whole[0] + 1):
        shape = (size, size, *whole[2:]) if chip.topology == "chimera" else (size, *whole[1:])
        lattice = perfect_graph(chip.topology, shape)
        if all(label in lattice for label in labels) and all(lattice.has_edge(*e) for e in pairs):
            shifts = getattr(ocean("dwave.graphs"), f"{chip.topology}_sublattice_mappings")
            return [
                np.array([chip.index.get(shift(label), -1) for label in labels])
                for shift in shifts(lattice, perfect_graph(chip.topology, whole))
            ]
    return []


def _n_faults(graph: Graph, chip: Chip, places: Array) -> int:
    n_dead = int((places < 0).sum())
    return n_dead or sum(not chip.graph.has_edge(*edge) for edge in places[graph.edges].tolist())


def _check_lattice(graph: Graph, chip: Chip) -> None:
    """A large lattice has no room for chains round a fault, and the search is slow to fail."""
    if graph.n_spins > _MOST_SPINS_REROUTED and (placements := _placements(graph, chip)):
        n_faults = min(_n_faults(graph, chip, places) for places in placements)
        raise InputError(
            f"The model's graph is part of a {chip.topology} lattice, but wherever it lies on this"
            f" chip, at least {n_faults} of its qubits or couplers do not work. Build it on the"
            " working graph, as BoltzmannMachine.on_chip does, or search for chains, which may take"
            " minutes and fail, with embedding=general."
        )


def _general(graph: Graph, chip: Chip, seed: int) -> Iterator[Chains]:
    search = ocean("minorminer").find_embedding
    yield from _repeatedly(
        graph, chip, lambda s, t: search(s, t, random_seed=seed, timeout=_SEARCH_SECONDS, tries=3)
    )


def _repeatedly(graph: Graph, chip: Chip, search: Callable[..., Any]) -> Iterator[Chains]:
    """Search again among the qubits left over, while they are plenty."""
    source, free = nx.Graph(graph.edges.tolist()), chip.graph.copy()
    alone = [spin for spin in range(graph.n_spins) if spin not in source]
    for _ in range(_MOST_SEARCHES):
        found = dict(search(source, free)) if graph.n_edges else {}
        free.remove_nodes_from([q for chain in found.values() for q in chain])
        if len(found) < len(source) or len(free) < len(alone):
            return
        found |= {spin: [qubit] for spin, qubit in zip(alone, list(free), strict=False)}
        free.remove_nodes_from([found[spin][0] for spin in alone])
        yield [list(found[spin]) for spin in range(graph.n_spins)]
        if len(free) < 4 * sum(map(len, found.values())):
            return


_FINDERS = {"native": _native, "biclique": _biclique, "general": _general, "adachi": _adachi}
