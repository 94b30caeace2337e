"""Which files under a root hold the data, and to which split each belongs.

Every dataset follows the rule that docs/datasets.md states. A reader lists its files, mostly with
`data_files`, and `find_splits` divides them.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from seqexp.data.io.files import files_in, is_paperwork, uncompressed, warn_once
from seqexp.data.record import role_of
from seqexp.data.split_names import SPLIT_NAMES, RunSplits, name_test_sets, split_in
from seqexp.errors import SeqexpError

SHARD = re.compile(r"[-_. ]*(\d+-of-(?P<count>\d+)|(part|shard|chunk)[-_. ]?\d+)", re.IGNORECASE)
UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}")
_SERIAL = re.compile(rf"{UUID.pattern}|\d+")
_VERSION = re.compile(r"[-_ ]*((?<![a-z])(v|version|rev|fold|copy)[-_ ]?\d+|\(\d+\))")
"""Numbers that tell copies apart, not parts."""


def data_files(root: Path, *formats: Sequence[str], deep: bool = False) -> list[Path]:
    """The files of the first format that the root has, or failing that, that its folders have.

    A README or a licence is data only if there is nothing else. A root that is a file is itself.

    Args:
        formats: The suffixes of each, in order of preference.
        deep: Whether to read the folders even if the root has files of its own.
    """
    for below in (True,) if deep else (False, True):
        for suffixes in formats:
            paths = [path for path in files_in(root, suffixes, below) if not is_paperwork(path)]
            if paths:
                return paths
    paperwork = (files_in(root, suffixes) for suffixes in formats)
    return next(filter(None, paperwork), [])


def find_splits(
    root: Path,
    paths: Sequence[Path],
    run: RunSplits,
    words: Mapping[str, str] = SPLIT_NAMES,
    *,
    any_names: bool = False,
    file_each: bool = False,
) -> dict[Path, str]:
    """Each file's split, or a refusal if the names leave that in doubt.

    The splits are "train", "valid", and "test" or else a "test/NAME" for each of several sets.
    Where some files are named for a split, the others are left out.

    Args:
        paths: The data files under `root`.
        run: The reader's `run_splits`.
        words: The split that each word in a name stands for.
        any_names: Whether files with any titles may be joined, as those of running text may.
        file_each: Whether each file is one sequence. Only a folder then names a test set.
    """
    if not (paths and root.is_dir()):
        return dict.fromkeys(paths, "train")
    files = [_File.under(root, path, words, run) for path in paths]
    if any(file.role in run.held_out for file in files):
        files = [file.as_plain_shard(words) for file in files]
    named = [file for file in files if file.role]
    if any_names:
        named = [file for file in named if file.by_folder] or named

    found = _by_split(named, file_each) if named else {"train": files}
    for split, parts in found.items():
        if not file_each:
            _require_parts(root, split, parts, any_names)
        _warn_of_missing_shards(parts)
    return {file.path: split for split, parts in found.items() for file in parts}


def class_files(
    root: Path,
    suffixes: Sequence[str],
    kind: str,
    notes: Counter[str],
    besides: Collection[Path] = (),
) -> Iterator[tuple[Path, str, str]]:
    """Each file with its split and label, from `LABEL/FILE` or from `SPLIT/LABEL/FILE`.

    Other files are counted in `notes` as not being of this `kind`, unless they are in `besides`.
    """
    paths = [path for path in files_in(root, [""], deep=True) if path not in besides]
    wanted = {p: p.relative_to(root).parts[:-1] for p in paths if p.suffix.lower() in suffixes}
    tops = {folders[0]: split_in(folders[0]) for folders in wanted.values() if folders}
    nested = {folders[0] for folders in wanted.values() if len(folders) > 1}
    has_splits = all(tops.values()) or any(tops[top] for top in nested)
    splits = name_test_sets({top: role for top, role in tops.items() if role})
    counts: Counter[tuple[str, str]] = Counter()
    for path, folders in wanted.items():
        if has_splits and len(folders) > 1 and folders[0] in splits:
            split, label = splits[folders[0]], folders[1]
        elif folders and not has_splits:
            split, label = "train", folders[0]
        else:
            continue
        counts[split, label] += 1
        yield path, split, label
    skipped = len(paths) - counts.total()
    if skipped:
        notes[f"files skipped that are not {kind} files in a class's folder"] += skipped

    # Such a folder may be no class at all, as IMDB's `unsup` is not.
    tested = {label for split, label in counts if split != "train"}
    for (_, label), count in counts.items():
        if tested and label not in tested:
            fix = "if they are unlabelled, keep that folder elsewhere"
            notes[f"files of the class {label}, which only training has ({fix})"] += count


def files_by_split(splits: Mapping[Path, str]) -> dict[str, list[Path]]:
    files = defaultdict(list)
    for path, split in splits.items():
        files[split].append(path)
    return files


def name_under(root: Path, path: Path) -> str:
    """A name for ids, which differs between a root's files and stays if the root is moved."""
    return path.name if path == root else path.relative_to(root).as_posix()


