"""The columns in which a manifest gives a part of a recording: its times and its channel."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from seqexp.data.io.audio import Span
from seqexp.data.io.cells import Cells, numbers
from seqexp.data.io.files import warn_once
from seqexp.data.io.tables import decimal_in
from seqexp.data.readers.speech.supervision import Options, Source, TimeUnit, span_of
from seqexp.errors import SeqexpError

PART_NAMES: dict[str, tuple[str, ...]] = {
    "offset": ("offset",),
    "start": ("start", "start_time", "begin", "begin_time"),
    "end": ("end", "end_time"),
    "stop": ("stop",),
    "duration": ("duration",),
    "channel": ("channel",),
}
"""NeMo has `offset` and `duration`, in seconds. SpeechBrain has `start` and `stop`, in samples."""

_SCALES: dict[TimeUnit, int] = {"seconds": 1, "milliseconds": 1000, "samples": 1}
_UNKNOWN = ("nan", "na", "n/a", "none", "null")
_SIDES = {"a": 0, "b": 1, "left": 0, "right": 1}
_LEAST_ROUNDING = 0.05
"""Decoders of MP3 differ by this many seconds on a recording's length."""
_FEWEST_SAMPLES = 400
"""No utterance is shorter than this, a single frame at 16 kHz."""
_UNUSED = "dataset.columns.start=false dataset.columns.end=false dataset.columns.duration=false"

Rows = dict[int, dict[str, str]]


def with_parts(path: Path, rows: Rows, options: Options) -> Iterator[tuple[Source, str]]:
    """For each row, a source that still lacks its file, and advice in case it does not fit."""
    times = _times(path, rows, options)
    unit = options.time_unit or _unit(path, times)
    advice = (
        f"The times were taken as {unit}. Give another dataset.time_unit (seconds, milliseconds or "
        f"samples), or if the files are already cut, set {_UNUSED}."
    )
    of_parts = any(row.get("offset") for row in times.values())
    rounding = _rounding([row["duration"] for row in times.values() if "duration" in row])
    for (number, row), channels in zip(times.items(), _channels(path, rows, options), strict=True):
        place = f"{path}, row {number}"
        source = Source(path, channels=channels, or_mono="channel" not in options.columns)
        if row.keys() - {"duration", "offset"} or (of_parts and "offset" in row):
            yield replace(source, spans=(_span(row, unit, place),)), advice
        elif row.get("duration", 0) > 0:
            span = span_of(0, row["duration"], place)
            yield replace(source, spans=(span,), rounding=rounding), ""
        else:
            yield source, ""


def _rounding(durations: list[float]) -> float:
    """A rounded duration lacks up to half of the last digit that its column shows."""
    return (_LEAST_ROUNDING if any(duration % 1 for duration in durations) else 0.5) + 1e-9


def _span(row: dict[str, float], unit: TimeUnit, place: str) -> Span:
    start = row.get("start", row.get("offset", 0))
    end = row.get("end", row.get("stop"))
    scale = _SCALES[unit]
    # SpeechBrain reads to the end where stop equals start, and Kaldi where the end is -1.
    if end == -1 or row.get("stop") == start:
        end = None
    elif end is not None:
        end /= scale
    elif row.get("duration", 0) > 0:
        if unit == "samples":
            raise SeqexpError(f"{place} has a start in samples, so it needs an end. Add one.")
        end = start / scale + row["duration"]
    return span_of(start / scale, end, place, in_samples=unit == "samples")


def _times(path: Path, rows: Rows, options: Options) -> dict[int, dict[str, float]]:
    """Each row's numbers, by role. They are read as one column, to settle each other's spelling."""
    roles = [role for role in PART_NAMES if role != "channel"]
    cells = [(n, role, row[role]) for n, row in rows.items() for role in roles if row.get(role)]
    cells = [cell for cell in cells if cell[1] != "duration" or cell[2].lower() not in _UNKNOWN]
    times: dict[int, dict[str, float]] = {number: {} for number in rows}
    if not cells:
        return times
    texts = Cells.in_rows(path, [number for number, *_ in cells], (text for *_, text in cells))
    has_commas = any("," in text for text in texts.texts)
    decimal = decimal_in(path, options.decimal) or (None if has_commas else "point")
    try:
        values = numbers(texts, decimal).tolist()
    except SeqexpError as error:
        # Durations alone mostly restate their recordings' lengths, perhaps as 0:03.
        if "duration" not in options.columns and all(role == "duration" for _, role, _ in cells):
            warn_once(f"The recordings are read whole, and their durations unused: {error}")
            return times
        raise SeqexpError(f"{error} To read whole files, set {_UNUSED}.") from error
    for (number, role, _), value in zip(cells, values, strict=True):
        times[number][role] = value
    return times


def _unit(path: Path, times: dict[int, dict[str, float]]) -> TimeUnit:
    """The unit of the starts and ends. A duration is always in seconds."""
    ended = [row for row in times.values() if row.get("end", row.get("stop", 0)) > 0]
    ends = np.array([row.get("end", row.get("stop")) for row in ended], float)
    lengths = ends - [row.get("start", row.get("offset", 0)) for row in ended]
    durations = np.array([row.get("duration", np.nan) for row in ended])
    for unit in ("seconds", "milliseconds"):
        if not ended or np.allclose(lengths / _SCALES[unit], durations, 0, _LEAST_ROUNDING + 1e-9):
            return unit
    if any("end" in row for row in ended) or (ends % 1).any() or (lengths % 1).any():
        return "seconds"
    if 0 < lengths.max() < _FEWEST_SAMPLES:
        raise SeqexpError(
            f"In {path}, start and stop would count samples as in SpeechBrain, but the longest "
            f"part has only {lengths.max():g}. Say which with dataset.time_unit=seconds or samples."
        )
    return "samples"


def _channels(path: Path, rows: Rows, options: Options) -> Iterator[tuple[int, ...]]:
    """A and B are a telephone call's sides. Other columns of that name may mean anything."""
    cells = {number: row.get("channel", "").lower() for number, row in rows.items()}
    used = "channel" in options.columns or set(cells.values()) <= {"", *_SIDES}
    for number, cell in cells.items():
        if not (used and cell):
            yield ()
        elif cell in _SIDES or (cell.isdecimal() and len(cell) < 5):
            yield (_SIDES[cell] if cell in _SIDES else int(cell),)
        else:
            raise SeqexpError(
                f"{path}, row {number}: the channel {cell[:40]!r} is neither A, B nor a number "
                "from 0. Fix it."
            )
