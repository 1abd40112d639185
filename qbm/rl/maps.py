"""A maze's text map.

One line is one row. A cell is one character or, if spaces separate the cells, a character or a
number, which is a fixed reward.
"""

import math
import re

import numpy as np

from qbm.ising import Array
from qbm.support.errors import InputError

MAX_CELLS = 10_000
# The two equally likely rewards for arriving.
SYMBOLS = {".": (100, 100), "R": (200, 200), "P": (0, 0), "?": (0, 200), "#": (math.nan, math.nan)}


def parse_map(text: str) -> Array:
    """Rewards (rows, columns, 2), with NaN in walls."""
    if not isinstance(text, str):
        raise InputError(f"A map is text, not {type(text).__name__}.")
    if len(text) > 100 * MAX_CELLS:
        raise _too_large()
    lines = text.removeprefix("\ufeff").splitlines()
    spaced = any(len(line.split()) > 1 for line in lines)
    rows: list[list[tuple[float, float]]] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        cells = list(re.finditer(r"\S+" if spaced else r"\S", line))
        rows.append([_rewards(cell, number, spaced) for cell in cells])
        width = len(rows[0])
        if len(cells) != width:
            column = cells[width].start() if len(cells) > width else cells[-1].end()
            raise InputError(
                f"Line {number}, column {column + 1} of the map: this row has {len(cells)} cells,"
                f" and the first has {width}."
            )
        if len(rows) * width > MAX_CELLS:
            raise _too_large()
    if not rows or np.isnan(rows).all():
        raise InputError("Line 1, column 1 of the map: it has no cell to stand on.")
    return np.array(rows, float)


def _rewards(cell: re.Match[str], line: int, spaced: bool) -> tuple[float, float]:
    if cell[0] in SYMBOLS:
        return SYMBOLS[cell[0]]
    if spaced and re.fullmatch(r"[+-]?\d{1,15}(\.\d+)?", cell[0]):
        return float(cell[0]), float(cell[0])
    raise InputError(
        f"Line {line}, column {cell.start() + 1} of the map: {cell[0]!r} is no cell. Use"
        f" {' '.join(SYMBOLS)}, or numbers with spaces between all cells."
    )


def _too_large() -> InputError:
    return InputError(f"The map is too large: the limit is {MAX_CELLS:,} cells.")
