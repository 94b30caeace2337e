"""Prepare a dataset once, and find it again by its contents and settings."""

import logging
import pickle
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from operator import attrgetter
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock

from seqexp.data.codec import Codec
from seqexp.data.corpus import ColumnWriter, Corpus, Ragged
from seqexp.data.reader import Division, Reader
from seqexp.data.record import SPLITS, Record, role_of
from seqexp.data.sources import Sources, hash_of, package_versions, recipe
from seqexp.data.splits import Holdout
from seqexp.data.stamps import cache_folder
from seqexp.data.store import DamagedStore, Store, read_about, read_store, write_store
from seqexp.errors import SeqexpError

log = logging.getLogger(__name__)

_LONGEST_GROUP = 80


@dataclass(frozen=True)
class Spool:
    """Raw records, kept on disk between the reader's one pass and the codec's several."""

    path: Path

    @classmethod
    def write(cls, path: Path, records: Iterable[Record]) -> "Spool":
        with path.open("wb") as file:
            for record in records:
                pickle.dump(record, file, pickle.HIGHEST_PROTOCOL)
        return cls(path)

    def __iter__(self) -> Iterator[Record]:
        with self.path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)


@dataclass(frozen=True)
class _AsTest:
    """The records of the test split if there is one, or else all of them as that split."""

    records: Spool

    def __iter__(self) -> Iterator[Record]:
        if any(role_of(record.split) == "test" for record in self.records):
            return (record for record in self.records if role_of(record.split) == "test")
        return (replace(record, split="test") for record in self.records)


_Division = Callable[[Spool], tuple[Iterable[Record], Codec, dict[str, str]]]
"""From all records to those to encode, their codec, and how each missing split was made."""


@dataclass(frozen=True)
class Data:
    """A prepared dataset.

    Attributes:
        name: The root's absolute path, or the stand-in's name. A run stores it.
        title: The name for messages, in which generated data is not called a stand-in.
        source: A hash of the files' contents alone.
        identity: A hash of the files and of how they are read. It is the same on any machine.
        fingerprint: A hash of the arrays and the codec. The last digit of a computed number
            may depend on the CPU, and this hash with it.
        store: The cache's columns and their checksums.
        held_out: How each split that is not the files' own was made.
        is_fold: Whether `dataset.folds` made them, whatever splits the files have.
        notes: What was dropped, cut or replaced, for each split and for "files".
    """

    splits: dict[str, Corpus]
    codec: Codec
    name: str
    title: str
    path: Path
    source: str
    identity: str
    fingerprint: str
    store: Store
    held_out: dict[str, str]
    is_fold: bool
    notes: dict[str, dict[str, int]]

    @property
    def is_stand_in(self) -> bool:
        return self.title.startswith("stand-in")

    @property
    def grouped_by(self) -> str | None:
        """What the test split's text `group` names. It has one only if sequences share a group."""
        return self.store.about.get("groups", {}).get("unit")

    @property
    def test_sets(self) -> dict[str, Corpus]:
        """Where the test split is made of several sets, a view of each. They lie end to end."""
        sizes = dict(self.store.about.get("test_sets", ()))
        if not sizes:
            return {}
        # The sizes count cached sequences, which a reader may present in pieces.
        test, cached = self.splits["test"], self.store.splits["test"]["offsets"]
        edges = test.offsets.searchsorted(cached[[0, *accumulate(sizes.values())]]).tolist()
        return {
            name: test.between(*span) for name, span in zip(sizes, pairwise(edges), strict=True)
        }


def prepare(reader: Reader, codec: Codec | None = None, base: Codec | None = None) -> Data:
    """Open the reader's data from the cache, building it first if need be.

    Given a trained run's `codec`, the data is new test data for that run: its test split if it
    has one, or else all of it. Given a `base`, that codec is kept for fine-tuning, with the
    labels of this data.
    """

    def divide(records: Spool) -> tuple[Iterable[Record], Codec, dict[str, str]]:
        if codec is None:
            holdout = _hold_out(reader, records)
            training = (record for record in holdout if record.split == "train")
            train = Spool.write(records.path.with_name("train"), training)
            fitted = reader.fit(train) if base is None else reader.fit_for_tuning(train, base)
            fitted = reader.fit_labels(fitted, train)
            train.path.unlink()
            return holdout, fitted if base is None else _tuned(base, fitted), holdout.description
        return _AsTest(records), codec, {}

    if codec is None:
        reader.check_folds()
    purpose: list[Any] = [codec and codec.stored(), base and base.stored()]
    purpose += [] if codec or base else reader.fitted_from()
    return _cached(reader, Sources.of(reader), purpose, divide, codec or base)


