"""The words that a CTC path spells, and where each starts and ends."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby
from typing import Any

from seqexp.data.targets import Transcript
from seqexp.tasks.heads.ctc_loss import BLANK

Word = tuple[str, int, int]
"""A text, its first output and the one after its last, counted from the end of the delay."""


class Speller:
    """Reads a path part by part. A word runs from its first label's start to its last one's end.

    A label that is only a space belongs to no word.
    """

    def __init__(self, target: Transcript) -> None:
        self._target = target
        self._outputs = 0
        self._last = BLANK
        self._pieces: list[Word] = []
        """The latest label, after any start of a word that it may continue."""

    def extend(self, path: Sequence[int]) -> list[Word]:
        """Take the next part, which is not empty, and give the words that it completes."""
        pieces = self._continued(path)
        self._outputs += len(path)
        self._last = path[-1]
        words = _words(pieces[:-1])
        is_open = bool(words) and not pieces[-2][0][-1:].isspace()
        self._pieces = [words.pop(), pieces[-1]] if is_open else pieces[-1:]
        return words

    def ending(self, path: Sequence[int]) -> list[Word]:
        """The remaining words, if this were the last part."""
        return _words(self._continued(path))

    def _continued(self, path: Sequence[int]) -> list[Word]:
        pieces, ids, spans = self._pieces.copy(), [], []
        end = self._outputs
        for symbol, run in groupby(path):
            start, end = end, end + len(list(run))
            if symbol == BLANK:
                continue
            if start == self._outputs and symbol == self._last:
                pieces[-1] = (*pieces[-1][:2], end)
            else:
                ids.append(symbol)
                spans.append((start, end))
        texts = self._target.pieces(ids)
        return pieces + [(text, *span) for text, span in zip(texts, spans, strict=True)]


def _words(pieces: list[Word]) -> list[Word]:
    texts = [text for text, _, _ in pieces]
    ends = list(accumulate(map(len, texts)))
    words = []
    for word in re.finditer(r"\S+", "".join(texts)):
        first, last = bisect_right(ends, word.start()), bisect_right(ends, word.end() - 1)
        words.append((word[0], pieces[first][1], pieces[last][2]))
    return words


def text_of(words: Iterable[Word]) -> str:
    return " ".join(text for text, _, _ in words)


def timed_words(
    words: Iterable[Word], target: Transcript, stride: float, length: int
) -> dict[str, Any]:
    """Times are in seconds where the target knows a token's duration, and otherwise in tokens.

    Args:
        stride: The tokens from one output to the next.
        length: The input's tokens, those of the delay included. No word ends after the input.
    """

    def time(output: int) -> float:
        token = max(0, min((output + target.delay) * stride, length) - target.delay)
        if target.token_seconds:
            return round(token * target.token_seconds, 3)
        return int(token) if token == int(token) else round(token, 3)

    timed = [{"word": text, "start": time(start), "end": time(end)} for text, start, end in words]
    return {"words": timed, "time_unit": "seconds" if target.token_seconds else "tokens"}
