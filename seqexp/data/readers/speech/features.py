"""Log-mel and MFCC features of audio, and their statistics for normalisation (CMVN)."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

WINDOW_SECONDS = 0.025
HOP_SECONDS = 0.010
WINDOW_REACH = 2
"""The hops to either side of a frame that its window touches."""
MFCC_REACH = 4
"""The frames to either side on which a second difference depends."""
_LOWEST_HZ = 20.0
_FLOOR = 1e-10
_LOUDEST = 1e12
_BLOCKS = {np.float64: 32, np.float32: 128}
"""Frames transformed at once. Their spectra stay in the CPU's cache, however long the audio."""


def log_mel(samples: np.ndarray, rate: int, bands: int, single: bool = False) -> np.ndarray:
    """(frames, bands) log energies of 25 ms Hann windows, one centred on every 10 ms.

    Args:
        single: Work in single precision, which is twice as fast, unless squares could overflow.
    """
    import scipy.fft

    single = single and max(samples.max(), -samples.min()) < _LOUDEST
    dtype = np.float32 if single else np.float64
    rfft = scipy.fft.rfft if single else np.fft.rfft
    size, hop = round(WINDOW_SECONDS * rate), round(HOP_SECONDS * rate)
    zeros = np.zeros(size - 1, samples.dtype)
    padded = np.concatenate([zeros[: size // 2], samples, zeros[size // 2 :]])
    frames = sliding_window_view(padded, size)[::hop]
    points = 2 << (size - 1).bit_length()
    hann = _hann(size, dtype)
    filters = _mel_filters(rate, points, bands, dtype)
    step = _BLOCKS[dtype]
    buffer = np.zeros((step, points), dtype)
    logs = np.empty((len(frames), bands), np.float32)
    for start in range(0, len(frames), step):
        block: np.ndarray = frames[start : start + step].astype(dtype)
        block -= block.mean(axis=1, keepdims=True)
        np.multiply(block, hann, out=buffer[: len(block), :size])
        parts: np.ndarray = rfft(buffer[: len(block)]).view(dtype)
        parts *= parts
        # A sparse product, unlike BLAS, sums in the same order whatever the number of threads.
        energies = filters @ (parts[:, ::2] + parts[:, 1::2]).T
        logs[start : start + step] = np.log(np.maximum(energies.T, _FLOOR))
    return logs


def mfcc(log_mels: np.ndarray, coefficients: int) -> np.ndarray:
    """(frames, 3 * coefficients): cepstra, with their first and second differences."""
    from scipy.fft import dct
    from scipy.ndimage import correlate1d

    orders = [dct(log_mels, norm="ortho")[:, :coefficients]]
    for _ in range(2):
        orders.append(correlate1d(orders[-1], np.arange(-2, 3) / 10, axis=0, mode="nearest"))
    return np.concatenate(orders, axis=1)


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


@cache
def _hann(size: int, dtype: type) -> np.ndarray:
    return np.hanning(size + 1)[:-1].astype(dtype)


@cache
def _mel_filters(rate: int, points: int, bands: int, dtype: type) -> Any:
    """A sparse (bands, points // 2 + 1) array of triangles, evenly spaced on the HTK mel scale."""
    from scipy.sparse import csr_array

    def mel(hz: np.ndarray | float) -> np.ndarray:
        return 1127 * np.log1p(hz / 700)

    centres, width = np.linspace(mel(_LOWEST_HZ), mel(rate / 2), bands + 2, retstep=True)
    distance = np.abs(mel(np.fft.rfftfreq(points, 1 / rate)) - centres[1:-1, None])
    return csr_array(np.maximum(0, 1 - distance / width).astype(dtype))
