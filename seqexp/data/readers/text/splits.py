"""The splits that the files lack: passages that are chosen by hash, or the end of the text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from seqexp.data.assignment import Assignment
from seqexp.data.readers.text.batches import Part, TextBatch, parts_of
from seqexp.data.record import Record
from seqexp.data.record_batch import Batched, RecordBatch, batches_of
from seqexp.data.splits import Division, SplitOptions, by_name, divide
from seqexp.errors import SeqexpError

SINGLES = 1000
"""So many sequences of each split count singly, since a small corpus is held out by sequence."""

_WORD_END = re.compile(r"\s|\Z")


def by_passage(records: Iterable[Record], options: SplitOptions) -> Division:
    return divide(records, options, _assign)


def _assign(records: Iterable[Record], options: SplitOptions) -> Assignment:
    """Split by hash. A passage follows its first line, so that few ids are held in memory.

    A copy follows its original, since it would otherwise join its whole passage to another.
    """
    originals = _originals(records, options)
    is_original = originals == np.arange(len(originals))
    masks = [np.zeros(0, bool)]
    leaders = []
    for batch, mask in _with_leaders(Batched(_selected(records, is_original))):
        masks.append(mask)
        for record in batch.select(mask):
            leaders.append(Record(record.id, None, record.split, record.group))
    if not is_original.all() and len({each.group for each in leaders}) < (options.folds or 0):
        # The originals fill too few passages, so the folds take them line by line.
        leaders = [replace(each, group=None) for each in leaders]
    splits, description, _ = by_name(leaders, replace(options, copies=None))
    if not is_original.all():
        description = {s: f"{how}, with each copy of a line" for s, how in description.items()}
    leader_of = np.concatenate(masks).cumsum() - 1
    return Assignment(splits[leader_of[is_original.cumsum()[originals] - 1]], description, [])


def _originals(records: Iterable[Record], options: SplitOptions) -> np.ndarray:
    """For each record, the index of the one whose split it takes. Most take their own."""
    begins = [np.zeros(0, bool)]
    movable = [np.zeros(0, bool)]
    for batch in batches_of(records):
        begins.append(np.full(len(batch), not batch.continues))
        movable.append(batch.splits.apply(options.may_move, bool))
    parts = np.flatnonzero(np.concatenate(movable))
    is_first = np.concatenate(begins)[parts]
    originals = np.arange(sum(map(len, begins)))
    if options.copies is not None and len(options.copies) == is_first.sum():
        sequence = is_first.cumsum() - 1
        original = options.copies.originals(of_short=False)[sequence]
        originals[parts] = np.where(original == sequence, parts, parts[is_first][original])
    return originals


def _selected(records: Iterable[Record], mask: np.ndarray) -> Iterator[RecordBatch]:
    stop = 0
    for batch in batches_of(records):
        start, stop = stop, stop + len(batch)
        yield batch.select(mask[start:stop])


def _with_leaders(records: Iterable[Record]) -> Iterator[tuple[RecordBatch, np.ndarray]]:
    """Each batch, with a mask of the sequences that count singly or that begin a passage."""
    singles: Counter[str] = Counter()
    passage = None
    is_single = True
    for batch in batches_of(records):
        if not isinstance(batch, TextBatch):
            yield batch, np.ones(len(batch), bool)
            continue
        mask = []
        for key in zip(batch.splits, batch.groups.tolist(), strict=True):
            split, group = key
            begins = key != passage
            if begins:
                passage = key
                is_single = group is None or singles[split] < SINGLES
            if is_single:
                singles[split] += 1
            mask.append(begins or is_single)
        yield batch, np.array(mask, bool)


def cut_line(line: Part, missing: Sequence[str], share: float) -> list[Part]:
    """Each missing split takes a share from the line's end, beginning at a word if it can."""
    text = line.text
    size = max(1, min(round(share * len(text)), len(text) // (len(missing) + 1)))
    parts = []
    for split in missing:
        start = len(text) - size
        space = text.rfind(" ", max(0, start - 100), start)
        if space >= 0:
            start = space + 1
        parts.append(line._replace(text=text[start:], split=split))
        text = text[:start]
    return [*parts, line._replace(text=text)]


class ByPosition:
    """The training text, of which the stretch after each of `shares` goes to one of `missing`.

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
        self._records = records
        self._between_words = between_words
        total = sum(_size(part) for part in parts_of(records) if part.split == "train")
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

    def __iter__(self) -> Iterator[Part]:
        position = 0
        empty = list(self._splits)
        for part in parts_of(self._records):
            if part.split != "train":
                yield part
                continue
            for placed in self._placed(part, position):
                if placed.split in empty:
                    empty.remove(placed.split)
                    placed = placed._replace(continues=False)
                yield placed
            position += _size(part)
        if empty:
            raise SeqexpError(
                f"No word begins in the {empty[0]} split's stretch of the text. Add text, change "
                "dataset.split_at, or set dataset.unit=byte."
            )

    def _placed(self, part: Part, position: int) -> Iterator[Part]:
        for split, stop in zip(self._splits, self._stops, strict=True):
            text = part.text
            cut = stop - position
            if cut <= 0:
                continue
            if self._between_words and isinstance(text, str) and cut < len(text):
                cut = next(_WORD_END.finditer(text, cut)).start()
            if cut >= len(text):
                yield part if split == "train" else part._replace(split=split)
                return
            yield part._replace(text=text[:cut], split=split, ends=False)
            part = part._replace(text=text[cut:], continues=False)
            position += cut


def _size(part: Part) -> int:
    """An empty line has a size too, or else it could lie in no split."""
    return max(1, len(part.text))
