"""Which layout a root is in, and the sets that it has."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

from seqexp.data.io.audio import AUDIO_SUFFIXES
from seqexp.data.io.files import files_in, folders_in, lines_of, warn_once, without_paperwork
from seqexp.data.io.finder import files_by_split, find_splits, name_under
from seqexp.data.io.tables import PARQUET_SUFFIXES, TABLE_SUFFIXES
from seqexp.data.readers.speech.class_folders import find_class_folders
from seqexp.data.readers.speech.digit_files import find_fsdd
from seqexp.data.readers.speech.kaldi import find_kaldi
from seqexp.data.readers.speech.lhotse import find_lhotse
from seqexp.data.readers.speech.librispeech import TRANSCRIPTS, find_librispeech
from seqexp.data.readers.speech.ljspeech import find_ljspeech
from seqexp.data.readers.speech.manifest import Manifest, manifest_set, manifest_sets, parquet_sets
from seqexp.data.readers.speech.supervision import Options, Source, Subset, Supervision
from seqexp.data.split_names import split_in
from seqexp.errors import SeqexpError, some

_MANIFEST_SUFFIXES = (*TABLE_SUFFIXES, ".json")
_USUAL_FOLDERS = ("data", "manifests")
_DEPTH = 3


def find_subsets(root: Path, options: Options) -> list[Subset]:
    """The sets of the first layout that fits."""
    if root.is_dir():
        layouts = [
            _labelled_listings,
            _nested_parquet,
            _stray_tables,
            _audio_folders,
            find_class_folders,
            find_librispeech,
            find_fsdd,
            _nearest_listings,
            _split_folders,
            _bare_recordings,
            _stray_documents,
        ]
    else:
        layouts = [listed_in, find_librispeech, _other_file]
    for find in layouts:
        subsets = find(root, options)
        if subsets:
            return subsets
    raise SeqexpError(
        f"Found no speech data in {root}. Point dataset.root at a manifest of paths and "
        "transcripts (.csv, .tsv, .json, .jsonl or .parquet) or a folder of them, at "
        "Kaldi folders with wav.scp, at lhotse's manifests, at LibriSpeech or LJ Speech, at "
        "DIGIT_SPEAKER_TAKE.wav files, or at mfcc_train.pkl and labels_train.pkl. A "
        "folder of recordings for each class needs task=classification, and dataset.root "
        "directly above those folders."
    )


def listed_in(path: Path, options: Options) -> list[Subset]:
    """What one file lists, or one Kaldi folder. A recording lists nothing."""
    is_table = path.suffix.lower() in _MANIFEST_SUFFIXES
    if is_table and (subsets := find_ljspeech(path, options)):
        return subsets
    manifests = manifest_sets([path], options) if is_table else []
    if is_table and Manifest(path, options).lists_audio():
        return manifests
    return find_lhotse(path, options) or find_kaldi(path, options) or manifests


def _other_file(path: Path, options: Options) -> list[Subset]:
    if path.name.lower().endswith((TRANSCRIPTS, *AUDIO_SUFFIXES)):
        return find_fsdd(path, options)
    return manifest_sets([path], options)


def _labelled_listings(root: Path, options: Options) -> list[Subset]:
    """A corpus in folders may keep a table of its files' sizes, which does not count."""
    subsets = _nearest_listings(root, options)
    if any(not s.is_manifest or Manifest(s.files[0], options).is_labelled() for s in subsets):
        return subsets
    # LJ Speech's table has no header to show its transcripts.
    return find_ljspeech(subsets[0].files[0].parent, options) if subsets else []


def _nested_parquet(root: Path, options: Options) -> list[Subset]:
    paths = files_in(root, PARQUET_SUFFIXES, deep=True)
    return parquet_sets(root, _listing_audio(paths, options), options)


def _stray_tables(root: Path, options: Options) -> list[Subset]:
    """Tables that are no sound manifests. The attempt to read them says what they lack."""
    tables = files_in(root, TABLE_SUFFIXES)
    if tables and find_librispeech(root, options):
        return []
    return manifest_sets(tables, options)


