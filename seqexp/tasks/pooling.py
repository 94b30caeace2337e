"""From the vectors of a sequence, or of groups within it, to one vector."""

import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, mask_of

_MOST_VALUES, _MOST_LAST = 2048, 100


def last_of(y: Tensor, lengths: Tensor) -> Tensor:
    """(B, T, H) to (B, H): each row's last real output. A gather's gradient would need a sort."""
    is_last = torch.arange(1, y.shape[1] + 1, device=y.device) == lengths[:, None]
    return y.where(is_last[..., None], 0).sum(dim=1)


def mean_and_last(y: Tensor, lengths: Tensor) -> Tensor:
    """(B, T, H) to (B, 2H): the mean output and the last one."""
    mean = y.where(mask_of(lengths, y.shape[1])[..., None], 0).sum(dim=1) / lengths[:, None]
    return torch.cat([mean, last_of(y, lengths)], dim=1)


class BagOfCategories:
    """Whether each value of a table's categorical columns occurs, its share, and if it is last.

    Ids are in order of frequency, so the values that do not fit are the rarest.
    """

    def __init__(self, counts: list[int]) -> None:
        most = _MOST_VALUES
        while sum(min(count, most) for count in counts) > _MOST_VALUES:
            most -= 1
        self._widths = [min(count, most) for count in counts]
        self.size = sum(2 * width + min(width, _MOST_LAST) for width in self._widths)

    def __call__(self, batch: Batch) -> Tensor:
        """(B, size) for a batch of whole sequences."""
        parts = []
        for ids, width in zip(batch["categories"].unbind(-1), self._widths, strict=True):
            counts = ids.new_zeros(len(ids), width + 1)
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
