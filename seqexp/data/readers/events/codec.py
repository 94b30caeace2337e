"""Events to gaps and marks. Each token holds one event, and has the next as its target."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from seqexp.data.blocks import Encoded
from seqexp.data.categorical import Categorical
from seqexp.data.codec import Codec
from seqexp.data.corpus import Example
from seqexp.data.kinds import Events, NextEvent, Target
from seqexp.data.moments import moments
from seqexp.data.readers.events.tick import tick_of
from seqexp.data.readers.events.timeline import SECONDS, EventBlock
from seqexp.data.record import Record
from seqexp.data.vocabulary import Vocabulary, rank_symbols
from seqexp.errors import SeqexpError

_GAPS_COMPARED = 1_000_000


@dataclass(frozen=True, kw_only=True)
class EventCodec(Codec):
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
        scales = self.mean_gap, self.tie, self.log_mean, self.log_deviation
        return NextEvent(self.symbols, *scales, self.date_unit)

    def describe(self) -> dict[str, float]:
        unit = f" in {self.date_unit}" if self.date_unit else ""
        clock = {f"resolution{unit}": self.resolution, "ties below": self.tie}
        marks = {"marks": len(self.symbols) - 1} if self.symbols else {}
        return {**marks, **{name: float(f"{time:.3g}") for name, time in clock.items()}}

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        return self.encode_block(EventBlock.of([record]), notes).example()

    def encode_block(self, block: EventBlock, notes: Counter[str]) -> Encoded:
        self._check_kind(block)
        gaps, event, lengths = block.gaps(self.date_unit), block.scored(), block.tokens
        last = lengths.cumsum() - 1
        tied = event & (gaps < self.tie)
        notes["tied events"] += int((tied & (gaps == 0)).sum())
        notes["gaps so short that they are scored as ties"] += int((tied & (gaps > 0)).sum())
        notes["sequences with no event to score"] += int((lengths == 1).sum())

        previous = np.zeros((len(gaps), 2), np.float32)
        previous[1:, 0] = (np.log(gaps[:-1].clip(self.tie)) - self.log_mean) / self.log_deviation
        previous[last + 1 - lengths] = 0, 1
        tokens = {
            "previous": previous,
            "low": np.where(tied, 0, gaps - event * self.resolution / 2),
            "width": np.where(tied, self.tie, self.resolution),
            "event": event.astype(np.uint8),
        }
        if self.symbols:
            marks = block.marks or Categorical.of([])
            tokens["previous_mark"] = block.by_token(marks.ids(self.vocabulary, notes, "marks"), 0)
            tokens["mark"] = np.roll(tokens["previous_mark"], -1) * event
        elif block.marks:
            notes["marks ignored, since the training data has none"] += len(block.marks)

        seen_until = block.by_token(block.times, block.start)[last]
        static = {"until": np.where(np.isnan(block.end), seen_until, block.end)}
        if block.true_loss is not None:
            static["true_loss"] = block.true_loss
        return Encoded(lengths, tokens, static)

    def accept(self, value: Any) -> NoReturn:
        # Only the reader knows the window, and how times are spelled.
        raise SeqexpError("Give events in a DataFrame, or in a file as a pathlib.Path.")

    def _check_kind(self, block: EventBlock) -> None:
        if block.dated != bool(self.date_unit):
            kinds = ["numbers", "dates"]
            raise SeqexpError(
                f"The times of {block.ids[0]} are {kinds[block.dated]}, but in the training data "
                f"they are {kinds[not block.dated]}. Give the same kind."
            )
        if self.symbols and block.marks is None and len(block.times):
            raise SeqexpError(
                f"{block.id_at(0)} has no marks, but the training data has. Add them, or train "
                "with dataset.marked=false."
            )


def fit_events(train: Iterable[Record], date_unit: str, resolution: float | None) -> EventCodec:
    """The records are sequences, or blocks of them."""
    unit = date_unit if next(iter(train)).data.dated else None
    marks: Counter[str] = Counter()
    observed, events, largest, shortest, sample, times = 0.0, 0, 0.0, np.inf, [], []
    for block in EventBlock.all_of(train):
        gaps, scored, counts = block.gaps(unit), block.scored(), block.tokens - 1
        if events < _GAPS_COMPARED:
            sample.append(
                gaps[scored][(events + counts.cumsum() - counts < _GAPS_COMPARED).repeat(counts)]
            )
            times.append(block.times)
        marks.update(block.marks.counts() if block.marks else ())
        observed, events = observed + gaps.sum(), events + counts.sum()
        # With their remainders, times are exact, and only the gaps are rounded.
        sizes = gaps * scored
        if block.remainders is None:
            sizes = np.abs(block.by_token(block.times, 0)) / SECONDS[unit or "seconds"]
        sizes = np.maximum.reduceat(sizes, block.tokens.cumsum() - block.tokens)
        apart = scored & (gaps > 2 * np.spacing(sizes).repeat(block.tokens))
        largest, shortest = max(largest, sizes.max()), gaps.min(initial=shortest, where=apart)
    if shortest == np.inf:
        raise SeqexpError(
            "No training sequence has two events at different times. Check dataset.columns.id and "
            "dataset.columns.time, or give a window with dataset.start and dataset.end."
        )
    if resolution is None:
        seconds = SECONDS[unit or "seconds"]
        tick = tick_of(np.concatenate(sample), np.concatenate(times), largest, seconds)
        resolution = min(shortest, tick)
        tie = shortest / 2
    else:
        tie = resolution / 2
    every = (block.gaps(unit)[block.scored(), None] for block in EventBlock.all_of(train))
    (mean,), (deviation,) = moments(np.log(gaps.clip(tie)) for gaps in every)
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
