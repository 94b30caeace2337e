"""Limits on the size of input. docs/limits.md gives the same figures."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from seqexp.errors import SeqexpError

LINE = 250_000_000
"""Characters in a line of text, or in a table's cell."""
TOKENS = 250_000_000
"""Tokens in one sequence."""
IDS = 10_000_000
"""Ids in the vocabulary of token files without a tokenizer."""
FEATURES = 1_000_000
"""Features of one token."""
MAGNITUDE = 1e30
"""The largest absolute value. It leaves room for differences in float32 and squares in float64."""
SAMPLE_RATES = range(1_000, 768_001)
UNPACKED_BYTES = 1 << 30
EXPANSION = 500
"""Data of more than `UNPACKED_BYTES` may be at most this many times the size of its file."""
UNPACKED = f"{UNPACKED_BYTES >> 30} GiB or {EXPANSION} times the file's size"
"""Those two, for messages."""
_MAGNITUDE_32 = np.nextafter(np.float32(MAGNITUDE), np.float32(0))
"""The nearest float32 is just above the limit."""

BOUNDED = f"finite and within the limit of ±{MAGNITUDE:.0e}"
"""What `bounded` asks of a number, for messages."""


def bounded(numbers: np.ndarray) -> np.ndarray:
    """Where the numbers are neither NaN nor beyond `MAGNITUDE`."""
    if numbers.dtype == np.float32:
        # Audio comes this way, and widening it would cost as much as decoding it.
        return np.abs(numbers) <= _MAGNITUDE_32
    return np.isfinite(numbers) & (np.abs(numbers) <= np.float64(MAGNITUDE))


def check_count(place: object, count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise SeqexpError(f"{place} has {count:,} {noun}, and the limit is {limit:,}.")


def check_claim(path: Path, what: str, shape: Iterable[int], item_bytes: int) -> None:
    """Refuse an array whose header claims too large a size, before any memory is allocated."""
    # An empty axis must not hide a huge one, for which a reader may make an index.
    size = math.prod(max(1, int(extent)) for extent in (*shape, item_bytes))
    if size <= UNPACKED_BYTES:
        return
    stored = path.stat().st_size
    if size > EXPANSION * stored:
        raise SeqexpError(
            f"{path} claims {size:,} bytes for {what}, and has {stored:,}. The limit is "
            f"{UNPACKED}. If the file is sound, save it without compression."
        )


def check_sample_rate(place: object, rate: int) -> None:
    if rate not in SAMPLE_RATES:
        raise SeqexpError(
            f"{place} has a sample rate of {rate:,} Hz, and the limits are {SAMPLE_RATES[0]:,} and "
            f"{SAMPLE_RATES[-1]:,}. Fix its header, or resample it."
        )
