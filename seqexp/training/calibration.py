"""Trial steps that find the coarsest division which keeps within some memory.

They start with one short row and double its length and the rows, so no trial takes much more than
the one before. A row's cost is measured at each length, since it need not be linear in that.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from operator import itemgetter

import numpy as np
import torch

from seqexp.batching.plan import Rows
from seqexp.errors import SeqexpError, counted
from seqexp.models.backbone import keeping_buffers
from seqexp.training.division import Division, readable
from seqexp.training.memory import peak_tensor_bytes
from seqexp.training.steps import Step

MakeStep = Callable[..., Step]
"""Builds an epoch's step for a `division`."""

_USABLE = {"cpu": 0.6, "cuda": 0.85}
"""The share of free memory that tensors can fill. The rest goes to gaps and to the host's work."""
_OPTIMISER_COPIES = 4
"""Of each trained weight: its gradient, two moments, and an average or a temporary."""
_ENOUGH_ROWS = 4
"""With fewer rows at once, recomputing windows of more rows is the faster way."""
SHORTEST_WINDOW = 64
_LONG_WINDOW, _MOST_WINDOWS = 4096, 256
"""A window is longer than `_LONG_WINDOW` only to keep a row's saved states to that many."""
_TRIAL_WINDOWS = 16
"""Beyond twice as many windows, a row's memory is taken to grow linearly."""


def calibrate(make: MakeStep, memory: int, window: int | None, stride: int | None) -> Division:
    """The division under which the model, the optimiser and a step keep within `memory` bytes.

    Args:
        window: The window that the user chose, if any.
        stride: A window must be a multiple of this. None allows no choice of a window.
    """
    trials = _Trials(make, memory, stride or 1)
    is_free = window is None and stride is not None
    windows = trials.windows() if is_free else [window]
    failures = []
    for window in windows:
        limits = []
        for length in trials.lengths:
            rows = trials.most_rows(length, window, trials.wanted(length))
            if not rows:
                failures.append((length, window))
                break
            limits.append((length, rows))
        else:
            return Division(window, tuple(limits), memory)
    raise SeqexpError(trials.refusal(*max(failures, key=itemgetter(0))))


class _Trials:
    def __init__(self, make: MakeStep, memory: int, stride: int) -> None:
        self._step = cache(lambda window: make(division=Division(window, memory=memory)))
        self._measured = cache(self._measure)
        step = self._step(None)
        self._plan, self._memory, self.stride = step.plan, memory, stride
        self._held = _held_bytes(step)
        self._usable = _USABLE[step.machine.device.type]
        self._room = self._usable * (memory - self._held)

        lengths = step.plan.lengths.clip(1, step.plan.window)
        first = min(int(lengths.min()), SHORTEST_WINDOW * stride)
        doubling = (stride << power for power in range(40))
        self.lengths = [each for each in doubling if first <= each < lengths.max()]
        self.lengths.append(int(lengths.max()))
        if step.plan.pad_to:
            self.lengths = [max(step.plan.pad_to, self.lengths[-1])]
        # The first trial also makes what is kept for good, such as gradients and dropout's masks.
        self._measure(1, self.lengths[0], None)
        self._base = self.peak(1, self.lengths[0], None)

    def wanted(self, length: int) -> int:
        """The most rows in a step that has rows of about this length."""
        return int(self._plan.rows[2 * self._plan.widths > length].max(initial=1))

    def windows(self) -> Iterator[int | None]:
        """Those to try, in order. None comes first if enough of the longest rows fit whole."""
        sizes = [each for each in self.lengths[:-1] if each >= SHORTEST_WINDOW * self.stride]
        best = max(_LONG_WINDOW * self.stride, self.lengths[-1] // _MOST_WINDOWS)
        for length, longer in pairwise([*sizes, self.lengths[-1]]):
            if not self._has_room(length, longer):
                best = min(best, length)
                break
        else:
            yield None
        smaller = [each for each in reversed(sizes) if each <= best]
        yield from smaller[:1]
        # A larger window leaves fewer states to save.
        for length, longer in pairwise(sizes[len(smaller) - 1 :]):
            if not self._has_room(length, longer, rows=1):
                break
            yield longer
        # A smaller one helps where attention scores a window against the whole past.
        yield from smaller[1:]
        yield None  # Windows are padded, so whole packed rows may take less.

    def _has_room(self, length: int, longer: int, rows: int = _ENOUGH_ROWS) -> bool:
        """Whether so many `longer` rows fit, even if memory grows with the square of the length."""
        enough = math.ceil(min(rows, self.wanted(longer)) * (longer / length) ** 2)
        return self.most_rows(length, None, enough) >= enough

    def most_rows(self, length: int, window: int | None, wanted: int) -> int:
        """The rows that surely fit. It looks no further once they are as many as wanted."""
        rows, surely = 1, 0
        while (peak := self.peak(rows, length, window)) <= self._room:
            surely = max(surely, int(rows * self._room / peak))
            if surely >= wanted or 2 * peak - self._base > self._room:
                break
            rows *= 2
        # A trial that ran out of memory disproves what the smaller ones promised.
        return surely if peak <= self._room else rows // 2

    def peak(self, rows: int, length: int, window: int | None) -> float:
        """The bytes that so many rows of this length take."""
        if window is None or length <= 2 * _TRIAL_WINDOWS * window:
            return self._measured(rows, length, window if window and window < length else None)
        half = _TRIAL_WINDOWS * window
        less, more = (self._measured(rows, size, window) for size in (half, 2 * half))
        return more + max(0, more - less) * (length / half - 2)

    def _measure(self, count: int, length: int, window: int | None) -> float:
        step, plan = self._step(window), self._plan
        zeros = np.zeros(count, np.int64)
        sequence, stop = zeros + plan.lengths.argmax(), zeros + min(length, plan.lengths.max())
        rows = Rows(sequence, zeros, stop, np.arange(count) % plan.lanes, plan.pad_to)

        def trial() -> None:
            if step.task.training:
                step.backward(rows)
            else:
                for _ in step.score(rows):
                    pass

        with keeping_buffers(step.task), step.machine.keeping_generators():
            try:
                return max(1, peak_tensor_bytes(trial, step.machine.device))
            except torch.OutOfMemoryError:
                return math.inf

    def refusal(self, length: int, window: int | None) -> str:
        needed = self._held + self.peak(1, length, window) / self._usable
        size = f"about {readable(needed)}" if math.isfinite(needed) else "more"
        rest = f", and the longest has {self.lengths[-1]:,}" if length < self.lengths[-1] else ""
        how = f"in windows of {window:,}" if window and window < length else "whole"
        return (
            f"{readable(self._memory)} of memory is too little. The model and one sequence of "
            f"{counted(length, 'tokens')}, run {how}, need {size}{rest}. Raise trainer.memory, "
            "or lower model.hidden_size or dataset.max_length."
        )


def _held_bytes(step: Step) -> int:
    """What stays between steps."""
    task = step.task
    trained = sum(
        weight.nbytes
        for weight in task.parameters()
        if weight.requires_grad and (task.training or weight.grad is not None)
    )
    weights = sum(tensor.nbytes for tensor in (*task.parameters(), *task.buffers()))
    resident = sum(each.tokens.untyped_storage().nbytes() for each in step.loader.resident.values())
    return weights + _OPTIMISER_COPIES * trained + resident
