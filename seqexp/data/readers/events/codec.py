"""Events to gaps and marks. Each token holds one event, and has the next as its target."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from seqexp.data.codec import BatchCodec
from seqexp.data.corpus import Corpus, offsets_of
from seqexp.data.kinds import Events, NextEvent, Target
from seqexp.data.moments import moments
from seqexp.data.readers.events.tick import tick_of
from seqexp.data.readers.events.timeline import SECONDS, EventBatch
from seqexp.data.record import Record
from seqexp.data.record_batch import Batched, RecordBatch
from seqexp.data.vocabulary import Vocabulary, rank_symbols
from seqexp.errors import SeqexpError

_GAPS_COMPARED = 1_000_000


@dataclass(frozen=True, kw_only=True)
class EventCodec(BatchCodec):
    """A sequence with n scored events has n + 1 tokens.

    Where `event` is 1, the next event came after a gap between `low` and `low + width`, with
    `mark`. In the last token it is 0: no event came for the time `low`, which is 0 if the
    window's end is unknown. The inputs are `previous` (T, 2), the standardised log of the gap
    before and a flag for there being none, and `previous_mark`.

    Attributes:
        date_unit: The unit of gaps between dates. None where times are numbers.
        resolution: The clock's tick. A gap stands for all those within half a tick of it.
        tie: A tie stands for all gaps below this.
        mean_gap: The time observed in training, over the number of events.
        symbols: The marks. Empty where there are none.
    """

    date_unit: str | None
    resolution: float
    tie: float
    mean_gap: float
    log_mean: float
    log_deviation: float
    symbols: list[str]

    input_kind = Events
    target_kinds = (NextEvent,)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.symbols)

    def declare_input(self) -> Events:
        return Events(len(self.symbols))

    def declare_target(self, kind: type[Target]) -> NextEvent:
        return NextEvent(
            self.symbols, self.mean_gap, self.tie, self.log_mean, self.log_deviation, self.date_unit
        )

    def describe(self) -> dict[str, float]:
        unit = f" in {self.date_unit}" if self.date_unit else ""
        clock = {f"resolution{unit}": self.resolution, "ties below": self.tie}
        marks = {"marks": len(self.symbols) - 1} if self.symbols else {}
        return {**marks, **{name: float(f"{time:.3g}") for name, time in clock.items()}}

    def encode_batch(self, batch: RecordBatch, notes: Counter[str]) -> Corpus:
        parts = EventBatch.gather(Batched([batch]))
        return Corpus.concatenate([self._encode(part, notes) for part in parts])

    def _encode(self, batch: EventBatch, notes: Counter[str]) -> Corpus:
        self._require_same_kind(batch)
        gaps = batch.gaps(self.date_unit)
        event = batch.scored()
        offsets = offsets_of(batch.token_counts)
        tied = event & (gaps < self.tie)
        notes["tied events"] += int((tied & (gaps == 0)).sum())
        notes["gaps so short that they are scored as ties"] += int((tied & (gaps > 0)).sum())
        notes["sequences with no event to score"] += int((batch.token_counts == 1).sum())

        previous = np.zeros((len(gaps), 2), np.float32)
        previous[1:, 0] = (np.log(gaps[:-1].clip(self.tie)) - self.log_mean) / self.log_deviation
        previous[offsets[:-1]] = 0, 1
        tokens = {
            "previous": previous,
            "low": np.where(tied, 0, gaps - event * self.resolution / 2),
            "width": np.where(tied, self.tie, self.resolution),
            "event": event.astype(np.uint8),
        }
        if self.symbols:
            marks = np.zeros(0, np.int32)
            if batch.marks is not None:
                marks = batch.marks.encode(self.vocabulary, notes, "marks")
            tokens["previous_mark"] = batch.by_token(marks, 0)
            tokens["mark"] = np.roll(tokens["previous_mark"], -1) * event
        elif batch.marks is not None:
            notes["marks ignored, since the training data has none"] += len(batch.marks)

        last_times = batch.by_token(batch.times, batch.start)[offsets[1:] - 1]
        sequences = {"until": np.where(np.isnan(batch.end), last_times, batch.end)}
        if batch.true_loss is not None:
            sequences["true_loss"] = batch.true_loss
        return Corpus(offsets, tokens, sequences)

    def accept(self, value: Any) -> NoReturn:
        # Only the reader knows the window, and how times are spelled.
        raise SeqexpError("Give events in a DataFrame, or in a file as a pathlib.Path.")

    def _require_same_kind(self, batch: EventBatch) -> None:
        if batch.dated != bool(self.date_unit):
            found, trained = ("dates", "numbers") if batch.dated else ("numbers", "dates")
            raise SeqexpError(
                f"The times of {batch.ids[0]} are {found}, but in the training data they are "
                f"{trained}. Give the same kind."
            )
        if self.symbols and batch.marks is None and len(batch.times):
            raise SeqexpError(
                f"{batch.ids[batch.sequence_at(0)]} has no marks, but the training data has. Add "
                "them, or train with dataset.marked=false."
            )


def fit_events(train: Iterable[Record], date_unit: str, resolution: float | None) -> EventCodec:
    """Without a `resolution`, the clock's tick is found from the first gaps."""
    unit = date_unit if next(EventBatch.gather(train)).dated else None
    seconds = SECONDS[unit or "seconds"]
    marks: Counter[str] = Counter()
    observed = 0.0
    events = 0
    largest = 0.0
    shortest = np.inf
    first_gaps = []
    first_times = []
    for batch in EventBatch.gather(train):
        gaps = batch.gaps(unit)
        scored = batch.scored()
        lengths = batch.token_counts
        starts = offsets_of(lengths)[:-1]
        if events < _GAPS_COMPARED:
            events_before = events + starts - np.arange(len(batch))
            first_gaps.append(gaps[scored & (events_before < _GAPS_COMPARED).repeat(lengths)])
            first_times.append(batch.times)
        if batch.marks is not None:
            marks.update(batch.marks.counts())
        observed += gaps.sum()
        events += scored.sum()
        if batch.remainders is None:
            magnitudes = np.abs(batch.by_token(batch.times, 0)) / seconds
        else:
            # With their remainders, times are exact, and only the gaps are rounded.
            magnitudes = gaps * scored
        magnitudes = np.maximum.reduceat(magnitudes, starts)
        largest = max(largest, magnitudes.max())
        beyond_rounding = scored & (gaps > 2 * np.spacing(magnitudes).repeat(lengths))
        shortest = gaps.min(initial=shortest, where=beyond_rounding)
    if shortest == np.inf:
        raise SeqexpError(
            "No training sequence has two events at different times. Check dataset.columns.id and "
            "dataset.columns.time, or give a window with dataset.start and dataset.end."
        )
    if resolution is None:
        tick = tick_of(np.concatenate(first_gaps), np.concatenate(first_times), largest, seconds)
        resolution = min(shortest, tick)
        tie = shortest / 2
    else:
        tie = resolution / 2
    scored_gaps = (batch.gaps(unit)[batch.scored(), None] for batch in EventBatch.gather(train))
    (mean,), (deviation,) = moments(np.log(gaps.clip(tie)) for gaps in scored_gaps)
    return EventCodec(
        date_unit=unit,
        resolution=float(resolution),
        tie=float(tie),
        mean_gap=float(observed / events),
        log_mean=mean,
        # Evenly spaced events differ by rounding alone, which must not be magnified.
        log_deviation=max(deviation, 0.01),
        symbols=rank_symbols(marks) if marks else [],
    )
