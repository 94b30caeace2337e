"""Splits in time: holding out the latest rows, and series that go on in another split's file."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from hashlib import sha256
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.io.times import format_time
from seqexp.data.labels import masked
from seqexp.data.readers.table.batch import SeriesBatch
from seqexp.data.readers.table.last_horizon import SeriesEnds
from seqexp.data.readers.table.series import Series
from seqexp.data.record import SPLITS, Record, role_of
from seqexp.errors import SeqexpError

_EVIDENCE = 8
"""Two series that begin with this many equal rows are one."""


class Cutoffs(NamedTuple):
    """Where each split that is made of the latest training rows begins, and a description."""

    times: dict[str, float]
    description: dict[str, str]
    clock: Callable[[SeriesBatch], np.ndarray] = attrgetter("clock")

    def context(self, batch: SeriesBatch, split: str) -> np.ndarray:
        """(S,) how many rows of each series come before the split."""
        earlier = self.clock(batch) < self.times.get(split, -np.inf)
        return np.add.reduceat(earlier, batch.offsets[:-1], dtype=np.int64)


def share_a_clock(records: Iterable[Record]) -> bool:
    """Whether the times are dates, or numbers at which most series of a split end together."""
    ends: Counter[tuple[str, float]] = Counter()
    for batch in SeriesBatch.gather(records):
        if batch.times is None or batch.dated:
            return batch.dated
        ends.update(zip(batch.splits, batch.times[batch.offsets[1:] - 1].tolist(), strict=True))
    latest = dict(sorted(ends))
    return 2 * sum(ends[end] for end in latest.items()) > ends.total()


def find_cutoffs(
    records: Iterable[Record],
    has_target: Callable[[SeriesBatch], np.ndarray],
    missing: list[str],
    share: float,
    horizon: int,
) -> Cutoffs:
    """One cut-off for all series, since they may move together.

    Args:
        has_target: Which rows of a batch count.
        missing: The splits to make, with the latest first.
        share: Of the training rows, for each. It also gets at least `horizon` distinct times.
    """
    clocks = []
    for batch in SeriesBatch.gather(records):
        training = batch.splits.apply("train".__eq__, bool).repeat(batch.lengths)
        clocks.append(batch.clock[training & has_target(batch)])
    times, counts = np.unique(np.concatenate(clocks), return_counts=True)
    before = np.append(0, counts.cumsum())
    start = len(times)
    cutoffs = {}
    description = {}
    for split in missing:
        stop = start
        start = min(
            int(np.abs(before[stop] - before - share * before[-1]).argmin()), stop - horizon
        )
        if start <= horizon:
            raise _too_short(len(times), missing, horizon)
        cutoffs[split] = float(times[start])
        if batch.times is None:
            span = (
                f"rows {-times[start]:,.0f} to {-times[stop - 1]:,.0f} from the end of each series"
            )
        else:
            first, last = (format_time(times[i], batch.dated) for i in (start, stop - 1))
            span = f"the rows from {first} to {last}"
        description[split] = f"{span} (dataset.split_by=time)"
    return Cutoffs(cutoffs, description)


def last_horizons(ends: SeriesEnds, missing: list[str], horizon: int) -> Cutoffs:
    """A horizon of each series for each of the `missing` splits, the latest of which is first."""
    longest = -min(ends.steps(batch).min() for batch in ends.batches)
    if longest <= (len(missing) + 1) * horizon:
        raise _too_short(longest, missing, horizon)
    span = f"the last {horizon:,} step(s) of each series"
    spans = {"test": f"{span} (task.origins=all tests more)", "valid": f"{span} before its test"}
    times = {split: -float(count * horizon) for count, split in enumerate(missing, 1)}
    return Cutoffs(times, {split: spans[split] for split in missing}, ends.steps)


def _too_short(steps: int, missing: list[str], horizon: int) -> SeqexpError:
    return SeqexpError(
        f"The series span {steps:,} time step(s), which are too few to hold out the latest "
        f"{horizon:,} for {' and for '.join(missing)}, and to train on the rest. Add rows, lower "
        "task.horizon, or hold out whole series with dataset.split_by=id."
    )


def pieces(records: Iterable[Record], cutoffs: Cutoffs) -> Iterator[SeriesBatch]:
    """Each training series up to the end of each split. The earlier splits' rows are context."""
    for batch in SeriesBatch.gather(records):
        for given, part in batch.by_split():
            if given != "train":
                yield part
                continue
            lengths = part.lengths
            for split in (*cutoffs.times, "train"):
                context = cutoffs.context(part, split)
                if (lengths > context).any():
                    yield _piece(part, split, context, lengths)
                lengths = context


