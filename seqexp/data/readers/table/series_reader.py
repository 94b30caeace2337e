"""What the readers of tables and arrays share: their settings for forecasting and for time."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from seqexp.data.codec import Codec
from seqexp.data.io.times import format_time
from seqexp.data.kinds import Target
from seqexp.data.labels import is_present, numbers_among
from seqexp.data.reader import Reader
from seqexp.data.readers.table.batch import SeriesBatch, changes
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.data.readers.table.fitting import SeriesFitter
from seqexp.data.readers.table.grid import Grid
from seqexp.data.readers.table.last_horizon import SeriesEnds
from seqexp.data.readers.table.temporal import (
    Cutoffs,
    find_cutoffs,
    last_horizons,
    pieces,
    rejoined,
    scored_from,
    share_a_clock,
    start_of_test,
    with_histories,
)
from seqexp.data.readers.table.windows import are_windows
from seqexp.data.record import Record, role_of
from seqexp.data.record_batch import Batched
from seqexp.data.splits import Division, SplitOptions, as_test_data, missing_splits, split_sizes
from seqexp.data.targets import NextClass
from seqexp.errors import SeqexpError


class Outlook(NamedTuple):
    """How many later rows a task predicts, and if they are classes. See `set_outlook`."""

    horizon: int = 1
    season: int = 1
    last: bool = False
    classes: bool = False


@dataclass(kw_only=True)
class SeriesReader(Reader):
    """A record's data is a `Series`. The settings are described in `conf/dataset/table.yaml`.

    Attributes:
        outlook: None unless the task predicts later rows. It is part of the cache key.
    """

    split_by: Literal["time", "id"] | None = None
    fill_gaps: bool = True
    own_scale: bool = True
    outlook: Outlook | None = field(default=None, init=False)

    _share_a_clock = False

    @abstractmethod
    def fitter(self) -> SeriesFitter:
        """What the files and the settings fix of the codec. It is called after `read`."""

    def set_target(self, kind: type[Target]) -> None:
        super().set_target(kind)
        self.outlook = Outlook(classes=True) if kind is NextClass else None

    def set_outlook(self, horizon: int, season: int, last: bool) -> None:
        self.outlook = Outlook(horizon, season, last)

    @property
    def by_time(self) -> bool:
        """Whether the missing splits are the latest rows."""
        if self.split_by or self.outlook is None:
            return self.split_by == "time"
        return self._share_a_clock or not self.outlook.classes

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
        if self.outlook and self.outlook.classes:
            self._share_a_clock = share_a_clock(records)
        records = self._joined(records)
        codec = self.trained_codec
        if self.reopened or self.split_by == "id" or not isinstance(codec, SeriesCodec):
            return records
        test = list(as_test_data(records))
        if codec.gap_scale and any(
            r.data.times is None or r.data.dated != codec.dated for r in test
        ):
            return records  # The codec refuses them.
        if self.outlook and self.outlook.last and "test" in codec.settled.get("last_horizon", ()):
            batches = list(SeriesBatch.gather(test))
            ends = SeriesEnds(batches, self._targets, Grid(**codec.grid) if codec.grid else None)
            last = Cutoffs({"test": -self.outlook.horizon}, {}, ends.steps)
            scored = (replace(b, context=last.context(b, "test").clip(b.context)) for b in batches)
            records = test = list(chain.from_iterable(scored))
        start = codec.settled.get("test_from")
        if start is None or not codec.gap_scale:
            return records
        later = scored_from(test, start)
        when = "each id's cut-off" if isinstance(start, dict) else format_time(start, codec.dated)
        if not later:
            raise SeqexpError(
                f"All rows of {self.root} are before {when}, in the period that the run has "
                "learned from. If the series are unrelated to its own, set dataset.split_by=id."
            )
        note = f"rows before {when}, where the run's test began, which are not scored"
        self.notes[f"{note} (dataset.split_by=id scores them)"] += _scored(test) - _scored(later)
        return later

    def _joined(self, records: Iterable[Record]) -> Iterable[Record]:
        if not self.follows("joined") or self.target_kind or self.cross_validates or not self.root:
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
        return with_histories(records, self.by_time, "wide" in self.settled, self.notes, self.ask)

    def divide(self, records: Iterable[Record]) -> Division:
        options = self.split_options()
        missing = missing_splits(split_sizes(records))
        if "train" in missing:
            return super().divide(records)
        self._refuse_windows(records, has_test=not (options.folds or "test" in missing))
        if not self.by_time:
            return super().divide(records)
        cutoffs = self._cutoffs(records, missing)
        self.settled["test_from"] = start_of_test(Batched(pieces(records, cutoffs)))
        return Division(Batched(pieces(records, cutoffs)), cutoffs.description)

    def _cutoffs(self, records: Iterable[Record], missing: list[str]) -> Cutoffs:
        horizon, season, is_last, _ = self.outlook or Outlook()
        if self.reopened:  # It is divided as it was, whichever origins are now scored.
            is_last = "last_horizon" in self.settled_choices
        if not (is_last and missing):
            return find_cutoffs(records, self._has_target, missing, self.holdout, horizon)
        self.settled["last_horizon"] = missing
        parts = chain.from_iterable(batch.by_split() for batch in SeriesBatch.gather(records))
        train = [part for split, part in parts if split == "train"]
        timed = self.fill_gaps and all(batch.times is not None for batch in train)
        grid = Grid.find(train, self.fitter().zone) if timed else None
        ends = SeriesEnds(train, self._targets, grid)
        why = ends.leak(season)
        if why is None:
            return last_horizons(ends, missing, horizon)
        # One horizon would test only a few of the series, unless most reach the latest time.
        share = 0 if np.median(ends.ends()) == ends.ends().max() else self.holdout
        if share:
            self.settled["last_horizon"] = []
        times, spans, _ = find_cutoffs(records, self._has_target, missing, share, horizon)
        return Cutoffs(times, {split: f"{span}, as {why}" for split, span in spans.items()})

    def together(self, train: Iterable[Record], valid: Iterable[Record]) -> Iterable[Record]:
        if self.by_time and list(self.run_splits.held_out) == ["test"]:
            raise SeqexpError(
                "The test is cut from the training rows, so a refit on the validation split could "
                "learn its future. Name that split test, or set trainer.refit=false."
            )
        if any(batch.context.any() for batch in SeriesBatch.gather(valid)):
            return rejoined(train, valid)
        return super().together(train, valid)

    def _refuse_windows(self, records: Iterable[Record], has_test: bool) -> None:
        if self.allow_repeats or self.target_kind or self.fitter().ids:
            return
        if are_windows(records, has_test, self.by_time):
            self.ask(
                "The sequences overlap, as windows that were cut from one series do, so the test "
                "would score rows that the model has trained on. For task=forecasting, give each "
                "series whole, since every row is then forecast from those before it. Or put the "
                "earlier windows in a file named train and the later ones in one named test, or "
                "name each window's recording as its group. If the overlap belongs to the task, "
                "set dataset.allow_repeats=true."
            )

    def _has_target(self, batch: SeriesBatch) -> np.ndarray:
        """(N,) which rows count towards a cut-off. A file may go on with covariates alone."""
        if self.outlook is None or self.outlook.classes:
            known = is_present(batch.tags)
        else:
            known = is_present(np.fmax.reduce(self._targets(batch), axis=1, initial=np.nan))
        # Where there is no target at all, a later error says why.
        return np.logical_or(known, not known.any())

    def _targets(self, batch: SeriesBatch) -> np.ndarray:
        """(N, K) the numbers to forecast, with NaN in any other column."""
        codec = self.trained_codec
        known = codec if isinstance(codec, SeriesCodec) and not self.reopened else self.fitter()
        names = batch.names or list(map(str, range(batch.values.shape[1])))
        chosen = np.isin(names, known.forecast or ())
        if chosen.any():
            return batch.values[:, chosen]
        if known.label_column:
            return numbers_among(batch.tags)[:, None]
        changing = [changes(column, batch.offsets).any() for column in batch.values.T]
        return np.where(changing & ~np.isin(names, known.known), batch.values, np.nan)

    def fit(self, train: Iterable[Record]) -> Codec:
        """Only forecasting fills in absent rows and scales each series."""
        fitter = replace(
            self.fitter(), similar_labels=self.similar_labels, needs_labels=self.needs_labels
        )
        if self.outlook is None or self.outlook.classes:
            return fitter.fit(train, self.notes)
        fitter = replace(fitter, fill_gaps=self.fill_gaps, own_scale=self.own_scale)
        codec = fitter.fit(train, self.notes)
        if self.outlook.season > 1 and self.fill_gaps and codec.gap_scale and not codec.grid:
            raise SeqexpError(
                "task.season needs a regular series, and these times have no common step. Round "
                "them to one, or count seasons and horizons in rows with dataset.fill_gaps=false."
            )
        return codec


def _scored(records: list[Record]) -> int:
    return sum(len(record.data.values) - record.data.context for record in records)
