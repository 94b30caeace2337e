"""The lower level of a hierarchical attention network (Yang et al., 2016): words to sentences."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork, real_indices
from seqexp.batching.edges import optimal_edges
from seqexp.data.kinds import Sentences
from seqexp.models.backbone import BackboneFactory, PoolingBackbone, State
from seqexp.models.dropout import Dropout, keyed
from seqexp.settings import Count, Natural, Share
from seqexp.tasks.encoders.encoder import Encoder
from seqexp.tasks.encoders.shortcuts import BagOfWords
from seqexp.tasks.encoders.symbols import embedding, load_vectors
from seqexp.tasks.pooling import Attention
from seqexp.utils.randomness import draws

_MOST_GROUPS = 4
_SENTENCES_IN_A_GROUP = 32


class SentenceEncoder(Encoder):
    """The settings are described in `conf/task/hierarchical.yaml`."""

    reads = Sentences
    tokenwise = True

    def __init__(
        self,
        source: Sentences,
        backbone: BackboneFactory,
        embedding_size: Count = 64,
        embedding_dropout: Share = 0.0,
        word_dropout: Share = 0.0,
        vectors: str | None = None,
        freeze_vectors: bool = False,
        bag_size: Natural = 0,
    ) -> None:
        super().__init__()
        self.source, self.vectors = source, vectors
        table = embedding(source, embedding_size, vectors, freeze_vectors)
        nn.init.normal_(table.weight, std=0.1)
        bag = Bag(source, bag_size) if bag_size else None
        self.sentences = WordLevel(
            table, backbone, source.unknown, word_dropout, embedding_dropout, bag
        )
        self.output_size = self.sentences.output_size

    @property
    def shared_embedding(self) -> nn.Embedding:
        return self.sentences.embedding

    def make_shortcut(self, size: int) -> nn.Module:
        return BagOfWords(self.source, size)

    def initialise(self) -> None:
        load_vectors(self.sentences.embedding, self.source, self.vectors)

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        return batch.padded(self.sentences(batch)), batch.lengths, None

    def forward_host_work(self) -> list[HostWork]:
        return [self.sentences.noise, real_indices]


class Bag(nn.Embedding):
    """The vectors that `model=cnn` sums. They start at 0, and that of `<unk>` stays there."""

    adam_eps = 1e-8
    """A word of a long text has a small gradient, which a larger `optim.eps` would hold back."""

    def __init__(self, source: Sentences, size: int) -> None:
        super().__init__(len(source.symbols), size, padding_idx=source.unknown)
        nn.init.zeros_(self.weight)


class WordLevel(nn.Module):
    """A vector for each real sentence, from its words.

    A word's noise is drawn from its document and its position there, so it is the same in a window
    as in the whole document.
    """

    def __init__(
        self,
        embedding: nn.Embedding,
        backbone: BackboneFactory,
        unknown: int,
        word_dropout: float,
        embedding_dropout: float,
        bag: Bag | None = None,
    ) -> None:
        super().__init__()
        self.embedding, self.bag = embedding, bag
        self.dropout = Dropout(embedding_dropout)
        self.unknown, self.word_dropout = unknown, word_dropout
        self.backbone = backbone(embedding.embedding_dim + (bag.embedding_dim if bag else 0))
        if isinstance(self.backbone, PoolingBackbone) and self.backbone.nests:
            self.attention, self.output_size = None, sum(self.backbone.members)
        else:
            self.output_size = self.backbone.output_size
            self.attention = Attention(self.output_size)

    def forward(self, batch: Batch) -> Tensor:
        """(N, H), row by row."""
        groups = _by_length(batch)
        if len(groups) == 1:
            return self._encode(batch, slice(None), batch["words"].shape[1])
        lengths = batch.host["words_lengths"]
        encoded = [self._encode(batch, batch.tensor(g), int(lengths[g].max())) for g in groups]
        return torch.cat(encoded).index_select(0, batch.tensor(np.concatenate(groups).argsort()))

    def noise(self, batch: Batch) -> dict[str, np.ndarray]:
        """(N, W) the words to drop, and the keys of their dropout."""
        keys = batch.random("words", batch.positions)[batch.host_mask].astype(np.uint64)
        positions = np.arange(batch.host["words"].shape[1])
        high, low = np.divmod(draws(keys[:, None], positions), np.uint64(1 << 33))
        return {"dropped": low < self.word_dropout * (1 << 33), "keys": high.astype(np.int64)}

    def _encode(self, batch: Batch, group: Tensor | slice, width: int) -> Tensor:
        words, lengths = batch["words"][group, :width], batch["words_lengths"][group]
        dropout: AbstractContextManager[None] = nullcontext()
        if self.training:
            noise = batch.derived(self.noise)
            words = words.masked_fill(noise["dropped"][group, :width], self.unknown)
            dropout = keyed(noise["keys"][group, :width])
        with dropout:
            x = self.embedding(words)
            if self.bag is not None:
                x = torch.cat([self.bag(words), x], dim=-1)
            y, lengths, _ = self.backbone(self.dropout(x), lengths, None)
        pooling: Any = self.attention or self.backbone
        return pooling.pool(y, lengths)


def _by_length(batch: Batch) -> list[np.ndarray]:
    """The sentences in groups of similar length. On a GPU, more calls cost more than padding."""
    lengths = batch.host["words_lengths"]
    count = min(_MOST_GROUPS, len(lengths) // _SENTENCES_IN_A_GROUP)
    if count < 2 or not batch.lengths.is_cpu:
        return [np.arange(len(lengths))]
    group = np.searchsorted(optimal_edges(lengths, count), lengths)
    return [np.flatnonzero(group == number) for number in np.unique(group)]
