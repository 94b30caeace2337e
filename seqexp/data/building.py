"""Building a cache: read the records once, divide them, fit a codec, and encode each split."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from seqexp.data.codec import Codec
from seqexp.data.corpus import ColumnWriter
from seqexp.data.encoding import BatchEncoder
from seqexp.data.reader import ExtractsFeatures, Reader
from seqexp.data.record import Record, role_of
from seqexp.data.record_batch import batches_of
from seqexp.data.sources import Sources, hash_of, package_versions
from seqexp.data.splits import Division, as_test_data
from seqexp.data.spool import Spool
from seqexp.data.store import write_store
from seqexp.data.targets import LABEL_TARGETS
from seqexp.errors import SeqexpError

_LONGEST_GROUP = 80

Purpose = Literal["train", "tune", "reopen", "test"]
"""A new run fits a codec, and fine-tuning fits new labels to another run's. A run that is opened
again encodes all splits with its own codec, and one that scores other files only a test split."""


@dataclass(frozen=True)
class CacheBuilder:
    """`codec` is that of the earlier run, for every purpose but "train"."""

    reader: Reader
    sources: Sources
    purpose: Purpose
    codec: Codec | None

    def build(self, path: Path) -> None:
        reader = self.reader
        reader.reopened = self.purpose == "reopen"
        reader.trained_codec = None if self.purpose == "tune" else self.codec
        # Scratch files lie beside the cache, since the system's folder for them may be in memory.
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.stem}-scratch-") as name:
            scratch = Path(name)
            splits, held_out = self._read(self.codec, scratch)
            codec = self._fit(splits)
            if isinstance(reader, ExtractsFeatures) and not reader.extracted_for(codec):
                splits, held_out = self._read(codec, scratch)
                codec = self._fit(splits)
            encoded = _EncodedSplits(reader, codec, scratch)
            for split, records in splits.items():
                encoded.add(split, records)
            encoded.validate()
            if not reader.reopened:
                encoded.require_known(is_fitted_here=self.codec is None)
            self.sources.require_unchanged(reader)
            about = {
                "codec": codec.stored(),
                "held_out": held_out,
                "packages": package_versions(reader),
                **encoded.about(),
            }
            write_store(path, encoded.writers, about)

    def _read(self, codec: Codec | None, scratch: Path) -> tuple[dict[str, Spool], dict[str, str]]:
        """The records of each split and test set, and how the missing splits were made."""
        reader = self.reader
        if isinstance(reader, ExtractsFeatures):
            spool = Spool.write(scratch / "all", reader.extracted(codec))
        else:
            spool = Spool.write(scratch / "all", reader.records())
        records = reader.continued(spool)
        division = Division(as_test_data(records), {}) if self.purpose == "test" else None
        try:
            division = division or reader.divide(records)
        except SeqexpError as error:
            raise SeqexpError(f"{reader.root}: {error}") from error
        splits = Spool.write_splits(scratch, division.records)
        spool.path.unlink()
        return splits, division.description

    def _fit(self, splits: dict[str, Spool]) -> Codec:
        reader, base = self.reader, self.codec
        if base is not None and self.purpose != "tune":
            return base
        if reader.training_error is not None:
            raise reader.training_error
        train = splits["train"]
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


class _EncodedSplits:
    """The columns of train, valid and test, and what was noted while they were encoded."""

    def __init__(self, reader: Reader, codec: Codec, scratch: Path) -> None:
        self._reader = reader
        self._codec = codec
        scratch_file: Any = partial(tempfile.TemporaryFile, dir=scratch)
        self.writers: dict[str, ColumnWriter] = defaultdict(partial(ColumnWriter, scratch_file))
        self._notes: dict[str, Counter[str]] = defaultdict(Counter, files=reader.notes)
        self._test_sets: Counter[str] = Counter()
        self._test_groups: list[str | None] = []
        self._text_size: Counter[str] = Counter()
        self._unknown: Counter[str] = Counter()

    def add(self, name: str, records: Iterable[Record]) -> None:
        """Encode a split, or one of the test sets."""
        split = role_of(name)
        training = self._reader if split == "train" else None
        encoder = BatchEncoder(self._codec, self._notes[split], training)
        for batch in batches_of(self._codec.in_context(records)):
            for corpus in encoder.encode(batch):
                writer = self.writers[split]
                (writer.extend_last if batch.continues else writer.append)(corpus.columns())
                unknown = self._codec.unknown_in(corpus)
                self._text_size[name] += len(unknown)
                self._unknown[name] += int(unknown.sum())
            if split == "test" and not batch.continues:
                self._test_sets[name.removeprefix("test/")] += len(batch)
                groups = [None] * len(batch) if batch.groups is None else batch.groups
                self._test_groups.extend(groups)

    def validate(self) -> None:
        if not self.writers:
            raise SeqexpError(f"{self._reader.root} holds no sequences.")
        if "train" in self._notes and "train" not in self.writers:
            counts = ", ".join(f"{n:,} {what}" for what, n in self._notes["train"].items())
            advice = " Raise that limit." if "dropped by max_" in counts else ""
            raise SeqexpError(f"No training sequence is left: {counts}.{advice}")

    def require_known(self, is_fitted_here: bool) -> None:
        """Refuse a split or a test set that is mostly outside the vocabulary."""
        limit = self._codec.unknown_limit
        if limit is None:
            return
        for name, size in self._text_size.items():
            place = f"the {name} text of {self._reader.root or 'the stand-in'}"
            limit.check(place, self._unknown[name], size, is_fitted_here)

    def about(self) -> dict[str, Any]:
        return {
            "notes": {split: +counts for split, counts in self._notes.items() if +counts},
            "test_sets": list(self._test_sets.items()) if len(self._test_sets) > 1 else [],
            "groups": self._groups(),
        }

    def _groups(self) -> dict[str, Any] | None:
        """The test sequences' groups, if any is shared. They are no part of the fingerprint."""
        sizes = Counter(filter(None, self._test_groups))
        if len(sizes) == sizes.total():
            return None
        # Where copies of a text are a group, its name is the whole text.
        short = {
            name: name if len(name) <= _LONGEST_GROUP else hash_of(name)[:16] for name in sizes
        }
        names = [short[name] if name else "" for name in self._test_groups]
        return {"unit": self._reader.grouped_by, "test": names}
