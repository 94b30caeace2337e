"""Text in batches of a workable size: many short sequences together, and a long one in parts."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from seqexp.data import limits
from seqexp.data.categorical import Categorical, object_array
from seqexp.data.record import Record
from seqexp.data.record_batch import LIST_RECORDS, Batched, RecordBatch, batches_of

SIZE = 1 << 20
"""About this many characters, or ids, are worked on at once."""

_GAPS = re.compile(r"(?<=\S) "), re.compile(r"(?<=\S)\n")


class Part(NamedTuple):
    """A sequence, or a part of a long one.

    Attributes:
        text: A `str`, or an array of ids from a token file.
        continues: Whether the text goes on from that of the part before.
        ends: Whether the text reaches the end of its document. Ids never do.
    """

    id: str
    text: Any
    split: str
    group: str | None = None
    continues: bool = False
    ends: bool = True


@dataclass(frozen=True, kw_only=True)
class TextBatch(RecordBatch):
    """Whole sequences, or one part of a sequence alone.

    Attributes:
        divisible: Whether a long text may be encoded in parts.
        last_id: A cell that the parts of one sequence share, for the last token so far.
    """

    texts: np.ndarray
    groups: np.ndarray
    divisible: bool = False
    last_id: list[int] = field(default_factory=lambda: [0])

    per_record = ("texts",)

    @classmethod
    def of(cls, parts: list[Part], divisible: bool) -> "TextBatch":
        ids, texts, splits, groups, continues, ends = zip(*parts, strict=True)
        return cls(
            ids=object_array(ids),
            texts=object_array(texts),
            splits=Categorical.of(splits),
            groups=object_array(groups),
            continues=continues[0],
            ends=ends[-1],
            divisible=divisible,
        )

    def __iter__(self) -> Iterator[Record]:
        return (Record(part.id, part.text, part.split, part.group) for part in self.parts())

    def parts(self) -> Iterator[Part]:
        flags = repeat(self.continues), repeat(self.ends)
        return map(Part, self.ids, self.texts, self.splits, self.groups, *flags)


def text_batches(batches: Iterable[RecordBatch]) -> Iterator[TextBatch]:
    """From batches of any records with text or ids, as a subclass or a prediction may give."""
    for batch in batches:
        if isinstance(batch, TextBatch):
            yield batch
        else:
            parts = (
                Part(r.id, r.data, r.split, r.group, ends=isinstance(r.data, str)) for r in batch
            )
            yield from _batches(parts, divisible=False)


def parts_of(records: Iterable[Record]) -> Iterator[Part]:
    for batch in text_batches(batches_of(records)):
        yield from batch.parts()


def batched(parts: Iterable[Part], divisible: bool) -> Batched:
    """The records of these parts. Unless they are `divisible`, each is a whole sequence."""
    return Batched(_batches(parts if divisible else _joined(parts), divisible))


def _batches(parts: Iterable[Part], divisible: bool) -> Iterator[TextBatch]:
    held: list[Part] = []
    size = 0
    for part in parts:
        is_alone = part.continues or not part.ends or len(part.text) > SIZE
        if held and (is_alone or size > SIZE or len(held) == LIST_RECORDS):
            yield TextBatch.of(held, divisible)
            held = []
            size = 0
        if is_alone:
            yield TextBatch.of([part], divisible)
        else:
            held.append(part)
            size += len(part.text)
    if held:
        yield TextBatch.of(held, divisible)


def _joined(parts: Iterable[Part]) -> Iterator[Part]:
    def join(held: list[Part]) -> Part:
        texts = [part.text for part in held]
        text = "".join(texts) if isinstance(texts[0], str) else np.concatenate(texts)
        return held[0]._replace(text=text, ends=held[-1].ends)

    held: list[Part] = []
    for part in parts:
        if held and not part.continues:
            yield join(held)
            held = []
        if held or not part.ends:
            held.append(part)
        else:
            yield part
    if held:
        yield join(held)


def portions(records: Iterable[Record]) -> Iterator[RecordBatch]:
    """The records' batches, with each long text in parts if it is divisible."""
    for batch in batches_of(records):
        first = next(batch.parts()) if isinstance(batch, TextBatch) and batch.divisible else None
        if first and isinstance(first.text, str) and len(first.text) > SIZE:
            blocks = (first.text[start : start + SIZE] for start in range(0, len(first.text), SIZE))
            yield from (TextBatch.of([part], divisible=True) for part in in_parts(first, blocks))
        else:
            yield batch


def linked(batches: Iterable[RecordBatch]) -> Iterator[RecordBatch]:
    """The batches, of which the parts of one sequence share their `last_id`."""
    last_id = [0]
    for batch in batches:
        if not batch.continues:
            last_id = [0]
        yield replace(batch, last_id=last_id) if isinstance(batch, TextBatch) else batch


def in_parts(sequence: Part, blocks: Iterable[str]) -> Iterator[Part]:
    """The sequence with a text that comes in blocks, divided only where a word ends."""
    held = ""
    for block in blocks:
        gap = _GAPS[0].search(block) or _GAPS[1].search(block)
        if held and gap:
            yield sequence._replace(text=held + block[: gap.start()], ends=False)
            sequence = sequence._replace(continues=True)
            held = block[gap.start() :]
        else:
            held += block
            limits.check_count(sequence.id, len(held), limits.LINE, "characters without a space")
    yield sequence._replace(text=held)
