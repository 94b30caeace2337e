"""A numba type for 32 floats in registers, with which a CPU kernel is written as its equations.

LLVM splits it into the processor's own vectors. A product may be fused with the sum that follows
it, but no sum is reordered and no number is assumed to be finite. No access checks any bounds.
"""

import inspect
import operator
import sys
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from seqexp.models.kernels import simd
from seqexp.models.kernels.jit import jit
from seqexp.models.kernels.simd import FLOAT, INT32, INT64, Pointer

WIDTH = 32

intrinsic: Any = extending.intrinsic
"""Its annotations do not know that callers leave the first argument out."""

_VECTOR = ir.VectorType(FLOAT, WIDTH)
_FUSING = ("contract",)


class _Type(types.Type):
    def __init__(self) -> None:
        super().__init__("seqexp_vector")


_vector, _pointer = _Type(), types.CPointer(types.float32)


@extending.register_model(_Type)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Type) -> None:
        super().__init__(manager, kind, _VECTOR)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """`jit` for a function that uses this file."""
    return jit(function, inspect.getsource(sys.modules[__name__]) + inspect.getsource(simd))


@intrinsic
def at(typing: Any, array: Any, index: Any) -> Any:
    """A pointer into a float32 array, from a tuple of indices. Unlike a slice, it costs nothing."""

    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        held = context.make_array(array)(context, builder, values[0])
        indices = cgutils.unpack_tuple(builder, values[1])
        return cgutils.get_item_pointer(context, builder, array, held, indices)

    return _pointer(array, types.UniTuple(types.int64, array.ndim)), write


@intrinsic
def ahead(typing: Any, pointer: Any, floats: Any) -> Any:
    return pointer(pointer, types.int64), lambda _, builder, __, v: builder.gep(v[0], v[1:])


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    """Start to fetch a vector. An address outside any array does no harm."""

    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        for line in range(0, WIDTH, 16):
            (Pointer(builder, values[0], WIDTH) + line).prefetch()

    return types.void(pointer), write


@numba.njit(inline="always")
def scratch(count: int) -> np.ndarray:
    """Zeros for so many vectors, as (count, WIDTH). They start at a cache line."""
    floats = np.zeros((count + 1) * WIDTH, np.float32)
    first = -np.int64(floats.ctypes.data) % 64 // 4
    return floats[first : first + count * WIDTH].reshape(count, WIDTH)


@intrinsic
def load(typing: Any, array: Any, number: Any) -> Any:
    """The vector of that number in a contiguous array."""

    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return _vector_at(context, builder, array, *values).load().value

    return _vector(array, types.int64), write


@intrinsic
def store(typing: Any, array: Any, number: Any, vector: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        _vector_at(context, builder, array, *values[:2]).store(simd.Vector(builder, values[2]))

    return types.void(array, types.int64, vector), write


@intrinsic
def load_some(typing: Any, pointer: Any, count: Any) -> Any:
    """At most `count` floats, and then zeros."""

    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        address, floats = values
        found = cgutils.alloca_once(builder, _VECTOR)
        _full_or_masked(builder, address, floats, lambda p: builder.store(p.load().value, found))
        return builder.load(found)

    return _vector(pointer, types.int64), write


@intrinsic
def store_some(typing: Any, pointer: Any, count: Any, vector: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        address, floats, value = values
        _full_or_masked(builder, address, floats, lambda p: p.store(simd.Vector(builder, value)))

    return types.void(pointer, types.int64, vector), write


@intrinsic
def zeros(typing: Any) -> Any:
    return _vector(), lambda *_: _VECTOR(None)


@intrinsic
def sigmoid(typing: Any, vector: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return simd.sigmoid(simd.Vector(builder, values[0])).value

    return _vector(vector), write


@intrinsic
def dot(typing: Any, left: Any, right: Any) -> Any:
    """The sum of two vectors' products, in an order that is the same on any processor."""

    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        def part(value: ir.Value, start: int, size: int) -> ir.Value:
            indices = ir.VectorType(INT32, size)(list(range(start, start + size)))
            return builder.shuffle_vector(value, value, indices)

        sums = None
        for start in range(0, WIDTH, 8):
            product = builder.fmul(*(part(value, start, 8) for value in values), flags=_FUSING)
            sums = product if sums is None else builder.fadd(sums, product, flags=_FUSING)
        for half in (4, 2, 1):
            sums = builder.fadd(part(sums, 0, half), part(sums, half, half))
        return builder.extract_element(sums, INT32(0))

    return types.float32(left, right), write


def _vector_at(
    context: Any, builder: ir.IRBuilder, kind: Any, array: ir.Value, number: ir.Value
) -> Pointer:
    data = context.make_array(kind)(context, builder, array).data
    return Pointer(builder, data, WIDTH) + builder.mul(number, INT64(WIDTH))


def _full_or_masked(
    builder: ir.IRBuilder, address: ir.Value, count: ir.Value, access: Callable[[Pointer], object]
) -> None:
    """A masked access is slow on some processors, even if the mask is full."""
    pointer = Pointer(builder, address, WIDTH)
    with builder.if_else(builder.icmp_signed(">=", count, INT64(WIDTH)), True) as (full, masked):
        with full:
            access(pointer)
        with masked:
            access(pointer.first(count))


def _spread(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(None), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, WIDTH)(None))


def _define(function: Callable[..., Any], instruction: str) -> None:
    """An operator between two vectors, or between a vector and a number."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            operands = (_spread(builder, value) for value in values)
            return getattr(builder, instruction)(*operands, flags=_FUSING)

        kinds = (kind if kind == _vector else types.float32 for kind in (left, right))
        return _vector(*kinds), write

    @extending.overload(function)
    def choose(left, right):  # type: ignore[no-untyped-def]
        # numba requires this signature to equal the implementation's, annotations included.
        return (lambda left, right: apply(left, right)) if _vector in (left, right) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
