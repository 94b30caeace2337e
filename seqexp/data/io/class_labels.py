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


def class_names(path: Path, columns: Columns, in_lists: bool = False) -> dict[str, list[str]]:
    """What the numbers stand for, for each role whose column is a `ClassLabel`, or lists them."""
    if suffix_of(path) not in PARQUET_SUFFIXES:
        return {}
    with open_parquet(path) as file, suppress(AttributeError, LookupError, TypeError, ValueError):
        schema = file.schema_arrow
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        # A column may have been given another type since the features were written.
        numbered = [c.name for c in schema if in_lists or str(c.type).startswith("int")]
        found = names_of(path, schema.names, columns).items()
        named = {role: features.get(name, {}) for role, name in found if name in numbered}
        if in_lists:
            named = {r: a[0] if isinstance(a, list) else a["feature"] for r, a in named.items()}
        return {r: list(map(str, about["names"])) for r, about in named.items() if "names" in about}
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
