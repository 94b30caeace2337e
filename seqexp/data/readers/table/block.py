"""Many sequences of measurements, end to end."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any

import numpy as np

from seqexp.data.blocks import Block, common_fields, gathered
from seqexp.data.categorical import Categorical
from seqexp.data.labels import LabelColumn, code_of, given, key_of
from seqexp.data.readers.table.series import Series
from seqexp.data.record import Record
from seqexp.errors import SeqexpError, some


@dataclass(frozen=True, kw_only=True)
class SeriesBlock(Block):
    """The fields are those of `Series`. Texts are a `Categorical`, and no label is NaN or "".

    Attributes:
        tagged: Which sequences have `tags` at all.
    """

    values: np.ndarray
    names: tuple[str, ...] | None
    categories: dict[str, Categorical]
    times: np.ndarray | None
    remainders: np.ndarray | None
    dated: bool
    label: LabelColumn
    tags: LabelColumn | None
    tagged: np.ndarray
    mixed: np.ndarray
    context: np.ndarray
    rows: np.ndarray | None
    sparse: bool

    of_rows = ("values", "categories", "times", "remainders", "tags", "rows")
    of_sequences = ("label", "tagged", "mixed", "context")

    @classmethod
    def of(cls, records: list[Record]) -> "SeriesBlock":
        """Their series must have the same columns."""
        every: list[Series] = [record.data for record in records]
        first, tagged = every[0], np.array([series.tags is not None for series in every])

        def joined(name: str) -> Any:
            parts = [getattr(series, name) for series in every]
            return None if parts[0] is None else np.concatenate(parts)

        tags = (np.full(len(s.values), np.nan) if s.tags is None else s.tags for s in every)
        return cls(
            **common_fields(records, (len(series.values) for series in every)),
            **{name: joined(name) for name in ("values", "times", "remainders", "rows")},
            **{name: getattr(first, name) for name in ("names", "dated", "sparse")},
            categories={
                name: Categorical.of(np.concatenate([s.categories[name] for s in every]))
                for name in first.categories
            },
            label=_labels([np.nan if s.label is None else s.label for s in every]),
            tags=_labels(np.concatenate(list(tags))) if tagged.any() else None,
            tagged=tagged,
            mixed=np.array([series.mixed for series in every], bool),
            context=np.array([series.context for series in every]),
        )

    @classmethod
    def all_of(cls, records: Iterable[Record]) -> Iterator["SeriesBlock"]:
        return gathered(records, cls.of, _kind, lambda s: s.values.size + len(s.values))

    def labels(self) -> list[Any]:
        pairs = zip(_entries(self.label).tolist(), given(self.label), strict=True)
        return [label if known else None for label, known in pairs]

    def records(self) -> Iterator[Record]:
        own = {field.name: _entries(getattr(self, field.name)) for field in fields(self)}
        categories = {name: texts.entries() for name, texts in self.categories.items()}
        spans = zip(pairwise(self.offsets), self.labels(), strict=True)
        for index, ((start, stop), label) in enumerate(spans):
            names = ["values", "times", "remainders", "rows", *["tags"] * int(self.tagged[index])]
            series = Series(
                **{name: own[name][start:stop] for name in names if own[name] is not None},
                names=self.names,
                categories={name: texts[start:stop] for name, texts in categories.items()},
                dated=self.dated,
                label=label,
                mixed=bool(self.mixed[index]),
                context=int(self.context[index]),
                sparse=self.sparse,
            )
            group = None if self.groups is None else self.groups[index]
            yield Record(self.ids[index], series, own["splits"][index], group)

    def gaps(self) -> np.ndarray:
        """The time since the row before, which is NaN in each first row."""
        assert self.times is not None
        gaps = np.diff(self.times, prepend=np.nan)
        if self.remainders is not None:
            gaps += np.diff(self.remainders, prepend=0)
        gaps[self.offsets[:-1]] = np.nan
        return gaps

    def numbers(self, wanted: list[str], place: str) -> np.ndarray:
        """(T, D) the columns that a model was trained on, in its order."""
        if self.names is None and self.values.shape[1] != len(wanted):
            raise SeqexpError(
                f"{place} has {self.values.shape[1]} feature(s), and the training data had "
                f"{len(wanted)}. Give each sequence as (tokens, {len(wanted)})."
            )
        if self.names is None or list(self.names) == wanted:
            return self.values
        return np.column_stack([self.values[:, :0], *(self._numbers(n, place) for n in wanted)])

    def texts(self, name: str, symbols: Sequence[str], place: str) -> Categorical:
        """A categorical column. A new file may hold only those `symbols` that look like numbers."""
        if name in self.categories:
            return self.categories[name]
        # 117 is the symbol 117 rather than 0117, if there are both.
        spelled = {key(symbol): symbol for key in (key_of, code_of) for symbol in symbols[::-1]}
        numbers = Categorical.of(self._numbers(name, place))
        return numbers.map(lambda x: "" if np.isnan(x) else spelled.get(x, repr(x)))

    def _numbers(self, name: str, place: str) -> np.ndarray:
        if self.names is not None and name in self.names:
            return self.values[:, self.names.index(name)]
        if name in self.categories:
            # A few cells such as 08 make codes of a small file's column, and not of a large one's.
            keys = self.categories[name].map(lambda text: key_of(text) if text else np.nan)
            if words := [key for key in keys.counts() if isinstance(key, str)]:
                texts = (repr(t) for t in self.categories[name].counts() if key_of(t) in words)
                raise SeqexpError(
                    f"{place}: the column {name} held numbers in training, and now holds text "
                    f"({some(texts, 3)}). Fix it."
                )
            return keys.entries().astype(float)
        if self.sparse:
            return np.full(len(self.values), np.nan)
        raise SeqexpError(
            f"{place} lacks the column {name}, which the model was trained on. Give a table "
            "that has it, with empty cells if it is unknown."
        )


def changes(labels: LabelColumn, offsets: np.ndarray) -> np.ndarray:
    """Which sequences have different labels in their rows, however each is spelled."""
    if isinstance(labels, Categorical):
        labels = np.where(given(labels), labels.map(code_of).codes, np.nan)
    return np.fmax.reduceat(labels, offsets[:-1]) > np.fmin.reduceat(labels, offsets[:-1])


def _kind(series: Series) -> Hashable:
    absent = series.times is None, series.remainders is None, series.rows is None
    # NumPy would join numbers with fixed-width texts by spelling NaN out.
    tags = None if series.tags is None else series.tags.dtype.kind == "U"
    columns = series.values.shape[1], series.names, tuple(series.categories)
    return columns, absent, series.dated, series.sparse, bool(tags)


def _labels(labels: list[Any] | np.ndarray) -> LabelColumn:
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "biuf":
        return labels.astype(float)
    if not any(isinstance(label, str) for label in labels):
        return np.array(labels, float)
    return Categorical.of(labels).map(lambda label: str(label) if label == label else "")


def _entries(field: Any) -> Any:
    return field.entries() if isinstance(field, Categorical) else field
