"""The head of a language model: a softmax over the next symbol."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import NextSymbol
from seqexp.metrics import metric
from seqexp.randomness import derive
from seqexp.tasks.heads.head import Continuation, TokenHead
from seqexp.tasks.task import Sampling, Scores

_LONGEST_SAMPLE = 400
_LOGITS = {"cpu": 1 << 25, "cuda": 1 << 28}
"""The most logits that exist at once. A step with more is taken in blocks of rows."""


class NextSymbolHead(TokenHead):
    """Given an `embedding`, that is the softmax's weight too (Press and Wolf, 2017)."""

    predicts = NextSymbol
    inline = True
    joins = True
    metrics = ("perplexity", "bits_per_byte")
    monitor = "perplexity"
    loss_keys = ("dataset.tokenizer", "dataset.test_context")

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
        def scored(rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
            logits = self._logits(rows)
            return nn.functional.cross_entropy(logits, targets, reduction="none"), logits.argmax(-1)

        blocks = [scored(*block) for block in _blocks(self.head, y, batch.real("targets"))]
        loss, best = map(_together, zip(*blocks, strict=True))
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
            if size := _bytes(corpus.between(line, line + 1)):
                found["bits_per_byte"] = metric("bits_per_byte")({"loss": losses[line], **size})
            yield found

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


def _bytes(corpus: Corpus) -> dict[str, np.ndarray]:
    """The column of each sequence's bytes, if the tokens give all of the text back."""
    sizes = corpus.tokens.get("bytes")
    if sizes is None or sizes.min() < 0:
        return {}
    return {"bytes": corpus.by_sequence(sizes).sums().astype(np.int64)}


def _blocks(head: nn.Linear, y: Tensor, targets: Tensor) -> list[tuple[Tensor, Tensor]]:
    rows = max(1, _LOGITS.get(y.device.type, _LOGITS["cpu"]) // head.out_features)
    if len(y) <= rows:
        return [(y, targets)]
    return list(zip(y.split(rows), targets.split(rows), strict=True))


def _together(blocks: Sequence[Tensor]) -> Tensor:
    return blocks[0] if len(blocks) == 1 else torch.cat(list(blocks))


def softmax_loss(head: nn.Linear, y: Tensor, targets: Tensor) -> Tensor:
    """(N,) negative log-probabilities of the `targets` under `softmax(head(y))`.

    Where (N, V) logits would be too many, the backward pass computes each block's again.
    """
    if len(blocks := _blocks(head, y, targets)) == 1:
        return _block_loss(head, y, targets)
    again = partial(checkpoint, _block_loss, use_reentrant=False, preserve_rng_state=False)
    return torch.cat([again(head, *block) for block in blocks])


def _block_loss(head: nn.Linear, y: Tensor, targets: Tensor) -> Tensor:
    """On a CPU it takes one (N, V) buffer, where autograd would take four. A GPU has a fused
    softmax, and in deterministic mode would do this version's scatter by sorting.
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
