"""Events: the gap before each one, and an embedding of its mark."""

import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.kinds import Events
from seqexp.models.backbone import BackboneFactory, State
from seqexp.settings import Count
from seqexp.tasks.encoders.encoder import Encoder


class EventEncoder(Encoder):
    reads = Events
    tokenwise = True

    def __init__(self, source: Events, backbone: BackboneFactory, mark_size: Count = 32) -> None:
        super().__init__()
        self.embedding = nn.Embedding(source.marks, mark_size) if source.marks else None
        self.output_size = 2 + (mark_size if source.marks else 0)

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        x = batch["previous"]
        if self.embedding is not None:
            x = torch.cat([x, self.embedding(batch["previous_mark"])], dim=-1)
        return x, batch.lengths, None
