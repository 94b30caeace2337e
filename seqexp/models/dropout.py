"""Dropout whose masks are seeded by sequence and position, so batching does not change them.

A whole-sequence loss under windows runs each token twice, and both passes must drop the same
units. The same property makes dropout independent of accumulation and of the process count.

The trainer opens a `keyed` block around a forward pass. A mask follows from its token's key and
from how many calls of `Dropout` came before it in the block. The block is held in a plain global
object, because `torch.compile` cannot trace a context variable.
"""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.random import fork_rng

from seqexp.errors import SeqexpError
from seqexp.models.backbone import keeping_buffers
from seqexp.models.trials import eagerly

_MASKS = 1 << 18
"""The number of different masks, and the most units that one of them covers."""
_ONCE_UNDER_CHECKPOINT = "skip_fwd_side_effects_in_bwd_under_checkpoint"


@dataclass(frozen=True)
class Layout:
    """How the input of one call of `Dropout` follows a batch of B rows and T tokens.

    Attributes:
        rows: The dimension of size B, or of size B * T' if it is among `time` too.
        time: The dimensions that grow with T. The first holds the tokens.
        ratio: The positions in T' for each token, which is 1/2 after a stride of 2.
        spare: T' may have so many more positions than its ratio says, as for a class token.
    """

    rows: int = 0
    time: tuple[int, ...] = (1,)
    ratio: Fraction = Fraction(1)
    spare: int = 0


class _Call(NamedTuple):
    keys: Tensor
    layout: Layout | None
    number: int


@dataclass
class _Noise:
    keys: Tensor | None = None
    uniform: Tensor | None = None
    expected: Sequence[tuple[Layout, Tensor]] = ()
    calls: int = 0
    replaying: bool = False
    tickets: dict[int, _Call | None] = field(default_factory=dict)
    """Compiled code must not look at them, or PyTorch 2.6 compiles it again for each new one."""
    compiled: bool = False
    """Whether a call was compiled, and so has no ticket."""
    shapes: list[torch.Size] | None = None


_noise = _Noise()


@contextmanager
def _setting(**values: object) -> Iterator[None]:
    before = {name: getattr(_noise, name) for name in values}
    vars(_noise).update(values)
    try:
        yield
    finally:
        vars(_noise).update(before)


@contextmanager
def keyed(keys: Tensor, expected: Sequence[tuple[Layout, Tensor]] = ()) -> Iterator[None]:
    """Within the block, `Dropout` takes its masks from (B, T) random integers below 2**31.

    Args:
        expected: The layout of each call, with keys at its ratio. Any further call is taken
            to be on (B, T, ...), or on (B, H) with a mask for each row.
    """
    # An inner block's calls have their own count, so `find_layouts` must not see them.
    shapes = _noise.shapes if _noise.keys is None else None
    uniform = _uniform(keys.device)
    with _setting(keys=keys, uniform=uniform, expected=expected, calls=0, shapes=shapes):
        yield


@contextmanager
def replaying() -> Iterator[None]:
    """Around a forward and its backward pass, so that activation checkpoints get the same masks.

    A checkpoint restores PyTorch's generator before it recomputes. So each call draws a ticket
    from that generator's state, and one that draws a known ticket repeats the earlier call.
    """
    # A compiled checkpoint replays its graph, so the count of calls may advance just once.
    dynamo = sys.modules.get("torch._dynamo.config")
    once = nullcontext()
    if dynamo and hasattr(dynamo, _ONCE_UNDER_CHECKPOINT):
        once = dynamo.patch({_ONCE_UNDER_CHECKPOINT: True})
    with once, _setting(replaying=True, tickets={}, compiled=False):
        yield


def key_positions(
    start: np.ndarray, width: int, layouts: Sequence[Layout], step_start: np.ndarray
) -> dict[tuple[Fraction, int], np.ndarray]:
    """The (B, T') positions that need a key, for each ratio and spare among the layouts.

    The rows hold `width` tokens each, from their (B,) `start`. A mask that does not follow the
    tokens has the key of the (B,) `step_start`, so dividing a step along time does not change it.
    """
    positions = {}
    for ratio, spare in dict.fromkeys((each.ratio, each.spare) for each in (Layout(), *layouts)):
        first = start * ratio.numerator // ratio.denominator if ratio else step_start
        positions[ratio, spare] = first[:, None] + np.arange(width * math.ceil(ratio) + spare)
    return positions


def keyed_at(
    keys: Mapping[tuple[Fraction, int], Tensor], layouts: Sequence[Layout]
) -> AbstractContextManager[None]:
    """Open a `keyed` block, with a key for each of the `key_positions`."""
    expected = [(layout, keys[layout.ratio, layout.spare]) for layout in layouts]
    return keyed(keys[Fraction(1), 0], expected)


def with_keys(change: Callable[[Tensor], Tensor]) -> AbstractContextManager[None]:
    """Change the open block's keys for one call of a model that is compiled as a whole."""
    if _noise.keys is None:
        return nullcontext()
    once = cache(change)
    expected = [(layout, once(keys)) for layout, keys in _noise.expected]
    return _setting(keys=once(_noise.keys), expected=expected, compiled=_noise.compiled)


def has_dropout(model: nn.Module) -> bool:
    return any(isinstance(module, Dropout) and module.p for module in model.modules())


