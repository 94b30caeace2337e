"""`dataset=arrays`: .npz, HDF5, MATLAB, UEA or UCR files, or an .npy file for each sequence."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.data.codec import Codec
from seqexp.data.formats.files import COMPRESSED, by_split, files_in, split_in, uncompressed
from seqexp.data.kinds import NextSymbol
from seqexp.data.labels import key_of
from seqexp.data.reader import Reader
from seqexp.data.readers.arrays.codecs import IdCodec, RollCodec, as_words
from seqexp.data.readers.arrays.files import (
    Parts,
    Role,
    folder_sources,
    read_folder,
    read_pack,
)
from seqexp.data.readers.arrays.matlab import read_matlab
from seqexp.data.readers.arrays.stand_in import recordings
from seqexp.data.readers.arrays.uea import read_ts, read_ucr
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.data.readers.table.fitting import SeriesFitter
from seqexp.data.readers.table.series import Series, text_of
from seqexp.data.readers.text.codec import END
from seqexp.data.record import Record, role_of
from seqexp.data.targets import LabelSet, NextLabelSet, TokenLabelSet, Transcript
from seqexp.data.vocabulary import rank_symbols
from seqexp.errors import SeqexpError
from seqexp.settings import Encoding, Natural, added

_PACKED = (".npz", ".h5", ".hdf5", ".hdf")
_TEXT_READERS = {".ts": read_ts, ".tsv": read_ucr, ".txt": read_ucr}


@dataclass(kw_only=True)
class Arrays(Reader):
    """The settings are described in `conf/dataset/arrays.yaml`."""

    names: dict[Role, str | None] = field(default_factory=dict)
    forecast: list[Natural] | None = None
    unlabelled: float | None = -100
    encoding: Encoding = "utf-8-sig"
    symbols: bool = added(False)

    label_kinds = (LabelSet, Transcript, TokenLabelSet, NextLabelSet, NextSymbol)
    stand_in = "simulated vibration of machines"
    version = 3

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
        return paths

    def read(self, root: Path) -> Iterator[Record]:
        files = self._files(root)
        return self._records(root, [(path, split) for split, path in files.items()], False)

    def read_inputs(self, path: Path) -> Iterator[Record]:
        return self._records(path, [(file, "test") for file in self._packed(path)], True)

    def read_stand_in(self) -> Iterator[Record]:
        if self.target_kind or self.symbols:
            raise SeqexpError("The stand-in has only measurements and classes. Set dataset.root.")
        return recordings({"train": 1000, "valid": 200, "test": 400})

    def fit(self, train: Iterable[Record]) -> Codec:
        if self.needs(NextLabelSet):
            return RollCodec.fit(train)
        if self.needs(NextSymbol):
            counts = Counter(word for record in train for word in as_words(record).split())
            return IdCodec(unit="word", symbols=rank_symbols(counts, [END]))
        forecast = None if self.forecast is None else list(map(str, self.forecast))
        columns = list(next(iter(train)).data.categories)
        codec = SeriesFitter(forecast=forecast, listed=columns).fit(train, self.notes)
        return replace(codec, ids=self.symbols)

    def _records(
        self, root: Path, files: list[tuple[Path, str]], predicting: bool
    ) -> Iterator[Record]:
        parts = [self._read_file(path, split, predicting) for path, split in files]
        groups: dict[str, str] = {}
        for part in parts or [read_folder(root, self.encoding, predicting, self.notes)]:
            for record in part:
                group = None if predicting else record.group
                split = role_of(record.split)
                if group is not None and groups.setdefault(group, split) != split:
                    raise SeqexpError(
                        f"In {root}, the group {group} is in {groups[group]} and in "
                        f"{split}. Give each group one split."
                    )
                yield self._checked(record)

    def _read_file(self, path: Path, split: str, predicting: bool) -> Iterator[Record]:
        if read_text := _TEXT_READERS.get(uncompressed(path).suffix.lower()):
            return read_text(path, split, self.encoding, self.notes)
        names: dict[str, str] = {role: name for role, name in self.names.items() if name}
        read = read_matlab if path.suffix.lower() == ".mat" else read_pack
        return read(path, names, split, predicting, self.notes)

    def _checked(self, record: Record) -> Record:
        """From a file's `Parts` to a `Series`. Sets and transcripts go beside it as they are."""
        parts: Parts = record.data
        if self.target_kind is None:
            series = self._masked(Series.of(*parts))
        else:
            series = Series.of(*parts._replace(label=None, tags=None))
            record = replace(record, label=self._label(parts.label), tags=parts.tags)
        if self.symbols and self.codec_type is SeriesCodec:
            series = series.as_ids(parts.place)
        elif self.codec_type is SeriesCodec and np.asarray(parts.values).dtype.kind in "iu":
            self.notes[
                "integer arrays taken as measurements (dataset.symbols=true embeds ids)"
            ] += 1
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

    def _masked(self, series: Series) -> Series:
        tags = series.tags
        if tags is not None and tags.dtype.kind == "f":
            tags = np.where(tags == self.unlabelled, np.nan, tags)
        # A table of labels gives them as text.
        masked = key_of(str(series.label)) in (self.unlabelled, "nan")
        return replace(series, label=None if masked else series.label, tags=tags)
