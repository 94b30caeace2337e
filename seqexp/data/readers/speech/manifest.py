"""Tables with a row for each utterance: NeMo's, SpeechBrain's, Common Voice's and one's own."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from seqexp.data.io.class_labels import class_names, unlabelled_rows
from seqexp.data.io.files import lines_of, without_paperwork
from seqexp.data.io.headers import Columns, locate, require
from seqexp.data.io.json_lines import rows_of_objects
from seqexp.data.io.tables import PARQUET_SUFFIXES, table_header, table_rows
from seqexp.data.readers.speech import huggingface
from seqexp.data.readers.speech.manifest_parts import PART_NAMES, Rows, with_parts
from seqexp.data.readers.speech.speechbrain import speechbrain_entries
from seqexp.data.readers.speech.supervision import (
    AudioPaths,
    Options,
    Source,
    Subset,
    Supervision,
    speaker_named,
    transcript,
)
from seqexp.data.split_names import split_in, split_named
from seqexp.data.targets import LabelSet
from seqexp.errors import SeqexpError

_USUAL_NAMES = {
    "path": (
        "path",
        "audio_filepath",
        "audio",
        "wav",
        "wav_filename",
        "file",
        "filename",
        "audio_filename",
        "file_name",
    ),
    "text": ("text", "transcript", "transcription", "sentence", "wrd", "words", "normalized_text"),
    "label": ("label", "class", "labels", "category"),
    "text_file": ("text_filepath",),
    "id": ("id",),
    "speaker": ("speaker", "speaker_id", "client_id", "spk_id"),
    "split": ("split",),
}


def manifest_sets(paths: list[Path], options: Options) -> list[Subset]:
    """A set for each file."""
    return [manifest_set(path.stem, [path], options) for path in without_paperwork(paths)]


def manifest_set(name: str, paths: list[Path], options: Options) -> Subset:
    def read(split: str) -> Iterator[Supervision]:
        if len(paths) > 1 or paths[0].stem != name:
            huggingface.check_shards(paths, options.notes)
        for path in paths:
            yield from Manifest(path, options).supervisions(split)

    return Subset(name, paths, read, is_manifest=paths[0].stem == name)


def parquet_sets(root: Path, paths: list[Path], options: Options) -> list[Subset]:
    sets = huggingface.shards_by_set(root, paths)
    return [manifest_set(name, shards, options) for name, shards in sets.items()]


@dataclass(frozen=True)
class Manifest:
    path: Path
    options: Options

    def lists_audio(self) -> bool:
        """Whether the file is a table with a column of audio, or of paths to it."""
        try:
            return bool(self._audio_column) or self._has(self._required("path"))
        except SeqexpError:
            return False

    def is_labelled(self) -> bool:
        """Whether it has a column for the transcripts, or for the labels that the task takes."""
        return self._has(self._required(self._target))

    def supervisions(self, split: str) -> Iterator[Supervision]:
        """`split` is that of rows that name none."""
        rows = self._rows()
        column = self._audio_column
        located = self._in_cells(column, rows) if column else self._in_files(rows)
        options = self.options
        unlabelled = set()
        if options.labelled and options.skip_unlabelled and not options.files_only:
            unlabelled = unlabelled_rows(self.path, self._names[self._target], options.notes)
        text_files = AudioPaths(self.path, options)
        for (number, row), (id_, source, advice) in zip(rows.items(), located, strict=True):
            if number in unlabelled:
                continue
            place = self._place(number)
            text, text_file = row.get(self._target, ""), None
            if options.labelled and not text and row.get("text_file"):
                text_file = text_files.find(row["text_file"], place)
                text = "".join(lines_of(text_file, options.encoding))
            yield Supervision(
                row.get("id") or id_,
                source,
                transcript(text),
                speaker_named(row.get("speaker", "")),
                self._split(row, place, split) if options.labelled else split,
                place,
                advice,
                text_file=text_file,
            )

    def _split(self, row: dict[str, str], place: str, of_file: str) -> str:
        """In an AudioFolder, the folder that holds a recording may name its split, or its class."""
        name = row.get("split")
        if name is None and of_file == "train" and self._is_audio_folder:
            folders = row["path"].replace("\\", "/").split("/")[:-1]
            splits = (split_in(folder) for folder in folders if folder != row.get("label"))
            name = next(filter(None, splits), None)
        return split_named(name, place, of_file)

    @cached_property
    def _is_audio_folder(self) -> bool:
        """Whether it is the table of Hugging Face's AudioFolder, with the usual columns."""
        options = self.options
        if self.path.stem != "metadata" or "path" in options.columns or "split" in options.unused:
            return False
        others = [name for name in _USUAL_NAMES["path"] if name != "file_name"]
        return not self._audio_column and not self._has({"path": others})

    @cached_property
    def _entries(self) -> list[dict[str, Any]]:
        return speechbrain_entries(self.path, self.options.encoding)

    @cached_property
    def _target(self) -> str:
        return "label" if self.options.target_kind else "text"

    @cached_property
    def _names(self) -> dict[str, tuple[str, ...]]:
        """The names that each role's column may have."""
        chosen, unused = self.options.columns, self.options.unused
        names = _USUAL_NAMES | PART_NAMES | {role: (name,) for role, name in chosen.items()}
        # A label may also come from a column of transcripts.
        if "label" not in chosen:
            names["label"] += names["text"]
        del names["text" if self.options.target_kind else "label"]
        if "end" in chosen or "end" in unused:
            del names["stop"]
        if "start" in chosen or "start" in unused:
            del names["offset"]
        return {role: names[role] for role in names if role not in unused}

    @cached_property
    def _audio_column(self) -> str | None:
        """The column that holds the audio itself, if there is one and no other is named."""
        if self.path.suffix.lower() not in PARQUET_SUFFIXES:
            return None
        found = huggingface.audio_columns(self.path)
        named = locate(self.path, found, {"path": self._names["path"]})
        if named:
            return found[named["path"]]
        if not found or "path" in self.options.columns:
            return None
        if len(found) > 1:
            raise SeqexpError(
                f"In {self.path}, the audio could be the column {' or '.join(found)}. Choose with "
                "dataset.columns.path=NAME."
            )
        return found[0]

    def _required(self, *roles: str) -> Columns:
        """The columns that must be there. NeMo may name a file in place of a transcript."""
        names = dict(self._names)
        if not self.options.columns.keys() & {self._target, "text"}:
            names[self._target] += names["text_file"]
        return {role: names[role] for role in names if role in roles}

    def _has(self, columns: Columns) -> bool:
        try:
            if self._entries:
                require(self.path, list(self._entries[0]), columns)
            else:
                table_header(self.path, columns, self.options.encoding)
        except SeqexpError:
            return False
        return True

    def _place(self, number: int) -> str:
        return f"{self.path}, row {number}"

    def _rows(self) -> Rows:
        """Each row's cells but for the audio itself, with Hugging Face's classes by their names."""
        options, names, column = self.options, self._names, self._audio_column
        needed = {"path", *options.columns} if options.labelled else {"path"}
        if options.needs_labels:
            needed.add(self._target)
        if column:
            # The times in such a table tell where its clips were cut from.
            names = {role: names[role] for role in names if role not in PART_NAMES}
            names["path"] = tuple(name for name in names["path"] if name.lower() != column.lower())
            needed.remove("path")
        required = self._required(*needed)
        classes = {}
        if column:
            header = table_header(self.path, required, options.encoding)
            if not locate(self.path, header, names):
                return {}
            classes = {
                str(n): c for n, c in enumerate(class_names(self.path, names).get("label", ()))
            }
        lists = ["label"] if options.target_kind == LabelSet.__name__ else []
        if self._entries:
            entries = enumerate(self._entries, 1)
            return dict(rows_of_objects(self.path, entries, required, names, lists))
        rows = dict(table_rows(self.path, required, names, options.encoding, False, lists))
        for row in rows.values() if classes else ():
            row["label"] = classes.get(row["label"], row["label"])
        return rows

    def _in_files(self, rows: Rows) -> Iterator[tuple[str, Source, str]]:
        """Each row's id where it has none, its source, and advice on its times."""
        paths = AudioPaths(self.path, self.options)
        parts = with_parts(self.path, rows, self.options)
        for (number, row), (part, advice) in zip(rows.items(), parts, strict=True):
            id_ = row["path"].replace("\\", "/")
            if part.spans and part.spans[0].start:
                id_ += f"@{part.spans[0].start:.12g}"
            id_ += "".join(f"#{channel}" for channel in part.channels)
            yield id_, replace(part, path=paths.find(row["path"], self._place(number))), advice

    def _in_cells(self, column: str, rows: Rows) -> list[tuple[str, Source, str]]:
        """As `_in_files`. A cell without bytes may name a file."""
        paths = AudioPaths(self.path, self.options)
        unread = huggingface.filled_rows(self.path, column) if self.options.files_only else 0
        cells = [{}] * unread if unread else huggingface.audio_cells(self.path, column)
        found = []
        for number, cell in enumerate(cells, 1):
            name, data = cell.get("path"), cell.get("bytes")
            if name and data is None:
                source = Source(paths.find(name, self._place(number)))
            else:
                checksum = hashlib.sha256(data).digest() if data else None
                source = Source(self.path, cell=(column, number), checksum=checksum)
            found.append((rows.setdefault(number, {}).get("path") or name, source))
        # Some corpora give every clip the same name.
        uses = Counter(name for name, _ in found)
        return [
            (name if name and uses[name] == 1 else f"{self.path.stem}:{number}", source, "")
            for number, (name, source) in enumerate(found, 1)
        ]
