"""A folder of recordings for each class, as in Speech Commands."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from seqexp.data.io.audio import AUDIO_SUFFIXES
from seqexp.data.io.files import lines_of
from seqexp.data.io.finder import class_files
from seqexp.data.readers.speech.supervision import Options, Source, Subset, Supervision
from seqexp.data.split_names import SPLIT_NAMES
from seqexp.errors import some

_SPLIT_LISTS = {"validation_list.txt": "valid", "testing_list.txt": "test"}
"""The files in which Speech Commands names its validation and test recordings."""
_NOISE = "_background_noise_"


def find_class_folders(root: Path, options: Options) -> list[Subset]:
    """One set, if the task takes labels and recordings lie in two folders or more."""
    if options.target_kind is None:
        return []
    skipped: Counter[str] = Counter()
    lists = [root / name for name in _SPLIT_LISTS if (root / name).is_file()]
    found = list(class_files(root, AUDIO_SUFFIXES, "audio", skipped, besides=lists))
    files = [(path, split, label) for path, split, label in found if label != _NOISE]
    if len({label for _, _, label in files}) < 2:
        return []
    options.notes.update(skipped)
    options.notes[f"recordings in {_NOISE} skipped"] += len(found) - len(files)
    return [Subset("", lists, lambda _: _read(root, files, lists, options.notes))]


def _read(
    root: Path, files: list[tuple[Path, str, str]], lists: list[Path], notes: Counter[str]
) -> Iterator[Supervision]:
    listed = {
        line.strip().replace("\\", "/").removeprefix("./"): _SPLIT_LISTS[path.name]
        for path in lists
        for line in lines_of(path, "utf-8-sig")
        if line.strip()
    }
    for path, split, label in files:
        name = path.relative_to(root).as_posix()
        top, below, *_ = name.split("/")
        if top == label:
            split = SPLIT_NAMES.get(below.lower(), split)
        # Speech Commands names a recording SPEAKER_nohash_TAKE.
        speaker = path.name.split("_nohash_")[0] if "_nohash_" in path.name else None
        yield Supervision(name, Source(path), "", speaker, listed.pop(name, split), label=label)
    lacking = f"recordings that the split lists name and the folders lack ({some(listed, 2)})"
    notes[lacking] += len(listed)
