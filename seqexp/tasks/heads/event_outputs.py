"""Forecasts of the next event: quantiles of its wait, and its likeliest marks."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from seqexp.data.corpus import Corpus
from seqexp.data.io.times import format_time
from seqexp.data.kinds import NextEvent

_QUANTILES = {"10%": 0.1, "50%": 0.5, "90%": 0.9}
_MARKS_SHOWN = 5
_LOG_RANGE = 40.0
"""Waits are sought within this many powers of e of the mean gap."""

LogSurvival = Callable[[np.ndarray], np.ndarray]
"""From a time since each sequence's last event to the log chance of no event within it."""


def forecasts(
    corpus: Corpus, target: NextEvent, log_survival: LogSurvival, marks: np.ndarray | None
) -> Iterator[dict[str, Any]]:
    """Quantiles of the wait from the end of each sequence, and its likeliest next marks.

    A mean would be swayed by the far tail, or be infinite. A quantile is None where the chance
    that no event ever comes is too great for it to exist.
    """
    waited = corpus.tokens["low"][corpus.offsets[1:] - 1]
    waits = {
        name: _wait(log_survival, waited, q, target.mean_gap) for name, q in _QUANTILES.items()
    }
    for index, until in enumerate(corpus.sequences["until"]):
        forecast: dict[str, Any] = {
            "after": format_time(until, bool(target.date_unit)),
            "wait": {n: float(w[index]) if w[index] < np.inf else None for n, w in waits.items()},
        }
        if target.date_unit:
            forecast["unit"] = target.date_unit
        if marks is not None:
            ranked = 1 + np.argsort(-marks[index, 1:], kind="stable")[:_MARKS_SHOWN]
            forecast["mark"] = target.marks[ranked[0]]
            forecast["probabilities"] = {target.marks[i]: float(marks[index, i]) for i in ranked}
        yield forecast


def _wait(log_survival: LogSurvival, waited: np.ndarray, share: float, scale: float) -> np.ndarray:
    """By bisection, the further wait within which the event comes with the chance `share`."""
    goal = log_survival(waited) + np.log1p(-share)
    low, high = np.full(len(waited), -_LOG_RANGE), np.full(len(waited), _LOG_RANGE)
    for _ in range(40):
        middle = (low + high) / 2
        early = log_survival(waited + scale * np.exp(middle)) > goal
        low, high = np.where(early, middle, low), np.where(early, high, middle)
    return np.where(high < _LOG_RANGE, scale * np.exp(high), np.inf)
