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

from seqexp.data.codec import Codec, Record
from seqexp.data.codecs.series_encoder import PERIODS, SeriesEncoder
from seqexp.data.corpus import Example
from seqexp.data.series import Series
from seqexp.data.targets import Target
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import SeqexpError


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
    """The sequences' labels, as a `Target`'s fields."""
    tags: dict[str, Any]
    """The tokens' labels, likewise."""
    forecast: list[str]
    """Some of `numeric`, or the label column."""

    @cached_property
    def label(self) -> Target:
        return Target(**self.labels)

    @cached_property
    def tag(self) -> Target:
        return Target(**self.tags)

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
