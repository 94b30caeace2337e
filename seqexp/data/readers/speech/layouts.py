"""Which layout a folder is in, which of its sets are read, and for which split."""

import os
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path

from seqexp.data.io.audio import AUDIO_SUFFIXES
from seqexp.data.io.files import files_in, folders_in, lines_of, without_paperwork
from seqexp.data.io.finder import (
    data_files,
    find_splits,
    series_of,
    two_for_one_split,
    without_shard,
)
from seqexp.data.io.split_names import SPLIT_NAMES, name_test_sets, split_in, warn_of_other_kinds
from seqexp.data.io.tables import PARQUET_SUFFIXES, TABLE_SUFFIXES
from seqexp.data.readers.speech import huggingface
from seqexp.data.readers.speech.kaldi import find_kaldi
from seqexp.data.readers.speech.lhotse import find_lhotse
from seqexp.data.readers.speech.librispeech import find_librispeech
from seqexp.data.readers.speech.manifest import Manifest
from seqexp.data.readers.speech.supervision import Listing, Options, Subset, Supervision
from seqexp.data.record import role_of
from seqexp.errors import SeqexpError, alternatives, some

_TOOLKIT_NAMES = SPLIT_NAMES | {"eval": "test", "evaluation": "test", "devel": "valid"}
_USUAL_FOLDERS = ("data", "manifests")


def find_subsets(root: Path, options: Options) -> list[Subset]:
    """The sets of the first layout that has a listing in `root`, or in the folder below it."""
    if not root.is_dir():
        is_listing = not root.name.lower().endswith((".trans.txt", *AUDIO_SUFFIXES))
        return input_subsets(root, options) or _tables([root] * is_listing, options)
    subsets = _nearest(root, options)
    # A corpus in folders may keep a table of its files' sizes, or the like.
    if any(not s.is_table or Manifest(s.files[0], options).is_labelled() for s in subsets):
        return subsets
    shards = files_in(root, PARQUET_SUFFIXES, deep=True)
    if shards := [path for path in shards if Manifest(path, options).lists_audio()]:
        return _parquet(root, shards, options)
    tables = files_in(root, TABLE_SUFFIXES)
    # A table that lists no audio is best explained by the attempt to read it.
    return [] if tables and find_librispeech(root, options) else _tables(tables, options)


def other_documents(root: Path, options: Options) -> list[Subset]:
    """Where nothing else is found, the attempt to read these says what is wrong with them."""
    if not root.is_dir():
        return []
    paths = data_files(root, (*TABLE_SUFFIXES, ".json"), deep=True)
    paths = [p for p in paths if p.parent != root and Manifest(p, options).lists_audio()]
    in_folders = [
        Subset(split.removeprefix("test/"), files, partial(_read_manifests, files, options))
        for split, files in find_splits(root, paths).items()
    ]
    return _nearest(root, options) or in_folders or _tables(files_in(root, [".json"]), options)


def _read_manifests(
    paths: list[Path], options: Options, split: str, notes: Counter[str]
) -> Iterator[Supervision]:
    for path in paths:
        yield from Manifest(path, options).supervisions(split, notes)


def input_subsets(path: Path, options: Options) -> list[Subset]:
    """What one file lists, or one Kaldi folder. A recording lists nothing."""
    is_table = path.suffix.lower() in (*TABLE_SUFFIXES, ".json")
    if is_table and Manifest(path, options).lists_audio():
        return _tables([path], options)
    others = find_lhotse(path, options) or find_kaldi(path, options)
    return others or _tables([path] * is_table, options)


def _nearest(folder: Path, options: Options) -> list[Subset]:
    for _ in range(3):
        if subsets := _subsets_in(folder, options):
            return subsets
        below = folders_in(folder)
        usual = [path for path in below if path.name in _USUAL_FOLDERS or len(below) == 1]
        if not usual:
            break
        folder = usual[0]
    return []


def _subsets_in(folder: Path, options: Options) -> list[Subset]:
    """The sets of the first layout that is there. The user is told of any other layout."""
    found = [
        _manifests(folder, options),
        _nemo(folder, options),
        find_kaldi(folder, options),
        find_lhotse(folder, options),
    ]
    first = next(filter(None, found), [])
    seen = {path for subset in first for path in subset.files}
    others = (s.files[0] for own in found for s in own if not seen.intersection(s.files))
    if unread := [path.relative_to(folder) for path in others]:
        options.warn(f"Not read, since {first[0].files[0]} is in another layout: {some(unread)}.")
    return first


def _manifests(folder: Path, options: Options) -> list[Subset]:
    tables = without_paperwork(files_in(folder, TABLE_SUFFIXES))
    if not any(Manifest(path, options).lists_audio() for path in tables):
        return []
    if (folder / "clips").is_dir() and (folder / "validated.tsv").is_file():
        tables = _common_voice(folder, tables, options)
    if all(path.suffix.lower() in PARQUET_SUFFIXES for path in tables):
        return _parquet(folder, tables, options)
    return _tables(tables, options)


def _nemo(folder: Path, options: Options) -> list[Subset]:
    """Many a .json file is no manifest, but one that is named for a split may be a damaged one."""
    documents = files_in(folder, [".json"])
    sound = [path for path in documents if Manifest(path, options).lists_audio()]
    return _tables([p for p in documents if p in sound or (sound and split_in(p.name))], options)


