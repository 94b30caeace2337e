"""Measurements to standardised inputs, and their labels to the targets of every task.

Each target that the data allows is there, so one cache serves all those tasks. Inputs and targets
never share a field.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from seqexp.data import limits
from seqexp.data.codec import BatchCodec
from seqexp.data.corpus import Corpus, Example
from seqexp.data.kinds import Masked, NextNumbers, TableRows, Target
from seqexp.data.labels import (
    UNLABELLED,
    UNSEEN,
    is_present,
    key_of,
    label_texts,
    masked,
    numbers_among,
)
from seqexp.data.readers.table.batch import SeriesBatch
from seqexp.data.readers.table.grid import Grid
from seqexp.data.readers.table.series import Series, series_of
from seqexp.data.record import Record
from seqexp.data.record_batch import RecordBatch
from seqexp.data.scaling import FEATURES, SEASONAL_FEATURES, RunningScale, filled_forward
from seqexp.data.targets import (
    Class,
    LabelSet,
    LabelTarget,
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
_PERIODS = np.array([86_400, 7 * 86_400])


@dataclass(frozen=True, kw_only=True)
class SeriesCodec(BatchCodec):
    """A record's data is a `Series`, or a plain (T, D) array.

    It gives the fields of `TableRows`, in which a missing value repeats the last known one, and
    those of `NextNumbers` and of its `targets`. `mixed` marks sequences whose label changes.

    Attributes:
        ids: Whether a plain array holds ids, with a column for each of `categorical`.
        gap_scale: The usual gap, then the mean and deviation of log(1 + gap / usual gap).
        cycles: Whether the time of day and of the week are inputs.
        taken: Lines on how each input column was taken.
        roles: Lines on the other columns.
        targets: The sequences' and the tokens' labels, as classes and as numbers, where they are.
        forecast: Some of `numeric`, or the label column.
        known: Those of `numeric` and then of `categorical` that are known in advance.
        grid: The fields of the `Grid` whose absent rows are filled in, if any.
        scales_each: Whether each series is also given, and forecast, on the scale of its own past.
        seasonal: The series that have seasonal features at the end of `values`. Fine-tuning keeps
            them whatever it forecasts, so that the backbone fits.
    """

    numeric: list[str]
    mean: list[float]
    deviation: list[float]
    categorical: list[str]
    symbols: list[list[str]]
    ids: bool
    gap_scale: list[float] | None
    dated: bool
    cycles: bool
    taken: list[str]
    roles: list[str]
    label_column: str | None
    targets: list[dict[str, Any]]
    forecast: list[str]
    known: list[str]
    grid: dict[str, Any] | None
    scales_each: bool
    seasonal: list[str]

    input_kind = TableRows
    target_kinds = (Class, Number, TokenClass, TokenNumber, NextClass, NextNumbers)

    @cached_property
    def by_kind(self) -> dict[type[Target], Any]:
        """Each of `targets`, and the next token's class if the tokens have classes."""
        targets: dict[type[Target], Any] = {}
        for target in map(LabelTarget.from_stored, self.targets):
            targets[type(target)] = target
            if isinstance(target, TokenClass):
                targets[NextClass] = NextClass(**asdict(target))
        return targets

    @cached_property
    def vocabularies(self) -> list[Vocabulary]:
        return [Vocabulary(symbols) for symbols in self.symbols]

    @property
    def forecasts_label(self) -> bool:
        return self.forecast == [self.label_column]

    @cached_property
    def forecast_columns(self) -> list[int]:
        """Where the forecast columns lie in `past`, if the label is forecast, or in `values`."""
        return [0] if self.forecasts_label else [self.numeric.index(n) for n in self.forecast]

    def declare_input(self) -> TableRows:
        masked_columns = len(self.numeric) + (self.gap_scale is not None)
        cyclic_columns = 2 * len(_PERIODS) if self.cycles else 0
        relative_columns = FEATURES * len(self.numeric) if self.scales_each else 0
        seasonal_columns = SEASONAL_FEATURES * len(self.seasonal)
        size = 2 * masked_columns + cyclic_columns + relative_columns + seasonal_columns
        return TableRows(size, list(map(len, self.symbols)))

    def declare_target(self, kind: type[Target]) -> Target:
        if kind is NextNumbers:
            return self._next_numbers()
        if kind not in self.by_kind:
            assert issubclass(kind, LabelTarget)
            raise SeqexpError(self._why_absent(kind))
        return self.by_kind[kind]

    def declare_masked(self) -> Masked:
        if self.scales_each:
            raise SeqexpError(
                "The run in init_from has each series' changes as inputs, which would give hidden "
                "values away. Train task=masked first, or that run with dataset.own_scale=false."
            )
        if not self.forecast:
            raise SeqexpError(
                "task=masked hides numbers, and no numeric column changes within a training "
                "sequence. Sequences of ids or categories can be masked as dataset=text."
            )
        return Masked(columns=self.forecast_columns)

    def _next_numbers(self) -> NextNumbers:
        if not self.forecast:
            raise SeqexpError(self._nothing_to_forecast())
        if self.forecasts_label:
            label = self.by_kind[TokenNumber]
            scale = np.array([[label.mean], [label.deviation]])
        else:
            scale = np.array([self.mean, self.deviation])[:, self.forecast_columns]
        counts = dict(zip(self.categorical, map(len, self.symbols), strict=True))
        from_end = np.arange(-SEASONAL_FEATURES * len(self.seasonal), 0)
        slots = dict(zip(self.seasonal, from_end.reshape(-1, SEASONAL_FEATURES), strict=True))
        return NextNumbers(
            self.forecast,
            scale,
            self.forecast_columns,
            is_input=not self.forecasts_label,
            own_scale=self.scales_each,
            known={name: counts.get(name, 0) for name in self.known},
            calendar=Grid(**self.grid) if self.grid else None,
            seasonal_slots={n: slots[s] for n, s in enumerate(self.forecast) if s in slots},
        )

    def inspect(self, corpus: Corpus, split: str, kind: type[Target]) -> None:
        if kind not in (Class, Number, LabelSet, Transcript):
            return
        mixed = np.flatnonzero(corpus.sequences["mixed"])
        if len(mixed):
            raise SeqexpError(
                f"The column {self.label_column} changes within {len(mixed):,} {split} "
                f"sequence(s) ({some(map(corpus.name, mixed.tolist()))}), and this task needs one "
                f"label for each. Fix them. {_FOR_TOKENS}"
            )
        worded = (corpus.sequences["label"] != UNLABELLED) & np.isnan(corpus.sequences["amount"])
        if kind is Number and worded.any():
            names = some(map(corpus.name, np.flatnonzero(worded).tolist()))
            raise SeqexpError(f"task=regression needs numbers. Fix the label of {names}.")

    def _why_absent(self, kind: type[LabelTarget]) -> str:
        classes, numbers = (TokenClass, TokenNumber) if kind.per_token else (Class, Number)
        if numbers in self.by_kind:
            return (
                "The labels are measurements, not classes. Use task=regression for one in each "
                "sequence, task=token_regression for one in each row, or task=forecasting."
            )
        if classes in self.by_kind:
            return (
                f"This task needs numbers, and the labels include {self._words(classes)}. Fix "
                f"them, or use task={'tagging' if kind.per_token else 'classification'}."
            )
        if self.targets and not kind.per_token:
            return f"The labels change within every training sequence. {_FOR_TOKENS}"
        if self.targets:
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
            "needs none, and nor does task=masked."
        )

    def _nothing_to_forecast(self) -> str:
        other = "name numeric columns with dataset.forecast=[NAME,...]"
        if self.label_column is None:
            return f"No numeric column changes within a training sequence. Add one, or {other}."
        if TokenNumber not in self.by_kind:
            return (
                f"task=forecasting needs numbers, and {self.label_column} holds "
                f"{self._words(TokenClass) or 'nothing'}. Use task=next_tag for the next class, "
                f"or {other}."
            )
        return (
            f"{self.label_column} never changes within a training sequence, so it has no next "
            f"value to forecast. Use task=regression, or {other}."
        )

    def _classes(self, kind: type[Class]) -> list[str]:
        return self.by_kind[kind].classes if kind in self.by_kind else []

    def _words(self, kind: type[Class]) -> str:
        """Some of the labels that are no numbers."""
        return some((repr(c[:40]) for c in self._classes(kind) if isinstance(key_of(c), str)), 3)

    def same_labels(self, other: Self) -> bool:
        def meaning(codec: Self) -> tuple[object, ...]:
            classes = codec._classes(Class), codec._classes(TokenClass)
            ahead = codec.known and (codec.known, (codec.grid or {}).get("periods", []))
            return codec.label_column, classes, codec.forecast, codec.labelling, ahead

        return meaning(self) == meaning(other)

    def relabelled(self, fresh: Self) -> Self:
        """These inputs' statistics and vocabularies, with the labels of other data."""
        if fresh.label_column in [*self.numeric, *self.categorical]:
            raise SeqexpError(
                f"{fresh.label_column} is an input of the run in init_from, so it cannot be the "
                f"label now. Train that run with dataset.columns.ignore=[{fresh.label_column}]."
            )
        known = [name for name in (*self.numeric, *self.categorical) if name in fresh.known]
        if new := sorted(set(fresh.known) - set(known)):
            raise SeqexpError(f"The run in init_from lacks {some(new)}. Train it with that input.")
        if fresh.scales_each and not self.scales_each:
            raise SeqexpError(
                "The run in init_from has one scale for all series, which ruins the forecasts of "
                "series that differ in size. Start from a forecasting run with "
                "dataset.own_scale=true, or accept the shared scale with dataset.own_scale=false."
            )
        grid = fresh.grid
        if grid and grid["periods"] and self.grid:  # The head has weights for these periods.
            grid = grid | {"periods": self.grid["periods"]}
        has_columns = fresh.forecasts_label or set(fresh.forecast) <= set(self.numeric)
        return replace(
            self,
            roles=fresh.roles,
            label_column=fresh.label_column,
            targets=fresh.targets,
            forecast=fresh.forecast if has_columns else [],
            known=known,
            grid=grid,
        )

    def explain(self) -> list[str]:
        lines = [*self.roles, *self.taken]
        levels = {"sequences": (Class, Number), "tokens": (TokenClass, TokenNumber)}
        for items, (classes, numbers) in levels.items():
            has_few_classes = 0 < len(self._classes(classes)) <= 10
            shown = numbers if numbers in self.by_kind and not has_few_classes else classes
            if shown in self.by_kind and not self.labelling:
                lines.append(f"labels of {items}: {self.by_kind[shown].summary()}")
        return [f"  {line}" for line in lines]

    def encode_batch(self, batch: RecordBatch, notes: Counter[str]) -> Corpus:
        parts: Iterable[SeriesBatch]
        if isinstance(batch, SeriesBatch):
            parts = [batch]
        elif arrays := SeriesBatch.of_arrays(list(batch)):
            parts = [arrays]
        else:
            parts = SeriesBatch.gather(replace(record, data=series_of(record)) for record in batch)
        return Corpus.concatenate([SeriesEncoder(self).encode(part, notes) for part in parts])

    def accept(self, value: Any) -> Any:
        """Take a (T, D) array, or a DataFrame of numbers, whose columns go by their names."""
        if isinstance(value, str):
            raise SeqexpError("Give a sequence as an array, or a file as a pathlib.Path.")
        if not hasattr(value, "columns") or all(map(str.isdecimal, self.numeric)):
            return value
        names = [name for name in value.columns if name in self.numeric]
        series = Series.of("The DataFrame", value[names or value.columns])
        return replace(series, names=tuple(names))

    def streamer(self) -> Callable[[Any], Example | None]:
        encoder = SeriesEncoder(self)

        def encode(piece: Any) -> Example | None:
            if piece is None or (isinstance(piece, np.ndarray) and not piece.size):
                return None
            record = Record("", self.accept(piece), place="The piece")
            batch = SeriesBatch.of([replace(record, data=series_of(record))])
            return encoder.encode(batch, Counter()).as_example()

        return encode