def _piece(batch: SeriesBatch, split: str, context: np.ndarray, lengths: np.ndarray) -> SeriesBatch:
    """A sequence's own label is known only once it has ended."""
    positions = np.arange(len(batch.values)) - batch.offsets[:-1].repeat(batch.lengths)
    piece = replace(
        batch.at_rows(np.flatnonzero(positions < lengths.repeat(batch.lengths)), lengths),
        splits=Categorical.full(len(batch), split),
        label=masked(batch.label, lengths == batch.lengths),
        context=context,
    )
    return piece.select(lengths > context)


def start_of_test(records: Iterable[Record]) -> float | dict[str, float] | None:
    """The time of the first row that the test scores, if all other splits' rows are earlier.

    Otherwise it is that time for each id that goes on into the test.
    """
    latest, first = -np.inf, np.inf
    each: dict[str, float] = {}
    for batch in SeriesBatch.gather(records):
        is_test = batch.splits.apply(lambda split: role_of(split) == "test", bool)
        latest = batch.clock[(batch.offsets[1:] - 1)[~is_test]].max(initial=latest)
        scored = is_test & (batch.context < batch.lengths)
        starts = batch.clock[(batch.offsets[:-1] + batch.context)[scored]]
        first = starts.min(initial=first)
        goes_on = batch.context[scored] > 0
        each.update(zip(batch.ids[scored][goes_on], starts[goes_on].tolist(), strict=True))
    return float(first) if latest < first < np.inf else each or None


def scored_from(records: Iterable[Record], start: float | Mapping[str, float]) -> list[Record]:
    """The series that have rows from `start` on, with their earlier rows as context."""
    kept = []
    for record in records:
        time = start.get(record.id, -np.inf) if isinstance(start, Mapping) else start
        context = max(record.data.context, int(record.data.times.searchsorted(time)))
        if context < len(record.data.times):
            kept.append(replace(record, data=replace(record.data, context=context)))
    return kept


def with_histories(
    records: Iterable[Record],
    by_id: bool,
    wide: bool,
    notes: Counter[str],
    ask: Callable[[str], None],
) -> list[Record]:
    """Give each series that repeats or continues one of an earlier split those rows as context.

    Args:
        by_id: Whether an id in two splits is one series, where its times and values allow that.
        wide: Whether each file may number its steps anew, as the headers of M4's do.
    """
    joined = list(records)
    for rank, role in enumerate(SPLITS[1:], 1):
        earlier = [r for split in SPLITS[:rank] for r in joined if r.split == split]
        later = {index: r for index, r in enumerate(joined) if role_of(r.split) == role}
        histories = sorted(_rows(record.data).tobytes() for record in earlier) if later else []
        with_id = {record.id: record.data for record in earlier}
        continued = _by_id(later, with_id, wide, ask) if by_id else {}
        for index, record in later.items():
            series = continued.get(index) or _with_repeats(record.data, histories)
            if series.context:
                notes["series that go on from an earlier split, whose rows are context"] += 1
            elif record.id in with_id:
                notes["ids in several splits' files, taken as unrelated sequences"] += 1
            joined[index] = replace(record, data=series)
    return joined


def rejoined(train: Iterable[Record], valid: Iterable[Record]) -> Iterator[Record]:
    """Both splits, with each series once. One whose context is a training series replaces that."""

    def key(series: Series, length: int | None = None) -> bytes:
        return sha256(_rows(series)[:length].astype(float).tobytes()).digest()

    keys = [key(record.data) for record in train]
    left = Counter(keys)
    for record in valid:
        history = key(record.data, record.data.context)
        if left[history]:
            left[history] -= 1
            record = replace(record, data=replace(record.data, context=0))
        yield record
    for record, rows in zip(train, keys, strict=True):
        if left[rows]:
            left[rows] -= 1
            yield record


