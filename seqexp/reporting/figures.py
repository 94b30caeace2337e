"""What a report's figures share: pens, panels, a band over seeds, a legend, and their files.

The layout is fixed in inches, since Matplotlib's own engines draw a figure again for each format.
"""

import io
import logging
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from seqexp.metrics.definitions import metric
from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.formats import printable
from seqexp.reporting.warnings import stale_note
from seqexp.utils.pictures import FAINT, INK, house_style

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#333333")
_DASHES = ("solid", "dashed", "dotted")
_MARKERS = "os^vDP<X"
"""They tell arms apart in grey print, and are drawn open so that curves which coincide show."""
_MOST_IN_A_PANEL, _MOST_COLUMNS, _MARKS = 5, 4, 6

WIDTH = 3.4
"""In inches, of a figure with one panel. That is a column of a two-column paper."""
_PANEL, _LEFT, _BELOW, _EDGE, _DPI = (1.9, 1.85), 0.55, 0.42, 0.06, 300
_CHARACTER = 0.068
"""A generous width for one character of the legend, in inches."""
_STYLE: dict[Any, Any] = {
    # Publishers refuse Matplotlib's default, Type 3.
    "pdf.fonttype": 42,
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.edgecolor": FAINT,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
}
_FORMATS: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"dpi": _DPI},
    "svg": {"metadata": {"Date": None}},
}
_IN_PRINT = {
    **{n: n.upper() for n in ("wer", "cer", "ser", "auroc", "auprc", "mae", "rmse", "mase", "qwk")},
    **{f"{kind}_f1": f"{kind} F1" for kind in ("macro", "micro", "span")},
    "bits_per_byte": "bits per byte",
}

# It logs some forty lines at INFO for each font that it embeds.
logging.getLogger("fontTools").setLevel(logging.WARNING)

Panels = dict[str, dict[str, Arm]]
"""Each panel's title, and its arms under their names in the legend."""


@dataclass(frozen=True)
class Drawing:
    """A finished figure. `files` has its bytes in each format, and `name` is their stem."""

    name: str
    description: str
    inches: float
    files: dict[str, bytes]


class Band(NamedTuple):
    """The mean and the range of several curves. `loose` are their stretches outside it."""

    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    loose: list[np.ndarray]


@contextmanager
def paper_style() -> Iterator[None]:
    with house_style(), rc_context(_STYLE):
        yield


def line_style(index: int) -> dict[str, Any]:
    """The pen with this index, as Matplotlib's keywords."""
    turn, colour = divmod(index, len(_COLOURS))
    marks = {"marker": _MARKERS[index % len(_MARKERS)], "ms": 3.6, "mfc": "none", "mew": 0.8}
    return {"color": _COLOURS[colour], "ls": _DASHES[turn % len(_DASHES)], "lw": 1.2, **marks}


def band(curves: Sequence[np.ndarray]) -> Band:
    """The band of (points, 2) curves, which are interpolated at the points of the densest.

    The band covers only what all curves cover. A mean of the runs that are left after one has
    stopped would jump, and would favour them.
    """
    start, stop = max(c[0, 0] for c in curves), min(c[-1, 0] for c in curves)
    if start > stop:
        # Such as one validation each, after different numbers of steps.
        positions, firsts = np.array([c[0] for c in curves]).T
        x, values = positions.mean(keepdims=True), firsts[:, None]
        loose = [c for c in curves if len(c) > 1]
    else:
        x = max((np.unique(c[:, 0].clip(start, stop)) for c in curves), key=len)
        values = np.array([np.interp(x, *c.T) for c in curves])
        loose = []
        for c, y in zip(curves, values, strict=True):
            head = np.vstack([c[c[:, 0] < start], (start, y[0])])
            tail = np.vstack([(stop, y[-1]), c[c[:, 0] > stop]])
            # Less than half the way to a next point comes only of the runs' unequal steps.
            least = np.ptp(c[:, 0]) / max(1, len(c) - 1) / 2
            loose += [part for part in (head, tail) if np.ptp(part[:, 0]) > least]
    return Band(x, values.mean(0), values.min(0), values.max(0), loose)


