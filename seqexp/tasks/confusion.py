"""A picture of a confusion matrix."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.atomic import replacing

_MOST_NAMED = 40
_MOST_COUNTED = 20
_LONGEST_NAME = 24


def confusion(outputs: Mapping[str, Any]) -> tuple[list[str], np.ndarray]:
    """The labels on either side, by rank if they have one, and counts[true, predicted]."""
    kind = "rank" if "true_rank" in outputs else "class"
    both = np.concatenate([outputs[f"true_{kind}"], outputs[f"predicted_{kind}"]])
    _, first, places = np.unique(both, return_index=True, return_inverse=True)
    counts = np.zeros((len(first), len(first)), np.int64)
    np.add.at(counts, tuple(places.reshape(2, -1)), 1)
    names = [*outputs["reference"], *outputs["prediction"]]
    return [names[index] for index in first], counts


def draw_confusion(outputs: Mapping[str, Any], path: Path, noun: str = "documents") -> None:
    from matplotlib.figure import Figure

    names, counts = confusion(outputs)
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    side = min(11.0, 3.5 + 0.35 * len(names))
    figure = Figure((side + 1.2, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label=f"share of the true label's {noun}", shrink=0.8)
    title = f"{counts.trace():,} of {counts.sum():,} test {noun} are right"
    axes.set(xlabel="predicted label", ylabel="true label", title=title)

    ticks = range(0, len(names), -(-len(names) // _MOST_NAMED))
    shown = [_shortened(names[tick]) for tick in ticks]
    crowded = max(map(len, shown)) * len(shown) > 8 * side
    angle, end = (45, "right") if crowded else (0, "center")
    axes.set_xticks(ticks, shown, parse_math=False, rotation=angle, ha=end, rotation_mode="anchor")
    axes.set_yticks(ticks, shown, parse_math=False)
    if len(names) <= _MOST_COUNTED:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, f"{counts[row, column]:,}", c=colour, ha="center", va="center")
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=120)


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
