"""Hugging Face's `ClassLabel` columns in Parquet, which number their classes from 0."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from seqexp.data.io.files import suffix_of
from seqexp.data.io.headers import Columns, names_of
from seqexp.data.io.parquet import open_parquet, parquet_batches, parquet_header
from seqexp.data.io.tables import PARQUET_SUFFIXES
from seqexp.errors import SeqexpError

NO_LABEL = -1


def class_names(path: Path, columns: Columns) -> dict[str, list[str]]:
    """What the numbers stand for, for each role whose column is a `ClassLabel`."""
    if suffix_of(path) not in PARQUET_SUFFIXES:
        return {}
    found = names_of(path, parquet_header(path), columns)
    with open_parquet(path) as file, suppress(AttributeError, LookupError, TypeError, ValueError):
        features = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        names = {role: features.get(column, {}) for role, column in found.items()}
        return {r: list(map(str, f["names"])) for r, f in names.items() if "names" in f}
    return {}


def unlabelled_rows(path: Path, names: Sequence[str], notes: Counter[str]) -> set[int]:
    """The numbers, from 1, of the rows that are marked as having no label. They are noted.

    Args:
        names: Those that the labels' column may have.
    """
    if not class_names(path, {"label": names}):
        return set()
    column = names_of(path, parquet_header(path), {"label": names})["label"]
    labels = [b[column].to_numpy(zero_copy_only=False) for b in parquet_batches(path, [column])]
    marked = np.concatenate([np.empty(0), *labels]) == NO_LABEL
    if marked.size and marked.all():
        raise SeqexpError(
            f"Every label in {path} is -1, so its labels are withheld and it can be neither "
            "trained on nor scored. Keep it in another folder, and give it to the predict command. "
            "A missing split is held out of the training data."
        )
    notes[f"rows of {path.name} left out, since -1 marks them as unlabelled"] += int(marked.sum())
    return set((np.flatnonzero(marked) + 1).tolist())
