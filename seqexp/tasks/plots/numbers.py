"""Pictures of predicted numbers."""

from pathlib import Path

import numpy as np

from seqexp.utils.pictures import caption, picture


def draw_scatter(true: np.ndarray, predicted: np.ndarray, name: str, path: Path, noun: str) -> None:
    with picture(path, (5, 5)) as figure:
        axes = figure.subplots()
        name = caption(name, 40)
        axes.scatter(true, predicted, s=14 if len(true) < 2000 else 4, alpha=0.4, linewidths=0)
        axes.axline((float(np.nanmean(true)),) * 2, slope=1, color="grey", linewidth=1)
        title = f"{np.isfinite(true).sum():,} test {noun}"
        axes.set(xlabel=f"true {name}", ylabel=f"predicted {name}", title=title)
