"""Where recordings get their transcripts or labels from: a table, or a folder for each class."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from seqexp.data.formats.audio import read_audio
from seqexp.data.formats.files import SPLIT_NAMES, lines_of, split_named
from seqexp.data.formats.tables import table_rows
from seqexp.data.readers.speech.codec import Utterance
from seqexp.data.record import Record
from seqexp.data.targets import LabelSet
from seqexp.errors import SeqexpError, some

_USUAL_NAMES = {
    "path": ("path", "audio_filepath", "audio", "wav", "wav_filename", "file", "filename"),
    "text": ("text", "transcript", "transcription", "sentence"),
    "label": ("label", "class", "labels", "category"),
    "id": ("id",),
    "speaker": ("speaker", "speaker_id", "client_id"),
    "split": ("split",),
    "offset": ("offset",),
}
_SPLIT_LISTS = {"validation_list.txt": "valid", "testing_list.txt": "test"}


@dataclass(frozen=True)
class Manifest:
    """Audio paths are relative to the manifest's folder.

    Attributes:
        split: The split of rows that name none.
        columns: The user's names for columns, which must then exist.
        target_kind: The kind of label that the task needs in place of transcripts, if any.
    """

    path: Path
    split: str
    columns: Mapping[str, str]
    encoding: str
    target_kind: str | None = None
    labelled: bool = True

    def rows(self) -> Iterator[tuple[str, Path, dict[str, str]]]:
        """Each row's place (for messages), audio file and cells."""
        names = {**_USUAL_NAMES, **{role: (name,) for role, name in self.columns.items()}}
        # A label may also come from a column of transcripts.
        if "label" not in self.columns:
            names["label"] += names["text"]
        role, other = ("label", "text") if self.target_kind else ("text", "label")
        needed = ("path", role, *self.columns.keys() - {other}) if self.labelled else ("path",)
        del names[other]
        required = {role: names[role] for role in needed}
        lists = ["label"] if self.target_kind == LabelSet.__name__ else []
        for number, row in table_rows(self.path, required, names, self.encoding, False, lists):
            place = f"{self.path}, row {number}"
            audio = self.path.parent / row["path"].replace("\\", "/")
            if row.get("offset", "").strip("0.,"):
                raise SeqexpError(
                    f"{place} has an offset, and only whole recordings are read. Cut the audio "
                    "into a file for each row."
                )
            # Path.is_file raises for a name that is too long, as a misplaced transcript is.
            if self.labelled and not os.path.isfile(audio):  # noqa: PTH113
                raise SeqexpError(
                    f"{place}: there is no file {audio}. Paths start from the manifest's folder."
                )
            yield place, audio, row

    def records(self) -> Iterator[Record]:
        for place, audio, row in self.rows():
            id_ = row.get("id") or row["path"].replace("\\", "/")
            if not self.labelled:
                yield audio_input(id_, audio)
                continue
            role, noun = ("label", "label") if self.target_kind else ("text", "transcript")
            text = " ".join(unicodedata.normalize("NFC", row[role]).split())
            if not text and self.target_kind != LabelSet.__name__:
                raise SeqexpError(f"{place}: the {noun} is empty. Fill it in or remove the row.")
            split = split_named(row.get("split", self.split), place)
            # One speaker under two spellings could land in two splits.
            speaker = unicodedata.normalize("NFKC", row.get("speaker", "")).casefold()
            yield Record(id_, Utterance(*read_audio(audio), text), split, speaker or None)


def split_lists(root: Path) -> list[Path]:
    """The files in which Speech Commands names its validation and test recordings."""
    return [path for name in _SPLIT_LISTS if (path := root / name).is_file()]


def read_class_folders(
    root: Path, files: list[tuple[Path, str, str]], notes: Counter[str]
) -> Iterator[Record]:
    """`files` are recordings with their splits and labels. `LABEL/SPLIT/FILE` gives a split too."""
    listed = {
        line.strip().replace("\\", "/").removeprefix("./"): _SPLIT_LISTS[path.name]
        for path in split_lists(root)
        for line in lines_of(path, "utf-8-sig")
        if line.strip()
    }
    for path, split, label in files:
        place = path.relative_to(root)
        name, below = place.as_posix(), place.parts[1].lower() * (place.parts[0] == label)
        split = listed.pop(name, SPLIT_NAMES.get(below, split))
        # Speech Commands names a recording SPEAKER_nohash_TAKE.
        speaker = path.name.split("_nohash_")[0] if "_nohash_" in path.name else None
        yield Record(name, Utterance(*read_audio(path)), split, speaker, label)
    notes[f"recordings that the split lists name and the folders lack ({some(listed, 2)})"] += len(
        listed
    )


def audio_input(id_: str, path: Path) -> Record:
    """A file to transcribe. If it is broken, the inputs after it still get their turn."""
    try:
        return Record(id_, Utterance(*read_audio(path)))
    except SeqexpError as error:
        return Record(id_, error)
