"""The monitored validation metric against each key that is picked on validation."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

from seqexp.metrics.definitions import metric
from seqexp.reporting import figures
from seqexp.reporting.candidates import FAILED, PICKED, STOPPED, Candidate, candidates, first_stage
from seqexp.reporting.comparison import Comparison
from seqexp.reporting.formats import printable
from seqexp.reporting.keys import format_values, is_number
from seqexp.reporting.order import usual_rank
from seqexp.utils.pictures import FAINT

_CHARACTER = 0.075
"""The width of a digit in a tick's label, in inches."""
_FURTHEST = 2
"""The axis ends at this multiple of a winner's worst value, lest a diverged trial flatten it."""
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
    monitor = metric(comparison.monitor)
    scale = 100 if monitor.rate else 1
    along = printable(comparison.arms[0].names(key))
    label = figures.axis_label("valid", comparison.monitor)

    with figures.paper_style():
        chart = figures.Chart(comparison, (along, label))
        axes_of = {arm: axes for axes, arms in chart.panels for arm in arms.values()}
        colours = {arm: figures.line_style(pen)["color"] for arm, pen in chart.pens.items()}
        first = chart.panels[0][0]
        x = _positions(first, shown, key)
        bands = {}
        for arm, each in tried.items():
            ended = [c for c in each if np.isfinite(c.mean)]
            values = [(c.mean, min(c.valid), max(c.valid)) for c in ended]
            mean, least, most = scale * np.reshape(values, (-1, 3)).T
            bands[arm] = figures.Band(np.array([x[c] for c in ended]), mean, least, most, [])
            early = [(x[c], scale * c.early) for c in each]
            axes_of[arm].plot(*np.transpose(early), color=colours[arm], **_EARLY)
        chart.plot_bands(bands)

        low, high = first.get_ylim()
        winners = [value for c in shown if c.choice == PICKED for value in (c.mean, c.early)]
        top = _FURTHEST * scale * max(filter(np.isfinite, winners), default=0)
        if 0 < top < high and not (monitor.higher_is_better or monitor.rate):
            low, high = min(axes.dataLim.y0 for axes in axes_of.values()) - 0.03 * top, top
            chart.notes.append("Points above the scale are cut off, or marked on its edge.")
        first.set_ylim(low, high)
        worst = low if monitor.higher_is_better else high
        marked = [c for c in shown if c.choice and len(bands[c.arm].x)]
        for c in sorted(marked, key=lambda c: list(_MARKS).index(c.choice)):
            value = scale * {PICKED: c.mean, STOPPED: c.early, FAILED: np.nan}[c.choice]
            y = min(value, high) if np.isfinite(value) else worst
            # On the edge, the arms' marks lie side by side, or they would hide each other.
            shift = 0 if y == value else 3 * chart.pens[c.arm] - 1.5 * max(chart.pens.values())
            axes, style = axes_of[c.arm], _MARKS[c.choice]
            moved = offset_copy(axes.transData, chart.figure, shift, units="points")
            axes.plot(x[c], y, color=colours[c.arm], transform=moved, clip_on=False, **style)
            chart.legend[c.choice] = {"color": FAINT, **style}

        counts = [len(candidate.valid) for candidate in shown]
        chart.notes.append(figures.band_note(counts) if max(counts) > 1 else "A point is one run.")
        if any(np.isfinite(c.early) for c in shown):
            chart.notes.append(f"Dotted: the runs after {first_stage(shown)}.")
        if others:
            chart.notes.append(f"Each arm is at its picked {' and '.join(others)}.")
        return chart.finish(name, f"{label} by {along}")


def _positions(axes: Axes, shown: Sequence[Candidate], key: str) -> dict[Candidate, float]:
    """Set the horizontal axis. Values that are not all numbers are spaced evenly."""
    x: dict[Candidate, Any] = {c: c.job.settings.get(key) for c in shown}
    numeric = all(map(is_number, x.values()))
    if not numeric:
        order = sorted(set(map(usual_rank, x.values())))
        x = {c: order.index(usual_rank(value)) for c, value in x.items()}
    elif 0 < 4 * min(x.values()) <= max(x.values()):
        axes.set_xscale("log")
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.set_xmargin(0.08)
    axes.update_datalim([(position, 0) for position in x.values()], updatey=False)
    labels = dict(sorted((x[c], printable(c.arm.shown_of(c.job)[key])) for c in shown))
    axes.set_xticks(list(labels), _fitting(axes, labels, numeric))
    return x


def _fitting(axes: Axes, labels: dict[float, str], numeric: bool) -> list[str]:
    """A name is wrapped to its room. A number is left out if it would touch the one before."""
    axes.autoscale_view(scaley=False)
    unit = axes.figure.dpi * _CHARACTER
    if not numeric:
        room = max(3, int(axes.bbox.width / unit / len(labels)))
        return [textwrap.fill(label, room) for label in labels.values()]
    kept, end = [], -np.inf
    for position, label in labels.items():
        start = axes.transData.transform((position, 0))[0] / unit - len(label) / 2
        kept.append(label if start > end else "")
        end = start + len(label) if start > end else end
    return kept
