"""What a loss over whole sequences gets, where the outputs come a window at a time.

Rows are sorted by length, so that the active rows of each window form a prefix.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from seqexp.batching.batch import Batch
from seqexp.models.backbone import real_tokens
from seqexp.tasks.pooling import last_of


class AllOutputs:
    """Holds every window's outputs."""

    def __init__(self) -> None:
        self._ys: list[Tensor] = []
        self._counts: list[np.ndarray] = []
        self._starts = [0]
        self._subsamples = False

    def add(self, y: Tensor, lengths: Tensor, window: Batch) -> None:
        self._ys.append(y.detach().float())
        self._counts.append(on_host(lengths, window))
        self._subsamples |= lengths is not window.lengths
        # The rows that go on have filled the window, and so have as many outputs as the first.
        self._starts.append(self._starts[-1] + int(self._counts[-1][0]))

    def joined(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The whole sequences' (B, T, ...) outputs, in which a gradient gathers, and lengths."""
        pieces = list(zip(self._starts, self._ys, self._counts, strict=False))
        width = max(start + y.shape[1] for start, y, _ in pieces)
        self._whole = self._ys[0].new_zeros(len(batch), width, *self._ys[0].shape[2:])
        counts = np.zeros(len(batch), np.int64)
        for start, y, count in pieces:
            self._whole[: len(y), start : start + y.shape[1]] = y
            counts[: len(y)] += count
        self._ys.clear()
        lengths = batch.tensor(counts) if self._subsamples else batch.lengths
        return self._whole.requires_grad_(torch.is_grad_enabled()), lengths

    def window_loss(self, index: int, y: Tensor, lengths: Tensor) -> Tensor:
        """After the loss's backward pass: a loss that gives a window's outputs their gradient."""
        assert self._whole.grad is not None
        start = self._starts[index]
        return _real(y, lengths) * self._whole.grad[: len(y), start : start + y.shape[1]]


class MeanAndLast(AllOutputs):
    """For a loss that reads only the mean output and the last. It holds two vectors a window."""

    def __init__(self) -> None:
        self._sums: list[Tensor] = []
        self._lengths: list[Tensor] = []

    def add(self, y: Tensor, lengths: Tensor, window: Batch) -> None:
        self._sums.append(_sum_and_last(y, lengths))
        self._lengths.append(lengths)

    def joined(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Two outputs for each sequence, which have the same mean and the same last as all."""
        self._whole = pad_sequence(self._sums).requires_grad_(torch.is_grad_enabled())
        counts = pad_sequence(self._lengths)
        sums, lasts = self._whole.unbind(dim=2)
        mean = sums.sum(dim=1) / counts.sum(dim=1, keepdim=True)
        # A model that subsamples may give a sequence's last window no output.
        numbers = torch.arange(1, counts.shape[1] + 1, device=counts.device)
        last = last_of(lasts, (numbers * (counts > 0)).amax(dim=1))
        return torch.stack([2 * mean - last, last], dim=1), torch.full_like(batch.lengths, 2)

    def window_loss(self, index: int, y: Tensor, lengths: Tensor) -> Tensor:
        assert self._whole.grad is not None
        return _sum_and_last(y, lengths) * self._whole.grad[: len(y), index]


def on_host(lengths: Tensor, batch: Batch) -> np.ndarray:
    """Output lengths on the host, without waiting for the device if they are the input's."""
    return batch.rows.lengths if lengths is batch.lengths else lengths.cpu().numpy()


def _sum_and_last(y: Tensor, lengths: Tensor) -> Tensor:
    y = y.float()
    return torch.stack([_real(y, lengths).sum(dim=1), last_of(y, lengths)], dim=1)


def _real(y: Tensor, lengths: Tensor) -> Tensor:
    """`y` with zeros as padding."""
    real = real_tokens(y, lengths)
    return y.where(real.view(*real.shape, *[1] * (y.ndim - 2)), 0)
