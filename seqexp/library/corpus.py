"""A corpus from lists of arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from seqexp.data.corpus import Corpus, Ragged
from seqexp.errors import SeqexpError


def corpus(
    tokens: Mapping[str, Sequence[ArrayLike]],
    sequences: Mapping[str, Sequence[ArrayLike]] | None = None,
) -> Corpus:
    """A corpus for a `Loader`. Each field is a list with an entry for each sequence.

    Args:
        tokens: Fields of shape (T, ...), which are cut into windows. Shift targets before this.
        sequences: Fields that every window gets whole. Numbers, such as labels, are batched as
            (B,). Arrays are padded to (B, L, ...), with their lengths as `NAME_lengths`.

    Floats become float32.
    """
    if not tokens:
        raise SeqexpError("A corpus needs at least one field in `tokens`.")
    per_token = {name: _flat(name, items) for name, items in tokens.items()}
    (first, reference), *_ = per_token.items()
    per_sequence = {
        name: _flat(name, items)
        if len(items) and np.ndim(items[0])
        else _flat(name, [items]).values  # type: ignore[list-item]
        for name, items in (sequences or {}).items()
    }
    for name, field in [*per_token.items(), *per_sequence.items()]:
        if len(field) != len(reference):
            raise SeqexpError(f"{name} has {len(field)} sequences, and {first} {len(reference)}.")
    for name, field in per_token.items():
        if len(wrong := np.flatnonzero(field.lengths != reference.lengths)):
            raise SeqexpError(f"{name} and {first} differ in length in sequence {wrong[0]}.")
        if name in per_sequence:
            raise SeqexpError(f"{name} is in both `tokens` and `sequences`. Rename one.")
    if not reference.lengths.all():
        raise SeqexpError(f"Sequence {reference.lengths.argmin()} is empty. Leave it out.")
    return Corpus(reference.offsets, {k: v.values for k, v in per_token.items()}, per_sequence)


def _flat(name: str, items: Sequence[ArrayLike]) -> Ragged:
    try:
        arrays = [np.asarray(item) for item in items]
        values = np.concatenate([array for array in arrays if len(array)] or arrays)
    except (ValueError, TypeError) as error:
        raise SeqexpError(
            f"{name} must be a list of arrays that differ in their first dimension at most."
        ) from error
    if values.dtype.kind not in "biuf":
        raise SeqexpError(f"{name} must hold numbers, not {values.dtype}.")
    values = values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values
    return Ragged(values, np.cumsum([0, *map(len, arrays)]))
