"""Arrays in HDF5 files, which are read only when they are sliced."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from seqexp.data import limits
from seqexp.data.readers.files import reading
from seqexp.errors import SeqexpError


@contextmanager
def open_hdf5(path: Path) -> Iterator[dict[str, h5py.Dataset]]:
    """The arrays by their full names. Pass each through `checked` before it is read."""
    # Many network file systems have no locks.
    with reading(path, "HDF5 file"), h5py.File(path, "r", locking=False) as file:
        names: list[str] = []
        file.visit(names.append)
        yield {name: item for name in names if isinstance(item := file[name], h5py.Dataset)}


def checked(array: h5py.Dataset, name: str, path: Path) -> h5py.Dataset:
    if array.is_virtual or array.external:
        # HDF5 gives zeros where such a file is missing, and the cache would not see it change.
        raise SeqexpError(f"{path}: {name} is kept in other files. Save it in this one.")
    for shape in (array.shape, array.chunks):
        limits.check_claim(path, name, shape or (), array.dtype.itemsize)
    if array.size and not array.id.get_storage_size():
        raise SeqexpError(f"{path}: {name} was never written. Save the file again.")
    return array
