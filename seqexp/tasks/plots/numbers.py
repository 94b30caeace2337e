"""Pictures of predicted numbers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from seqexp.utils.pictures import caption, picture

_MOST_COLUMNS = 5
_MOST_TOKENS = 150


def draw_scatter(true: np.ndarray, predicted: np.ndarray, name: str, path: Path, noun: str) -> None:
    with picture(path, (5, 5)) as figure:
        axes = figure.subplots()
        name = caption(name, 40)
        axes.scatter(true, predicted, s=14 if len(true) < 2000 else 4, alpha=0.4, linewidths=0)
        axes.axline((float(np.nanmean(true)),) * 2, slope=1, color="grey", linewidth=1)
        title = f"{np.isfinite(true).sum():,} test {noun}"
        axes.set(xlabel=f"true {name}", ylabel=f"predicted {name}", title=title)


def draw_forecasts(
    true: np.ndarray, predicted: np.ndarray, names: Sequence[str], sequence: str, path: Path
) -> None:
    """The last targets of one sequence. Row t of both (T, K) arrays is about token t + 1."""
    targets = np.flatnonzero(~np.isnan(true).all(axis=1))
    shown = np.arange(targets[0], targets[-1] + 1)[-_MOST_TOKENS:]
    names = names[:_MOST_COLUMNS]
    with picture(path, (8, 1.2 + 1.5 * len(names))) as figure:
        panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
        for column, (axes, name) in enumerate(zip(panels, names, strict=True)):
            axes.plot(shown + 2, true[shown, column], "k.", label="true")
            axes.plot(shown + 2, predicted[shown, column], label="forecast from the tokens before")
            axes.set_ylabel(caption(name, 20))
        panels[0].set_title(f"Test sequence {caption(sequence, 60)}")
        panels[-1].set_xlabel("token")
        figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=2, frameon=False)
