"""The bag of words of `model=cnn` on short texts, in which words share their spellings' parts."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from seqexp.batching.batch import Batch, HostWork, real_indices
from seqexp.data.kinds import Symbols, Words
from seqexp.models.dropout import Dropout
from seqexp.utils.randomness import draws

_LENGTHS = (3, 4, 5)
_BUCKETS = 1 << 15


class SubwordBag(nn.Module):
    """A word's own vector plus those of its hashed character n-grams (Bojanowski et al., 2017).

    All start at 0. The own vector of `<unk>` stays there, so a new word counts by its spelling.
    """

    def __init__(self, source: Symbols, size: int, dropout: float) -> None:
        super().__init__()
        self.words = nn.Embedding(len(source.symbols), size, padding_idx=source.unknown)
        nn.init.zeros_(self.words.weight)
        is_spelled = isinstance(source, Words) and source.letters
        self.ngrams = nn.Parameter(torch.zeros(_BUCKETS, size)) if is_spelled else None
        self.dropout = Dropout(dropout)

    def forward(self, ids: Tensor, batch: Batch) -> Tensor:
        vectors = self.words(ids)
        if self.ngrams is not None:
            found = batch.derived(hashed_ngrams)
            sums = embedding_bag(found["ids"], self.ngrams, found["starts"], mode="sum")
            vectors = vectors + batch.padded(sums * found["scales"][:, None])
        return vectors * self.dropout(torch.ones_like(vectors[..., :1]))

    def host_work(self) -> list[HostWork]:
        return [] if self.ngrams is None else [hashed_ngrams, real_indices]


def hashed_ngrams(batch: Batch) -> dict[str, np.ndarray]:
    """The real words' n-grams in one array. A 0 on each side of a word marks its ends."""
    lengths = batch.host["characters_lengths"][:, None]
    letters = batch.host["characters"] + 1
    letters = letters * (np.arange(letters.shape[1]) < lengths)
    letters = np.pad(letters, [(0, 0), (1, max(_LENGTHS))])
    starts = np.arange(lengths.max(initial=0))
    hashes = [np.zeros((len(letters), len(starts)), np.uint64)]
    for offset in range(max(_LENGTHS)):
        hashes.append(draws(hashes[-1], letters[:, starts + offset]))
    ids = np.hstack([hashes[n] for n in _LENGTHS]) % np.uint64(_BUCKETS)
    fits = np.hstack([starts + n <= lengths + 2 for n in _LENGTHS])
    counts = fits.sum(axis=1)
    return {
        "ids": ids[fits].astype(np.int64),
        "starts": counts.cumsum() - counts,
        "scales": counts.clip(1).astype(np.float32) ** -0.5,
    }
