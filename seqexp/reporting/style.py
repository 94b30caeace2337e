"""How plots look."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib import style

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
    """Starts from the defaults, so that no matplotlibrc sends a user's text through TeX."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def short(value: float) -> str:
    """A tick's label."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
