"""A picture of the sequences' lengths, and of how each strategy lays them out in steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection

from seqexp.batching.plan import Plan
from seqexp.batching.statistics import PlanStatistics
from seqexp.utils.pictures import FAINT, picture, short

_PADDING = "#d9dde3"
_BY_LENGTH = colors.LinearSegmentedColormap.from_list(
    "length", ["#f2b134", "#7fb77e", "#1f9e9a", "#1b6ca8", "#3b2f80"]
)
_FEWEST_STEPS, _MOST_STEPS, _MOST_ROWS, _BINS = 4, 40, 320, 70
_WIDTH, _TALLEST, _DPI = 10, 2, 160
_OFFSET: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
_KEY = (
    "A block is a step: time across, rows down (longest first where the order is free). "
    "Grey is padding."
)


@dataclass(frozen=True)
class Layout:
    """A strategy's first epoch. With `joined`, its sequences are lanes of running text."""

    name: str
    plan: Plan
    statistics: PlanStatistics
    joined: bool


def draw_layouts(title: str, lengths: np.ndarray, layouts: Sequence[Layout], path: Path) -> None:
    """Draw a histogram of the lengths, and each strategy's first steps, all to one scale."""
    reach = max(1, *(int(_widths(layout.plan)[:_FEWEST_STEPS].sum()) for layout in layouts))
    gap = reach / 130
    reach_with_gaps = reach + gap * (_FEWEST_STEPS - 1)
    lefts = [_lefts(layout.plan, gap, reach_with_gaps) for layout in layouts]
    rows = [int(x.plan.rows[: len(left)].max()) for x, left in zip(layouts, lefts, strict=True)]
    # Whole pixels keep the rows equally thick.
    pixels = _TALLEST * _DPI / max(rows)
    row = (min(int(pixels), 24) or pixels) / _DPI
    heights = [max(0.62, count * row) for count in rows]
    tops = 3.2 + np.cumsum([0, *(height + 0.28 for height in heights)])

    with picture(path, (_WIDTH, tops[-1]), _DPI, layout=None) as figure:

        def panel(top: float, height: float) -> Axes:
            bottom = 1 - (top + height) / tops[-1]
            return figure.add_axes((0.155, bottom, 0.82, height / tops[-1]))

        histogram = panel(0.8, 1.1)
        palette = _histogram(histogram, lengths)
        _heading(histogram, f"{len(lengths):,} training sequences", title)
        for layout, left, top, height in zip(layouts, lefts, tops, heights, strict=False):
            axes = panel(top, height)
            axes.set(xlim=(0, reach_with_gaps), ylim=(height / row, 0))
            axes.set_axis_off()
            _steps(axes, layout, left, palette)
            _label(axes, layout)
            if layout is layouts[0]:
                _heading(axes, "The first steps of an epoch, all to one scale", _KEY)


def _lefts(plan: Plan, gap: float, reach: float) -> np.ndarray:
    """Where each of the steps that fit begins."""
    ends = np.cumsum(_widths(plan) + gap) - gap
    return (ends - _widths(plan))[ends <= reach + gap / 2]


def _widths(plan: Plan) -> np.ndarray:
    """The first steps' widths. A packed step is wrapped onto a line for each sequence."""
    return (plan.positions / plan.rows)[:_MOST_STEPS]


