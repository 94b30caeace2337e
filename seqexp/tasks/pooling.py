"""From the vectors of a sequence, or of groups within it, to one vector."""

import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, mask_of
from seqexp.data.kinds import TableRows

STATISTICS = 6
_MOST_CATEGORIES, _MOST_LAST = 2048, 100
_LINEAR_WITHIN = 2.0
"""Standard deviations. Beyond them a statistic is compressed, since an extreme is often a slip."""


def last_of(y: Tensor, lengths: Tensor) -> Tensor:
    """(B, T, H) to (B, H): each row's last real output. A gather's gradient would need a sort."""
    is_last = torch.arange(1, y.shape[1] + 1, device=y.device) == lengths[:, None]
    return y.where(is_last[..., None], 0).sum(dim=1)


def mean_and_last(y: Tensor, lengths: Tensor) -> Tensor:
    """(B, T, H) to (B, 2H): the mean output and the last one."""
    mean = y.where(mask_of(lengths, y.shape[1])[..., None], 0).sum(dim=1) / lengths[:, None]
    return torch.cat([mean, last_of(y, lengths)], dim=1)


def row_statistics(batch: Batch) -> Tensor:
    """Each numeric column's mean, last, standard deviation, first, least and greatest value."""
    x = _columns(batch)
    real = batch.mask[..., None]
    mean, last = mean_and_last(x, batch.lengths).chunk(2, dim=1)
    centred = (x - mean[:, None]).where(real, 0)
    deviation = (centred.square().sum(dim=1) / batch.lengths[:, None]).sqrt()
    low, high = x.where(real, torch.inf).amin(dim=1), x.where(real, -torch.inf).amax(dim=1)
    return _compressed(mean, last, deviation, x[:, 0], low, high)


class RunningRows:
    """`row_statistics` of one sequence that comes in pieces."""

    def __init__(self) -> None:
        self._count = 0

    def add(self, batch: Batch) -> None:
        x = _columns(batch).double()
        if not self._count:
            self._first = self._low = self._high = x[:, 0].clone()
            self._sum = self._squares = torch.zeros_like(self._first)
        self._count += batch.width
        self._last = x[:, -1].clone()
        self._low, self._high = self._low.minimum(x.amin(dim=1)), self._high.maximum(x.amax(dim=1))
        shifted = x - self._first
        self._sum = self._sum + shifted.sum(dim=1)
        self._squares = self._squares + shifted.square().sum(dim=1)

    def statistics(self) -> Tensor:
        shift = self._sum / self._count
        deviation = (self._squares / self._count - shift.square()).clamp(min=0).sqrt()
        mean = self._first + shift
        return _compressed(mean, self._last, deviation, self._first, self._low, self._high).float()


def _columns(batch: Batch) -> Tensor:
    return torch.cat([batch["values"], batch["missing"].float()], dim=-1)


def _compressed(*statistics: Tensor) -> Tensor:
    return _LINEAR_WITHIN * (torch.cat(statistics, dim=1) / _LINEAR_WITHIN).asinh()


class TableSummary:
    """The numeric columns' statistics, and whether each category occurs, its share, and the last.

    Ids are in order of frequency, so the categories that do not fit are the rarest.
    """

    def __init__(self, source: TableRows) -> None:
        most = _MOST_CATEGORIES
        while sum(min(count, most) for count in source.categories) > _MOST_CATEGORIES:
            most -= 1
        self._widths = [min(count, most) for count in source.categories]
        self._has_numbers = source.size > 0
        self.size = STATISTICS * source.size
        self.size += sum(2 * width + min(width, _MOST_LAST) for width in self._widths)

    def __call__(self, batch: Batch) -> Tensor:
        """(B, size) for a batch of whole sequences."""
        parts = [row_statistics(batch)] if self._has_numbers else []
        for ids, width in zip(batch["categories"].unbind(-1), self._widths, strict=True):
            counts = ids.new_zeros(ids.shape[0], width + 1)
            counts = counts.scatter_add(1, ids.clamp(0, width), batch.mask.long())[:, :width]
            last = last_of(ids[..., None], batch.lengths)
            is_last = last == torch.arange(min(width, _MOST_LAST), device=ids.device)
            parts += [counts > 0, (counts / batch.lengths[:, None]).sqrt(), is_last]
        return torch.cat(parts, dim=1)


class Attention(nn.Module):
    """A weighted mean, in which a learned query gives the weights."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.score = nn.Sequential(nn.Linear(size, size), nn.Tanh(), nn.Linear(size, 1, bias=False))

    def forward(self, x: Tensor, members: Tensor) -> Tensor:
        """(B, T, H) to (B, G, H), by a (B, G, T) mask of each group's members."""
        scores = self.score(x).transpose(1, 2)
        scores = torch.where(members, scores, torch.finfo(scores.dtype).min)
        return (scores.softmax(dim=-1) * members) @ x

    def pool(self, x: Tensor, lengths: Tensor) -> Tensor:
        """(B, T, H) to (B, H)."""
        return self(x, mask_of(lengths, x.shape[1])[:, None])[:, 0]
