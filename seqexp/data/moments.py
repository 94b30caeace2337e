"""Means and standard deviations, gathered one sequence at a time."""

from collections.abc import Iterable

import numpy as np


def moments(arrays: Iterable[np.ndarray]) -> tuple[list[float], list[float]]:
    """The mean and deviation of each column over all rows of the (T, D) arrays.

    A constant column gets a deviation of 1, so that dividing by it is safe.
    """
    count, mean, squares = 0, np.zeros(1), np.zeros(1)
    for array in filter(len, arrays):
        # Merging centred sums stays exact where a large mean would swamp raw sums of squares.
        values = array.astype(np.float64)
        centre = values.mean(axis=0)
        shift, share = centre - mean, len(values) / (count + len(values))
        squares = squares + ((values - centre) ** 2).sum(axis=0) + shift**2 * count * share
        mean = mean + shift * share
        count += len(values)
    deviation = np.sqrt(squares / max(1, count))
    constant = deviation <= 1e-12 * np.abs(mean)
    return mean.tolist(), np.where(constant, 1.0, deviation).tolist()