def prepare_again(reader: Reader, sources: Sources, codec: Codec) -> Data:
    """All splits under a run's own codec. Fitting it again could give other last digits."""

    def divide(records: Spool) -> tuple[Iterable[Record], Codec, dict[str, str]]:
        holdout = _hold_out(reader, records)
        return holdout, codec, holdout.description

    return _cached(reader, sources, [codec.stored(), "all splits"], divide, codec)


def find_cached(reader: Reader, sources: Sources, fingerprint: str) -> Data | None:
    """The very arrays that a run trained on, whichever version of seqexp cached them."""
    for path in sorted(cache_folder().glob(f"{type(reader).__name__.lower()}-*.h5")):
        with suppress(DamagedStore):
            if fingerprint_of(read_about(path)) == fingerprint:
                return _data(reader, sources, path, read_store(path))
    return None


def fingerprint_of(about: dict[str, Any]) -> str:
    return hash_of([about["checksums"], about["codec"], *about.get("test_sets", ())])


def _cached(
    reader: Reader, sources: Sources, purpose: list[Any], divide: _Division, known: Codec | None
) -> Data:
    packages = package_versions(reader).items()
    folder, key = cache_folder(), hash_of([recipe(reader), sources.hashes, *packages, *purpose])
    path = folder / f"{type(reader).__name__.lower()}-{key[:24]}.h5"
    try:
        _clear_abandoned(folder)
        if (store := _read(path)) is None:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if (store := _read(path, warn=True)) is None:
                    log.info("Preparing the data into %s", path)
                    _build(reader, sources, divide, known, path)
                    store = read_store(path)
    except MemoryError as error:
        raise SeqexpError(
            f"There is too little memory to prepare {reader.root or 'the data'}. Give the "
            "job more. docs/limits.md says how much of each format is held in memory at once."
        ) from error
    except OSError as error:
        raise SeqexpError(
            f"Cannot prepare the data: {error}. The cache is in {folder}; SEQEXP_CACHE moves it."
        ) from error
    return _data(reader, sources, path, store)


def _data(reader: Reader, sources: Sources, path: Path, store: Store) -> Data:
    root, about = reader.location(), store.about
    notes = defaultdict(Counter, {place: Counter(own) for place, own in about["notes"].items()})
    splits = {
        split: reader.presented(Corpus.from_columns(store.splits[split]), split, notes[split])
        for split in SPLITS
        if split in store.splits
    }
    if groups := about.get("groups"):
        splits["test"] = _with_groups(splits["test"], store.splits["test"]["offsets"], groups)
    name = f"stand-in: {reader.stand_in}" if root is None else str(root.resolve())
    return Data(
        splits=splits,
        codec=reader.codec_type(**about["codec"]),
        name=name,
        title=name.removeprefix("stand-in: ") if reader.generates_data else name,
        path=path,
        source=sources.contents,
        identity=hash_of([recipe(reader), sources.hashes, *about.get("packages", {}).items()]),
        fingerprint=fingerprint_of(about),
        store=store,
        held_out=about["held_out"],
        is_fold=reader.cross_validates,
        notes={place: dict(+counts) for place, counts in notes.items() if +counts},
    )


def _noting_groups(
    records: Iterable[Record], reader: Reader, groups: list[str | None]
) -> Iterator[Record]:
    """Adds the group of each test sequence to `groups`."""
    for record in records:
        if record.split.startswith("test"):
            groups += reader.groups_in(record)
        yield record


def _stored_groups(groups: list[str | None], unit: str) -> dict[str, Any]:
    """The test sequences' groups lie beside the arrays, so that no fingerprint depends on them."""
    named = Counter(filter(None, groups))
    if len(named) == named.total():
        return {}
    # Where copies of a text are a group, its name is the whole text.
    short = {name: name if len(name) <= _LONGEST_GROUP else hash_of(name)[:16] for name in named}
    return {"groups": {"unit": unit, "test": [short[name] if name else "" for name in groups]}}


