"""Linear paths from a whole sequence's input to its pooled vector, past the backbone.

With one, the model holds the simple baseline, and the backbone has only the rest to learn. Each
starts at zero. They are the wide part of a wide and deep model (Cheng et al., 2016).
"""

import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, mask_of
from seqexp.data.kinds import Sentences, TableRows
from seqexp.tasks.pooling import STATISTICS, row_statistics


class SummaryStatistics(nn.Module):
    """A linear map of `row_statistics`."""

    def __init__(self, source: TableRows, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(size, STATISTICS * source.size))
        # Adam moves every weight by about the lr, so many columns would move the sum too fast.
        self.scale = (STATISTICS * source.size) ** -0.5

    def forward(self, batch: Batch) -> Tensor:
        return self.project(row_statistics(batch))

    def project(self, statistics: Tensor) -> Tensor:
        return nn.functional.linear(self.scale * statistics, self.weight)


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
