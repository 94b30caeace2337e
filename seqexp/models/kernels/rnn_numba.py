"""The loop over time of an LSTM or a GRU on a CPU, over sequences that lie end to end.

A task is a group of sequences in one direction. With the longest first, those still running at a
step are the group's first few. Tasks share nothing that they write, and a sequence's arithmetic is
the same in any group, so no result depends on the number of threads.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from torch import Tensor

from seqexp.models.kernels import rnn_cells, simd
from seqexp.models.kernels.jit import cached, processor
from seqexp.models.kernels.rnn_cells import CELLS, Row
from seqexp.models.kernels.simd import FLOAT, INT64, Matrix, Pointer, Registers
from seqexp.models.kernels.threads import THREAD_WORK, run_on_threads
from seqexp.models.packing import Packing

intrinsic: Any = extending.intrinsic
"""Its annotations do not know that callers leave the first argument out."""

REGISTERS = simd.registers_of(processor()[0], processor()[2])

_GROUP = 96
"""The most sequences in a task, so that their sums stay in the cache."""

# A thread gets one pointer, to a job: these integers, and then three for each array, which are its
# address and its strides between directions and between rows. The weights are the first array.
_NEXT, _DIRECTIONS, _GROUPS, _COUNT, _SIZE, _DEPTH, _WIDTH, _SEQUENCES, _ARRAYS = range(9)


def padded(width: int) -> int:
    """The width that an array must have for a product to be added to it."""
    return width + -width % REGISTERS.panel


def recur(cell: str, packing: Packing, weights: Sequence[Tensor], *arrays: Tensor) -> None:
    """Run a cell of `rnn_cells` over all tokens. A second direction starts at each sequence's end.

    Args:
        weights: For each direction, the matrix that the cell's first argument is multiplied by.
        arrays: The cell's arguments, as (directions, sequences or tokens, units) in float32, with
            adjacent units.
    """
    directions = len(weights)
    depth, width = weights[0].shape
    work = directions * int(packing.lengths.sum()) * depth * width
    if not work:
        return
    threads = max(1, min(torch.get_num_threads(), work // THREAD_WORK))
    groups = min(len(packing), max(-(-threads // directions), -(-len(packing) // _GROUP)))
    order = np.argsort(-packing.lengths, kind="stable")
    if groups > 1:
        order = np.concatenate([order[group::groups] for group in range(groups)])
    sequences = np.array([order, packing.starts[order], packing.lengths[order]], np.int64)
    panels = _panels(weights)
    job = [0, directions, groups, len(packing), min(depth, width), depth, padded(width)]
    job.append(sequences.ctypes.data)
    for array in (panels, *arrays):
        job += array.data_ptr(), *array.stride()[:2]
    integers = np.array(job, np.int64)
    function = _compiled(cell, *REGISTERS).address
    run_on_threads(function, integers.ctypes.data, min(threads, directions * groups))


def _panels(weights: Sequence[Tensor]) -> Tensor:
    depth, width = weights[0].shape
    panel = REGISTERS.panel
    panels = weights[0].new_empty(len(weights), padded(width) // panel, depth, panel)
    full, rest = divmod(width, panel)
    for target, matrix in zip(panels, weights, strict=True):
        target[:full] = matrix[:, : width - rest].view(depth, full, panel).transpose(0, 1)
        if rest:
            target[full] = torch.nn.functional.pad(matrix[:, -rest:], (0, panel - rest))
    return panels


@cache
def _compiled(cell: str, lanes: int, rows: int) -> Any:
    backward = cell.endswith("backward")

    def work(job: Any) -> None:
        groups, count = job[_GROUPS], job[_COUNT]
        order = _integers_at(job[_SEQUENCES])
        while True:
            task = _take_task(job)
            if task >= job[_DIRECTIONS] * groups:
                return
            direction, group = task // groups, task % groups
            extra = count % groups
            first = group * (count // groups) + (group if group < extra else extra)
            members = count // groups + (1 if group < extra else 0)
            starts, lengths = count + first, 2 * count + first
            steps, running = order[lengths], 0
            onward = -1 if (direction == 1) != backward else 1
            for step in range(steps):
                time = steps - 1 - step if backward else step
                while running < members and order[lengths + running] > time:
                    running += 1
                while order[lengths + running - 1] <= time:
                    running -= 1
                if not backward:
                    _add_product(lanes, rows, job, direction, first, running)
                for r in range(running):
                    position = order[lengths + r] - 1 - time if direction else time
                    token = order[starts + r] + position
                    _apply_cell(cell, lanes, job, direction, order[first + r], token, onward)
                if backward:
                    _add_product(lanes, rows, job, direction, first, running)

    decorator = partial(numba.cfunc, types.void(types.CPointer(types.int64)), error_model="numpy")
    return cached(decorator, work, cell, lanes, rows, *map(inspect.getsource, (simd, rnn_cells)))


def _read(builder: ir.IRBuilder, job: ir.Value, field: int) -> ir.Value:
    return builder.load(builder.gep(job, [INT64(field)]))


def _array(
    builder: ir.IRBuilder, lanes: int, job: ir.Value, direction: ir.Value, number: int
) -> Matrix:
    address, between, stride = (_read(builder, job, _ARRAYS + 3 * number + i) for i in range(3))
    start = Pointer(builder, builder.inttoptr(address, FLOAT.as_pointer()), lanes)
    return Matrix(start + builder.mul(direction, between), stride)


def _write_product(
    builder: ir.IRBuilder, registers: Registers,
    job: ir.Value, direction: ir.Value, first: ir.Value, count: ir.Value,
) -> None:  # fmt: skip
    weights, left, sums = (_array(builder, registers.lanes, job, direction, i) for i in range(3))
    depth, width, order = (_read(builder, job, field) for field in (_DEPTH, _WIDTH, _SEQUENCES))
    rows = builder.gep(builder.inttoptr(order, INT64.as_pointer()), [first])
    simd.add_product(registers, sums, left, weights.start, depth, width, rows, count)


def _write_cell(
    builder: ir.IRBuilder, cell: Callable[..., None], lanes: int,
    job: ir.Value, direction: ir.Value, sequence: ir.Value, token: ir.Value, onward: ir.Value,
) -> None:  # fmt: skip
    size = _read(builder, job, _SIZE)
    rows = {}
    for number, (name, argument) in enumerate(inspect.signature(cell).parameters.items(), 1):
        array = _array(builder, lanes, job, direction, number)
        if argument.kind is argument.KEYWORD_ONLY:
            rows[name] = array.row(token), builder.mul(array.stride, onward)
        else:
            rows[name] = array.row(sequence), None

    rest = builder.urem(size, INT64(lanes))
    full = builder.sub(size, rest)
    with cgutils.for_range_slice(builder, INT64(0), full, INT64(lanes)) as (unit, _):
        cell(**{name: Row(row + unit, size, ahead) for name, (row, ahead) in rows.items()})
    with builder.if_then(builder.icmp_signed("!=", rest, INT64(0))):
        cell(**{name: Row((row + full).first(rest), size) for name, (row, _) in rows.items()})


@intrinsic(prefer_literal=True)
def _add_product(
    typing: Any, lanes: Any, rows: Any, job: Any, direction: Any, first: Any, count: Any
) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        _write_product(builder, Registers(lanes.literal_value, rows.literal_value), *values[2:])

    return types.void(lanes, rows, job, *[types.int64] * 3), write


@intrinsic(prefer_literal=True)
def _apply_cell(
    typing: Any, cell: Any, lanes: Any, job: Any,
    direction: Any, sequence: Any, token: Any, onward: Any,
) -> Any:  # fmt: skip
    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        _write_cell(builder, CELLS[cell.literal_value], lanes.literal_value, *values[2:])

    return types.void(cell, lanes, job, *[types.int64] * 4), write


@intrinsic
def _take_task(typing: Any, job: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        counter = builder.gep(values[0], [INT64(_NEXT)])
        return builder.atomic_rmw("add", counter, INT64(1), "monotonic")

    return types.int64(job), write


@intrinsic
def _integers_at(typing: Any, address: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.inttoptr(values[0], INT64.as_pointer())

    return types.CPointer(types.int64)(address), write
