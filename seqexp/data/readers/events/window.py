"""The window in which events were observed, and the checks that their times lie in it in order."""

from dataclasses import replace

import numpy as np

from seqexp.data import limits
from seqexp.data.io.times import format_time, parse_setting
from seqexp.data.readers.events.timeline import EventBatch
from seqexp.errors import SeqexpError


def in_window(batch: EventBatch, start: str | None, end: str | None) -> EventBatch:
    """Give the settings' window to the sequences without one of their own, and check the times."""
    if start is not None:
        batch = replace(
            batch, start=_filled(batch.start, parse_setting("start", start, batch.dated))
        )
    if end is not None:
        batch = replace(batch, end=_filled(batch.end, parse_setting("end", end, batch.dated)))

    problem = f"is not {limits.BOUNDED}. Fix or remove it"
    _refuse_events(batch, ~limits.bounded(batch.times), problem)
    too_large = np.fmax(np.abs(batch.start), np.abs(batch.end)) > limits.MAGNITUDE
    _refuse_sequences(batch, too_large, f"the window's start and end must be {limits.BOUNDED}")

    steps = np.diff(batch.times, prepend=0)
    if batch.remainders is not None:
        steps += np.diff(batch.remainders, prepend=0)
    steps[batch.offsets[:-1][batch.lengths > 0]] = 0
    problem = "is earlier than the one before. Give absolute times in order, not gaps"
    _refuse_events(batch, steps < 0, problem)

    problem = "the window ends before it starts. Fix its start or end"
    _refuse_sequences(batch, batch.end < batch.start, problem)
    _refuse_outside(batch, batch.times < batch.start.repeat(batch.lengths), "before", "start")
    _refuse_outside(batch, batch.times > batch.end.repeat(batch.lengths), "after", "end")
    return batch


def _filled(edges: np.ndarray, default: float) -> np.ndarray:
    return np.where(np.isnan(edges), default, edges)


def _refuse_sequences(batch: EventBatch, faulty: np.ndarray, problem: str) -> None:
    if faulty.any():
        raise SeqexpError(f"{batch.name(int(faulty.argmax()))}: {problem}.")


def _refuse_events(batch: EventBatch, faulty: np.ndarray, problem: str) -> None:
    if faulty.any():
        row = int(faulty.argmax())
        sequence = batch.sequence_at(row)
        number = row - batch.offsets[sequence] + 1
        time = format_time(batch.times[row], batch.dated)
        raise SeqexpError(f"{batch.name(sequence)}: event {number}, at {time}, {problem}.")


def _refuse_outside(batch: EventBatch, faulty: np.ndarray, side: str, key: str) -> None:
    if faulty.any():
        edge = getattr(batch, key)[batch.sequence_at(int(faulty.argmax()))]
        problem = (
            f"is {side} the {key}, {format_time(edge, batch.dated)}. Remove it, or widen the "
            f"window with dataset.{key} or the column of {key}s"
        )
        _refuse_events(batch, faulty, problem)
