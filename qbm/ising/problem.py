"""A batch of transverse-field Ising problems on one graph."""

import math
from dataclasses import dataclass, replace

import numpy as np

from qbm.ising.graph import Array, Graph
from qbm.support.errors import InputError

MAX_BIAS = 1e15  # its square is still a number in single precision
MAX_BETA = 1e30  # with more, the biases that matter are too small for single precision


@dataclass(frozen=True, eq=False)
class Problem:
    """A batch of Ising problems on one graph.

    Row r has the state exp(-beta H) / Z, with spins s = +-1 and

        H = offset_r + sum_i h_ri s_i + sum_(ij) J_gij s_i s_j - gamma sum_i sigma^x_i.

    Attributes
    ----------
    graph
        A `LayeredGraph` or a `SparseGraph`.
    fields : (batch, n_spins)
        h.
    couplings : (groups, n_edges)
        J. The rows are split into equal, consecutive groups, and group g uses `couplings[g]`.
    offset : (batch,)
        A constant energy.
    beta, gamma
        The inverse temperature, and the transverse field.

    Examples
    --------
    >>> pair = qbm.ising.Problem.single(qbm.ising.LayeredGraph((1, 1)), [0, 0], [-1])
    >>> pair.energies(np.array([[[1, 1], [1, -1]]]))
    array([[-1.,  1.]])
    """

    graph: Graph
    fields: Array
    couplings: Array
    offset: Array
    beta: float = 1.0
    gamma: float = 0.0

    def __post_init__(self) -> None:
        """The kernels do not check bounds."""
        fields, couplings, graph = self.fields.shape, self.couplings.shape, self.graph
        if fields[1:] != (graph.n_spins,) or couplings[1:] != (graph.n_edges,):
            raise InputError(
                f"Fields of shape {fields} and couplings of shape {couplings} do not fit a graph of"
                f" {graph.n_spins:,} spins and {graph.n_edges:,} edges."
            )
        if fields[0] % max(couplings[0], 1) or len(self.offset) != fields[0]:
            raise InputError(
                f"{fields[0]:,} rows of fields need one offset each, and cannot be shared among"
                f" {couplings[0]:,} rows of couplings unless they split evenly."
            )

    def check_finite(self) -> None:
        """Refuse biases, and a beta, that the kernels cannot hold."""
        largest = np.max([np.abs(part).max(initial=0) for part in (self.fields, self.couplings)])
        if not np.isfinite(largest + self.offset.sum()):
            raise InputError("The problem has a field, coupling or offset that is NaN or infinite.")
        if self.beta > MAX_BETA:
            raise InputError(
                f"beta is {self.beta:g}; the limit is {MAX_BETA:g}. Rescale the model."
            )
        if largest * max(self.beta, 1) > MAX_BIAS:
            raise InputError(
                f"The problem has a bias of {largest:.3g} at beta {self.beta:g}. The limit is"
                f" {MAX_BIAS:g}, for a bias and for beta times a bias. Rescale the model."
            )

    @classmethod
    def single(
        cls, graph: Graph, fields: Array, couplings: Array, beta: float = 1.0, gamma: float = 0.0
    ) -> "Problem":
        """A batch of one, from `fields` (n_spins,) and `couplings` (n_edges,)."""
        h, j = np.asarray(fields, float), np.asarray(couplings, float)
        problem = cls(graph, h[None], j[None], np.zeros(1), beta, gamma)
        problem.check_finite()
        return problem

    @property
    def batch(self) -> int:
        """The number of rows."""
        return len(self.fields)

    @property
    def n_spins(self) -> int:
        return self.graph.n_spins

    @property
    def n_groups(self) -> int:
        """The number of sets of couplings."""
        return len(self.couplings)

    def by_group(self, values: Array) -> Array:
        """(batch, ..., k) as (groups, everything between, k)."""
        if values.ndim == 3 and len(values) == len(self.couplings):
            return values
        middle = math.prod(values.shape[:-1]) // self.n_groups
        return values.reshape(self.n_groups, middle, values.shape[-1])

    def rows(self, indices: Array) -> "Problem":
        """The batch of these rows, which may repeat."""
        groups = indices // (self.batch // self.n_groups) if self.n_groups > 1 else slice(None)
        return replace(
            self,
            fields=self.fields[indices],
            couplings=self.couplings[groups],
            offset=self.offset[indices],
        )

    def local_fields(self, spins: Array, onto: Array | None = None) -> Array:
        """dE/ds_i = h_i + sum_j J_ij s_j, for `spins` (batch, n_reads, n_spins)."""
        sums = self.graph.neighbour_sums(self.couplings, self.by_group(spins), onto)
        fields = self.fields if onto is None else self.fields.take(onto, axis=1)
        sums = sums.reshape(*spins.shape[:2], fields.shape[1])
        sums += fields[:, None].astype(sums.dtype)
        return sums

    def coupling_energies(self, spins: Array) -> Array:
        """sum_(ij) J_ij s_i s_j as (batch, n_reads), for `spins` (batch, n_reads, n_spins)."""
        grouped = self.by_group(spins)
        # Every edge of a bipartite graph has exactly one end in the first colour.
        bipartite = len(self.graph.colours) <= 2
        ends = self.graph.colours[0] if bipartite else np.arange(self.n_spins)
        sums = self.graph.neighbour_sums(self.couplings, grouped, ends)
        energies = np.einsum("grn,grn->gr", sums, grouped[..., ends])
        return energies.reshape(spins.shape[:2]) / (1 if bipartite else 2)

    def energies(self, spins: Array) -> Array:
        """The classical energy (batch, n_reads), offset included."""
        linear = (spins @ self.fields[..., None])[..., 0]
        return self.offset[:, None] + linear + self.coupling_energies(spins)

    def typical_field(self) -> float:
        """The root mean square local field of random states."""
        fields = np.vdot(self.fields, self.fields) / self.batch
        couplings = 2 * np.vdot(self.couplings, self.couplings) / self.n_groups
        return float(np.sqrt((fields + couplings) / max(self.n_spins, 1)))

    def largest_fields(self) -> Array:
        """`|h_i| + sum_j |J_ij|` as (batch, n_spins)."""
        absolute = replace(self, fields=np.abs(self.fields), couplings=np.abs(self.couplings))
        return absolute.local_fields(np.ones((self.batch, 1, self.n_spins)))[:, 0]
