"""Arrays in .npy, .npz, HDF5 and MATLAB files, each judged by its header before it is read."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.lib import format as npy

from seqexp.data import limits
from seqexp.data.io.files import reading
from seqexp.errors import SeqexpError


def load_npy(path: Path) -> np.ndarray:
    with reading(path, "array file"), path.open("rb") as file:
        return _array(file, "its array", path)


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Callable[[], Any]]]:
    """For each name in an .npz or HDF5 file, a function that gives its array."""
    with reading(path, "array file"):
        # HDF5 goes first: any file that holds a zip file's last bytes passes for one.
        if h5py.is_hdf5(path):
            with open_hdf5(path) as found:
                yield {name: partial(checked, array, name, path) for name, array in found.items()}
        elif zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                names = (name for name in archive.namelist() if name.endswith(".npy"))
                yield {name[:-4]: partial(_member, archive, name, path) for name in names}
        else:
            raise SeqexpError(f"{path} is not a whole .npz or HDF5 file. Copy or save it again.")


def load_matlab(path: Path) -> dict[str, Any]:
    """Each variable: a list of arrays for a cell array, and 1-D for a row or a column."""
    from scipy.io import loadmat, whosmat
    from scipy.sparse import issparse

    def dense(name: str, value: Any) -> np.ndarray:
        if issparse(value):
            limits.check_claim(path, name, value.shape, value.dtype.itemsize)
            return value.toarray()
        if value.dtype == object and all(np.size(item) == 1 for item in value.flat):
            value = np.array([item.item() for item in value.flat]).reshape(value.shape)
        # The rows of a matrix of characters are padded with spaces.
        return np.char.rstrip(value) if value.dtype.kind == "U" else value

    if h5py.is_hdf5(path):
        raise SeqexpError(f"{path} is in MATLAB's format 7.3. Save it with save(..., '-v7').")
    with reading(path, "MATLAB file"):
        found = whosmat(path)
        for name, shape, _ in found:
            limits.check_claim(path, name, shape, 8)
        content = loadmat(path)
        variables: dict[str, Any] = {}
        for name, _, kind in found:
            if kind == "cell":
                variables[name] = [dense(name, cell) for cell in content[name].ravel(order="F")]
            else:
                array = dense(name, content[name])
                variables[name] = array.ravel() if array.ndim == 2 and 1 in array.shape else array
        return variables


def _member(archive: zipfile.ZipFile, name: str, path: Path) -> np.ndarray:
    with archive.open(name) as file:
        return _array(file, name[:-4], path)


def _array(file: IO[bytes], name: str, path: Path) -> np.ndarray:
    if npy.read_magic(file) == (1, 0):
        shape, _, dtype = npy.read_array_header_1_0(file)
    else:
        shape, _, dtype = npy.read_array_header_2_0(file)
    if dtype.hasobject:
        raise SeqexpError(
            f"{path} holds Python objects, which are unsafe to load. Save plain arrays, as in "
            "np.savez(path, values=np.concatenate(xs), lengths=[len(x) for x in xs])."
        )
    limits.check_claim(path, name, shape, dtype.itemsize)
    file.seek(0)
    array = npy.read_array(file)
    # Reading to the end is also what makes a zip file compare its checksum.
    if file.read(1):
        raise SeqexpError(f"{path} has more data after {name}. Save one array in each file.")
    return array


@contextmanager
def open_hdf5(path: Path) -> Iterator[dict[str, h5py.Dataset]]:
    """The arrays by their full names. Pass each through `checked` before it is read."""
    # Many network file systems have no locks.
    with reading(path, "HDF5 file"), h5py.File(path, "r", locking=False) as file:
        names: list[str] = []
        file.visit(names.append)
        items = {name: file[name] for name in names}
        yield {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}


def checked(array: h5py.Dataset, name: str, path: Path) -> h5py.Dataset:
    if array.is_virtual or array.external:
        # HDF5 gives zeros where such a file is missing, and the cache would not see it change.
        raise SeqexpError(f"{path}: {name} is kept in other files. Save it in this one.")
    for shape in (array.shape, array.chunks):
        limits.check_claim(path, name, shape or (), array.dtype.itemsize)
    if array.size and not array.id.get_storage_size():
        raise SeqexpError(f"{path}: {name} was never written. Save the file again.")
    return array
