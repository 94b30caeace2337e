"""Embeddings of symbols, which may start from pretrained vectors, and of words' spellings."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork, real_indices
from seqexp.data.io.vectors import read_vectors
from seqexp.data.kinds import Sentences, Symbols, Words
from seqexp.errors import SeqexpError
from seqexp.models.backbone import BackboneFactory, State
from seqexp.models.bilstm import BiLSTM
from seqexp.models.dropout import Dropout
from seqexp.settings import Count, Natural, NonNegative, Positive, Share
from seqexp.tasks.encoders.encoder import Encoder
from seqexp.tasks.encoders.subwords import SubwordBag
from seqexp.tasks.pooling import last_of

log = logging.getLogger(__name__)

_SIZE = 128


class SymbolEncoder(Encoder):
    """The settings are described in `conf/encoder/words.yaml`."""

    reads = Symbols
    tokenwise = True

    def __init__(
        self,
        source: Symbols,
        backbone: BackboneFactory,
        embedding_size: Count | None = None,
        embedding_dropout: Share = 0.0,
        word_dropout: Share = 0.0,
        vectors: str | None = None,
        freeze_vectors: bool = False,
        embedding_std: Positive | None = None,
        rare_dropout: NonNegative = 0.25,
        bag_size: Natural = 0,
    ) -> None:
        super().__init__()
        self.source, self.vectors = source, vectors
        self.drop_probs = np.full(len(source.symbols), word_dropout, float)
        if rare_dropout and isinstance(source, Words) and source.frequencies:
            # Rare words are most like those which training lacks (Kiperwasser and Goldberg, 2016).
            rare = rare_dropout / (rare_dropout + np.array(source.frequencies))
            self.drop_probs += (1 - word_dropout) * rare
        self.drops = bool(self.drop_probs.any())
        self.embedding = embedding(source, embedding_size or _SIZE, vectors, freeze_vectors)
        self.bag = SubwordBag(source, bag_size, embedding_dropout) if bag_size else None
        self.dropout = Dropout(embedding_dropout)
        self.output_size = bag_size + self.embedding.embedding_dim
        if embedding_std is None:
            nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        else:
            nn.init.normal_(self.embedding.weight, std=embedding_std)

    @property
    def shared_embedding(self) -> nn.Embedding:
        return self.embedding

    def initialise(self) -> None:
        load_vectors(self.embedding, self.source, self.vectors)

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        return self.dropout(self.embed(batch)), batch.lengths, None

    def embed(self, batch: Batch) -> Tensor:
        ids = batch["inputs"]
        if self.training and self.drops:
            ids = ids.masked_fill(batch.derived(self._dropped)["words"], self.source.unknown)
        vectors = self.embedding(ids)
        return vectors if self.bag is None else torch.cat([self.bag(ids, batch), vectors], dim=-1)

    def forward_host_work(self) -> list[HostWork]:
        works = [] if self.bag is None else self.bag.host_work()
        return [*works, self._dropped] if self.drops else works

    def _dropped(self, batch: Batch) -> dict[str, np.ndarray]:
        probs = self.drop_probs[batch.host["inputs"]]
        return {"words": batch.random("words", batch.positions) < probs * (1 << 31)}


class CharacterEncoder(Encoder):
    """Words by their spelling alone, so that no word is unknown."""

    reads = Words
    tokenwise = True

    def __init__(
        self,
        source: Words,
        backbone: BackboneFactory,
        character_size: Count = 64,
        embedding_dropout: Share = 0.0,
    ) -> None:
        super().__init__()
        self.spelling = _Spelling(source, character_size)
        self.dropout = Dropout(embedding_dropout)
        self.output_size = 2 * character_size

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        return self.dropout(self.spelling(batch)), batch.lengths, None

    def forward_host_work(self) -> list[HostWork]:
        return [real_indices]


class WordAndCharacterEncoder(SymbolEncoder):
    """A word's embedding beside its spelling's."""

    reads = Words
    tokenwise = True

    def __init__(
        self,
        source: Words,
        backbone: BackboneFactory,
        embedding_size: Count | None = None,
        embedding_dropout: Share = 0.0,
        word_dropout: Share = 0.2,
        vectors: str | None = None,
        freeze_vectors: bool = False,
        character_size: Count = 64,
        bag_size: Natural = 0,
    ) -> None:
        super().__init__(
            source,
            backbone,
            embedding_size,
            embedding_dropout,
            word_dropout,
            vectors,
            freeze_vectors,
            rare_dropout=0,
            bag_size=bag_size,
        )
        self.spelling = _Spelling(source, character_size)
        self.output_size += 2 * character_size

    def embed(self, batch: Batch) -> Tensor:
        return torch.cat([super().embed(batch), self.spelling(batch)], dim=-1)

    def forward_host_work(self) -> list[HostWork]:
        return [*super().forward_host_work(), real_indices]


class _Spelling(nn.Module):
    """The last states of a two-way LSTM over each real word's characters (Ling et al., 2015)."""

    def __init__(self, source: Words, size: int) -> None:
        super().__init__()
        if not source.letters:
            raise SeqexpError("The tokens are characters already. Use encoder=words.")
        self.embedding = nn.Embedding(source.letters, size)
        self.lstm = BiLSTM(size, size, 1)

    def forward(self, batch: Batch) -> Tensor:
        lengths = batch["characters_lengths"]
        y, _, _ = self.lstm(self.embedding(batch["characters"]), lengths)
        ahead, behind = y.chunk(2, dim=-1)
        return batch.padded(torch.cat([last_of(ahead, lengths), behind[:, 0]], dim=-1))


def embedding(
    source: Symbols | Sentences, size: int, vectors: str | None, frozen: bool
) -> nn.Embedding:
    if frozen and vectors is None:
        raise SeqexpError("freeze_vectors needs a file of them: set vectors too.")
    return nn.Embedding(len(source.symbols), size).requires_grad_(not frozen)


@torch.no_grad()
def load_vectors(table: nn.Embedding, source: Symbols | Sentences, vectors: str | None) -> None:
    """Start the words that a GloVe-format file has from its vectors."""
    if vectors is None:
        return
    path = Path(vectors).expanduser()
    weight = table.weight
    ids = {symbol: index for index, symbol in enumerate(source.symbols)}
    found = read_vectors(path, ids, weight.shape[1], source.lowercase)
    if not found:
        raise SeqexpError(
            f"{path} has none of the training words. Check that it is the right file."
        )
    weight[[ids[word] for word in found]] = weight.new_tensor(np.stack(list(found.values())))
    log.info("%s has vectors for %s of the %s words.", path, f"{len(found):,}", f"{len(ids):,}")
