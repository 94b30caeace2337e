"""A corpus from lists of arrays."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from seqexp.data.corpus import Corpus, Ragged
from seqexp.errors import SeqexpError, counted


def corpus(
    tokens: Mapping[str, Iterable[ArrayLike]],
    sequences: Mapping[str, Iterable[ArrayLike]] | None = None,
) -> Corpus:
    """A corpus for a `Loader`. Each field is a list with an entry for each sequence.

    Args:
        tokens: Fields of shape (T, ...), which are cut into windows. Shift targets before this.
        sequences: Fields that every window gets whole. Numbers, such as labels, are batched as
            (B,). Arrays are padded to (B, L, ...), with their lengths as `NAME_lengths`.

    Floats become float32, and 32-bit integers are batched as int64. Other types stay.
    """
    if not tokens or not isinstance(tokens, Mapping) or not isinstance(sequences, Mapping | None):
        raise SeqexpError('Give a corpus its fields by name, as in corpus({"x": list_of_arrays}).')
    per_token = {name: _flat(name, items) for name, items in tokens.items()}
    first, reference = next(iter(per_token.items()))
    per_sequence = {name: _per_sequence(name, items) for name, items in (sequences or {}).items()}
    for name, field in [*per_token.items(), *per_sequence.items()]:
        if len(field) != len(reference):
            size = counted(len(field), "sequences")
            raise SeqexpError(f"{name} has {size}, and {first} {len(reference):,}.")
    for name, field in per_token.items():
        wrong = np.flatnonzero(field.lengths != reference.lengths)
        if len(wrong):
            raise SeqexpError(f"{name} and {first} differ in length in sequence {wrong[0]}.")
    made = [f"{name}_lengths" for name, field in per_sequence.items() if isinstance(field, Ragged)]
    for name, count in Counter([*per_token, *per_sequence, *made]).items():
        if count > 1:
            raise SeqexpError(f"A batch would have two fields named {name}. Rename one.")
    if not reference.lengths.all():
        raise SeqexpError(f"Sequence {reference.lengths.argmin()} is empty. Leave it out.")
    return Corpus(reference.offsets, {k: v.values for k, v in per_token.items()}, per_sequence)


def _per_sequence(name: str, items: Iterable[Any]) -> Ragged | np.ndarray:
    listed = list(items)
    return _flat(name, listed) if listed and np.ndim(listed[0]) else _flat(name, [listed]).values


def _flat(name: str, items: Iterable[ArrayLike]) -> Ragged:
    try:
        arrays = [np.asarray(item) for item in items]
        values = np.concatenate([array for array in arrays if len(array)] or arrays)
    except (ValueError, TypeError) as error:
        raise SeqexpError(
            f"{name} must list one or more arrays that differ in their first dimension at most."
        ) from error
    if values.dtype.kind not in "biuf":
        raise SeqexpError(f"{name} must hold numbers, not {values.dtype}.")
    values = values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values
    return Ragged(values, np.cumsum([0, *map(len, arrays)]))
