"""Means and standard deviations, gathered one sequence at a time."""

from collections.abc import Iterable

import numpy as np


def moments(arrays: Iterable[np.ndarray]) -> tuple[list[float], list[float]]:
    """The mean and standard deviation of each column of the (T, D) arrays, ignoring NaN.

    A constant column gets a standard deviation of 1, so that dividing by it is safe.
    """
    count, mean, squares = np.zeros((3, 1))
    for array in filter(len, arrays):
        # Merging centred sums stays exact where a large mean would swamp raw sums of squares.
        values = array.astype(np.float64)
        missing = np.isnan(values)
        added = len(values) - missing.sum(axis=0)
        total = np.nansum if missing.any() else np.sum
        centre = total(values, axis=0) / np.maximum(1, added)
        shift = centre - mean
        share = added / np.maximum(1, count + added)
        squares = squares + total((values - centre) ** 2, axis=0) + shift**2 * count * share
        mean = mean + shift * share
        count = count + added
    deviation = np.sqrt(squares / np.maximum(1, count))
    constant = deviation <= 1e-12 * np.abs(mean)
    return mean.tolist(), np.where(constant, 1.0, deviation).tolist()
