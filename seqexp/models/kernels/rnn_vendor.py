"""An LSTM or a GRU over sequences that lie end to end, by PyTorch's calls, which are cuDNN's.

The packed call takes the tokens step by step, with the longest sequence first. Only the padded call
gets cuDNN's persistent kernel, which keeps a small layer's weights on the chip for all the steps.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqexp.models.packing import Packing
from seqexp.models.selection import HostIndices, inverse, put_back, select, selection

LONGEST = 65_535
"""The most steps that cuDNN takes in one call."""
MOST_PERSISTENT_UNITS, MOST_POSITIONS = 128, 3
"""A GPU pads layers up to this width, if that leaves so many positions a token at most.

`python -m benchmarks backbones` times both calls on either side of these limits.
"""

Tensors = list[Tensor]
PackedCall = Callable[[Tensor, Tensor, Tensors], Sequence[Tensor]]
"""From the data, the batch sizes and a (1, B, H) state, to the outputs and then the state."""


def _orders(packing: Packing, padded: bool) -> HostIndices:
    """The sequences with the longest first, and for each direction the tokens step by step."""
    sequences = np.argsort(-packing.lengths, kind="stable")
    sizes = _batch_sizes(packing, padded)
    step_starts = np.cumsum(sizes) - sizes
    rank = inverse(sequences, len(packing))[packing.sequences]
    from_end = packing.lengths[packing.sequences] - 1 - packing.positions
    indices = selection("sequences", sequences, len(packing))
    for name, steps in [("forwards", packing.positions), ("backwards", from_end)]:
        indices |= selection(name, inverse(step_starts[steps] + rank, sizes.sum()), len(rank))
    return indices


_ORDERS = {padded: partial(_orders, padded=padded) for padded in (False, True)}


def pads(device: torch.device, packing: Packing, size: int) -> bool:
    """A rule and not a trial, so that runs repeat. Padding would change the final state."""
    if device.type != "cuda" or packing.wants_state or size > MOST_PERSISTENT_UNITS:
        return False
    lengths = packing.lengths
    return bool(len(lengths) * lengths.max(initial=0) <= MOST_POSITIONS * lengths.sum())


def run_packed(
    calls: Sequence[PackedCall], x: Tensor, packing: Packing, state: Tensors | None, size: int,
    parts: int,
) -> Tensors:  # fmt: skip
    """From (N, D), the (N, H) outputs and then the `parts` of the state, each (B, H).

    There is a call for each direction, and H holds the directions' `size` units side by side.
    The state is undefined unless the packing wants it.
    """
    padded = pads(x.device, packing, size)
    indices, sizes = packing.derived(_ORDERS[padded]), _batch_sizes(packing, padded)
    if state is None:
        state = [x.new_zeros(len(packing), len(calls) * size)] * parts
    else:
        state = [select(part, indices, "sequences") for part in state]
    outputs, states = [], []
    for index, (call, name) in enumerate(zip(calls, ("forwards", "backwards"), strict=False)):
        before = state if len(calls) == 1 else [part.chunk(2, dim=1)[index] for part in state]
        y, *after = _in_pieces(call, select(x, indices, name), sizes, before)
        outputs.append(put_back(y, indices, name))
        states.append(after)
    ended = (_joined(part, dim=1) for part in zip(*states, strict=True))
    return [_joined(outputs, dim=1), *(put_back(part, indices, "sequences") for part in ended)]


def call_with(weights: Sequence[Tensor]) -> PackedCall:
    def call(data: Tensor, sizes: Tensor, state: Tensors) -> Sequence[Tensor]:
        # With biases, one layer and no dropout; ready for a backward pass; one-way.
        settings = True, 1, 0.0, torch.is_grad_enabled(), False
        layer: Any = torch.lstm if len(state) == 2 else torch.gru
        before = state if len(state) == 2 else state[0]
        if sizes[0] != sizes[-1]:
            return layer(data, sizes, before, list(weights), *settings)
        steps = data.unflatten(0, (len(sizes), -1))
        y, *after = layer(steps, before, list(weights), *settings, False)
        return [y.flatten(0, 1), *after]

    return call


def _in_pieces(call: PackedCall, data: Tensor, sizes: np.ndarray, state: Tensors) -> Tensors:
    """Sequences that have ended before a piece, or are empty, keep their state."""
    if not len(sizes):
        # Outputs that come from the data allow a backward pass, though both are empty.
        return [data[:, :1].expand(0, state[0].shape[1]), *state]
    cuts = set(range(LONGEST, len(sizes), LONGEST))
    if _transforming():
        cuts.update(1 + np.flatnonzero(np.diff(sizes)))
    pieces = np.split(sizes, sorted(cuts))
    inputs = data.split([int(piece.sum()) for piece in pieces]) if len(pieces) > 1 else [data]
    outputs = []
    for piece, x in zip(pieces, inputs, strict=True):
        rows = int(piece[0])
        everyone = rows == len(state[0])
        before = [(part if everyone else part[:rows]).contiguous()[None] for part in state]
        y, *after = call(x, torch.from_numpy(piece), before)
        outputs.append(y)
        state = [
            new.squeeze(0) if everyone else torch.cat([new.squeeze(0), old[rows:].to(new.dtype)])
            for new, old in zip(after, state, strict=True)
        ]
    return [_joined(outputs, dim=0), *state]


def _transforming() -> bool:
    """`torch.func` breaks the packed call, so there each piece is a rectangle for the plain one."""
    return torch._C._are_functorch_transforms_active()


def _batch_sizes(packing: Packing, padded: bool) -> np.ndarray:
    """How many sequences have a position at each step."""
    sizes = (len(packing) - np.cumsum(np.bincount(packing.lengths))[:-1]).astype(np.int64)
    return np.full_like(sizes, len(packing)) if padded else sizes


def _joined(tensors: Sequence[Tensor], dim: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), dim)
