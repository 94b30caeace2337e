"""Reliability diagrams: how often an event comes about, against the probability it was given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from seqexp.utils.pictures import FAINT, caption, short

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BINS, _FEWEST_IN_A_BIN = 10, 20
_Z = 1.96


class Bins(NamedTuple):
    """Each bin's mean probability, its share of events, and Wilson's 95% interval of that share."""

    predicted: np.ndarray
    observed: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Calibration:
    """Each item's probability of an event, and whether the event came about.

    The event is that the item is of the `positive` class, or else that its likeliest is right.
    """

    probs: np.ndarray
    events: np.ndarray
    positive: str | None

    @classmethod
    def of(
        cls, true: np.ndarray, p: np.ndarray, classes: Sequence[str], positive: int | None
    ) -> "Calibration":
        """From the labelled items' (N,) classes and (N, C) probabilities."""
        if positive is None:
            return cls(p.max(axis=1), p.argmax(axis=1) == true, None)
        return cls(p[:, positive], true == positive, classes[positive])

    def bins(self) -> Bins:
        """Bins of equally many items, except that equal probabilities share one."""
        count = min(_MOST_BINS, max(1, len(self.probs) // _FEWEST_IN_A_BIN))
        edges = np.quantile(self.probs, np.arange(1, count) / count)
        _, bins, sizes = np.unique(
            edges.searchsorted(self.probs), return_inverse=True, return_counts=True
        )
        share = np.bincount(bins, self.events) / sizes
        added = _Z**2 / sizes
        centre = (share + added / 2) / (1 + added)
        half = np.sqrt(added * share * (1 - share) + added**2 / 4) / (1 + added)
        return Bins(np.bincount(bins, self.probs) / sizes, share, centre - half, centre + half)


def draw_calibration(
    figure: "Figure", curves: Sequence[tuple[Calibration, Mapping[str, Any]]], title: str,
    bands: bool = False,
) -> None:  # fmt: skip
    """Draw each curve in the style that comes with it, above a histogram of its probabilities.

    The ends of the bins are shown as bars, or else as `bands`.
    """
    upper, lower = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    upper.plot([0, 1], [0, 1], color=FAINT, ls="dotted", lw=1)
    for curve, style in curves:
        x, y, low, high = curve.bins()
        colour = style["color"]
        if bands:
            upper.fill_between(x, low, high, color=colour, lw=0, alpha=0.18)
        else:
            upper.vlines(x, low, high, color=colour, lw=1, alpha=0.5)
        upper.plot(x, y, **{"marker": "o", "ms": 4, "lw": 1.4, **style})
        counts, edges = np.histogram(curve.probs.clip(0, 1), 40, (0, 1))
        lower.stairs(counts, edges, color=colour, ls=style.get("ls", "solid"), lw=1.2)
    positive = curves[0][0].positive
    if positive is None:
        predicted, observed = "probability of the likeliest class", "share that is right"
    else:
        name = repr(caption(positive, 24))
        predicted, observed = f"probability of {name}", f"share that is {name}"
    upper.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), ylabel=f"{observed}, with 95% interval")
    upper.set_title(title, fontsize=11)
    upper.grid()
    lower.set(xlabel=predicted, ylabel="count")
    lower.yaxis.set_major_formatter(lambda count, _: short(count))
