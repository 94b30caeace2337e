"""Test figures by position and by sequence length, as curves. Each picture has its own legend."""

import io
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from seqexp.metrics import metric
from seqexp.pictures import FAINT, caption, house_style
from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.curves import pen
from seqexp.reporting.formats import printable
from seqexp.reporting.keys import assignments
from seqexp.reporting.loading import Run, number

_AXES = {"position": "position in the sequence", "length": "length of the sequence"}
_MOST_IN_A_PANEL, _MOST_COLUMNS = 5, 4
_MARKERS = "os^vD"
"""Open and of several shapes, so that curves which coincide all show."""

Panels = dict[str, dict[str, Arm]]
"""Each panel's title, and its arms under their names in the legend."""


def draw_lengths(comparison: Comparison) -> Iterator[tuple[str, str]]:
    """The name and the SVG of each picture in which some run has more than one point."""
    names = dict.fromkeys(["loss", "accuracy"])
    if not metric(comparison.monitor).in_loss:
        names[comparison.monitor] = None
    for by, name in [("position", "loss"), *(("length", name) for name in names)]:
        known = name.isidentifier() and any(len(points(j, by, name)) > 1 for j in comparison.jobs)
        if known:
            yield f"{name}_by_{by}", _draw(panels(comparison), by, name)


def points(job: Run, by: str, name: str) -> dict[float, float]:
    """A bin's figure lies at the geometric mean of its ends."""
    found = {
        (own.first * own.last) ** 0.5: number(own.model_extra.get(name))
        for own in getattr(job.result, f"by_{by}")
    }
    scale = 100 if metric(name).rate else 1
    return {x: scale * y for x, y in found.items() if not np.isnan(y)}


def panels(comparison: Comparison) -> Panels:
    """Many arms get a panel for each value of the first key, such as the model."""
    keys = [key for key in comparison.keys if key not in comparison.selected]
    if len(comparison.arms) <= _MOST_IN_A_PANEL or len(keys) < 2:
        return {"": {arm.label: arm for arm in comparison.arms}}
    found: Panels = defaultdict(dict)
    for arm in comparison.arms:
        given = [key for key in keys[1:] if arm.settings.get(key) is not None]
        label = assignments(arm.settings, given or keys[1:]) + arm.marks
        found[assignments(arm.settings, keys[:1])][label] = arm
    return found


def _draw(panels: Panels, by: str, name: str) -> str:
    labels = list(dict.fromkeys(label for arms in panels.values() for label in arms))
    pens = {label: _style(index) for index, label in enumerate(labels)}
    rows = -(-len(panels) // _MOST_COLUMNS)
    columns = -(-len(panels) // rows)
    width = max(5.2, 0.6 + 2.7 * columns)
    legend = [textwrap.fill(printable(label), int(12 * width)) for label in labels]
    height = 0.3 + 2.8 * rows + 0.22 * sum(text.count("\n") + 1 for text in legend)
    with house_style():
        figure = Figure(figsize=(width, height), layout="constrained")
        grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
        for axes, (title, arms) in zip(grid.flat, panels.items(), strict=False):
            for label, arm in arms.items():
                _plot([points(job, by, name) for job in arm.jobs], axes, pens[label])
            spans = {job.result.training_length for arm in arms.values() for job in arm.jobs}
            for span in sorted(spans - {0}):
                axes.axvline(span, color=FAINT, ls="dotted", lw=1)
            axes.set_title(caption(printable(title), 30), fontsize=10)
            axes.set_xlabel(_AXES[by])
            axes.tick_params(labelbottom=True)
            axes.grid(axis="y")
        for axes in grid.flat[len(panels) :]:
            axes.remove()
        for axes in grid[:, 0]:
            axes.set_ylabel(f"test {name}" + " (%)" * metric(name).rate)
        _scale(grid[0, 0])
        if metric(name).rate and metric(name).higher_is_better:
            low, high = grid[0, 0].get_ylim()
            grid[0, 0].set_ylim(top=min(high, 100 + (100 - low) / 20))
        lines = [Line2D([], [], **style) for style in pens.values()]
        figure.legend(lines, legend, loc="outside lower left", frameon=False, fontsize=9)
        image = io.StringIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()


def _style(index: int) -> dict[str, Any]:
    (colour, dashes), marker = pen(index), _MARKERS[index % len(_MARKERS)]
    return {"color": colour, "ls": dashes, "lw": 1.4, "marker": marker, "ms": 4, "mfc": "none"}


def _plot(seeds: Sequence[dict[float, float]], axes: Axes, style: dict[str, Any]) -> None:
    """The mean is drawn where every seed that has the curve has a point."""
    seeds = [seed for seed in seeds if seed]
    thin: dict[str, Any] = {**style, "lw": 0.6, "marker": "", "alpha": 0.4}
    for seed in seeds if len(seeds) > 1 else ():
        axes.plot(list(seed), list(seed.values()), **thin)
    if seeds:
        x = sorted(set(seeds[0]).intersection(*seeds))
        y = [np.mean([seed[place] for seed in seeds]) for place in x]
        axes.plot(x, y, **style)


def _scale(axes: Axes) -> None:
    axes.set_xscale("log", base=2)
    low, high = axes.get_xlim()
    wide = ticker.LogLocator(2, numticks=6)
    axes.xaxis.set_major_locator(wide if high > 4 * low else ticker.MaxNLocator(4, integer=True))
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.xaxis.set_major_formatter("{x:,.0f}")