def _histogram(axes: Axes, lengths: np.ndarray) -> ScalarMappable:
    """Draw the histogram, whose bars are the key to the colours that are returned."""
    least, most = int(lengths.min()), int(lengths.max())
    low, high = np.quantile(lengths, [0.005, 0.995])
    if most > 20 * max(1, np.median(lengths)):
        edges: np.ndarray = np.geomspace(max(1, least) - 0.5, most + 0.5, _BINS)
        edges = np.append(-0.5, edges) if least == 0 else edges
        scale: colors.Normalize = colors.SymLogNorm(1, vmin=low, vmax=max(high, low + 1))
        axes.set_xscale("symlog", linthresh=0.5, linscale=0.15)
    else:
        width = -(-(most - least + 1) // _BINS)
        edges = np.arange(least, most + width + 1, width) - 0.5
        scale = colors.Normalize(low, max(high, low + 1))
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator(steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        )
    palette = ScalarMappable(scale, _BY_LENGTH)
    # A length is spread over its unit, since bars that caught whole ones would be jagged.
    below = np.append(0, np.cumsum(np.bincount(lengths - least)))
    counts = np.diff(np.interp(edges, np.arange(least, most + 2) - 0.5, below))
    shades = palette.to_rgba((edges[:-1] + edges[1:]) / 2)
    axes.bar(edges[:-1], counts, np.diff(edges), align="edge", color=shades, ec="white", lw=0.5)
    axes.set(xlabel="length in tokens", ylabel="sequences", xlim=(edges[0], edges[-1]))
    axes.yaxis.set_major_locator(ticker.MaxNLocator(3, integer=True))
    axes.xaxis.set_major_formatter(lambda length, _: "" if length % 1 else f"{length:,.0f}")
    axes.yaxis.set_major_formatter(lambda count, _: short(count))
    return palette


def _steps(axes: Axes, layout: Layout, lefts: np.ndarray, palette: ScalarMappable) -> None:
    plan = layout.plan
    steps = [plan[step] for step in range(len(lefts))]
    # Unless lanes are refilled one by one, the order of rows is free, and sorted ones read best.
    refilled = any((rows.start == 0).any() and rows.start.any() for rows in steps)
    for step, (rows, left) in enumerate(zip(steps, lefts, strict=True)):
        if plan.packed:
            boxes, owners = _wrapped(rows.lengths, left)
            shades: Any = palette.to_rgba(rows.lengths[owners])
            axes.add_collection(PolyCollection(boxes, facecolors=shades, lw=0, antialiased=False))
            continue
        if not refilled:
            rows = rows[np.argsort(-plan.lengths[rows.sequence], kind="stable")]
        top = rows.lane if refilled and len(plan) == plan.full_steps else np.arange(len(rows))
        # Rows thinner than a pixel cannot be seen, so one stands for several.
        stride = -(-len(rows) // _MOST_ROWS) or 1
        rows, top = rows[::stride], top[::stride]
        start = np.full(len(rows), left)
        padded = _boxes(start, start + plan.widths[step], top, top + stride)
        real = _boxes(start, start + rows.lengths, top, top + stride)
        shades = _BY_LENGTH(0.6) if layout.joined else palette.to_rgba(plan.lengths[rows.sequence])
        for boxes, colour in ((padded, _PADDING), (real, shades)):
            axes.add_collection(PolyCollection(boxes, facecolors=colour, lw=0, antialiased=False))


def _wrapped(lengths: np.ndarray, left: float) -> tuple[list[np.ndarray], np.ndarray]:
    """The boxes of sequences that run on from line to line, and the sequence of each."""
    lines = min(len(lengths), _MOST_ROWS)
    ends = np.cumsum(lengths)
    width, height = ends[-1] / len(lengths), len(lengths) / lines
    # In units of lines, a box lies between two cuts: the ends of sequences and those of lines.
    ends = ends / max(1, ends[-1]) * lines
    cuts = np.union1d(ends, np.arange(lines + 1))
    first, last = cuts[:-1], cuts[1:]
    line = np.floor(first)
    owners = np.searchsorted(ends, first, side="right")
    x = [left + (side - line) * width for side in (first, last)]
    return _boxes(x[0], x[1], line * height, (line + 1) * height), owners.clip(max=len(ends) - 1)


def _boxes(
    left: np.ndarray, right: np.ndarray, top: np.ndarray, bottom: np.ndarray
) -> list[np.ndarray]:
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    return list(corners.transpose(2, 0, 1))


def _heading(axes: Axes, heading: str, line: str) -> None:
    fitting = line if len(line) <= 105 else f"{line[:40]} ... {line[-55:]}"
    axes.annotate(heading, (0, 1), (0, 28), fontsize=12, fontweight="bold", **_OFFSET)
    axes.annotate(fitting, (0, 1), (0, 12), color=FAINT, **_OFFSET)


def _label(axes: Axes, layout: Layout) -> None:
    figures = layout.statistics
    lines = [f"{figures.padding:.1%} padding", f"{figures.steps:,} steps"]
    if layout.joined:
        lines.append("joined text")
    if layout.plan.packed:
        lines.append("one row, wrapped")
    anchor = {**_OFFSET, "va": "top", "ha": "right"}
    axes.annotate(layout.name, (0, 1), (-12, 0), fontsize=12, fontweight="bold", **anchor)
    axes.annotate("\n".join(lines), (0, 1), (-12, -17), color=FAINT, linespacing=1.35, **anchor)
