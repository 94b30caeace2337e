"""`dataset=arrays`: .npz or HDF5 files of flat values plus lengths, or a folder of .npy."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from seqexp.data.codec import Record
from seqexp.data.formats.files import by_split, files_in
from seqexp.data.labels import key_of
from seqexp.data.reader import Reader
from seqexp.data.readers.arrays.files import Role, folder_sources, read_folder, read_pack
from seqexp.data.readers.arrays.stand_in import recordings
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.data.readers.table.fitting import SeriesFitter
from seqexp.data.readers.table.series import Series
from seqexp.errors import SeqexpError
from seqexp.settings import Encoding, Natural

_PACKED = (".npz", ".h5", ".hdf5", ".hdf")


@dataclass(kw_only=True)
class Arrays(Reader):
    """The settings are described in `conf/dataset/arrays.yaml`."""

    names: dict[Role, str | None] = field(default_factory=dict)
    forecast: list[Natural] | None = None
    unlabelled: float | None = -100
    encoding: Encoding = "utf-8-sig"

    codec_type = SeriesCodec
    stand_in = "simulated vibration of machines"
    version = 3

    def _packed(self, root: Path) -> list[Path]:
        return [path for path in files_in(root, _PACKED) if path.suffix.lower() != ".npy"]

    def _files(self, root: Path) -> dict[str, Path]:
        paths = self._packed(root)
        return by_split(paths) if root.is_dir() else dict.fromkeys(["train"] * len(paths), root)

    def sources(self, root: Path) -> list[Path]:
        if not (paths := list(self._files(root).values()) or folder_sources(root)):
            raise SeqexpError(
                f"Found no arrays in {root}. Point dataset.root at an .npz or HDF5 file, or at a "
                "folder with train.npz or with an .npy file for each sequence."
            )
        return paths

    def read(self, root: Path) -> Iterator[Record]:
        files = self._files(root)
        return self._records(root, [(path, split) for split, path in files.items()], False)

    def read_inputs(self, path: Path) -> Iterator[Record]:
        return self._records(path, [(file, "test") for file in self._packed(path)], True)

    def read_stand_in(self) -> Iterator[Record]:
        return recordings({"train": 1000, "valid": 200, "test": 400})

    def fit(self, train: Iterable[Record]) -> SeriesCodec:
        forecast = None if self.forecast is None else list(map(str, self.forecast))
        return SeriesFitter(forecast=forecast).fit(train, self.notes)

    def _records(
        self, root: Path, files: list[tuple[Path, str]], predicting: bool
    ) -> Iterator[Record]:
        names: dict[str, str] = {role: name for role, name in self.names.items() if name}
        parts = [read_pack(path, names, split, predicting, self.notes) for path, split in files]
        groups: dict[str, str] = {}
        for part in parts or [read_folder(root, self.encoding, predicting, self.notes)]:
            for record in part:
                group = None if predicting else record.group
                if group is not None and groups.setdefault(group, record.split) != record.split:
                    raise SeqexpError(
                        f"In {root}, the group {group} is in {groups[group]} and in "
                        f"{record.split}. Give each group one split."
                    )
                yield replace(record, data=self._masked(record.data))

    def _masked(self, series: Series) -> Series:
        tags = series.tags
        if tags is not None and tags.dtype.kind == "f":
            tags = np.where(tags == self.unlabelled, np.nan, tags)
        # A table of labels gives them as text.
        masked = key_of(str(series.label)) in (self.unlabelled, "nan")
        return replace(series, label=None if masked else series.label, tags=tags)
