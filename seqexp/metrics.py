"""Metrics, as functions of a table with one row for each sequence.

A report resamples such rows for its intervals, so nothing here needs a model or PyTorch.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Table = Mapping[str, Any]


@dataclass(frozen=True)
class Metric:
    """`function` takes the named `columns`. A `rate` lies in 0 to 1, and is shown in percent."""

    function: Callable[..., float]
    columns: tuple[str, ...]
    higher_is_better: bool = False
    rate: bool = False

    def __call__(self, table: Table) -> float:
        return float(self.function(*(np.asarray(table[column]) for column in self.columns)))


def _ratio(parts: np.ndarray, wholes: np.ndarray) -> float:
    return parts.sum() / wholes.sum() if wholes.sum() else np.nan


def _perplexity(loss: np.ndarray, targets: np.ndarray) -> float:
    with np.errstate(over="ignore"):
        return np.exp(_ratio(loss, targets))


def _confusion(true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    size = int(max(true.max(), predicted.max())) + 1
    return np.bincount(true * size + predicted, minlength=size * size).reshape(size, size)


def _macro_f1(true: np.ndarray, predicted: np.ndarray) -> float:
    """The mean over the classes that occur on either side. Unlabelled rows are below 0."""
    if not (labelled := true >= 0).any():
        return np.nan
    counts = _confusion(true[labelled], predicted[labelled])
    both = counts.sum(axis=0) + counts.sum(axis=1)
    return np.mean(2 * np.diag(counts)[both > 0] / both[both > 0])


def _qwk(true: np.ndarray, predicted: np.ndarray) -> float:
    """Quadratic weighted kappa. Ranks keep their distance even where one between is absent."""
    by_chance = true.var() + predicted.var() + (true.mean() - predicted.mean()) ** 2
    shared = np.mean((true - true.mean()) * (predicted - predicted.mean()))
    return 2 * shared / by_chance if by_chance else np.nan


def _r2(squares: np.ndarray, truth: np.ndarray) -> float:
    """The share of the labels' variance that is explained. An unlabelled row's truth is NaN."""
    truth = truth[~np.isnan(truth)]
    return (
        1 - squares.sum() / (len(truth) * truth.var()) if len(truth) and np.ptp(truth) else np.nan
    )


_METRICS = {
    "loss_per_sequence": Metric(np.mean, ("loss",)),
    "accuracy": Metric(_ratio, ("correct", "labelled"), higher_is_better=True, rate=True),
    "macro_f1": Metric(_macro_f1, ("true_class", "predicted_class"), higher_is_better=True),
    "qwk": Metric(_qwk, ("true_rank", "predicted_rank"), higher_is_better=True),
    # These three are no sums over sequences, so their columns hold `seqexp.pseudovalues`.
    "tag_macro_f1": Metric(np.mean, ("tag_macro_f1_pseudovalue",), higher_is_better=True),
    "auroc": Metric(np.mean, ("auroc_pseudovalue",), higher_is_better=True),
    "auprc": Metric(np.mean, ("auprc_pseudovalue",), higher_is_better=True),
    "mae": Metric(_ratio, ("absolute_error", "targets")),
    "rmse": Metric(lambda *sums: np.sqrt(_ratio(*sums)), ("squared_error", "targets")),
    "r2": Metric(_r2, ("squared_error", "true_value"), higher_is_better=True),
    "perplexity": Metric(_perplexity, ("loss", "targets")),
    "wer": Metric(_ratio, ("word_errors", "words"), rate=True),
    "cer": Metric(_ratio, ("character_errors", "characters"), rate=True),
    "ser": Metric(lambda errors: np.mean(errors > 0), ("word_errors",), rate=True),
}


def metric(name: str) -> Metric:
    """Any name without a definition here is the sum of that column, over the targets."""
    return _METRICS.get(name) or Metric(_ratio, (name, "targets"))


def summarise(names: Iterable[str], table: Table) -> dict[str, float]:
    """The loss, the target count, and those of the named metrics whose columns are there."""
    summary: dict[str, float] = {}
    if "loss" in table:
        summary = {"loss": metric("loss")(table), "targets": int(np.sum(table["targets"]))}
    known = [name for name in names if all(column in table for column in metric(name).columns)]
    return summary | {name: metric(name)(table) for name in known}


def show(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if name == "targets":
        return f"{value:,.0f}"
    if metric(name).rate:
        return f"{value:.2%}"
    return f"{value:z.4f}" if abs(value) < 10 else f"{value:.2f}"