def _common_voice(folder: Path, tables: list[Path], options: Options) -> list[Path]:
    """A small language's splits may have only a header, and a delta release has none."""
    bare = [
        path
        for path in tables
        if split_in(path.name) and len([*islice(lines_of(path, options.encoding), 2)]) == 1
    ]
    if bare:
        options.warn(f"Not read, since they have no rows: {some(path.name for path in bare)}.")
    if any(split_in(path.name) for path in tables if path not in bare):
        return [path for path in tables if path not in bare]
    options.warn(f"{folder} has no splits, so only validated.tsv is read.")
    return [folder / "validated.tsv"]


def _tables(paths: list[Path], options: Options) -> list[Subset]:
    return [
        Subset(path.stem, [path], Manifest(path, options).supervisions, is_table=True)
        for path in without_paperwork(paths)
    ]


def _parquet(root: Path, paths: list[Path], options: Options) -> list[Subset]:
    def read(shards: list[Path], split: str, notes: Counter[str]) -> Iterator[Supervision]:
        huggingface.refuse_copies(shards)
        missing = huggingface.missing_shards(shards)
        notes[f"shards that are missing beside {shards[0].name}"] += missing
        for path in shards:
            yield from Manifest(path, options).supervisions(split, notes)

    return [
        Subset(name, shards, partial(read, shards), is_table=shards[0].stem == name)
        for name, shards in huggingface.shards_by_set(root, paths).items()
    ]


def list_subsets(
    root: Path, subsets: list[Subset], chosen: Mapping[str, list[str]], options: Options
) -> Listing:
    """Several sets for training or validation are joined, and several for test are kept apart.

    Args:
        chosen: For some splits, the names of their sets. The others go by the sets' names.
    """
    roles = _roles(root, subsets, chosen, options)
    sets = {s.name: without_shard(s.name) if s.is_table else s.name for s in subsets}
    named = name_test_sets({sets[name]: role for name, role in roles.items()})
    splits = {name: named[sets[name]] for name in roles}
    used = [subset for subset in subsets if subset.name in splits]
    if root.is_dir() and not chosen and all(subset.is_table for subset in used):
        warn_of_other_kinds({splits[subset.name]: subset.files[0] for subset in used})
    listing, first = Listing([]), dict[Hashable, str]()
    for subset in used:
        split = splits[subset.name]
        items = list(subset.read(split, listing.notes))
        if not items:
            raise SeqexpError(f"{subset.files[0]} lists no utterance. Fill it or remove it.")
        if subset.name in chosen.get(role := role_of(split), ()):
            for item in (item for item in items if role_of(item.split) != role):
                raise SeqexpError(
                    f"{item.place} is marked for {role_of(item.split)}, and dataset.{role}_sets "
                    f"names {subset.name}. Go by that choice with dataset.columns.split=false."
                )
        if list(splits.values()).count(split) > 1:
            listing.notes[f"utterances of {subset.name} joined into {split}"] += len(items)
            _refuse_overlap(subset.name, items, first)
        listing.supervisions.extend(items)
        listing.files.extend(subset.files)
    return listing


def _roles(
    root: Path, subsets: list[Subset], chosen: Mapping[str, list[str]], options: Options
) -> dict[str, str]:
    """Whether each set that is read is for train, valid or test."""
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
    spelled = {
        s.name: split_in(s.name, SPLIT_NAMES if s.is_table else _TOOLKIT_NAMES) for s in subsets
    }
    if len(subsets) == 1 and not chosen:
        return {names[0]: (subsets[0].is_table and spelled[names[0]]) or "train"}
    unnamed = [s for s in subsets if not spelled[s.name] and s.name not in roles]
    roles |= {n: r for n, r in spelled.items() if r and r not in chosen and n not in roles}
    are_tables = all(subset.is_table for subset in subsets)
    if not roles and are_tables and len({series_of(root, s.files[0]) for s in subsets}) == 1:
        return dict.fromkeys(names, "train")
    if not roles:
        raise SeqexpError(
            f"None of the {len(names)} sets in {root} is named for a split: {some(names)}. Put "
            "train, valid or test in their names, choose with dataset.train_sets, valid_sets and "
            "test_sets, or set dataset.root to one of them."
        )
    if unnamed:
        unread = some((s.files[0].name if s.is_table else s.name for s in unnamed), 8)
        options.warn(f"Not read, since their names give no split: {unread}.")
    for name, count in Counter(names).items():
        if count > 1 and name in roles:
            one, other, *_ = (subset.files[0] for subset in subsets if subset.name == name)
            raise two_for_one_split(one, other, roles[name])
    return roles


def _refuse_overlap(name: str, items: list[Supervision], first: dict[Hashable, str]) -> None:
    """Recipes keep a set beside its parts, as train beside train_nodev."""
    for item in items:
        source, role = item.source, role_of(item.split)
        file = os.path.abspath(source.path)  # noqa: PTH100
        place = file, source.cell, source.spans, source.channels
        audio = (item.id, source.checksum) if source.checksum else place
        if (other := first.setdefault((role, audio), name)) != name:
            raise SeqexpError(
                f"The sets {other} and {name} are both for {role}, and both have {item.id}. Choose "
                f"among them, as in dataset.{role}_sets={name}."
            )
