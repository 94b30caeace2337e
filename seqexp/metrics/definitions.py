"""Metrics, as functions of sums over a table with one row for each sequence.

A report resamples such rows for its intervals, so nothing here needs a model or PyTorch.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Table = Mapping[str, Any]


def _ratio(part: np.ndarray, total: np.ndarray) -> np.ndarray:
    return np.where(total > 0, part / total, np.nan)


@dataclass(frozen=True)
class Definition:
    """`formula` takes the sums of the terms that `expand` makes of the named `columns`.

    Attributes:
        higher_is_better: None if that is not known. Nothing may then be ranked by it.
        rate: It lies in 0 to 1, and is shown in percent.
        has_unit: It is in the data's unit, so it may be of any size.
        of_the_data: It is the same whatever the model, so no difference is taken.
        in_loss: It is a part of the loss, so it compares only between runs whose losses do.
        part_of: The metric that it helps to explain. It can fall while that one rises, so no
            difference is judged by it.
        has_nominal: It should be near a level that the settings give, neither high nor low.
        decimals: How many a difference shows, if not as many as its size suggests.
    """

    columns: tuple[str, ...]
    formula: Callable[..., np.ndarray] = _ratio
    expand: Callable[..., Sequence[np.ndarray]] = lambda *columns: columns
    higher_is_better: bool | None = False
    rate: bool = False
    has_unit: bool = False
    of_the_data: bool = False
    in_loss: bool = False
    decimals: int | None = None
    part_of: str | None = None
    has_nominal: bool = False

    def terms(self, table: Table) -> Sequence[np.ndarray]:
        return self.expand(*(np.asarray(table[name], np.float64) for name in self.columns))

    def of_sums(self, sums: Iterable[np.ndarray]) -> np.ndarray:
        """Each sum may be an array, with an entry for each resample. NaN is undefined."""
        with np.errstate(all="ignore"):
            return self.formula(*sums)

    def __call__(self, table: Table) -> float:
        return float(self.of_sums(term.sum() for term in self.terms(table)))


def _counted(values: np.ndarray) -> Sequence[np.ndarray]:
    return values, np.ones(len(values))


def _qwk_terms(true: np.ndarray, predicted: np.ndarray) -> Sequence[np.ndarray]:
    # Whole ranks stay whole, so a constant one has a variance of exactly 0.
    true, predicted = true - true[0], predicted - true[0]
    return *_counted(true), predicted, true**2 + predicted**2, (true - predicted) ** 2


def _qwk(*sums: np.ndarray) -> np.ndarray:
    """Quadratic weighted kappa. Ranks keep their distance even where one between is absent."""
    true, count, predicted, squares, errors = sums
    return 1 - _ratio(count * errors, count * squares - 2 * true * predicted)


def _r2_terms(errors: np.ndarray, truth: np.ndarray) -> Sequence[np.ndarray]:
    """An unlabelled row's truth is NaN."""
    known = ~np.isnan(truth)
    centred = np.where(known, truth - truth[known.argmax()], 0)
    return errors, known.astype(np.float64), centred, centred**2


def _r2(*sums: np.ndarray) -> np.ndarray:
    """The share of the labels' variance that is explained."""
    errors, count, truth, squares = sums
    return 1 - _ratio(count * errors, count * squares - truth**2)


def _f1(items: str) -> Definition:
    columns = tuple(f"{items}_{which}" for which in ("right", "true", "predicted"))
    return Definition(
        columns,
        lambda right, true, predicted: _ratio(2 * right, true + predicted),
        higher_is_better=True,
    )


