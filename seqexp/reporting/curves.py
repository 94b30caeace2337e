"""Learning and calibration curves. The page draws the former's legend, in text that wraps."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from seqexp.calibration import draw_calibration
from seqexp.metrics import metric
from seqexp.pictures import caption, house_style, short
from seqexp.reporting.comparison import Arm
from seqexp.reporting.formats import printable

AXES = {"step": "steps", "tokens": "real tokens", "seconds": "seconds of training"}

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#333333")
_DASHES = ("solid", "dashed", "dotted")
_MOST_POINTS = 300


def pen(index: int) -> tuple[str, str]:
    """The colour and the dashes of the arm in this place."""
    turn, colour = divmod(index, len(_COLOURS))
    return _COLOURS[colour], _DASHES[turn % len(_DASHES)]


def draw_curves(arms: Sequence[Arm], split: str, name: str, along: str) -> bytes | None:
    """An SVG with a line for each run, or None if no run logged the metric."""
    scale = 100 if metric(name).rate else 1
    curves = [
        (pen(index), points(lines, name, along) * (1, scale))
        for index, arm in enumerate(arms)
        for job in arm.trainings
        if (lines := job.curve(split, name))
    ]
    if not curves:
        return None
    with house_style():
        figure = Figure(figsize=(3.9, 2.8))
        figure.subplots_adjust(left=0.2, right=0.96, bottom=0.17, top=0.97)
        axes = figure.add_subplot()
        for (colour, dashes), curve in curves:
            marker = "o" if split == "valid" or len(curve) == 1 else ""
            x, y = curve.T
            axes.plot(x, y, color=colour, ls=dashes, lw=1.3, marker=marker, ms=2.5, alpha=0.85)
        values = np.concatenate([curve[:, 1] for _, curve in curves])
        if values.min() > 0 and values.max() > 10 * values.min():
            axes.set_yscale("log")
            steps = (1, 2, 5) if values.max() < 1000 * values.min() else (1,)
            axes.yaxis.set_major_locator(ticker.LogLocator(subs=steps))
            axes.yaxis.set_minor_locator(ticker.NullLocator())
        axes.yaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axes.xaxis.set_major_formatter(lambda x, _: short(x))
        axes.set_xlim(0, 1.04 * max(curve[-1, 0] for _, curve in curves) or 1)
        axes.set(xlabel=AXES[along], ylabel=f"{split} {name}" + (" (%)" if scale > 1 else ""))
        axes.grid(axis="y")
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()


def draw_pooled_calibration(arms: Sequence[Arm]) -> str | None:
    """An SVG with a curve for each arm's first seed, or None if none has class probabilities."""
    curves = [
        (curve, {"color": pen(i)[0], "ls": pen(i)[1], "label": caption(printable(arm.label), 70)})
        for i, arm in enumerate(arms)
        if (items := arm.jobs[0].items) and (curve := items.calibration())
    ]
    if not curves:
        return None
    # One pair of axes has one event.
    curves = [own for own in curves if own[0].positive == curves[0][0].positive]
    with house_style():
        figure = Figure(figsize=(5.2, 6 + 0.22 * len(curves)), layout="constrained")
        title = f"Calibration on {len(curves[0][0].events):,} predictions from all folds"
        draw_calibration(figure, curves, title)
        lines = figure.axes[0].lines[-len(curves) :]
        labels = [style["label"] for _, style in curves]
        figure.legend(lines, labels, loc="outside lower left", frameon=False, fontsize=9)
        image = io.StringIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()


def points(lines: Sequence[Mapping[str, Any]], name: str, along: str) -> np.ndarray:
    """(points, 2), with neighbours merged to keep the page of a long run small.

    An epoch may end with a line for a handful of targets. Alone, it would show as a spike.
    """
    x, y, weights = np.array([(n[along], n[name], n.get("targets") or 1) for n in lines]).T
    starts = np.union1d(0, np.flatnonzero(weights >= np.median(weights) / 2))
    starts = starts[:: -(-len(starts) // _MOST_POINTS)]
    means = np.add.reduceat(y * weights, starts) / np.add.reduceat(weights, starts)
    return np.column_stack([np.maximum.reduceat(x, starts), means])
