"""A folder for each class, with a text file for each document."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from seqexp.data.codecs.documents import Document
from seqexp.data.readers.files import files_in, lines_of, split_in


def class_files(root: Path, notes: Counter[str]) -> Iterator[tuple[Path, str, str]]:
    """Each file with its split and label, from `LABEL/*.txt` or from `SPLIT/LABEL/*.txt`."""
    paths = {path: path.relative_to(root).parts[:-1] for path in files_in(root, [""], deep=True)}
    texts = {path: folders for path, folders in paths.items() if path.suffix.lower() == ".txt"}
    tops = {folders[0] for folders in texts.values() if folders}
    divided = all(map(split_in, tops)) or any(
        len(folders) > 1 and split_in(folders[0]) for folders in texts.values()
    )
    for path in paths:
        folders = texts.get(path, ())
        if divided and len(folders) > 1 and (split := split_in(folders[0])):
            yield path, split, folders[1]
        elif folders and not divided:
            yield path, "train", folders[0]
        else:
            notes["files skipped that are not .txt files in a class's folder"] += 1


def read_document(path: Path, label: str | None, encoding: str) -> Document:
    return Document("".join(lines_of(path, encoding)), label, str(path))
