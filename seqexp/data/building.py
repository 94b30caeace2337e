"""Building a cache: read the records once, divide them, fit a codec, and encode each split."""

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np

from seqexp.data.assignment import Assignment
from seqexp.data.codec import Codec
from seqexp.data.copies import Copies, InputHasher
from seqexp.data.corpus import ColumnWriter, Corpus
from seqexp.data.encoding import BatchEncoder
from seqexp.data.kinds import TableRows
from seqexp.data.reader import ExtractsFeatures, Reader
from seqexp.data.record import Record, role_of
from seqexp.data.record_batch import RecordBatch, batches_of
from seqexp.data.sources import Sources, hash_of, package_versions
from seqexp.data.splits import Division, as_test_data
from seqexp.data.spool import Spool
from seqexp.data.store import write_store
from seqexp.data.targets import LABEL_TARGETS
from seqexp.errors import SeqexpError

_LONGEST_GROUP = 80

Purpose = Literal["train", "tune", "reopen", "refit", "test"]
"""A new run fits a codec, and fine-tuning fits new labels to another run's. A run that is opened
again encodes all splits with its own codec, and one that scores other files only a test split.
A refit does as the former, and takes the validation split into training."""


@dataclass(frozen=True)
class CacheBuilder:
    """`codec` is that of the earlier run, for every purpose but "train"."""

    reader: Reader
    sources: Sources
    purpose: Purpose
    codec: Codec | None

    def build(self, path: Path) -> None:
        reader = self.reader
        reader.reopened = self.purpose in ("reopen", "refit")
        reader.trained_codec = None if self.purpose == "tune" else self.codec
        # Scratch files lie beside the cache, since the system's folder for them may be in memory.
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.stem}-scratch-") as name:
            scratch = Path(name)
            encoded = self._prepare(self.codec, scratch)
            if isinstance(reader, ExtractsFeatures) and not reader.extracted_for(encoded.codec):
                encoded.discard()
                encoded = self._prepare(encoded.codec, scratch)
            encoded.validate()
            self.sources.require_unchanged(reader)
            if not reader.reopened:
                encoded.require_known(is_fitted_here=self.codec is None)
            write_store(path, encoded.writers, encoded.about())

    def _prepare(self, codec: Codec | None, scratch: Path) -> "_EncodedSplits":
        """Copies show only under a codec, which needs a split. So there may be a second attempt."""
        reader = self.reader
        extracts = reader.extracted(codec) if isinstance(reader, ExtractsFeatures) else None
        spool = Spool.write(scratch / "all", extracts or reader.records())
        records = reader.continued(spool)
        division = self._divide(records)
        notes = reader.notes.copy()
        if reader.reopened or reader.allow_repeats or division.assignment is None:
            return self._encode(division, scratch, spool)
        copies = None
        if reader.cross_validates:
            # Every fold must find the same copies, so no fold's own codec will do.
            codec = self._fit(records)
        else:
            encoded = self._encode(division, scratch)
            if encoded.is_sound():
                return encoded
            encoded.discard()
            codec, copies = encoded.codec, encoded.copies_as_read(division.assignment)
        if copies is None:
            hasher = _hasher(reader, codec)
            _hash_alone(records, codec, hasher, reader.split_options().may_move)
            copies = hasher.copies()
        reader.notes.clear()
        reader.notes.update(notes)
        return self._encode(self._divide_with(copies, records), scratch, spool)

    def _divide(self, records: Iterable[Record]) -> Division:
        if self.purpose == "test":
            return Division(as_test_data(records), {})
        try:
            return self.reader.divide(records)
        except SeqexpError as error:
            raise SeqexpError(f"{self.reader.root}: {error}") from error

    def _divide_with(self, copies: Copies, records: Iterable[Record]) -> Division:
        """With too few distinct sequences they are ignored, and the test set's are counted."""
        self.reader.copies = None if copies.are_few_inputs() else copies
        try:
            with suppress(SeqexpError):
                return self.reader.divide(records)
        finally:
            self.reader.copies = None
        return self._divide(records)

    def _encode(
        self, division: Division, scratch: Path, spent: Spool | None = None
    ) -> "_EncodedSplits":
        """`spent` is the division's source, if it is not needed again."""
        splits = Spool.write_splits(scratch, division.records)
        if spent is not None:
            spent.path.unlink()
        if self.purpose == "refit":
            both = self.reader.together(splits["train"], splits.pop("valid"))
            splits["train"] = Spool.write(scratch / "both", both)
        codec = self._fit(splits.get("train", ()))
        encoded = _EncodedSplits(self.reader, codec, division, scratch)
        for split, records in splits.items():
            encoded.add(split, records)
        return encoded

    def _fit(self, train: Iterable[Record]) -> Codec:
        reader, base = self.reader, self.codec
        if base is not None and self.purpose != "tune":
            return base
        if reader.training_error is not None:
            raise reader.training_error
        codec = reader.fit(train) if base is None else reader.fit_for_tuning(train, base)
        kind = LABEL_TARGETS.get(reader.target_kind or "")
        if kind is not None and kind not in codec.target_kinds:
            options = replace(reader.label_options(), similar=reader.similar_labels)
            target = kind.fit(train, options, reader.notes)
            codec = replace(codec, labelling=target.stored())
        return replace(codec if base is None else _tuned(base, codec), settled=reader.settled)


