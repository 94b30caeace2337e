"""`dataset=arrays`: .npz, HDF5, MATLAB, UEA or UCR files, or an .npy file for each sequence."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.data.chunks import chunked
from seqexp.data.codec import Codec
from seqexp.data.io.files import COMPRESSED, files_in, suffix_of, uncompressed, warn_of_unread
from seqexp.data.io.finder import data_files, find_splits, name_under
from seqexp.data.kinds import NextSymbol
from seqexp.data.labels import minus_one_flags, text_of, withheld_labels
from seqexp.data.readers.arrays.codecs import IdCodec, RollCodec
from seqexp.data.readers.arrays.files import RawSeries, Role, folder_sources, read_folder
from seqexp.data.readers.arrays.matlab import read_matlab
from seqexp.data.readers.arrays.packs import Pack, PackFile
from seqexp.data.readers.arrays.stand_in import recordings
from seqexp.data.readers.arrays.uea import has_exact_classes, read_ts, read_ucr
from seqexp.data.readers.table.batch import SeriesBatch
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.data.readers.table.fitting import SeriesFitter
from seqexp.data.readers.table.series_reader import SeriesReader
from seqexp.data.record import Record
from seqexp.data.record_batch import BATCH_VALUES, Batched, RecordBatch, RecordList
from seqexp.data.split_names import split_in
from seqexp.data.splits import shared_group
from seqexp.data.targets import LabelSet, NextLabelSet, TokenLabelSet, Transcript
from seqexp.errors import SeqexpError
from seqexp.settings import Encoding, Natural

_PACKED = (".npz", ".h5", ".hdf5", ".hdf")
_TEXT_READERS = {".ts": read_ts, ".tsv": read_ucr, ".txt": read_ucr}


@dataclass(kw_only=True)
class Arrays(SeriesReader):
    """A record's data is a `Series`. The settings are described in `conf/dataset/arrays.yaml`."""

    names: dict[Role, str | None] = field(default_factory=dict)
    forecast: list[Natural] | None = None
    unlabelled: float | None = -100
    encoding: Encoding = "utf-8-sig"
    symbols: bool = False

    label_kinds = (LabelSet, Transcript, TokenLabelSet, NextLabelSet, NextSymbol)
    stand_in = "simulated vibration of machines"
    version = 7
    _exact_labels = False
    """Whether a header that has been read tells classes apart by their spelling alone."""

    @property
    def codec_type(self) -> type[Codec]:  # type: ignore[override]
        if self.needs(NextLabelSet):
            return RollCodec
        return IdCodec if self.needs(NextSymbol) else SeriesCodec

    def sources(self, root: Path) -> list[Path]:
        paths = list(self._files(root)) or folder_sources(root)
        if not paths:
            raise SeqexpError(
                f"Found no arrays in {root}. Point dataset.root at an .npz, HDF5, MATLAB or .ts "
                "file, or at a folder with train.npz, with NAME_TRAIN.ts or NAME_TRAIN.tsv, or "
                "with an .npy file for each sequence."
            )
        warn_of_unread(root, paths)
        return paths

    def read(self, root: Path) -> Iterator[Record]:
        return Batched(self._batches(root))

    def read_inputs(self, path: Path) -> Iterator[Record]:
        files = dict.fromkeys(_packed_files(path), "test")
        for source in self._sources_of_records(path, files, predicting=True):
            yield from map(self._validated, source)

    def read_stand_in(self) -> Iterator[Record]:
        if self.target_kind or self.symbols:
            raise SeqexpError("The stand-in has only measurements and classes. Set dataset.root.")
        return recordings({"train": 1000, "valid": 200, "test": 400})

    def fit(self, train: Iterable[Record]) -> Codec:
        if self.needs(NextLabelSet):
            return RollCodec.fit(train)
        if self.needs(NextSymbol):
            return IdCodec.fit(train)
        return super().fit(train)

    def fitter(self) -> SeriesFitter:
        forecast = None if self.forecast is None else list(map(str, self.forecast))
        return SeriesFitter(forecast=forecast, ids=self.symbols, exact_labels=self._exact_labels)

    def _files(self, root: Path) -> dict[Path, str]:
        """Each file's split. There are none if the root has a file for each sequence."""
        return find_splits(root, _packed_files(root), self.run_splits)

    def _batches(self, root: Path) -> Iterator[RecordBatch]:
        files = self._files(root)
        split_of_group: dict[str, str] = {}
        flags: dict[str, set[bool]] = defaultdict(set)
        sources = self._sources_of_records(root, files, predicting=False)
        for batch in chain.from_iterable(map(self._batches_in, sources)):
            if batch.groups is not None and not self.cross_validates:
                error = shared_group(split_of_group, batch.groups, batch.splits, "group")
                if error:
                    raise SeqexpError(f"{root}: {error}")
            if isinstance(batch, SeriesBatch):
                for split in batch.splits.counts():
                    flags[split] |= minus_one_flags(batch.label[batch.splits.to_numpy() == split])
            yield batch
        self.training_error = withheld_labels({p: (s, flags[s]) for p, s in files.items()})

    def _batches_in(self, source: Iterable[Record]) -> Iterable[RecordBatch]:
        records = map(self._validated, source)
        if self.target_kind is not None:
            # Sets and transcripts lie beside a record's series, where a SeriesBatch has no room.
            return map(RecordList.of, chunked(records, SeriesBatch.size, BATCH_VALUES))
        if isinstance(source, Pack) and (batch := source.as_batch(self.unlabelled)):
            self._note_integers(source.arrays["values"], len(batch))
            return [batch]
        return SeriesBatch.gather(records)

    def _sources_of_records(
        self, root: Path, files: dict[Path, str], predicting: bool
    ) -> Iterator[Iterable[Record]]:
        """A folder's or a text file's records, or a `Pack`. Their data is a `RawSeries`."""
        if not files:
            yield read_folder(root, self.encoding, predicting, self.notes)
        names: dict[str, str] = {role: name for role, name in self.names.items() if name}
        for path, split in files.items():
            name = name_under(root, path)
            if suffix_of(path) == ".ts" and has_exact_classes(path, self.encoding):
                self._exact_labels = True
            if suffix_of(path) in _TEXT_READERS:
                read_cases = _TEXT_READERS[suffix_of(path)]
                yield _numbered(path, name, split, read_cases(path, self.encoding, self.notes))
                continue
            file = PackFile(path, str(path) if predicting else name, split, predicting, self.notes)
            if not predicting and (split == "train" or self.cross_validates):
                file = replace(file, finds_groups=self.follows("entities"))
            yield from read_matlab(file, names) if suffix_of(path) == ".mat" else file.read(names)

    def _validated(self, record: Record) -> Record:
        """From a `RawSeries` to a `Series`. Sets and transcripts go beside it as they are."""
        raw: RawSeries = record.data
        if self.target_kind is not None:
            record = replace(record, label=self._set_or_transcript(raw.label), tags=raw.tags)
            raw = raw._replace(label=None, tags=None)
        series = raw.validated(self.unlabelled)
        if issubclass(self.codec_type, SeriesCodec):
            self._note_integers(raw.values, 1)
        return replace(record, data=series)

    def _set_or_transcript(self, label: Any) -> Any:
        """A transcript's row of ids may be padded with `unlabelled`."""
        if label is None or (np.ndim(label) and not self.needs(Transcript)):
            return label
        items = [item for item in np.ravel(label).tolist() if item != self.unlabelled]
        return " ".join(
            f"{item:.15g}" if isinstance(item, float) else text_of(item)
            for item in items
            if text_of(item)
        )

    def _note_integers(self, values: Any, count: int) -> None:
        if not self.symbols and np.asarray(values).dtype.kind in "iu":
            note = "integer arrays taken as measurements (dataset.symbols=true embeds ids)"
            self.notes[note] += count


def _packed_files(root: Path) -> list[Path]:
    """The files that each hold many sequences."""
    paths = [path for path in files_in(root, _PACKED) if path.suffix.lower() != ".npy"]
    if paths or folder_sources(root):
        return paths
    # A download from the time series archives has the same data in several formats.
    ts, tsv, txt = ([suffix + end for end in ("", *COMPRESSED)] for suffix in _TEXT_READERS)
    for suffixes in ([".mat"], ts, tsv, txt):
        paths = files_in(root, suffixes)
        if suffixes in (tsv, txt):
            paths = [path for path in paths if split_in(path.name)]
        if paths:
            return paths
    return data_files(root, _PACKED, [".mat"], ts)


def _numbered(path: Path, name: str, split: str, cases: Iterable[RawSeries]) -> Iterator[Record]:
    """An id leaves out the suffix, so that each format of one dataset gives the same splits."""
    stem = uncompressed(Path(name)).with_suffix("").as_posix()
    index = None
    for index, case in enumerate(cases):
        yield Record(f"{stem}:{index}", case, split)
    if index is None:
        raise SeqexpError(f"{path} has no sequences. Fill it or remove it.")
