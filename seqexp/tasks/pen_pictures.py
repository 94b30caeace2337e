"""Pictures of pen paths. Users' text is shown as it is, never read as mathematics."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from seqexp.atomic import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Line = tuple[str, list[np.ndarray]]
"""A caption, and each stroke's (points, 2) positions."""


def draw_lines(rows: Sequence[Sequence[Line]], path: Path) -> None:
    """A grid of lines of writing."""
    figure = _figure(3.6 * len(rows[0]), 1.4 * len(rows))
    grid = figure.subplots(len(rows), len(rows[0]), squeeze=False)
    for axes, (caption, strokes) in zip(grid.flat, (x for row in rows for x in row), strict=True):
        for stroke in strokes:
            dot = "." if not np.ptp(stroke, axis=0).any() else ""
            axes.plot(*stroke.T, color="midnightblue", linewidth=1.2, marker=dot, markersize=2)
        axes.set_title(caption, fontsize=9, color="dimgrey", parse_math=False)
        axes.set_aspect("equal", adjustable="datalim")
        axes.invert_yaxis()
        axes.set_axis_off()
    _save(figure, path)


def draw_window(weights: np.ndarray, text: str, path: Path) -> None:
    """The (T, L) weights that the window gives each character, and the end, at each token."""
    figure = _figure(7, 1.5 + 0.16 * min(weights.shape[1], 100))
    axes = figure.subplots()
    image = axes.imshow(weights.T, aspect="auto", origin="lower", cmap="Blues", vmin=0, vmax=1)
    axes.set_yticks(range(len(text) + 1), [*text, "end"], fontsize=9, parse_math=False)
    axes.set(xlabel="pen point", title="Where the window reads along a test line")
    figure.colorbar(image, label="weight")
    _save(figure, path)


def _figure(width: float, height: float) -> "Figure":
    # Importing matplotlib takes long, and most commands draw nothing.
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _save(figure: "Figure", path: Path) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=100)
