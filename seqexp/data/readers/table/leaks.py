"""What makes a table unfit to train on: a copy of the label, a shared group, withheld labels."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.labels import LabelColumn, is_present, minus_one_flags, to_array, withheld_labels
from seqexp.data.record import SPLITS, role_of
from seqexp.errors import SeqexpError

if TYPE_CHECKING:
    from seqexp.data.readers.table.long_table import LongTable, Pieces

_EVIDENCE = 10
"""How often, on average, a pairing must recur before it counts as more than chance."""
_GLANCE = 2000
"""The rows that show of most inputs that they are no copy."""


class Leaks:
    """Looks at each split's table in turn."""

    def __init__(self) -> None:
        self._copy: SeqexpError | None = None
        self._flags: dict[Path, tuple[str, set[bool]]] = {}
        self._sequences: list[tuple[str, str, str]] = []

    def add(self, table: "LongTable", pieces: "Pieces", path: Path, split: str) -> None:
        if table.tags is not None:
            self._flags[path] = split, minus_one_flags(table.tags)
            if "train" in pieces.splits.counts():
                self._copy = _copy_of_label(table, table.tags, path)
        if table.groups is not None:
            groups = table.groups[pieces.sequences]
            ids = table.ids[pieces.sequences]
            self._sequences += zip(groups, pieces.splits.map(role_of), ids, strict=True)

    def error(self, group_column: str | None) -> SeqexpError | None:
        """The first fault, if there is one. Groups count only if their column is given."""
        error = self._copy or withheld_labels(self._flags)
        if error is None and group_column and self._sequences:
            return _shared_group(self._sequences, group_column)
        return error


def _copy_of_label(table: "LongTable", tags: LabelColumn, path: Path) -> SeqexpError | None:
    """An input that is the label under another name or coding, unless the user listed it."""
    label = table.layout.roles["label"]
    present = is_present(tags)
    head = np.flatnonzero(present[:_GLANCE])
    listed = table.layout.listed
    for name, column in table.inputs.items():
        if name in listed or not _paired(column[:_GLANCE][head], tags[head]):
            continue
        values = column[:][present]
        labels = tags[present]
        codes = Categorical.of(labels).codes
        classes = len(np.unique(codes))
        if classes < 2:
            return None
        if _count_pairs(table.sequences.indices()[present], codes) >= _EVIDENCE * classes:
            is_copy = _paired(values, labels)
        else:
            is_copy = np.array_equal(to_array(values), to_array(labels))
        if is_copy:
            return SeqexpError(
                f"In {path}, {name} gives the label {label} away: each of its values goes "
                f"with one label. Leave it out with dataset.columns.ignore=[{name}], or list it "
                "in dataset.columns.categorical or .numeric if it is known beforehand."
            )
    return None


def _count_pairs(one: np.ndarray, other: np.ndarray) -> int:
    return len(np.unique(one.astype(np.int64) << 32 | other))


def _paired(one: LabelColumn, other: LabelColumn) -> bool:
    """Whether each value of one goes with a single value of the other, both ways."""
    a, b = Categorical.of(one).codes, Categorical.of(other).codes
    return len(np.unique(a)) == len(np.unique(b)) == _count_pairs(a, b)


def _shared_group(sequences: list[tuple[str, str, str]], column: str) -> SeqexpError | None:
    """A group that is in two splits, or too few groups to hold one out for each missing split.

    Args:
        sequences: The group, split and id of each.
    """
    seen: dict[str, tuple[str, str]] = {}
    for group, split, id_ in sequences:
        first_split, first_id = seen.setdefault(group, (split, id_))
        if first_split != split:
            return SeqexpError(
                f"The {column} {group} is in {first_split} (id {first_id}) and in {split} (id "
                f"{id_}). Give each {column} one split."
            )
    found = [split for split, _ in seen.values()]
    if found.count("train") <= len(set(SPLITS) - set(found)):
        return SeqexpError(
            f"{found.count('train')} training {column}(s) are too few to hold one out for each "
            "split. Add more, or split with dataset.columns.split or dataset.cutoffs."
        )
    return None