def _tuned(base: Codec, fitted: Codec) -> Codec:
    """The codec for fine-tuning. The old labels and their head stay if they cover the new ones."""
    old, new = base.label_target, fitted.label_target
    if old is not None and new is not None and old.covers(new):
        new = old.written_as(new)
    return replace(base.relabelled(fitted), labelling=new.stored() if new else None)


def _hasher(reader: Reader, codec: Codec) -> InputHasher:
    kind = codec.declare_input() if codec.input_kind else None
    return InputHasher(kind, reader.max_length if reader.truncate else None)


def _hash_alone(
    records: Iterable[Record], codec: Codec, hasher: InputHasher, takes: Callable[[str], bool]
) -> None:
    """Hash the records of some splits, each without its context. Running text needs that."""
    encoder = BatchEncoder(codec, Counter())
    for batch in batches_of(codec.in_context(records) if codec.running else records):
        taken = batch.select(batch.splits.apply(takes, bool))
        for corpus in encoder.encode(taken) if len(taken) else ():
            hasher.add(corpus, batch.continues)


class _EncodedSplits:
    """The columns of train, valid and test, and what was noted while they were encoded."""

    def __init__(self, reader: Reader, codec: Codec, division: Division, scratch: Path) -> None:
        self._reader = reader
        self.codec = codec
        self._division = division
        self._hashers: dict[str, InputHasher] = defaultdict(partial(_hasher, reader, codec))
        scratch_file: Any = partial(tempfile.TemporaryFile, dir=scratch)
        self.writers: dict[str, ColumnWriter] = defaultdict(partial(ColumnWriter, scratch_file))
        self._notes: dict[str, Counter[str]] = defaultdict(Counter, files=reader.notes)
        self._test_sets: Counter[str] = Counter()
        self._test_groups: list[str | None] = []
        self._training_groups: dict[str, str] = {}
        """By id, for a head that is solved by leaving groups out."""
        self._files: dict[str, list[list[Any]]] = defaultdict(list)
        """For each split, pairs of a file and the number of consecutive sequences from it."""
        self._text_size: Counter[str] = Counter()
        self._unknown: Counter[str] = Counter()

    def add(self, name: str, records: Iterable[Record]) -> None:
        """Encode a split, or one of the test sets."""
        split = role_of(name)
        training = self._reader if split == "train" else None
        encoder = BatchEncoder(self.codec, self._notes[split], training)
        may_be_solved = self.codec.labelling or self.codec.input_kind is TableRows
        in_context = self.codec.in_context(records)
        # A context such as a speaker's statistics would make copies differ between the splits.
        is_alone = in_context is records or self.codec.running
        if not is_alone:
            _hash_alone(records, self.codec, self._hashers[split], lambda _: True)
        for batch in batches_of(in_context):
            for corpus in encoder.encode(batch):
                writer = self.writers[split]
                (writer.extend_last if batch.continues else writer.append)(corpus.columns())
                if not batch.continues:
                    self._note_files(self._files[split], batch, corpus)
                unknown = self.codec.unknown_in(corpus)
                self._text_size[name] += len(unknown)
                self._unknown[name] += int(unknown.sum())
                if is_alone:
                    self._hashers[split].add(corpus, batch.continues)
            if split == "test" and not batch.continues:
                self._test_sets[name.removeprefix("test/")] += len(batch)
                groups = [None] * len(batch) if batch.groups is None else batch.groups
                self._test_groups.extend(groups)
            if training and may_be_solved and batch.groups is not None:
                self._training_groups.update(zip(batch.ids, batch.groups, strict=True))

    def _note_files(self, runs: list[list[Any]], batch: RecordBatch, corpus: Corpus) -> None:
        """The corpus has those of the batch's records that no limit has dropped."""
        if batch.files is None:
            runs.append(["", len(corpus)])
            return
        file_of, root = dict(zip(batch.ids, batch.files, strict=True)), self._reader.location()
        for file, same in groupby(map(file_of.get, corpus.all_texts("id"))):
            name = os.path.relpath(file, root).replace(os.sep, "/") if file and root else ""
            runs.append([name, len(list(same))])

    def is_sound(self) -> bool:
        """Whether no copies cross the splits that were made, and training is the larger part."""
        copies, sizes = self._movable()
        splits = np.arange(len(sizes)).repeat(sizes)
        originals = copies.originals(of_short=not self.codec.running)
        return bool((splits[originals] == splits).all()) and sizes[0] >= sum(sizes[1:])

    def copies_as_read(self, assignment: Assignment) -> Copies | None:
        """Those splits' keys in the reader's order, if each record gave one sequence."""
        copies, _ = self._movable()
        splits = assignment.splits.to_numpy()
        indices = [np.flatnonzero(splits == name) for name in ("train", *assignment.description)]
        order = np.concatenate(indices).argsort()
        if self._reader.max_length or len(order) != len(copies):
            return None
        return Copies(copies.keys[order], copies.lengths[order])

    def _movable(self) -> tuple[Copies, list[int]]:
        """The sequences of training and then of each split that was made, and how many each has."""
        each = [self._hashers[split].copies() for split in ("train", *self._division.description)]
        keys = np.concatenate([copies.keys for copies in each])
        lengths = np.concatenate([copies.lengths for copies in each])
        return Copies(keys, lengths), list(map(len, each))

    def discard(self) -> None:
        for writer in self.writers.values():
            for _, column in writer.items():
                column.file.close()

    def validate(self) -> None:
        if not self.writers:
            raise SeqexpError(f"{self._reader.root} holds no sequences.")
        if "train" in self._notes and "train" not in self.writers:
            counts = ", ".join(f"{n:,} {what}" for what, n in self._notes["train"].items())
            advice = " Raise that limit." if "dropped by max_" in counts else ""
            raise SeqexpError(f"No training sequence is left: {counts}.{advice}")

    def require_known(self, is_fitted_here: bool) -> None:
        """Refuse a split or a test set that is mostly outside the vocabulary."""
        limit = self.codec.unknown_limit
        if limit is None:
            return
        for name, size in self._text_size.items():
            place = f"the {name} text of {self._reader.root or 'the stand-in'}"
            limit.check(place, self._unknown[name], size, is_fitted_here)

    def about(self) -> dict[str, Any]:
        assignment = self._division.assignment
        return {
            "codec": self.codec.stored(),
            "held_out": self._division.description,
            "assignment": assignment.stored() if assignment else None,
            "in_training": self._in_training(),
            "packages": package_versions(self._reader),
            "notes": {split: +counts for split, counts in self._notes.items() if +counts},
            "test_sets": list(self._test_sets.items()) if len(self._test_sets) > 1 else [],
            "groups": self._groups(),
            "files": {s: runs for s, runs in self._files.items() if any(f for f, _ in runs)},
            "training_groups": self._training_groups,
        }

    def _in_training(self) -> list[int]:
        """The indices of the test sequences that have the inputs of a training sequence."""
        train, test = (self._hashers[split].strict_keys() for split in ("train", "test"))
        return np.flatnonzero(np.isin(test, train)).tolist()

    def _groups(self) -> dict[str, Any] | None:
        """The test sequences' groups, if any is shared. They are no part of the fingerprint.

        Where the reader gives none, the copies of a sequence are one.
        """
        groups, unit = self._test_groups, self._reader.grouped_by
        if not any(groups):
            keys = self._hashers["test"].copies().keys
            groups, unit = [f"{key:016x}" for key in keys.tolist()], "distinct sequence"
        sizes = Counter(filter(None, groups))
        if len(sizes) == sizes.total():
            return None
        # Where copies of a text are a group, its name is the whole text.
        short = {
            name: name if len(name) <= _LONGEST_GROUP else hash_of(name)[:16] for name in sizes
        }
        return {"unit": unit, "test": [short[name] if name else "" for name in groups]}
