"""Text in portions of a workable size: many short sequences together, and a long one in parts.

A record's data is one whole sequence as a `str`, or a `Passage`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby
from operator import attrgetter, length_hint
from typing import Any

import numpy as np

from seqexp.data import limits
from seqexp.data.record import Record, role_of

SIZE = 1 << 20
"""About this many characters, or ids, are worked on at once."""
SINGLES = 1000
"""So many records of each split stay single, since a small corpus is held out by sequence."""

_RECORD_SIZE = 100
_GAPS = re.compile(r"(?<=\S) "), re.compile(r"(?<=\S)\n")


@dataclass
class Passage:
    """Consecutive sequences. A part of a sequence is always alone in its passage.

    Attributes:
        texts: Each is a `str`, or an array of ids from a token file.
        continues: Whether the text goes on from that of the passage before.
        ends: Whether the last text reaches the end of its document.
    """

    ids: list[str]
    texts: list[Any]
    continues: bool = False
    ends: bool = True

    @classmethod
    def of(cls, record: Record) -> "Passage":
        data = record.data
        return data if isinstance(data, cls) else cls([record.id], [data])


def gathered(records: Iterable[Record]) -> Iterator[Record]:
    """The lines of each group as one record, which is held out as they would have been."""
    seen: Counter[str] = Counter()
    for (split, group), members in groupby(records, attrgetter("split", "group")):
        if group is None or seen[split] < SINGLES:
            for record in members:
                seen[split] += 1
                yield record
        else:
            lines = list(members)
            passage = Passage([line.id for line in lines], [line.data for line in lines])
            yield Record(lines[0].id, passage, split, group)


def split_by_split(records: Iterable[Record]) -> Iterator[Record]:
    """The records in longer runs of one split. Each split keeps its order."""
    held, size = list[Record](), 0
    for record in records:
        passage = Passage.of(record)
        if not passage.ends or passage.continues or size > 4 * SIZE:
            yield from sorted(held, key=lambda record: role_of(record.split))
            held, size = [], 0
        if not passage.ends or passage.continues:
            yield record
        else:
            held.append(record)
            size += sum(map(length_hint, passage.texts)) + _RECORD_SIZE
    yield from sorted(held, key=lambda record: role_of(record.split))


def singly(record: Record) -> list[Record]:
    """The record's sequences, each as a record."""
    if not isinstance(passage := record.data, Passage) or len(passage.ids) == 1:
        return [record]
    pairs = zip(passage.ids, passage.texts, strict=True)
    return [Record(name, text, record.split, record.group) for name, text in pairs]


def whole(records: Iterable[Record]) -> Iterator[Record]:
    """A record for each sequence, with its parts put together."""
    parts: list[Record] = []

    def together() -> Record:
        if len(parts) == 1:
            return parts[0]
        texts = [part.data.texts[0] for part in parts]
        text = "".join(texts) if isinstance(texts[0], str) else np.concatenate(texts)
        return replace(parts[0], data=Passage([parts[0].id], [text], ends=parts[-1].data.ends))

    for record in chain.from_iterable(map(singly, records)):
        if parts and not Passage.of(record).continues:
            yield together()
            parts.clear()
        parts.append(record)
        if Passage.of(record).ends:
            yield together()
            parts.clear()
    if parts:
        yield together()


def portions(records: Iterable[Record]) -> Iterator[Passage]:
    """The same sequences in passages of about `SIZE`."""
    held, size = Passage([], []), 0
    for passage in map(Passage.of, records):
        length = sum(map(len, passage.texts))
        fits = passage.ends and not passage.continues and length <= SIZE
        if held.ids and (not fits or size > SIZE):
            yield held
            held, size = Passage([], []), 0
        if fits:
            held.ids += passage.ids
            held.texts += passage.texts
            size += length + len(passage.texts)
            continue
        for name, text in zip(passage.ids, passage.texts, strict=True):
            if isinstance(text, str):
                blocks = (text[start : start + SIZE] for start in range(0, len(text), SIZE))
                yield from in_parts(name, blocks, passage.continues, passage.ends)
            else:
                yield passage
    if held.ids:
        yield held


def in_parts(
    name: str, blocks: Iterable[str], continues: bool = False, ends: bool = True
) -> Iterator[Passage]:
    """A text that comes in blocks, divided only where a word ends."""
    held = ""
    for block in blocks:
        if held and (gap := _GAPS[0].search(block) or _GAPS[1].search(block)):
            yield Passage([name], [held + block[: gap.start()]], continues, ends=False)
            held, continues = block[gap.start() :], True
        else:
            held += block
            limits.check_count(name, len(held), limits.LINE, "characters without a space")
    yield Passage([name], [held], continues, ends)
