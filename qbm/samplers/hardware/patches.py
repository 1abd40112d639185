"""A part of a chip's working graph to serve as a machine, and the places of its visible units."""

import networkx as nx
import numpy as np

from qbm.ising import Array
from qbm.samplers.hardware.chip import Chip
from qbm.support.errors import InputError

_N_CENTRES = 24


def densest_patch(chip: Chip, n_qubits: int, rng: np.random.Generator) -> nx.Graph:
    """The qubits nearest to a centre by diffusion, then improved by swaps, for the best centre."""
    if n_qubits > len(chip.labels):
        raise InputError(f"The chip has {len(chip.labels):,} working qubits, not {n_qubits:,}.")
    links = nx.to_scipy_sparse_array(chip.graph, dtype=float)
    degrees, patches = links.sum(axis=1).clip(1), []
    for centre in rng.choice(len(degrees), _N_CENTRES):
        heat = (np.arange(len(degrees)) == centre).astype(float)
        for step in range(200):
            heat = (heat + links @ (heat / degrees)) / 2
            if step >= 3 and np.count_nonzero(heat) >= min(8 * n_qubits, 0.95 * len(heat)):
                break
        inside = np.zeros(len(heat))
        inside[np.argsort(-heat / degrees, kind="stable")[:n_qubits]] = 1
        patches.append(_improved(links, inside))
    chosen = np.flatnonzero(max(patches, key=lambda inside: inside @ links @ inside))
    patch = nx.empty_graph(chip.labels[k] for k in chosen)
    among = chip.couplers[np.isin(chip.couplers, chosen).all(axis=1)]
    patch.add_edges_from((chip.labels[u], chip.labels[v]) for u, v in among)
    return patch


def _improved(links: Array, inside: Array) -> Array:
    """Swap the least linked qubit inside for the best linked one outside, while that gains."""
    while True:
        inside[worst := np.argmin(np.where(inside, links @ inside, np.inf))] = 0
        n_links = np.where(inside, -1, links @ inside)
        if n_links.max() <= n_links[worst]:
            inside[worst] = 1
            return inside
        inside[n_links.argmax()] = 1


def spread_out(graph: nx.Graph, n_visible: int, rng: np.random.Generator) -> list[object]:
    """Each visible unit in turn takes the node with most hidden neighbours, less visible ones."""
    links, nodes = nx.to_scipy_sparse_array(graph, dtype=float, weight=None), list(graph)
    signs, ties = np.ones(len(nodes)), rng.random(len(nodes)) / 2
    for _ in range(n_visible):
        signs[np.argmax(np.where(signs > 0, links @ signs + ties, -np.inf))] = -1
    return [nodes[k] for k in rng.permutation(np.flatnonzero(signs < 0))]
