"""Splits texts as `str.split` does and numbers their words, in compiled loops.

A large vocabulary in a dict is scattered over more memory than a processor's cache holds, and each
word then waits for memory several times. This table keeps its words end to end. Arrow's
hash kernels keep no table between calls, so for a stream of text they take twice as long.
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numba import njit

_AHEAD = 256
_WIDE_SPACE = re.compile(r"[^\S\x00-\x7f]")


class WordTable:
    """A hash table with open addressing. Ids follow the order in which words were added."""

    def __init__(self) -> None:
        self.size = 0
        self._slots = np.full(1, -1, np.int32)
        self._spellings = np.empty(0, np.uint8)
        """Each word's UTF-8, and a space."""
        self._starts = np.zeros(1, np.int64)

    def add(self, texts: Iterable[str]) -> np.ndarray:
        """The ids of the texts' words. New words get new ids."""
        data, _ = _as_bytes(texts)
        words = _split(data)
        self._reserve(self.size + len(words), self._starts[self.size] + len(data))
        ids, self.size = _number(data, words, *self._arrays(), self.size, True)
        return ids

    def find(self, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of the texts' words, with -1 for new ones, and each text's number of words."""
        data, stops = _as_bytes(texts)
        words = _split(data)
        ids, _ = _number(data, words, *self._arrays(), self.size, False)
        return ids, np.diff(words[:, 0].searchsorted(stops), prepend=0)

    def words(self) -> list[str]:
        return self._all().tobytes().decode(errors="surrogatepass").split()

    def _all(self) -> np.ndarray:
        return self._spellings[: self._starts[self.size]]

    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._slots, self._spellings, self._starts

    def _reserve(self, words: int, size: int) -> None:
        """At least half of the slots stay free."""
        if size > len(self._spellings):
            self._spellings = np.append(self._all(), np.empty(2 * size, np.uint8))
        if words >= len(self._starts):
            known = self._all().copy()
            room = 1 << words.bit_length()
            self._slots = np.full(2 * room, -1, np.int32)
            self._starts = np.zeros(room, np.int64)
            _number(known, _split(known), *self._arrays(), 0, True)


def _as_bytes(texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    """The texts in UTF-8, each followed by a space, and where each stops."""
    encoded = [
        (text if text.isascii() else _WIDE_SPACE.sub(" ", text)).encode("utf-8", "surrogatepass")
        for text in texts
    ]
    data = np.frombuffer(bytearray(b" ").join([*encoded, b""]), np.uint8)
    return data, (np.fromiter(map(len, encoded), np.int64) + 1).cumsum()


@njit
def _split(data: Any) -> np.ndarray:
    """Each word's start, length and hash."""
    words = np.empty((len(data) // 2, 3), np.int64)
    count = first = digest = 0
    for position in range(len(data)):
        byte = data[position]
        if byte > 32 or not (9 <= byte <= 13 or byte >= 28):
            digest = (digest + byte + 1) * 0x1E3779B97F4A7C15
            continue
        if position > first:
            words[count, 0] = first
            words[count, 1] = position - first
            words[count, 2] = digest >> 32
            count += 1
        first = position + 1
        digest = 0
    return words[:count]


@njit
def _number(
    data: Any, words: Any, slots: Any, spellings: Any, starts: Any, size: int, add: bool
) -> tuple[np.ndarray, int]:
    """The words' ids, and the table's new size."""
    ids = np.empty(len(words), np.int32)
    mask = len(slots) - 1
    for index in range(len(words)):
        if index % _AHEAD == 0:
            # These reads do not wait for each other, and they cache what is needed next.
            stop = min(index + _AHEAD, len(words))
            for later in range(index, stop):
                ids[later] = max(0, slots[words[later, 2] & mask])
            for later in range(index, stop):
                ids[later] = spellings[starts[ids[later]]]
        first, length, slot = words[index, 0], words[index, 1], words[index, 2] & mask
        while slots[slot] >= 0:
            start = starts[slots[slot]]
            same = 0
            while same < length and spellings[start + same] == data[first + same]:
                same += 1
            if same == length and spellings[start + same] == 32:
                break
            slot = (slot + 1) & mask
        if add and slots[slot] < 0:
            for offset in range(length):
                spellings[starts[size] + offset] = data[first + offset]
            spellings[starts[size] + length] = 32
            starts[size + 1] = starts[size] + length + 1
            slots[slot] = size
            size += 1
        ids[index] = slots[slot]
    return ids, size
