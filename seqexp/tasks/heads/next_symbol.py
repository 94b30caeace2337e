"""The head of a language model: a softmax over the next symbol."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import NextSymbol
from seqexp.errors import SeqexpError
from seqexp.metrics.definitions import metric
from seqexp.tasks.heads.head import TokenHead, Upstream
from seqexp.tasks.heads.softmax import softmax_loss, softmax_scores
from seqexp.tasks.heads.text_sampling import continue_texts
from seqexp.tasks.objective import Scores
from seqexp.tasks.protocols import Sampling


class NextSymbolHead(TokenHead):
    """If `tied`, the encoder's embedding is the softmax's weight too (Press and Wolf, 2017)."""

    predicts = NextSymbol
    joins = True
    label_parts = ("output",)
    metrics = ("perplexity", "bits_per_byte")
    monitor = "perplexity"
    loss_keys = ("dataset.tokenizer", "dataset.test_context", "model.name")

    def __init__(
        self, target: NextSymbol, size: int, upstream: Upstream, tied: bool = True
    ) -> None:
        super().__init__()
        if tied and upstream.embedding is None:
            raise SeqexpError("This encoder has no embedding to share. Set task.tied=false.")
        embedding = upstream.embedding if tied else None
        width = size if embedding is None else embedding.embedding_dim
        self.target = target
        self.projection = nn.Identity() if width == size else nn.Linear(size, width)
        self.output = nn.Linear(width, target.size)
        nn.init.zeros_(self.output.bias)
        if embedding is not None:
            self.output.weight = embedding.weight

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return softmax_loss(self.output, self.projection(y), batch.real("targets"))

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        loss, best = softmax_scores(self.output, self.projection(y), batch.real("targets"))
        return {"loss": loss, "best": best}

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        def lines(ids: np.ndarray) -> list[str]:
            by_line = corpus.by_sequence(ids)
            return [self.target.decode(by_line[line].tolist()) for line in range(len(corpus))]

        return {
            "reference": lines(corpus.tokens["targets"]),
            "prediction": lines(scores["best"]),
            **super().outputs(corpus, scores),
            **_bytes(corpus),
        }

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        counts = np.ones(self.target.size)
        np.add.at(counts, train.tokens["targets"], 1)
        losses = -np.log(counts / counts.sum())[corpus.tokens["targets"]]
        return "unigram", {"loss": corpus.by_sequence(losses).sums(), **_bytes(corpus)}

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        losses = corpus.by_sequence(score()["loss"].astype(np.float64))
        for line in range(len(corpus)):
            found = {
                "log_probability": -losses[line].sum(),
                "tokens": len(losses[line]),
                "perplexity": np.exp(losses[line].mean()),
            }
            sequence = corpus.between(line, line + 1)
            size = _bytes(sequence)
            if size:
                found["bits_per_byte"] = metric("bits_per_byte")({"loss": losses[line], **size})
            targets = sequence.tokens["targets"]
            unknown = targets[targets != self.target.end] == self.target.unknown
            if 2 * unknown.sum() > len(unknown):
                # The figures would be those of the unknown token, and not of this text.
                counts = {"tokens": found["tokens"], "unknown_tokens": unknown.sum()}
                found = dict.fromkeys(found) | counts
            yield found

    def sample(self, prompts: list[str], sampling: Sampling) -> Iterator[dict[str, Any]]:
        def log_probs(y: Tensor) -> Tensor:
            return self.output(self.projection(y)).float().log_softmax(dim=-1)

        return continue_texts(self.model_probe.task, log_probs, self.target, prompts, sampling)


def _bytes(corpus: Corpus) -> dict[str, np.ndarray]:
    """The column of each sequence's bytes, if the tokens give all of the text back."""
    sizes = corpus.tokens.get("bytes")
    if sizes is None or sizes.min() < 0:
        return {}
    return {"bytes": corpus.by_sequence(sizes).sums().astype(np.int64)}
