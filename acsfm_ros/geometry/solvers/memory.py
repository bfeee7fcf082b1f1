"""Plain pointers for compiled code.

A pointer has no reference count, strides or negative indices. Loops over it vectorise without run-time checks and
compile several times faster than loops over arrays. It is valid while its array, or the function that made it, lives.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

Pointer = Any
# Type checkers would hold these casts and intrinsics to their meaning in Python.
f32: Any = np.float32
i64: Any = np.int64
"""Also keeps a literal argument from compiling a helper a second time."""
intrinsic: Any = extending.intrinsic


@intrinsic(prefer_literal=True)
def stack(_: Any, size: Any, dtype: Any) -> Any:
    """`stack(size, np.float64)`: uninitialised room for a constant number of values."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        room = cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), size=size.literal_value)
        room.align = 64
        return room

    return types.CPointer(dtype.dtype)(size, dtype), generate


@intrinsic
def start_of(_: Any, array: Any) -> Any:
    """A pointer to the first element of a contiguous array that the calling Python code holds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def past(_: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` elements further on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return pointer(pointer, types.int64), generate


@intrinsic
def bits_of(_: Any, value: Any) -> Any:
    """The bits of a float32, which order as positive values do."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(32))

    return types.uint32(types.float32), generate


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    """The position of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), generate


@intrinsic
def add_eight(_: Any, out: Any, a: Any, factor: Any, b: Any) -> Any:
    """out[:8] = a[:8] + factor b[:8] on float64, as one vector. Numba unrolls so short a loop into scalar code."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), 8)
        to, first, second = (builder.bitcast(arguments[i], vector.as_pointer()) for i in (0, 1, 3))
        factors = vector(ir.Undefined)
        for lane in range(8):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        term = builder.fmul(factors, builder.load(second, align=8), flags=["contract"])
        builder.store(builder.fadd(builder.load(first, align=8), term, flags=["contract"]), to, align=8)
        return context.get_dummy_value()

    return types.none(out, a, types.float64, b), generate
