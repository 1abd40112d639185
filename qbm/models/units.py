"""Parameters for units that take other values than -1 and 1, and the way to spins and back."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qbm.ising import Array, Graph, Problem
from qbm.models.clamping import Clamp


@dataclass(frozen=True, eq=False)
class Units:
    """E = -sum_i b_i x_i - sum_(ij) w_ij x_i x_j, where x_i = mid_i + half_i s_i.

    `mid` and `half` are (n_spins,). Parameters are (batch, n_spins + n_edges): b, and then w.
    """

    graph: Graph
    mid: Array
    half: Array

    @cached_property
    def scales(self) -> Array:
        """Where every `mid` is 0, the fields and couplings are the parameters times these."""
        half = self.half[None, None]
        return -np.append(self.half, self.graph.pair_sums(half, half))

    @cached_property
    def _is_centred(self) -> bool:
        return not self.mid.any()

    def _pull(self, weights: Array) -> Array:
        return self.graph.neighbour_sums(weights, self.mid[None, None])[:, 0]

    def problem(self, parameters: Array, beta: float = 1.0, gamma: float = 0.0) -> Problem:
        n, scaled, offset = len(self.mid), parameters * self.scales, np.zeros(len(parameters))
        fields, couplings = (np.ascontiguousarray(part) for part in (scaled[:, :n], scaled[:, n:]))
        if not self._is_centred:
            pull = self._pull(parameters[:, n:])
            fields, offset = fields - self.half * pull, -(parameters[:, :n] + pull / 2) @ self.mid
        return Problem(self.graph, fields, couplings, offset, beta, gamma)

    def parameters(self, problem: Problem) -> Array:
        """The inverse of `problem`, but for the offset."""
        n, parameters = len(self.mid), np.hstack([problem.fields, problem.couplings]) / self.scales
        parameters[:, :n] -= self._pull(parameters[:, n:])
        return parameters

    def gradient(self, by_fields: Array, by_couplings: Array, by_offset: float) -> Array:
        """By the parameters, for each row (batch, ...) of these. One F has 1 as `by_offset`."""
        n, slopes = len(self.mid), np.hstack([by_fields, by_couplings]) * self.scales
        if not self._is_centred:
            ends = np.empty((len(slopes), 2, n))
            ends[:, 0], ends[:, 1] = slopes[:, :n] - by_offset / 2 * self.mid, self.mid
            slopes[:, n:] += self.graph.pair_sums(ends, ends[:, ::-1].copy())
            slopes[:, :n] -= by_offset * self.mid
        return slopes

    def clipped(
        self, parameters: Array, clamp: Clamp, n_terms: Array,
        limits: tuple[float, float | Array], beta: float,
    ) -> Array:  # fmt: skip
        """Parameters whose clamped problems keep the `limits` on beta x field and beta x coupling.

        Free unit i has at most `n_terms[i]` held neighbours that are not 0, its bias counting as
        one. Where `mid` is not 0, the couplings among free units may use up half of a field.
        """
        n, free, edges = len(self.mid), clamp.free, self.graph.edges
        inner, reach = n + clamp.free_edges, limits[0] / beta / self.half[free].max()
        largest = limits[1] / beta / -self.scales[inner]
        if not self._is_centred and len(inner):
            degree = np.bincount(clamp.graph.edges.ravel()).max()
            largest = np.minimum(largest, reach / (2 * self.mid.max() * degree))
        weights = parameters[:, inner].clip(-largest, largest)
        pull = clamp.graph.neighbour_sums(weights, self.mid[None, None, free])[:, 0]
        room = np.full((len(parameters), n), np.inf)
        room[:, free] = (reach - np.abs(pull)) / n_terms.clip(1)
        bounds = np.hstack([room, room[:, edges].min(axis=2)])
        clipped = parameters.clip(-bounds, bounds)
        clipped[:, inner] = weights
        return clipped
