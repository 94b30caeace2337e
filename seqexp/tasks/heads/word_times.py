"""Where each word of a CTC path starts and ends."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from seqexp.data.targets import Transcript
from seqexp.tasks.heads.ctc_loss import BLANK


def word_times(
    path: Sequence[int], target: Transcript, factor: float, tokens: int
) -> list[dict[str, Any]]:
    """Each word, from the start of its first label to the end of its last.

    Times are in seconds where the target knows a token's duration, and otherwise in tokens.

    Args:
        path: The symbol at each output after the delay.
        factor: The tokens from one output to the next.
        tokens: The input's length without the delay. No word ends later.
    """
    ids, starts, ends, end = [], [], [], 0
    for symbol, run in groupby(path):
        start, end = end, end + len(list(run))
        if symbol != BLANK:
            ids.append(symbol)
            starts.append(start)
            ends.append(end)

    def time(output: int) -> float:
        token = min(output * factor, tokens)
        if target.token_seconds:
            return round(token * target.token_seconds, 3)
        return int(token) if token == int(token) else round(token, 3)

    words = zip(target.decode(ids).split(), _label_spans(ids, target.decode), strict=True)
    return [
        {"word": word, "start": time(starts[first]), "end": time(ends[last])}
        for word, (first, last) in words
    ]


def _label_spans(ids: list[int], decode: Callable[[list[int]], str]) -> list[list[int]]:
    """Each word's first and last label. A label belongs to the words that adding it to those
    before begins or changes, whatever the unit, and a space belongs to none."""
    spans: list[list[int]] = []
    before: list[str] = []
    begin = settled = 0
    for i in range(len(ids)):
        words = decode(ids[begin : i + 1]).split()
        del spans[settled + len(words) :]
        for n, word in enumerate(words):
            if n >= len(before):
                spans.append([i, i])
            elif word != before[n]:
                spans[settled + n][1] = i
        before = words
        # Decoding only from the last two words on keeps a long transcript's cost linear.
        if len(words) > 2 and decode(ids[spans[-2][0] : i + 1]).split() == words[-2:]:
            begin, settled, before = spans[-2][0], len(spans) - 2, words[-2:]
    return spans
