"""Pictures of predicted numbers beside the true ones."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from seqexp.atomic import replacing

_MOST_COLUMNS = 5
_MOST_TOKENS = 150


def draw_scatter(true: np.ndarray, predicted: np.ndarray, name: str, path: Path, noun: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((5, 5), layout="constrained")
    axes = figure.subplots()
    axes.scatter(true, predicted, s=14 if len(true) < 2000 else 4, alpha=0.4, linewidths=0)
    axes.axline((float(np.nanmean(true)),) * 2, slope=1, color="grey", linewidth=1)
    axes.set_xlabel(f"true {name}", parse_math=False)
    axes.set_ylabel(f"predicted {name}", parse_math=False)
    axes.set_title(f"{np.isfinite(true).sum():,} test {noun}")
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=120)


def draw_forecasts(
    true: np.ndarray, predicted: np.ndarray, names: Sequence[str], sequence: str, path: Path
) -> None:
    """The end of one sequence. Row t of both (T, K) arrays is about token t + 1."""
    from matplotlib.figure import Figure

    names, shown = names[:_MOST_COLUMNS], np.arange(len(true) - 1)[-_MOST_TOKENS:]
    figure = Figure((8, 1.2 + 1.5 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for column, (axes, name) in enumerate(zip(panels, names, strict=True)):
        axes.plot(shown + 2, true[shown, column], "k.", label="true")
        axes.plot(shown + 2, predicted[shown, column], label="forecast from the tokens before")
        axes.set_ylabel(name[:24], parse_math=False)
    panels[0].set_title(f"Test sequence {sequence[:60]}", parse_math=False)
    panels[-1].set_xlabel("token")
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=2, frameon=False)
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=120)
