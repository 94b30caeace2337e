"""CTC on CUDA. No two programs write to one place, so every sum has a fixed order.

The threads of a program read what others among them have written, so each step ends at a barrier.
Loops are bounded by scalars, so that all threads reach it.
"""

import triton
import triton.language as tl
from torch import Tensor, inf

SAVES_PATHS = True

_STATES, _FRAMES = 512, 128


def forward(
    y: Tensor, lengths: Tensor, labels: Tensor, counts: Tensor, losses: Tensor, paths: Tensor
) -> None:
    sizes = (*y.shape, labels.shape[1], *y.stride())
    paths.fill_(-inf)
    _forward[len(y), len(paths)](y, lengths, labels, counts, losses, paths, *sizes, _STATES)


def backward(y: Tensor, labels: Tensor, *others: Tensor) -> None:
    sizes = (*y.shape, labels.shape[1], *y.stride())
    _backward[len(y), triton.cdiv(y.shape[1], _FRAMES)](y, labels, *others, *sizes, _FRAMES)


@triton.jit
def _log_sum(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tensor:
    top = tl.maximum(tl.maximum(a, b), c)
    top = tl.where(top == float("-inf"), 0.0, top)
    return top + tl.log(tl.exp(a - top) + tl.exp(b - top) + tl.exp(c - top))


# No argument is specialised, so all shapes and alignments share one compiled kernel. Whatever
# multiplies a size or a stride is 64 bits wide, for tensors of over 2**31 entries.
@triton.jit(do_not_specialize=range(13))
def _forward(
    y: tl.tensor, lengths: tl.tensor, labels: tl.tensor, counts: tl.tensor,
    losses: tl.tensor, paths: tl.tensor,
    rows: tl.tensor, width: tl.tensor, symbols: tl.tensor, columns: tl.tensor,
    row_stride: tl.tensor, frame_stride: tl.tensor, symbol_stride: tl.tensor, block: tl.constexpr,
) -> None:  # fmt: skip
    """Each program walks one row from one end. It takes a block of states through all the frames
    before the next block, which needs only the last two states of this one."""
    row, back = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    frames = tl.minimum(tl.maximum(tl.load(lengths + row), 0), width)
    states = 2 * tl.minimum(tl.maximum(tl.load(counts + row), 0), columns) + 1
    step, pitch = 1 - 2 * back, 2 * columns + 1
    y += row * row_stride
    labels += row * columns
    paths += (back * rows + row) * width * pitch

    for first in range(0, states, block):
        order = first + tl.arange(0, block).to(tl.int64)
        state = back * (states - 1) + step * order
        real = order < states
        is_label = real & (order % 2 == 1)
        symbol = tl.load(labels + state // 2, is_label, 0)
        known = real & (symbol >= 0) & (symbol < symbols)
        # A path may skip the blank between two labels that differ.
        skips = is_label & (order > 1)
        skips = skips & (tl.load(labels + state // 2 - step, skips, 0) != symbol)
        now = tl.where(order < 2, 0.0, float("-inf")).to(y.dtype.element_ty)
        for done in range(frames):
            t = back * (frames - 1) + step * done
            here = paths + t * pitch + state
            before = here - step * pitch
            moved = tl.load(before - step, real & (order > 0) & (done > 0), float("-inf"))
            skipped = tl.load(before - 2 * step, skips & (done > 0), float("-inf"))
            emitted = tl.load(y + t * frame_stride + symbol * symbol_stride, known, float("-inf"))
            now = _log_sum(now, moved, skipped) + emitted
            tl.store(here, now, real)
            tl.debug_barrier()

    if back == 0:
        end = paths + (frames - 1) * pitch + states - 1
        on_blank = tl.load(end, frames > 0, float("-inf"))
        on_label = tl.load(end - 1, (frames > 0) & (states > 1), float("-inf"))
        empty = tl.where((frames == 0) & (states == 1), 0.0, float("-inf")).to(on_blank.dtype)
        tl.store(losses + row, -_log_sum(on_blank, on_label, empty))


@triton.jit(do_not_specialize=range(14))
def _backward(
    y: tl.tensor, labels: tl.tensor, counts: tl.tensor, losses: tl.tensor, paths: tl.tensor,
    d_losses: tl.tensor, d_y: tl.tensor,
    rows: tl.tensor, width: tl.tensor, symbols: tl.tensor, columns: tl.tensor,
    row_stride: tl.tensor, frame_stride: tl.tensor, symbol_stride: tl.tensor, block: tl.constexpr,
) -> None:  # fmt: skip
    """Each program has a block of one row's frames. State by state, it takes the share of the
    paths that pass there from the gradient of the state's symbol, which starts at zero."""
    row = tl.program_id(0).to(tl.int64)
    t = tl.program_id(1).to(tl.int64) * block + tl.arange(0, block)
    states = 2 * tl.minimum(tl.maximum(tl.load(counts + row), 0), columns) + 1
    loss, d_loss = tl.load(losses + row), tl.load(d_losses + row)
    alpha = paths + (row * width + t) * (2 * columns + 1)
    beta = paths + ((rows + row) * width + t) * (2 * columns + 1)
    log_probs = y + row * row_stride + t * frame_stride
    d_log_probs = d_y + (row * width + t) * symbols

    for state in range(states):
        symbol = tl.load(labels + row * columns + state // 2, state % 2 == 1, 0)
        known = t < tl.where((symbol >= 0) & (symbol < symbols), width, 0)
        through = tl.load(alpha + state, known, float("-inf")) + tl.load(beta + state, known, 0.0)
        passed = through != float("-inf")
        share = tl.exp(through - tl.load(log_probs + symbol * symbol_stride, passed, 0.0) + loss)
        total = tl.load(d_log_probs + symbol, passed, 0.0)
        tl.store(d_log_probs + symbol, total - d_loss * share, passed)
        tl.debug_barrier()
