"""Files of arrays: IDX and MATLAB; and which of a file's arrays are its rows and labels."""

import math
import re
import warnings
from typing import IO, Any

import numpy as np

from qbm.ising import Array
from qbm.support.errors import InputError, unknown

MAX_CELLS = 10**9
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_SPLITS = {"train(ing)?|tr": "", "valid(ation)?|val|dev": "_valid", "test(ing)?|te": "_test"}
_ROLES = {"x|data|images?|features|inputs?|set|": "x", "y|labels?|targets?|class(es)?": "y"}


def check_cells(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_CELLS:
        raise InputError(f"It has {math.prod(shape):,} cells, and the limit is {MAX_CELLS:,}.")


def read_idx(data: bytes) -> Array:
    """Bytes in three dimensions or more are images, and become grey values in [0, 1]."""
    shape = np.frombuffer(data, ">u4", data[3], 4)
    values = np.frombuffer(data, IDX_TYPES[data[2]], offset=4 + shape.nbytes).reshape(shape)
    if values.ndim > 2 and values.dtype == np.uint8 and values.max(initial=0) > 1:
        return values / np.float32(255)
    return values.astype(values.dtype.newbyteorder("="))


def read_matlab(stream: IO[bytes]) -> dict[str, Array]:
    from scipy import io, sparse

    try:
        for _, shape, _ in io.whosmat(stream):
            check_cells(shape)
        found = io.loadmat(stream)
    except NotImplementedError as error:
        raise InputError("It is a MATLAB 7.3 file. Save it with save(NAME, '-v7').") from error
    except (io.matlab.MatReadError, TypeError, IndexError) as error:
        raise ValueError(error) from error
    return {
        name: value.toarray() if sparse.issparse(value) else value
        for name, value in found.items()
        if not name.startswith("__")
    }


def _part(name: str) -> str | None:
    """ "x" for train_data, "y_valid" for val_labels, and so on."""
    words = re.sub("[^a-z]", "", name.lower())
    for split, suffix in (_SPLITS | {"": ""}).items():
        for role, part in _ROLES.items():
            if words and re.fullmatch(f"({split})({role})|({role})({split})", words):
                return part + suffix
    return None


def named_parts(arrays: dict[str, Any], chosen: str | None, transpose: bool) -> dict[str, Any]:
    """ "x", and perhaps "y", and both again with "_valid" and "_test". Others are named."""
    if chosen is not None and chosen not in arrays:
        raise unknown("array", chosen, arrays)
    roles = {name: _part(name) for name, array in arrays.items() if array.size > 1 or name == "y"}
    matrices = [n for n in roles if arrays[n].ndim > 1 and min(arrays[n].shape[:2]) > 1]
    if chosen is None and "x" not in roles.values() and len(matrices or arrays) == 1:
        chosen = next(iter(matrices or arrays))
    if chosen is not None:
        labels = "y" + (roles.get(chosen) or "x")[1:]
        roles = {name: "y" if role == labels else None for name, role in roles.items()}
        roles[chosen] = "x"
    parts = {role: arrays[name] for name, role in roles.items() if role}
    if "x" not in parts or len(parts) < sum(map(bool, roles.values())):
        raise InputError(
            f"It holds the arrays {', '.join(arrays)}. Choose one with --array, or name them X and"
            " y, or X_train, y_train, X_valid, y_valid, X_test and y_test."
        )
    if unused := [name for name, role in roles.items() if not role]:
        warnings.warn(f"These arrays are not used: {', '.join(unused)}.", stacklevel=2)
    for role in sorted(parts):
        array = parts[role]
        if role[0] == "y":
            parts[role] = _labels(array, len(parts.get("x" + role[1:], ())))
        elif isinstance(array, np.ndarray):
            if array.ndim < 2 or array.dtype.kind not in "biuf" or not array.size:
                raise InputError(f"It needs rows of numbers, not {array.dtype} {array.shape}.")
            parts[role] = np.moveaxis(array, -1, 0) if transpose else array
    return parts


def _labels(array: Array, n_rows: int) -> Array:
    """From a row, a column, or one-hot rows."""
    if array.dtype == object:  # MATLAB's cell array
        if any(np.size(cell) != 1 for cell in array.flat):
            raise InputError("Each cell of its labels must hold one word or one number.")
        array = np.array([cell.item() for cell in array.flat])
    if array.size == n_rows:
        return array.ravel().astype(str) if array.dtype.kind == "S" else array.ravel()
    for rows in (array, array.T) if array.ndim == 2 else ():
        if len(rows) == n_rows and np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all():
            return rows.argmax(axis=1)
    raise InputError(
        f"It has {n_rows:,} rows, but labels of the shape {array.shape}. If each column is one"
        " example, pass --transpose."
    )