def panels(comparison: Comparison) -> Panels:
    """Many arms get a panel for each value of the first key, such as the model."""
    keys = [key for key in comparison.keys if key not in comparison.selected]
    if len(comparison.arms) <= _MOST_IN_A_PANEL or len(keys) < 2:
        return {"": {arm.label: arm for arm in comparison.arms}}
    found: Panels = defaultdict(dict)
    for arm in comparison.arms:
        shown = arm.shown_of(arm.jobs[0])
        words = {key: f"{arm.names(key)}={shown[key]}" for key in keys}
        given = [key for key in keys[1:] if arm.settings.get(key) is not None] or keys[1:]
        label = arm.own_name or " ".join(words[key] for key in given)
        found[words[keys[0]]][label + arm.marks] = arm
    return found


def pen_indices(comparison: Comparison) -> dict[Arm, int]:
    """The index of each arm's pen. Arms with one name in different panels share theirs."""
    named = [pair for arms in panels(comparison).values() for pair in arms.items()]
    names = list(dict.fromkeys(name for name, _ in named))
    return {arm: names.index(name) for name, arm in named}


def axis_label(split: str, name: str) -> str:
    word = {"valid": "validation", "train": "training"}.get(split, split)
    unit = " (%)" if metric(name).rate else ""
    return f"{word} {_IN_PRINT.get(name, name)}{unit}"


class Chart:
    """Each arm's mean and band, in one panel or several. It must be made under `paper_style`.

    Attributes:
        panels: Each pair of axes with its arms. All pairs share their scales.
    """

    def __init__(self, comparison: Comparison, labels: tuple[str, str]) -> None:
        groups = panels(comparison)
        self.comparison = comparison
        self.pens = pen_indices(comparison)
        self.heading = comparison.varied if "" in groups else ""
        self.figure, grid = _grid(list(groups), labels)
        self.panels = list(zip(grid, groups.values(), strict=True))
        self.legend: dict[str, dict[str, Any]] = {}
        self.notes: list[str] = []

    def plot(self, curves: Mapping[Arm, Sequence[np.ndarray]], runs: str = "seeds") -> None:
        """Draw the band of each arm's (points, 2) curves."""
        bands = {arm: band(each) for arm, each in curves.items() if each}
        self.plot_bands(bands)
        self.notes.append(band_note([len(curves[arm]) for arm in bands], runs))
        if any(each.loose for each in bands.values()):
            self.notes.append("Thin lines: single runs.")

    def plot_bands(self, bands: Mapping[Arm, Band]) -> None:
        names = {}
        for axes, arms in self.panels:
            for name, arm in arms.items():
                if arm in bands:
                    _plot(axes, bands[arm], self.pens[arm], 1 + max(self.pens.values()))
                    names[self.pens[arm]] = name
        self.legend |= {name: line_style(index) for index, name in sorted(names.items())}

    def finish(self, name: str, description: str) -> Drawing:
        self.panels[0][0].yaxis.set_major_formatter("{x:g}")
        notes = [*self.notes, stale_note(self.comparison.arms)]
        add_legend(self.figure, self.legend, self.heading, notes)
        return render(self.figure, name, description)


def band_note(counts: Sequence[int], runs: str = "seeds") -> str:
    """What the lines and the bands are, given how many runs each arm has."""
    least, most = min(counts), max(counts)
    if most == 1:
        return "Each line is one run."
    count = f"{least} to {most}" if least < most else most
    return f"Line: mean of {count} {runs}. Band: their range."


