"""A picture of a confusion matrix."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.utils.pictures import caption, picture

_MOST_SHOWN = 40
_MOST_COUNTED = 20
_LONGEST_NAME = 24


def confusion(outputs: Mapping[str, Any]) -> tuple[list[str], np.ndarray]:
    """The labels on either side, by rank if they have one, and counts[true, predicted].

    Of many labels the commonest are kept, and the others share the last row and column.
    """
    kind = "rank" if "true_rank" in outputs else "class"
    both = np.concatenate([outputs[f"true_{kind}"], outputs[f"predicted_{kind}"]])
    _, first, ids = np.unique(both, return_index=True, return_inverse=True)
    every = [*outputs["reference"], *outputs["prediction"]]
    names = [every[index] for index in first]
    if len(names) > _MOST_SHOWN:
        kept = np.sort(np.argsort(-np.bincount(ids), kind="stable")[: _MOST_SHOWN - 1])
        ids = np.where(np.isin(ids, kept), kept.searchsorted(ids), len(kept))
        names = [*(names[index] for index in kept), f"({len(names) - len(kept):,} others)"]
    counts = np.zeros((len(names), len(names)), np.int64)
    np.add.at(counts, tuple(ids.reshape(2, -1)), 1)
    return names, counts


def draw_confusion(outputs: Mapping[str, Any], path: Path, noun: str) -> None:
    names, counts = confusion(outputs)
    shown = [caption(name, _LONGEST_NAME) for name in names]
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    right = np.equal(outputs["true_class"], outputs["predicted_class"]).sum()
    side = min(11.0, 3.5 + 0.35 * len(names) + 0.04 * max(map(len, shown)))
    with picture(path, (side + 1.2, side)) as figure:
        axes = figure.subplots()
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        figure.colorbar(image, label=f"share of the true label's {noun}", shrink=0.8)
        title = f"{right:,} of {counts.sum():,} test {noun} are right"
        axes.set(xlabel="predicted label", ylabel="true label", title=title)
        crowded = max(map(len, shown)) * len(shown) > 8 * side
        angle, end = (45, "right") if crowded else (0, "center")
        axes.set_xticks(range(len(shown)), shown, rotation=angle, ha=end, rotation_mode="anchor")
        axes.set_yticks(range(len(shown)), shown)
        if len(names) > _MOST_COUNTED:
            return
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, f"{counts[row, column]:,}", c=colour, ha="center", va="center")
