"""Tables of audio paths and their transcripts."""

import os
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from seqexp.data.codec import Record
from seqexp.data.formats.audio import read_audio
from seqexp.data.formats.files import split_named
from seqexp.data.formats.tables import table_rows
from seqexp.data.readers.speech.codec import Utterance
from seqexp.errors import SeqexpError

_USUAL_NAMES = {
    "path": ("path", "audio_filepath", "audio", "wav", "wav_filename", "file", "filename"),
    "text": ("text", "transcript", "transcription", "sentence"),
    "id": ("id",),
    "speaker": ("speaker", "speaker_id", "client_id"),
    "split": ("split",),
    "offset": ("offset",),
}


@dataclass(frozen=True)
class Manifest:
    """Audio paths are relative to the manifest's folder.

    Attributes:
        split: The split of rows that name none.
        columns: The user's names for columns, which must then exist.
    """

    path: Path
    split: str
    columns: Mapping[str, str]
    encoding: str
    labelled: bool = True

    def rows(self) -> Iterator[tuple[str, Path, dict[str, str]]]:
        """Each row's place (for messages), audio file and cells."""
        names = {**_USUAL_NAMES, **{role: (name,) for role, name in self.columns.items()}}
        needed = ("path", "text", *self.columns) if self.labelled else ("path",)
        required = {role: names[role] for role in needed}
        for number, row in table_rows(self.path, required, names, self.encoding, multiline=False):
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
            text = " ".join(unicodedata.normalize("NFC", row["text"]).split())
            if not text:
                raise SeqexpError(
                    f"{place}: the transcript is empty. Fill it in or remove the row."
                )
            split = split_named(row.get("split", self.split), place)
            # One speaker under two spellings could land in two splits.
            speaker = unicodedata.normalize("NFKC", row.get("speaker", "")).casefold()
            yield Record(id_, Utterance(*read_audio(audio), text), split, speaker or None)


def audio_input(id_: str, path: Path) -> Record:
    """A file to transcribe. If it is broken, the inputs after it still get their turn."""
    try:
        return Record(id_, Utterance(*read_audio(path)))
    except SeqexpError as error:
        return Record(id_, error)
