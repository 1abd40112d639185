"""Matrices cut into squares of LANES x LANES, and their products with spins by look-ups.

Four spins have only sixteen states. Their sixteen possible contributions to LANES sums are
tabulated once and shared by many rows of spins, so one addition does the work of four
multiply-adds (the "Four Russians" method). LANES spins of a row are the bits of one word.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qbm.support.compute import inlined, kernel
from qbm.support.lanes import (
    LANES,
    aligned,
    as_single,
    fma,
    interleaved,
    lane_sum,
    load,
    load_at,
    positive_bits,
    splat,
    store,
    store_at,
)  # fmt: skip

Array = NDArray[Any]

TABLE_ROWS = 16 * LANES // 4
CHUNK = 128  # rows whose sums (16 kB) share the first-level cache with their tables (16 kB)
_FEWEST_PRODUCTS = 2**20  # multiply-adds, below which BLAS has finished before a table is made
_NARROWEST = 24


def n_blocks(size: int) -> int:
    return -(-size // LANES)


def matmul(left: Array, right: Array, out: Array | None = None) -> Array:
    """`left @ right` in the precision of `left`, for matrices or stacks of them.

    It is several times as fast for large matrices in single precision, if either holds only -1
    and 1. `out` must be contiguous.
    """
    (n_rows, n_terms), n_columns = left.shape[-2:], right.shape[-1]
    if (
        n_rows * n_terms * n_columns >= _FEWEST_PRODUCTS
        and left.dtype == np.float32
        and min(n_rows, n_terms, n_columns) >= _NARROWEST
        and left.size + right.size == (n_rows + n_columns) * n_terms
    ):
        first, second = left[(0,) * (left.ndim - 2)], right[(0,) * (right.ndim - 2)]
        for signs, matrix, turned in ((first, second, False), (second.T, first.T, True)):
            if (words := words_of(signs)) is not None:
                shape = (1,) * (max(left.ndim, right.ndim) - 2) + (n_rows, n_columns)
                out = np.empty(shape, np.float32) if out is None else out
                scratch = aligned(TABLE_ROWS, zeros=False), aligned(CHUNK), aligned(2, LANES)
                _multiply(words, cut(matrix), out.reshape(n_rows, n_columns), turned, *scratch)
                return out
    return np.matmul(left, right.astype(left.dtype, copy=False), out=out)


def _by_rows(matrix: Array) -> tuple[Array, bool]:
    """The matrix or its transpose, whichever has contiguous rows; and if it is the transpose."""
    if matrix.strides[1] == matrix.itemsize:
        return matrix, False
    return (matrix.T, True) if matrix.strides[0] == matrix.itemsize else (matrix.copy(), False)


def cut(matrix: Array, out: Array | None = None) -> Array:
    """(column blocks, row blocks, LANES, LANES) in single precision, padded with zeros."""
    shape = n_blocks(matrix.shape[1]), n_blocks(matrix.shape[0]), LANES
    squares = aligned(*shape, zeros=False) if out is None else out.reshape(*shape, LANES)
    _cut(*_by_rows(matrix), squares, aligned(2, LANES))
    return squares


def words_of(signs: Array) -> Array | None:
    """(blocks, rows), with a bit set for each 1; or `None` unless all values are -1 or 1."""
    if abs(signs[0, 0]) != 1:
        return None
    words = np.empty((n_blocks(signs.shape[1]), len(signs)), np.uint32)
    return words if _pack(*_by_rows(signs), words, aligned(3, LANES)) else None


@inlined
def transpose(square: Array, result: Array, scratch: Array) -> None:
    """Five perfect shuffles move every bit of an index from the row to the column."""
    _shuffle(square, result)
    for _ in range(2):
        _shuffle(result, scratch)
        _shuffle(scratch, result)


@inlined
def _shuffle(square: Array, result: Array) -> None:
    for k in range(LANES // 2):
        low, high = interleaved(load(square, k), load(square, k + LANES // 2))
        store(result, 2 * k, low)
        store(result, 2 * k + 1, high)


@inlined
def _read(matrix: Array, top: int, left: int, square: Array, padding: float) -> None:
    width = min(LANES, matrix.shape[1] - left)
    for k in range(LANES):
        if top + k < len(matrix) and width == LANES:
            store(square, k, as_single(load_at(matrix, top + k, left)))
            continue
        store(square, k, splat(np.float32(padding)))
        for lane in range(width if top + k < len(matrix) else 0):
            square[k, lane] = matrix[top + k, left + lane]


@inlined
def write(square: Array, matrix: Array, top: int, left: int) -> None:
    """As much of the square as fits."""
    width = min(LANES, matrix.shape[1] - left)
    for k in range(min(LANES, len(matrix) - top)):
        if width == LANES:
            store_at(matrix, top + k, left, load(square, k))
            continue
        for lane in range(width):
            matrix[top + k, left + lane] = square[k, lane]


@kernel
def _cut(matrix: Array, turned: bool, squares: Array, scratch: Array) -> None:
    for i in range(-(-len(matrix) // LANES)):
        for j in range(-(-matrix.shape[1] // LANES)):
            _read(matrix, LANES * i, LANES * j, scratch[0] if turned else squares[j, i], 0.0)
            if turned:
                transpose(scratch[0], squares[i, j], scratch[1])


@kernel
def _pack(signs: Array, turned: bool, words: Array, scratch: Array) -> bool:
    for i in range(-(-len(signs) // LANES)):
        for j in range(-(-signs.shape[1] // LANES)):
            _read(signs, LANES * i, LANES * j, scratch[0], 1.0)
            if turned:
                transpose(scratch[0], scratch[1], scratch[2])
            square, block, top = (scratch[1], i, j) if turned else (scratch[0], j, i)
            misses = splat(np.float32(0))
            for k in range(min(LANES, words.shape[1] - LANES * top)):
                row = load(square, k)
                words[block, LANES * top + k] = positive_bits(row)
                miss = fma(row, row, -1.0)
                misses = fma(miss, miss, misses)
            if lane_sum(misses) != 0:
                return False
    return True


@inlined
def tabulate(square: Array, table: Array) -> None:
    """Row 16 g + b of `table` is the sum from the g-th four spins, in the state of the bits b."""
    for group in range(LANES // 4):
        a, b = load(square, 4 * group), load(square, 4 * group + 1)
        c, d = load(square, 4 * group + 2), load(square, 4 * group + 3)
        row = 16 * group
        for high in ((c + d) * -1, c - d, d - c, c + d):
            store(table, row, high - (a + b))
            store(table, row + 1, high + (a - b))
            store(table, row + 2, high - (a - b))
            store(table, row + 3, high + (a + b))
            row += 4


@inlined
def look_up(table: Array, bits: int) -> Any:
    """The LANES sums for one word."""
    word = np.int64(bits)
    even, odd = load(table, word & 15), load(table, 16 + (word >> 4 & 15))
    for group in range(2, LANES // 4, 2):
        even = even + load(table, 16 * group + (word >> 4 * group & 15))
        odd = odd + load(table, 16 * group + 16 + (word >> 4 * group + 4 & 15))
    return even + odd


@kernel
def _multiply(
    words: Array, squares: Array, out: Array, turned: bool, table: Array, sums: Array,
    scratch: Array,
) -> None:  # fmt: skip
    for first in range(0, words.shape[1], CHUNK):
        n_rows = min(CHUNK, words.shape[1] - first)
        for target in range(len(squares)):
            for row in range(n_rows):
                store(sums, row, splat(np.float32(0)))
            for source in range(len(words)):
                tabulate(squares[target, source], table)
                own = words[source, first:]
                for row in range(n_rows):
                    store(sums, row, load(sums, row) + look_up(table, own[row]))
            for top in range(0, n_rows, LANES):
                if turned:
                    transpose(sums[top:], scratch[0], scratch[1])
                    write(scratch[0], out, LANES * target, first + top)
                else:
                    write(sums[top:], out, first + top, LANES * target)
