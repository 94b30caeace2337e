"""The loss, the metrics and the baselines of classes, for sequences and tokens alike."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.data.labels import UNLABELLED, UNSEEN, key_of
from seqexp.data.targets import Class
from seqexp.errors import SeqexpError, some
from seqexp.metrics.calibration import Calibration, draw_calibration
from seqexp.metrics.pseudovalues import auprc, auroc, macro_f1, pseudovalues
from seqexp.settings import Positive
from seqexp.tasks.baselines.markov import Markov
from seqexp.tasks.task import Scores
from seqexp.utils.pictures import picture

Name = str | bool
"""A class, as a config gives it."""
Weights = Literal["balanced"] | dict[Name, Positive] | None

UNSEEN_NOTE = "labels unseen in training, scored as wrong and left out of the loss"
MOST_RANKED = 256
"""With more classes or labels there is no AUROC or AUPRC, and not all probabilities are given."""
MOST_WRITTEN = 5_000_000
"""The outputs leave out probabilities that are more than this many numbers, or about 100 MB."""
_LIKELIEST = 10
_YES, _NO = (1.0, "true", "yes"), (0.0, "false", "no")


def named_positive(target: Class, positive: Name | None, names: list[str] | None) -> Name | None:
    """`positive`, or else the one of two classes that has one of the `names`."""
    if positive is not None or len(target.classes) != 2:
        return positive
    keys = set(map(key_of, names or ()))
    return next((name for name in target.classes if key_of(name) in keys), None)


class ClassScorer(nn.Module):
    """Items are sequences or tokens. Their `true` classes may be `UNSEEN` or `UNLABELLED`."""

    def __init__(self, target: Class, weights: Weights, positive: Name | None) -> None:
        super().__init__()
        if len(target.classes) == 1:
            raise SeqexpError(
                f"Every training label is {target.classes[0]!r}. An empty cell means unlabelled, "
                "so write the other class out."
            )
        self.target, self.classes = target, target.classes
        self.shares = np.array(target.counts) / sum(target.counts)
        self.keeps_all = len(self.classes) <= MOST_RANKED or target.ranks is not None
        """Whether evaluation keeps every class's probability."""
        self.positive = self._positive(positive)
        own = 1 / self.shares if weights == "balanced" else np.ones(len(self.classes))
        for name, weight in weights.items() if isinstance(weights, dict) else ():
            own[self._id("class_weights", name)] = weight
        # The weights have a mean of 1, so that they do not scale the learning rate.
        self.host_weights = own / (own @ self.shares)
        self.prior = (self.shares * self.host_weights).tolist()
        """The constant probabilities with the least loss."""
        self.weights: Tensor
        self.register_buffer("weights", torch.tensor(self.host_weights).float(), persistent=False)

    def _id(self, key: str, name: Name) -> int:
        spellings = [name] if isinstance(name, str) else _YES if name else _NO
        if (index := max(self.target.id_of(str(each)) for each in spellings)) < 0:
            raise SeqexpError(
                f"task.{key} names {name!r}, which is no training label: {some(self.classes, 12)}."
            )
        return index

    def _positive(self, name: Name | None) -> int | None:
        """The class that AUROC and AUPRC look for. With None they are means over all classes."""
        if name is not None:
            return self._id("positive", name)
        if len(self.classes) > 2:
            return None
        return 1 if key_of(self.classes[1]) in _YES else int(self.shares.argmin())

    def describe(self) -> str:
        if len(self.classes) > MOST_RANKED:
            return f"With over {MOST_RANKED} classes there is no AUROC, AUPRC or Brier score."
        if self.positive is None:
            return "AUROC and AUPRC are means over the classes, each against the rest."
        return f"AUROC and AUPRC take {self.classes[self.positive]!r} as positive (task.positive)."

    def loss(self, log_p: Tensor, true: Tensor) -> Tensor:
        known = true.clamp(min=0)
        picked = nn.functional.nll_loss(log_p.float(), known, self.weights, reduction="none")
        return picked * (true >= 0)

    def score(self, log_p: Tensor, true: Tensor) -> dict[str, Any]:
        p = log_p.float().exp()
        chances, likeliest = p.topk(min(_LIKELIEST, len(self.classes)))
        scores = {"loss": self.loss(log_p, true), "likeliest": likeliest, "chances": chances}
        return scores | ({"probabilities": p} if self.keeps_all else {})

    def chosen(self, scores: Mapping[str, np.ndarray]) -> np.ndarray:
        """The likeliest class, or the median score, which has the least expected distance."""
        if self.target.ranks is None or "chances" not in scores:
            return scores["likeliest"][:, 0]
        return (scores["probabilities"].cumsum(axis=1) < 0.5).sum(axis=1)

    def majority(self, true: np.ndarray) -> Scores:
        """As `score`, for the training split's commonest class and the best constant loss."""
        p = np.array(self.prior)
        losses = (-np.log(p) * self.host_weights)[true.clip(0)] * (true >= 0)
        scores = {"loss": losses, "likeliest": np.full((len(true), 1), self.shares.argmax())}
        ranked = len(self.classes) <= MOST_RANKED
        return scores | (
            {"probabilities": np.broadcast_to(p, (len(true), len(p)))} if ranked else {}
        )

    def markov(self, chain: Markov, before: np.ndarray, true: np.ndarray) -> Scores:
        """As `majority`, for a chain whose last id stands for an unknown label."""
        weights, known = np.append(self.host_weights, 0), true.clip(0)
        totals = chain.mean(weights)
        p = chain.chance(before, known) * weights[known] / totals[before]
        losses = -np.log(p) * weights[known] * (true >= 0)
        scores = {"loss": losses, "likeliest": chain.likeliest(before)[:, None]}
        if len(self.classes) <= MOST_RANKED:
            table = chain.table() * weights / totals[:, None]
            scores["probabilities"] = table[:, :-1].astype(np.float32)[before]
        return scores

    def numbered(self, true: np.ndarray) -> np.ndarray:
        """Unseen labels as one class after the known ones."""
        return np.where(true == UNSEEN, len(self.classes), true)

    def names(self, ids: np.ndarray) -> np.ndarray:
        # UNLABELLED and UNSEEN count from the end.
        return np.array([*self.classes, None, "(unseen)"], object)[ids]

    def columns(
        self,
        true: np.ndarray,
        scores: Scores,
        sequence: np.ndarray,
        count: int,
        ranked: bool = True,
    ) -> dict[str, np.ndarray]:
        """What the loss and the metrics need, for `count` sequences. `sequence` is each item's.

        Without `ranked`, AUROC and AUPRC are left out.
        """
        labelled = true != UNLABELLED
        true, chosen = self.numbered(true[labelled]), self.chosen(scores)[labelled]
        measures = {"macro_f1": iter([macro_f1(true, chosen)] if len(true) else [])}
        if ranked and len(self.classes) <= MOST_RANKED:
            p = scores["probabilities"][labelled]
            sought = range(len(self.classes)) if self.positive is None else [self.positive]
            defined = [c for c in sought if 0 < (true == c).sum() < len(true)]
            measures["auroc"] = (auroc(true == c, p[:, c]) for c in defined)
            measures["auprc"] = (auprc(true == c, p[:, c]) for c in defined)
        own, brier = sequence[labelled], {}
        if len(self.classes) <= MOST_RANKED and "probabilities" in scores:
            each = self._brier(true, scores["probabilities"][labelled])
            brier["brier"] = np.bincount(own, each, count)
        return {
            "loss": np.bincount(sequence, scores["loss"], count),
            "correct": np.bincount(own[true == chosen], minlength=count),
            "labelled": np.bincount(own, minlength=count),
            **brier,
            **{f"{name}_pseudovalue": pseudovalues(m, own, count) for name, m in measures.items()},
        }

    def _brier(self, true: np.ndarray, p: np.ndarray) -> np.ndarray:
        """The squared errors of an item's probabilities. Of two classes only one counts, by custom.

        An unseen label was given a probability of 0.
        """
        known = true < len(self.classes)
        right = np.where(known, p[np.arange(len(p)), np.where(known, true, 0)], 0.0)
        errors = np.einsum("ic,ic->i", p, p, dtype=np.float64) - 2 * right.astype(np.float64) + 1
        return errors.clip(0) / (2 if len(self.classes) == 2 else 1)

    def probabilities(self, scores: Scores, offsets: np.ndarray | None = None) -> dict[str, Any]:
        """Columns with each class's probability, and with the class that AUROC looks for.

        With `offsets` the items are tokens, and a sequence has a list for each class.
        """
        p = scores.get("probabilities")
        if p is None or p.size > MOST_WRITTEN:
            return {}
        rows = p.tolist() if offsets is None else [p[a:b].T for a, b in pairwise(offsets)]
        columns = {"probabilities": [dict(zip(self.classes, row, strict=True)) for row in rows]}
        if self.positive is None:
            return columns
        return columns | {"positive": [self.classes[self.positive]] * len(rows)}

    def draw_calibration(self, true: np.ndarray, scores: Scores, path: Path, noun: str) -> None:
        labelled = true != UNLABELLED
        if self.positive is not None and self.keeps_all:
            p = scores["probabilities"][labelled]
            curve = Calibration.of(true[labelled], p, self.classes, self.positive)
        else:
            right = scores["likeliest"][:, 0] == true
            curve = Calibration(scores["chances"][labelled, 0], right[labelled], None)
        with picture(path, (5.2, 6)) as figure:
            title = f"Calibration on {labelled.sum():,} test {noun}"
            draw_calibration(figure, [(curve, {"color": "#0072b2"})], title)

    def predictions(self, scores: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
        """Each item's chosen class, and the probabilities of the likeliest few."""
        names, chances = self.names(scores["likeliest"]).tolist(), scores["chances"].tolist()
        return [
            {"prediction": chosen, "probabilities": dict(zip(own, p, strict=True))}
            for chosen, own, p in zip(self.names(self.chosen(scores)), names, chances, strict=True)
        ]
