"""`dataset=arrays`: .npz, HDF5, MATLAB, UEA or UCR files, or an .npy file for each sequence."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from seqexp.data.blocks import BlockReader, Encoded
from seqexp.data.codec import Codec
from seqexp.data.io.files import COMPRESSED, files_in, uncompressed, warn_of_unread
from seqexp.data.io.split_names import by_split, split_in
from seqexp.data.kinds import NextSymbol
from seqexp.data.labels import Labels, given, withheld_labels
from seqexp.data.readers.arrays.bulk import block_of, masked
from seqexp.data.readers.arrays.codecs import IdCodec, RollCodec, as_words
from seqexp.data.readers.arrays.files import Parts, Role, folder_sources, read_folder
from seqexp.data.readers.arrays.matlab import read_matlab
from seqexp.data.readers.arrays.packs import Pack, read_pack
from seqexp.data.readers.arrays.stand_in import recordings
from seqexp.data.readers.arrays.uea import read_ts, read_ucr
from seqexp.data.readers.table.block import SeriesBlock
from seqexp.data.readers.table.codec import SeriesCodec, SeriesEncoder
from seqexp.data.readers.table.fitting import SeriesFitter
from seqexp.data.readers.table.series import Series, text_of
from seqexp.data.readers.text.codec import END
from seqexp.data.record import Record, role_of
from seqexp.data.targets import LabelSet, NextLabelSet, TokenLabelSet, Transcript
from seqexp.data.vocabulary import rank_symbols
from seqexp.errors import SeqexpError
from seqexp.settings import Encoding, Natural

_PACKED = (".npz", ".h5", ".hdf5", ".hdf")
_TEXT_READERS = {".ts": read_ts, ".tsv": read_ucr, ".txt": read_ucr}


@dataclass(kw_only=True)
class Arrays(BlockReader):
    """The settings are described in `conf/dataset/arrays.yaml`."""

    names: dict[Role, str | None] = field(default_factory=dict)
    forecast: list[Natural] | None = None
    unlabelled: float | None = -100
    encoding: Encoding = "utf-8-sig"
    symbols: bool = False

    label_kinds = (LabelSet, Transcript, TokenLabelSet, NextLabelSet, NextSymbol)
    stand_in = "simulated vibration of machines"
    version = 4
    corrections: ClassVar = {4: "New runs take labels such as 0117 and 117 as two classes."}

    @property
    def codec_type(self) -> type[Codec]:  # type: ignore[override]
        if self.needs(NextLabelSet):
            return RollCodec
        return IdCodec if self.needs(NextSymbol) else SeriesCodec

    def _packed(self, root: Path) -> list[Path]:
        paths = [path for path in files_in(root, _PACKED) if path.suffix.lower() != ".npy"]
        if paths or folder_sources(root):
            return paths
        # A download from the time series archives has the same data in several formats.
        ts, tsv, txt = (
            files_in(root, [suffix + end for end in ("", *COMPRESSED)]) for suffix in _TEXT_READERS
        )
        tsv, txt = ([path for path in own if split_in(path.name)] for own in (tsv, txt))
        return files_in(root, [".mat"]) or ts or tsv or txt

    def _files(self, root: Path) -> dict[str, Path]:
        paths = self._packed(root)
        return by_split(paths) if root.is_dir() else dict.fromkeys(["train"] * len(paths), root)

    def sources(self, root: Path) -> list[Path]:
        if not (paths := list(self._files(root).values()) or folder_sources(root)):
            raise SeqexpError(
                f"Found no arrays in {root}. Point dataset.root at an .npz, HDF5, MATLAB or .ts "
                "file, or at a folder with train.npz, with NAME_TRAIN.ts or NAME_TRAIN.tsv, or "
                "with an .npy file for each sequence."
            )
        warn_of_unread(root, paths)
        return paths

    def read(self, root: Path) -> Iterator[Record]:
        groups: dict[str, str] = {}
        files = [(path, split) for split, path in self._files(root).items()]
        for record in chain.from_iterable(map(self._singly, self._found(root, files, False))):
            _keep_apart(root, groups, [(record.group, record.split)])
            yield record

    def blocks(self) -> Iterator[SeriesBlock] | None:
        """A subclass may expect a record to be one sequence, as the other kinds of label do."""
        if (root := self.location()) is None or self.target_kind or type(self) is not Arrays:
            return None
        return self._blocks(root)

    def extracted(self, codec: Codec | None) -> Iterator[Record]:
        # Such a codec turns the values into ids itself, one sequence at a time.
        if isinstance(codec, SeriesCodec) and codec.ids and not self.symbols:
            return self.records()
        return super().extracted(codec)

    def encode_block(self, block: SeriesBlock, codec: SeriesCodec, notes: Counter[str]) -> Encoded:
        return SeriesEncoder(codec)(block, "Sequence {}", notes)

    def read_inputs(self, path: Path) -> Iterator[Record]:
        found = self._found(path, [(file, "test") for file in self._packed(path)], True)
        return chain.from_iterable(map(self._singly, found))

    def read_stand_in(self) -> Iterator[Record]:
        if self.target_kind or self.symbols:
            raise SeqexpError("The stand-in has only measurements and classes. Set dataset.root.")
        return recordings({"train": 1000, "valid": 200, "test": 400})

    def fit(self, train: Iterable[Record]) -> Codec:
        self._require_trainable()
        if self.needs(NextLabelSet):
            return RollCodec.fit(train)
        if self.needs(NextSymbol):
            counts = Counter(word for record in train for word in as_words(record).split())
            return IdCodec(unit="word", symbols=rank_symbols(counts, [END]))
        forecast = None if self.forecast is None else list(map(str, self.forecast))
        columns = list(next(iter(train)).data.categories)
        codec = SeriesFitter(forecast=forecast, listed=columns).fit(train, self.notes)
        return replace(codec, ids=self.symbols)

    def _found(
        self, root: Path, files: list[tuple[Path, str]], predicting: bool
    ) -> Iterator[Pack | Record]:
        if not files:
            yield from read_folder(root, self.encoding, predicting, self.notes)
        for path, split in files:
            yield from self._read_file(path, split, predicting)

    def _singly(self, found: Pack | Record) -> Iterator[Record]:
        return map(self._checked, found.records() if isinstance(found, Pack) else [found])

    def _in_bulk(self, found: Pack | Record) -> Iterable[Record]:
        if isinstance(found, Pack) and (block := block_of(found, self.unlabelled, self.symbols)):
            self._note_integers(found.arrays["values"], len(block))
            return [Record(block.ids[0], block)]
        return self._singly(found)

    def _blocks(self, root: Path) -> Iterator[SeriesBlock]:
        files, groups = self._files(root), dict[str, str]()
        labels = {path: (split, set[bool]()) for split, path in files.items()}
        found = self._found(root, [(path, split) for split, path in files.items()], False)
        for block in SeriesBlock.all_of(chain.from_iterable(map(self._in_bulk, found))):
            if block.groups is not None:
                _keep_apart(root, groups, zip(block.groups, block.splits.entries(), strict=True))
            for split, path in files.items():
                own = (block.splits.entries() == split) & given(block.label)
                labels[path][1].update(np.unique(Labels.numbers(block.label)[own] == -1).tolist())
            yield block
        self._untrainable = withheld_labels(labels)

    def _read_file(self, path: Path, split: str, predicting: bool) -> Iterator[Pack | Record]:
        if read_text := _TEXT_READERS.get(uncompressed(path).suffix.lower()):
            return read_text(path, split, self.encoding, self.notes)
        names: dict[str, str] = {role: name for role, name in self.names.items() if name}
        read = read_matlab if path.suffix.lower() == ".mat" else read_pack
        return read(path, names, split, predicting, self.notes)

    def _checked(self, record: Record) -> Record:
        """From a file's `Parts` to a `Series`. Sets and transcripts go beside it as they are."""
        parts: Parts = record.data
        if self.target_kind is None:
            series = masked(Series.of(*parts), self.unlabelled)
        else:
            series = Series.of(*parts._replace(label=None, tags=None))
            record = replace(record, label=self._label(parts.label), tags=parts.tags)
        if self.codec_type is SeriesCodec:
            series = series.as_ids(parts.place) if self.symbols else series
            self._note_integers(parts.values, 1)
        return replace(record, data=series)

    def _label(self, label: Any) -> Any:
        """A set or a transcript. A row of ids may be padded with `unlabelled`."""
        if label is None or (np.ndim(label) and not self.needs(Transcript)):
            return label
        items = (item for item in np.ravel(label).tolist() if item != self.unlabelled)
        return " ".join(
            f"{item:.15g}" if isinstance(item, float) else text_of(item)
            for item in items
            if item == item
        )

    def _note_integers(self, values: Any, count: int) -> None:
        if not self.symbols and np.asarray(values).dtype.kind in "iu":
            note = "integer arrays taken as measurements (dataset.symbols=true embeds ids)"
            self.notes[note] += count


def _keep_apart(root: Path, seen: dict[str, str], pairs: Iterable[tuple[str | None, str]]) -> None:
    """`pairs` has sequences' groups and splits, which are added to those `seen`."""
    for group, split in dict.fromkeys(pairs):
        if group is not None and seen.setdefault(group, role_of(split)) != role_of(split):
            raise SeqexpError(
                f"In {root}, the group {group} is in {seen[group]} and in {role_of(split)}. Give "
                "each group one split."
            )
