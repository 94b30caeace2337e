"""A sequence of measurements, as a table or an array gives it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqexp.data import limits
from seqexp.data.categorical import object_array
from seqexp.data.labels import LONGEST_NUMBER, text_of
from seqexp.data.record import Record
from seqexp.errors import SeqexpError


@dataclass(frozen=True)
class Series:
    """A record's data for `Table` and `Arrays`. A missing number is NaN, and missing text is "".

    Attributes:
        values: (T, D) numbers.
        names: Their columns. An array's have no names, and go by position.
        categories: (T,) texts for each categorical column.
        times: (T,) in rising order. If they are `dated`, seconds since 1970.
        label: The whole sequence's label.
        tags: (T,) a label for each token: all numbers, or all texts.
        mixed: Whether it has no `label` because its rows disagree.
        context: How many first tokens belong to an earlier split. They are inputs, never targets.
        rows: (T,) where each token stood in its file, for predictions.
        remainders: (T,) what each time has beyond its float64 value, where the clock is that fine.
        sparse: Whether a column that it lacks is only unmeasured, as in rows of name and value.
    """

    values: np.ndarray
    names: tuple[str, ...] | None = None
    categories: dict[str, np.ndarray] = field(default_factory=dict)
    times: np.ndarray | None = None
    dated: bool = False
    label: str | float | None = None
    tags: np.ndarray | None = None
    mixed: bool = False
    context: int = 0
    rows: np.ndarray | None = None
    remainders: np.ndarray | None = None
    sparse: bool = False

    @classmethod
    def of(
        cls, place: str, values: Any, label: Any = None, tags: Any = None, times: Any = None
    ) -> "Series":
        """Check a user's arrays, and make a series of them.

        Args:
            place: Names the sequence in messages.
            values: (T, D) or (T,) numbers, with NaN for what is missing.
            label: A number or a text.
            tags: (T,) numbers or texts.
            times: (T,) numbers that never fall.
        """
        values = validated_numbers(place, "values", values)
        if values.ndim not in (1, 2) or not values.size:
            raise SeqexpError(
                f"{place} has the shape {values.shape}. A sequence is (tokens, features) or "
                "(tokens,), with at least one of each."
            )
        limits.check_count(place, values.size // len(values), limits.FEATURES, "features")
        if label is not None:
            label = _one_label(place, label)
        if tags is not None:
            tags = validated_labels(place, np.asarray(tags))
            _require_one_for_each_token(place, "tags", tags, len(values))
        if times is not None:
            times = validated_numbers(place, "times", times)
            _require_one_for_each_token(place, "times", times, len(values))
            if not (np.diff(times, prepend=times[0]) >= 0).all():
                raise SeqexpError(f"{place} has a time that is missing or out of order. Fix it.")
        return cls(values.reshape(len(values), -1), times=times, label=label, tags=tags)


def series_of(record: Record) -> Series:
    """A record's data, which a program may have given as a plain array."""
    if isinstance(record.data, Series):
        return record.data
    return Series.of(record.place or f"Sequence {record.id}", record.data)


def validated_numbers(place: str, name: str, array: Any) -> np.ndarray:
    """The array as float64, with NaN where it is masked."""
    try:
        array = array if type(array) is np.ndarray else np.ma.asarray(array)
    except ValueError as error:
        raise SeqexpError(f"{place}: the rows of its {name} differ in length.") from error
    if array.dtype.kind not in "biuf":
        raise SeqexpError(f"{place}: its {name} are {array.dtype}. Give real numbers.")
    numbers = np.ma.filled(array.astype(np.float64), np.nan)
    beyond = np.abs(numbers) > limits.MAGNITUDE
    if beyond.any():
        raise SeqexpError(
            f"{place} has {numbers[beyond][0]:g} among its {name}, which must be {limits.BOUNDED}. "
            "Write NaN for what is missing."
        )
    return numbers


def validated_labels(place: str, array: np.ndarray) -> np.ndarray:
    """The array as float64, or else as texts."""
    # Whole numbers that long are codes, which floats would round into each other.
    are_codes = array.dtype.kind in "iu" and (np.abs(array.astype(float)) >= LONGEST_NUMBER).any()
    if array.dtype.kind in "biuf" and not are_codes:
        return validated_numbers(place, "labels", array)
    return object_array(list(map(text_of, array.ravel().tolist()))).reshape(array.shape)


def validate_ids(values: np.ndarray, name_of_row: Callable[[int], str]) -> None:
    faulty = ~((values == values.round()) & (np.abs(values) < LONGEST_NUMBER))
    if faulty.any():
        row, column = np.argwhere(faulty)[0]
        raise SeqexpError(
            f"{name_of_row(row)} has the value {values[row, column]:g}, and ids must be whole "
            "numbers of 15 digits at most. Measurements need dataset.symbols=false."
        )


def _one_label(place: str, label: Any) -> str | float | None:
    if np.size(label) != 1:
        raise SeqexpError(
            f"{place} has {np.size(label)} labels. Give one for each sequence, or give one for "
            "each token as tags."
        )
    label = validated_labels(place, np.ravel(label))[0]
    return label if text_of(label) else None


def _require_one_for_each_token(place: str, name: str, array: np.ndarray, length: int) -> None:
    if array.shape != (length,):
        raise SeqexpError(
            f"{place} has {length:,} tokens, but {name} of the shape {array.shape}. Give one for "
            "each token."
        )
