"""Multi-label heads: an independent yes or no for each label, of a sequence or of a token.

The loss is summed over the labels. A label is predicted if its probability is over a half.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.targets import LabelSet, NextLabelSet, TokenLabelSet
from seqexp.metrics.pseudovalues import pseudovalues
from seqexp.tasks.baselines.learners import LabelSets, Learner
from seqexp.tasks.heads.head import Upstream
from seqexp.tasks.heads.labelled import NextLabelHead, SequenceLabelHead, TokenLabelHead
from seqexp.tasks.heads.scorer import (
    MOST_RANKED,
    MOST_WRITTEN,
    Fields,
    Items,
    Scorer,
    ranking_columns,
)
from seqexp.tasks.objective import Scores
from seqexp.tasks.plots.label_sets import draw_labels, draw_roll

_MOST_TOKENS_DRAWN = 160


class MultilabelHead(SequenceLabelHead):
    predicts = LabelSet
    metrics = ("micro_f1", "macro_f1", "exact_match", "auroc", "auprc")

    def __init__(
        self, target: LabelSet, size: int, upstream: Upstream, shortcut: bool = False
    ) -> None:
        super().__init__(SetScorer(target), upstream.pooled_size(size), upstream, shortcut)


class TokenMultilabelHead(TokenLabelHead):
    predicts = TokenLabelSet
    metrics = ("micro_f1", "exact_match")
    counted = "has_set"

    def __init__(self, target: TokenLabelSet, size: int) -> None:
        super().__init__(SetScorer(target), size)


class NextMultilabelHead(NextLabelHead):
    predicts = NextLabelSet
    metrics = ("micro_f1", "exact_match")
    counted = "has_set"
    tokenwise = True
    scorer: "SetScorer"

    def __init__(self, target: NextLabelSet, size: int) -> None:
        super().__init__(SetScorer(target), size)
        self.sets_are_input = target.is_input

    @classmethod
    def feedback_size(cls, target: NextLabelSet) -> int:
        return 0 if target.is_input else len(target.classes)

    def feedback(self, batch: Batch) -> list[Tensor]:
        return [] if self.sets_are_input else [batch["past_set"].float()]

    def has_history(self, corpus: Corpus, sequence: int) -> bool:
        past = corpus.by_sequence(corpus.tokens["past_set"])[sequence]
        return self.sets_are_input or bool(past.any())

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        """Each label's probability depends on whether it was there a token before."""
        known = train.tokens["has_set"]
        before, after = train.tokens["past_set"][known] > 0, train.tokens["label_set"][known] > 0

        def probs(given: np.ndarray) -> np.ndarray:
            return ((after & given).sum(axis=0) + self.scorer.shares) / (given.sum(axis=0) + 1)

        predicted = np.where(corpus.tokens["past_set"], probs(before), probs(~before))
        scores = self.scorer.baseline_scores(self.items(corpus), predicted)
        return "Markov chain for each label", self.outputs(corpus, scores)

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        sequence = int(self.targets(corpus).argmax())
        shown = slice(min(corpus.lengths[sequence] - 1, _MOST_TOKENS_DRAWN))
        true = corpus.by_sequence(corpus.tokens["label_set"])[sequence][shown]
        probs = corpus.by_sequence(scores["probabilities"])[sequence][shown]
        draw_roll(self.scorer.names, true, probs, corpus.name(sequence), folder / "roll.png")


class SetScorer(Scorer):
    target: LabelSet
    trivial_name = "label frequencies"

    def __init__(self, target: LabelSet) -> None:
        super().__init__()
        self.target = target
        self.names = np.array(target.classes, object)
        self.shares = (np.array(target.counts) + 0.5) / (target.total + 1)

    def make_layer(self, size: int) -> nn.Module:
        """The logits, which start from the training split's frequencies."""
        layer = nn.Linear(size, len(self.names))
        layer.bias = nn.Parameter(torch.tensor(self.shares).logit().float())
        return layer

    def score(self, output: Tensor, fields: Fields) -> dict[str, Tensor]:
        logits, true = output.float(), fields("label_set").float()
        losses = binary_cross_entropy_with_logits(logits, true, reduction="none")
        return {"loss": losses.sum(dim=1) * fields("has_set"), "probabilities": logits.sigmoid()}

    def labels(self, items: Items) -> tuple[np.ndarray, np.ndarray]:
        return items.fields["label_set"], items.fields["has_set"]

    def outputs(self, items: Items, scores: Scores) -> dict[str, Any]:
        probs = scores["probabilities"]
        true, chosen = items.fields["label_set"] > 0, probs > 0.5
        known, unseen = items.fields["has_set"], items.fields["unseen_labels"]
        counts = {
            "labels_right": (true & chosen).sum(axis=1),
            "labels_true": true.sum(axis=1) + unseen,
            "labels_predicted": chosen.sum(axis=1),
            "sets_right": (true == chosen).all(axis=1) & (unseen == 0),
        }
        sums = {"loss": items.sums(scores["loss"])}
        sums |= {name: items.sums(count * known).astype(int) for name, count in counts.items()}
        if self.target.per_token:
            return sums
        columns: dict[str, Any] = {
            "reference": [self.names[row].tolist() for row in true],
            "prediction": [self.names[row].tolist() for row in chosen],
        }
        if len(self.names) <= MOST_RANKED and probs.size <= MOST_WRITTEN:
            rows = probs.tolist()
            columns["probabilities"] = [dict(zip(self.names, row, strict=True)) for row in rows]
        columns |= sums
        sequence = np.flatnonzero(known)
        f1 = [_macro_f1(true[known], chosen[known])] if known.any() else []
        columns["macro_f1_pseudovalue"] = pseudovalues(f1, sequence, len(items))
        if len(self.names) <= MOST_RANKED:
            columns |= ranking_columns(true[known], probs[known], sequence, len(items))
        return columns

    def predictions(self, scores: Scores) -> list[dict[str, Any]]:
        """Of very many labels, only those that are predicted get a probability."""
        predictions = []
        for probs in scores["probabilities"]:
            chosen = probs > 0.5
            shown = chosen if len(probs) > MOST_RANKED else slice(None)
            by_name = dict(zip(self.names[shown], probs[shown].tolist(), strict=True))
            labels = self.names[chosen].tolist()
            predictions.append({"prediction": labels, "probabilities": by_name})
        return predictions

    def trivial_scores(self, items: Items, train: np.ndarray) -> Scores:
        return self.baseline_scores(items, (train.sum(axis=0) + 0.5) / (len(train) + 1))

    def learners(self, sparse: bool) -> list[Learner]:
        return [LabelSets(sparse, len(self.names))]

    def baseline_scores(self, items: Items, predicted: np.ndarray) -> Scores:
        true, known = self.labels(items)
        losses = -np.log(np.where(true, predicted, 1 - predicted)).sum(axis=1) * known
        return {"loss": losses, "probabilities": np.broadcast_to(predicted, true.shape)}

    def draw(self, items: Items, scores: Scores, folder: Path) -> None:
        true, known = self.labels(items)
        chosen = scores["probabilities"][known] > 0.5
        draw_labels(self.names, true[known] > 0, chosen, folder / "labels.png", items.noun)


def _macro_f1(true: np.ndarray, chosen: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean over the labels that occur on either side, and its derivative for each item."""
    right = true & chosen
    both = true.astype(np.int8) + chosen
    totals = np.maximum(1, both.sum(axis=0))
    f1 = 2 * right.sum(axis=0) / totals
    occurring = max(1, both.any(axis=0).sum())
    return f1.sum() / occurring, (right @ (2 / totals) - both @ (f1 / totals)) / occurring
