"""What is shown of an event model: forecasts of the next event, and the time-rescaling check."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.data.corpus import Corpus
from seqexp.data.io.times import format_time
from seqexp.data.kinds import NextEvent
from seqexp.tasks.baselines.poisson import poisson_times
from seqexp.tasks.task import Scores
from seqexp.utils.pictures import picture
from seqexp.utils.randomness import generator

_QUANTILES = {"10%": 0.1, "50%": 0.5, "90%": 0.9}
_MARKS_SHOWN = 5
_LOG_RANGE = 40.0
"""Waits are sought within this many powers of e of the mean gap."""
_POINTS = 400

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


def rescaled_gaps(corpus: Corpus, scores: Scores) -> np.ndarray:
    """One for each event. Measured by a true model's integrated intensity, they are Exp(1)."""
    event = corpus.tokens["event"] > 0
    # An event is put at random within its tick, or a coarse clock would show as steps.
    share = np.exp(np.minimum(scores["log_mass"] - scores["log_survival"], 0)) * event
    within = -np.log1p(-share * generator(0, 0, "rescaling").random(len(event)))
    # The time after a sequence's last event is carried into the next sequence's first gap.
    # Leaving it out would leave out long gaps most, and make a true model look wrong.
    elapsed = np.cumsum(np.minimum(within - scores["log_survival"], 1e3))
    return np.diff(elapsed[event], prepend=0)


def draw_rescaling(corpus: Corpus, scores: Scores, target: NextEvent, path: Path) -> None:
    count = int(corpus.tokens["event"].sum())
    shares, even = (np.arange(count) + 0.5) / count, np.linspace(0, 1, _POINTS)
    expected = -np.log1p(-shares)
    by_value = np.unique(expected.searchsorted(even * expected[-1]))
    by_share = np.unique((even * (count - 1)).astype(int))
    models = [("Poisson", poisson_times(target, corpus), "0.6"), ("model", scores, "C0")]
    with picture(path, (10, 4.6), dpi=110) as figure:
        quantiles, errors = figure.subplots(1, 2)
        for name, own, colour in models:
            gaps = np.sort(rescaled_gaps(corpus, own))
            error = -np.expm1(-gaps) - shares
            label = f"{name} (KS distance {np.abs(error).max() + 0.5 / count:.3f})"
            quantiles.plot(expected[by_value], gaps[by_value], ".", c=colour, label=label, ms=4)
            errors.plot(shares[by_share], error[by_share], color=colour)

        top, band = 1.05 * expected[-1], 1.358 / np.sqrt(count)
        quantiles.axline((0, 0), slope=1, color="black", linewidth=0.8)
        quantiles.set(xlim=(0, top), ylim=(0, 1.5 * top), title="Q-Q plot")
        quantiles.set(xlabel="quantile of Exp(1)", ylabel="rescaled gap")
        quantiles.legend(loc="lower right")
        errors.axhspan(-band, band, color="C2", alpha=0.2, label="95% band for a true model")
        errors.set(xlim=(0, 1), title="Kolmogorov-Smirnov plot", xlabel="share of gaps")
        errors.set_ylabel("Exp(1)'s distribution function, less that share")
        errors.legend()
        figure.suptitle(f"Time rescaling of {count:,} test events")
