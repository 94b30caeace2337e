"""The cache's file format: contiguous HDF5 arrays, which are memory-mapped to be read."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from seqexp.atomic import replacing
from seqexp.data.corpus import ColumnWriter

FORMAT = 1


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
        file.attrs["format"] = FORMAT
        for split, writer in splits.items():
            for name, column in writer.items():
                dataset = file.create_dataset(f"{split}/{name}", column.shape, column.dtype)
                digest, start = _digest(column.dtype, column.shape), 0
                for block in column.blocks():
                    dataset[start : start + len(block)] = block
                    digest.update(block.tobytes())
                    start += len(block)
                checksums[f"{split}/{name}"] = digest.hexdigest()
        text = json.dumps({**about, "checksums": checksums}).encode()
        file["about"] = np.frombuffer(text, np.uint8)
        file.attrs["about_sha256"] = np.bytes_(hashlib.sha256(text).hexdigest())


def read_store(path: Path) -> Store:
    """No HDF5 handle stays open, so forking is safe."""
    splits: dict[str, dict[str, np.ndarray]] = {}
    about = read_about(path)
    with _opened(path) as file:
        for name, checksum in about["checksums"].items():
            array = _map(path, file[name])
            digest = _digest(array.dtype, array.shape)
            digest.update(array.reshape(-1).view(np.uint8).data)
            if digest.hexdigest() != checksum:
                raise DamagedStore(f"{name} fails its checksum")
            split, column = name.split("/", 1)
            splits.setdefault(split, {})[column] = array
    return Store(splits, about)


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