def _audio_folders(root: Path, options: Options) -> list[Subset]:
    """Beside a table of labels in each split's folder, the folders below it are no classes."""
    tops = (folder for top in (root, root / "data") for folder in folders_in(top))
    paths = [p for top in tops if split_in(top.name) for p in top.glob("metadata.*")]
    has_labels = any(Manifest(p, options).is_labelled() for p in _listing_audio(paths, options))
    if has_labels and options.target_kind and options.metadata_first:
        return _split_folders(root, options)
    return []


def _bare_recordings(root: Path, options: Options) -> list[Subset]:
    """For a task without labels. Folders for classes get the splits that they would with labels."""
    paths = [] if options.needs_labels else files_in(root, AUDIO_SUFFIXES, deep=True)
    if not paths:
        return []
    if subsets := find_class_folders(root, replace(options, target_kind="Class")):
        return subsets
    splits = find_splits(root, paths, options.run_splits, file_each=True).items()
    items = [Supervision(name_under(root, path), Source(path), split=to) for path, to in splits]
    return [Subset("", [], lambda _: items)]


def _stray_documents(root: Path, options: Options) -> list[Subset]:
    return manifest_sets(files_in(root, [".json"]), options)


def _split_folders(root: Path, options: Options) -> list[Subset]:
    paths = _listing_audio(files_in(root, _MANIFEST_SUFFIXES, deep=True), options)
    splits = files_by_split(find_splits(root, paths, options.run_splits)).items()
    return [manifest_set(split.removeprefix("test/"), files, options) for split, files in splits]


def _nearest_listings(folder: Path, options: Options) -> list[Subset]:
    """The sets that are listed in the folder, or else in its only or its usual subfolder."""
    for _ in range(_DEPTH):
        subsets = _listings_in(folder, options)
        if subsets:
            return subsets
        below = folders_in(folder)
        usual = [path for path in below if path.name in _USUAL_FOLDERS or len(below) == 1]
        if not usual:
            break
        folder = usual[0]
    return []


def _listings_in(folder: Path, options: Options) -> list[Subset]:
    """The sets of the first layout that is there. The user is told of any other layout."""
    layouts = (_tables, _nemo, find_kaldi, find_lhotse, find_ljspeech)
    found = [find(folder, options) for find in layouts]
    first = next(filter(None, found), [])
    read = {path for subset in first for path in subset.files}
    others = [s.files[0] for subsets in found for s in subsets if read.isdisjoint(s.files)]
    if others:
        names = some(path.relative_to(folder) for path in others)
        warn_once(f"Not read, since {first[0].files[0]} is in another layout: {names}.")
    return first


def _tables(folder: Path, options: Options) -> list[Subset]:
    tables = without_paperwork(files_in(folder, TABLE_SUFFIXES))
    if not any(Manifest(path, options).lists_audio() for path in tables):
        return []
    if (folder / "clips").is_dir() and (folder / "validated.tsv").is_file():
        tables = _common_voice(folder, tables, options.encoding)
    if all(path.suffix.lower() in PARQUET_SUFFIXES for path in tables):
        return parquet_sets(folder, tables, options)
    return manifest_sets(tables, options)


def _nemo(folder: Path, options: Options) -> list[Subset]:
    """Many a .json file is no manifest, but one that is named for a split may be a damaged one."""
    documents = files_in(folder, [".json"])
    sound = _listing_audio(documents, options)
    if not sound:
        return []
    return manifest_sets([p for p in documents if p in sound or split_in(p.name)], options)


def _common_voice(folder: Path, tables: list[Path], encoding: str) -> list[Path]:
    """A small language's splits may have only a header, and a delta release has none."""
    named = [path for path in tables if split_in(path.name)]
    empty = [path for path in named if len(list(islice(lines_of(path, encoding), 2))) == 1]
    if empty:
        names = some(path.name for path in empty)
        warn_once(f"Not read from {folder}, since they have no rows: {names}.")
    if named != empty:
        return [path for path in tables if path not in empty]
    warn_once(f"{folder} has no splits, so only validated.tsv is read.")
    return [folder / "validated.tsv"]


def _listing_audio(paths: list[Path], options: Options) -> list[Path]:
    return [path for path in paths if Manifest(path, options).lists_audio()]
