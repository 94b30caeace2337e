"""An input that gives the label away."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from seqexp.data.entities import are_paired, count_rows
from seqexp.data.labels import LabelColumn, is_present, to_array
from seqexp.errors import SeqexpError

if TYPE_CHECKING:
    from seqexp.data.readers.table.long_table import LongTable

_EVIDENCE = 10
"""How often, on average, a pairing must recur before it counts as more than chance."""
_GLANCE = 2000
"""The rows that show of most inputs that they are no copy."""


def copy_of_label(table: "LongTable", tags: LabelColumn, path: Path) -> SeqexpError | None:
    """An input that is the label under another name or coding, unless the user listed it."""
    label = table.layout.roles["label"]
    present = is_present(tags)
    head = np.flatnonzero(present[:_GLANCE])
    listed = table.layout.listed
    for name, column in table.inputs.items():
        if name in listed or not are_paired(column[:_GLANCE][head], tags[head]):
            continue
        values = column[:][present]
        labels = tags[present]
        classes = count_rows(labels)
        if classes < 2:
            return None
        if count_rows(table.sequences.indices()[present], labels) >= _EVIDENCE * classes:
            is_copy = are_paired(values, labels)
        else:
            is_copy = np.array_equal(to_array(values), to_array(labels))
        if is_copy:
            return SeqexpError(
                f"In {path}, {name} gives the label {label} away: each of its values goes "
                f"with one label. Leave it out with dataset.columns.ignore=[{name}], or list it "
                "in dataset.columns.categorical or .numeric if it is known beforehand."
            )
    return None
