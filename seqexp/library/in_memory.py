"""Data from memory, saved in the run's folder so that the usual readers give it to the run."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, get_args

import numpy as np

from seqexp.data.io.frames import is_frame, write_frame
from seqexp.data.readers.arrays.files import Role
from seqexp.data.readers.arrays.packs import PER_TOKEN
from seqexp.data.sources import hash_of
from seqexp.data.split_names import SPLIT_NAMES
from seqexp.errors import SeqexpError, some
from seqexp.runs.directory import RunDirectory


def dataset_for(data: Any) -> str:
    """The dataset that reads `data` unless the user names another."""
    kinds = {"table" if is_frame(part) else "arrays" for part in _by_file(data).values()}
    if len(kinds) > 1:
        raise SeqexpError("Give every split as a DataFrame, or every split as arrays.")
    return kinds.pop()


def is_collection(items: Any) -> bool:
    """Whether the items are sequences. A column of texts is several, and a (T, D) array one."""
    ndim = getattr(items, "ndim", 3)
    dtype = getattr(items, "dtype", None)
    return ndim > 2 or (ndim == 1 and getattr(dtype, "kind", None) in ("O", "U"))


@contextmanager
def saved_in(run: Path, data: Any, config: dict[str, Any] | None = None) -> Iterator[Path]:
    """Save the data in a run's folder, and yield the root to read it from.

    The root is named after its contents, so other data never replaces a run's. It is removed again
    if the run does not take it up, as when the run is refused.

    Args:
        config: The run's. Only the columns that it uses are then saved.
    """
    root = None
    try:
        root, is_new = _save(run, data, config)
        yield root
    finally:
        if root is not None and _trains_on(run, root):
            # An earlier attempt may have left a copy with other columns.
            for other in set(run.glob("data-" + "[0-9a-f]" * 12)) - {root}:
                shutil.rmtree(other, ignore_errors=True)
        elif root is not None and is_new:
            shutil.rmtree(root, ignore_errors=True)
        with suppress(OSError):
            run.rmdir()


def _save(run: Path, data: Any, config: dict[str, Any] | None) -> tuple[Path, bool]:
    """Unused columns never enter the run's folder, even if the program is killed."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "data")
            folder.mkdir()
            for name, part in _by_file(data).items():
                place = "data" if name == "data" else f"data[{name!r}]"
                if is_frame(part):
                    write_frame(part, place, folder / f"{name}.parquet")
                else:
                    np.savez(folder / f"{name}.npz", **_packed(part, place))
            # A run that has trained on all the columns goes on with them.
            is_trained = _root_for(run, folder).exists() and any(run.glob("checkpoints/*.pt"))
            if config and dataset_for(data) == "table" and not is_trained:
                _remove_unused(folder, config)
            root = _root_for(run, folder)
            is_new = not root.exists()
            if is_new:
                run.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=run, prefix=".data-") as arriving:
                    Path(shutil.move(folder, arriving)).rename(root)
    except OSError as error:
        raise SeqexpError(
            f"Cannot save the data in {run}: {error.strerror or error}. Choose another run_dir."
        ) from error
    return root, is_new


def _remove_unused(folder: Path, config: dict[str, Any]) -> None:
    # It imports Arrow and PyTorch.
    from seqexp.library.unused_columns import remove_unused_columns

    try:
        remove_unused_columns(folder, config)
    except SeqexpError as error:
        raise SeqexpError(str(error).replace(str(folder), folder.name)) from error


def _root_for(run: Path, folder: Path) -> Path:
    return run / f"data-{hash_of(list(map(_named_digest, sorted(folder.iterdir()))))[:12]}"


def _named_digest(path: Path) -> tuple[str, str]:
    with path.open("rb") as file:
        return path.name, hashlib.file_digest(file, "sha256").hexdigest()


def _trains_on(run: Path, root: Path) -> bool:
    with suppress(SeqexpError, KeyError, TypeError):
        return bool(RunDirectory(run).read_config()["dataset"]["root"] == str(root))
    return False


def _by_file(data: Any) -> Mapping[str, Any]:
    if isinstance(data, Mapping) and data and data.keys() <= SPLIT_NAMES.keys():
        return data
    return {"data": data}


def _packed(data: Any, place: str) -> dict[str, Any]:
    """The arrays of an .npz file for `dataset=arrays`."""
    given = dict(data) if isinstance(data, Mapping) else {"values": data}
    if "values" not in given or given.keys() - set(get_args(Role)):
        raise SeqexpError(
            f"{place} has the keys {some(list(map(str, given))) or 'of an empty dict'}. Give "
            f"values and any of {', '.join(get_args(Role)[1:])}, or else train, valid and test."
        )
    if "lengths" not in given:
        lists = {r: _sequences(given[r], f"the {r} of {place}") for r in PER_TOKEN if r in given}
        given["lengths"] = lengths = list(map(len, lists["values"]))
        for role, arrays in lists.items():
            if list(map(len, arrays)) != lengths:
                raise SeqexpError(
                    f"The {role} and the values of {place} differ in their sequences' number or "
                    "lengths. Give one for each token."
                )
            texts = any(array.dtype.kind == "U" for array in arrays)
            given[role] = np.concatenate(arrays, dtype=object if texts else None)
    return {role: _array(given[role], f"the {role} of {place}") for role in sorted(given)}


def _sequences(items: Any, place: str) -> list[np.ndarray]:
    listed = isinstance(items, list | tuple) or (hasattr(items, "ndim") and is_collection(items))
    if not listed or not len(items):
        raise SeqexpError(
            f"Give {place} as a list with an array for each sequence, or give a pandas DataFrame "
            "as data. A file goes in dataset.root."
        )
    if any(hasattr(item, "columns") for item in items):
        raise SeqexpError(
            f"There are DataFrames among {place}. Join them into one with a column of ids, as "
            "pd.concat(frames, keys=range(len(frames)), names=['id']) does."
        )
    arrays = [_array(item, f"sequence {n} in {place}") for n, item in enumerate(items)]
    for number, array in enumerate(arrays):
        if array.ndim not in (1, 2) or not len(array) or array.shape[1:] != arrays[0].shape[1:]:
            raise SeqexpError(
                f"Sequence {number} in {place} has the shape {array.shape}. Each must be (tokens, "
                "features) or (tokens,), with at least one token and the same features. Texts go "
                "in a DataFrame, with dataset=documents."
            )
    return arrays


def _array(items: Any, place: str) -> np.ndarray:
    """An array without Python objects, which no file holds. What is missing is NaN or empty."""
    import pandas as pd

    try:
        array = np.asarray(items)
    except ValueError as error:
        raise SeqexpError(
            f"The rows of {place} differ in length. Write a set of labels or a transcript as one "
            "text, such as 'a|b' or 'a b'."
        ) from error
    masked = np.ma.getmask(items) if np.ma.isMaskedArray(items) else np.ma.nomask
    if array.dtype.kind not in "OU" and not masked.any():
        return array
    # NumPy would spell a NaN among texts as "nan".
    cells = np.array(items, object)
    known = ~(pd.isna(cells) | masked)
    numbers = all(isinstance(cell, int | float | np.number | np.bool_) for cell in cells[known])
    if numbers and known.all():
        return np.array(cells.tolist())
    return np.where(known, cells, np.nan if numbers else "").astype(float if numbers else str)
