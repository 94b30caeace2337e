"""Learning curves, by steps, by tokens and by seconds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from seqexp.metrics.definitions import metric
from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.figures import Chart, Drawing, axis_label, paper_style
from seqexp.utils.pictures import short

_AXES = {"step": "training steps", "tokens": "training tokens", "seconds": "seconds of training"}
_MOST_POINTS = 300


def draw_curves(comparison: Comparison) -> Iterator[Drawing]:
    """The figures of the monitored metric and of the training loss, if any run logged them."""
    for split, name in (("valid", comparison.monitor), ("train", "loss")):
        if any(run.curve(split, name) for run in comparison.trainings):
            yield from (_draw(comparison, split, name, along) for along in _AXES)


def _draw(comparison: Comparison, split: str, name: str, along: str) -> Drawing:
    curves = {arm: arm_curves(arm, split, name, along) for arm in comparison.arms}
    labels = _AXES[along], axis_label(split, name)
    runs = "runs, over folds and seeds" if comparison.folds else "seeds"
    # A user's metric may have any name, and this one is a file's.
    stem = f"{split}_{name if name.isidentifier() else 'metric'}_by_{along}"
    with paper_style():
        chart = Chart(comparison, labels)
        chart.plot(curves, runs)
        if along == "seconds" and any(len(each) > 1 for each in curves.values()):
            chart.notes.append("Each step is at its mean time.")
        _scale(chart.panels[0][0], *np.vstack([c for each in curves.values() for c in each]).T)
        return chart.finish(stem, f"{axis_label(split, name)} by {along}")


def arm_curves(arm: Arm, split: str, name: str, along: str) -> list[np.ndarray]:
    """(points, 2) for each run that logged the metric.

    The runs share one clock, their mean. A run that waited for a kernel to compile may otherwise
    have no second in common with the others.
    """
    logged = list(filter(None, (run.curve(split, name) for run in arm.trainings)))
    scale = 100 if metric(name).rate else 1
    if along != "seconds":
        return [points(lines, name, along) * (1, scale) for lines in logged]
    curves = [points(lines, name, "step") * (1, scale) for lines in logged]
    for curve in curves:
        curve[:, 0] = np.mean([_seconds(lines, curve[:, 0]) for lines in logged], axis=0)
    return curves


def _seconds(lines: Sequence[Mapping[str, Any]], steps: np.ndarray) -> np.ndarray:
    """When a run reached these steps. Beyond its end, it would have kept its mean speed."""
    known, seconds = np.array([(0, 0), *((line["step"], line["seconds"]) for line in lines)]).T
    return np.interp(steps, known, seconds) * np.maximum(1, steps / max(1, known[-1]))


def _scale(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    if y.min() > 0 and y.max() > 10 * y.min():
        axes.set_yscale("log")
        steps = (1, 2, 5) if y.max() < 1000 * y.min() else (1,)
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=steps))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda value, _: short(value))
    axes.set_xlim(0, 1.04 * x.max() or 1)


def points(lines: Sequence[Mapping[str, Any]], name: str, along: str) -> np.ndarray:
    """(points, 2), with neighbours merged to keep the page of a long run small.

    An epoch may end with a line for a handful of targets. Alone, it would show as a spike.
    """
    x, y, weights = np.array([(n[along], n[name], n.get("targets") or 1) for n in lines]).T
    starts = np.union1d(0, np.flatnonzero(weights >= np.median(weights) / 2))
    starts = starts[:: -(-len(starts) // _MOST_POINTS)]
    means = np.add.reduceat(y * weights, starts) / np.add.reduceat(weights, starts)
    return np.column_stack([np.maximum.reduceat(x, starts), means])
