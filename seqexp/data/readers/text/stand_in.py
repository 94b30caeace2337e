"""State of the Union addresses, as `scripts/make_stand_ins.py` chose them. See CREDITS.md."""

import bz2
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from seqexp.data.record import Record
from seqexp.data.vocabulary import UNKNOWN

_ADDRESSES = Path(__file__).with_name("addresses.json.bz2")
_SENTENCE_END = re.compile(r"(?<=[a-z0-9]{2}[.?!])(?<!Mr\.)(?<!Mrs\.)(?<!Dr\.)\s+|\n+")
_WORD = re.compile(r"[0-9][0-9,.]*|'?[a-z]+")
_CASED_WORD = re.compile(r"\w+|[^\w\s]")


def address_lines() -> Iterator[Record]:
    """The spoken addresses of 1961 to 2000, a sentence a line, split by address.

    Like the Penn Treebank's, the text is in lower case and without punctuation, with N for a
    number and `<unk>` for a word that the training split has fewer than three times.
    """
    lines = []
    for name, text, split in _sentences():
        words = ["N" if word[0].isdigit() else word for word in _WORD.findall(text.lower())]
        if words:
            lines.append((name, words, split))
    counts = Counter(word for _, words, split in lines if split == "train" for word in words)
    for name, words, split in lines:
        yield Record(name, " ".join(w if counts[w] >= 3 else UNKNOWN for w in words), split)


def named_spans() -> Iterator[Record]:
    """Sentences of the same addresses in lower case, with BIO tags where words had capitals."""
    for name, sentence, split in islice(_sentences(), 0, None, 2):
        words = _CASED_WORD.findall(sentence)
        named = [bool(n) and word[0].isupper() and word != "I" for n, word in enumerate(words)]
        pairs = zip([False, *named], named, strict=False)
        tags = ["O" if not now else "I-NAME" if before else "B-NAME" for before, now in pairs]
        if words:
            yield Record(name, [word.lower() for word in words], split, tags=tags)


def _sentences() -> Iterator[tuple[str, str, str]]:
    """Each one's id, text and split."""
    addresses = json.loads(bz2.decompress(_ADDRESSES.read_bytes()))
    for number, (name, text) in enumerate(addresses.items()):
        split = {3: "valid", 7: "test"}.get(number % 10, "train")
        for line, sentence in enumerate(_SENTENCE_END.split(text), 1):
            yield f"{name}:{line}", sentence, split
