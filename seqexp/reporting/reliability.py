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
        probs = np.concatenate([seed.probs for seed in seeds])
        return cls(probs, np.concatenate([s.events for s in seeds]), seeds[0].positive, seeds)

    def bins(self) -> Bins:
        """The seeds share their edges. One that has no prediction in a bin is left out of it."""
        count = max(len(seed.bins().predicted) for seed in self.seeds)
        edges = np.quantile(self.probs, np.arange(1, count) / count)
        indices = [edges.searchsorted(seed.probs) for seed in self.seeds]
        rows = []
        for index in np.unique(np.concatenate(indices)):
            inside = [(s, each == index) for s, each in zip(self.seeds, indices, strict=True)]
            means = [(s.probs[i].mean(), s.events[i].mean()) for s, i in inside if i.any()]
            predicted, observed = np.transpose(means)
            rows.append((predicted.mean(), observed.mean(), observed.min(), observed.max()))
        return Bins(*np.transpose(rows))


def draw_reliability(comparison: Comparison) -> Iterator[figures.Drawing]:
    """One figure, if the runs are folds with class probabilities. A lone run draws its own."""
    seeds = _calibrations(comparison)
    if not seeds:
        return
    counts = [len(each) for each in seeds.values()]
    several = max(counts) > 1
    curves = [OverSeeds.together(each) if several else each[0] for each in seeds.values()]
    styles = {comparison.arms[index].label: figures.line_style(index) for index in seeds}
    notes = [
        f"{len(seeds[min(seeds)][0].events):,} predictions from all folds.",
        figures.band_note(counts) if several else "Bars: 95% Wilson intervals.",
        stale_note(comparison.arms),
    ]
    with figures.paper_style():
        figure = Figure((figures.WIDTH, 3.9))
        figure.subplots_adjust(0.16, 0.11, 0.96, 0.98, hspace=0.08)
        draw_calibration(figure, list(zip(curves, styles.values(), strict=True)), "", bands=several)
        upper, lower = figure.axes
        upper.set_ylabel(upper.get_ylabel().removesuffix(", with 95% interval"))
        lower.set_ylabel("count, all seeds" if several else "count")
        figures.add_legend(figure, styles, comparison.varied, notes)
        drawing = figures.render(figure, "calibration", "calibration")
    yield drawing


def _calibrations(comparison: Comparison) -> dict[int, list[Calibration]]:
    """Each seed's pooled predictions, by the index of its arm."""
    every = [(index, job) for index, arm in enumerate(comparison.arms) for job in arm.jobs]
    curves = [(i, job.items.calibration()) for i, job in every if job.folds and job.items]
    known = [(index, curve) for index, curve in curves if curve]
    seeds: dict[int, list[Calibration]] = {}
    for index, curve in known:
        if curve.positive == known[0][1].positive:  # One pair of axes has one event.
            seeds.setdefault(index, []).append(curve)
    return seeds
