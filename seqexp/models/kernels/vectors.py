"""A numba type for 32 floats in registers, with which a CPU kernel is written as its equations.

LLVM splits it into the processor's own vectors. A product may be fused with the sum that follows
it, but no sum is reordered and no number is assumed to be finite.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from seqexp.models.kernels.simd import FLOAT, INT32

WIDTH = 32

intrinsic: Any = extending.intrinsic
"""Its annotations do not know that callers leave the first argument out."""

_VECTOR = ir.VectorType(FLOAT, WIDTH)
_FUSING = ("contract",)


class _Type(types.Type):
    def __init__(self) -> None:
        super().__init__("seqexp_vector")


_vector = _Type()


@extending.register_model(_Type)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Type) -> None:
        super().__init__(manager, kind, _VECTOR)


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """A row of a contiguous float32 array that has `WIDTH` columns."""

    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.load(_row(context, builder, array, *values), align=4)

    return _vector(array, types.int64), write


@intrinsic
def store(typing: Any, array: Any, row: Any, vector: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        builder.store(values[2], _row(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.int64, vector), write


@intrinsic
def zeros(typing: Any) -> Any:
    return _vector(), lambda *_: _VECTOR(None)


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of its floats, by adding halves."""

    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        (value,) = values
        while half := value.type.count // 2:
            places = ir.VectorType(INT32, half)
            low, high = (places(list(range(start, start + half))) for start in (0, half))
            halves = (builder.shuffle_vector(value, value, part) for part in (low, high))
            value = builder.fadd(*halves, flags=_FUSING)
        return builder.extract_element(value, INT32(0))

    return types.float32(vector), write


def _row(context: Any, builder: ir.IRBuilder, kind: Any, array: ir.Value, row: ir.Value) -> Any:
    data = cgutils.create_struct_proxy(kind)(context, builder, array).data
    first = builder.gep(data, [builder.mul(row, row.type(WIDTH))])
    return builder.bitcast(first, _VECTOR.as_pointer())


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
