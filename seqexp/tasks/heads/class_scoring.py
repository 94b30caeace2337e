"""The output layer, the loss, the metrics and the baselines of classes."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.data.labels import UNLABELLED, UNSEEN, Key, key_of
from seqexp.data.targets import Class
from seqexp.errors import SeqexpError, some
from seqexp.metrics.calibration import Calibration, draw_calibration
from seqexp.metrics.pseudovalues import macro_f1, pseudovalues
from seqexp.settings import Positive
from seqexp.tasks.baselines.learners import Classes, Learner, Ordinal
from seqexp.tasks.baselines.markov import Markov
from seqexp.tasks.heads.scorer import (
    MOST_RANKED,
    MOST_WRITTEN,
    Fields,
    Items,
    Scorer,
    ranking_columns,
    unlabelled_note,
)
from seqexp.tasks.objective import Scores
from seqexp.tasks.plots.confusion import draw_confusion
from seqexp.utils.pictures import picture

log = logging.getLogger(__name__)

Name = str | bool
"""A class, as a config gives it."""
Weights = Literal["balanced"] | dict[Name, Positive] | None

POSITIVE_NAMES = ("pos", "positive")
UNSEEN_NOTE = "labels unseen in training, scored as wrong and left out of the loss"
_TOP_K = 10
_BLOCK_VALUES = 1 << 22
_SPELLINGS = {True: (1.0, "true", "yes"), False: (0.0, "false", "no")}


class Softmax(nn.Module):
    """From a vector to each class's log-probability. It starts from the training split's shares."""

    def __init__(self, size: int, counts: Sequence[float]) -> None:
        super().__init__()
        self.logits = nn.Linear(size, len(counts))
        prior = torch.tensor(counts).log()
        self.logits.bias = nn.Parameter(prior - prior.mean())

    def forward(self, x: Tensor) -> Tensor:
        return self.logits(x).log_softmax(dim=-1, dtype=self.logits.weight.dtype)


class ClassScorer(Scorer):
    """An item's class is an id in the field named `field`, or `UNSEEN` or `UNLABELLED`."""

    target: Class
    weights: Tensor
    trivial_name = "majority class"
    ranks_items = True
    """Whether it computes AUROC and AUPRC."""

    def __init__(
        self,
        target: Class,
        field: str,
        weights: Weights = None,
        positive: Name | None = None,
        positive_names: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        if len(target.classes) == 1:
            raise SeqexpError(
                f"Every training label is {target.classes[0]!r}. An empty cell means unlabelled, "
                "so write the other class out."
            )
        self.target, self.field = target, field
        self.classes = target.classes
        self.shares = np.array(target.counts) / sum(target.counts)
        self.has_few_classes = len(self.classes) <= MOST_RANKED
        self.keeps_all_probs = self.has_few_classes or target.ranks is not None
        self.positive = self._positive(positive, positive_names or ())
        self.host_weights = self._class_weights(weights)
        self.prior = self.shares * self.host_weights
        """The constant probabilities with the least loss."""
        self.register_buffer("weights", torch.tensor(self.host_weights).float(), persistent=False)

    def _class_weights(self, given: Weights) -> np.ndarray:
        weights = 1 / self.shares if given == "balanced" else np.ones(len(self.classes))
        if isinstance(given, dict):
            for name, weight in given.items():
                weights[self._id("class_weights", name)] = weight
        # The weights have a mean of 1, so that they do not scale the learning rate.
        return weights / (weights @ self.shares)

    def _id(self, key: str, name: Name) -> int:
        spellings = _SPELLINGS[name] if isinstance(name, bool) else [name]
        index = max(self.target.id_of(str(spelling)) for spelling in spellings)
        if index < 0:
            raise SeqexpError(
                f"task.{key} names {name!r}, which is no training label: {some(self.classes, 12)}."
            )
        return index

    def _positive(self, name: Name | None, usual_names: Sequence[str]) -> int | None:
        """The class that AUROC and AUPRC look for. With None they are means over all classes."""
        if name is not None:
            return self._id("positive", name)
        if len(self.classes) > 2:
            return None
        keys = set(map(key_of, usual_names))
        for index, label in enumerate(self.classes):
            if key_of(label) in keys:
                return index
        return 1 if key_of(self.classes[1]) in _SPELLINGS[True] else int(self.shares.argmin())

    def announce(self) -> None:
        if not self.ranks_items:
            return
        if not self.has_few_classes:
            log.info("With over %s classes there is no AUROC, AUPRC or Brier score.", MOST_RANKED)
        elif self.positive is None:
            log.info("AUROC and AUPRC are means over the classes, each against the rest.")
        else:
            name = self.classes[self.positive]
            log.info("AUROC and AUPRC take %r as positive (task.positive).", name)

    def make_layer(self, size: int) -> nn.Module:
        return Softmax(size, self.prior.tolist())

    def loss(self, output: Tensor, fields: Fields) -> Tensor:
        true = fields(self.field)
        known = true.clamp(min=0)
        losses = nn.functional.nll_loss(output.float(), known, self.weights, reduction="none")
        return losses * (true >= 0)

    def score(self, output: Tensor, fields: Fields) -> dict[str, Tensor]:
        probs = output.float().exp()
        top_probs, top_ids = probs.topk(min(_TOP_K, len(self.classes)))
        scores = {"loss": self.loss(output, fields), "top_ids": top_ids, "top_probs": top_probs}
        if self.keeps_all_probs:
            scores["probabilities"] = probs
        return scores

    def labels(self, items: Items) -> tuple[np.ndarray, np.ndarray]:
        return items.fields[self.field], items.fields[self.field] >= 0

    def left_out(self, items: Items) -> Counter[str]:
        true = items.fields[self.field]
        unlabelled, unseen = int((true == UNLABELLED).sum()), int((true == UNSEEN).sum())
        return +Counter({unlabelled_note(items): unlabelled, UNSEEN_NOTE: unseen})

    def chosen(self, scores: Scores) -> np.ndarray:
        """The likeliest class, or the median score, which has the least expected distance."""
        if self.target.ranks is None or "top_probs" not in scores:
            return scores["top_ids"][:, 0]
        return (scores["probabilities"].cumsum(axis=1) < 0.5).sum(axis=1)

    def names(self, ids: np.ndarray) -> np.ndarray:
        # UNLABELLED and UNSEEN count from the end.
        return np.array([*self.classes, None, "(unseen)"], object)[ids]

    def predictions(self, scores: Scores) -> list[dict[str, Any]]:
        """Each item's chosen class, and the probabilities of the likeliest few."""
        chosen = self.names(self.chosen(scores))
        top_names = self.names(scores["top_ids"]).tolist()
        top_probs = scores["top_probs"].tolist()
        return [
            {"prediction": name, "probabilities": dict(zip(names, probs, strict=True))}
            for name, names, probs in zip(chosen, top_names, top_probs, strict=True)
        ]

    def outputs(self, items: Items, scores: Scores) -> dict[str, Any]:
        pairs = self._pairs(items, scores)
        columns = self._probability_columns(items, scores) | self._sums(items, pairs, scores)
        names: dict[str, Any] = {key: pairs[key] for key in ("reference", "prediction")}
        if not self.target.per_token:
            return names | columns | pairs
        spans = list(pairwise(items.offsets))
        return {key: [v[a:b].tolist() for a, b in spans] for key, v in names.items()} | columns

    def _pairs(self, items: Items, scores: Scores) -> dict[str, np.ndarray]:
        """Each item's true and predicted class, by name, by id and by any rank."""
        true, references = self._truth(items)
        chosen = self.chosen(scores)
        pairs = {"reference": references, "prediction": self.names(chosen)}
        pairs |= {"true_class": true, "predicted_class": chosen}
        if self.target.ranks is not None and not self.target.per_token:
            pairs["true_rank"] = items.fields["rank"]
            pairs["predicted_rank"] = np.array(self.target.ranks)[chosen]
        return pairs

    def _truth(self, items: Items) -> tuple[np.ndarray, np.ndarray]:
        """Each item's class and its name. Unseen labels are classes that follow the known ones."""
        corpus = items.corpus
        names = self.names(items.fields[self.field])
        unseen = items.fields[self.field] == UNSEEN
        true = np.where(unseen, len(self.classes), items.fields[self.field])
        if self.target.per_token and "unseen" in corpus.texts:
            for sequence in np.unique(items.sequence[unseen]).tolist():
                within = corpus.by_sequence(unseen)[sequence]
                spellings = corpus.text("unseen", sequence).split("\n")
                corpus.by_sequence(names)[sequence][within] = spellings[: within.sum()]
        elif not self.target.per_token and "reference" in corpus.texts:
            numbers: dict[Key, int] = {}
            for index in np.flatnonzero(unseen).tolist():
                names[index] = corpus.text("reference", index)
                true[index] += numbers.setdefault(self.target.key(names[index]), len(numbers))
        return true, names

    def _sums(self, items: Items, pairs: Scores, scores: Scores) -> dict[str, np.ndarray]:
        """What the loss and the metrics need of each sequence."""
        count = len(items.corpus)
        labelled = pairs["true_class"] != UNLABELLED
        sequence = items.sequence[labelled]
        true, chosen = pairs["true_class"][labelled], pairs["predicted_class"][labelled]
        f1 = [macro_f1(true, chosen)] if len(true) else []
        sums = {
            "loss": np.bincount(items.sequence, scores["loss"], count),
            "correct": np.bincount(sequence[true == chosen], minlength=count),
            "labelled": np.bincount(sequence, minlength=count),
            "macro_f1_pseudovalue": pseudovalues(f1, sequence, count),
        }
        if not self.has_few_classes:
            return sums
        probs = scores["probabilities"][labelled]
        sums["brier"] = np.bincount(sequence, self._brier(true, probs), count)
        if self.ranks_items:
            one_hot = true[:, None] == np.arange(len(self.classes))
            sought = slice(None) if self.positive is None else [self.positive]
            sums |= ranking_columns(one_hot[:, sought], probs[:, sought], sequence, count)
        return sums

    def _brier(self, true: np.ndarray, probs: np.ndarray) -> np.ndarray:
        """The squared errors of an item's probabilities. Of two classes only one counts, by custom.

        An unseen label was given a probability of 0.
        """
        known = true < len(self.classes)
        of_truth = np.where(known, probs[np.arange(len(probs)), np.where(known, true, 0)], 0.0)
        squares = np.einsum("ic,ic->i", probs, probs, dtype=np.float64)
        errors = squares - 2 * of_truth.astype(np.float64) + 1
        return errors.clip(0) / (2 if len(self.classes) == 2 else 1)

    def _probability_columns(self, items: Items, scores: Scores) -> dict[str, Any]:
        """Each class's probability, or a list of them over tokens, and the class for AUROC."""
        probs = scores.get("probabilities")
        if probs is None or probs.size > MOST_WRITTEN:
            return {}
        if self.target.per_token:
            rows = [probs[start:stop].T for start, stop in pairwise(items.offsets)]
        else:
            rows = probs.tolist()
        columns: dict[str, Any] = {}
        columns["probabilities"] = [dict(zip(self.classes, row, strict=True)) for row in rows]
        if self.positive is not None:
            columns["positive"] = [self.classes[self.positive]] * len(rows)
        return columns

    def trivial_scores(self, items: Items, train: np.ndarray) -> Scores:
        """The training split's commonest class, with the best constant loss."""
        true = items.fields[self.field]
        counts = np.bincount(train, minlength=len(self.classes)).clip(1)
        prior = counts * self.host_weights / (counts @ self.host_weights)
        losses = (-np.log(prior) * self.host_weights)[true.clip(0)] * (true >= 0)
        scores = {"loss": losses, "top_ids": np.full((len(true), 1), counts.argmax())}
        if self.has_few_classes:
            scores["probabilities"] = np.broadcast_to(prior, (len(true), len(prior)))
        return scores

    def markov_scores(self, chain: Markov, before: np.ndarray, true: np.ndarray) -> Scores:
        """As `score`, for a chain whose last id stands for an unknown label."""
        weights = np.append(self.host_weights, 0)
        known = true.clip(0)
        totals = chain.mean(weights)
        probs = chain.prob(before, known) * weights[known] / totals[before]
        losses = -np.log(probs) * weights[known] * (true >= 0)
        scores = {"loss": losses, "top_ids": chain.likeliest(before)[:, None]}
        if self.has_few_classes:
            table = chain.table() * weights / totals[:, None]
            scores["probabilities"] = table[:, :-1].astype(np.float32)[before]
        return scores

    def learners(self, sparse: bool) -> list[Learner]:
        learners: list[Learner] = [Classes(sparse, self.host_weights.tolist())]
        if self.target.ranks is not None and not self.target.per_token:
            learners.append(Ordinal(sparse, self.target.ranks))
        return learners

    def baseline_scores(self, items: Items, predicted: np.ndarray) -> Scores:
        return self.scores_in_blocks(items, predicted.__getitem__)

    def scores_in_blocks(self, items: Items, probs_of: Callable[[slice], np.ndarray]) -> Scores:
        """As `score`, a block of items at a time, since there may be very many classes."""
        true = items.fields[self.field]
        device = self.weights.device
        size = 1 + _BLOCK_VALUES // len(self.classes)
        blocks = []
        for start in range(0, len(true), size):
            block = slice(start, start + size)
            log_probs = torch.tensor(probs_of(block), dtype=torch.float32, device=device).log()
            fields = {self.field: torch.tensor(true[block], dtype=torch.int64, device=device)}
            scores = self.score(log_probs, fields.__getitem__)
            blocks.append({name: values.cpu().numpy() for name, values in scores.items()})
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    def draw(self, items: Items, scores: Scores, folder: Path) -> None:
        pairs = self._pairs(items, scores)
        if self.target.per_token:  # All unseen tags are one class.
            pairs["reference"] = self.names(items.fields[self.field])
        labelled = pairs["true_class"] != UNLABELLED
        pairs = {key: values[labelled] for key, values in pairs.items()}
        draw_confusion(pairs, folder / "confusion.png", items.noun)

        true = pairs["true_class"]
        if self.positive is not None and self.keeps_all_probs:
            probs = scores["probabilities"][labelled]
            curve = Calibration.of(true, probs, self.classes, self.positive)
        else:
            correct = scores["top_ids"][labelled, 0] == true
            curve = Calibration(scores["top_probs"][labelled, 0], correct, None)
        with picture(folder / "calibration.png", (5.2, 6)) as figure:
            title = f"Calibration on {len(true):,} test {items.noun}"
            draw_calibration(figure, [(curve, {"color": "#0072b2"})], title)
