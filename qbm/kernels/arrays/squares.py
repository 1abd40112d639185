"""Matrices cut into squares of LANES x LANES, and their products with spins by look-ups.

Four spins have only sixteen states. Their sixteen possible contributions to LANES sums are
tabulated once and shared by many rows of spins, so one addition does the work of four
multiply-adds (the "Four Russians" method). LANES spins of a row are the bits of one word.
"""

from contextvars import ContextVar
from typing import Any

import numpy as np

from qbm.kernels.arrays.lanes import (
    LANES,
    converted,
    fma,
    interleaved,
    lane_sum,
    load,
    load_at,
    magnitude,
    positive_bits,
    reinterpret,
    splat,
    store,
    store_at,
    vectors,
)  # fmt: skip
from qbm.support.compute import inlined, kernel
from qbm.support.state import Array

TABLE_ROWS = 16 * LANES // 4
LARGEST_SUM = 2**15 - 1 - 2 * LANES  # leaves room for every term of two squares to round up
_ROWS_PER_TABLE = 1024
_FEWEST_PRODUCTS = 2**20  # multiply-adds, below which BLAS has finished before a table is made
_NARROWEST = 24


def n_blocks(size: int) -> int:
    return -(-size // LANES)


def matmul(left: Array, right: Array, out: Array | None = None, may_round: bool = False) -> Array:
    """`left @ right` in the precision of `left`, for matrices or stacks of them.

    It is several times as fast for large matrices, if either holds only -1 and 1. `out` must be
    contiguous. If it `may_round`, it does so in a rough `Fixed` context.
    """
    if left.size * right.shape[-1] >= _FEWEST_PRODUCTS and _suits(left, right):
        n_rows, n_columns = left.shape[-2], right.shape[-1]
        first, second = left[(0,) * (left.ndim - 2)], right[(0,) * (right.ndim - 2)]
        for signs, matrix, turned in ((first, second, False), (second.T, first.T, True)):
            if (words := words_of(signs, left.dtype)) is not None:
                shape = (1,) * (max(left.ndim, right.ndim) - 2) + (n_rows, n_columns)
                out = np.empty(shape, left.dtype) if out is None else out
                rounds = bool(may_round and (fixed := _FIXED.get(None)) and fixed.is_rough)
                squares = cut(matrix, left.dtype)
                _multiply(words, squares, out.reshape(n_rows, n_columns), turned, rounds)
                return out
    return np.matmul(left, right.astype(left.dtype, copy=False), out=out)


def _suits(left: Array, right: Array) -> bool:
    (n_rows, n_terms), n_columns = left.shape[-2:], right.shape[-1]
    return (
        left.dtype in (np.float32, np.float64)
        and min(n_rows, n_terms, n_columns) >= _NARROWEST
        and left.size + right.size == (n_rows + n_columns) * n_terms
    )


def keeps_signs(plain: Array, scaled: Array) -> bool:
    """Whether a product over the rows of both is quicker if `scaled` is the one to get weights."""
    if plain.size * scaled.shape[-1] < _FEWEST_PRODUCTS:
        return scaled.shape[-1] < plain.shape[-1]
    return np.vdot(row := scaled[0, 0], row) != len(row)


def _by_rows(matrix: Array) -> tuple[Array, bool]:
    """The matrix or its transpose, whichever has contiguous rows; and if it is the transpose."""
    if matrix.strides[1] == matrix.itemsize:
        return matrix, False
    return (matrix.T, True) if matrix.strides[0] == matrix.itemsize else (matrix.copy(), False)


class Fixed:
    """A context in which `couplings` do not change, so that they need to be cut only once.

    If it `is_rough`, a graph's products may use tables of 16-bit integers, with each term off by up
    to a thousandth of the mean term. That suits averages over a batch, whose noise is far greater.
    """

    def __init__(self, couplings: Any, is_rough: bool = False) -> None:
        self.couplings, self.is_rough, self.cuts = couplings, is_rough, dict[Any, Array]()

    def __enter__(self) -> None:
        self._token = _FIXED.set(self)

    def __exit__(self, *_: object) -> None:
        _FIXED.reset(self._token)


_FIXED = ContextVar[Fixed]("fixed")


def cut(matrix: Array, dtype: np.dtype[Any]) -> Array:
    """(column blocks, row blocks, LANES, LANES), padded with zeros."""
    if not ((fixed := _FIXED.get(None)) and np.may_share_memory(matrix, fixed.couplings)):
        return _cut(*_by_rows(matrix), dtype)
    if (key := (matrix.ctypes.data, matrix.shape, matrix.strides, dtype)) not in fixed.cuts:
        fixed.cuts[key] = _cut(*_by_rows(matrix), dtype)
    return fixed.cuts[key]


def words_of(signs: Array, dtype: np.dtype[Any]) -> Array | None:
    """(blocks, rows), with a bit set for each 1; or `None` unless all values are -1 or 1."""
    if abs(signs[0, 0]) != 1:
        return None
    words = np.empty((n_blocks(signs.shape[1]), len(signs)), np.uint32)
    return words if _pack(*_by_rows(signs), words, dtype) else None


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
            store(square, k, converted(load_at(matrix, top + k, left), square.dtype))
            continue
        store(square, k, splat(square.dtype.type(padding)))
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
def _cut(matrix: Array, turned: bool, dtype: Any) -> Array:
    down, across = -(-len(matrix) // LANES), -(-matrix.shape[1] // LANES)
    counts = (down, across) if turned else (across, down)
    squares = vectors(down * across * LANES, dtype).reshape(*counts, LANES, LANES)
    scratch = vectors(2 * LANES, squares.dtype).reshape(2, LANES, LANES)
    for i in range(down):
        for j in range(across):
            _read(matrix, LANES * i, LANES * j, scratch[0] if turned else squares[j, i], 0.0)
            if turned:
                transpose(scratch[0], squares[i, j], scratch[1])
    return squares


@kernel
def _pack(signs: Array, turned: bool, words: Array, dtype: Any) -> bool:
    scratch = vectors(3 * LANES, dtype).reshape(3, LANES, LANES)
    for i in range(-(-len(signs) // LANES)):
        for j in range(-(-signs.shape[1] // LANES)):
            _read(signs, LANES * i, LANES * j, scratch[0], 1.0)
            if turned:
                transpose(scratch[0], scratch[1], scratch[2])
            square, block, top = (scratch[1], i, j) if turned else (scratch[0], j, i)
            misses = splat(scratch.dtype.type(0))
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


@inlined
def add_look_ups(tables: Array, first: Array, second: Array, units: Any, sums: Array) -> None:
    """From two tables of integers, for a word of each for every row of `sums`."""
    for row in range(len(sums)):
        total = look_up(tables[0], first[row]) + look_up(tables[1], second[row])
        store(sums, row, fma(converted(total, sums.dtype), units, load(sums, row)))


@inlined
def nearest(vector: Any) -> Any:
    """As 16-bit integers. Adding 1.5 * 2^23 leaves the nearest in the lowest bits."""
    return converted(reinterpret(converted(vector, np.float32) + 12582912.0), np.int16)


@inlined
def _rounded(squares: Array, pair: Array) -> Any:
    """Set `pair` to two squares, in a unit for each lane in which no sum can overflow."""
    sizes = splat(squares.dtype.type(1e-30))
    for row in range(2 * LANES):
        sizes = sizes + magnitude(load(squares, row))
    scales = splat(squares.dtype.type(LARGEST_SUM)) / sizes
    for row in range(2 * LANES):
        store(pair, row, nearest(load(squares, row) * scales))
    return sizes * (1 / LARGEST_SUM)


@kernel
def _multiply(words: Array, squares: Array, out: Array, turned: bool, rounds: bool) -> None:
    table, sums = vectors(TABLE_ROWS, out.dtype), vectors(_ROWS_PER_TABLE, out.dtype)
    tables = vectors(2 * TABLE_ROWS, np.int16).reshape(2, TABLE_ROWS, LANES)
    pair, n_paired = np.empty((2, LANES, LANES), np.int16), len(words) // 2 * 2 * rounds
    scratch = vectors(2 * LANES, squares.dtype).reshape(2, LANES, LANES)
    for first in range(0, words.shape[1], len(sums)):
        n_rows = min(len(sums), words.shape[1] - first)
        for target in range(len(squares)):
            for row in range(n_rows):
                store(sums, row, splat(sums.dtype.type(0)))
            for source in range(0, n_paired, 2):
                units = _rounded(squares[target, source : source + 2], pair)
                tabulate(pair[0], tables[0])
                tabulate(pair[1], tables[1])
                own = words[source : source + 2, first:]
                add_look_ups(tables, own[0], own[1], units, sums[:n_rows])
            for source in range(n_paired, len(words)):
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
