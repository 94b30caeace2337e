"""The column of a table of texts that names their author, patient or other entity."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.entities import Evidence, evidence_for, names_entity
from seqexp.data.io.headers import Columns, locate, names_of
from seqexp.data.io.tables import table_header, table_rows
from seqexp.data.reader import Reader
from seqexp.errors import SeqexpError


def entity_column(
    reader: Reader,
    files: Mapping[Path, str],
    names: Columns,
    roles: tuple[str, str, str],
    encoding: str,
) -> str | None:
    """The column whose texts stay in one split, if there is one. A trained run keeps its own.

    Args:
        files: Each table's split.
        names: The header names of all roles.
        roles: Those of the text, of its label, and of the group, which the user has not named.
    """
    if reader.trained_codec is not None:
        return reader.trained_codec.settled.get("group")
    text, label, group = roles
    path = next((path for path, split in files.items() if split == "train"), next(iter(files)))
    required = {role: names[role] for role in (text, label)}
    try:
        header = table_header(path, required, encoding)
    except SeqexpError:
        return None  # The reader says what is wrong with the table.
    used = locate(path, header, names).values()
    for name in (n for index, n in enumerate(header) if index not in used and names_entity(n)):
        rows = table_rows(path, required, {group: (name,)}, encoding, False, [label, group])
        values, labels = zip(*((row.get(group, ""), row[label]) for _, row in rows), strict=True)
        # Where the entity is what is predicted, every split needs each of them.
        if len(set(values)) == len(set(labels)) == len(set(zip(values, labels, strict=True))):
            continue
        evidence = evidence_for(name, Categorical.of(values), np.full(len(values), -1))
        if evidence == Evidence.NAME:
            reader.settled["group"] = name
            return name
        if evidence and (reader.cross_validates or set(files.values()) == {"train"}):
            reader.ask(
                f"In {path}, {name} could name entities whose texts must stay in one split, or a "
                f"category. For entities, set 'dataset.columns.{group}={name}'. To hold out single "
                f"texts, set 'dataset.columns.{group}={names_of(path, header, required)[text]}'."
            )
    return None
