"""Passages of State of the Union addresses, to be dated. See CREDITS.md."""

import bz2
import json
from collections.abc import Iterator
from pathlib import Path

from seqexp.data.readers.documents.codec import Document
from seqexp.data.record import Record

_PASSAGES = Path(__file__).with_name("passages.json.bz2")
"""Made by `scripts/make_stand_ins.py`."""


def dated_passages() -> Iterator[Record]:
    """Runs of whole paragraphs, labelled with their half-century's first year, split by address."""
    addresses = json.loads(bz2.decompress(_PASSAGES.read_bytes()))
    for number, (source, address) in enumerate(addresses.items()):
        split = {3: "valid", 7: "test"}.get(number % 10, "train")
        label = str(address["year"] // 50 * 50)
        for name, text in address["passages"].items():
            yield Record(name, Document(text, label, name), split, source, label)
