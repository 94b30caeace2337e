"""Pictures of predicted sets of labels."""

from pathlib import Path

import numpy as np

from seqexp.utils.pictures import caption, picture

_MOST_DRAWN = 30


def draw_labels(
    names: np.ndarray, true: np.ndarray, chosen: np.ndarray, path: Path, noun: str
) -> None:
    """Precision and recall of the commonest labels, from two (items, labels) masks."""
    right, counts = (true & chosen).sum(axis=0), true.sum(axis=0)
    shown = np.argsort(-counts, kind="stable")[:_MOST_DRAWN]
    ticks = np.arange(len(shown))
    with picture(path, (7, 1.6 + 0.3 * len(shown))) as figure:
        axes = figure.subplots()
        for shift, name, totals in [(-0.2, "precision", chosen.sum(0)), (0.2, "recall", counts)]:
            axes.barh(ticks + shift, (right / np.maximum(1, totals))[shown], 0.4, label=name)
        axes.set_yticks(ticks, [f"{caption(names[k], 30)} ({counts[k]:,})" for k in shown])
        axes.set(xlim=(0, 1), ylim=(len(shown) - 0.5, -0.5))
        axes.set_title(f"The commonest labels of {len(true):,} test {noun}")
        figure.legend(loc="outside lower center", ncols=2, frameon=False)


def draw_roll(
    names: np.ndarray, true: np.ndarray, probs: np.ndarray, name: str, path: Path
) -> None:
    """Row t of both (T, K) arrays is about token t + 2, counting from 1."""
    shown = np.sort(np.argsort(-(true + probs).sum(axis=0), kind="stable")[: 2 * _MOST_DRAWN])
    with picture(path, (10, 2 + 0.06 * len(shown))) as figure:
        axes = figure.subplots()
        extent = (1.5, len(true) + 1.5, -0.5, len(shown) - 0.5)
        image = axes.imshow(
            probs[:, shown].T, "Blues", aspect="auto", vmin=0, vmax=1, origin="lower", extent=extent
        )
        tokens, labels = np.nonzero(true[:, shown])
        axes.plot(tokens + 2, labels, ".", color="C1", markersize=2.5, label="true")
        ticks = np.arange(0, len(shown), -(-len(shown) // 15))
        axes.set_yticks(ticks, [caption(names[k], 20) for k in shown[ticks]])
        axes.set(xlabel="token", ylabel="label", title=f"Test sequence {caption(name, 60)}")
        figure.colorbar(image, label="probability, from the tokens before")
        figure.legend(loc="outside lower center", frameon=False, markerscale=3)
