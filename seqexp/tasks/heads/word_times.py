"""Where each word of a CTC path starts and ends."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from seqexp.data.targets import Transcript
from seqexp.tasks.heads.ctc_loss import BLANK

Span = tuple[int, int]
"""A first output and the one after the last, counted from the end of the delay."""


def word_spans(path: Sequence[int], target: Transcript) -> list[Span]:
    """Each word runs from the start of its first label to the end of its last.

    A label that is only a space belongs to no word.
    """
    ids, runs = [], []
    end = 0
    for symbol, run in groupby(path):
        start, end = end, end + len(list(run))
        if symbol != BLANK:
            ids.append(symbol)
            runs.append((start, end))
    pieces = target.pieces(ids)
    by_character = [run for run, piece in zip(runs, pieces, strict=True) for _ in piece]
    words = re.finditer(r"\S+", "".join(pieces))
    return [(by_character[word.start()][0], by_character[word.end() - 1][1]) for word in words]


def timed_words(
    words: Sequence[str], spans: Sequence[Span], target: Transcript, stride: float, length: int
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

    timed = [
        {"word": word, "start": time(start), "end": time(end)}
        for word, (start, end) in zip(words, spans, strict=True)
    ]
    return {"words": timed, "time_unit": "seconds" if target.token_seconds else "tokens"}
