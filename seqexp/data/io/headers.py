"""Finding a table's columns by name, whatever its format."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from seqexp.errors import SeqexpError, some

Columns = Mapping[str, Sequence[str]]
"""For each role, such as "text", the header names that may hold it, the preferred one first."""


def locate(place: object, header: Sequence[str], columns: Columns) -> dict[str, int]:
    """The position of each role that the header has."""
    positions = defaultdict(list)
    for position, cell in enumerate(header):
        positions[_plain(cell)].append(position)
    found = {}
    for role, names in columns.items():
        for name in names:
            fits = positions[_plain(name)]
            fits = [position for position in fits if header[position] == name] or fits
            if len(fits) > 1:
                raise SeqexpError(f"{place} has {len(fits)} columns named {name}. Rename one.")
            if fits:
                found[role] = fits[0]
                break
    return found


def names_of(place: object, header: Sequence[str], columns: Columns) -> dict[str, str]:
    """As `locate`, with each role's name as the header spells it."""
    return {role: header[index] for role, index in locate(place, header, columns).items()}


def by_name(names: Iterable[str]) -> Columns:
    """Columns whose roles are their own names."""
    return {name: (name,) for name in names}


def require(place: object, header: Sequence[str], required: Columns) -> None:
    found = locate(place, header, required)
    absent = [role for role in required if role not in found]
    if absent:
        raise SeqexpError(
            f"{place} has no column named {' or '.join(required[absent[0]])}; found "
            f"{some((repr(cell[:40]) for cell in header), 12) or 'no header'}. "
            f"Name the right one with dataset.columns.{absent[0]}=NAME."
        )


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())
