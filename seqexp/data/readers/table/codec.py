"""Measurements to standardised inputs, and their labels to the targets of every task.

The reader does not know the task, so each target that the data allows is there. Inputs and
targets never share a field.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from seqexp.data import limits
from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus, Example
from seqexp.data.kinds import NextNumbers, TableRows, Target
from seqexp.data.labels import UNLABELLED, Labels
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
from seqexp.settings import added

if TYPE_CHECKING:
    pass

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
    ids: bool = added(False)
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
        """Of `values` and `missing` together."""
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
                f"This task needs numbers, and the labels include {labels.words()}. Mend them, or "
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
                f"label for each. Mend them. {_FOR_TOKENS}"
            )
        worded = (corpus.sequences["label"] != UNLABELLED) & np.isnan(corpus.sequences["amount"])
        if kind is Number and worded.any():
            names = some(map(corpus.name, np.flatnonzero(worded).tolist()))
            raise SeqexpError(f"task=regression needs numbers. Mend the label of {names}.")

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
        return SeriesEncoder(self)(record.data, f"Sequence {record.id}", notes)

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
            return None if empty else encoder(self.accept(piece), "The piece", Counter())

        return encode


class SeriesEncoder:
    """Keeps what the sequence's next piece needs of the earlier ones."""

    def __init__(self, codec: "SeriesCodec") -> None:
        self._codec = codec
        self._time = np.nan
        self._last: dict[str, np.ndarray] = {}

    def __call__(self, data: Any, place: str, notes: Counter[str]) -> Example:
        codec = self._codec
        series = data if isinstance(data, Series) else Series.of(place, data)
        if codec.ids:
            series = series.as_ids(place, len(codec.categorical))
        standard = (series.numbers(codec.numeric, place) - codec.mean) / codec.deviation
        _check_range(standard, codec.numeric, place)
        notes["missing values, which the model sees as a mask"] += int(np.isnan(standard).sum())
        tokens: dict[str, Any] = self._inputs(series, standard, place, notes)
        tags = np.full(len(standard), np.nan) if series.tags is None else series.tags
        own = np.arange(len(standard)) >= series.context
        if codec.tag.classes:
            tokens["past_tag"] = codec.tag.ids(tags)
            tokens["tag"] = np.where(own, tokens["past_tag"], np.int32(UNLABELLED))
            tokens["next_tag"] = np.append(tokens["tag"][1:], np.int32(UNLABELLED))
            tokens["tagged"], tokens["next_tagged"] = tokens["tag"] >= 0, tokens["next_tag"] >= 0
        if codec.tag.scale:
            measure = codec.tag.standardised(tags)
            _check_range(measure[:, None], ["label"], place)
            tokens["measure"] = np.where(own, measure, np.nan).astype(np.float32)
            tokens["measured"] = ~np.isnan(tokens["measure"])
        if codec.forecasts_label:
            standard = measure[:, None]
            past = [self._carried("past", standard), np.isnan(standard)]
            tokens["past"] = np.hstack(past, dtype=np.float32)
        if codec.forecast:
            tokens["next"] = np.full((len(own), len(codec.forecast)), np.nan, np.float32)
            tokens["next"][:-1][own[1:]] = standard[1:][own[1:]][:, codec.forecast_places]
            tokens["next_count"] = (~np.isnan(tokens["next"])).sum(axis=1, dtype=np.int32)
        if series.rows is not None:
            tokens["row"] = series.rows
        label = np.array([np.nan if series.label is None else series.label])
        static = {
            "label": codec.label.ids(label)[0],
            "amount": codec.label.numbers(label)[0],
            "mixed": np.bool_(series.mixed),
        }
        return Example(tokens, static)

    def _inputs(
        self, series: Series, standard: np.ndarray, place: str, notes: Counter[str]
    ) -> dict[str, np.ndarray]:
        codec = self._codec
        cycles, tokens = [], {}
        if ids := [
            known.encode(series.texts(name, known.symbols, place), notes, f"values of {name}")
            for name, known in zip(codec.categorical, codec.vocabularies, strict=True)
        ]:
            tokens["categories"] = np.column_stack(ids)
        if codec.gap_scale is not None:
            if series.times is None or series.dated != codec.dated:
                kind = "dates" if codec.dated else "numbers"
                raise SeqexpError(f"{place} needs times that are {kind}, as in training.")
            if series.times[0] < self._time:
                raise SeqexpError(f"{place} begins before the one before it ended.")
            usual, mean, deviation = codec.gap_scale
            gaps = np.log1p(np.diff(series.times, prepend=self._time) / usual)
            self._time = series.times[-1]
            standard = np.column_stack([standard, (gaps - mean) / deviation])
            if codec.cycles:
                angles = 2 * np.pi * (series.times[:, None] % PERIODS) / PERIODS
                cycles = [np.sin(angles), np.cos(angles)]
        if standard.size:
            values = [self._carried("values", standard), *cycles]
            tokens["values"] = np.hstack(values, dtype=np.float32)
            tokens["missing"] = np.isnan(standard)
        return tokens

    def _carried(self, name: str, values: np.ndarray) -> np.ndarray:
        """Each NaN becomes the last value before it, or 0, which is the training mean."""
        values = np.vstack([self._last.get(name, np.zeros(values.shape[1])), values])
        known = np.where(np.isnan(values), 0, np.arange(len(values))[:, None])
        filled = np.take_along_axis(values, np.maximum.accumulate(known), axis=0)[1:]
        self._last[name] = filled[-1]
        return filled


def _check_range(standard: np.ndarray, names: list[str], place: str) -> None:
    """A column with a tiny deviation could overflow float32."""
    for column in np.flatnonzero((np.abs(standard) > limits.MAGNITUDE).any(axis=0)):
        raise SeqexpError(
            f"{place} has a value of {names[column]} beyond the limit of {limits.MAGNITUDE:.0e} "
            "training deviations. Mend it."
        )
