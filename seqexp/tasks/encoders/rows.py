"""A table's rows: their values, the mask of those that are missing, and their categories."""

import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.kinds import TableRows
from seqexp.models.backbone import BackboneFactory, State
from seqexp.models.dropout import Dropout
from seqexp.settings import Count, Share
from seqexp.tasks.encoders.encoder import Encoder
from seqexp.tasks.encoders.shortcuts import SummaryStatistics


class RowEncoder(Encoder):
    """Each categorical column has an embedding, of `embedding_size` at most."""

    reads = TableRows
    tokenwise = True

    def __init__(
        self,
        source: TableRows,
        backbone: BackboneFactory,
        embedding_size: Count = 16,
        input_dropout: Share = 0.0,
    ) -> None:
        super().__init__()
        self.source = source
        sizes = [min(embedding_size, count) for count in source.categories]
        self.embeddings = nn.ModuleList(map(nn.Embedding, source.categories, sizes))
        for embedding in self.embeddings.parameters():
            # A category that training never shows should start, and stay, near no effect.
            nn.init.normal_(embedding, std=0.1)
        self.output_size = source.size + sum(sizes)
        self.input_dropout = Dropout(input_dropout)

    def make_shortcut(self, size: int) -> nn.Module | None:
        return SummaryStatistics(self.source, size) if self.source.size else None

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        parts = [batch["values"], batch["missing"].float()] if self.source.size else []
        parts += [e(batch["categories"][..., i]) for i, e in enumerate(self.embeddings)]
        if parts:
            x = self.input_dropout(torch.cat(parts, dim=-1))
        else:  # The only input is the labels so far, which the head adds.
            x = torch.empty(*batch.mask.shape, 0, device=batch.lengths.device)
        return x, batch.lengths, None