class SeriesEncoder:
    """Encodes a batch, or one sequence piece by piece, of which it keeps what the next needs."""

    def __init__(self, codec: SeriesCodec) -> None:
        self._codec = codec
        self._last_time = np.nan
        self._last_values: dict[str, np.ndarray] = {}
        self._scales = RunningScale()

    def encode(self, batch: SeriesBatch, notes: Counter[str]) -> Corpus:
        codec = self._codec
        if codec.ids:
            batch = self._as_ids(batch)
        if codec.grid:
            given = len(batch.values)
            grid = Grid(**codec.grid)
            self._refuse_absent_rows_before(batch, grid)
            batch = grid.filled(batch, codec.known)
            absent = len(batch.values) - given
            notes["absent rows, filled in as missing (dataset.fill_gaps)"] += absent
        standard = batch.numbers(codec.numeric) - codec.mean
        standard /= codec.deviation
        standard = _as_float32(standard, codec.numeric, batch)
        tokens = self._inputs(batch, standard, notes)
        if codec.scales_each:
            tokens |= self._on_own_scale(batch, tokens.get("values"))
        if batch.rows is not None:
            tokens["row"] = batch.rows
        if codec.grid:
            tokens["time"] = batch.clock
        if codec.known:
            ids = tokens.get("categories", standard[:, :0])
            inputs = [batch.numbers(codec.numeric), np.where(ids > 0, ids, np.nan), standard]
            is_known = np.isin([*codec.numeric, *codec.categorical, *codec.numeric], codec.known)
            tokens["known"] = np.hstack(inputs, dtype=np.float32).compress(is_known, axis=1)

        if TokenNumber in codec.by_kind:
            labels = codec.by_kind[TokenNumber].standardised(numbers_among(batch.tags))
            labels = _as_float32(labels[:, None], ["label"], batch)
            if codec.forecasts_label:
                standard = labels
                missing = np.isnan(labels)
                past = self._filled_forward("past", labels.copy(), batch)
                tokens["past"] = np.hstack([past, missing], dtype=np.float32)
        first_targets = batch.offsets[:-1] + batch.context
        is_target = np.arange(len(standard)) >= first_targets.repeat(batch.lengths)
        if codec.forecast:
            following = np.roll(standard.take(codec.forecast_columns, axis=1), -1, axis=0)
            following[~np.roll(is_target, -1)] = np.nan
            following[batch.offsets[1:] - 1] = np.nan
            tokens["next"] = following
            tokens["next_count"] = (~np.isnan(following)).sum(axis=1, dtype=np.int32)
        return Corpus(batch.offsets, tokens).merged(self._labels(batch, is_target, notes))

    def _refuse_absent_rows_before(self, piece: SeriesBatch, grid: Grid) -> None:
        if piece.times is None or np.isnan(self._last_time):
            return
        pair = piece.at_rows(np.zeros(2, int), np.array([2]))
        pair = replace(pair, times=np.array([self._last_time, piece.times[0]]))
        if len(grid.filled(pair).values) > 2:
            raise SeqexpError(
                f"{piece.name(0)} skips rows after the one before it. Begin it with those rows, "
                "and write NaN for their values."
            )

    def _as_ids(self, batch: SeriesBatch) -> SeriesBatch:
        columns = len(self._codec.categorical)
        if not batch.categories and batch.values.shape[1] != columns:
            raise SeqexpError(
                f"{batch.name(0)} has {batch.values.shape[1]} column(s) of ids, and the training "
                f"data had {columns}."
            )
        return batch.as_ids()

    def _labels(self, batch: SeriesBatch, is_target: np.ndarray, notes: Counter[str]) -> Corpus:
        """The fields of all targets. Only the task knows whether a text among numbers matters."""
        tags = masked(batch.tags, is_target)
        amounts = numbers_among(batch.label)
        as_numbers = replace(batch, label=amounts, tags=numbers_among(tags))
        as_classes = batch
        if TokenClass in self._codec.by_kind:
            as_classes = replace(batch, tags=label_texts(tags))
        unknown = np.where(is_present(batch.label), UNSEEN, UNLABELLED).astype(np.int32)
        sequences = {"label": unknown, "amount": amounts, "mixed": batch.mixed}
        corpus = Corpus(batch.offsets, {}, sequences)
        for target in self._codec.by_kind.values():
            labelled = as_numbers if isinstance(target, Number) else as_classes
            corpus = corpus.merged(target.encode(labelled, batch.lengths, notes))
        if "past_tag" in corpus.tokens and not is_target.all():
            # The labels of the context are no targets, but they are known.
            corpus.tokens["past_tag"] = self._codec.by_kind[NextClass].ids(batch.tags)
        return corpus

    def _inputs(
        self, batch: SeriesBatch, standard: np.ndarray, notes: Counter[str]
    ) -> dict[str, np.ndarray]:
        codec = self._codec
        tokens = {}
        if codec.categorical:
            ids = [
                batch.texts(name, vocabulary.symbols).encode(vocabulary, notes, f"values of {name}")
                for name, vocabulary in zip(codec.categorical, codec.vocabularies, strict=True)
            ]
            tokens["categories"] = np.column_stack(ids)
        values = np.hstack([standard, *self._from_times(batch)], dtype=np.float32)
        if values.size:
            width = standard.shape[1]
            missing = np.isnan(values[:, : width + (codec.gap_scale is not None)])
            count = np.count_nonzero(missing) - np.count_nonzero(missing[:, width:])
            notes["missing values, which the model sees as a mask"] += int(count)
            tokens["values"] = self._filled_forward("values", values, batch)
            tokens["missing"] = missing
        return tokens

    def _on_own_scale(self, batch: SeriesBatch, values: np.ndarray | None) -> dict[str, np.ndarray]:
        """The fields that `NextNumbers` then has, and `values` with further columns."""
        codec = self._codec
        series = batch.numbers(codec.numeric)
        tokens = {}
        if values is not None:
            relative = self._scales(series, batch.offsets).relative.reshape(len(series), -1)
            seasonal = np.zeros((len(series), SEASONAL_FEATURES * len(codec.seasonal)), np.float32)
            tokens["values"] = np.hstack([values, relative, seasonal])
        if codec.forecasts_label:
            tokens["observed"] = numbers_among(batch.tags)[:, None].astype(float)
        elif codec.forecast:
            tokens["observed"] = series.take(codec.forecast_columns, axis=1)
        return tokens

    def _from_times(self, batch: SeriesBatch) -> list[np.ndarray]:
        """Columns for the gap since the row before, and for the time of day and of the week."""
        codec = self._codec
        if codec.gap_scale is None:
            return []
        if batch.times is None or batch.dated != codec.dated:
            kind = "dates" if codec.dated else "numbers"
            raise SeqexpError(f"{batch.name(0)} needs times that are {kind}, as in training.")
        if batch.times[0] < self._last_time:
            raise SeqexpError(f"{batch.name(0)} begins before the one before it ended.")
        gaps = batch.gaps()
        gaps[0] = batch.times[0] - self._last_time
        self._last_time = batch.times[-1]
        usual, mean, deviation = codec.gap_scale
        columns = [(np.log1p(gaps / usual)[:, None] - mean) / deviation]
        if codec.cycles:
            angles = 2 * np.pi * (batch.times[:, None] % _PERIODS) / _PERIODS
            columns += [np.sin(angles), np.cos(angles)]
        return columns

    def _filled_forward(self, field: str, values: np.ndarray, batch: SeriesBatch) -> np.ndarray:
        """In place, each NaN becomes its sequence's last value before it, or the training mean."""
        filled_forward(values, batch.offsets, self._last_values.get(field, 0))
        self._last_values[field] = values[-1].copy()
        return values


def _as_float32(standard: np.ndarray, names: list[str], batch: SeriesBatch) -> np.ndarray:
    """Refuse what would overflow, as a column with a tiny deviation could."""
    beyond = np.abs(standard) > limits.MAGNITUDE
    if beyond.any():
        row, column = np.argwhere(beyond)[0]
        raise SeqexpError(
            f"{batch.name(batch.sequence_at(row))} has a value of {names[column]} beyond the limit "
            f"of {limits.MAGNITUDE:.0e} training deviations. Fix it."
        )
    return standard.astype(np.float32)
