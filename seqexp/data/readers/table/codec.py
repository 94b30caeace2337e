"""Measurements to standardised inputs, and their labels to the targets of every task.

The reader does not know the task, so each target that the data allows is there. Inputs and
targets never share a field.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from seqexp.data import limits
from seqexp.data.blocks import Encoded
from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus, Example
from seqexp.data.kinds import NextNumbers, TableRows, Target
from seqexp.data.labels import UNLABELLED, Labels
from seqexp.data.readers.table.block import SeriesBlock
from seqexp.data.readers.table.series import Series
from seqexp.data.record import Record
from seqexp.data.targets import (
    Class,
    LabelSet,
    NextClass,
    Number,
    TokenClass,
    TokenNumber,
    Transcript,
)
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import SeqexpError, some

_FOR_TOKENS = (
    "For a label in each row, use task=tagging or task=token_regression, and for the next row's, "
    "task=next_tag or task=forecasting."
)
PERIODS = np.array([86_400, 7 * 86_400])


@dataclass(frozen=True, kw_only=True)
class SeriesCodec(Codec):
    """A record's data is a `Series`, or a plain (T, D) array.

    | fields | hold |
    |---|---|
    | `values`, `missing`, `categories` | the inputs; a missing value repeats the last known one |
    | `label`, `amount`, `mixed` | the sequence's label as a class and as a number |
    | `tag`, `tagged`, `next_tag`, `next_tagged` | each token's class, and whether it is a target |
    | `measure`, `measured` | each token's label as a standardised number, likewise |
    | `next`, `next_count` | the values to forecast, with NaN where one is no target |
    | `past`, `past_tag` | the token's own label, as an input to tasks that predict the next |
    """

    numeric: list[str]
    mean: list[float]
    deviation: list[float]
    categorical: list[str]
    symbols: list[list[str]]
    gap_scale: list[float] | None
    """The usual gap, then the mean and deviation of log(1 + gap / usual gap)."""
    dated: bool
    cycles: bool
    """Whether the time of day and of the week are inputs."""
    taken: list[str]
    """Lines on how each input column was taken."""
    roles: list[str]
    """Lines on the other columns."""
    label_column: str | None
    labels: dict[str, Any]
    """The sequences' labels, as the fields of `Labels`."""
    tags: dict[str, Any]
    """The tokens' labels, likewise."""
    forecast: list[str]
    """Some of `numeric`, or the label column."""
    ids: bool = False
    """Whether a plain array holds ids, with a column for each of `categorical`."""

    input_kind = TableRows
    target_kinds = (Class, Number, TokenClass, TokenNumber, NextClass, NextNumbers)

    @cached_property
    def label(self) -> Labels:
        return Labels(**self.labels)

    @cached_property
    def tag(self) -> Labels:
        return Labels(**self.tags)

    @cached_property
    def vocabularies(self) -> list[Vocabulary]:
        return [Vocabulary(symbols) for symbols in self.symbols]

    @property
    def input_size(self) -> int:
        """The number of columns in `values` and `missing` together."""
        masked = len(self.numeric) + (self.gap_scale is not None)
        return 2 * masked + 2 * len(PERIODS) * self.cycles

    @property
    def forecasts_label(self) -> bool:
        return self.forecast == [self.label_column]

    @cached_property
    def forecast_places(self) -> list[int]:
        """Where the forecast columns lie in `past`, if the label is forecast, or in `values`."""
        return [0] if self.forecasts_label else [self.numeric.index(n) for n in self.forecast]

    @property
    def forecast_scale(self) -> np.ndarray:
        """(2, K) means and deviations."""
        if self.forecasts_label:
            return np.array(self.tag.scale)[:, None]
        return np.array([self.mean, self.deviation])[:, self.forecast_places]

    def declare_input(self) -> TableRows:
        return TableRows(self.input_size, list(map(len, self.symbols)))

    def declare_target(self, kind: type[Target]) -> Target:
        if kind is NextNumbers:
            if not self.forecast:
                raise SeqexpError(self._nothing_to_forecast())
            is_input = not self.forecasts_label
            return NextNumbers(self.forecast, self.forecast_scale, self.forecast_places, is_input)
        assert issubclass(kind, Class | Number)
        labels = self.tag if kind.per_token else self.label
        name = self.label_column or ("tag" if kind.per_token else "label")
        if not labels.exists:
            raise SeqexpError(self._no_labels())
        if issubclass(kind, Class):
            if not labels.classes:
                raise SeqexpError(
                    "The labels are measurements, not classes. Use task=regression for one in each "
                    "sequence, task=token_regression for one in each row, or task=forecasting."
                )
            return kind(name=name, classes=labels.classes, counts=labels.counts)
        if labels.scale is None:
            raise SeqexpError(
                f"This task needs numbers, and the labels include {labels.words()}. Fix them, or "
                f"use task={'tagging' if kind.per_token else 'classification'}."
            )
        return kind(name=name, mean=labels.scale[0], deviation=labels.scale[1])

    def inspect(self, corpus: Corpus, split: str, kind: type[Target]) -> None:
        if kind not in (Class, Number, LabelSet, Transcript):
            return
        if len(mixed := np.flatnonzero(corpus.sequences["mixed"])):
            raise SeqexpError(
                f"The column {self.label_column} changes within {len(mixed):,} {split} "
                f"sequence(s) ({some(map(corpus.name, mixed.tolist()))}), and this task needs one "
                f"label for each. Fix them. {_FOR_TOKENS}"
            )
        worded = (corpus.sequences["label"] != UNLABELLED) & np.isnan(corpus.sequences["amount"])
        if kind is Number and worded.any():
            names = some(map(corpus.name, np.flatnonzero(worded).tolist()))
            raise SeqexpError(f"task=regression needs numbers. Fix the label of {names}.")

    def _no_labels(self) -> str:
        if self.tag.exists:
            return f"The labels change within every training sequence. {_FOR_TOKENS}"
        if self.label.exists:
            return (
                "The training data has a label for each sequence, and none for tokens. Give it "
                "tags, or use task=classification or task=regression."
            )
        if self.label_column is not None:
            return (
                f"No training sequence has a {self.label_column}. Fill the column in. Under "
                "dataset.cutoffs, a sequence's one label counts only if it ends before the first."
            )
        return (
            "The training data has no labels. Name a table's column with "
            "dataset.columns.label=NAME, or give arrays their labels or tags. task=forecasting "
            "needs none."
        )

    def _nothing_to_forecast(self) -> str:
        other, label = "name numeric columns with dataset.forecast=[NAME,...]", self.label_column
        if label is None:
            return f"No numeric column changes within a training sequence. Add one, or {other}."
        if self.tag.scale is None:
            return (
                f"task=forecasting needs numbers, and {label} holds {self.tag.words() or 'nothing'}"
                f". Use task=next_tag for the next class, or {other}."
            )
        return (
            f"{label} never changes within a training sequence, so it has no next value to "
            f"forecast. Use task=regression, or {other}."
        )

    def same_labels(self, other: Self) -> bool:
        def meaning(codec: Self) -> tuple[object, ...]:
            return (
                codec.label_column,
                codec.labels["classes"],
                codec.tags["classes"],
                codec.forecast,
                codec.labelling,
            )

        return meaning(self) == meaning(other)

    def relabelled(self, fresh: Self) -> Self:
        """These inputs' statistics and vocabularies, with the labels of other data."""
        if fresh.label_column in [*self.numeric, *self.categorical]:
            raise SeqexpError(
                f"{fresh.label_column} is an input of the run in init_from, so it cannot be the "
                f"label now. Train that run with dataset.columns.ignore=[{fresh.label_column}]."
            )
        known = fresh.forecasts_label or set(fresh.forecast) <= set(self.numeric)
        return replace(
            self,
            roles=fresh.roles,
            label_column=fresh.label_column,
            labels=fresh.labels,
            tags=fresh.tags,
            forecast=fresh.forecast if known else [],
        )

    def explain(self) -> list[str]:
        lines = [*self.roles, *self.taken]
        for name, target in {"sequences": self.label, "tokens": self.tag}.items():
            if target.exists and not self.labelling:
                lines.append(f"labels of {name}: {target.summary()}")
        return [f"  {line}" for line in lines]

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        return SeriesEncoder(self).one(record.data, record.id, "Sequence {}", notes)

    def accept(self, value: Any) -> Any:
        """A (T, D) array, or a DataFrame of numbers, whose columns go by their names."""
        if isinstance(value, str):
            raise SeqexpError("Give a sequence as an array, or a file as a pathlib.Path.")
        if not hasattr(value, "columns") or all(map(str.isdecimal, self.numeric)):
            return value
        names = [name for name in value.columns if name in self.numeric]
        return replace(Series.of("The DataFrame", value[names or value.columns]), names=(*names,))

    def streamer(self) -> Callable[[Any], Example | None]:
        encoder = SeriesEncoder(self)

        def encode(piece: Any) -> Example | None:
            empty = piece is None or (isinstance(piece, np.ndarray) and not piece.size)
            return None if empty else encoder.one(self.accept(piece), "", "The piece", Counter())

        return encode


