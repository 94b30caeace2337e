"""Raw records kept on disk between the reader's one pass and the codec's several."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from seqexp.data.codec import Record


@dataclass(frozen=True)
class Spool:
    """The records in a scratch file that this process wrote."""

    path: Path

    @classmethod
    def write(cls, path: Path, records: Iterable[Record]) -> "Spool":
        with path.open("wb") as file:
            for record in records:
                pickle.dump(record, file, pickle.HIGHEST_PROTOCOL)
        return cls(path)

    def __iter__(self) -> Iterator[Record]:
        with self.path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)
