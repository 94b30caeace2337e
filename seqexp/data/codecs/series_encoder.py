"""One sequence of measurements to its inputs and targets, whole or a piece at a time."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from seqexp.data import limits
from seqexp.data.corpus import Example
from seqexp.data.series import Series
from seqexp.data.targets import UNLABELLED
from seqexp.errors import SeqexpError

if TYPE_CHECKING:
    from seqexp.data.codecs.series import SeriesCodec

PERIODS = np.array([86_400, 7 * 86_400])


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
