"""The study's tables and figures, with the intervals and verdicts of a sweep's report."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from seqexp.metrics.definitions import metric
from seqexp.reporting import columns, figures
from seqexp.reporting.comparison import Comparison, compare
from seqexp.reporting.differences import Difference, differences
from seqexp.reporting.jobs import Run

HEADINGS = ("corpus", "arm", "rate", "test", "difference", "time", "to goal", "memory", "padding")


@dataclass(frozen=True)
class Result:
    """The named arms on one corpus. The first is the reference."""

    corpus: str
    names: list[str]
    comparison: Comparison
    differences: list[Difference]

    @classmethod
    def of(cls, corpus: str, runs: dict[str, list[Run]]) -> "Result":
        (found,) = compare([run for seeds in runs.values() for run in seeds])
        arms = [next(arm for arm in found.arms if seeds[0] in arm.jobs) for seeds in runs.values()]
        for (name, seeds), arm in zip(runs.items(), arms, strict=True):
            if arm.jobs != seeds:
                raise ValueError(f"The seeds of {corpus}/{name} differ in their settings.")
        comparison = replace(found, candidates=arms)
        gaps = [each for each in differences(comparison, {}) if each.metric == found.monitor]
        return cls(corpus, list(runs), comparison, gaps)

    def rows(self) -> Iterator[list[str]]:
        comparison, name = self.comparison, self.comparison.monitor
        goal = self._style.cell(comparison.goal)
        titles = [f"**{self.corpus}**", name, f"goal {goal}", *[""] * len(self.names)]
        gaps = ["", *map(self._gap, self.differences)]
        for index, arm in enumerate(comparison.arms):
            costs = [comparison.costs(job) for job in arm.jobs]
            median = {key: np.median([each[key] for each in costs]) for key in costs[0]}
            shares = [each["steps_to_goal"] / each["steps"] for each in costs]
            yield [
                titles[index],
                self.names[index] + (" †" if arm.stale_gradients else ""),
                f"{arm.settings['optim.lr']:g}",
                self._style.cell(arm.score("test", name).mean),
                gaps[index],
                f"{median['train_seconds']:.1f} s",
                f"{median['seconds_to_goal']:.1f} s ({np.median(shares):.0%})",
                f"{median['peak_memory_bytes'] / 1e6:.0f} MB",
                f"{median['padding']:.0%}",
            ]

    @property
    def _style(self) -> columns.Style:
        name = self.comparison.monitor
        return columns.Style(3 if name == "loss" else 2, metric(name).rate)

    def _gap(self, difference: Difference) -> str:
        seeds, style = difference.over_seeds, self._style
        text = f"{replace(style, signed=True).number(seeds.mean)} ± "
        text += style.number(seeds.high - seeds.mean)
        return f"**{text}**" if difference.verdict in ("better", "worse") else text


def draw(results: list[Result], path: Path) -> None:
    """A column for each corpus: validation against time, and below it each seed's test result.

    The lower panel's labels serve as the legend.
    """
    with figures.paper_style():
        figure = Figure((2.3 * len(results), 4.2), layout="constrained")
        panels = figure.subplots(2, len(results), squeeze=False)
        for result, (top, bottom) in zip(results, panels.T, strict=True):
            top.set_title(result.corpus)
            _curves(top, result)
            _seeds(bottom, result)
        figure.savefig(path, dpi=130)


def _curves(axes: Axes, result: Result) -> None:
    name = result.comparison.monitor
    scale = 100 if metric(name).rate else 1
    for index, arm in enumerate(result.comparison.arms):
        points = [[(x["seconds"], x[name]) for x in job.curve("valid", name)] for job in arm.jobs]
        shared = min(map(len, points))
        seconds, values = np.array([each[:shared] for each in points]).T
        style = figures.line_style(index) | {"markevery": max(1, shared // 6)}
        axes.plot(np.median(seconds, 1), scale * values.mean(1), **style)
    axes.set(xlabel="training time (s)", ylabel=figures.axis_label("valid", name))
    least, most = axes.dataLim.intervaly
    if name == "perplexity" and most > 3 * least:  # One arm's spikes would flatten the rest.
        axes.set_ylim(0.9 * least, 3 * least)


def _seeds(axes: Axes, result: Result) -> None:
    name = result.comparison.monitor
    scale = 100 if metric(name).rate else 1
    for index, arm in enumerate(result.comparison.arms):
        scores = scale * np.array(arm.scores("test", name))
        style = figures.line_style(index) | {"ls": ""}
        axes.plot(scores, [index] * len(scores), **style)
        axes.vlines(scores.mean(), index - 0.35, index + 0.35, color=style["color"], lw=1.2)
    axes.set_yticks(range(len(result.names)), result.names)
    axes.locator_params("x", nbins=3)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.invert_yaxis()
    axes.set_xlabel(figures.axis_label("test", name))
