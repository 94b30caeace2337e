"""Spans that tags such as B-PER and I-PER mark, counted as conlleval and seqeval count them."""

from collections.abc import Iterator, Sequence

from seqexp.data.span_tags import Notation


def spans(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each span's type, start and end, from BIOES. An I or E that continues no span begins one."""
    start = None
    kind = ""
    for position, tag in enumerate([*tags, "O"]):
        if start is not None and (tag[0] not in "IE" or tag[2:] != kind):
            yield kind, start, position
            start = None
        if start is None and tag[0] != "O":
            start, kind = position, tag[2:]
        if start is not None and tag[0] in "ES":
            yield kind, start, position + 1
            start = None


def span_counts(
    references: Sequence[Sequence[str | None]],
    predictions: Sequence[Sequence[str]],
    notation: Notation,
) -> dict[str, list[int]]:
    """Each sequence's right, true and predicted spans, over the tokens that have a reference."""
    true, predicted = [], []
    for reference, prediction in zip(references, predictions, strict=True):
        pairs = [pair for pair in zip(reference, prediction, strict=True) if pair[0] is not None]
        true.append(set(spans(notation([str(tag) for tag, _ in pairs]))))
        predicted.append(set(spans(notation([tag for _, tag in pairs]))))
    return {
        "spans_right": [len(one & other) for one, other in zip(true, predicted, strict=True)],
        "spans_true": list(map(len, true)),
        "spans_predicted": list(map(len, predicted)),
    }
