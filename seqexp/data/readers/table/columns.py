"""A table's columns, and the role of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from seqexp.data.io.headers import Columns, by_name, names_of
from seqexp.errors import SeqexpError, alternatives

USUAL_NAMES = {
    "id": ("id", "sequence", "sequence_id", "series", "series_id", "unique_id"),
    "time": ("time", "timestamp", "datetime", "date", "ds"),
    "clock": (),
    "label": ("label", "target"),
    "split": ("split",),
    "group": (),
}
FILE_NAME = "each file's name"
"""The column of ids that a folder with a table for each sequence is given."""
_INPUTS = ("numeric", "categorical", "static", "known")
_LISTS = (*_INPUTS, "ignore")

Name = str | Literal[False] | None
Names = list[str] | str


@dataclass(frozen=True)
class Layout:
    """The user's choices, as one file's header spells them.

    Attributes:
        roles: The column of each role in `USUAL_NAMES` that the file has.
        lists: The columns of each of the user's lists.
        ids: Those that together identify a sequence.
    """

    roles: dict[str, str]
    lists: dict[str, list[str]]
    ids: list[str]
    inputs: list[str]
    unused: list[str]

    @property
    def listed(self) -> set[str]:
        """The columns that the user made inputs."""
        return {name for kind in _INPUTS for name in self.lists[kind]}


@dataclass(kw_only=True)
class TableColumns:
    """The settings are described in `conf/dataset/table.yaml`."""

    id: Name | list[str] = None
    time: Name = None
    label: Name = None
    split: Name = None
    group: Name = None
    numeric: Names = field(default_factory=list)
    categorical: Names = field(default_factory=list)
    static: Names = field(default_factory=list)
    known: Names = field(default_factory=list)
    ignore: Names = field(default_factory=list)
    clock: str | None = None
    name: str | None = None
    value: str | None = None

    def __post_init__(self) -> None:
        # The command line passes these on as typed, so that a name may hold any character.
        for role in USUAL_NAMES:
            if getattr(self, role) in ("false", "False"):
                setattr(self, role, False)
        for kind in (*_LISTS, "id"):
            text = getattr(self, kind)
            is_list = isinstance(text, str) and text.startswith("[") and text.endswith("]")
            if is_list or (isinstance(text, str) and kind != "id"):
                bare = text[1:-1] if is_list else text
                setattr(self, kind, list(filter(None, (n.strip(" '\"") for n in bare.split(",")))))
        if bool(self.name) != bool(self.value):
            raise SeqexpError(
                "dataset.columns.name and dataset.columns.value go together. Set both."
            )
        if self.name and self.time is False:
            raise SeqexpError("Rows of name and value are joined by their time, so they need one.")
        if self.clock and not self.time:
            raise SeqexpError(
                "dataset.columns.clock needs the dates. Set dataset.columns.time too."
            )

    def names(self) -> dict[str, Sequence[str]]:
        """The names that each role's column may have."""
        given = {role: getattr(self, role) for role in USUAL_NAMES}
        if self.id and isinstance(self.id, list):
            given["id"] = self.id[0]
        return {r: (n,) if n else USUAL_NAMES[r] for r, n in given.items() if n is not False}

    def required(self, labelled: bool) -> Columns:
        """The columns that the files must have."""
        names = self.names()
        if self.name and self.value:
            names |= {"name": (self.name,), "value": (self.value,)}
        optional = ("split", "group") if self.label and labelled else ("label", "split", "group")
        return {role: names[role] for role in names if names[role] and role not in optional}

    def inputs(self) -> list[str]:
        """The inputs that the user listed."""
        return [*self.numeric, *self.categorical, *self.static, *self.known]

    def ids(self, path: Path, header: Sequence[str]) -> list[str]:
        """The columns that together identify a sequence, as the header spells them."""
        if self.id and isinstance(self.id, list):
            return self._listed("id", path, header, predicting=False)
        return list(names_of(path, header, {"id": self.names().get("id", ())}).values())

    def layout(self, path: Path, header: Sequence[str], predicting: bool) -> Layout:
        given = {role: getattr(self, role) for role in USUAL_NAMES}
        required = self.required(labelled=not predicting)
        found = names_of(path, header, self.names())
        # A column that the user gave one role does not take another by its usual name.
        named = {found[role] for role in found if given[role]}
        lists = {kind: self._listed(kind, path, header, predicting) for kind in _LISTS}
        ids = self.ids(path, header)
        named.update(*lists.values(), ids[1:])
        roles = {r: c for r, c in found.items() if given[r] or r in required or c not in named}
        for role in ("split", "group"):
            if given[role] and role not in roles and not predicting:
                raise _unknown(path, role, given[role], header)
        _refuse_overlaps(roles, {**lists, "id": ids})

        listed = {name for kind in _INPUTS for name in lists[kind]}
        others = [name for name in header if name not in (*roles.values(), *ids) or name in listed]
        inputs = [
            name
            for name in others
            if name in listed
            or not (lists["numeric"] or name in lists["ignore"] or _is_row_number(name))
        ]
        if not (inputs or roles):
            raise SeqexpError(f"{path} has no column to use. Check its header and dataset.columns.")
        kept = set(inputs)
        unused = [name.strip() or "one with no name" for name in others if name not in kept]
        return Layout(roles, lists, ids, inputs, list(dict.fromkeys(unused)))

    def _listed(self, kind: str, path: Path, header: Sequence[str], predicting: bool) -> list[str]:
        names = getattr(self, kind)
        found = names_of(path, header, by_name(names))
        for name in names:
            if name not in found and not (predicting and (kind == "ignore" or self.name)):
                raise _unknown(path, kind, name, header)
        return list(found.values())


def _is_row_number(name: str) -> bool:
    """pandas and R save theirs without a name, and pandas names it when it reads it again."""
    return not name.strip() or name.startswith(("Unnamed: ", "__index_level_"))


def _unknown(path: Path, key: str, name: str, header: Sequence[str]) -> SeqexpError:
    return SeqexpError(
        f"dataset.columns.{key} names {name}, and {path} has no such column. "
        + alternatives(name, filter(None, header))
    )


def _refuse_overlaps(roles: dict[str, str], lists: dict[str, list[str]]) -> None:
    uses = {**{role: [column] for role, column in roles.items()}, **lists}
    label = roles.get("label")
    if any(label in lists[kind] for kind in _INPUTS):
        raise SeqexpError(
            f"{label} is the label, so as an input it would give the answer away. Take it out of "
            "the list. task=next_tag and task=forecasting see its past values without that."
        )
    clashes = [("id", "time"), ("numeric", "categorical")]
    clashes += [("label", role) for role in ("id", "time", "split")]
    clashes += [("ignore", kind) for kind in _INPUTS]
    for one, other in clashes:
        both = set(uses.get(one, ())) & set(uses.get(other, ()))
        if both:
            raise SeqexpError(
                f"{min(both)} is both dataset.columns.{one} and dataset.columns.{other}. "
                "Choose one."
            )
