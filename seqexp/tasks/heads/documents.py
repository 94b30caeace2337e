"""The upper levels of a hierarchical attention network (Yang et al., 2016)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from seqexp.batching.batch import Batch, HostWork, mask_of
from seqexp.data.kinds import Sentences
from seqexp.data.targets import Class
from seqexp.models.backbone import BackboneFactory
from seqexp.models.dropout import keyed
from seqexp.tasks.heads.class_scoring import ClassScorer, Softmax
from seqexp.tasks.heads.head import Upstream
from seqexp.tasks.heads.labelled import SequenceLabelHead
from seqexp.tasks.objective import Scores
from seqexp.tasks.pooling import Attention


class DocumentHead(SequenceLabelHead):
    """The settings are described in `conf/task/hierarchical.yaml`."""

    predicts = Class
    reads = Sentences
    metrics = ("accuracy", "macro_f1", "brier", "qwk")
    loss_keys = ("task.class_weights",)
    noun = "documents"

    def __init__(
        self,
        target: Class,
        size: int,
        upstream: Upstream,
        sizes: bool = True,
        shortcut: bool = False,
    ) -> None:
        source = upstream.source
        assert isinstance(source, Sentences)
        pooling = None
        if upstream.pooling is None or not upstream.pooling.nests:
            upstream = replace(upstream, pooling=None)
            pooling = HierarchicalPooling(source, size, upstream.make_backbone)
        size = upstream.pooled_size(size) if pooling is None else pooling.output_size
        size += source.sizes if sizes else 0
        super().__init__(DocumentScorer(target), size, upstream, shortcut)
        self.pooling, self.with_sizes = pooling, sizes

    def pool(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        document = (self.pooling or super().pool)(y, lengths, batch)
        # Means and maxima hide how much text there was.
        return torch.cat([document, batch["sizes"]], dim=1) if self.with_sizes else document

    def loss_host_work(self) -> list[HostWork]:
        works = super().loss_host_work()
        return [*works, _paragraphs] if self.pooling and self.pooling.paragraphs else works


class DocumentScorer(ClassScorer):
    """Scores get an ordinal output. A prediction has the probability of every class."""

    ranks_items = False

    def __init__(self, target: Class) -> None:
        super().__init__(target, "label")
        self.keeps_all_probs = True

    def make_layer(self, size: int) -> nn.Module:
        layer = Softmax if self.target.ranks is None else Ordinal
        return layer(size, self.target.counts)

    def predictions(self, scores: Scores) -> list[dict[str, Any]]:
        predictions = []
        for chosen, probs in zip(self.chosen(scores), scores["probabilities"], strict=True):
            prediction: dict[str, Any] = {"prediction": self.classes[chosen]}
            if self.target.ranks is not None:
                prediction["score"] = probs @ np.array(self.target.ranks)
            prediction["probabilities"] = dict(zip(self.classes, probs.tolist(), strict=True))
            predictions.append(prediction)
        return predictions


class HierarchicalPooling(nn.Module):
    """Pools sentences into paragraphs, and those into the document."""

    def __init__(self, source: Sentences, size: int, backbone: BackboneFactory) -> None:
        super().__init__()
        self.paragraphs = Paragraphs(size, backbone) if source.has_paragraphs else None
        if self.paragraphs is not None:
            size = self.paragraphs.backbone.output_size
        self.attention = Attention(size)
        self.output_size = size

    def forward(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        if self.paragraphs is not None:
            y, lengths = self.paragraphs(y, lengths, batch)
        return self.attention.pool(y, lengths)


class Paragraphs(nn.Module):
    """Pools each paragraph's sentences, and runs a backbone over the paragraphs."""

    def __init__(self, size: int, backbone: BackboneFactory) -> None:
        super().__init__()
        self.attention = Attention(size)
        self.backbone = backbone(size)

    def forward(self, y: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Whole documents' (B, T, H) to (B, P, H), with each one's number of paragraphs."""
        derived = batch.derived(_paragraphs)
        # Where a backbone subsamples, an output belongs to the paragraph in which it starts.
        source = torch.arange(y.shape[1], device=y.device) * batch.lengths[:, None]
        source = (source // lengths[:, None]).clamp(max=batch.width - 1)
        padding = ~mask_of(lengths, y.shape[1])
        paragraph = batch["paragraph"].gather(1, source).masked_fill(padding, -1)
        x = self.attention(y, paragraph[:, None] == derived["numbers"][:, None])
        with keyed(derived["keys"]):
            y, lengths, _ = self.backbone(x, derived["counts"], None)
        return y, lengths


def _paragraphs(batch: Batch) -> dict[str, np.ndarray]:
    """Each document's number of paragraphs, the numbers in use, and the keys of their dropout."""
    counts = batch.host["paragraph"][np.arange(len(batch)), batch.rows.lengths - 1] + 1
    numbers = np.arange(counts.max())
    keys = batch.random("paragraphs", numbers)
    return {"counts": counts.astype(np.int64), "numbers": numbers, "keys": keys}


class Ordinal(nn.Module):
    """Proportional odds (McCullagh, 1980): P(label <= k) = sigmoid(threshold k - score).

    The thresholds start where a score of 0 gives the training split's shares.
    """

    def __init__(self, size: int, counts: Sequence[int]) -> None:
        super().__init__()
        self.score = nn.Linear(size, 1, bias=False)
        thresholds = (torch.tensor(counts).double().cumsum(0)[:-1] / sum(counts)).logit()
        self.first = nn.Parameter(thresholds[:1].float())
        self.log_gaps = nn.Parameter(thresholds.diff().log().float())
        # CUDA's cumsum is not deterministic, and a product with this matrix is.
        self.below: Tensor
        self.register_buffer("below", torch.ones(len(counts) - 1, len(counts) - 2).tril(-1), False)

    def forward(self, x: Tensor) -> Tensor:
        gaps = self.log_gaps.exp()
        margins = self.first + self.below @ gaps - self.score(x)
        # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), which cannot cancel.
        return (
            pad(logsigmoid(margins), (0, 1))
            + pad(logsigmoid(-margins), (1, 0))
            + pad((-torch.expm1(-gaps)).log(), (1, 1))
        )
