"""A table with a row for each token, in any order, as batches of sequences."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from seqexp.data import limits
from seqexp.data.categorical import Categorical
from seqexp.data.entities import names_entity
from seqexp.data.io.headers import by_name, names_of
from seqexp.data.io.sequences import Sequences, ids_in, names_in, sequences_in, splits_in
from seqexp.data.io.spill import Spill
from seqexp.data.io.times import Times, parse_setting
from seqexp.data.labels import LabelColumn, is_present, masked, to_array
from seqexp.data.readers.table.assembly import Assembled
from seqexp.data.readers.table.batch import SeriesBatch, changes
from seqexp.data.readers.table.inference import Inference
from seqexp.data.record import SPLITS, role_of
from seqexp.data.record_batch import batch_ranges
from seqexp.errors import SeqexpError


@dataclass(frozen=True)
class Pieces:
    """Each sequence's rows in each of its splits. A later piece has the earlier ones as context.

    Attributes:
        sequences: Each piece's sequence.
        context: How many of that sequence's rows come before the piece's own.
        lengths: How many rows it has with those.
    """

    sequences: np.ndarray
    context: np.ndarray
    lengths: np.ndarray
    splits: Categorical


class LongTable:
    """Arrays with an entry for each row are in the order of `sequences`, not of the file.

    For training the sequences are in order of name, so that a corpus does not depend on the order
    of the rows. For prediction they are in the file's order.

    Attributes:
        inputs: Each input column, with the static ones filled in. They can only be sliced.
        tags: The label column, if there is one.
        groups: Each sequence's group, if there is a column of them.
    """

    def __init__(self, source: Assembled, inference: Inference, predicting: bool) -> None:
        self._source = source
        self._table = source.table
        self._predicting = predicting
        self._inference = inference
        self.name = source.table.name
        self.layout = source.layout
        self.ids, self.sequences, self.times = self._sorted()
        self.inputs = self._typed(inference)
        label = self.layout.roles.get("label")
        self.tags: LabelColumn | None = None if label is None else self.inputs.pop(label)[:]
        self.groups = None if predicting else self._groups()

    def others(self) -> dict[str, Any]:
        """The unused columns that are named for entities, and the parts of the id."""
        unused = [n for n in self._table.columns if n.strip() in self.layout.unused]
        parts = self.layout.ids if len(self.layout.ids) > 1 else []
        return {name: self._names(name) for name in (*filter(names_entity, unused), *parts)}

    def zone(self) -> str | None:
        """The times' own zone, or one that has the offsets with which they are written."""
        assert self._source.clock is not None
        column = self._source.clock.column(self._table)
        if not column.is_text:
            return getattr(column.values.type, "tz", None)
        sample = column.take(np.linspace(0, len(column) - 1, 5000).astype(int)).distinct.texts
        try:
            dates = list(map(datetime.fromisoformat, sample))
        except ValueError:
            return None
        if len({date.tzinfo for date in dates}) == 1:
            return dates[0].tzname()
        # Short names, such as CET and EST5EDT, have the commonest rules.
        for name in sorted(available_timezones() - {"localtime"}, key=lambda n: (len(n), n)):
            if all(d.astimezone(ZoneInfo(name)).utcoffset() == d.utcoffset() for d in dates):
                return name
        return "UTC"

    def follow(self, settled: Mapping[str, Any]) -> None:
        """Leave out the identifiers that training found, and take its groups."""
        left_out = settled.get("identifiers", ())
        self.inputs = {n: column for n, column in self.inputs.items() if n.strip() not in left_out}
        if "group" in settled and self.groups is None:
            found = names_of(self.name, list(self._table.columns), by_name([settled["group"]]))
            for name in found.values():
                groups, _ = self.sequences.constant(self._names(name))
                self.groups = Categorical.of(groups).map(lambda group: group or None).to_numpy()

    def _names(self, name: str) -> Categorical:
        return self._inference.names(self._table[name].texts)[self.sequences.order]

    def _sorted(self) -> tuple[np.ndarray, Sequences, Times | None]:
        table = self._table
        clock = self._source.clock
        if self.layout.ids:
            ids = ids_in(table, self.layout.ids, by_name=not self._predicting)
        else:
            ids = Categorical.full(len(table.numbers()), self._source.path.stem)
        if clock is None:
            return ids.values, sequences_in(table, ids.codes, None), None
        column = clock.column(table)
        times = clock.times(column)
        problem = f"is not {limits.BOUNDED}. Fix or remove the row"
        column.refuse(~limits.bounded(times.values), problem)
        sequences = clock.sequences(table, ids.codes, times)
        return ids.values, sequences, times[sequences.order]

    def _typed(self, inference: Inference) -> dict[str, Any]:
        """The inputs and the label."""
        names = list(self.layout.inputs)
        if "label" in self.layout.roles:
            names.append(self.layout.roles["label"])
        spill = Spill()
        columns = {}
        for name, unsorted in inference.typed(self._table, names):
            column = unsorted[self.sequences.order]
            if name in self.layout.lists["static"]:
                fix = "Fix it, or take the column out of dataset.columns.static"
                column = self._constant(name, column, fix)[self.sequences.indices()]
            if isinstance(column, Categorical):
                columns[name] = Categorical(column.values, spill.put_rows(column.codes))
            else:
                columns[name] = spill.put_rows(column)
        return {name: columns[name] for name in names}

    def _groups(self) -> np.ndarray | None:
        name = self.layout.roles.get("group")
        if name is None:
            return None
        groups = names_in(self._table[name], "group")[self.sequences.order]
        return to_array(self._constant(name, groups, "Give each id one group"))

    def _constant(self, name: str, column: LabelColumn, fix: str) -> LabelColumn:
        """Each sequence's one value."""
        values, differs = self.sequences.constant(column)
        self._refuse(name, differs, f"is not the {name} that {{id}} has in its other rows. {fix}")
        return values

    def _refuse(self, name: str, faulty: np.ndarray, problem: str) -> None:
        if faulty.any():
            self.sequences.refuse(self._table[name], faulty, problem, self.ids)

    def pieces(self, cutoffs: Sequence[str], split_of_file: str) -> Pieces:
        sequences = self.sequences
        if cutoffs:
            assert self.times is not None
            splits = _by_time(self.times, cutoffs)
        elif "split" in self.layout.roles and not self._predicting:
            splits = self._by_column(self.layout.roles["split"], split_of_file)
        else:
            splits = Categorical.full(len(sequences.order), split_of_file)
        starts = np.flatnonzero(~sequences.follows | _differs_from_last(splits.codes))
        stops = np.append(starts[1:], len(splits))
        indices = sequences.sequence_at(starts)
        begun = sequences.offsets[indices]
        return Pieces(indices, starts - begun, stops - begun, splits[starts])

    def _by_column(self, name: str, split_of_file: str) -> Categorical:
        """Each row's split, which may only rise from train to valid to test in a sequence."""
        fix = "Fix it, or set dataset.columns.split=false"
        splits = splits_in(self._table[name], split_of_file, fix)[self.sequences.order]
        crosses = _differs_from_last(splits.codes) & self.sequences.follows
        ranks = splits.apply(lambda split: SPLITS.index(role_of(split)), np.int8)
        rise = np.diff(ranks, prepend=ranks[:1])
        problem = "is one of several test sets of {id}. Give each id one test set"
        self._refuse(name, np.roll(crosses & (rise == 0), -1), problem)
        problem = (
            "comes after a row of a later split in {id}, so the model would learn from the "
            "future. Give each id one split, or order its rows train, valid, test"
        )
        self._refuse(name, crosses & (rise < 0), problem)
        return splits

    def batches(self, pieces: Pieces) -> Iterator[SeriesBatch]:
        """A sequence's own label is known only once it has ended, so only its last piece has it."""
        sequences = self.sequences
        tags = np.broadcast_to(np.nan, len(sequences.order)) if self.tags is None else self.tags
        mixed = changes(tags, sequences.offsets)
        labels = tags[sequences.first(is_present(tags))]
        ends = pieces.lengths == sequences.lengths[pieces.sequences]
        tagged = (ends | mixed.any()) & (self.tags is not None)
        row_numbers = self._table.numbers()[sequences.order] if self._predicting else None
        inputs = {name.strip(): column for name, column in self.inputs.items()}
        texts = {name: column for name, column in inputs.items() if isinstance(column, Categorical)}
        numeric = tuple(name for name in inputs if name not in texts)

        for first, stop in batch_ranges(sequences.offsets, len(inputs) + 4):
            chosen = slice(*pieces.sequences.searchsorted([first, stop]))
            indices = pieces.sequences[chosen]
            lengths = pieces.lengths[chosen]
            span = slice(sequences.offsets[first], sequences.offsets[stop])
            rows: np.ndarray | slice = slice(None)
            if len(indices) > stop - first:
                # A sequence's first rows are in each of its pieces.
                shifts = sequences.offsets[indices] - span.start - (lengths.cumsum() - lengths)
                rows = np.arange(lengths.sum()) + shifts.repeat(lengths)
            values = np.empty((lengths.sum(), len(numeric)))
            for index, name in enumerate(numeric):
                values[:, index] = inputs[name][span][rows]
            times = None if self.times is None else self.times[span][rows]
            yield SeriesBatch(
                ids=self.ids[indices],
                splits=pieces.splits[chosen],
                lengths=lengths,
                groups=None if self.groups is None else self.groups[indices],
                files=self._table.files_of(sequences.order[sequences.offsets[indices]]),
                values=values,
                names=numeric,
                categories={name: column[span][rows] for name, column in texts.items()},
                times=None if times is None else times.values,
                remainders=None if times is None else times.remainders,
                dated=times is not None and times.dated,
                label=masked(labels[indices], ends[chosen] & ~mixed[indices]),
                tags=masked(tags[span][rows], tagged[chosen].repeat(lengths)),
                tagged=tagged[chosen],
                mixed=mixed[indices],
                context=pieces.context[chosen],
                rows=None if row_numbers is None else row_numbers[span][rows],
                sparse=self._source.sparse,
            )

    def notes(self, pieces: Pieces) -> Counter[str]:
        """What the user should know of how the rows became sequences."""
        notes: Counter[str] = Counter()
        if not self.layout.roles.keys() & {"id", "time"}:
            # Here a blank row may be a token of which nothing is known.
            skipped = (np.diff(self._table.numbers()) - 1).clip(0).sum()
            notes["blank rows left out (write NA in a row that is missing)"] = int(skipped)
        if self.times is not None:
            ties = int((self.times.ties() & self.sequences.follows).sum())
            notes["rows at the time of the row before, kept in the file's order"] = ties
        crossing = len(np.unique(pieces.sequences[pieces.context > 0]))
        notes["sequences that cross splits, whose earlier rows are context in the later"] = crossing
        return notes


def _differs_from_last(codes: np.ndarray) -> np.ndarray:
    return np.append(False, codes[1:] != codes[:-1])


def _by_time(times: Times, cutoffs: Sequence[str]) -> Categorical:
    """Each row's split. The last cut-off begins test, and one before it valid."""
    edges = [parse_setting("cutoffs", cutoff, times.dated) for cutoff in cutoffs]
    if edges[0] > edges[-1]:
        raise SeqexpError("dataset.cutoffs must rise: where valid begins, then where test does.")
    codes = (times.values >= edges[0]).astype(np.int8) + (times.values >= edges[-1])
    return Categorical(np.array(SPLITS, object), codes)