def find_layouts(
    model: nn.Module, forward: Callable[[int, int], object], width: int
) -> list[Layout]:
    """The layout of each call of `Dropout`, from how the shapes of three trial passes differ.

    The trials leave no trace in the model's buffers or in PyTorch's generators. A model that
    declares `batch_first_dropout` needs none, and has no layouts but the usual one.

    Args:
        forward: Runs the model in a `keyed` block, on so many rows and tokens.
        width: The most tokens in a trial. It should be a multiple of any stride.
    """
    if not has_dropout(model) or getattr(model, "batch_first_dropout", False):
        return []
    width = max(2, width)
    half = width // 2
    gpus = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    with eagerly(), keeping_buffers(model), torch.no_grad(), fork_rng(gpus):
        trials = [_trial(forward, *size) for size in [(1, half), (2, half), (1, width)]]
    layouts = []
    for base, taller, wider in zip(*trials, strict=False):
        rows = _differing(base, taller)
        time = _differing(base, wider)
        if len(rows) != 1:
            layouts.append(Layout())
        elif not time:
            layouts.append(Layout(rows[0], (), Fraction(0), 1))
        else:
            size = wider[time[0]]
            spare = 0 if (base[time[0]], size) == (half, width) else size
            layouts.append(Layout(rows[0], time, Fraction(size, width), spare))
    return layouts


def _trial(forward: Callable[[int, int], object], rows: int, tokens: int) -> list[torch.Size]:
    """The shape of each call's input."""
    shapes: list[torch.Size] = []
    try:
        with _setting(shapes=shapes, replaying=False):
            forward(rows, tokens)
    except Exception as error:
        error.add_note(
            f"This was a trial pass on a batch of {rows} x {tokens} tokens, to find the dimensions "
            "of each seqexp.Dropout. If the model cannot take that shape, and its dropout is on "
            "(rows, tokens, features), set batch_first_dropout = True in the backbone's class, or "
            "in the task's if you wrote that."
        )
        raise
    return shapes


def _differing(one: torch.Size, other: torch.Size) -> tuple[int, ...]:
    return tuple(d for d in range(len(one)) if len(one) == len(other) and one[d] != other[d])


class Dropout(nn.Module):
    """Dropout on a tensor of any shape, whose masks do not depend on the batching.

    It is PyTorch's dropout outside seqexp's trainer, and for a tensor that has no dimension for
    the batch's rows.

    Args:
        p: The probability that a unit is dropped.
    """

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.p:
            return x
        call = _this_call(x)
        mask = None if call is None else _mask(x, self.p, call)
        return nn.functional.dropout(x, self.p) if mask is None else x * mask


def _this_call(x: Tensor) -> _Call | None:
    if not _noise.replaying:
        return _next_call(x)
    if _noise.compiled and _noise.keys is None:
        raise SeqexpError(
            "seqexp.Dropout cannot repeat its masks in a compiled module that lies inside an "
            "activation checkpoint. Compile around the checkpoint instead."
        )
    if torch.compiler.is_compiling():
        _noise.compiled = True
        return _next_call(x)
    ticket = _draw_ticket()
    if ticket not in _noise.tickets:
        _noise.tickets[ticket] = _next_call(x)
    return _noise.tickets[ticket]


def _draw_ticket() -> int:
    """Count in the seed that the generator's state begins with, on which no draw depends."""
    state = torch.get_rng_state()
    state.numpy()[:8].view(np.uint64)[:] += np.uint64(1)
    torch.set_rng_state(state)
    return torch.initial_seed()


def _next_call(x: Tensor) -> _Call | None:
    if _noise.keys is None:
        return None
    if _noise.shapes is not None:
        _noise.shapes.append(x.shape)
    _noise.calls += 1
    if _noise.calls > len(_noise.expected):
        return _Call(_noise.keys, None, _noise.calls)
    layout, keys = _noise.expected[_noise.calls - 1]
    return _Call(keys, layout, _noise.calls)


def _mask(x: Tensor, p: float, call: _Call) -> Tensor | None:
    """The scaled mask in the shape of `x`, or None where `x` does not fit the call's keys."""
    keys, layout, number = call
    if layout is not None:
        rows, time = layout.rows, layout.time
    else:
        rows = 0
        time = (1,) if x.ndim > 2 else ()
    # Any further dimension of time comes early too, so that padding it only extends the mask.
    first = [rows, *(d for d in time if d != rows)]
    if max(first) >= x.ndim:
        return None
    order = first + [d for d in range(x.ndim) if d not in first]
    shape = [x.shape[d] for d in order]
    if rows in time:  # The rows and the tokens are flattened into one dimension.
        tokens, size = shape[0] // len(keys), math.prod(shape[1:])
        fits = shape[0] == len(keys) * tokens
    else:
        tokens = shape[1] if time else 1
        size = math.prod(shape[2:] if time else shape[1:])
        fits = shape[0] == len(keys)
    if not fits or tokens > keys.shape[1] or size > _MASKS:
        return None

    # Each call within a block scrambles the keys by its own odd multiplier.
    multiplier = (number * 0x9E3779B1) % (1 << 31) | 1
    starts = ((keys[:, :tokens] * multiplier >> 13) & (_MASKS - 1)).flatten()
    if torch.compiler.is_compiling() and _noise.uniform is not None:
        mask = _scaled(_noise.uniform[starts[:, None] + torch.arange(size, device=x.device)], p)
    else:
        # Masks are overlapping stretches of one random vector. Copying one beats drawing one.
        mask = _vector(p, x.dtype, x.device).unfold(0, size, 1).index_select(0, starts)
    return mask.to(x.dtype).view(shape).permute([order.index(d) for d in range(x.ndim)])


def _scaled(uniform: Tensor, p: float) -> Tensor:
    return (uniform >= p) / (1 - p)


@lru_cache(maxsize=8)
def _uniform(device: torch.device) -> Tensor:
    random = torch.Generator().manual_seed(0)
    return torch.rand(2 * _MASKS, generator=random, dtype=torch.float32, device="cpu").to(device)


@lru_cache(maxsize=32)
def _vector(p: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return _scaled(_uniform(torch.device("cpu")), p).to(device, dtype)
