"""An embedding at work: spreading a problem over qubits, and reading spins back from chains."""

from typing import Any

import dimod
import numpy as np

from qbm.ising import Array, Graph
from qbm.samplers.hardware.chip import Chip


class Wiring:
    """The used qubits come copy by copy, and within a copy chain by chain.

    A slot is copy x n_spins + spin. Each field is split evenly over its chain, and each coupling
    over all couplers between its two chains.
    """

    def __init__(self, graph: Graph, chip: Chip, owners: Array) -> None:
        self.graph, self.chip, self.n_copies = graph, chip, len(owners)
        n_spins = graph.n_spins
        copies, qubits = np.nonzero(owners >= 0)
        slots = copies * n_spins + owners[copies, qubits]
        order = np.argsort(slots, kind="stable")
        self._qubits, self._slots = qubits[order], slots[order]
        self.labels = [chip.labels[qubit] for qubit in self._qubits]
        self.lengths = np.bincount(slots, minlength=self.n_copies * n_spins)
        self._starts = np.concatenate([[0], np.cumsum(self.lengths)])

        place = np.full(len(chip.labels), -1)
        place[self._qubits] = np.arange(len(qubits))
        ends = place[chip.couplers]
        ends = np.sort(ends[(ends >= 0).all(axis=1)])
        ends = ends[np.argsort(ends[:, 0], kind="stable")]
        (copy, other_copy), (i, j) = np.divmod(self._slots[ends].T, n_spins)
        keys = np.append(
            np.sort(graph.edges) @ [n_spins, 1], n_spins**2
        )  # the last matches nothing
        by_key = np.argsort(keys)
        edges = by_key[np.searchsorted(keys, i * n_spins + j, sorter=by_key)]
        wanted = (copy == other_copy) & ((i == j) | (keys[edges] == i * n_spins + j))
        self._ends, self._copy, self._edge = ends[wanted], copy[wanted], edges[wanted]
        self._in_chain = (i == j)[wanted]
        self._edge[self._in_chain] = graph.n_edges
        counts = np.zeros((self.n_copies, graph.n_edges + 1), int)
        np.add.at(counts, (self._copy, self._edge), 1)
        self._n_couplers = counts[self._copy, self._edge]
        self.wired = (counts[:, :-1] > 0).all(axis=0)

    def n_qubits(self, n_copies: int) -> int:
        return int(self._starts[n_copies * self.graph.n_spins])

    def sum_loads(self) -> tuple[Array, Array, tuple[float, float]]:
        """For each limited sum: its chain couplers, its share of others, and the range."""
        limited = self.chip.coupling_sums
        pairs = map(tuple, np.sort(self._qubits[self._ends]).tolist())
        loads = np.column_stack([self._in_chain, ~self._in_chain / self._n_couplers])
        load = dict(zip(pairs, loads.tolist(), strict=True))
        used = np.isin(np.arange(len(self.chip.labels)), self._qubits)
        totals = [(0, 0)] + [
            np.sum([load.get((u, v), (0, 0)) for u, v in np.sort(couplers).tolist()], axis=0)
            for couplers in limited[0]
            if used[couplers].all(axis=1).any()
        ]
        links, others = np.transpose(totals)
        return links, others, limited[1]

    def program(self, fields: Array, couplings: Array, chain_strength: float) -> dimod.BQM:
        """The first copies, from `fields` (copies, n_spins) and `couplings` (copies, n_edges)."""
        n_qubits, n_couplers = self.n_qubits(len(fields)), np.searchsorted(self._copy, len(fields))
        slots, used = self._slots[:n_qubits], slice(n_couplers)
        spread = np.pad(couplings, ((0, 0), (0, 1)))[self._copy[used], self._edge[used]]
        values = np.where(self._in_chain[used], -chain_strength, spread / self._n_couplers[used])
        return dimod.BQM.from_numpy_vectors(
            fields.ravel()[slots] / self.lengths[slots],
            (self._ends[used, 0], self._ends[used, 1], values),
            0.0,
            dimod.SPIN,
            variable_order=self.labels[:n_qubits],
        )

    def spread(self, spins: Array) -> dict[Any, int]:
        """Each used qubit, with its chain's value in `spins` (copies, n_spins)."""
        values = spins.ravel()[self._slots[: self.n_qubits(len(spins))]].astype(int)
        return dict(zip(self.labels, values.tolist(), strict=False))

    def vote(self, qubits: Array, n_copies: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """From reads (n_reads, used qubits): spins, and the share of each chain that agrees.

        Both are (copies, n_reads, n_spins). A coin settles a tie, where Ocean's vote says +1.
        """
        n_slots = n_copies * self.graph.n_spins
        sums = np.add.reduceat(qubits, self._starts[:n_slots], axis=1, dtype=np.int16)
        spins = np.sign(2 * sums + 2 * rng.integers(2, size=sums.shape, dtype=np.int16) - 1)
        agreement = (1 + np.abs(sums) / self.lengths[:n_slots]) / 2
        shape = len(qubits), n_copies, self.graph.n_spins
        return spins.astype(np.int8).reshape(shape).swapaxes(0, 1), agreement.reshape(
            shape
        ).swapaxes(0, 1)
