"""A Numba type that holds one number per read, in vector registers.

LLVM seldom uses a machine's full vector width on its own. The operations here are generic LLVM
vector instructions, which it lowers to AVX-512, AVX2 or NEON as the host allows. Arithmetic
operators work between vectors, and between a vector on the left and a scalar.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

# Two AVX-512 registers, four of AVX2 or eight of NEON: enough independent work to hide latency.
LANES = 32

Lanes = Any


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def aligned(*shape: int, dtype: Any = np.float32, zeros: bool = True) -> NDArray[Any]:
    """An array (*shape, LANES) that starts on a cache line, so that no load spans two."""
    n_bytes = math.prod(shape) * LANES * np.dtype(dtype).itemsize
    buffer = (np.zeros if zeros else np.empty)(n_bytes + 64, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(buffer.data)) % 64
    return np.ndarray((*shape, LANES), dtype, buffer, start)


@numba.njit(no_cpython_wrapper=True)
def vectors(count: int, dtype: Any) -> NDArray[Any]:
    """`aligned(count, dtype=dtype, zeros=False)` inside a kernel."""
    buffer = np.empty((count + 1) * LANES, dtype)
    start = -np.int64(buffer.ctypes.data) % 64 // buffer.itemsize
    return buffer[start : start + count * LANES].reshape(count, LANES)


def _spread(context: Any, builder: Any, value: Any, source: Any, target: _Vector) -> Any:
    if isinstance(source, _Vector):
        return value
    blank = context.get_value_type(target)(ir.Undefined)
    scalar = context.cast(builder, value, source, target.dtype)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(ir.IntType(32), LANES)(None))


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Every argument as a vector of the first one's type."""
    pairs = zip(values, signature.args, strict=True)
    return [_spread(context, builder, value, kind, signature.args[0]) for value, kind in pairs]


def _call(builder: Any, name: str, vector: _Vector, operands: Any) -> Any:
    """One of LLVM's own functions of vectors of floats."""
    kind = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    name = f"llvm.{name}.v{LANES}f{vector.dtype.bitwidth}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _define(operation: Callable[..., Any], on_floats: str | None, on_integers: str | None) -> None:
    @type_callable(operation)
    def infer(context: Any) -> Any:
        return lambda left, right: left if isinstance(left, _Vector) else None

    @lower_builtin(operation, _Vector, _Vector)
    @lower_builtin(operation, _Vector, types.Number)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = on_floats if isinstance(signature.return_type.dtype, types.Float) else on_integers
        return getattr(builder, str(name))(*_operands(context, builder, signature, values))


_define(operator.add, "fadd", "add")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
_define(operator.truediv, "fdiv", None)
_define(operator.xor, None, "xor")
_define(operator.or_, None, "or_")
_define(operator.and_, None, "and_")
_define(operator.lshift, None, "shl")
_define(operator.rshift, None, "lshr")


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    row = context.cast(builder, values[1], signature.args[1], types.intp)
    vector = context.get_value_type(_Vector(signature.args[0].dtype))
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [row])


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """Row `row` of a C-contiguous array, seen as (rows, LANES). Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=1)

    return _Vector(array.dtype)(array, row), generate


@intrinsic
def store(typing: Any, array: Any, row: Any, vector: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=1)

    return types.void(array, row, vector), generate


def _cell_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    pairs = zip(values[1:3], signature.args[1:3], strict=True)
    indices = [context.cast(builder, value, given, types.intp) for value, given in pairs]
    matrix = context.make_array(kind)(context, builder, values[0])
    cell = cgutils.get_item_pointer(context, builder, kind, matrix, indices)
    return builder.bitcast(cell, context.get_value_type(_Vector(kind.dtype)).as_pointer())


@intrinsic
def load_at(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + LANES]`, which must exist and be contiguous."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_cell_address(context, builder, signature, values), align=1)

    return _Vector(matrix.dtype)(matrix, row, column), generate


@intrinsic
def store_at(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """The reverse of `load_at`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _cell_address(context, builder, signature, values), align=1)

    return types.void(matrix, row, column, vector), generate


@intrinsic
def converted(typing: Any, vector: Any, dtype: Any) -> Any:
    """To another type. Integers are taken as signed, and may only be narrowed to their low bits."""
    result = _Vector(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, target = (isinstance(kind.dtype, types.Float) for kind in (vector, result))
        widens = result.dtype.bitwidth > vector.dtype.bitwidth
        to_float = ("fpext" if widens else "fptrunc") if source else "sitofp"
        name = to_float if target else "fptosi" if source else "trunc"
        return getattr(builder, name)(values[0], context.get_value_type(result))

    return result(vector, dtype), generate


@intrinsic
def interleaved(typing: Any, a: Any, b: Any) -> Any:
    """a0, b0, a1, b1 and so on, as two vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        order = [k // 2 + LANES * (k % 2) for k in range(2 * LANES)]
        masks = map(ir.VectorType(ir.IntType(32), LANES), (order[:LANES], order[LANES:]))
        halves = [builder.shuffle_vector(*values, mask) for mask in masks]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(a, 2)(a, b), generate


@intrinsic
def splat(typing: Any, scalar: Any) -> Any:
    """`scalar` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _spread(context, builder, values[0], scalar, signature.return_type)

    return _Vector(scalar)(scalar), generate


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the machine can."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "fmuladd", a, _operands(context, builder, signature, values))

    return a(a, b, c), generate


@intrinsic
def where_less(typing: Any, a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
    """In each lane, `if_less` if a < b, else `otherwise`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right, first, second = _operands(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered("<", left, right), first, second)

    return a(a, b, if_less, otherwise), generate


@intrinsic
def magnitude(typing: Any, vector: Any) -> Any:
    """The absolute value of each float."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "fabs", vector, values)

    return vector(vector), generate


@intrinsic
def positive_bits(typing: Any, vector: Any) -> Any:
    """A 32-bit word whose bit k says whether lane k is above zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        above = builder.fcmp_ordered(">", values[0], values[0].type(None))
        return builder.bitcast(above, ir.IntType(LANES))

    return types.uint32(vector), generate


@intrinsic
def from_bits(typing: Any, word: Any) -> Any:
    """+1 in the lanes whose bit is set, and -1 in the others."""
    result = _Vector(types.float32)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(result)
        mask = builder.bitcast(values[0], ir.VectorType(ir.IntType(1), LANES))
        return builder.select(mask, vector([1.0] * LANES), vector([-1.0] * LANES))

    return result(types.uint32), generate


@intrinsic
def reinterpret(typing: Any, vector: Any) -> Any:
    """The same bits: floats as unsigned integers, or the reverse."""
    kind = "uint" if isinstance(vector.dtype, types.Float) else "float"
    result = _Vector(getattr(types, f"{kind}{vector.dtype.bitwidth}"))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(vector), generate


@intrinsic
def lane_sum(typing: Any, vector: Any) -> Any:
    """The sum of a float vector's lanes, added by halves."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, width = values[0], LANES
        while width > 1:
            width //= 2
            indices = ir.VectorType(ir.IntType(32), width)
            low, high = (indices(list(range(first, first + width))) for first in (0, width))
            halves = [builder.shuffle_vector(total, total, half) for half in (low, high)]
            total = builder.fadd(*halves)
        return builder.extract_element(total, ir.IntType(32)(0))

    return vector.dtype(vector), generate
