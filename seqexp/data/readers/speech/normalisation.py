"""Mean and variance normalisation (CMVN) of an utterance, or of all that a speaker says."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Statistics:
    """Of `count` frames: each feature's mean, and all the squared deviations from those, summed."""

    count: int
    mean: np.ndarray
    squares: float

    @classmethod
    def of(cls, frames: np.ndarray) -> "Statistics":
        mean = frames.mean(axis=0, dtype=np.float64)
        return cls(len(frames), mean, float(np.square(frames - mean).sum()))

    def __add__(self, other: "Statistics") -> "Statistics":
        count = self.count + other.count
        shift = other.mean - self.mean
        between = float(np.square(shift).sum()) * self.count * other.count / count
        mean = self.mean + shift * other.count / count
        return Statistics(count, mean, self.squares + other.squares + between)

    @property
    def deviation(self) -> float:
        """One for all features, so that a quiet band is not amplified. It is 1 for silence."""
        deviation = (self.squares / (self.count * len(self.mean))) ** 0.5
        return deviation if deviation > 1e-12 * np.abs(self.mean).max() else 1.0
