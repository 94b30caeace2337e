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
from seqexp.data.codec import Codec, Record
from seqexp.data.corpus import Example
from seqexp.data.labels import UNLABELLED, Labels
from seqexp.data.readers.table.series import Series
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import SeqexpError

if TYPE_CHECKING:
    pass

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

    def same_labels(self, other: Self) -> bool:
        def meaning(codec: Self) -> tuple[object, ...]:
            return (
                codec.label_column,
                codec.labels["classes"],
                codec.tags["classes"],
                codec.forecast,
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
            if target.exists:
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
