"""A table with a row for each token, in any order, as blocks of sequences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from seqexp.data import blocks, limits
from seqexp.data.categorical import Categorical
from seqexp.data.io.columnar import ColumnTable
from seqexp.data.io.sequences import (
    Clock,
    Sequences,
    ids_in,
    names_in,
    sequences_in,
    splits_in,
)
from seqexp.data.io.shelf import Shelf
from seqexp.data.io.times import Times, moment
from seqexp.data.labels import LabelColumn, given
from seqexp.data.readers.table.block import SeriesBlock, changes
from seqexp.data.readers.table.columns import Layout
from seqexp.data.readers.table.inference import Inference
from seqexp.data.record import SPLITS, role_of
from seqexp.errors import SeqexpError


@dataclass(frozen=True)
class Pieces:
    """Each sequence's rows in each of its splits. A later piece has the earlier ones as context.

    Attributes:
        owners: Each piece's sequence.
        context: How many of that sequence's rows come before the piece's own.
        lengths: How many it has with those.
    """

    owners: np.ndarray
    context: np.ndarray
    lengths: np.ndarray
    splits: Categorical


@dataclass(frozen=True)
class LongTable:
    """Arrays with an entry for each row are in the order of `sequences`, not of the file.

    Attributes:
        name: Of the one sequence, if there are no ids.
        training: Whether the sequences are in order of name, so that a corpus does not depend on
            the order of the rows. If not, they are input for prediction, in the file's order.
    """

    table: ColumnTable
    layout: Layout
    clock: Clock | None
    inference: Inference
    name: str
    training: bool
    sparse: bool
    notes: Counter[str]

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, Sequences, Times | None]:
        if (id_ := self.layout.roles.get("id")) is None:
            ids = Categorical.of([self.name])[np.zeros(len(self.table.numbers()), np.int32)]
        else:
            ids = ids_in(self.table[id_], by_name=self.training)
        if self.clock is None:
            return ids.values, sequences_in(self.table, ids.codes, None), None
        column = self.clock.column(self.table)
        times = column.times(self.clock.time_format, self.clock.decimal)
        if (beyond := ~limits.bounded(times.values)).any():
            column.refuse(beyond, f"is not {limits.BOUNDED}. Fix or remove the row")
        sequences = self.clock.sequences(self.table, ids.codes, times)
        return ids.values, sequences, times[sequences.order]

    @property
    def ids(self) -> np.ndarray:
        return self._sorted[0]

    @property
    def sequences(self) -> Sequences:
        return self._sorted[1]

    @property
    def times(self) -> Times | None:
        return self._sorted[2]

    @cached_property
    def columns(self) -> dict[str, Any]:
        """The inputs and the label, with each static column filled in. They can only be sliced."""
        names = [*self.layout.inputs, *filter(None, [self.layout.roles.get("label")])]
        order, shelf, columns = self.sequences.order, Shelf(), {}
        for name, unsorted in self.inference.typed(self.table, names):
            own = unsorted[order]
            if name in self.layout.lists["static"]:
                fix = "Fix it, or take the column out of dataset.columns.static"
                own = self._constant(name, own, fix)[self.sequences.owners()]
            if isinstance(own, Categorical):
                columns[name] = Categorical(own.values, shelf.put_rows(own.codes))
            else:
                columns[name] = shelf.put_rows(own)
        return {name: columns[name] for name in names}

    @cached_property
    def tags(self) -> LabelColumn | None:
        label = self.layout.roles.get("label")
        return None if label is None else self.columns[label][:]

    @cached_property
    def groups(self) -> np.ndarray | None:
        """Each sequence's group."""
        if not self.training or (name := self.layout.roles.get("group")) is None:
            return None
        groups = names_in(self.table[name], "group")[self.sequences.order]
        constant = self._constant(name, groups, "Give each id one group")
        assert isinstance(constant, Categorical)
        return constant.entries()

    def pieces(self, cutoffs: Sequence[str], otherwise: str) -> Pieces:
        sequences = self.sequences
        if cutoffs:
            assert self.times is not None
            splits = Categorical(np.array(SPLITS, object), _by_time(self.times, cutoffs))
        elif self.training and "split" in self.layout.roles:
            fix = "Fix it, or set dataset.columns.split=false"
            splits = splits_in(self.table[self.layout.roles["split"]], otherwise, fix)
            splits = splits[sequences.order]
        else:
            splits = Categorical.of([otherwise])[np.zeros(len(sequences.order), np.int8)]
        crosses = np.append(False, splits.codes[1:] != splits.codes[:-1]) & sequences.follows
        places = np.array([SPLITS.index(role_of(split)) for split in splits.values])
        at = np.flatnonzero(crosses)
        rise = places[splits.codes[at]] - places[splits.codes[at - 1]]
        for row in at[rise == 0][:1]:
            problem = "is one of several test sets of {}. Give each id one test set"
            self._refuse(self.layout.roles["split"], row - 1, problem)
        for row in at[rise < 0][:1]:
            problem = (
                "comes after a row of a later split in {}, so the model would learn from the "
                "future. Give each id one split, or order its rows train, valid, test"
            )
            self._refuse(self.layout.roles["split"], row, problem)
        starts = np.flatnonzero(crosses | ~sequences.follows)
        owners, stops = sequences.owner(starts), np.append(starts[1:], len(crosses))
        begun = sequences.offsets[owners]
        return Pieces(owners, starts - begun, stops - begun, splits[starts])

    def blocks(self, pieces: Pieces) -> Iterator[SeriesBlock]:
        """A sequence's own label is known only once it has ended, so only its last piece has it."""
        sequences, times, tags = self.sequences, self.times, self.tags
        self._count(pieces)
        labels: LabelColumn = np.full(len(sequences), np.nan)
        mixed = np.zeros(len(sequences), bool)
        if tags is not None:
            mixed = changes(tags, sequences.offsets)
            labels = tags[sequences.first(given(tags))]
        ends = pieces.lengths == sequences.lengths[pieces.owners]
        tagged = (ends | mixed.any()) & (tags is not None)
        numbers = None if self.training else self.table.numbers()[sequences.order]
        inputs = {name.strip(): self.columns[name] for name in self.layout.inputs}
        numeric = tuple(name for name, own in inputs.items() if not isinstance(own, Categorical))

        for first, stop in blocks.spans(sequences.offsets, blocks.CELLS // (len(inputs) + 4) + 1):
            own = slice(*pieces.owners.searchsorted([first, stop]))
            owners, lengths = pieces.owners[own], pieces.lengths[own]
            span = slice(sequences.offsets[first], sequences.offsets[stop])
            rows: np.ndarray | slice = slice(None)
            if len(owners) > stop - first:
                shifts = sequences.offsets[owners] - span.start - (lengths.cumsum() - lengths)
                rows = np.arange(lengths.sum()) + shifts.repeat(lengths)
            values = np.empty((lengths.sum(), len(numeric)))
            for place, name in enumerate(numeric):
                values[:, place] = inputs[name][span][rows]
            clock = None if times is None else times[span][rows]
            yield SeriesBlock(
                ids=self.ids[owners],
                splits=pieces.splits[own],
                lengths=lengths,
                groups=None if self.groups is None else self.groups[owners],
                values=values,
                names=numeric,
                categories={n: c[span][rows] for n, c in inputs.items() if n not in numeric},
                times=None if clock is None else clock.values,
                remainders=None if clock is None else clock.remainders,
                dated=clock is not None and clock.dated,
                label=_only(labels[owners], ends[own] & ~mixed[owners]),
                tags=None if tags is None else _only(tags[span][rows], tagged[own].repeat(lengths)),
                tagged=tagged[own],
                mixed=mixed[owners],
                context=pieces.context[own],
                rows=None if numbers is None else numbers[span][rows],
                sparse=self.sparse,
            )

    def _count(self, pieces: Pieces) -> None:
        if not self.layout.roles.keys() & {"id", "time"}:
            # Here a blank row may be a token of which nothing is known.
            skipped = (np.diff(self.table.numbers()) - 1).clip(0).sum()
            self.notes["blank rows left out (write NA in a row that is missing)"] += int(skipped)
        if self.times is not None:
            ties = int((self.times.ties() & self.sequences.follows).sum())
            self.notes["rows at the time of the row before, kept in the file's order"] += ties
        crossing = "sequences that cross splits, whose earlier rows are context in the later"
        self.notes[crossing] += len(np.unique(pieces.owners[pieces.context > 0]))

    def _constant(self, name: str, column: LabelColumn, fix: str) -> LabelColumn:
        """Each sequence's one value."""
        known = given(column)
        first = self.sequences.first(known)
        keys = column.codes if isinstance(column, Categorical) else column
        if (other := known & (keys != keys[first].repeat(self.sequences.lengths))).any():
            name_ = name.replace("{", "{{").replace("}", "}}")
            problem = f"is not the {name_} that {{}} has in its other rows. {fix}"
            self._refuse(name, other.argmax(), problem)
        return column[first]

    def _refuse(self, name: str, row: Any, problem: str) -> None:
        """The `problem` has a place for the row's id."""
        id_ = self.ids[self.sequences.owner(row)]
        self.table[name].refuse(int(self.sequences.order[row]), problem.format(id_))


def _only(labels: LabelColumn, kept: np.ndarray) -> LabelColumn:
    if kept.all():
        return labels
    if isinstance(labels, Categorical):
        blank = Categorical.of([*labels.values, ""])
        return Categorical(blank.values, np.where(kept, labels.codes, blank.codes[-1]))
    return np.where(kept, labels, np.nan)


def _by_time(times: Times, cutoffs: Sequence[str]) -> np.ndarray:
    """Each row's place in `SPLITS`. The last cut-off begins test, and one before it valid."""
    edges = np.array([moment("cutoffs", cutoff, times.dated) for cutoff in cutoffs])
    if edges[0] > edges[-1]:
        raise SeqexpError("dataset.cutoffs must rise: where valid begins, then where test does.")
    return (times.values >= edges[0]).astype(np.int8) + (times.values >= edges[-1])
