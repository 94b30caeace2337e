"""The reliability diagram of a cross-validation, from the predictions of all its folds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from seqexp.metrics.calibration import Bins, Calibration, draw_calibration
from seqexp.reporting import figures
from seqexp.reporting.comparison import Comparison
from seqexp.reporting.warnings import stale_note


@dataclass(frozen=True)
class OverSeeds(Calibration):
    """Several seeds' predictions together. A bin's ends are its least and greatest seed."""

    seeds: list[Calibration]

    @classmethod
    def together(cls, seeds: list[Calibration]) -> "OverSeeds":
        chances = np.concatenate([seed.chances for seed in seeds])
        return cls(chances, np.concatenate([s.events for s in seeds]), seeds[0].positive, seeds)

    def bins(self) -> Bins:
        """The seeds share their edges. One that has no prediction in a bin is left out of it."""
        count = max(len(seed.bins().predicted) for seed in self.seeds)
        edges = np.quantile(self.chances, np.arange(1, count) / count)
        places = [edges.searchsorted(seed.chances) for seed in self.seeds]
        rows = []
        for place in np.unique(np.concatenate(places)):
            inside = [(seed, own == place) for seed, own in zip(self.seeds, places, strict=True)]
            means = [(s.chances[i].mean(), s.events[i].mean()) for s, i in inside if i.any()]
            predicted, observed = np.transpose(means)
            rows.append((predicted.mean(), observed.mean(), observed.min(), observed.max()))
        return Bins(*np.transpose(rows))


def draw_reliability(comparison: Comparison) -> Iterator[figures.Drawing]:
    """One figure, if the runs are folds with class probabilities. A lone run draws its own."""
    found = [
        (place, curve)
        for place, arm in enumerate(comparison.arms)
        for job in arm.jobs
        if job.folds and job.items and (curve := job.items.calibration())
    ]
    if not found:
        return
    seeds: dict[int, list[Calibration]] = {}
    for place, curve in found:
        # One pair of axes has one event.
        if curve.positive == found[0][1].positive:
            seeds.setdefault(place, []).append(curve)
    counts = [len(own) for own in seeds.values()]
    several = max(counts) > 1
    curves = [OverSeeds.together(own) if several else own[0] for own in seeds.values()]
    pens = [dict(zip(("color", "ls"), figures.pen(place), strict=True)) for place in seeds]
    styles = {comparison.arms[place].label: figures.line_style(place) for place in seeds}
    notes = [
        f"{len(found[0][1].events):,} predictions from all folds.",
        figures.band_note(counts) if several else "Bars: 95% Wilson intervals.",
        stale_note(comparison.arms),
    ]
    with figures.paper_style():
        figure = Figure((figures.WIDTH, 3.9))
        figure.subplots_adjust(0.16, 0.11, 0.96, 0.98, hspace=0.08)
        draw_calibration(figure, list(zip(curves, pens, strict=True)), "")
        upper, lower = figure.axes
        upper.set_ylabel(upper.get_ylabel().removesuffix(", with 95% interval"))
        for bars in [*upper.collections] * several:
            bars.remove()  # The bands take their place.
        lower.set_ylabel("count" + ", all seeds" * several)
        for line, curve, style in zip(upper.lines[1:], curves, styles.values(), strict=True):
            line.set(**style)
            if several:
                x, _, low, high = curve.bins()
                upper.fill_between(x, low, high, color=style["color"], lw=0, alpha=0.18)
        figures.add_legend(figure, styles, comparison.varied, notes)
        drawing = figures.render(figure, "calibration", "calibration")
    yield drawing
