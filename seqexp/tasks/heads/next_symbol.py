"""The head of a language model: a softmax over the next symbol."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import NextSymbol
from seqexp.randomness import derive
from seqexp.tasks.heads.head import Continuation, TokenHead
from seqexp.tasks.task import Sampling, Scores

_LONGEST_SAMPLE = 400


class NextSymbolHead(TokenHead):
    """Given an `embedding`, that is the softmax's weight too (Press and Wolf, 2017)."""

    predicts = NextSymbol
    inline = True
    joins = True
    metrics = ("perplexity",)
    monitor = "perplexity"

    def __init__(
        self, target: NextSymbol, size: int, embedding: nn.Embedding | None = None
    ) -> None:
        super().__init__()
        self.target, width = target, size if embedding is None else embedding.embedding_dim
        self.projection = nn.Identity() if width == size else nn.Linear(size, width)
        self.head = nn.Linear(width, target.size)
        nn.init.zeros_(self.head.bias)
        if embedding is not None:
            self.head.weight = embedding.weight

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
            return [self.target.decode(by_line[line].tolist()) for line in range(len(corpus))]

        return {
            "reference": lines(corpus.tokens["targets"]),
            "prediction": lines(scores["best"]),
            **super().outputs(corpus, scores),
        }

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        counts = np.ones(self.target.size)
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
            for number in range(sampling.count):
                random = torch.Generator().manual_seed(derive(sampling.seed, prompt, number))
                ids, log_probability = self._continue(self.target.encode(prompt), sampling, random)
                yield {"sample": self.target.decode(ids[1:]), "log_probability": log_probability}

    def _continue(
        self, ids: list[int], sampling: Sampling, random: torch.Generator
    ) -> tuple[list[int], float]:
        """Extend `ids` to the end of the line. Also gives the added tokens' log-probability."""
        run, new, total = Continuation(self, "inputs"), list(ids), 0.0
        for _ in range(sampling.max_length or _LONGEST_SAMPLE):
            y = run(torch.tensor([new], device=self.head.bias.device))
            log_p = self._logits(y[0]).float().log_softmax(dim=-1).cpu()
            weights = (log_p / sampling.temperature).softmax(dim=-1)
            new = [int(torch.multinomial(weights, 1, generator=random))]
            total += float(log_p[new[0]])
            if new == [0]:
                break
            ids += new
        return ids, total


def softmax_loss(head: nn.Linear, y: Tensor, targets: Tensor) -> Tensor:
    """(N,) negative log-probabilities of the `targets` under `softmax(head(y))`.

    On a CPU it takes one (N, V) buffer, where autograd would take four. A GPU has a fused softmax,
    and in deterministic mode would do this version's scatter by sorting.
    """
    if not y.is_cpu or torch.is_autocast_enabled("cpu"):
        return nn.functional.cross_entropy(head(y), targets, reduction="none")
    return _SoftmaxLoss.apply(y, head.weight, head.bias, targets[:, None])


class _SoftmaxLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        logits = torch.addmm(bias, y, weight.t())
        logits -= logits.amax(dim=1, keepdim=True)
        chosen = logits.gather(1, targets)
        totals = logits.exp_().sum(dim=1, keepdim=True)
        # The gradient is softmax minus one-hot. This is that, times each row's total.
        logits.scatter_(1, targets, logits.gather(1, targets) - totals)
        ctx.save_for_backward(y, weight, logits, totals)
        return (totals.log() - chosen).squeeze(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_losses: Tensor) -> tuple[Tensor | None, ...]:
        y, weight, errors, totals = ctx.saved_tensors
        # Scaling the (N, H) side of each product saves a pass over the buffer.
        scale = d_losses[:, None] / totals
        return (errors @ weight) * scale, errors.t() @ (y * scale), errors.t().mv(scale[:, 0]), None
