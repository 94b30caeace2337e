"""Strings of spoken digits, joined from real recordings. See CREDITS.md."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from seqexp.data.readers.speech.codec import Utterance
from seqexp.data.readers.speech.digit_files import DIGITS
from seqexp.data.record import Record
from seqexp.utils.randomness import derive

# As in TIDIGITS: two sevenths are single digits, and no string has six.
_DIGITS_IN_A_STRING = (1, 1, 2, 3, 4, 5, 7)


def recordings() -> tuple[list[np.ndarray], np.ndarray]:
    """Each recording's (frames, 13) MFCCs, and its digit."""
    with np.load(Path(__file__).with_name("digits.npz")) as file:
        frames = (file["levels"] * file["step"] + file["low"]).astype(np.float32)
        return np.split(frames, np.cumsum(file["lengths"])[:-1]), file["digits"]


def strings(digits: np.ndarray, train: int) -> Iterator[tuple[str, list[int]]]:
    """Each string's split and recordings. A recording belongs to one split only.

    Hashes stand in for a random generator, whose streams may change between NumPy versions.
    """
    counts = {"train": train, "valid": 500, "test": 1000}
    pools: dict[str, list[int]] = {split: [] for split in counts}
    for digit in np.unique(digits):
        indices = np.flatnonzero(digits == digit).tolist()
        indices.sort(key=lambda index: derive("digits", index))
        tenth = len(indices) // 10
        pools["test"] += indices[:tenth]
        pools["valid"] += indices[tenth : 2 * tenth]
        pools["train"] += indices[2 * tenth :]
    for split, count in counts.items():
        deck: list[int] = []
        for number in range(count):
            size = _DIGITS_IN_A_STRING[number % len(_DIGITS_IN_A_STRING)]
            if len(deck) < size:
                deck += [i for _, i in sorted((derive(number, i), i) for i in pools[split])]
            yield split, deck[:size]
            del deck[:size]


def digit_strings(train: int) -> Iterator[Record]:
    frames, digits = recordings()
    for number, (split, parts) in enumerate(strings(digits, train)):
        signal = np.concatenate([frames[part] for part in parts])
        text = " ".join(DIGITS[digits[part]] for part in parts)
        yield Record(f"{split}-{number:04d}", Utterance(signal, None, text, "word"), split)
