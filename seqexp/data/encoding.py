"""Records to examples, with the training split's length limits."""

from collections import Counter
from dataclasses import replace

from seqexp.data import limits
from seqexp.data.codec import Codec, Record
from seqexp.data.corpus import Example
from seqexp.data.reader import Reader
from seqexp.errors import SeqexpError


def encode(record: Record, codec: Codec, notes: Counter[str]) -> Example:
    """The record's example, with its id."""
    example = codec.encode(record, notes)
    if not len(example):
        raise SeqexpError(f"Sequence {record.id} is empty. Remove it from the data.")
    limits.check_count(f"Sequence {record.id}", len(example), limits.TOKENS, "tokens")
    return replace(example, texts={**example.texts, "id": record.id})


def encode_for_training(
    record: Record, codec: Codec, reader: Reader, notes: Counter[str]
) -> Example | None:
    """As `encode`, less what the reader's settings drop or cut, which is counted in `notes`."""
    own: Counter[str] = Counter()
    example = encode(record, codec, own)
    limit = reader.max_length or len(example)
    setting = reader.exclusion(record, codec)
    if setting is None and len(example) > limit and not reader.truncate:
        setting = "max_length"
    if setting is not None:
        notes[f"sequences dropped by {setting}"] += 1
        notes[f"tokens dropped by {setting}"] += len(example)
        return None
    notes.update(own)
    if len(example) > limit:
        notes["sequences truncated by max_length"] += 1
        notes["tokens dropped by max_length"] += len(example) - limit
        return replace(example, tokens={k: v[:limit] for k, v in example.tokens.items()})
    return example