class SeriesEncoder:
    """Keeps what a sequence's next piece needs of the earlier ones.

    `place` names a sequence in messages, and may have a {} for its id.
    """

    def __init__(self, codec: "SeriesCodec") -> None:
        self._codec = codec
        self._time = np.nan
        self._last: dict[str, np.ndarray] = {}

    def one(self, data: Any, id_: str, place: str, notes: Counter[str]) -> Example:
        series = data if isinstance(data, Series) else Series.of(place.format(id_), data)
        if self._codec.ids:
            series = series.as_ids(place.format(id_), len(self._codec.categorical))
        return self(SeriesBlock.of([Record(id_, series)]), place, notes).example()

    def __call__(self, block: SeriesBlock, place: str, notes: Counter[str]) -> Encoded:
        codec, starts, last = self._codec, block.offsets[:-1], block.offsets[1:] - 1
        standard = block.numbers(codec.numeric, place.format(block.ids[0])) - codec.mean
        standard /= codec.deviation
        _check_range(standard, codec.numeric, block, place)
        standard = standard.astype(np.float32)
        tokens = self._inputs(block, standard, place.format(block.ids[0]), notes)
        tags = np.full(len(standard), np.nan) if block.tags is None else block.tags
        own = np.arange(len(standard)) >= (starts + block.context).repeat(block.lengths)
        if codec.tag.classes:
            tokens["past_tag"] = codec.tag.ids(tags)
            tokens["tag"] = np.where(own, tokens["past_tag"], np.int32(UNLABELLED))
            tokens["next_tag"] = np.roll(tokens["tag"], -1)
            tokens["next_tag"][last] = UNLABELLED
            tokens["tagged"], tokens["next_tagged"] = tokens["tag"] >= 0, tokens["next_tag"] >= 0
        if codec.tag.scale:
            measure = codec.tag.standardised(tags)
            _check_range(measure[:, None], ["label"], block, place)
            tokens["measure"] = np.where(own, measure, np.nan).astype(np.float32)
            tokens["measured"] = ~np.isnan(tokens["measure"])
        if codec.forecasts_label:
            standard = measure[:, None].astype(np.float32)
            missing = np.isnan(standard)
            past = self._carried("past", standard.copy(), missing, starts)
            tokens["past"] = np.hstack([past, missing], dtype=np.float32)
        if codec.forecast:
            tokens["next"] = np.roll(standard.take(codec.forecast_places, axis=1), -1, axis=0)
            tokens["next"][last] = tokens["next"][~np.roll(own, -1)] = np.nan
            tokens["next_count"] = (~np.isnan(tokens["next"])).sum(axis=1, dtype=np.int32)
        if block.rows is not None:
            tokens["row"] = block.rows
        static = {
            "label": codec.label.ids(block.label),
            "amount": codec.label.numbers(block.label),
            "mixed": block.mixed,
        }
        return Encoded(block.lengths, tokens, static)

    def _inputs(
        self, block: SeriesBlock, standard: np.ndarray, place: str, notes: Counter[str]
    ) -> dict[str, np.ndarray]:
        codec, tokens, width = self._codec, {}, standard.shape[1]
        if ids := [
            block.texts(name, known.symbols, place).ids(known, notes, f"values of {name}")
            for name, known in zip(codec.categorical, codec.vocabularies, strict=True)
        ]:
            tokens["categories"] = np.column_stack(ids)
        parts = [standard]
        if codec.gap_scale is not None:
            if block.times is None or block.dated != codec.dated:
                kind = "dates" if codec.dated else "numbers"
                raise SeqexpError(f"{place} needs times that are {kind}, as in training.")
            if block.times[0] < self._time:
                raise SeqexpError(f"{place} begins before the one before it ended.")
            (usual, mean, deviation), gaps = codec.gap_scale, block.gaps()
            gaps[0], self._time = block.times[0] - self._time, block.times[-1]
            parts.append((np.log1p(gaps / usual)[:, None] - mean) / deviation)
            if codec.cycles:
                angles = 2 * np.pi * (block.times[:, None] % PERIODS) / PERIODS
                parts += [np.sin(angles), np.cos(angles)]
        if (values := np.hstack(parts, dtype=np.float32)).size:
            missing = np.isnan(values[:, : width + (codec.gap_scale is not None)])
            count = np.count_nonzero(missing) - np.count_nonzero(missing[:, width:])
            notes["missing values, which the model sees as a mask"] += int(count)
            tokens["values"] = self._carried("values", values, missing, block.offsets[:-1])
            tokens["missing"] = missing
        return tokens

    def _carried(
        self, name: str, values: np.ndarray, missing: np.ndarray, starts: np.ndarray
    ) -> np.ndarray:
        """In place, each NaN becomes its sequence's last value before it, or the training mean."""
        values[starts] = np.where(np.isnan(values[starts]), self._last.get(name, 0), values[starts])
        for column in np.flatnonzero(missing.any(axis=0)):
            gaps = np.flatnonzero(np.isnan(own := values[:, column]))
            # A run of gaps repeats the row before its first.
            own[gaps] = own[np.maximum.accumulate(gaps * (np.diff(gaps, prepend=-1) > 1)) - 1]
        self._last[name] = values[-1].copy()
        return values


def _check_range(standard: np.ndarray, names: list[str], block: SeriesBlock, place: str) -> None:
    """A column with a tiny deviation could overflow float32."""
    if (beyond := np.abs(standard) > limits.MAGNITUDE).any():
        row, column = np.argwhere(beyond)[0]
        raise SeqexpError(
            f"{place.format(block.id_at(row))} has a value of {names[column]} beyond the limit of "
            f"{limits.MAGNITUDE:.0e} training deviations. Fix it."
        )
