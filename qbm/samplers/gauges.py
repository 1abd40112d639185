"""Spin-reversal gauges, which turn a sampler's fixed biases into noise."""

from dataclasses import dataclass, replace

import numpy as np

from qbm.ising import Array, Graph, Problem, Samples
from qbm.samplers.abilities import Abilities, Plan
from qbm.samplers.base import Sampler, State
from qbm.support.errors import SamplerError, check_choice, check_count

_READS_PER_COPY = 32  # a QPU's programming takes as long as some 70 reads


@dataclass(frozen=True, kw_only=True)
class Gauged(Sampler):
    """Shares each problem's reads among at least `n_gauges` copies of it with some spins flipped.

    `gauges` is "random", or "layers" for Adachi's four in turn: none, either layer flipped, and
    both. `inner` finds each copy's "gauges" and original "rows" in its state, for its records.
    `initial` (batch, n_starts, n_spins) holds the starts that the copies take in turn.
    """

    name = "gauged"
    inner: Sampler
    gauges: str = "random"
    n_gauges: int = 1

    def __post_init__(self) -> None:
        check_choice("gauges", self.gauges, ("random", "layers"))
        check_count("n_gauges", self.n_gauges, high=10_000)

    def __str__(self) -> str:
        return str(self.inner)

    @property
    def abilities(self) -> Abilities:
        inner = self.inner.abilities
        cost = inner.cost and inner.cost._replace(plan=self._plan)
        return Abilities(inner.transverse_field, inner.starts, limits=inner.limits, cost=cost)

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State:
        return self.inner.prepare(problem, rng)

    def calibrate(self, problem: Problem, state: State, rng: np.random.Generator) -> State:
        return self.inner.calibrate(problem, state, rng)

    def _n_turns(self, state: State, n_reads: int, batch: int) -> int:
        """A device gets as many gauges as fill it, and as keep each within its limit of reads."""
        cost = self.inner.abilities.cost
        n_copies, most_reads = cost.capacity(state) if cost else (1, n_reads)
        side_by_side = min(n_copies // batch, n_reads // _READS_PER_COPY)
        n_gauges = max(self.n_gauges, 4 * (self.gauges == "layers"))
        return min(n_reads, max(n_gauges, -(-n_reads // most_reads), side_by_side))

    def _fewest(self, state: State) -> int:
        """The gauges that are asked for, or that the limit of reads needs."""
        return self._n_turns(state, self.n_reads, batch=2**31)

    def _plan(self, state: State, n_reads: int, batch: int) -> Plan:
        cost, n_turns = self.inner.abilities.cost, self._n_turns(state, n_reads, batch)
        assert cost
        return cost.plan(state, -(-n_reads // n_turns), batch * n_turns)

    def read(
        self, problem: Problem, state: State, rng: np.random.Generator, initial: Array | None = None
    ) -> tuple[Samples, State]:
        n_turns, edges = self._n_turns(state, self.n_reads, problem.batch), problem.graph.edges
        if initial is not None:  # each start gets as many copies
            n_starts = initial.shape[1]
            n_turns = n_starts * max(n_turns // n_starts, -(-self._fewest(state) // n_starts))
        rows, turns = np.divmod(np.arange(problem.batch * n_turns), n_turns)
        signs, copies = self._signs(problem.graph, turns, rng), problem.rows(rows)
        couplings = copies.couplings * (signs[:, edges[:, 0]] * signs[:, edges[:, 1]])
        copies = replace(copies, fields=copies.fields * signs, couplings=couplings)
        inner = self.inner.with_reads(-(-self.n_reads // n_turns))
        starts = None if initial is None else (initial[rows, turns % n_starts] * signs)[:, None]
        reads, state = inner.read(copies, state | {"gauges": signs, "rows": rows}, rng, starts)

        # Where the reads do not share out evenly, the first gauges have one too many.
        due, places = (self.n_reads + turns[:, None]) // n_turns, np.arange(reads.counts.shape[1])
        counts = reads.counts * ((places < due) | (places != inner.n_reads - 1))
        counts = counts.reshape(problem.batch, -1)
        order = np.arange(counts.shape[1])
        if initial is not None:  # so that read k goes on from start k, and round again
            order = order.reshape(n_turns, -1).T.ravel()[: self.n_reads]
            counts = reads.counts.reshape(problem.batch, -1)[:, order]
        if not counts.any(axis=1).all():
            raise SamplerError(
                "No read of a problem passed the vote. Lower it, or take more reads."
            )
        spins = (reads.spins * signs[:, None]).reshape(problem.batch, -1, problem.n_spins)[:, order]
        kept = [(row[n > 0], n[n > 0]) for row, n in zip(spins, counts, strict=True)]
        state = {key: value for key, value in state.items() if key not in ("gauges", "rows")}
        return Samples.from_rows(problem, kept), state

    def _signs(self, graph: Graph, turns: Array, rng: np.random.Generator) -> Array:
        if self.gauges == "random":
            return 2 * rng.integers(2, size=(len(turns), graph.n_spins), dtype=np.int8) - 1
        layer = np.isin(np.arange(graph.n_spins), graph.colours[0]).astype(int)
        return (1 - 2 * (turns[:, None] >> layer & 1)).astype(np.int8)
