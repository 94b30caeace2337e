"""Linear paths from a whole sequence's input to its pooled vector, past the backbone.

With one, the model holds the simple baseline, and the backbone has only the rest to learn. Each
starts at zero. They are the wide part of a wide and deep model (Cheng et al., 2016).
"""

import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, mask_of
from seqexp.data.kinds import Sentences, TableRows
from seqexp.tasks.pooling import mean_and_last

_STATISTICS = 6
_LINEAR_WITHIN = 2.0
"""Standard deviations. Beyond them a statistic is compressed, since an extreme is often a slip."""


class SummaryStatistics(nn.Module):
    """Each numeric column's mean, standard deviation, first, last, least and greatest value."""

    def __init__(self, source: TableRows, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(size, _STATISTICS * source.size))
        # Adam moves every weight by about the lr, so many columns would move the sum too fast.
        self.scale = (_STATISTICS * source.size) ** -0.5

    def forward(self, batch: Batch) -> Tensor:
        x = torch.cat([batch["values"], batch["missing"].float()], dim=-1)
        real = batch.mask[..., None]
        mean, last = mean_and_last(x, batch.lengths).chunk(2, dim=1)
        centred = (x - mean[:, None]).where(real, 0)
        deviation = (centred.square().sum(dim=1) / batch.lengths[:, None]).sqrt()
        low, high = x.where(real, torch.inf).amin(dim=1), x.where(real, -torch.inf).amax(dim=1)
        statistics = torch.cat([mean, last, deviation, x[:, 0], low, high], dim=1)
        compressed = _LINEAR_WITHIN * (statistics / _LINEAR_WITHIN).asinh()
        return nn.functional.linear(self.scale * compressed, self.weight)


class BagOfWords(nn.Module):
    """The sum of a vector for each known word, over the square root of their number.

    Under a mean, a word of a long document counts for so little that the backbone learns the
    training documents by heart first.
    """

    def __init__(self, source: Sentences, size: int) -> None:
        super().__init__()
        self.words = nn.Embedding(len(source.symbols), size)
        nn.init.zeros_(self.words.weight)
        self.unknown = source.unknown

    def forward(self, batch: Batch) -> Tensor:
        words = batch["words"]
        known = (mask_of(batch["words_lengths"], words.shape[1]) & (words != self.unknown)).float()
        sums = (known[:, None] @ self.words(words))[:, 0]
        counts = batch.padded(known.sum(dim=1, keepdim=True)).sum(dim=1)
        return batch.padded(sums).sum(dim=1) / counts.clamp(min=1).sqrt()
