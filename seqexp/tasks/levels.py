"""The levels of a hierarchical attention network (Yang et al., 2016)."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, mask_of
from seqexp.batching.edges import optimal_edges
from seqexp.models.backbone import BackboneFactory
from seqexp.models.dropout import Dropout, keyed
from seqexp.randomness import draws

_MOST_GROUPS = 4
_SENTENCES_IN_A_GROUP = 32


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


class Sentences(nn.Module):
    """A vector for each real sentence, from its words.

    A word's noise is drawn from its document and its place there, so it is the same in a window
    as in the whole document.
    """

    def __init__(
        self,
        embedding: nn.Embedding,
        backbone: BackboneFactory,
        unknown: int,
        word_dropout: float,
        embedding_dropout: float,
    ) -> None:
        super().__init__()
        self.embedding, self.dropout = embedding, Dropout(embedding_dropout)
        self.unknown, self.word_dropout = unknown, word_dropout
        self.backbone = backbone(embedding.embedding_dim)
        self.attention = Attention(self.backbone.output_size)

    def forward(self, batch: Batch) -> Tensor:
        """(N, H), row by row."""
        real = batch.positions < batch.rows.stop[:, None]
        keys = batch.random("words", batch.positions)[real].astype(np.uint64)
        groups = _by_length(batch)
        vectors = torch.cat([self._encode(batch, group, keys[group]) for group in groups])
        return vectors.index_select(0, batch.tensor(np.concatenate(groups).argsort()))

    def _encode(self, batch: Batch, group: np.ndarray, keys: np.ndarray) -> Tensor:
        index, width = batch.tensor(group), int(batch.host["words_lengths"][group].max())
        words, lengths = batch["words"][index, :width], batch["words_lengths"][index]
        noise: AbstractContextManager[None] = nullcontext()
        if self.training:
            high, low = np.divmod(draws(keys[:, None], np.arange(width)), np.uint64(1 << 33))
            dropped = batch.tensor(low < self.word_dropout * (1 << 33))
            words = words.masked_fill(dropped, self.unknown)
            noise = keyed(batch.tensor(high.astype(np.int64)))
        with noise:
            y, lengths, _ = self.backbone(self.dropout(self.embedding(words)), lengths, None)
        return self.attention.pool(y, lengths)


def _by_length(batch: Batch) -> list[np.ndarray]:
    """The sentences in groups of similar length. On a GPU, more calls cost more than padding."""
    lengths = batch.host["words_lengths"]
    count = min(_MOST_GROUPS, len(lengths) // _SENTENCES_IN_A_GROUP)
    if count < 2 or not batch.lengths.is_cpu:
        return [np.arange(len(lengths))]
    group = np.searchsorted(optimal_edges(lengths, count), lengths)
    return [np.flatnonzero(group == number) for number in np.unique(group)]


class Paragraphs(nn.Module):
    """Pools each paragraph's sentences, and runs a backbone over the paragraphs."""

    def __init__(self, size: int, backbone: BackboneFactory) -> None:
        super().__init__()
        self.attention = Attention(size)
        self.backbone = backbone(size)

    def forward(self, y: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Whole documents' (B, T, H) to (B, P, H), with each one's number of paragraphs."""
        counts = batch.host["paragraph"][np.arange(len(batch)), batch.rows.lengths - 1] + 1
        numbers = np.arange(counts.max())
        # Where a backbone subsamples, an output belongs to the paragraph in which it starts.
        source = torch.arange(y.shape[1], device=y.device) * batch.lengths[:, None]
        source = (source // lengths[:, None]).clamp(max=batch.width - 1)
        paragraph = (
            batch["paragraph"].gather(1, source).masked_fill(~mask_of(lengths, y.shape[1]), -1)
        )
        x = self.attention(y, paragraph[:, None] == batch.tensor(numbers)[:, None])
        with keyed(batch.tensor(batch.random("paragraphs", numbers))):
            y, lengths, _ = self.backbone(x, batch.tensor(counts.astype(np.int64)), None)
        return y, lengths
