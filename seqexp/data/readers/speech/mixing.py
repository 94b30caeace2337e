"""From a recording's samples to one channel on the scale from -1 to 1."""

from dataclasses import dataclass

import numpy as np

from seqexp.errors import SeqexpError

LOUDEST = 16.0
"""Decoders and mixtures overshoot 1 a little. Samples beyond this are on another scale."""
_ANTIPHASE = -0.5
"""A channel whose correlation with the loudest one is below this would cancel much of it."""


@dataclass(frozen=True)
class Decoding:
    """`full_scale` divides samples on the scale of integers. `uncounted` is as for `decode`."""

    full_scale: float | None = None
    inverts_antiphase: bool = True
    uncounted: bool = True

    def rescaled(self, samples: np.ndarray, name: object) -> np.ndarray:
        """`name` is that of the recording, for messages."""
        peak = np.abs(samples).max(initial=0)
        # A quiet stretch on the scale of integers shows by its whole numbers.
        are_counts = self.full_scale is not None and not (samples % 1).any()
        if peak <= LOUDEST and not are_counts:
            return samples
        if self.full_scale is None:
            raise SeqexpError(
                f"{name} has samples up to {peak:g}, and audio goes from -1 to 1. If they are on "
                "the scale of 16-bit integers, divide them by 32768, or train on such files with "
                "dataset.full_scale=32768. For 24 bits that is 8388608, and for 32 it is "
                "2147483648."
            )
        return samples / np.float32(self.full_scale)

    def mono(self, samples: np.ndarray, scatter: np.ndarray | None = None) -> np.ndarray:
        """The mean over the channels of (samples, channels). Any in antiphase are inverted first.

        Args:
            scatter: `scatter_of` the whole recording so far, if these samples are a piece of it.
        """
        if samples.shape[1] > 1 and self.inverts_antiphase:
            scatter = scatter_of(samples) if scatter is None else scatter
            norms = np.sqrt(scatter.diagonal())
            loudest = norms.argmax()
            opposed = scatter[loudest] < _ANTIPHASE * norms[loudest] * norms
            # The first channel keeps its sign, so that a stream's pieces fit together.
            samples = np.where(opposed != opposed[0], -samples, samples)
        return np.mean(samples, axis=1)


def scatter_of(samples: np.ndarray) -> np.ndarray:
    """(channels, channels) sums of the products of deviations from each channel's mean."""
    centred = samples - samples.sum(axis=0, dtype=np.float64) / max(1, len(samples))
    return centred.T @ centred
