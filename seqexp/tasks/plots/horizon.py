"""What is shown of forecasts over a horizon: some with their bands, and the errors by step."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from seqexp.data.kinds import NextNumbers
from seqexp.utils.pictures import FAINT, INK, caption, picture

_MOST_COLUMNS = 5
_MOST_MARKS = 16
_ROWS = 96
"""About how many rows are forecast in a picture, unless one horizon is longer."""
_TINT = np.array([0.55, 0.33, 0.18])
"""What the bands take from white, in growing shares from the outside in."""

Figures = Sequence[Mapping[str, float]]
"""The metrics at each step ahead."""


def draw_bands(
    true: np.ndarray,
    forecasts: np.ndarray,
    origins: np.ndarray,
    levels: Sequence[float],
    target: NextNumbers,
    times: np.ndarray | None,
    sequence: str,
    path: Path,
) -> None:
    """A sequence's last forecasts, end to end.

    Args:
        true: (T, K) its values.
        forecasts: (T, H, Q, K) from each row, of which the `origins` are scored.
        levels: The quantiles' levels, if there are any.
        times: (T,) those of a series that has a calendar.
    """
    names = target.names[:_MOST_COLUMNS]
    horizon = forecasts.shape[1]
    count = max(1, _ROWS // horizon)
    last = max(origins[0], origins[-1] + 1 - horizon)
    shown = np.arange(last, origins[0] - 1, -horizon)[:count]
    rows = np.arange(max(0, shown[-1] - max(horizon, 12)), min(len(true), last + horizon + 1))
    median = levels.index(0.5) if levels else 0
    # Bands pair the quantiles from the outside in, and the longer side goes on to the median.
    depth = max(median, len(levels) - 1 - median)
    bands = [(min(n, median), max(len(levels) - 1 - n, median)) for n in range(depth)]
    with picture(path, (9, 1.4 + 2.2 * len(names) ** 0.8)) as figure:
        panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
        for column, (axes, name) in enumerate(zip(panels, names, strict=True)):
            axes.plot(rows + 1, true[rows, column], ".", color=INK, ms=4, label="true", zorder=3)
            for origin in shown:
                # A step is as wide as its row, so that a horizon of one has a band too.
                edges = origin + 1.5 + np.arange(horizon + 1)
                y = forecasts[origin, ..., column].T
                label = "median" if levels else "forecast"
                axes.stairs(y[median], edges, baseline=None, lw=1.5, ec="C0", label=label, zorder=2)
                axes.update_datalim([(edges[0], y.min())])
                for n, (low, high) in enumerate(bands):
                    label = f"{100 * levels[low]:g}% to {100 * levels[high]:g}%"
                    style = {"fill": True, "lw": 0, "color": 1 - _TINT * (n + 1) / (depth + 1)}
                    label = label if n in (0, depth - 1) else "_"
                    axes.stairs(y[high], edges, baseline=y[low], label=label, **style)
                if len(shown) <= _MOST_MARKS:
                    axes.axvline(edges[0], color=FAINT, lw=0.8, ls=":", label="a forecast begins")
            axes.use_sticky_edges = False
            axes.autoscale_view()
            axes.set_ylabel(caption(name, 20))
        panels[0].set_title(f"Test sequence {caption(sequence, 60)}")
        ticks = rows[len(rows) // 8 :: len(rows) // 4 + 1]
        if target.calendar and times is not None:
            panels[-1].set_xticks(ticks + 1, target.calendar.written(times[ticks]))
        else:
            panels[-1].set(xticks=ticks + 1, xlabel="row")
        handles, labels = panels[0].get_legend_handles_labels()
        once = dict(zip(labels, handles, strict=True))
        figure.legend(once.values(), once, loc="outside lower center", ncols=5, frameon=False)


def draw_steps(curves: Mapping[str, Figures], nominal: float, unit: str, path: Path) -> None:
    """The errors of "model" and of the baselines. `nominal` is its interval's coverage, or 0."""
    model = curves["model"]
    steps = np.arange(1, len(model) + 1)
    marker = "." if len(model) <= 48 else ""
    with picture(path, (9 if nominal else 6, 3.8)) as figure:
        panels = figure.subplots(1, 2 if nominal else 1, squeeze=False)[0]
        for name, curve in curves.items():
            style = "-" if name == "model" else "--"
            panels[0].plot(steps, [step["mae"] for step in curve], marker + style, label=name)
        panels[0].set(ylabel=f"test MAE ({caption(unit, 24)})", ylim=(0, None))
        if nominal:
            panels[1].plot(steps, [100 * step["coverage"] for step in model], marker + "-")
            label = f"nominal {100 * nominal:g}%"
            panels[1].axhline(100 * nominal, color=FAINT, lw=1, ls=":", label=label)
            panels[1].set(ylabel="test coverage of the interval (%)", ylim=(0, 102))
        for axes in panels:
            axes.set_xlabel("steps ahead")
            axes.locator_params("x", integer=True)
        figure.legend(loc="outside lower center", ncols=5, frameon=False)