def without_shard(stem: str, words: Mapping[str, str] = SPLIT_NAMES) -> str:
    """`test` for `test-00001-of-00004-9f3a`, and for `part-1-test` too."""
    shard = SHARD.search(stem)
    if shard is None:
        return stem
    before, after = stem[: shard.start()], stem[shard.end() :]
    return (before + after).lstrip("-_. ") if split_in(after, words) else before


def series_of(root: Path, path: Path) -> tuple[str, ...]:
    """The same for files whose paths differ only in serial numbers or in partitions."""
    return _File.under(root, path, SPLIT_NAMES, RunSplits()).series()


def two_for_one_split(one: Path, other: Path, split: str) -> SeqexpError:
    role = role_of(split)
    return SeqexpError(
        f"Both {one} and {other} look like the {role} split. If each is a part of it, name them "
        f"alike, as {role}-part-1 and {role}-part-2. If one is a copy, keep that in another folder."
    )


@dataclass(frozen=True)
class _File:
    """What a file's path says of it.

    Attributes:
        folders: Those between the root and the file.
        stem: Without the number of a shard, and without a suffix such as `.gz`.
        name: The first of its folders that is named for a split, or else its own name.
        role: The split that `name` spells. It is empty if there is none.
    """

    path: Path
    folders: list[str]
    stem: str
    suffix: str
    name: str
    role: str
    by_folder: bool

    @classmethod
    def under(cls, root: Path, path: Path, words: Mapping[str, str], run: RunSplits) -> "_File":
        *folders, _ = path.relative_to(root).parts
        plain = uncompressed(path)
        suffix = plain.suffix
        stem = path.stem if run.is_test_set(path.stem) else without_shard(plain.stem, words)
        for folder in folders:
            # Hive writes split=test/, and Spark test.parquet/.
            name = folder.split("=")[-1].removesuffix(suffix)
            role = split_in(name, words)
            if role:
                return cls(path, folders, stem, suffix, name, role, by_folder=True)
        # In eng.testb, the suffix is what names the split.
        role = split_in(stem + suffix, words) or ""
        name = stem if split_in(stem, words) == role else stem + suffix
        return cls(path, folders, stem, suffix, name, role, by_folder=False)

    def as_plain_shard(self, words: Mapping[str, str]) -> "_File":
        """The file, if whatever follows the number of a shard in its name says nothing."""
        stem = SHARD.split(uncompressed(self.path).stem)[0]
        if self.by_folder or split_in(stem + self.suffix, words):
            return self
        return replace(self, stem=stem, name=stem, role="")

    def series(self, any_names: bool = False) -> tuple[str, ...]:
        keys = [folder.split("=")[0] for folder in self.folders]
        series = [_without_serial(part, any_names) for part in [*keys, self.stem, self.suffix]]
        return (self.name if self.role == "test" else self.role, *series)


def _by_split(files: list[_File], file_each: bool) -> dict[str, list[_File]]:
    names = [file.role if file_each and not file.by_folder else file.name for file in files]
    splits = name_test_sets({name: file.role for name, file in zip(names, files, strict=True)})
    found = defaultdict(list)
    for name, file in zip(names, files, strict=True):
        found[splits[name]].append(file)
    return found


def _without_serial(name: str, versions_too: bool = False) -> str:
    name = name.lower()
    if _VERSION.search(name) and not versions_too:
        return name
    return _SERIAL.sub("", name)


def _require_parts(root: Path, split: str, files: list[_File], any_names: bool) -> None:
    """Refuse files that could be copies or other data, and not the parts of one split."""
    in_folders = all(file.by_folder for file in files)
    if any_names and (in_folders or not files[0].role):
        return
    firsts: dict[tuple[str, ...], _File] = {}
    for file in files:
        firsts.setdefault(file.series(any_names), file)
    if len(firsts) == 1:
        return

    one, other, *_ = firsts.values()
    if not one.role:
        raise SeqexpError(
            f"None of the {len(files):,} files in {root} is named for a split, and "
            f"{one.path.relative_to(root)} and {other.path.relative_to(root)} are not named as "
            "parts of one table or corpus. Put train, valid or test in their names, number them "
            "alike, as in part-1 and part-2, or set dataset.root to one file."
        )
    if not in_folders:
        raise two_for_one_split(one.path, other.path, split)
    # A split's folder may hold files of any names, but no two versions of one.
    titles: dict[str, _File] = {}
    for file in firsts.values():
        twin = titles.setdefault(_SERIAL.sub("", _VERSION.sub("", file.stem.lower())), file)
        if twin is not file:
            raise two_for_one_split(twin.path, file.path, split)
        if _without_serial(file.name) != _without_serial(one.name):
            raise two_for_one_split(one.path, file.path, split)
        if split_in(file.stem) not in (None, file.role):
            raise SeqexpError(
                f"{file.path} is named for {split_in(file.stem)}, and its folder for {file.role}. "
                "Rename one of them, or set dataset.root to the folder."
            )


def _warn_of_missing_shards(files: list[_File]) -> None:
    first = files[0].path
    shard = SHARD.search(first.name)
    if shard and shard["count"] and len(files) < int(shard["count"]):
        warn_once(f"Only {len(files)} of the {int(shard['count'])} shards like {first} are there.")
