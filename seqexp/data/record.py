"""One sequence as a reader found it."""

from dataclasses import dataclass
from typing import Any

SPLITS = ("train", "valid", "test")


def role_of(split: str) -> str:
    """The one of `SPLITS` to which a record's split belongs: `test/NAME` is part of test."""
    return split.partition("/")[0]


@dataclass
class Record:
    """A reader yields these, and a codec encodes them.

    Attributes:
        id: Names the sequence in outputs and messages.
        data: Whatever the codec expects. It must survive pickling.
        split: One of `SPLITS`. Data that is not divided is all "train". Where there are
            several test sets, each is "test/NAME".
        group: Its speaker, writer or the like. A held-out split takes whole groups.
        label: Its class, number, set of labels or transcript, as the reader's `label_kinds` say.
        tags: Likewise, a class, number or set of labels for each token.
        part_of: The recording or the like from which several records are cut. They stay together
            even where there are too few groups to hold out.
        place: Where it is in the files, such as "train.csv, row 7". Messages then name that.
        file: The path of the file that lists it, for `dataset.weights`, if its id does not tell.
    """

    id: str
    data: Any
    split: str = "train"
    group: str | None = None
    label: Any = None
    tags: Any = None
    part_of: str | None = None
    place: str | None = None
    file: str | None = None
