"""The orders in which an epoch may take its sequences."""

from typing import Literal

import numpy as np

Order = Literal["random", "ascending", "descending", "sortagrad", "alternating", "fixed"]


def arranged(lengths: np.ndarray, shuffled: np.ndarray, order: Order, bins: int) -> np.ndarray:
    """The indices of `lengths` in that order. The permutation `shuffled` settles what is left open.

    `alternating` cuts `shuffled` into two `bins` or more, and sorts them up and down in turn.
    """
    if order == "random":
        return shuffled
    if order == "fixed":
        return np.argsort(lengths, kind="stable")
    keys = -lengths[shuffled] if order == "descending" else lengths[shuffled]
    if order == "alternating":
        bins = max(2, bins)
        number = np.repeat(np.arange(bins), np.diff(np.arange(bins + 1) * len(keys) // bins))
        return shuffled[np.lexsort([np.where(number % 2, -keys, keys), number])]
    return shuffled[np.argsort(keys, kind="stable")]
