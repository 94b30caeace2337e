"""Heads for the number of a sequence, or of each token.

The loss is the squared error, in standard deviations of the training split. The metrics are in the
label's unit.
"""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from seqexp.data.corpus import Ragged
from seqexp.data.targets import Number, TokenNumber
from seqexp.tasks.baselines.learners import Learner, Numbers
from seqexp.tasks.heads.head import Upstream
from seqexp.tasks.heads.labelled import SequenceLabelHead, TokenLabelHead
from seqexp.tasks.heads.scorer import Fields, Items, Scorer
from seqexp.tasks.objective import Scores
from seqexp.tasks.plots.numbers import draw_scatter


class NumberHead(SequenceLabelHead):
    predicts = Number
    metrics = ("rmse", "mae", "r2")

    def __init__(
        self, target: Number, size: int, upstream: Upstream, shortcut: bool = False
    ) -> None:
        super().__init__(NumberScorer(target), upstream.pooled_size(size), upstream, shortcut)


class TokenNumberHead(TokenLabelHead):
    predicts = TokenNumber
    metrics = ("rmse", "mae")
    counted = "measured"

    def __init__(self, target: TokenNumber, size: int) -> None:
        super().__init__(NumberScorer(target), size)


class NumberScorer(Scorer):
    """The score `standard` is the prediction, in deviations from the training mean."""

    target: Number
    trivial_name = "training mean"

    def __init__(self, target: Number) -> None:
        super().__init__()
        self.target = target

    def _standardised(self, fields: Any) -> Any:
        """The true values, as a tensor or an array. They are NaN where there is none."""
        if self.target.per_token:
            return fields("measure")
        return self.target.standardised(fields("amount"))

    def _in_units(self, standard: np.ndarray) -> np.ndarray:
        return standard.astype(np.float64) * self.target.deviation + self.target.mean

    def make_layer(self, size: int) -> nn.Module:
        return nn.Linear(size, 1)

    def score(self, output: Tensor, fields: Fields) -> dict[str, Tensor]:
        standard = output[:, 0].float()
        true = self._standardised(fields).float()
        return {"loss": squared_error(standard, true), "standard": standard}

    def labels(self, items: Items) -> tuple[np.ndarray, np.ndarray]:
        true = self._standardised(items.fields.get)
        return true, ~np.isnan(true)

    def outputs(self, items: Items, scores: Scores) -> dict[str, Any]:
        true, _ = self.labels(items)
        errors = error_sums(scores["standard"], true, items.offsets, self.target.deviation)
        if self.target.per_token:
            return errors
        predicted = self._in_units(scores["standard"])
        return {"reference": items.fields["amount"], "prediction": predicted, **errors}

    def predictions(self, scores: Scores) -> list[dict[str, Any]]:
        return [{"prediction": value} for value in self._in_units(scores["standard"]).tolist()]

    def trivial_scores(self, items: Items, train: np.ndarray) -> Scores:
        return {"standard": np.full(len(items), train.mean(dtype=float))}

    def learners(self, sparse: bool) -> list[Learner]:
        return [Numbers(sparse)]

    def baseline_scores(self, items: Items, predicted: np.ndarray) -> Scores:
        return {"standard": predicted}

    def draw(self, items: Items, scores: Scores, folder: Path) -> None:
        true = self._in_units(self.labels(items)[0])
        predicted = self._in_units(scores["standard"])
        draw_scatter(true, predicted, self.target.name, folder / "scatter.png", items.noun)


def squared_error(predicted: Tensor, true: Tensor) -> Tensor:
    """A true value of NaN is no target, but a predicted NaN stays one."""
    return (predicted - true.nan_to_num()).square() * ~true.isnan()


def error_sums(
    predicted: np.ndarray, true: np.ndarray, offsets: np.ndarray, unit: float
) -> dict[str, np.ndarray]:
    """From (N,) or (N, K) values, the sums for the sequences that start at `offsets[:-1]`."""
    errors = np.where(np.isnan(true), 0, predicted.astype(np.float64) - true).reshape(len(true), -1)
    loss = Ragged((errors**2).sum(axis=1), offsets).sums()
    absolute = Ragged(np.abs(errors).sum(axis=1), offsets).sums()
    return {"loss": loss, "absolute_error": absolute * unit, "squared_error": loss * unit**2}
