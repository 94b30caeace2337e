"""Metrics over all tokens at once, as one number for each sequence.

AUROC compares tokens across sequences, so it is no sum over them, yet a report resamples sequences.
Sequence i of n gets the metric plus n times the metric's derivative with respect to that sequence's
weight (the infinitesimal jackknife). The mean of these pseudo-values is exactly the metric, and the
mean of a resample is its metric to first order. For AUROC that is DeLong's variance, clustered.
"""

from collections.abc import Iterable

import numpy as np

Influence = tuple[float, np.ndarray]
"""A metric, and its derivative with respect to each item's weight."""


def auroc(positive: np.ndarray, scores: np.ndarray) -> Influence:
    """The chance that a positive item outscores a negative one. A tie counts half."""
    level, hits, misses = _levels(positive, scores)
    beaten = 1 - (misses.cumsum() - misses / 2) / misses.sum()
    beating = (hits.cumsum() - hits / 2) / hits.sum()
    area = hits @ beaten / hits.sum()
    slopes = (beaten - area) / hits.sum(), (beating - area) / misses.sum()
    return area, np.where(positive, slopes[0][level], slopes[1][level])


def auprc(positive: np.ndarray, scores: np.ndarray) -> Influence:
    """Average precision, which does not interpolate between thresholds."""
    level, hits, misses = _levels(positive, scores)
    called = (hits + misses).cumsum()
    precision = hits.cumsum() / called
    area = hits @ precision / hits.sum()
    # An item moves the precision at its own threshold and at every lower one.
    gain, loss = ((hits / called * p)[::-1].cumsum()[::-1] for p in (1 - precision, precision))
    return area, np.where(positive, (precision - area + gain)[level], -loss[level]) / hits.sum()


def macro_f1(true: np.ndarray, predicted: np.ndarray) -> Influence:
    """The mean F1 of the classes that occur among the (N,) true or predicted ones."""
    right, both = true == predicted, np.bincount(np.concatenate([true, predicted]))
    f1 = 2 * np.bincount(true[right], minlength=len(both)) / np.maximum(1, both)
    slopes = (2 * right - f1[true]) / both[true] - f1[predicted] / both[predicted]
    return f1[both > 0].mean(), slopes / np.count_nonzero(both)


def pseudovalues(influences: Iterable[Influence], sequence: np.ndarray, count: int) -> np.ndarray:
    """The (count,) pseudo-values of the mean of some metrics, or NaN if there are none.

    `sequence` holds the index of each item's sequence.
    """
    each = [value + count * np.bincount(sequence, slopes, count) for value, slopes in influences]
    return np.mean(each, axis=0) if each else np.full(count, np.nan)


def _levels(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each item's rank among the distinct scores, highest first, and each rank's two counts."""
    _, level = np.unique(-scores, return_inverse=True)
    return level, np.bincount(level, positive), np.bincount(level, ~positive)
