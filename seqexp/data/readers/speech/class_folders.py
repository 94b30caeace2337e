"""A folder of recordings for each class, as in Speech Commands."""

from collections import Counter
from pathlib import Path

from seqexp.data.io.audio import AUDIO_SUFFIXES
from seqexp.data.io.files import lines_of
from seqexp.data.io.split_names import SPLIT_NAMES, class_files
from seqexp.data.readers.speech.supervision import Listing, Source, Supervision
from seqexp.errors import some

_SPLIT_LISTS = {"validation_list.txt": "valid", "testing_list.txt": "test"}
"""The files in which Speech Commands names its validation and test recordings."""


def list_class_folders(root: Path) -> Listing | None:
    """None unless recordings lie in two folders or more. `LABEL/SPLIT/FILE` gives a split too."""
    if not root.is_dir():
        return None
    found = list(class_files(root, AUDIO_SUFFIXES, "audio", skipped := Counter[str]()))
    # That is where Speech Commands keeps its noise.
    classes = [item for item in found if item[2] != "_background_noise_"]
    if len({label for _, _, label in classes}) < 2:
        return None
    lists = [path for name in _SPLIT_LISTS if (path := root / name).is_file()]
    notes = Counter({note: count - len(lists) for note, count in skipped.items()})
    notes["recordings in _background_noise_ skipped"] += len(found) - len(classes)
    listed = {
        line.strip().replace("\\", "/").removeprefix("./"): _SPLIT_LISTS[path.name]
        for path in lists
        for line in lines_of(path, "utf-8-sig")
        if line.strip()
    }
    items = []
    for path, split, label in classes:
        place = path.relative_to(root)
        name, below = place.as_posix(), place.parts[1].lower() * (place.parts[0] == label)
        split = listed.pop(name, SPLIT_NAMES.get(below, split))
        # Speech Commands names a recording SPEAKER_nohash_TAKE.
        speaker = path.name.split("_nohash_")[0] if "_nohash_" in path.name else None
        items.append(Supervision(name, Source(path), "", speaker, split, label=label))
    lacking = f"recordings that the split lists name and the folders lack ({some(listed, 2)})"
    notes[lacking] += len(listed)
    return Listing(items, lists, notes)
