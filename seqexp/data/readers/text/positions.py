"""Splits that the files lack, taken from the end of the training text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from seqexp.data.readers.text.passages import Passage, singly
from seqexp.data.record import Record
from seqexp.errors import SeqexpError

_WORD_END = re.compile(r"\s|\Z")


class ByPosition:
    """The training records, of which the stretch after each of `shares` goes to one of `missing`.

    Positions count characters, or a token file's ids. A sequence that spans one is divided there,
    or with `between_words` at the next white space.
    """

    def __init__(
        self,
        records: Iterable[Record],
        missing: Sequence[str],
        shares: Sequence[float],
        between_words: bool,
    ) -> None:
        self._records, self._between_words = records, between_words
        total = sum(_size(record) for record in records if record.split == "train")
        self._splits = ["train", *missing]
        self._stops = [*(int(share * total) for share in shares), total]
        if len({0, *self._stops}) <= len(self._stops):
            raise SeqexpError(
                f"The training text has a length of {total:,}, which leaves nothing for one of "
                f"{', '.join(self._splits)}. Add text, or change dataset.split_at."
            )
        self.description = {
            split: f"positions {start:,} to {stop:,} of the {total:,} in the training text"
            for split, start, stop in zip(missing, self._stops, self._stops[1:], strict=False)
        }

    def __iter__(self) -> Iterator[Record]:
        position, filled = 0, set()
        for record in self._records:
            if record.split != "train":
                yield record
                continue
            stop = position + _size(record)
            spans = any(position < boundary < stop for boundary in self._stops)
            for single in singly(record) if spans else [record]:
                for placed in self._placed(single, position):
                    filled.add(placed.split)
                    yield placed
                position += _size(single)
        if empty := [split for split in self._splits if split not in filled]:
            raise SeqexpError(
                f"No word begins in the {empty[0]} split's stretch of the text. Add text, change "
                "dataset.split_at, or set dataset.unit=byte."
            )

    def _placed(self, record: Record, position: int) -> Iterator[Record]:
        """A record that spans a boundary holds one sequence."""
        for split, stop in zip(self._splits, self._stops, strict=True):
            if (cut := stop - position) <= 0:
                continue
            passage = Passage.of(record)
            text = passage.texts[0]
            if self._between_words and isinstance(text, str) and cut < len(text):
                cut = next(_WORD_END.finditer(text, cut)).start()
            if cut >= len(text):
                yield replace(record, split=split)
                return
            yield replace(
                record, split=split, data=replace(passage, texts=[text[:cut]], ends=False)
            )
            record = replace(record, data=replace(passage, texts=[text[cut:]], continues=False))
            position += cut


def _size(record: Record) -> int:
    """An empty line has a size too, or else it could lie in no split."""
    return sum(len(text) or 1 for text in Passage.of(record).texts)
