"""Language modelling."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.codec import Record
from seqexp.data.corpus import Corpus
from seqexp.data.readers.text.codec import END, TextCodec
from seqexp.models.backbone import BackboneFactory, State
from seqexp.models.dropout import Dropout
from seqexp.randomness import derive
from seqexp.settings import Count, Share
from seqexp.tasks.softmax import softmax_loss
from seqexp.tasks.task import Sampling, Scores, TokenTask

_LONGEST_SAMPLE = 400


class LanguageModel(TokenTask):
    """With `tied`, the embedding is the softmax's weight too (Press and Wolf, 2017)."""

    codec_type = TextCodec
    predicts_next = True
    joins = True
    metrics = ("perplexity",)
    monitor = "perplexity"

    def __init__(
        self,
        codec: TextCodec,
        backbone: BackboneFactory,
        embedding_size: Count = 128,
        tied: bool = True,
        embedding_dropout: Share = 0.0,
    ) -> None:
        super().__init__()
        self.codec = codec
        self.embedding = nn.Embedding(len(codec.symbols), embedding_size)
        self.dropout = Dropout(embedding_dropout)
        self.backbone = backbone(embedding_size)
        size = embedding_size if tied else self.backbone.output_size
        same = size == self.backbone.output_size
        self.projection = nn.Identity() if same else nn.Linear(self.backbone.output_size, size)
        self.head = nn.Linear(size, len(codec.symbols))
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        nn.init.zeros_(self.head.bias)
        if tied:
            self.head.weight = self.embedding.weight

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        return self.backbone(self.dropout(self.embedding(batch["inputs"])), batch.lengths, state)

    def _logits(self, y: Tensor) -> Tensor:
        return self.head(self.projection(y))

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return softmax_loss(self.head, self.projection(y), batch.real("targets"))

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        logits = self._logits(y)
        loss = nn.functional.cross_entropy(logits, batch.real("targets"), reduction="none")
        return {"loss": loss, "best": logits.argmax(dim=-1)}

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        def lines(ids: np.ndarray) -> list[str]:
            by_line = corpus.by_sequence(ids)
            return [self.codec.decode(by_line[line].tolist()) for line in range(len(corpus))]

        return {
            "reference": lines(corpus.tokens["targets"]),
            "prediction": lines(scores["best"]),
            **super().outputs(corpus, scores),
        }

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        counts = np.ones(len(self.codec.symbols))
        np.add.at(counts, train.tokens["targets"], 1)
        losses = -np.log(counts / counts.sum())[corpus.tokens["targets"]]
        return "unigram", {"loss": corpus.by_sequence(losses).sums()}

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        losses = corpus.by_sequence(score()["loss"].astype(np.float64))
        for line in range(len(corpus)):
            yield {
                "log_probability": -losses[line].sum(),
                "tokens": len(losses[line]),
                "perplexity": np.exp(losses[line].mean()),
            }

    def sample(self, prompts: list[str], sampling: Sampling) -> Iterator[dict[str, Any]]:
        for prompt in prompts:
            start = self.codec.encode(Record("", prompt), Counter()).tokens["inputs"]
            for number in range(sampling.count):
                random = torch.Generator().manual_seed(derive(sampling.seed, prompt, number))
                ids, log_probability = self._continue(list(map(int, start)), sampling, random)
                yield {"sample": self.codec.decode(ids[1:]), "log_probability": log_probability}

    def _continue(
        self, ids: list[int], sampling: Sampling, random: torch.Generator
    ) -> tuple[list[int], float]:
        """Extend `ids` to the end of the line. Also gives the added tokens' log-probability."""
        device, state, seen, total = self.head.weight.device, None, 0, 0.0
        for _ in range(sampling.max_length or _LONGEST_SAMPLE):
            x = self.embedding(torch.tensor([ids[seen:]], device=device))
            y, _, state = self.backbone(x, torch.tensor([x.shape[1]], device=device), state)
            seen = len(ids) if self.backbone.carries_state else 0
            log_p = self._logits(y[0, -1]).log_softmax(dim=-1).cpu()
            weights = (log_p / sampling.temperature).softmax(dim=-1)
            drawn = int(torch.multinomial(weights, 1, generator=random))
            total += float(log_p[drawn])
            if self.codec.symbols[drawn] == END:
                break
            ids.append(drawn)
        return ids, total
