"""Tables with a row for each utterance: NeMo's, SpeechBrain's, Common Voice's and one's own."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from seqexp.data.io.headers import Columns, locate
from seqexp.data.io.split_names import split_named
from seqexp.data.io.tables import PARQUET_SUFFIXES, table_header, table_rows
from seqexp.data.readers.speech import huggingface
from seqexp.data.readers.speech.manifest_parts import PART_NAMES, with_parts
from seqexp.data.readers.speech.supervision import (
    AudioPaths,
    Options,
    Source,
    Supervision,
    speaker_named,
    transcript,
)
from seqexp.data.targets import LabelSet
from seqexp.errors import SeqexpError

_USUAL_NAMES = {
    "path": (
        *("path", "audio_filepath", "audio", "wav", "wav_filename", "file", "filename"),
        "audio_filename",
    ),
    "text": ("text", "transcript", "transcription", "sentence", "wrd", "words", "normalized_text"),
    "label": ("label", "class", "labels", "category"),
    "id": ("id",),
    "speaker": ("speaker", "speaker_id", "client_id", "spk_id"),
    "split": ("split",),
}


@dataclass(frozen=True)
class Manifest:
    path: Path
    options: Options

    def lists_audio(self) -> bool:
        """Whether the file is a table with a column of audio, or of paths to it."""
        try:
            required = {} if self._audio_column() else {"path": self._names()["path"]}
            table_header(self.path, required, self.options.encoding)
        except SeqexpError:
            return False
        return True

    def is_labelled(self) -> bool:
        """Whether it has a column for the transcripts, or for the labels that the task takes."""
        role = "label" if self.options.target_kind else "text"
        try:
            table_header(self.path, {role: self._names()[role]}, self.options.encoding)
        except SeqexpError:
            return False
        return True

    def supervisions(self, split: str, notes: Counter[str]) -> Iterator[Supervision]:
        """`split` is that of rows that name none."""
        options, names, column = self.options, self._names(), self._audio_column()
        role, other = ("label", "text") if options.target_kind else ("text", "label")
        needed = {"path", role, *options.columns} - {other} if options.labelled else {"path"}
        del names[other]
        if column:
            # The times in such a table tell where its clips were cut from.
            names = {r: own for r, own in names.items() if r not in PART_NAMES}
            names["path"] = tuple(name for name in names["path"] if name.lower() != column.lower())
            needed -= {"path", *PART_NAMES}
        required = {r: names[r] for r in names if r in needed}
        lists = ["label"] * (options.target_kind == LabelSet.__name__)
        if column:
            rows = self._beside_audio(required, names, lists)
        else:
            rows = dict(table_rows(self.path, required, names, options.encoding, False, lists))
        places = {number: f"{self.path}, row {number}" for number in rows}
        located = self._inside(column, rows) if column else self._outside(rows, places)
        for (number, row), (id_, source, advice) in zip(rows.items(), located, strict=True):
            yield Supervision(
                row.get("id") or id_,
                source,
                transcript(row.get(role, "")),
                speaker_named(row.get("speaker", "")),
                split_named(row.get("split"), places[number], split) if options.labelled else split,
                places[number],
                advice,
            )

    def _names(self) -> dict[str, tuple[str, ...]]:
        chosen = {role: (name,) for role, name in self.options.columns.items()}
        names = _USUAL_NAMES | PART_NAMES | chosen
        # A label may also come from a column of transcripts.
        if "label" not in chosen:
            names["label"] += names["text"]
        if "end" in chosen or "end" in self.options.unused:
            del names["stop"]
        if "start" in chosen or "start" in self.options.unused:
            del names["offset"]
        return {role: own for role, own in names.items() if role not in self.options.unused}

    def _audio_column(self) -> str | None:
        """The one that holds the audio itself, if there is one and no other is named."""
        if self.path.suffix.lower() not in PARQUET_SUFFIXES:
            return None
        found = huggingface.audio_columns(self.path)
        named = locate(self.path, found, {"path": self._names()["path"]})
        if not named and len(found) > 1 and "path" not in self.options.columns:
            raise SeqexpError(
                f"In {self.path}, the audio could be the column {' or '.join(found)}. Choose with "
                "dataset.columns.path=NAME."
            )
        if named or (found and "path" not in self.options.columns):
            return found[named.get("path", 0)]
        return None

    def _outside(
        self, rows: dict[int, dict[str, str]], places: dict[int, str]
    ) -> Iterator[tuple[str, Source, str]]:
        """Each row's id where it has none, its source, and advice on its times."""
        paths = AudioPaths(self.path, self.options)
        parts = with_parts(self.path, rows, self.options)
        for (number, row), (part, advice) in zip(rows.items(), parts, strict=True):
            id_ = row["path"].replace("\\", "/")
            if part.spans and part.spans[0].start:
                id_ += f"@{part.spans[0].start:.12g}"
            id_ += "".join(f"#{channel}" for channel in part.channels)
            yield id_, replace(part, path=paths.find(row["path"], places[number])), advice

    def _beside_audio(
        self, required: Columns, names: Columns, lists: list[str]
    ) -> dict[int, dict[str, str]]:
        """The other cells of a Parquet file that holds its audio, with classes by their names."""
        header = table_header(self.path, required, self.options.encoding)
        if not (found := locate(self.path, header, names)):
            return {}
        rows = dict(table_rows(self.path, required, names, self.options.encoding, False, lists))
        if "label" in found:
            classes = huggingface.class_names(self.path, header[found["label"]])
            for row in rows.values():
                row["label"] = classes.get(row["label"], row["label"])
        return rows

    def _inside(
        self, column: str, rows: dict[int, dict[str, str]]
    ) -> list[tuple[str, Source, str]]:
        """As `_outside`. A cell without bytes may name a file."""
        paths, found = AudioPaths(self.path, self.options), []
        unread = huggingface.filled_rows(self.path, column) if self.options.files_only else 0
        cells = [{}] * unread if unread else huggingface.audio_cells(self.path, column)
        for number, cell in enumerate(cells, 1):
            row, name = rows.setdefault(number, {}), cell.get("path")
            checksum = hashlib.sha256(data).digest() if (data := cell.get("bytes")) else None
            source = Source(self.path, cell=(column, number), checksum=checksum)
            if name and data is None:
                source = Source(paths.find(name, f"{self.path}, row {number}"))
            found.append((row.get("path") or name or f"{self.path.stem}:{number}", source, ""))
        # Some corpora give every clip the same name.
        uses = Counter(id_ for id_, _, _ in found)
        return [
            (id_ if uses[id_] == 1 else f"{self.path.stem}:{number}", source, "")
            for number, (id_, source, _) in enumerate(found, 1)
        ]
