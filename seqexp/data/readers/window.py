"""The window in which a sequence of events was observed."""

import math
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from seqexp.data import limits
from seqexp.data.codecs.events import Timeline
from seqexp.errors import SeqexpError


def in_window(line: Timeline, start: str | None, end: str | None, place: str) -> Timeline:
    """`line` with the settings' window where it has none of its own, once its times are sound."""
    first = moment("start", start, line.dated) if line.start is None else line.start
    last = moment("end", end, line.dated) if line.end is None else line.end

    def refuse(bad: np.ndarray, problem: str) -> None:
        if bad.any():
            time = spell(line.times[bad.argmax()], line.dated)
            raise SeqexpError(f"{place}: event {bad.argmax() + 1}, at {time}, {problem}.")

    refuse(~limits.bounded(line.times), f"is not {limits.BOUNDED}. Mend or remove it")
    if not limits.bounded(np.array([first or 0, last or 0])).all():
        raise SeqexpError(f"{place}: the window's start and end must be {limits.BOUNDED}.")
    refuse(
        np.diff(line.times, prepend=-np.inf) < 0,
        "is earlier than the one before. Give absolute times in order, not gaps",
    )
    fix = "Remove it, or widen the window with dataset.{0} or the column of {0}s"
    if first is not None:
        if last is not None and last < first:
            raise SeqexpError(f"{place}: the window ends before it starts. Mend its start or end.")
        problem = f"is before the start, {spell(first, line.dated)}. {fix.format('start')}"
        refuse(line.times < first, problem)
    if last is not None:
        refuse(
            line.times > last, f"is after the end, {spell(last, line.dated)}. {fix.format('end')}"
        )
    return replace(line, start=first, end=last)


def spell(time: float, dated: bool) -> float | str:
    """A time as the user would write it."""
    if dated:
        with suppress(ValueError, OverflowError):  # Python has no year 0.
            return datetime.fromtimestamp(time, UTC).replace(tzinfo=None).isoformat(" ")
    return float(time)


def moment(key: str, text: str | None, dated: bool) -> float | None:
    if text is None:
        return None
    try:
        if dated:
            date = datetime.fromisoformat(text)
            return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
        if math.isfinite(float(text)):
            return float(text)
    except ValueError:
        pass
    kind = "dates, so write it as YYYY-MM-DD or YYYY-MM-DDTHH:MM" if dated else "numbers"
    raise SeqexpError(f"dataset.{key}={text} is not a time here: the files' times are {kind}.")