_METRICS = {
    "loss": Definition(("loss", "targets"), in_loss=True),
    "move_loss": Definition(("move_loss", "targets"), in_loss=True),
    **{name: Definition((name, "targets")) for name in ("pen_loss", "time_loss", "mark_loss")},
    "true_loss": Definition(("true_loss", "targets"), of_the_data=True),
    "loss_per_sequence": Definition(("loss",), expand=_counted, in_loss=True),
    "perplexity": Definition(
        ("loss", "targets"), lambda *s: np.exp(_ratio(*s)), in_loss=True, decimals=2
    ),
    "bits_per_byte": Definition(("loss", "bytes"), lambda *s: _ratio(*s) / math.log(2)),
    "span_f1": _f1("spans"),
    "micro_f1": _f1("labels"),
    "exact_match": Definition(("sets_right", "targets"), higher_is_better=True, rate=True),
    "accuracy": Definition(("correct", "labelled"), higher_is_better=True, rate=True),
    "brier": Definition(("brier", "labelled")),
    "qwk": Definition(("true_rank", "predicted_rank"), _qwk, _qwk_terms, higher_is_better=True),
    # These are no sums over sequences, so their columns hold `seqexp.metrics.pseudovalues`.
    **{
        name: Definition((f"{name}_pseudovalue",), expand=_counted, higher_is_better=True)
        for name in ("macro_f1", "auroc", "auprc")
    },
    "mae": Definition(("absolute_error", "targets"), has_unit=True),
    "rmse": Definition(("squared_error", "targets"), lambda *s: np.sqrt(_ratio(*s)), has_unit=True),
    "mase": Definition(("scaled_error", "scaled_targets")),
    "smape": Definition(("smape", "targets"), rate=True),
    "pinball": Definition(("pinball", "targets"), has_unit=True, in_loss=True),
    "coverage": Definition(("covered", "targets"), rate=True, part_of="pinball", has_nominal=True),
    "r2": Definition(("squared_error", "reference"), _r2, _r2_terms, higher_is_better=True),
    "wer": Definition(("word_errors", "words"), rate=True),
    "sub": Definition(("substitutions", "words"), rate=True, part_of="wer"),
    "del": Definition(("deletions", "words"), rate=True, part_of="wer"),
    "ins": Definition(("insertions", "words"), rate=True, part_of="wer"),
    "cer": Definition(("character_errors", "characters"), rate=True),
    "ser": Definition(
        ("word_errors",), expand=lambda errors: _counted(errors.clip(max=1)), rate=True
    ),
}


_declared: dict[str, Definition] = {}


def is_built_in(name: str) -> bool:
    return name in _METRICS


def declare(metrics: Mapping[str, Mapping[str, Any]]) -> None:
    """Make a user's metrics known, from the entry `metrics` of a result. The last of a name holds.

    Args:
        metrics: By name, each one's two `columns`, its `higher_is_better` and its `rate`.
    """
    for name, fields in metrics.items():
        _declared[name] = Definition(**{**fields, "columns": tuple(fields["columns"])})


def metric(name: str) -> Definition:
    """The metric of this name. An unknown one is that column's sum over the targets."""
    known = _METRICS.get(name) or _declared.get(name)
    return known or Definition((name, "targets"), higher_is_better=None)


def badness(name: str, value: float) -> float:
    """A sort key for a metric's values: the best is lowest, and an undefined one is highest.

    All values of a metric without a direction tie.
    """
    if math.isnan(value):
        return math.inf
    if metric(name).higher_is_better is None:
        return 0.0
    return -value if metric(name).higher_is_better else value


def summarise(names: Iterable[str], table: Table) -> dict[str, float]:
    """The loss, the target count, and those of the named metrics whose columns are there."""
    summary: dict[str, float] = {}
    if "loss" in table:
        summary = {"loss": metric("loss")(table), "targets": int(np.sum(table["targets"]))}
    known = [name for name in names if all(column in table for column in metric(name).columns)]
    return summary | {name: metric(name)(table) for name in known}


def decimals(name: str, value: float) -> int:
    """How many decimals to show of a metric that is not in percent."""
    if metric(name).has_unit and 0 < abs(value) < 0.01:
        return min(15, 2 - math.floor(math.log10(abs(value))))
    return 4 if abs(value) < 10 else 2


def show(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if name == "targets":
        return f"{value:,.0f}"
    return f"{value:.2%}" if metric(name).rate else f"{value:z.{decimals(name, value)}f}"
