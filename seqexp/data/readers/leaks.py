"""Refusing a long table whose test figures would flatter the model."""

from collections.abc import Iterable

import numpy as np

from seqexp.data.codec import SPLITS, Record
from seqexp.data.readers.long_table import LongTable
from seqexp.data.series import given
from seqexp.errors import SeqexpError

_EVIDENCE = 10
"""How often, on average, a pairing must recur before it counts as more than chance."""


def copy_of_label(table: LongTable) -> SeqexpError | None:
    """An input that is the label under another name or coding, unless the user listed it."""
    import pandas as pd

    if (label := table.layout.roles.get("label")) is None:
        return None
    tags, sequence = table.columns[label], np.zeros(len(table.cells), int)
    for number, rows in enumerate(table.sequences.values()):
        sequence[rows] = number
    known = given(tags)
    tags, sequence = tags[known], sequence[known]
    frame = pd.DataFrame({"sequence": sequence, "label": tags})
    if (classes := frame["label"].nunique()) < 2:
        return None
    recurs = len(frame.drop_duplicates()) >= _EVIDENCE * classes
    listed = {name for names in table.layout.lists.values() for name in names}
    for name in (name for name in table.layout.inputs if name not in listed):
        own = frame.assign(sequence=table.columns[name][known])
        paired = own["sequence"].nunique(dropna=False) == classes == len(own.drop_duplicates())
        if paired and (recurs or (own["sequence"].to_numpy() == tags).all()):
            return SeqexpError(
                f"In {table.path}, {name} gives the label {label} away: each of its values goes "
                f"with one label. Leave it out with dataset.columns.ignore=[{name}], or list it "
                "in dataset.columns.categorical or .numeric if it is known beforehand."
            )
    return None


def shared_group(records: Iterable[Record], column: str) -> SeqexpError | None:
    """A group that is in two splits, or too few groups to hold one out for each missing split."""
    splits: dict[str | None, Record] = {}
    for record in records:
        if (first := splits.setdefault(record.group, record)).split != record.split:
            return SeqexpError(
                f"The {column} {record.group} is in {first.split} (id {first.id}) and in "
                f"{record.split} (id {record.id}). Give each {column} one split."
            )
    found = [record.split for record in splits.values()]
    if found.count("train") <= len(set(SPLITS) - set(found)):
        return SeqexpError(
            f"{found.count('train')} training {column}(s) are too few to hold one out for each "
            "split. Add more, or split with dataset.columns.split or dataset.cutoffs."
        )
    return None
