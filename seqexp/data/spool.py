"""Records kept on disk, between the reader's one pass over the files and the codec's several."""

import pickle
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from seqexp.data.record import Record
from seqexp.data.record_batch import LIST_RECORDS, Batched, RecordBatch, RecordList

_LIST_BYTES = 1 << 22


@dataclass(frozen=True)
class Spool:
    """It can be iterated any number of times. Single records come back in batches too."""

    path: Path

    @classmethod
    def write(cls, path: Path, records: Iterable[Record]) -> Self:
        # A record is saved before the next is read, since a reader may fill one array again.
        with path.open("wb") as file:
            for item in _items(records):
                pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)
        return cls(path)

    @classmethod
    def write_splits(cls, folder: Path, records: Iterable[Record]) -> dict[str, Self]:
        """A spool for each split and test set, in order of first appearance."""
        files: dict[str, IO[bytes]] = {}
        with ExitStack() as stack:
            for item in _items(records):
                parts = item.by_split() if isinstance(item, RecordBatch) else [(item.split, item)]
                for split, part in parts:
                    if split not in files:
                        path = folder / f"split-{len(files)}"
                        files[split] = stack.enter_context(path.open("wb"))
                    pickle.dump(part, files[split], pickle.HIGHEST_PROTOCOL)
        return {split: cls(Path(file.name)) for split, file in files.items()}

    def __iter__(self) -> Batched:
        return Batched(self._batches())

    def _batches(self) -> Iterator[RecordBatch]:
        with self.path.open("rb") as file:
            while file.peek(1):
                limit = file.tell() + _LIST_BYTES
                item = pickle.load(file)
                if isinstance(item, RecordBatch):
                    yield item
                    continue
                records = [item]
                while len(records) < LIST_RECORDS and file.tell() < limit and file.peek(1):
                    records.append(pickle.load(file))
                yield RecordList.of(records)


def _items(records: Iterable[Record]) -> Iterator[Record] | Iterator[RecordBatch]:
    records = iter(records)
    return records.batches() if isinstance(records, Batched) else records
