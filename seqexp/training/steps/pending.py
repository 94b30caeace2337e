"""The gradients that wait for their windows."""

from copy import copy

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch


class PendingGradients:
    """For each lane, the gradient with respect to the outputs that its sequence has yet to give.

    All lie end to end in one tensor, so that one gather serves a whole window. That tensor begins
    with a token of zeros, which is the gradient of padding.
    """

    def __init__(self, lanes: int) -> None:
        self._start, self._stop = np.zeros((2, lanes), np.int64)
        self._pool = torch.empty(0)
        self._used = 0

    def add(self, lanes: np.ndarray, gradient: Tensor, lengths: np.ndarray) -> None:
        """Hold the (B, T, ...) gradient of the sequences that enter these lanes."""
        flat = gradient.flatten(0, 1)
        if self._used + len(flat) > len(self._pool) or not self._used:
            self._make_room(flat)
        self._pool[self._used : self._used + len(flat)] = flat
        self._start[lanes] = self._used + gradient.shape[1] * np.arange(len(lanes))
        self._stop[lanes] = self._start[lanes] + lengths
        self._used += len(flat)

    def indices(self, lanes: np.ndarray, lengths: np.ndarray, width: int) -> np.ndarray:
        """(B, width) where the gradient of the lanes' next `lengths` outputs lies."""
        start = self._start[lanes, None]
        ahead = np.arange(width)
        real = (ahead < lengths[:, None]) & (start + ahead < self._stop[lanes, None])
        return (start + ahead) * real

    def take(self, indices: Tensor, batch: Batch, lengths: np.ndarray) -> Tensor:
        """The (B, T, ...) gradient at those `indices`. The lanes then move on."""
        lanes = batch.rows.lane
        self._start[lanes] = np.where(batch.last, self._stop[lanes], self._start[lanes] + lengths)
        return self._pool.index_select(0, indices.flatten()).unflatten(0, indices.shape)

    def copy(self) -> "PendingGradients":
        """It shares the pool, in which no waiting gradient is overwritten."""
        other = copy(self)
        other._start, other._stop = self._start.copy(), self._stop.copy()
        return other

    def by_lane(self) -> dict[int, Tensor]:
        busy = np.flatnonzero(self._start < self._stop).tolist()
        return {lane: self._pool[self._start[lane] : self._stop[lane]] for lane in busy}

    def _make_room(self, new: Tensor) -> None:
        """Close the gaps, and leave so much room that this is rarely needed."""
        lengths = np.maximum(0, self._stop - self._start)
        waiting = self.by_lane().values()
        self._used = 1 + int(lengths.sum())
        spare = new.new_zeros(self._used + 2 * len(new), *new.shape[1:])
        self._pool = torch.cat([new.new_zeros(1, *new.shape[1:]), *waiting, spare])
        self._stop = 1 + lengths.cumsum()
        self._start = self._stop - lengths
