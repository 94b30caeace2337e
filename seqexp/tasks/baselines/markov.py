"""The trivial model of what comes next: it depends on the last label alone."""

import numpy as np


class Markov:
    """Each row of transition counts gets one more, shared out by the labels' frequencies.

    Labels are ids below `size`. The counts are sparse, since there may be very many labels.
    """

    def __init__(self, before: np.ndarray, after: np.ndarray, size: int) -> None:
        from scipy.sparse import csr_array

        self._counts = csr_array((np.ones(len(after)), (before, after)), shape=(size, size))
        self._totals = self._counts.sum(axis=1)
        self._shares = (np.bincount(after, minlength=size) + 1) / (len(after) + size)

    def prob(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return (self._counts[before, after] + self._shares[after]) / (self._totals[before] + 1)

    def likeliest(self, before: np.ndarray) -> np.ndarray:
        best = self._counts.argmax(axis=1).ravel()
        return np.where(self._totals > 0, best, self._shares.argmax())[before]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """After each label, the expectation of the next one's entry in (size,) `values`."""
        return (self._counts @ values + self._shares @ values) / (self._totals + 1)

    def table(self) -> np.ndarray:
        """All probabilities, as [before, after]."""
        return (self._counts.toarray() + self._shares) / (self._totals[:, None] + 1)
