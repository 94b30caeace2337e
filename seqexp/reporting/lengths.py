"""Test metrics by position and by sequence length, as curves."""

from collections.abc import Iterator

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from seqexp.metrics.definitions import metric
from seqexp.reporting.comparison import Comparison
from seqexp.reporting.figures import Chart, Drawing, axis_label, paper_style
from seqexp.reporting.jobs import Run, number
from seqexp.reporting.schemas import Bin
from seqexp.utils.pictures import FAINT

_AXES = {"position": "position in the sequence", "length": "length of the sequence"}
_FEWEST_SEQUENCES = 5
"""With fewer, a bin shows those sequences and not their length, as with a text's last piece."""


def draw_lengths(comparison: Comparison) -> Iterator[Drawing]:
    """Each figure in which some run has more than one point."""
    names = dict.fromkeys(["loss", "accuracy"])
    if not metric(comparison.monitor).in_loss:
        names[comparison.monitor] = None
    for by, name in [("position", "loss"), *(("length", name) for name in names)]:
        if name.isidentifier() and any(len(points(j, by, name)) > 1 for j in comparison.jobs):
            yield _draw(comparison, by, name)


def points(job: Run, by: str, name: str) -> np.ndarray:
    """(points, 2). A bin's value lies at the geometric mean of its ends."""
    scale = 100 if metric(name).rate else 1
    found = [
        ((bin_.first * bin_.last) ** 0.5, scale * number(dict(bin_).get(name)))
        for bin_ in _filled(job, by)
    ]
    return np.array(sorted(point for point in found if not np.isnan(point[1])))


def _filled(job: Run, by: str) -> list[Bin]:
    """The bins that enough sequences reach. Where their count is not recorded, all are kept."""
    bins, by_length = getattr(job.result, f"by_{by}"), job.result.by_length

    def sequences(bin_: Bin) -> int:
        reaching = [bin_] if by == "length" else [b for b in by_length if b.last >= bin_.first]
        return sum(each.sequences or 0 for each in reaching)

    least = min(_FEWEST_SEQUENCES, len(job.ids))
    return [bin_ for bin_ in bins if not 0 < sequences(bin_) < least]


def _draw(comparison: Comparison, by: str, name: str) -> Drawing:
    curves = {arm: [points(job, by, name) for job in arm.jobs] for arm in comparison.arms}
    labels = _AXES[by], axis_label("test", name)
    with paper_style():
        chart = Chart(comparison, labels)
        chart.plot({arm: list(filter(len, each)) for arm, each in curves.items()})
        if any(_filled(job, by) != getattr(job.result, f"by_{by}") for job in comparison.jobs):
            chart.notes.append("Bins with too few sequences are left out.")
        for axes, arms in chart.panels:
            spans = {job.result.training_length for arm in arms.values() for job in arm.jobs}
            for span in sorted(spans - {0}):
                axes.axvline(span, color=FAINT, ls="dotted", lw=0.8)
        spans = {job.result.training_length for job in comparison.jobs} - {0}
        if spans:
            listed = " or ".join(f"{span:,}" for span in sorted(spans))
            chart.notes.append(f"Dotted: training length ({listed} tokens).")
        _scale(chart.panels[0][0], name)
        return chart.finish(f"{name}_by_{by}", f"{labels[1]} by {by}")


def _scale(axes: Axes, name: str) -> None:
    axes.set_xscale("log", base=2)
    low, high = axes.get_xlim()
    wide = ticker.LogLocator(2, numticks=6)
    narrow = ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True)
    axes.xaxis.set_major_locator(wide if high > 8 * low else narrow)
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.xaxis.set_major_formatter("{x:,.0f}")
    if metric(name).rate and metric(name).higher_is_better:
        low, high = axes.get_ylim()
        axes.set_ylim(top=min(high, 100 + (100 - low) / 20))
