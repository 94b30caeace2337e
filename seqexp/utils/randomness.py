"""All randomness derives from `(seed, epoch, purpose)`, so none of it needs saving."""

import hashlib

import numpy as np


def derive(*parts: int | str) -> int:
    """A 63-bit seed that is unrelated to the one for any other `parts`."""
    digest = hashlib.sha256("\0".join(map(str, parts)).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def generator(seed: int, epoch: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng(derive(seed, epoch, purpose))


def draws(keys: np.ndarray, counters: np.ndarray) -> np.ndarray:
    """Draw number `counters` of the SplitMix64 stream that starts at each key, as uint64.

    A draw needs no earlier draw, so a token gets the same one in any batch, window or process.
    The arguments broadcast.
    """
    z = keys + (counters.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
