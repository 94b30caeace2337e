"""What the readers of tables and arrays share: their settings for forecasting and for time."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from seqexp.data.io.times import format_time
from seqexp.data.reader import Reader
from seqexp.data.readers.table.batch import SeriesBatch
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.data.readers.table.fitting import SeriesFitter
from seqexp.data.readers.table.temporal import (
    Continuations,
    find_cutoffs,
    pieces,
    scored_from,
    start_of_test,
)
from seqexp.data.record import Record, role_of
from seqexp.data.record_batch import Batched
from seqexp.data.splits import Division, SplitOptions, as_test_data, missing_splits, split_sizes
from seqexp.errors import SeqexpError


class Outlook(NamedTuple):
    """What a forecasting task needs of the data: its horizon, and whether it names a season."""

    horizon: int = 1
    seasonal: bool = False


@dataclass(kw_only=True)
class SeriesReader(Reader):
    """A record's data is a `Series`. The settings are described in `conf/dataset/table.yaml`.

    Attributes:
        outlook: None unless the task is to forecast. It is part of the cache key.
    """

    split_by: Literal["time", "id"] | None = None
    fill_gaps: bool = True
    own_scale: bool = True
    outlook: Outlook | None = field(default=None, init=False)

    def set_outlook(self, horizon: int, season: int) -> None:
        self.outlook = Outlook(horizon, seasonal=season > 1)

    @property
    def by_time(self) -> bool:
        """Whether the missing splits are the latest rows."""
        return self.split_by == "time" if self.split_by else self.outlook is not None

    def split_options(self) -> SplitOptions:
        if self.by_time and self.cross_validates:
            raise SeqexpError(
                "The series are split by time, and dataset.folds would train on their future. "
                "Leave it out, or hold out whole series with dataset.split_by=id."
            )
        if self.by_time and self.target_kind:
            raise SeqexpError("This task cannot be split by time. Unset dataset.split_by.")
        return super().split_options()

    def continued(self, records: Iterable[Record]) -> Iterable[Record]:
        """Other files for a run that was split by time are scored from where its test began."""
        records = self._joined(records)
        codec = self.trained_codec
        if self.reopened or not (self.by_time and isinstance(codec, SeriesCodec)):
            return records
        start = codec.settled.get("test_from") if codec.gap_scale else None
        if start is None:
            return records
        test = list(as_test_data(records))
        if any(r.data.times is None or r.data.dated != codec.dated for r in test):
            return records
        later = scored_from(test, start)
        when = format_time(start, codec.dated)
        if not later:
            raise SeqexpError(
                f"All rows of {self.root} are before {when}, in the period that the run has "
                "learned from. If the series are unrelated to its own, set dataset.split_by=id."
            )
        note = f"rows before {when}, where the run's test began, which are not scored"
        self.notes[f"{note} (dataset.split_by=id scores them)"] += _scored(test) - _scored(later)
        return later

    def _joined(self, records: Iterable[Record]) -> Iterable[Record]:
        if not self.follows("joined"):
            return records
        if self.target_kind or self.cross_validates or self.root is None:
            return records
        ids: dict[str, set[str]] = {}
        for batch in SeriesBatch.gather(records):
            if batch.context.any():  # The file itself divides its series.
                return records
            for split in batch.splits.counts():
                of_split = batch.ids[batch.splits.apply(split.__eq__, bool)]
                ids.setdefault(role_of(split), set()).update(of_split)
        shared = sum(map(len, ids.values())) > len(set().union(*ids.values()))
        if len(ids) == 1 or not (shared or self.by_time or self.outlook):
            return records
        continuations = Continuations(self.by_time, self.notes)
        joined = continuations.joined(records)
        if continuations.clash:
            self.training_error = SeqexpError(continuations.clash)
        return joined

    def divide(self, records: Iterable[Record]) -> Division:
        missing = missing_splits(split_sizes(records)) if self.by_time else ["train"]
        if "train" in missing:
            return super().divide(records)
        horizon = (self.outlook or Outlook()).horizon
        cutoffs = find_cutoffs(records, missing, self.holdout, horizon)
        start = cutoffs.times["test"] if "test" in missing else start_of_test(records)
        self.settled["test_from"] = start
        return Division(Batched(pieces(records, cutoffs.times)), cutoffs.description)

    def fit_series(self, fitter: SeriesFitter, train: Iterable[Record]) -> SeriesCodec:
        """Fit the codec. Only forecasting fills in absent rows and scales each series."""
        fitter = replace(fitter, similar_labels=self.similar_labels)
        if self.outlook is None:
            return fitter.fit(train, self.notes)
        fitter = replace(fitter, fill_gaps=self.fill_gaps, own_scale=self.own_scale)
        codec = fitter.fit(train, self.notes)
        if self.outlook.seasonal and self.fill_gaps and codec.gap_scale and not codec.grid:
            raise SeqexpError(
                "task.season needs a regular series, and these times have no common step. Round "
                "them to one, or count seasons and horizons in rows with dataset.fill_gaps=false."
            )
        return codec


def _scored(records: list[Record]) -> int:
    return sum(len(record.data.values) - record.data.context for record in records)
