"""Chimera, Pegasus and Zephyr qubits as vertical and horizontal segments, and bicliques on them.

Segments that cross are coupled, and so are consecutive segments of a line. A window of vertical
lines for one layer and horizontal lines for the other is therefore a complete bipartite graph.
minorminer's biclique search finds the same layout, but for one copy at a time, in 15 s on
Pegasus, and with a cache of many megabytes in the Python installation.
"""

from collections.abc import Iterator

import networkx as nx
import numpy as np

from qbm.ising import Array
from qbm.samplers.hardware.chip import Chip, perfect_graph

Chains = list[list[int]]


def _segment(graph: nx.Graph, label: int) -> tuple[int, int, int, int]:
    """Direction (0 is vertical), line, and where along it the qubit starts and ends."""
    family, tile = graph.graph["family"], graph.graph["tile"]
    index = graph.nodes[label][f"{family}_index"]
    if family == "chimera":
        row, column, u, k = index
        across, along = (row, column) if u else (column, row)
        return u, across * tile + k, along * tile, (along + 1) * tile
    if family == "pegasus":
        u, w, k, z = index
        start = 12 * z + graph.graph["horizontal_offsets" if u else "vertical_offsets"][k]
        return u, 12 * w + k, start, start + 12
    u, w, k, j, z = index
    start = (2 * z + j) * 2 * tile
    return u, (2 * w + j) * tile + k, start, start + 4 * tile


def segments(chip: Chip) -> tuple[list[int], Array]:
    """Every qubit of the perfect chip, dead or not, with its `_segment`."""
    graph = perfect_graph(str(chip.topology), chip.shape)
    return list(graph), np.array([_segment(graph, label) for label in graph])


class Lattice:
    def __init__(self, chip: Chip) -> None:
        labels, everything = segments(chip)
        place = {label: k for k, label in enumerate(labels)}
        self.direction, self.line, start, end = everything[[place[q] for q in chip.labels]].T
        self.n_lines = int(everything[:, 1].max()) + 1
        self._step = start // (end - start)
        n_steps = int(self._step.max()) + 1
        self._qubits = np.full((2, self.n_lines, n_steps), -1)
        self._qubits[self.direction, self.line, self._step] = np.arange(len(start))
        # crossings[u, a, b]: the step at which line a of direction u meets line b, or -1.
        self.crossings = np.full((2, self.n_lines, self.n_lines), -1)
        linked = np.zeros((2, self.n_lines, n_steps), bool)
        for p, q in (chip.couplers.T, chip.couplers.T[::-1]):
            across = self.direction[p] != self.direction[q]
            at = self.direction[p], self.line[p]
            self.crossings[at[0][across], at[1][across], self.line[q][across]] = self._step[p][
                across
            ]
            onward = ~across & (self.line[p] == self.line[q]) & (self._step[p] == self._step[q] + 1)
            linked[at[0][onward], at[1][onward], self._step[p][onward]] = True
        self._gaps = np.cumsum(~linked, axis=2)  # equal at two steps if the line is whole between

    def whole_lines(self, u: int, n_lines: int, n_across: int) -> Chains:
        """Adachi's chains: the first lines' working qubits, as far as the other layer reaches."""
        reach = self.crossings[u, :n_lines, :n_across].max() + 1
        return [[int(q) for q in line if q >= 0] for line in self._qubits[u, :n_lines, :reach]]

    def bicliques(self, sizes: tuple[int, int]) -> Iterator[Chains]:
        """Copies that share no qubit, with the shortest chains that the chip allows."""
        starts, windows = range(self.line.min(), self.n_lines, 4), []
        for turned in (False, True)[: 1 + (sizes[0] != sizes[1])]:
            for x, y in ((x, y) for x in starts for y in starts):
                if window := self._window((x, y), sizes[::-1] if turned else sizes):
                    lengths = [int((last - first).max()) for _, first, last in window]
                    total = sum(int((last - first).sum()) for _, first, last in window)
                    windows.append(((max(lengths), min(lengths), total), turned, window))
        windows.sort(key=lambda entry: entry[0])
        used: set[int] = set()
        for quality, turned, window in windows:
            if quality[:2] > windows[0][0][:2]:  # longer chains would run at another temperature
                return
            sides = [
                [
                    self._qubits[u, line, a : b + 1].tolist()
                    for line, a, b in zip(*side, strict=True)
                ]
                for u, side in enumerate(window)
            ]
            chains = sides[turned] + sides[not turned]
            if used.isdisjoint(qubits := [q for chain in chains for q in chain]):
                used.update(qubits)
                yield chains

    def _window(
        self, corner: tuple[int, int], sizes: tuple[int, int]
    ) -> list[tuple[Array, Array, Array]]:
        """Each direction's lines, and their first and last steps. Faulty lines are skipped."""
        spare = [list(range(start, self.n_lines)) for start in corner]
        while all(len(lines) >= size for lines, size in zip(spare, sizes, strict=True)):
            lines = [np.array(lines[:size]) for lines, size in zip(spare, sizes, strict=True)]
            steps = [self.crossings[u][lines[u]][:, lines[1 - u]] for u in (0, 1)]
            window = [(lines[u], steps[u].min(axis=1), steps[u].max(axis=1)) for u in (0, 1)]
            faults = [(side < 0).mean(axis=1) for side in steps]
            if not faults[0].any():
                self._lengthen_lone_qubits(window)
                faults = [
                    self._gaps[u, side, first] != self._gaps[u, side, last]
                    for u, (side, first, last) in enumerate(window)
                ]
            u = int(faults[1].max() > faults[0].max())
            if not faults[u].any():
                return window
            del spare[u][int(faults[u].argmax())]
        return []

    def _lengthen_lone_qubits(self, window: list[tuple[Array, Array, Array]]) -> None:
        """Chains freeze early in an anneal, so a lone qubit among them would be far colder."""
        if any((last > first).any() for _, first, last in window):
            for _, first, last in window:
                alone, at_start = first == last, first == 0
                first -= alone & ~at_start
                last += alone & at_start
