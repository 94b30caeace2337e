"""Vectors of float32 in LLVM's IR, with which a CPU kernel is written as its equations.

Left to itself, numba keeps no tile of a matrix product in registers and vectorises no `exp`.
Nothing here lets LLVM reorder a sum or assume that a number is finite.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from llvmlite import ir
from numba.core import cgutils

FLOAT, INT32, INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)

_PANEL_VECTORS = 4
_BLOCK_FLOATS = 4096
"""The part of a panel that stays in the first-level cache while all rows pass over it."""
_SATURATED = 40.0
"""Beyond this a sigmoid is 0 or 1 to 5e-18. Going on would only make slow denormal numbers."""

Operand: TypeAlias = "Vector | float"


class Registers(NamedTuple):
    lanes: int
    """The floats in a vector."""
    rows: int
    """The rows of a matrix product whose sums fit in registers, one panel wide."""

    @property
    def panel(self) -> int:
        return _PANEL_VECTORS * self.lanes


def registers_of(triple: str, features: str) -> Registers:
    has = features.split(",")
    if "+avx512f" in has:
        return Registers(16, 6)
    if triple.startswith(("aarch64", "arm64")):
        return Registers(4, 5)
    # Without a fused multiply-add, each product needs a register too.
    return Registers(8 if "+avx" in has else 4, 3 if "+fma" in has else 2)


@dataclass(frozen=True)
class Vector:
    builder: ir.IRBuilder
    value: ir.Value

    def __add__(self, other: Operand) -> "Vector":
        return self._new(self.builder.fadd(self.value, self._value_of(other)))

    def __sub__(self, other: Operand) -> "Vector":
        return self._new(self.builder.fsub(self.value, self._value_of(other)))

    def __rsub__(self, other: float) -> "Vector":
        return self.full(other) - self

    def __mul__(self, other: Operand) -> "Vector":
        return self._new(self.builder.fmul(self.value, self._value_of(other)))

    def __truediv__(self, other: Operand) -> "Vector":
        return self._new(self.builder.fdiv(self.value, self._value_of(other)))

    def full(self, number: float) -> "Vector":
        return self._new(ir.Constant(self.value.type, [number] * self.value.type.count))

    def multiply_add(self, factor: Operand, term: Operand) -> "Vector":
        name = f"llvm.fmuladd.v{self.value.type.count}f32"
        values = map(self._value_of, (self, factor, term))
        return self._new(_call(self.builder, name, self.value.type, *values))

    def clamp(self, limit: float) -> "Vector":
        """NaN fails both comparisons, and so stays."""
        value = self.value
        for beyond, bound in [(">", self._value_of(limit)), ("<", self._value_of(-limit))]:
            outside = self.builder.fcmp_ordered(beyond, value, bound)
            value = self.builder.select(outside, bound, value)
        return self._new(value)

    def shift_bits(self, count: int) -> "Vector":
        integers = ir.VectorType(INT32, self.value.type.count)
        bits = self.builder.bitcast(self.value, integers)
        bits = self.builder.shl(bits, ir.Constant(integers, [count] * integers.count))
        return self._new(self.builder.bitcast(bits, self.value.type))

    def _new(self, value: ir.Value) -> "Vector":
        return Vector(self.builder, value)

    def _value_of(self, operand: Operand) -> ir.Value:
        return (operand if isinstance(operand, Vector) else self.full(operand)).value


def sigmoid(x: Vector) -> Vector:
    return x.full(1.0) / (_expm1(x * -1.0) + 2.0)


def tanh(x: Vector) -> Vector:
    grown = _expm1(x + x)
    return grown / (grown + 2.0)


def _expm1(x: Vector) -> Vector:
    """exp(x) - 1 = 2^n expm1(r) + 2^n - 1, where r = x - n log 2 is small enough for a series."""
    x = x.clamp(_SATURATED)
    # A sum of this size is rounded to an integer, and its last bits are the exponent of 2^n.
    shift = 1.5 * 2**23 + 127
    shifted = x.multiply_add(1 / math.log(2), shift)
    r, power = (shifted - shift).multiply_add(-math.log(2), x), shifted.shift_bits(23)
    series = x.full(1 / math.factorial(7))
    for degree in range(6, 0, -1):
        series = series.multiply_add(r, 1 / math.factorial(degree))
    return series.multiply_add(r * power, power - 1.0)


@dataclass(frozen=True)
class Pointer:
    """Points to floats. A load or a store touches only the lanes of the mask, if there is one."""

    builder: ir.IRBuilder
    address: ir.Value
    lanes: int
    mask: ir.Value | None = None

    def __add__(self, floats: "int | ir.Value") -> "Pointer":
        offset = INT64(floats) if isinstance(floats, int) else floats
        address = self.builder.gep(self.address, [offset])
        return Pointer(self.builder, address, self.lanes, self.mask)

    def first(self, count: ir.Value) -> "Pointer":
        """The same address, with a mask for the first `count` lanes."""
        indices = ir.Constant(ir.VectorType(INT32, self.lanes), list(range(self.lanes)))
        counts = self._spread(self.builder.trunc(count, INT32))
        mask = self.builder.icmp_signed("<", indices, counts)
        return Pointer(self.builder, self.address, self.lanes, mask)

    def load(self) -> Vector:
        builder, kind = self.builder, ir.VectorType(FLOAT, self.lanes)
        if self.mask is None:
            return Vector(builder, builder.load(self._to_vector(), align=4))
        arguments = self._to_vector(), INT32(4), self.mask, kind(None)
        name = f"llvm.masked.load.v{self.lanes}f32.p0"
        return Vector(builder, _call(builder, name, kind, *arguments))

    def store(self, vector: Vector) -> None:
        if self.mask is None:
            self.builder.store(vector.value, self._to_vector(), align=4)
        else:
            arguments = vector.value, self._to_vector(), INT32(4), self.mask
            name = f"llvm.masked.store.v{self.lanes}f32.p0"
            _call(self.builder, name, ir.VoidType(), *arguments)

    def broadcast(self) -> Vector:
        return Vector(self.builder, self._spread(self.builder.load(self.address)))

    def prefetch(self) -> None:
        """Into the second-level cache. An address outside any array does no harm."""
        arguments = self.address, INT32(0), INT32(2), INT32(1)
        _call(self.builder, "llvm.prefetch.p0", ir.VoidType(), *arguments)

    def _to_vector(self) -> ir.Value:
        return self.builder.bitcast(self.address, ir.VectorType(FLOAT, self.lanes).as_pointer())

    def _spread(self, scalar: ir.Value) -> ir.Value:
        empty = ir.VectorType(scalar.type, self.lanes)(None)
        vector = self.builder.insert_element(empty, scalar, INT32(0))
        return self.builder.shuffle_vector(vector, empty, ir.VectorType(INT32, self.lanes)(None))


class Matrix(NamedTuple):
    start: Pointer
    stride: ir.Value

    def row(self, index: ir.Value) -> Pointer:
        return self.start + self.start.builder.mul(index, self.stride)


def add_product(
    registers: Registers, sums: Matrix, left: Matrix, panels: Pointer,
    depth: ir.Value, width: ir.Value, rows: ir.Value, count: ir.Value,
) -> None:  # fmt: skip
    """`sums[r] += left[r] @ right` for each r of the `count` indices that `rows` points to.

    `panels` holds `right` (depth, width) as (width / panel, depth, panel). Each sum takes its terms
    in order, so a row's result does not depend on the rows beside it.
    """
    builder, panel = panels.builder, INT64(registers.panel)
    block, tall = INT64(_BLOCK_FLOATS // registers.panel), INT64(registers.rows)
    done = cgutils.alloca_once(builder, INT64)
    with (
        cgutils.for_range_slice(builder, INT64(0), width, panel) as (column, _),
        cgutils.for_range_slice(builder, INT64(0), depth, block) as (k, _),
    ):
        right = panels + builder.mul(column, depth) + builder.mul(k, panel)
        terms = _least(builder, block, builder.sub(depth, k))
        builder.store(INT64(0), done)
        with cgutils.for_range_slice(builder, INT64(0), count, tall):
            first = builder.load(done)
            height = builder.sub(count, first)
            # A tile of one row waits for its own sums, so the last two tiles share their rows.
            one_over = builder.icmp_signed("==", height, INT64(registers.rows + 1))
            shared = INT64(registers.rows // 2 + 1)
            height = builder.select(one_over, shared, _least(builder, height, tall))
            builder.store(builder.add(first, height), done)
            for size in range(1, registers.rows + 1):
                with builder.if_then(builder.icmp_signed("==", height, INT64(size))):
                    indices = (builder.add(first, INT64(r)) for r in range(size))
                    tile = [builder.load(builder.gep(rows, [index])) for index in indices]
                    outputs = [sums.row(r) + column for r in tile]
                    _add_tile(outputs, [left.row(r) + k for r in tile], right, terms)


def _add_tile(sums: list[Pointer], left: list[Pointer], right: Pointer, terms: ir.Value) -> None:
    builder, lanes = right.builder, right.lanes
    pointers = [[row + j * lanes for j in range(_PANEL_VECTORS)] for row in sums]
    held = [[cgutils.alloca_once_value(builder, p.load().value) for p in row] for row in pointers]
    with cgutils.for_range(builder, terms) as loop:
        line = right + builder.mul(loop.index, INT64(_PANEL_VECTORS * lanes))
        factors = [(row + loop.index).broadcast() for row in left]
        for j in range(_PANEL_VECTORS):
            weights = (line + j * lanes).load()
            for factor, row in zip(factors, held, strict=True):
                total = factor.multiply_add(weights, Vector(builder, builder.load(row[j])))
                builder.store(total.value, row[j])
    for pointer_row, held_row in zip(pointers, held, strict=True):
        for pointer, total in zip(pointer_row, held_row, strict=True):
            pointer.store(Vector(builder, builder.load(total)))


def _least(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def _call(builder: ir.IRBuilder, name: str, returns: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
