"""What precedes a token among packed sequences: earlier tokens, and before those a carried past.

`x` is (N, D), and `past` is (B, history, D) with the latest last. Each operation on the device
reads the indices that the function above it makes on the host.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from seqexp.models.packed_indices import PackedIndices
from seqexp.models.packing import Packing
from seqexp.models.selection import HostIndices, select, selection


def _latest_indices(packing: Packing, history: int) -> HostIndices:
    ends = packing.lengths[:, None] + np.arange(-history, 0)
    return _selection("latest", packing, history, np.arange(len(packing))[:, None], ends)


def latest(packed: PackedIndices, x: Tensor, past: Tensor | None, history: int) -> Tensor:
    """(B, history, D) the past after each sequence's last token. A `past` of None is zeros."""
    past = x.new_zeros(len(packed.packing), history, x.shape[1]) if past is None else past
    return select(_joined(x, past), packed(_latest_indices, history), "latest")


def _tap_indices(packing: Packing, history: int, dilation: int) -> HostIndices:
    indices: HostIndices = {}
    for lag in range(history, 0, -dilation):
        positions = packing.positions - lag
        indices |= _selection(lag, packing, history, packing.sequences, positions)
    return indices


def taps(packed: PackedIndices, x: Tensor, past: Tensor, dilation: int) -> Tensor:
    """(N, taps * D): each token after every `dilation`th of those before it, side by side."""
    joined, history = _joined(x, past), past.shape[1]
    indices = packed(_tap_indices, history, dilation)
    earlier = [select(joined, indices, lag) for lag in range(history, 0, -dilation)]
    return torch.cat([*earlier, joined[len(joined) - len(x) :]], dim=1)


def _convolution_indices(packing: Packing, history: int, ahead: int) -> HostIndices:
    """The indices for a kernel of `history + 1` tokens, of which `ahead` follow the output's.

    A kernel that looks ahead reads the next sequence's past too, so all pasts must then be zeros.
    """
    rows, tokens = len(packing), len(packing.sequences)
    past_at = (packing.starts + history * np.arange(rows))[:, None] + np.arange(history)
    token_at = np.arange(tokens) + history * (packing.sequences + 1)
    size = tokens + history * rows
    # Zeros follow the last sequence, and are enough for the kernel even if there is no token.
    spaced = np.full(size + history + 1, -1)
    spaced[np.append(past_at, token_at)] = np.arange(size)
    outputs = selection("convolved", token_at - history + ahead, size + 1)
    return selection("spaced", spaced[None], size) | outputs


def convolve(
    packed: PackedIndices, convolution: Callable[[Tensor], Tensor],
    x: Tensor, past: Tensor, ahead: int = 0,
) -> Tensor:  # fmt: skip
    """Run an unpadded convolution on one (1, T, D) row, where each sequence follows its past."""
    indices = packed(_convolution_indices, past.shape[1], ahead)
    spaced = select(_joined(x, past), indices, "spaced")
    return select(convolution(spaced).squeeze(0), indices, "convolved")


def _joined(x: Tensor, past: Tensor) -> Tensor:
    return torch.cat([past.flatten(0, 1), x])


def _selection(
    name: object, packing: Packing, history: int, sequences: np.ndarray, positions: np.ndarray
) -> HostIndices:
    """Select these positions from the rows of `_joined`. A negative one lies in the past."""
    carried = len(packing) * history
    first = np.where(positions < 0, (sequences + 1) * history, carried + packing.starts[sequences])
    return selection(name, first + positions, carried + len(packing.sequences))
