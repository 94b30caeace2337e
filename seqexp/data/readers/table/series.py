"""A sequence of measurements, as a table or an array gives it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from seqexp.data import limits
from seqexp.data.labels import LONGEST_NUMBER, Label
from seqexp.errors import SeqexpError


@dataclass(frozen=True)
class Series:
    """A missing number is NaN, and missing text is "".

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
    label: Label | None = None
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
        """From a user's (T, D) or (T,) array, after checking it. `place` names it in messages."""
        values = numbers_in(place, "values", values)
        if values.ndim not in (1, 2) or not values.size:
            raise SeqexpError(
                f"{place} has the shape {values.shape}. A sequence is (tokens, features) or "
                "(tokens,), with at least one of each."
            )
        limits.check_count(place, values.size // len(values), limits.FEATURES, "features")
        if label is not None:
            if np.size(label) != 1:
                raise SeqexpError(
                    f"{place} has {np.size(label)} labels. Give one for each sequence, or give "
                    "one for each token as tags."
                )
            label = labels_in(place, np.ravel(label))[0]
            label = None if label == "" or label != label else label
        tags = None if tags is None else labels_in(place, np.asarray(tags))
        times = None if times is None else numbers_in(place, "times", times)
        for name, array in {"tags": tags, "times": times}.items():
            if array is not None and array.shape != (len(values),):
                raise SeqexpError(
                    f"{place} has {len(values):,} tokens, but {name} of the shape {array.shape}. "
                    "Give one for each token."
                )
        if times is not None and not (np.diff(times, prepend=times[0]) >= 0).all():
            raise SeqexpError(f"{place} has a time that is missing or out of order. Fix it.")
        return cls(values.reshape(len(values), -1), times=times, label=label, tags=tags)

    def as_ids(self, place: str, columns: int | None = None) -> "Series":
        """With each column of whole numbers as a category."""
        if self.categories:
            return self
        if columns not in (None, self.values.shape[1]):
            raise SeqexpError(
                f"{place} has {self.values.shape[1]} column(s) of ids, and the training data had "
                f"{columns}."
            )
        whole = (self.values == self.values.round()) & (np.abs(self.values) < LONGEST_NUMBER)
        if not whole.all():
            raise SeqexpError(
                f"{place} has the value {self.values[~whole][0]:g}, and ids must be whole numbers "
                "of 15 digits at most. Measurements need dataset.symbols=false."
            )
        texts = self.values.astype(np.int64).astype(str).astype(object).T
        categories = {str(column): ids for column, ids in enumerate(texts)}
        return replace(self, values=self.values[:, :0], categories=categories)


def numbers_in(place: str, name: str, array: Any) -> np.ndarray:
    try:
        array = np.ma.asarray(array)
    except ValueError as error:
        raise SeqexpError(f"{place}: the rows of its {name} differ in length.") from error
    if array.dtype.kind not in "biuf":
        raise SeqexpError(f"{place}: its {name} are {array.dtype}. Give real numbers.")
    numbers = array.astype(np.float64).filled(np.nan)
    if (beyond := np.abs(numbers) > limits.MAGNITUDE).any():
        raise SeqexpError(
            f"{place} has {numbers[beyond][0]:g} among its {name}, which must be {limits.BOUNDED}. "
            "Write NaN for what is missing."
        )
    return numbers


def text_of(item: Any) -> str:
    """An array's entry, which HDF5 gives as bytes."""
    return item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(item)


def labels_in(place: str, array: np.ndarray) -> np.ndarray:
    # Whole numbers that long are codes, which floats would round into each other.
    codes = array.dtype.kind in "iu" and (np.abs(array.astype(float)) >= LONGEST_NUMBER).any()
    if array.dtype.kind in "biuf" and not codes:
        return numbers_in(place, "labels", array)
    texts = ["" if x is None or x != x else text_of(x) for x in array.ravel().tolist()]
    return np.array(texts, object).reshape(array.shape)