def _by_id(
    later: dict[int, Record], earlier: dict[str, Any], wide: bool, ask: Callable[[str], None]
) -> dict[int, Series | None]:
    """The later series that go on from the earlier one of their id, unless any contradicts it."""
    pairs = {
        index: (earlier[record.id], record.data)
        for index, record in later.items()
        if record.id in earlier and earlier[record.id].times is not None
    }
    found = {index: _continued(old, new) for index, (old, new) in pairs.items()}
    clashes = [later[index] for index, series in found.items() if series is None]
    if clashes and wide and not clashes[0].data.dated:
        # The later file numbers its steps anew, unless it is a longer copy with revised values.
        first = min(new.times[0] for _, new in pairs.values())
        starts_anew = all(first <= old.times[0] for old, _ in pairs.values())
        if starts_anew and any(new.times[-1] <= old.times[-1] for old, new in pairs.values()):
            return {
                index: _continued(old, replace(new, times=new.times - first + old.times[-1] + 1))
                for index, (old, new) in pairs.items()
            }
    # If most numbered series clash, each file counts its ids and its times anew.
    if clashes and (clashes[0].data.dated or 2 * len(clashes) < len(found)):
        ask(
            f"The id {clashes[0].id} is in the {clashes[0].split} split and in an earlier one, "
            "with rows that neither follow nor repeat those. If it is one series, keep only its "
            "later rows in the later split. If the splits' series are unrelated, set "
            "dataset.split_by=id."
        )
    return {} if clashes else found


def _rows(series: Series) -> np.ndarray:
    """(T, n) numbers that are equal where rows are, whatever the order of the columns."""
    order = np.argsort(series.names) if series.names else slice(None)
    columns = [series.values[:, order]]
    texts = [series.categories[name] for name in sorted(series.categories)]
    if series.tags is not None and series.tags.dtype == object:
        texts.append(series.tags)
    elif series.tags is not None:
        columns.append(series.tags)
    columns += [Categorical.of(column).apply(hash, float) for column in texts]
    return np.nan_to_num(np.column_stack(columns), nan=np.inf)


def _with_repeats(series: Series, histories: list[bytes]) -> Series:
    """The series with a history that it begins with as its context. `histories` are sorted."""
    rows = _rows(series)
    written = rows.tobytes()
    history = histories[bisect_right(histories, written) - 1] if histories and written else b""
    if not history or not written.startswith(history):
        return series
    context = len(history) // rows[0].nbytes
    return replace(series, context=context) if _EVIDENCE <= context < len(rows) else series


def _continued(history: Series, series: Series) -> Series | None:
    """The history and then the series' later rows, or None if its other rows are no repeats."""
    assert history.times is not None
    if series.times is None:
        return None
    repeats = int(series.times.searchsorted(history.times[-1], "right"))
    if _columns(series) != _columns(history):
        return None if repeats else series
    same = history.times.searchsorted(series.times[:repeats])
    # A time may occur twice, as when clocks go back.
    same += np.arange(repeats) - series.times.searchsorted(series.times[:repeats])
    same = same.clip(max=len(history.times) - 1)
    if not np.array_equal(history.times[same], series.times[:repeats]):
        return None
    if not np.allclose(_rows(history)[same], _rows(series)[:repeats], rtol=1e-5, atol=0):
        return None
    if history.names and series.names:
        order = [series.names.index(name) for name in history.names]
        series = replace(series, values=series.values[:, order], names=history.names)
    both = SeriesBatch.of(
        [Record("", replace(part, remainders=None)) for part in (history, series)]
    )
    rows = np.delete(np.arange(len(both.values)), len(history.values) + np.arange(repeats))
    _, whole = both.at_rows(rows, np.array([0, len(rows)]))
    return replace(whole.data, context=len(history.values))


def _columns(series: Series) -> object:
    return sorted(series.names or ()), sorted(series.categories), _rows(series).shape[1]
