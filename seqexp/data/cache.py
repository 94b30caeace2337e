"""Prepare a dataset once, and find it again by its contents and settings."""

import logging
import shutil
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from seqexp.data.building import CacheBuilder, Purpose
from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus, Ragged
from seqexp.data.reader import PresentsSplits, Reader
from seqexp.data.record import SPLITS
from seqexp.data.sources import Sources, hash_of, package_versions, recipe
from seqexp.data.stamps import cache_folder
from seqexp.data.store import FORMAT, DamagedStore, Store, read_about, read_store
from seqexp.errors import SeqexpError

log = logging.getLogger(__name__)

IN_TRAINING = "in_training"
"""A field of the test split, if any of its sequences occurs in training too. It marks those."""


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
        first_stage: In a refit, whose training split includes the validation split, the data in
            which they are apart. A baseline chooses its settings on that.
        allowance: How much a baseline's fit may cost, in the unit of `Features.cost`.
        memory: The bytes to which the run is limited, if it is.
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
    first_stage: "Data | None" = None
    allowance: float = 1.0
    memory: int | None = None

    @property
    def is_stand_in(self) -> bool:
        return self.title.startswith("stand-in")

    @property
    def grouped_by(self) -> str | None:
        """What the test split's text `group` names. It has one only if sequences share a group."""
        groups = self.store.about["groups"]
        return groups["unit"] if groups else None

    @property
    def warnings(self) -> list[str]:
        """What the splits that were made could not keep apart."""
        assignment = self.store.about["assignment"]
        return assignment["warnings"] if assignment else []

    def files(self, split: str) -> list[str]:
        """Each sequence's file under the root, or an empty text where the reader names none."""
        corpus, runs = self.splits[split], self.store.about.get("files", {}).get(split)
        if not runs:
            return [""] * len(corpus)
        names, counts = zip(*runs, strict=True)
        ends = self.store.splits[split]["offsets"][np.cumsum(counts)]
        return [names[run] for run in ends.searchsorted(corpus.offsets[:-1], "right").tolist()]

    @property
    def test_sets(self) -> dict[str, Corpus]:
        """Where the test split is made of several sets, a view of each. They lie end to end."""
        sizes = dict(self.store.about["test_sets"])
        if not sizes:
            return {}
        test = self.splits["test"]
        # The sizes count cached sequences, which a reader may present in pieces.
        cached_offsets = self.store.splits["test"]["offsets"]
        edges = test.offsets.searchsorted(cached_offsets[[0, *accumulate(sizes.values())]])
        spans = zip(sizes, pairwise(edges.tolist()), strict=True)
        return {name: test.between(start, stop) for name, (start, stop) in spans}


def prepare(reader: Reader, codec: Codec | None = None, base: Codec | None = None) -> Data:
    """Open the reader's data from the cache, building it first if need be.

    Args:
        codec: A trained run's. The data is then new test data for that run: its test split if it
            has one, or else all of it.
        base: The codec of a run to fine-tune. It is kept, with the labels of this data.
    """
    if codec is not None:
        return _cached(CacheBuilder(reader, Sources.of(reader), "test", codec))
    # Settings that name no fold are refused before any file is read.
    reader.split_options()
    purpose: Purpose = "train" if base is None else "tune"
    return _cached(CacheBuilder(reader, Sources.of(reader), purpose, base))


def prepare_again(
    reader: Reader, sources: Sources, codec: Codec, purpose: Purpose = "reopen"
) -> Data:
    """All splits under a run's own codec. Fitting it again could give other last digits."""
    return _cached(CacheBuilder(reader, sources, purpose, codec))


def find_cached(reader: Reader, sources: Sources, fingerprint: str) -> Data | None:
    """The very arrays that a run trained on, so that opening it builds no second cache."""
    for path in sorted(cache_folder().glob(f"{_prefix(reader)}-*.h5")):
        with suppress(DamagedStore):
            if _fingerprint(read_about(path)) == fingerprint:
                return _open(reader, sources, path, read_store(path))
    return None


def _fingerprint(about: dict[str, Any]) -> str:
    return hash_of([about["checksums"], about["codec"], *about["test_sets"]])


