"""Prepare a dataset once, and find it again by its contents and settings."""

import logging
import os
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from seqexp.data.codec import SPLITS, Codec, Record
from seqexp.data.columns import ColumnWriter
from seqexp.data.corpus import Corpus
from seqexp.data.encoding import encode, encode_for_training
from seqexp.data.holdout import Holdout
from seqexp.data.keys import contents_key, hash_of, recipe, source_files
from seqexp.data.reader import Reader
from seqexp.data.spool import Spool
from seqexp.data.store import DamagedStore, read_store, write_store
from seqexp.errors import SeqexpError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Data:
    """A prepared dataset.

    Attributes:
        base: The codec that fine-tuning started from.
        name: The root's absolute path, or the stand-in's name.
        source: A hash of the files' contents alone.
        fingerprint: A hash of the arrays and the codec: all that training sees.
        held_out: How each split that the files lack was made.
        notes: What was dropped, cut or replaced, for each split and for "files".
    """

    splits: dict[str, Corpus]
    codec: Codec
    base: Codec | None
    name: str
    path: Path
    source: str
    fingerprint: str
    held_out: dict[str, str]
    notes: dict[str, dict[str, int]]

    @property
    def is_stand_in(self) -> bool:
        return self.name.startswith("stand-in")


def prepare(reader: Reader, codec: Codec | None = None, base: Codec | None = None) -> Data:
    """Open the reader's data from the cache, building it first if need be.

    Given a trained run's `codec`, the data is new test data for that run: its test split if it
    has one, or else all of it. Given a `base`, that codec is kept for fine-tuning, with the
    labels of this data.
    """
    files = source_files(reader)
    key = hash_of([recipe(reader), files, codec and asdict(codec), base and asdict(base)])
    folder = Path(os.environ.get("SEQEXP_CACHE") or user_cache_path("seqexp")).expanduser()
    path = folder / f"{type(reader).__name__.lower()}-{key[:24]}.h5"
    try:
        if (stored := _read(path)) is None:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if (stored := _read(path, warn=True)) is None:
                    log.info("Preparing the data into %s", path)
                    _build(reader, codec, base, path)
                    stored = read_store(path)
    except MemoryError as error:
        raise SeqexpError(
            f"There is too little memory to prepare {reader.root or 'the stand-in'}. A table, or "
            "one sequence, is held whole; docs/limits.md says what each format needs."
        ) from error
    except OSError as error:
        raise SeqexpError(
            f"Cannot prepare the data: {error}. The cache is in {folder}; SEQEXP_CACHE moves it."
        ) from error
    columns, about = stored
    root = reader.location()
    return Data(
        splits={s: Corpus.from_columns(columns[s]) for s in SPLITS if s in columns},
        codec=reader.codec_type(**about["codec"]),
        base=base,
        name=f"stand-in: {reader.stand_in}" if root is None else str(root.resolve()),
        path=path,
        source=contents_key(files),
        fingerprint=hash_of([about["checksums"], about["codec"]]),
        held_out=about["held_out"],
        notes=about["notes"],
    )


def prepare_again(reader: Reader, base_codec: dict[str, Any] | None) -> Data:
    """Prepare a run's own data, given the `base_codec` in its checkpoint."""
    return prepare(reader, base=None if base_codec is None else reader.codec_type(**base_codec))


def _read(path: Path, warn: bool = False) -> tuple[dict[str, Any], dict[str, Any]] | None:
    if not path.exists():
        return None
    try:
        return read_store(path)
    except DamagedStore as error:
        if warn:
            log.warning("The cache %s is damaged (%s), so it is built again.", path, error)
        return None


def _build(reader: Reader, codec: Codec | None, base: Codec | None, path: Path) -> None:
    # Scratch files lie beside the cache, since the system's folder for them may be in memory.
    prefix = f".{path.stem}-scratch-"
    for left_by_a_kill in path.parent.glob(f"{prefix}*"):
        shutil.rmtree(left_by_a_kill)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=prefix) as name:
        scratch = Path(name)
        records: Iterable[Record] = Spool.write(scratch / "all", reader.records())
        held_out: dict[str, str] = {}
        if codec is None:
            try:
                records = holdout = Holdout(records, reader.holdout, reader.grouped_by)
            except SeqexpError as error:
                raise SeqexpError(f"{reader.root}: {error}") from error
            held_out = holdout.description
            train = (record for record in records if record.split == "train")
            codec = reader.fit(Spool.write(scratch / "train", train))
            codec = codec if base is None else base.relabelled(codec)
        elif any(record.split == "test" for record in records):
            records = (record for record in records if record.split == "test")
        else:
            records = (replace(record, split="test") for record in records)

        writers: dict[str, ColumnWriter] = defaultdict(
            lambda: ColumnWriter(lambda: tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
        )
        notes: dict[str, Counter[str]] = defaultdict(Counter, files=reader.notes)
        for record in records:
            if record.split == "train":
                example = encode_for_training(record, codec, reader, notes["train"])
            else:
                example = encode(record, codec, notes[record.split])
            if example is not None:
                writers[record.split].append(example.columns())
        if not writers:
            raise SeqexpError(f"{reader.root} holds no sequences.")
        if "train" in notes and "train" not in writers:
            counts = ", ".join(f"{n:,} {what}" for what, n in notes["train"].items())
            raise SeqexpError(f"No training sequence is left: {counts}. Raise that limit.")
        kept = {split: +counts for split, counts in notes.items() if +counts}
        write_store(path, writers, {"codec": asdict(codec), "held_out": held_out, "notes": kept})
