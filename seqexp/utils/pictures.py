"""How all pictures look. Matplotlib is slow to import, so that waits until one is drawn."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from seqexp.utils.atomic import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INK, FAINT = "#1f2933", "#66727f"

_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "seqexp",
    "font.size": 10,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": "#b8c0c8",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "grid.color": "#e8ebee",
}


@contextmanager
def house_style() -> Iterator[None]:
    """Users' text stays text: it is never mathematics, and no matplotlibrc sends it through TeX."""
    from matplotlib import style

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@contextmanager
def picture(
    path: Path,
    inches: tuple[float, float],
    dpi: int = 120,
    layout: Literal["constrained"] | None = "constrained",
) -> Iterator["Figure"]:
    """A figure to draw on, which is then saved in the format that `path` names."""
    from matplotlib.figure import Figure

    with house_style():
        figure = Figure(inches, layout=layout)
        yield figure
        with replacing(path) as scratch:
            figure.savefig(scratch, format=path.suffix[1:].lower(), dpi=dpi)


def short(value: float) -> str:
    """A tick's label, such as 2.5k."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def caption(text: str, most: int) -> str:
    """A user's text on one line, cut to `most` characters."""
    line = " ".join(text.split())
    return line if len(line) <= most else line[: most - 1] + "…"


def middling(lengths: np.ndarray) -> list[int]:
    """The indices of a few sequences to draw, of middling length or a little more."""
    order = np.argsort(lengths, kind="stable")
    return list(dict.fromkeys(int(order[len(order) * share // 10]) for share in (8, 7, 6, 5)))
