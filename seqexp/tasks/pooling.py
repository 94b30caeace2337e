"""From the vectors of a sequence, or of groups within it, to one vector."""

import torch
from torch import Tensor, nn

from seqexp.batching.batch import mask_of


def last_of(y: Tensor, lengths: Tensor) -> Tensor:
    """(B, T, H) to (B, H): each row's last real output. A gather's gradient would need a sort."""
    is_last = torch.arange(1, y.shape[1] + 1, device=y.device) == lengths[:, None]
    return y.where(is_last[..., None], 0).sum(dim=1)


def mean_and_last(y: Tensor, lengths: Tensor) -> Tensor:
    """(B, T, H) to (B, 2H): the mean output and the last one."""
    mean = y.where(mask_of(lengths, y.shape[1])[..., None], 0).sum(dim=1) / lengths[:, None]
    return torch.cat([mean, last_of(y, lengths)], dim=1)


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
