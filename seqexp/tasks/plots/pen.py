"""Pictures of pen paths."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from seqexp.utils.pictures import caption, picture

Line = tuple[str, list[np.ndarray]]
"""A caption, and each stroke's (points, 2) positions."""

_LONGEST_CAPTION = 52
# In inches.
_CELL, _CAPTION, _MARGIN = 3.2, 0.25, np.array([0.3, 0.1])


def draw_lines(rows: Sequence[Sequence[Line]], path: Path) -> None:
    """A grid of lines of writing, whose cells take their shape from the first column."""
    wide, high = np.median([np.ptp(np.vstack(row[0][1]), axis=0) for row in rows], axis=0)
    room = np.array([_CELL, np.clip(_CELL * high / max(wide, 1e-9), 0.6, 2.4)])
    pitch = room + 2 * _MARGIN + [0, _CAPTION]
    width, height = pitch * [len(rows[0]), len(rows)]
    # One pair of axes for the whole grid is several times faster than one for each cell.
    with picture(path, (width, height), dpi=100, layout=None) as figure:
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()
        for row, lines in enumerate(rows):
            for column, (text, strokes) in enumerate(lines):
                left, top = pitch * [column, row] + _MARGIN
                axes.text(left, top, caption(text, _LONGEST_CAPTION), va="top", size=9, c="dimgrey")
                x, y = (_fitted(strokes, room) + np.array([left, top + _CAPTION])).T
                # The markers show the strokes of one point, such as the dot of an i.
                axes.plot(x, y, ".-", color="midnightblue", linewidth=1, markersize=0.5)


def _fitted(strokes: list[np.ndarray], room: np.ndarray) -> np.ndarray:
    """All points, scaled to fit the room, with a NaN to break the line after each stroke."""
    points = np.vstack([part for stroke in strokes for part in (stroke, [np.nan, np.nan])])
    points -= np.nanmin(points, axis=0)
    return points / ((np.nanmax(points, axis=0) / room).max() or 1)


def draw_window(weights: np.ndarray, text: str, path: Path) -> None:
    """The (T, L) weights that the window gives each character, and the end, at each token."""
    height = 1.6 + 0.15 * min(weights.shape[1], 100)
    title = "Where the window reads along a test line (darker is more)"
    with picture(path, (7, height), dpi=100, layout=None) as figure:
        axes = figure.add_axes((0.08, 0.5 / height, 0.89, 1 - 0.9 / height))
        axes.imshow(weights.T, aspect="auto", origin="lower", cmap="Blues", vmin=0)
        axes.set_yticks(range(len(text) + 1), [*text, "end"], fontsize=9)
        axes.set(xlabel="pen point", title=title)
