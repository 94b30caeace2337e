"""The bag of words of `model=cnn` on short texts, in which words share their spellings' parts."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from seqexp.batching.batch import Batch, HostWork, real_indices
from seqexp.data.kinds import Symbols, Words
from seqexp.models.dropout import Dropout
from seqexp.utils.randomness import draws

NGRAM_LENGTHS = (3, 4, 5)
BUCKETS = 1 << 15


class SubwordBag(nn.Module):
    """A word's own vector plus those of its hashed character n-grams (Bojanowski et al., 2017).

    All start at 0. The own vector of `<unk>` stays there, so a new word counts by its spelling.
    """

    def __init__(self, source: Symbols, size: int, dropout: float) -> None:
        super().__init__()
        self.words = nn.Embedding(len(source.symbols), size, padding_idx=source.unknown)
        nn.init.zeros_(self.words.weight)
        is_spelled = isinstance(source, Words) and source.letters
        self.ngrams = nn.Parameter(torch.zeros(BUCKETS, size)) if is_spelled else None
        self.dropout = Dropout(dropout)

    def forward(self, ids: Tensor, batch: Batch) -> Tensor:
        vectors = self.words(ids)
        if self.ngrams is not None:
            found = batch.derived(hashed_ngrams)
            # PyTorch lists the gradient of `embedding_bag` as not deterministic on CUDA.
            sums = found["weights"][:, None] @ embedding(found["ids"], self.ngrams)
            vectors = vectors + batch.padded(sums[:, 0])
        return vectors * self.dropout(torch.ones_like(vectors[..., :1]))

    def host_work(self) -> list[HostWork]:
        return [] if self.ngrams is None else [hashed_ngrams, real_indices]


def hashed_ngrams(batch: Batch) -> dict[str, np.ndarray]:
    """A row of n-grams for each real word, with their weights. A 0 marks each end of a word."""
    lengths = batch.host["characters_lengths"][:, None]
    letters = batch.host["characters"] + 1
    letters = letters * (np.arange(letters.shape[1]) < lengths)
    letters = np.pad(letters, [(0, 0), (1, max(NGRAM_LENGTHS))])
    starts = np.arange(lengths.max(initial=0))
    hashes = [np.zeros((len(letters), len(starts)), np.uint64)]
    for offset in range(max(NGRAM_LENGTHS)):
        hashes.append(draws(hashes[-1], letters[:, starts + offset]))
    ids = np.hstack([hashes[n] for n in NGRAM_LENGTHS]) % np.uint64(BUCKETS)
    fits = np.hstack([starts + n <= lengths + 2 for n in NGRAM_LENGTHS])
    weights = fits / np.sqrt(fits.sum(axis=1, keepdims=True).clip(1))
    return {"ids": ids.astype(np.int64), "weights": weights.astype(np.float32)}
