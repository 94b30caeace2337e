"""What precedes a token among packed sequences: earlier tokens, and before those a carried past.

`x` is (N, D), and `past` is (B, history, D) with the latest last. Each function reads the places
that the one before it makes on the host.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from seqexp.models.packing import Packing
from seqexp.models.selection import HostPlaces, Places, select, selection, shape_of


def latest_places(packing: Packing, history: int) -> HostPlaces:
    ends = packing.lengths[:, None] + np.arange(-history, 0)
    return _selection(("latest", history), packing, history, np.arange(len(packing))[:, None], ends)


def latest_wanted(places: Places, history: int) -> bool:
    return (("latest", history), "there", "index") in places


def latest(places: Places, x: Tensor, past: Tensor | None, history: int) -> Tensor:
    """The past that follows each sequence's last token. One of None is zeros."""
    name = "latest", history
    past = x.new_zeros(*shape_of(places, name), x.shape[1]) if past is None else past
    return select(_joined(x, past), places, name)


def tap_places(packing: Packing, history: int) -> HostPlaces:
    places: HostPlaces = {}
    for lag in range(1, history + 1):
        positions = packing.positions - lag
        places |= _selection(("tap", lag), packing, history, packing.sequences, positions)
    return places


def taps(places: Places, x: Tensor, past: Tensor) -> Tensor:
    """(N, (history + 1) * D): each token after those that precede it, side by side."""
    joined, lags = _joined(x, past), range(past.shape[1], 0, -1)
    earlier = [select(joined, places, ("tap", lag)) for lag in lags]
    return torch.cat([*earlier, joined[len(joined) - len(x) :]], dim=1)


def convolution_places(packing: Packing, history: int, ahead: int = 0) -> HostPlaces:
    """For a kernel of `history + 1` tokens, of which `ahead` come after the output's own.

    Such a kernel reads the next sequence's past too, so all pasts must then be zeros.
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
    places: Places, convolution: Callable[[Tensor], Tensor], x: Tensor, past: Tensor
) -> Tensor:
    """Run an unpadded convolution on one (1, T, D) row, where each sequence follows its past."""
    spaced = select(_joined(x, past), places, "spaced")
    return select(convolution(spaced).squeeze(0), places, "convolved")


def _joined(x: Tensor, past: Tensor) -> Tensor:
    return torch.cat([past.flatten(0, 1), x])


def _selection(
    name: object, packing: Packing, history: int, sequences: np.ndarray, positions: np.ndarray
) -> HostPlaces:
    """From `_joined`. A negative position lies in the past."""
    carried = len(packing) * history
    first = np.where(positions < 0, (sequences + 1) * history, carried + packing.starts[sequences])
    return selection(name, first + positions, carried + len(packing.sequences))
