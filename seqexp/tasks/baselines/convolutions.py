"""The baseline of MiniRocket's class: `model=rocket` as it comes, with a fixed seed."""

from dataclasses import dataclass

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import TableRows
from seqexp.errors import SeqexpError
from seqexp.models.rocket import Rocket
from seqexp.tasks.baselines.features import Features, row_alone, row_size
from seqexp.tasks.baselines.linear import Fitted, LinearBaseline
from seqexp.tasks.baselines.ridge import Part, groups_of, solve
from seqexp.utils.randomness import generator

_BLOCK_TOKENS = 4096
_MOST_TOKENS, _MOST_SEQUENCES = 2_500_000, 8000
_BYTES_A_RESPONSE = 12
"""Up to three copies of a sequence's responses are held, in float32."""


class RandomConvolutions(Features):
    name = "random convolutions"

    def __init__(self, source: TableRows) -> None:
        self._source = source
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.model = Rocket(row_size(source))

    def cost(self, corpus: Corpus, items: np.ndarray, outputs: int) -> np.ndarray:
        return corpus.lengths[items] / _MOST_TOKENS + 1 / _MOST_SEQUENCES

    def fit(self, train: Corpus, items: np.ndarray, outputs: int) -> np.ndarray:
        random = generator(0, 0, "adapt")
        sample = (self._inputs(train, item)[0] for item in random.permutation(items)[:, None])
        self.model.adapt(sample, random)
        return self.transform(train, items)

    def transform(self, corpus: Corpus, items: np.ndarray) -> np.ndarray:
        order = corpus.lengths[items].argsort()
        block_of = corpus.lengths[items[order]].cumsum() // _BLOCK_TOKENS
        rows = np.empty((len(items), len(self.model.emphasis)), np.float32)
        for block in np.split(order, np.flatnonzero(np.diff(block_of)) + 1):
            lengths = torch.tensor(corpus.lengths[items[block]])
            y, _, _ = self.model(self._inputs(corpus, items[block]), lengths)
            rows[block] = self.model.pool(y, lengths).numpy()
        return rows

    def _inputs(self, corpus: Corpus, items: np.ndarray) -> Tensor:
        """(B, T, D), padded with the tokens that follow."""
        indices = corpus.offsets[items, None] + np.arange(corpus.lengths[items].max())
        rows = row_alone(self._source, corpus, indices.clip(max=corpus.size - 1).ravel())
        return torch.tensor(rows, dtype=torch.float32).unflatten(0, indices.shape)


@dataclass(frozen=True)
class RocketBaseline(LinearBaseline):
    """It needs no validation split, and so is fitted once even in a run that refits."""

    name = "random convolutions, ridge"

    @threadpool_limits.wrap(1)
    def _fit(self, data: Data) -> Fitted:
        (features,) = self.candidates
        assert isinstance(features, RandomConvolutions)
        longest = max(int(corpus.lengths.max()) for corpus in data.splits.values())
        if data.memory and longest * features.model.output_size * _BYTES_A_RESPONSE > data.memory:
            raise SeqexpError(
                f'"{self.name}" needs more than trainer.memory for {longest:,} tokens at once.'
            )
        x, labels, notes = self._training_set(features, data)
        groups = groups_of(data.splits["train"], data.codec.declare_input())
        groups = groups[self._sample(data, "train", features).items]
        part = Part(x.__getitem__, features.model.emphasis)
        model, penalty, _ = solve([part], labels, groups, self.learner)
        link = self.learner.link(model(x), labels)
        notes = [f"Leave-one-out chose a penalty of {penalty:.2g}.", *notes]
        return self._predictions(features, model, link, data.splits["test"]), notes
