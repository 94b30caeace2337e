"""The monitored validation metric against each key that is picked on validation."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from seqexp.metrics.definitions import metric
from seqexp.reporting import figures
from seqexp.reporting.candidates import FAILED, PICKED, STOPPED, Candidate, candidates, first_stage
from seqexp.reporting.comparison import Comparison
from seqexp.reporting.formats import printable
from seqexp.reporting.keys import format_value, format_values, is_number
from seqexp.reporting.order import usual_rank
from seqexp.utils.pictures import FAINT

_MOST_TICKS = 6
_FURTHEST = 4
"""The axis ends at this multiple of the worst picked value, lest a diverged trial flatten it."""
_MARKS: dict[str, dict[str, Any]] = {
    PICKED: {"ls": "", "marker": "*", "ms": 8, "mew": 0},
    STOPPED: {"ls": "", "marker": "x", "ms": 5, "mew": 1.2},
    FAILED: {"ls": "", "marker": "|", "ms": 8, "mew": 1.6},
}
_EARLY: dict[str, Any] = {"ls": "dotted", "lw": 0.8, "marker": ".", "ms": 2}


def draw_tuning(comparison: Comparison) -> Iterator[figures.Drawing]:
    for number, key in enumerate(comparison.selected, 1):
        stem = key.replace(".", "_")
        yield _draw(comparison, key, f"tuning_{stem if stem.isidentifier() else number}")


def _draw(comparison: Comparison, key: str, name: str) -> figures.Drawing:
    others = [other for other in comparison.selected if other != key]
    tried = {}
    for arm, every in candidates(comparison).items():
        picked = format_values(arm.settings, others)
        tried[arm] = [c for c in every if format_values(c.job.settings, others) == picked]
    shown = [candidate for each in tried.values() for candidate in each]
    scale = 100 if metric(comparison.monitor).rate else 1
    labels = (
        printable(comparison.arms[0].names(key)),
        figures.axis_label("valid", comparison.monitor),
    )

    with figures.paper_style():
        chart = figures.Chart(comparison, labels)
        first = chart.panels[0][0]
        x = _place(first, shown, key)
        bands = {}
        for arm, each in tried.items():
            ends = [(x[c], np.mean(c.valid), min(c.valid), max(c.valid)) for c in each]
            points = np.array(ends) * (1, scale, scale, scale)
            bands[arm] = figures.Band(*points[np.isfinite(points[:, 1])].T, [])  # type: ignore[call-arg]
        chart.plot_bands(bands)
        drawn = [
            (axes, arm, figures.pen(chart.pens[arm])[0])
            for axes, arms in chart.panels
            for arm in arms.values()
        ]
        for axes, arm, colour in drawn:
            early = [scale * c.early for c in tried[arm]]
            axes.plot([x[c] for c in tried[arm]], early, color=colour, **_EARLY)

        low, high = _limits(first, comparison.monitor, shown, scale)
        worst = low if metric(comparison.monitor).higher_is_better else high
        for axes, arm, colour in drawn:
            for c in [candidate for candidate in tried[arm] if candidate.choice in _MARKS]:
                value = scale * {PICKED: np.mean(c.valid), STOPPED: c.early}.get(c.choice, np.nan)
                y = np.clip(value, low, high) if np.isfinite(value) else worst
                axes.plot(x[c], y, color=colour, clip_on=False, **_MARKS[c.choice])
                chart.legend[c.choice] = {"color": FAINT, **_MARKS[c.choice]}
        counts = [len(candidate.valid) for candidate in shown]
        chart.notes.append(figures.band_note(counts) if max(counts) > 1 else "A point is one run.")
        if any(np.isfinite(c.early) for c in shown):
            chart.notes.append(f"Dotted: the runs after {first_stage(shown)}.")
        if any(c.choice == STOPPED and not low <= scale * c.early <= high for c in shown):
            chart.notes.append("A cross on the edge is off the scale.")
        if others:
            chart.notes.append(f"Each arm is at its picked {' and '.join(others)}.")
        return chart.finish(name, f"{labels[1]} by {labels[0]}")


def _place(axes: Axes, shown: Sequence[Candidate], key: str) -> dict[Candidate, float]:
    """Set the horizontal axis, and return each candidate's position on it."""
    values = sorted((c.job.settings.get(key) for c in shown), key=usual_rank)
    numeric = all(map(is_number, values))
    texts = {c: format_value(c.arm.shown_of(c.job)[key]) for c in shown}
    order = [format_value(value) for value in values]
    order = list(dict.fromkeys(order))
    x = {
        c: c.job.settings[key] if numeric else order.index(format_value(c.job.settings.get(key)))
        for c in shown
    }
    if numeric and 0 < 4 * values[0] <= values[-1]:
        axes.set_xscale("log")
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.set_xmargin(0.08)
    ticks = sorted({x[c]: printable(texts[c]) for c in shown}.items())
    if numeric and len(ticks) > _MOST_TICKS:
        axes.xaxis.set_major_formatter("{x:g}")
    else:
        axes.set_xticks(*zip(*ticks, strict=True))
    axes.update_datalim([(position, 0) for position in x.values()], updatey=False)
    return x


def _limits(axes: Axes, name: str, shown: Sequence[Candidate], scale: int) -> tuple[float, float]:
    picked = [scale * np.mean(c.valid) for c in shown if c.choice == PICKED]
    low, high = axes.get_ylim()
    top = _FURTHEST * max(picked, default=0)
    if 0 < top < high and not (metric(name).higher_is_better or metric(name).rate):
        low, high = min(picked) - 0.05 * top, top
    axes.yaxis.set_major_formatter("{x:g}")
    return axes.set_ylim(low, high)
