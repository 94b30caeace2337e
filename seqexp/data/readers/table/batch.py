"""Many sequences of measurements, end to end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.labels import (
    LabelColumn,
    code_of,
    is_present,
    key_of,
    number_of,
    text_of,
    to_array,
)
from seqexp.data.readers.table.series import Series, validate_ids
from seqexp.data.record import Record
from seqexp.data.record_batch import RaggedBatch, record_columns
from seqexp.errors import SeqexpError, some


@dataclass(frozen=True, kw_only=True)
class SeriesBatch(RaggedBatch):
    """The fields are those of `Series`, with texts as a `Categorical`.

    Attributes:
        tagged: Which sequences have `tags` at all.
    """

    values: np.ndarray
    label: LabelColumn
    tags: LabelColumn
    tagged: np.ndarray
    mixed: np.ndarray
    context: np.ndarray
    categories: dict[str, Categorical]
    names: tuple[str, ...] | None = None
    times: np.ndarray | None = None
    remainders: np.ndarray | None = None
    dated: bool = False
    rows: np.ndarray | None = None
    sparse: bool = False

    per_row = ("values", "categories", "times", "remainders", "tags", "rows")
    per_record = ("label", "tagged", "mixed", "context")

    @staticmethod
    def layout(record: Record) -> object:
        data = record.data
        absent = data.times is None, data.remainders is None, data.rows is None
        return data.values.shape[1], data.names, [*data.categories], data.sparse, data.dated, absent

    @staticmethod
    def size(record: Record) -> int:
        return record.data.values.size + len(record.data.values)

    @classmethod
    def of(cls, records: Sequence[Record]) -> Self:
        every: list[Series] = [record.data for record in records]
        first = every[0]

        def joined(name: str) -> Any:
            parts = [getattr(series, name) for series in every]
            return None if parts[0] is None else np.concatenate(parts)

        tags = [np.full(len(s.values), np.nan) if s.tags is None else s.tags for s in every]
        # NumPy would join numbers with fixed-width texts by spelling NaN out.
        has_texts = any(part.dtype.kind not in "biuf" for part in tags)
        return cls(
            **record_columns(records),
            lengths=np.array([len(series.values) for series in every]),
            values=joined("values"),
            label=column_of(np.array([series.label for series in every], object)),
            tags=column_of(np.concatenate(tags, dtype=object if has_texts else float)),
            tagged=np.array([series.tags is not None for series in every]),
            mixed=np.array([series.mixed for series in every], bool),
            context=np.array([series.context for series in every]),
            categories={
                name: Categorical.of(np.concatenate([s.categories[name] for s in every]))
                for name in first.categories
            },
            names=first.names,
            times=joined("times"),
            remainders=joined("remainders"),
            dated=first.dated,
            rows=joined("rows"),
            sparse=first.sparse,
        )

    @classmethod
    def of_arrays(cls, records: Sequence[Record]) -> Self | None:
        """Plain arrays, checked all at once. None unless they are alike and none has a fault."""
        arrays = [record.data for record in records]
        if not all(type(array) is np.ndarray and array.ndim and array.size for array in arrays):
            return None
        try:
            values = Series.of("", np.concatenate(arrays)).values
        except (ValueError, TypeError, SeqexpError):
            return None
        count = len(arrays)
        return cls(
            **record_columns(records),
            lengths=np.array(list(map(len, arrays))),
            values=values,
            label=np.full(count, np.nan),
            tags=np.full(len(values), np.nan),
            tagged=np.zeros(count, bool),
            mixed=np.zeros(count, bool),
            context=np.zeros(count, int),
            categories={},
        )

    def __iter__(self) -> Iterator[Record]:
        labels = to_array(self.label).astype(object)
        labels[~is_present(self.label)] = None
        tags = to_array(self.tags)
        categories = {name: texts.to_numpy() for name, texts in self.categories.items()}
        for index, (start, stop) in enumerate(pairwise(self.offsets)):
            series = Series(
                values=self.values[start:stop],
                names=self.names,
                categories={name: texts[start:stop] for name, texts in categories.items()},
                times=None if self.times is None else self.times[start:stop],
                dated=self.dated,
                label=labels[index],
                tags=tags[start:stop] if self.tagged[index] else None,
                mixed=bool(self.mixed[index]),
                context=int(self.context[index]),
                rows=None if self.rows is None else self.rows[start:stop],
                remainders=None if self.remainders is None else self.remainders[start:stop],
                sparse=self.sparse,
            )
            yield self._record(index, series)

    def sequence_labels(self) -> LabelColumn:
        return self.label

    def token_labels(self, lengths: np.ndarray | None = None) -> tuple[LabelColumn, np.ndarray]:
        return self.tags, self.lengths

    @property
    def clock(self) -> np.ndarray:
        """(N,) the times. Series that have none are taken to end together."""
        return self.from_end if self.times is None else self.times

    @property
    def from_end(self) -> np.ndarray:
        """(N,) each row's position in its sequence, whose last row is at -1."""
        return np.arange(len(self.values), dtype=float) - self.offsets[1:].repeat(self.lengths)

    def gaps(self) -> np.ndarray:
        """(N,) the time since the row before, which is NaN in each first row."""
        assert self.times is not None
        gaps = np.diff(self.times, prepend=np.nan)
        if self.remainders is not None:
            gaps += np.diff(self.remainders, prepend=0)
        gaps[self.offsets[:-1]] = np.nan
        return gaps

    def as_ids(self) -> Self:
        """The batch with each column of whole numbers as a category."""
        if self.categories:
            return self
        validate_ids(self.values, lambda row: self.name(self.sequence_at(row)))
        categories = {
            str(column): Categorical.of(ids).map(lambda number: str(int(number)))
            for column, ids in enumerate(self.values.T)
        }
        return replace(self, values=self.values[:, :0], categories=categories)

    def numbers(self, names: list[str]) -> np.ndarray:
        """(N, D) the numeric columns that a model was trained on, in its order."""
        if self.names is None and self.values.shape[1] != len(names):
            raise SeqexpError(
                f"{self.name(0)} has {self.values.shape[1]} feature(s), and the training data had "
                f"{len(names)}. Give each sequence as (tokens, {len(names)})."
            )
        if self.names is None or list(self.names) == names:
            return self.values
        return np.column_stack([self.values[:, :0], *map(self._numbers, names)])

    def texts(self, name: str, symbols: Sequence[str]) -> Categorical:
        """A categorical column. A new file may hold only those `symbols` that look like numbers."""
        if name in self.categories:
            return self.categories[name]
        # 117 is the symbol 117 rather than 0117, if there are both.
        spelled = {key(symbol): symbol for key in (key_of, code_of) for symbol in symbols[::-1]}
        numbers = Categorical.of(self._numbers(name))
        return numbers.map(lambda x: "" if np.isnan(x) else spelled.get(x, repr(x)))

    def _numbers(self, name: str) -> np.ndarray:
        if self.names is not None and name in self.names:
            return self.values[:, self.names.index(name)]
        if name in self.categories:
            # A few cells such as 08 make codes of a small file's column, and not of a large one's.
            texts = self.categories[name]
            words = [repr(text) for text in texts.counts() if text and np.isnan(number_of(text))]
            if words:
                raise SeqexpError(
                    f"{self.name(0)}: the column {name} held numbers in training, and now holds "
                    f"text ({some(words, 3)}). Fix it."
                )
            return texts.apply(number_of, float)
        if self.sparse:
            return np.full(len(self.values), np.nan)
        raise SeqexpError(
            f"{self.name(0)} lacks the column {name}, which the model was trained on. Give a "
            "table that has it, with empty cells if it is unknown."
        )


def column_of(labels: np.ndarray) -> LabelColumn:
    """An array of labels as floats, unless one is a text. None is missing."""
    if labels.dtype == object and any(isinstance(label, str) for label in labels):
        return Categorical.of(labels).map(text_of)
    return labels.astype(float, copy=False)


def changes(labels: LabelColumn, offsets: np.ndarray) -> np.ndarray:
    """Which sequences have different labels in their rows, however each is spelled."""
    if isinstance(labels, Categorical):
        labels = np.where(is_present(labels), labels.map(code_of).codes, np.nan)
    return np.fmax.reduceat(labels, offsets[:-1]) > np.fmin.reduceat(labels, offsets[:-1])