def _prefix(reader: Reader) -> str:
    return f"{type(reader).__name__.lower()}-v{FORMAT}"


def _cached(builder: CacheBuilder) -> Data:
    reader = builder.reader
    sources = builder.sources
    fitted_from = reader.fitted_from() if builder.codec is None else builder.codec.stored()
    purpose = [builder.purpose, fitted_from, reader.run_splits]
    key = [recipe(reader), sources.hashes, package_versions(reader), purpose]
    folder = cache_folder()
    path = folder / f"{_prefix(reader)}-{hash_of(key)[:24]}.h5"
    try:
        _clear_abandoned(folder)
        store = _read(path) or _build_once(builder, path)
    except MemoryError as error:
        raise SeqexpError(
            f"There is too little memory to prepare {reader.root or 'the data'}. Give the "
            "job more. docs/limits.md says how much of each format is held in memory at once."
        ) from error
    except OSError as error:
        raise SeqexpError(
            f"Cannot prepare the data: {error}. The cache is in {folder}; SEQEXP_CACHE moves it."
        ) from error
    return _open(reader, sources, path, store)


def _build_once(builder: CacheBuilder, path: Path) -> Store:
    """Another job may have built the cache while this one waited for the lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        store = _read(path, warn=True)
        if store is not None:
            return store
        log.info("Preparing the data into %s", path)
        builder.build(path)
        return read_store(path)


def _read(path: Path, warn: bool = False) -> Store | None:
    if not path.exists():
        return None
    try:
        return read_store(path)
    except DamagedStore as error:
        if warn:
            log.warning("The cache %s is damaged (%s), so it is built again.", path, error)
        return None


def _open(reader: Reader, sources: Sources, path: Path, store: Store) -> Data:
    about = store.about
    notes = defaultdict(Counter, {part: Counter(counts) for part, counts in about["notes"].items()})
    splits = {s: Corpus.from_columns(store.splits[s]) for s in SPLITS if s in store.splits}
    if isinstance(reader, PresentsSplits):
        splits = {s: reader.presented(corpus, s, notes[s]) for s, corpus in splits.items()}
    if "test" in splits:
        splits["test"] = _annotated(splits["test"], store)
    if groups := about.get("training_groups"):
        train = splits["train"]
        names = Ragged.of_texts(groups.get(each) or each for each in train.all_texts("id"))
        splits["train"] = replace(train, texts={"group": names, **train.texts})
    root = reader.location()
    name = f"stand-in: {reader.stand_in}" if root is None else str(root.resolve())
    return Data(
        splits=splits,
        codec=reader.codec_type(**about["codec"]),
        name=name,
        title=name.removeprefix("stand-in: ") if reader.generates_data else name,
        path=path,
        source=sources.contents,
        identity=hash_of([recipe(reader), sources.hashes, *about["packages"].items()]),
        fingerprint=_fingerprint(about),
        store=store,
        held_out=about["held_out"],
        is_fold=reader.cross_validates,
        notes={part: dict(+counts) for part, counts in notes.items() if +counts},
    )


def _annotated(test: Corpus, store: Store) -> Corpus:
    """The test split with its groups and repeats. A piece has those of its cached sequence."""
    groups, repeats = store.about["groups"], store.about["in_training"]
    cached = store.splits["test"]["offsets"].searchsorted(test.offsets[:-1], "right") - 1
    if groups:
        names = Ragged.of_texts(groups["test"][index] for index in cached.tolist())
        test = replace(test, texts={"group": names, **test.texts})
    if repeats:
        test = replace(test, sequences={**test.sequences, IN_TRAINING: np.isin(cached, repeats)})
    return test


def _clear_abandoned(folder: Path) -> None:
    """Remove what killed preparations left. A live one holds its cache's lock."""
    for left in [*folder.glob(".*-scratch-*"), *folder.glob(".*.h5.partial")]:
        stem = left.name[1:].partition("-scratch-")[0].removesuffix(".h5.partial")
        # A lock that is held raises an OSError too, and the folder may be read-only.
        with suppress(OSError), FileLock(folder / f"{stem}.lock", timeout=0):
            if left.is_dir():
                shutil.rmtree(left)
            else:
                left.unlink()
