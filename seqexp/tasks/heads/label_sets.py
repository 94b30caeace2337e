"""Multi-label heads: an independent yes or no for each label, of a sequence or of a token."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus, Ragged
from seqexp.data.kinds import Target
from seqexp.data.targets import LabelSet, NextLabelSet, TokenLabelSet
from seqexp.metrics.pseudovalues import auprc, auroc, pseudovalues
from seqexp.tasks.heads.class_scoring import MOST_RANKED, MOST_WRITTEN
from seqexp.tasks.heads.head import PooledHead, TokenHead, lacks_past, places_of
from seqexp.tasks.task import Scores
from seqexp.utils.pictures import caption, picture

_MOST_DRAWN, _MOST_TOKENS = 30, 160


class _Bernoulli(nn.Linear):
    """The logits, which start from the training split's frequencies. A label is predicted if its
    probability is over a half. Items are sequences or tokens."""

    def __init__(self, size: int, target: LabelSet) -> None:
        super().__init__(size, len(target.classes))
        self.names = np.array(target.classes, object)
        self.shares = (np.array(target.counts) + 0.5) / (target.total + 1)
        self.bias = nn.Parameter(torch.tensor(self.shares).logit().float())

    def score(self, x: Tensor, true: Tensor, known: Tensor) -> dict[str, Any]:
        logits = self(x).float()
        losses = nn.functional.binary_cross_entropy_with_logits(
            logits, true.float(), reduction="none"
        )
        return {"loss": losses.sum(dim=1) * known, "probabilities": logits.sigmoid()}

    def score_of(self, p: np.ndarray, fields: Mapping[str, np.ndarray]) -> Scores:
        """As `score`, for a baseline's probabilities."""
        true = fields["label_set"]
        losses = -np.log(np.where(true, p, 1 - p)).sum(axis=1) * fields["has_set"]
        return {"loss": losses, "probabilities": np.broadcast_to(p, true.shape)}

    def columns(
        self, fields: Mapping[str, np.ndarray], scores: Scores, offsets: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The sums for the sequences whose items start at `offsets`."""
        true, chosen = fields["label_set"] > 0, scores["probabilities"] > 0.5
        known, unseen = fields["has_set"], fields["unseen_labels"]
        counts = {
            "labels_right": (true & chosen).sum(axis=1),
            "labels_true": true.sum(axis=1) + unseen,
            "labels_predicted": chosen.sum(axis=1),
            "sets_right": (true == chosen).all(axis=1) & (unseen == 0),
        }
        sums = {
            name: Ragged(each * known, offsets).sums().astype(int) for name, each in counts.items()
        }
        return {"loss": Ragged(scores["loss"], offsets).sums(), **sums}

    def prediction(self, p: np.ndarray) -> dict[str, Any]:
        """Of very many labels, only those that are predicted get a probability."""
        shown = p > 0.5 if len(p) > MOST_RANKED else np.ones(len(p), bool)
        chances = dict(zip(self.names[shown], p[shown].tolist(), strict=True))
        return {"prediction": self.names[p > 0.5].tolist(), "probabilities": chances}


class MultilabelHead(PooledHead):
    """The loss is summed over the labels, and a target is a sequence."""

    predicts = LabelSet
    inline = True
    metrics = ("micro_f1", "macro_f1", "exact_match", "auroc", "auprc")

    def __init__(self, target: LabelSet, size: int) -> None:
        super().__init__(size)
        self.head = _Bernoulli(self.pooled_size, target)

    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        return self.score(y, lengths, batch)["loss"]

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        return self.head.score(self.vector(y, lengths, batch), batch["label_set"], batch["has_set"])

    def targets(self, corpus: Corpus) -> np.ndarray:
        return corpus.sequences["has_set"].astype(np.int64)

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        unknown = int((~corpus.sequences["has_set"]).sum())
        return +Counter({"sequences without a label, not scored": unknown})

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        fields, names = corpus.sequences, self.head.names
        own = np.flatnonzero(fields["has_set"])
        true, p = fields["label_set"][own] > 0, scores["probabilities"][own]
        measures = {"macro_f1": iter([_macro_f1(true, p > 0.5)] if len(own) else [])}
        chances = {}
        if len(names) <= MOST_RANKED:
            defined = np.flatnonzero(true.any(axis=0) & ~true.all(axis=0))
            measures["auroc"] = (auroc(true[:, k], p[:, k]) for k in defined)
            measures["auprc"] = (auprc(true[:, k], p[:, k]) for k in defined)
        if len(names) <= MOST_RANKED and scores["probabilities"].size <= MOST_WRITTEN:
            rows = scores["probabilities"].tolist()
            chances["probabilities"] = [dict(zip(names, row, strict=True)) for row in rows]
        return {
            "reference": [names[row > 0].tolist() for row in fields["label_set"]],
            "prediction": [names[row > 0.5].tolist() for row in scores["probabilities"]],
            **chances,
            **self.head.columns(fields, scores, np.arange(len(corpus) + 1)),
            **{f"{n}_pseudovalue": pseudovalues(m, own, len(corpus)) for n, m in measures.items()},
        }

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        scores = self.head.score_of(self.head.shares, corpus.sequences)
        return "label frequencies", self.outputs(corpus, scores)

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        _draw_labels(self.head.names, corpus.sequences, scores, folder / "labels.png", "sequences")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        return map(self.head.prediction, score()["probabilities"])


class TokenMultilabelHead(TokenHead):
    """The loss is summed over the labels, and a target is a token."""

    predicts: ClassVar[type[Target]] = TokenLabelSet
    inline = True
    metrics = ("micro_f1", "exact_match")
    counted = "has_set"

    def __init__(self, target: TokenLabelSet, size: int) -> None:
        super().__init__()
        self.head = _Bernoulli(size, target)

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self.score(y, batch)["loss"]

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        return self.head.score(y, batch.real("label_set"), batch.real("has_set"))

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        return self.head.columns(corpus.tokens, scores, corpus.offsets)

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        scores = self.head.score_of(self.head.shares, corpus.tokens)
        return "label frequencies", self.outputs(corpus, scores)

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        _draw_labels(self.head.names, corpus.tokens, scores, folder / "labels.png", "tokens")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """Lists in order of time."""
        chances = corpus.by_sequence(score()["probabilities"])
        for sequence in range(len(corpus)):
            each = list(map(self.head.prediction, chances[sequence]))
            yield places_of(corpus, sequence) | {k: [one[k] for one in each] for k in each[0]}


class NextMultilabelHead(TokenMultilabelHead):
    """A sequence's first set is given, and is not scored."""

    predicts = NextLabelSet

    def __init__(self, target: NextLabelSet, size: int) -> None:
        super().__init__(target, size)
        self.target = target

    @classmethod
    def feedback_size(cls, target: NextLabelSet) -> int:
        return 0 if target.is_input else len(target.classes)

    def feedback(self, batch: Batch) -> list[Tensor]:
        return [] if self.target.is_input else [batch["past_set"].float()]

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        """Each label's chance depends on whether it was there a token before."""
        past, then = (
            train.tokens[n][train.tokens["has_set"]] > 0 for n in ("past_set", "label_set")
        )
        on, off = (
            ((then & given).sum(axis=0) + self.head.shares) / (given.sum(axis=0) + 1)
            for given in (past, ~past)
        )
        scores = self.head.score_of(np.where(corpus.tokens["past_set"], on, off), corpus.tokens)
        return "Markov chain for each label", self.outputs(corpus, scores)

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        sequence = int(self.targets(corpus).argmax())
        true, p = (
            corpus.by_sequence(values)[sequence][:-1][:_MOST_TOKENS]
            for values in (corpus.tokens["label_set"], scores["probabilities"])
        )
        _draw_roll(self.head.names, true, p, corpus.name(sequence), folder / "roll.png")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """The set that follows each sequence's last token."""
        chances, past = score()["probabilities"], corpus.by_sequence(corpus.tokens["past_set"])
        for sequence, stop in enumerate(corpus.offsets[1:]):
            if self.target.is_input or past[sequence].any():
                yield self.head.prediction(chances[stop - 1])
            else:
                yield lacks_past(corpus, sequence, self.target.name)


def _macro_f1(true: np.ndarray, chosen: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean over the labels that occur on either side, and its derivative for each item."""
    right, both = true & chosen, true.astype(np.int8) + chosen
    totals = np.maximum(1, both.sum(axis=0))
    f1, occurring = 2 * right.sum(axis=0) / totals, max(1, both.any(axis=0).sum())
    return f1.sum() / occurring, (right @ (2 / totals) - both @ (f1 / totals)) / occurring


def _draw_labels(
    names: np.ndarray, fields: Mapping[str, np.ndarray], scores: Scores, path: Path, noun: str
) -> None:
    known = fields["has_set"]
    true, chosen = fields["label_set"][known] > 0, scores["probabilities"][known] > 0.5
    right, counts = (true & chosen).sum(axis=0), true.sum(axis=0)
    shown = np.argsort(-counts, kind="stable")[:_MOST_DRAWN]
    places = np.arange(len(shown))
    with picture(path, (7, 1.6 + 0.3 * len(shown))) as figure:
        axes = figure.subplots()
        for shift, name, totals in [(-0.2, "precision", chosen.sum(0)), (0.2, "recall", counts)]:
            axes.barh(places + shift, (right / np.maximum(1, totals))[shown], 0.4, label=name)
        axes.set_yticks(places, [f"{caption(names[k], 30)} ({counts[k]:,})" for k in shown])
        axes.set(xlim=(0, 1), ylim=(len(shown) - 0.5, -0.5))
        axes.set_title(f"The commonest labels of {len(true):,} test {noun}")
        figure.legend(loc="outside lower center", ncols=2, frameon=False)


def _draw_roll(names: np.ndarray, true: np.ndarray, p: np.ndarray, name: str, path: Path) -> None:
    """Row t of both (T, K) arrays is about token t + 2, counting from 1."""
    shown = np.sort(np.argsort(-(true + p).sum(axis=0), kind="stable")[: 2 * _MOST_DRAWN])
    with picture(path, (10, 2 + 0.06 * len(shown))) as figure:
        axes = figure.subplots()
        extent = (1.5, len(true) + 1.5, -0.5, len(shown) - 0.5)
        image = axes.imshow(
            p[:, shown].T, "Blues", aspect="auto", vmin=0, vmax=1, origin="lower", extent=extent
        )
        tokens, labels = np.nonzero(true[:, shown])
        axes.plot(tokens + 2, labels, ".", color="C1", markersize=2.5, label="true")
        ticks = np.arange(0, len(shown), -(-len(shown) // 15))
        axes.set_yticks(ticks, [caption(names[k], 20) for k in shown[ticks]])
        axes.set(xlabel="token", ylabel="label", title=f"Test sequence {caption(name, 60)}")
        figure.colorbar(image, label="probability, from the tokens before")
        figure.legend(loc="outside lower center", frameon=False, markerscale=3)
