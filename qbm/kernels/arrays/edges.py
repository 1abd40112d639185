"""Loops over the edges of a sparse graph."""

import numpy as np

from qbm.kernels.arrays.lanes import LANES, fma, lane_sum, load, splat
from qbm.support.compute import kernel
from qbm.support.state import Array


@kernel
def sparse_neighbour_sums(
    starts: Array, neighbours: Array, edges: Array, onto: Array, couplings: Array, spins: Array
) -> Array:
    sums = np.zeros((len(spins), len(onto), spins.shape[2]), spins.dtype)
    for group in range(len(spins)):
        for k in range(len(onto)):
            own = sums[group, k]
            for entry in range(starts[onto[k]], starts[onto[k] + 1]):
                coupling, beside = couplings[group, edges[entry]], spins[group, neighbours[entry]]
                for row in range(len(own)):
                    own[row] += coupling * beside[row]
    return sums


@kernel
def sparse_pair_sums(edges: Array, left: Array, right: Array) -> Array:
    sums, n_vectors = np.empty((len(left), len(edges)), left.dtype), left.shape[2] // LANES
    for group in range(len(left)):
        for edge in range(len(edges)):
            first, second = left[group, edges[edge, 0]], right[group, edges[edge, 1]]
            lanes = splat(left.dtype.type(0))
            for k in range(n_vectors):
                lanes = fma(load(first, k), load(second, k), lanes)
            total = lane_sum(lanes) if n_vectors else 0.0
            for row in range(n_vectors * LANES, len(first)):
                total += first[row] * second[row]
            sums[group, edge] = total
    return sums


@kernel
def colour_breadth_first(starts: Array, neighbours: Array) -> Array:
    n_spins = len(starts) - 1
    unseen, queued = -1, n_spins
    colour = np.full(n_spins, unseen)
    barred_for = np.full(n_spins + 1, -1)
    queue = np.empty(n_spins, np.int64)
    head = tail = 0
    for root in range(n_spins):
        if colour[root] == unseen:
            queue[tail], colour[root] = root, queued
            tail += 1
        while head < tail:
            spin = queue[head]
            head += 1
            for other in neighbours[starts[spin] : starts[spin + 1]]:
                if colour[other] == unseen:
                    queue[tail], colour[other] = other, queued
                    tail += 1
                barred_for[colour[other]] = spin
            colour[spin] = 0
            while barred_for[colour[spin]] == spin:
                colour[spin] += 1
    return colour


@kernel
def neighbours_of(heads: Array, tails: Array, side: Array) -> tuple[Array, int]:
    """The neighbours of the spins in `side`, and how many edges have just one end in it."""
    reached, n_crossing = np.zeros_like(side), 0
    for edge in range(len(heads)):
        head, tail = np.uint32(heads[edge]), np.uint32(tails[edge])
        if side[head]:
            reached[tail] = True
        if side[tail]:
            reached[head] = True
        n_crossing += side[head] != side[tail]
    return reached, n_crossing


@kernel
def place_in_block(
    heads: Array, tails: Array, share: Array, couplings: Array, block: Array
) -> None:
    for edge in range(len(heads)):
        block[share[heads[edge]] + share[tails[edge]]] = couplings[edge]
