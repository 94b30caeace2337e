"""The cache's file format: contiguous HDF5 arrays, which are memory-mapped to be read."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from seqexp.data import stamps
from seqexp.data.corpus import ColumnWriter
from seqexp.data.stamps import Stamp
from seqexp.utils.atomic import replacing

FORMAT = 4
"""Part of a cache's name, so that a cache of another format is never opened."""
_BLOCK_BYTES = 1 << 22
_TRUSTED_SECONDS = 7 * 24 * 3600
"""A failing disk changes no stamp, so even an untouched file is checked again after this long."""


class DamagedStore(Exception):
    """The file cannot be trusted, and should be made again."""


class Store(NamedTuple):
    """Each split's columns, and the JSON object that describes them."""

    splits: dict[str, dict[str, np.ndarray]]
    about: dict[str, Any]


def write_store(path: Path, splits: Mapping[str, ColumnWriter], about: Mapping[str, Any]) -> None:
    """Write the columns as `SPLIT/COLUMN`, and the JSON object `about` with their checksums."""
    checksums = {}
    # HDF5 would start an array at any byte, and NumPy copies a misaligned one at every gather.
    aligned = {"alignment_threshold": 1, "alignment_interval": 64}
    with replacing(path) as scratch, h5py.File(scratch, "w", locking=False, **aligned) as file:
        for split, writer in splits.items():
            for name, column in writer.items():
                dataset = file.create_dataset(f"{split}/{name}", column.shape, column.dtype)
                digest = _digest(column.dtype, column.shape)
                start = 0
                for block in column.blocks():
                    dataset[start : start + len(block)] = block
                    digest.update(block.tobytes())
                    start += len(block)
                checksums[f"{split}/{name}"] = digest.hexdigest()
        text = json.dumps({**about, "checksums": checksums}).encode()
        file["about"] = np.frombuffer(text, np.uint8)
        file.attrs["about_sha256"] = np.bytes_(hashlib.sha256(text).hexdigest())


def read_store(path: Path) -> Store:
    """Map a cache's columns and check them. No HDF5 handle stays open, so forking is safe.

    Large columns are not checked again while the file's stamp is that of a recent check.
    """
    splits: dict[str, dict[str, np.ndarray]] = {}
    about = read_about(path)
    with _opened(path) as file:
        arrays = {name: _map(path, file[name]) for name in about["checksums"]}
        large = {name: array for name, array in arrays.items() if array.nbytes > stamps.SMALL}
        _verify({name: a for name, a in arrays.items() if name not in large}, about["checksums"])
        if large:
            _verify_unless_trusted(path, large, about["checksums"])
    for name, array in arrays.items():
        split, column = name.split("/", 1)
        splits.setdefault(split, {})[column] = array
    return Store(splits, about)


def _verify(arrays: Mapping[str, np.ndarray], checksums: Mapping[str, str]) -> None:
    for name, array in arrays.items():
        digest = _digest(array.dtype, array.shape)
        for block in _bytes_of(array):
            digest.update(block)
        if digest.hexdigest() != checksums[name]:
            raise DamagedStore(f"{name} fails its checksum")


def _bytes_of(array: np.ndarray) -> Iterator[bytes]:
    """Read from its file, since pages that are read through the map stay with the process."""
    mapped = array.base
    if isinstance(mapped, np.memmap):
        with Path(str(mapped.filename)).open("rb") as file:
            file.seek(mapped.offset)
            for start in range(0, array.nbytes, _BLOCK_BYTES):
                yield file.read(min(_BLOCK_BYTES, array.nbytes - start))


def _verify_unless_trusted(
    path: Path, arrays: Mapping[str, np.ndarray], checksums: Mapping[str, str]
) -> None:
    stamp = Stamp.of(path)
    subject = f"cache {path.resolve()}"
    known = stamps.recall(subject)
    if known.get("stamp") == list(stamp) and 0 <= time.time() - known["at"] < _TRUSTED_SECONDS:
        return
    # A new file is worth the wait, or else the next start would read it all too.
    time.sleep(min(2.0, max(0.0, stamp.unsettled())))
    settled = stamps.watched({path: stamp})
    stamps.remember(subject, {})
    _verify(arrays, checksums)
    if settled:
        stamps.remember(subject, {"stamp": stamp, "at": time.time()})


def read_about(path: Path) -> dict[str, Any]:
    with _opened(path) as file:
        text = file["about"][:].tobytes()
        if hashlib.sha256(text).hexdigest().encode() != file.attrs["about_sha256"]:
            raise DamagedStore("its description fails its checksum")
        return json.loads(text)


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise DamagedStore(str(error)) from error


def _digest(dtype: np.dtype, shape: tuple[int, ...]) -> "hashlib._Hash":
    return hashlib.sha256(f"{dtype.str}{shape}".encode())


def _map(path: Path, dataset: h5py.Dataset) -> np.ndarray:
    if not dataset.size:
        return np.empty(dataset.shape, dataset.dtype)
    return np.asarray(np.memmap(path, dataset.dtype, "r", dataset.id.get_offset(), dataset.shape))