def _grid(titles: Sequence[str], labels: tuple[str, str]) -> tuple[Figure, list[Axes]]:
    rows = -(-len(titles) // _MOST_COLUMNS)
    columns = -(-len(titles) // rows)
    width = max(WIDTH, _LEFT + columns * _PANEL[0])
    wrapped = [_wrapped(title, (width - _LEFT) / columns - 0.15) for title in titles]
    above = _EDGE
    if any(titles):
        above += max(0.06 + 0.14 * (title.count("\n") + 1) for title in wrapped)
    height = rows * (above + _PANEL[1] + _BELOW)
    figure = Figure((width, height))
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    figure.subplots_adjust(
        _LEFT / width, _BELOW / height, 1 - 0.16 / width, 1 - above / height,
        wspace=0.14, hspace=(above + _BELOW) / _PANEL[1],
    )  # fmt: skip
    for axes in grid[:, 0]:
        axes.set_ylabel(_wrapped(labels[1], _PANEL[1]))
    for axes, title in zip(grid.flat, wrapped, strict=False):
        axes.set_title(title, y=1)
        axes.set_xlabel(labels[0])
        axes.tick_params(labelbottom=True)
        axes.grid(axis="y")
        axes.set_axisbelow(True)
        axes.yaxis.set_major_locator(ticker.MaxNLocator(7, steps=[1, 2, 5, 10]))
    for axes in grid.flat[len(titles) :]:
        axes.remove()
    return figure, list(grid.flat[: len(titles)])


def _plot(axes: Axes, curves: Band, index: int, count: int) -> None:
    """Draw a band with the pen of that index, among `count` pens."""
    x, mean, low, high, loose = curves
    style = line_style(index)
    colour = style["color"]
    if len(x) == 1:
        axes.vlines(x, low, high, color=colour, lw=3, alpha=0.3)
    elif (high > low).any():
        axes.fill_between(x, low, high, color=colour, lw=0, alpha=0.18)
    for curve in loose:
        axes.plot(*curve.T, color=colour, ls=style["ls"], lw=0.5, alpha=0.7)
    # On a long curve, each arm's few markers are offset from the others'.
    apart = len(x) // _MARKS
    marked = (apart * index // count, apart) if apart > 2 else None
    axes.plot(x, mean, markevery=marked, **style)


def _wrapped(text: str, inches: float, character: float = _CHARACTER) -> str:
    return textwrap.fill(printable(text), int(inches / character))


def add_legend(
    figure: Figure, lines: Mapping[str, Mapping[str, Any]], heading: str, notes: Sequence[str]
) -> None:
    """Put a legend and notes below the figure. `lines` has each name's style."""
    width = figure.get_figwidth()
    renderer = FigureCanvasAgg(figure).get_renderer()
    names = [_wrapped(name, width - 0.6) for name in lines]
    widths = [0.45 + _CHARACTER * max(map(len, name.split("\n"))) for name in names]
    rows = 1 if sum(widths) <= width else -(-len(names) // max(1, int(width / max(widths))))
    legend = figure.legend(
        [Line2D([], [], **style) for style in lines.values()], ["-"] * len(names),
        title=_wrapped(heading, width - 0.2), ncols=-(-len(names) // rows), frameon=False,
        loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=0, columnspacing=1.2,
        handletextpad=0.5, labelspacing=0.35,
    )  # fmt: skip
    # Before 3.10, Matplotlib drops an entry that is given with a leading underscore.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)
    below = legend.get_window_extent(renderer).y0 / figure.bbox.height
    note = _wrapped(" ".join(notes), width - 0.1, 0.052)
    figure.text(0.5, below, note, ha="center", va="top", size=6.5, color=FAINT, linespacing=1.3)


def render(figure: Figure, name: str, description: str) -> Drawing:
    """Save a figure in each format, always as the same bytes, on a page that holds its legend."""
    drawn = figure.get_tightbbox().padded(0.03)
    page = Bbox.union([figure.bbox_inches, drawn])
    files = {}
    for kind, options in _FORMATS.items():
        file = io.BytesIO()
        figure.savefig(file, format=kind, bbox_inches=page, **options)
        files[kind] = file.getvalue()
    return Drawing(name, description, page.width, files)
