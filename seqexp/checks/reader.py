"""A reader and its codec."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, zip_longest

from seqexp.checks.finding import Finding
from seqexp.data.cache import Data
from seqexp.data.codec import encode
from seqexp.data.reader import Reader

_RECORDS = 50


def check_reader(reader: Reader, data: Data) -> Iterator[Finding]:
    """Gaps here are shares of the sequences."""

    def encoded() -> list[dict[str, bytes]]:
        examples = (encode(r, data.codec, Counter()) for r in islice(reader.records(), _RECORDS))
        return [{name: a.tobytes() for name, a in e.columns().items()} for e in examples]

    differing = [one != other for one, other in zip_longest(encoded(), encoded())]
    share = sum(differing) / len(differing) if differing else 1.0
    yield Finding("reproducibility", "reading twice gives the same arrays", share, 0)

    ids = data.splits["train"].all_texts("id")
    yield Finding("coverage", "no training sequence is read twice", 1 - len(set(ids)) / len(ids), 0)
