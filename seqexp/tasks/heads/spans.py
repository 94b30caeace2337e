"""Spans that tags such as B-PER and I-PER mark, counted as conlleval and seqeval count them."""

import re
from collections.abc import Iterator, Sequence

_TAG = re.compile(r"O|[BIESLUM](-.+)?")
_AS_BIOES = str.maketrans("LUM", "ESI")


def stray_tags(tags: Sequence[str]) -> list[str]:
    """The tags that mark no span, where most of the tags do."""
    stray = [tag for tag in tags if not _TAG.fullmatch(tag)]
    typed = any("-" in tag for tag in tags if tag not in stray)
    return stray if typed and 2 * len(stray) < len(tags) else []


def marks_spans(tags: Sequence[str]) -> bool:
    """Whether the tags follow IOB1, BIO, IOE, BIOES, BILOU or BMES."""
    untyped = any({*scheme} <= {*tags} for scheme in ("BI", "IO", "BME"))
    return all(map(_TAG.fullmatch, tags)) and (untyped or any("-" in tag for tag in tags))


def spans(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each span's type, start and end. An I or an E that continues no span begins one."""
    start = None
    kind = ""
    for position, tag in enumerate([*tags, "O"]):
        tag = tag[0].translate(_AS_BIOES) + tag[1:]
        if start is not None and (tag[0] not in "IE" or tag[2:] != kind):
            yield kind, start, position
            start = None
        if start is None and tag[0] != "O":
            start, kind = position, tag[2:]
        if start is not None and tag[0] in "ES":
            yield kind, start, position + 1
            start = None


def span_counts(
    references: Sequence[Sequence[str | None]], predictions: Sequence[Sequence[str]]
) -> dict[str, list[int]]:
    """Each sequence's right, true and predicted spans, over the tokens that have a reference."""
    true, predicted = [], []
    for reference, prediction in zip(references, predictions, strict=True):
        pairs = [pair for pair in zip(reference, prediction, strict=True) if pair[0] is not None]
        true.append(set(spans([str(tag) for tag, _ in pairs])))
        predicted.append(set(spans([tag for _, tag in pairs])))
    return {
        "spans_right": [len(one & other) for one, other in zip(true, predicted, strict=True)],
        "spans_true": list(map(len, true)),
        "spans_predicted": list(map(len, predicted)),
    }
