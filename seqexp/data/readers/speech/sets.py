"""Which of a corpus's sets are read, and for which split.

Several sets for training or validation are joined, and several for test are kept apart.
"""

import os
from collections import Counter
from collections.abc import Hashable, Mapping
from pathlib import Path

from seqexp.data.io.files import COMPRESSED, files_in, warn_once
from seqexp.data.io.finder import series_of, two_for_one_split, without_shard
from seqexp.data.io.tables import TABLE_SUFFIXES
from seqexp.data.readers.speech.supervision import Options, Subset, Supervision
from seqexp.data.record import role_of
from seqexp.data.split_names import SPLIT_NAMES, name_test_sets, split_in
from seqexp.errors import SeqexpError, alternatives, some

_TOOLKIT_NAMES = SPLIT_NAMES | {"eval": "test", "evaluation": "test", "devel": "valid"}
_LISTING_SUFFIXES = (*TABLE_SUFFIXES, *COMPRESSED, ".txt", ".json", ".xlsx", ".zip")


def read_subsets(
    root: Path, subsets: list[Subset], options: Options
) -> tuple[list[Supervision], list[Path]]:
    """The utterances of the sets that are used, each in its split, and the files that list them."""
    splits = _splits(root, subsets, options)
    supervisions, files = [], []
    first_sets: dict[Hashable, str] = {}
    for subset in subsets:
        split = splits.get(subset.name)
        if split is None:
            continue
        items = list(subset.read(split))
        if not items:
            raise SeqexpError(f"{subset.files[0]} lists no utterance. Fill it or remove it.")
        if subset.name in options.chosen.get(role_of(split), ()):
            _require_role(subset.name, items, role_of(split))
        if list(splits.values()).count(split) > 1:
            options.notes[f"utterances of {subset.name} joined into {split}"] += len(items)
            _refuse_overlap(subset.name, items, first_sets)
        supervisions += items
        files += subset.files
    return supervisions, files


def refuse_choice(root: Path, options: Options) -> None:
    if options.chosen:
        key = f"dataset.{next(iter(options.chosen))}_sets"
        raise SeqexpError(f"{root} has no sets to choose from. Set {key}=null.")


def _splits(root: Path, subsets: list[Subset], options: Options) -> dict[str, str]:
    if all(not subset.name and not subset.is_manifest for subset in subsets):
        refuse_choice(root, options)
    roles = _chosen_roles(root, subsets, options.chosen)
    roles |= _named_roles(root, [s for s in subsets if s.name not in roles], options)
    for name, count in Counter(subset.name for subset in subsets).items():
        if count > 1 and name in roles:
            one, other, *_ = (subset.files[0] for subset in subsets if subset.name == name)
            raise two_for_one_split(one, other, roles[name])
    are_manifests = all(subset.is_manifest for subset in subsets)
    if are_manifests and root.is_dir() and not options.chosen:
        _warn_of_unread_splits(subsets[0].files[0].parent, set(roles.values()))
    sets = {name: name for name in roles}
    if are_manifests:
        sets |= {n: without_shard(n) for n in roles if not options.run_splits.is_test_set(n)}
    splits = name_test_sets({sets[name]: role for name, role in roles.items()})
    return {name: splits[sets[name]] for name in roles}


def _chosen_roles(
    root: Path, subsets: list[Subset], chosen: Mapping[str, list[str]]
) -> dict[str, str]:
    names = [subset.name for subset in subsets]
    roles: dict[str, str] = {}
    for role, wanted in chosen.items():
        for name in wanted:
            if name not in names:
                raise SeqexpError(
                    f"dataset.{role}_sets names {name}, and {root} has no such set. "
                    f"{alternatives(name, names)} With null, the sets' names decide."
                )
            if roles.setdefault(name, role) != role:
                raise SeqexpError(f"{name} is chosen for both {roles[name]} and {role}. Pick one.")
    return roles


def _named_roles(root: Path, subsets: list[Subset], options: Options) -> dict[str, str]:
    """Whether each set is named for train, valid or test, if the user chose no sets for that."""
    is_only_set = len(subsets) == 1 and not options.chosen
    if is_only_set and not (subsets[0].is_manifest and root.is_dir()):
        return {subsets[0].name: "train"}
    roles, unnamed = {}, []
    for subset in subsets:
        role = split_in(subset.name, SPLIT_NAMES if subset.is_manifest else _TOOLKIT_NAMES)
        if role is None:
            unnamed.append(subset)
        elif role not in options.chosen:
            roles[subset.name] = role
    if roles or options.chosen:
        if unnamed:
            names = some((s.files[0].name if s.is_manifest else s.name for s in unnamed), 8)
            warn_once(f"Not read from {root}, since their names give no split: {names}.")
        return roles
    are_manifests = all(subset.is_manifest for subset in subsets)
    if are_manifests and len({series_of(root, subset.files[0]) for subset in subsets}) == 1:
        return {subset.name: "train" for subset in subsets}
    raise SeqexpError(
        f"None of the {len(subsets)} sets in {root} is named for a split: "
        f"{some(subset.name for subset in subsets)}. Put train, valid or test in their names, "
        "choose with dataset.train_sets, valid_sets and test_sets, or set dataset.root to one of "
        "them."
    )


def _warn_of_unread_splits(folder: Path, roles: set[str]) -> None:
    """A split that seems to be missing would be cut from the training data."""
    paths = files_in(folder, _LISTING_SUFFIXES)
    unread = [path.name for path in paths if split_in(path.name) not in {None, *roles}]
    if unread:
        warn_once(f"In {folder}, these are named for a split but not read: {some(unread)}.")


def _require_role(name: str, items: list[Supervision], role: str) -> None:
    for item in items:
        if role_of(item.split) != role:
            raise SeqexpError(
                f"{item.place} is marked for {role_of(item.split)}, and dataset.{role}_sets "
                f"names {name}. Go by that choice with dataset.columns.split=false."
            )


def _refuse_overlap(name: str, items: list[Supervision], first_sets: dict[Hashable, str]) -> None:
    """Recipes keep a set beside its parts, as train beside train_nodev."""
    for item in items:
        source, role = item.source, role_of(item.split)
        audio: Hashable = item.id, source.checksum
        if not source.checksum:
            file = os.path.abspath(source.path)  # noqa: PTH100
            audio = file, source.cell, source.spans, source.channels
        other = first_sets.setdefault((role, audio), name)
        if other != name:
            raise SeqexpError(
                f"The sets {other} and {name} are both for {role}, and both have {item.id}. Choose "
                f"among them, as in dataset.{role}_sets={name}."
            )