def _with_groups(test: Corpus, cached: np.ndarray, groups: dict[str, Any]) -> Corpus:
    """`cached` has the offsets of the cached sequences, which a reader may present in pieces."""
    owners = cached.searchsorted(test.offsets[:-1], side="right") - 1
    names = [groups["test"][owner].encode(errors="backslashreplace") for owner in owners.tolist()]
    text = Ragged(np.frombuffer(b"".join(names), np.uint8), np.cumsum([0, *map(len, names)]))
    return replace(test, texts={"group": text, **test.texts})


def _read(path: Path, warn: bool = False) -> Store | None:
    if not path.exists():
        return None
    try:
        return read_store(path)
    except DamagedStore as error:
        if warn:
            log.warning("The cache %s is damaged (%s), so it is built again.", path, error)
        return None


def _clear_abandoned(folder: Path) -> None:
    """Remove what killed preparations left. A live one holds its cache's lock."""
    for left in [*folder.glob(".*-scratch-*"), *folder.glob(".*.h5.partial")]:
        stem = left.name[1:].partition("-scratch-")[0].removesuffix(".h5.partial")
        # A lock that is held raises an OSError too, and the folder may be read-only.
        with suppress(OSError), FileLock(folder / f"{stem}.lock", timeout=0):
            shutil.rmtree(left) if left.is_dir() else left.unlink()


def _tuned(base: Codec, fitted: Codec) -> Codec:
    """For fine-tuning. The old labels stay, and so does their head, if they cover the new ones."""
    old, new = base.label_target, fitted.label_target
    if old is not None and new is not None and old.covers(new):
        new = old.written_as(new)
    return replace(base.relabelled(fitted), labelling=new.stored() if new else None)


def _hold_out(reader: Reader, records: Spool) -> Division:
    try:
        return reader.divided(records) or Holdout(records, reader)
    except SeqexpError as error:
        raise SeqexpError(f"{reader.root}: {error}") from error


def _build(
    reader: Reader, sources: Sources, divide: _Division, known: Codec | None, path: Path
) -> None:
    # Scratch files lie beside the cache, since the system's folder for them may be in memory.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.stem}-scratch-") as scratch:
        spool = Path(scratch, "all")
        records, codec, held_out = divide(Spool.write(spool, reader.extracted(known)))
        if not reader.extracted_for(codec):
            records, codec, held_out = divide(Spool.write(spool, reader.extracted(codec)))
        writers: dict[str, ColumnWriter] = defaultdict(
            lambda: ColumnWriter(lambda: tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
        )
        notes: dict[str, Counter[str]] = defaultdict(Counter, files=reader.notes)
        sets: Counter[str] = Counter()
        groups: list[str | None] = []
        in_order = _set_by_set(codec.in_context(records), Path(scratch))
        for name, own in groupby(_noting_groups(in_order, reader, groups), attrgetter("split")):
            split = role_of(name)
            for columns in reader.encode_records(own, split, codec, notes[split]):
                writers[split].append(columns)
                if split == "test":
                    sets[name.removeprefix("test/")] += len(columns["offsets"])
        if not writers:
            raise SeqexpError(f"{reader.root} holds no sequences.")
        if "train" in notes and "train" not in writers:
            counts = ", ".join(f"{n:,} {what}" for what, n in notes["train"].items())
            advice = " Raise that limit." * ("dropped by max_" in counts)
            raise SeqexpError(f"No training sequence is left: {counts}.{advice}")
        kept = {split: +counts for split, counts in notes.items() if +counts}
        sources.require_unchanged(reader)
        about: dict[str, Any] = {"codec": codec.stored(), "held_out": held_out, "notes": kept}
        if packages := package_versions(reader):
            about["packages"] = packages
        if len(groups) == sets.total():
            about |= _stored_groups(groups, reader.grouped_by)
        write_store(path, writers, about | {"test_sets": [*sets.items()] if len(sets) > 1 else []})


def _set_by_set(records: Iterable[Record], scratch: Path) -> Iterator[Record]:
    """The records, with those of each test set together. A set that has to wait does so on disk."""
    first, waiting = None, dict[str, IO[bytes]]()
    with ExitStack() as files:
        for record in records:
            is_test = role_of(record.split) == "test"
            if not is_test or record.split == (first := first or record.split):
                yield record
                continue
            if record.split not in waiting:
                path = scratch / f"test-{len(waiting)}"
                waiting[record.split] = files.enter_context(path.open("wb"))
            pickle.dump(record, waiting[record.split], pickle.HIGHEST_PROTOCOL)
    for file in waiting.values():
        yield from Spool(Path(file.name))
