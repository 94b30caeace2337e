"""The search for the width at which a model comes nearest to `model.parameters`."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import torch
from torch import nn

from seqexp.errors import SeqexpError

log = logging.getLogger(__name__)

_WIDEST = 2**16
_LONGEST_GAP = 512
"""Between two widths that a model accepts."""
_FAR_OFF = 0.1
# PyTorch's own layers refuse a size with either of the last two.
_REFUSALS = (SeqexpError, ValueError, AssertionError)


def nearest_width(build: Callable[[int], nn.Module], wanted: int) -> int:
    """The width at which the model comes nearest to `wanted` parameters, or the narrower of two.

    It assumes that a wider model has no fewer parameters.
    """
    refusals: dict[int, Exception] = {}

    @cache
    def count(width: int) -> int:
        return _count(build, width)

    def accepted(start: int, stop: int) -> int | None:
        """The first width from `start` on that the model accepts."""
        for width in range(start, min(stop, start + _LONGEST_GAP)):
            if width not in refusals:
                try:
                    count(width)
                except _REFUSALS as error:
                    refusals[width] = error
                else:
                    return width
        return None

    below = accepted(1, _WIDEST)
    if below is None:
        raise SeqexpError(
            f"model.parameters={wanted} found no width up to {_LONGEST_GAP} at which the model can "
            f"be built. At that width: {refusals[_LONGEST_GAP]}"
        ) from refusals[_LONGEST_GAP]
    # Double the width until it is too large, and then bisect. No width from `stop` on is tried.
    above, stop = below, _WIDEST
    while count(below) < wanted and below + 1 < stop:
        middle = min(2 * below, (below + stop) // 2)
        width = accepted(middle, stop)
        if width is not None and count(width) < wanted:
            below = width
        else:
            above, stop = width or above, middle
    best = min(below, above, key=lambda width: (abs(count(width) - wanted), width))

    found = f"model.hidden_size={best} gives {count(best):,} parameters"
    miss = abs(count(best) / wanted - 1)
    if miss > _FAR_OFF:
        advice = "No width comes nearer: change another size, such as model.num_layers."
        log.warning(
            "%s, which is %.0f%% off model.parameters=%d. %s", found, 100 * miss, wanted, advice
        )
    else:
        log.info("%s, the nearest to model.parameters=%d.", found, wanted)
    return best


def _count(build: Callable[[int], nn.Module], width: int) -> int:
    with torch.random.fork_rng(devices=[]):
        # Tensors on the meta device have no values, so a constructor that reads one needs the CPU.
        with suppress(RuntimeError, TypeError), torch.device("meta"):
            return sum(parameter.numel() for parameter in build(width).parameters())
        return sum(parameter.numel() for parameter in build(width).parameters())
