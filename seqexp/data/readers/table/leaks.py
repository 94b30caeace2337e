"""What would let a model know its answers: a copy of the label, or a group in two splits."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.labels import LabelColumn, given
from seqexp.data.record import SPLITS
from seqexp.errors import SeqexpError

if TYPE_CHECKING:
    from seqexp.data.readers.table.long_table import LongTable

_EVIDENCE = 10
"""How often, on average, a pairing must recur before it counts as more than chance."""
_GLANCE = 2000
"""The rows that show of most inputs that they are no copy."""


def copy_of_label(table: "LongTable", path: Path) -> SeqexpError | None:
    """An input that is the label under another name or coding, unless the user listed it."""
    if (tags := table.tags) is None:
        return None
    known, label = given(tags), table.layout.roles["label"]
    listed = {name for names in table.layout.lists.values() for name in names}
    for name in (name for name in table.layout.inputs if name not in listed):
        head = np.flatnonzero(known[:_GLANCE])
        if not _paired(table.columns[name][:_GLANCE][head], tags[head]):
            continue
        own, labels = table.columns[name][:][known], tags[known]
        codes = _codes(labels)
        if (classes := len(np.unique(codes))) < 2:
            return None
        recurs = _pairs(table.sequences.owners()[known], codes) >= _EVIDENCE * classes
        if _paired(own, labels) if recurs else np.array_equal(_entries(own), _entries(labels)):
            return SeqexpError(
                f"In {path}, {name} gives the label {label} away: each of its values goes "
                f"with one label. Leave it out with dataset.columns.ignore=[{name}], or list it "
                "in dataset.columns.categorical or .numeric if it is known beforehand."
            )
    return None


def _codes(column: LabelColumn) -> np.ndarray:
    return Categorical.of(column).codes


def _entries(column: LabelColumn) -> np.ndarray:
    return column.entries() if isinstance(column, Categorical) else column


def _pairs(one: np.ndarray, other: np.ndarray) -> int:
    return len(np.unique(one.astype(np.int64) << 32 | other))


def _paired(one: LabelColumn, other: LabelColumn) -> bool:
    """Whether each value of one goes with a single value of the other, both ways."""
    a, b = _codes(one), _codes(other)
    return len(np.unique(a)) == len(np.unique(b)) == _pairs(a, b)


def shared_group(sequences: Iterable[tuple[str, str, str]], column: str) -> SeqexpError | None:
    """A group that is in two splits, or too few groups to hold one out for each missing split.

    Args:
        sequences: The group, split and id of each.
    """
    seen: dict[str, tuple[str, str]] = {}
    for group, split, id_ in sequences:
        if (first := seen.setdefault(group, (split, id_)))[0] != split:
            return SeqexpError(
                f"The {column} {group} is in {first[0]} (id {first[1]}) and in {split} (id {id_}). "
                f"Give each {column} one split."
            )
    found = [split for split, _ in seen.values()]
    if found.count("train") <= len(set(SPLITS) - set(found)):
        return SeqexpError(
            f"{found.count('train')} training {column}(s) are too few to hold one out for each "
            "split. Add more, or split with dataset.columns.split or dataset.cutoffs."
        )
    return None
