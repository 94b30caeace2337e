"""From the vectors of a sequence, or of groups within it, to one vector."""

import torch
from torch import Tensor, nn

from seqexp.batching.batch import mask_of


def mean_and_last(y: Tensor, lengths: Tensor) -> Tensor:
    """(B, T, H) to (B, 2H): the mean output and the last one."""
    real = mask_of(lengths, y.shape[1])[..., None]
    last = real & ~mask_of(lengths - 1, y.shape[1])[..., None]
    mean = y.where(real, 0).sum(dim=1) / lengths[:, None]
    return torch.cat([mean, y.where(last, 0).sum(dim=1)], dim=1)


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
