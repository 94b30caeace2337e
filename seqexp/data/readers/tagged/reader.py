"""`dataset=tagged`: sentences with a tag for each word, in CoNLL-U or CoNLL column files."""

import logging
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from seqexp.data.codec import Codec
from seqexp.data.io.files import COMPRESSED, files_in, lines_of, suffix_of, warn_of_unread
from seqexp.data.io.finder import data_files, find_splits, name_under
from seqexp.data.io.objects import NESTED_SUFFIXES
from seqexp.data.io.tables import PARQUET_SUFFIXES
from seqexp.data.readers.tagged.conll import Column, ConllFile, has_columns
from seqexp.data.readers.tagged.lists import ListFile
from seqexp.data.readers.text.pretrained import TextReader
from seqexp.data.readers.text.stand_in import named_spans
from seqexp.data.readers.text.words import WordCodec
from seqexp.data.record import Record
from seqexp.data.split_names import SPLIT_NAMES, split_in
from seqexp.data.targets import (
    LabelOptions,
    NextClass,
    NextLabelSet,
    TokenClass,
    TokenLabelSet,
    TokenNumber,
)
from seqexp.errors import SeqexpError
from seqexp.settings import Count, Encoding

log = logging.getLogger(__name__)

_PLAIN = (
    (".conllu", ".conllup"),
    (".conll", ".conllx", ".bio", ".iob", ".iob2", ".bmes", ".annotated", ".tsv"),
    (".txt", ".train", ".dev", ".test", ".testa", ".testb"),
    ("_conll",),
    (".jsonl",),
    PARQUET_SUFFIXES,
    (".json",),
)
_FORMATS = (*_PLAIN, *(tuple(s + end for s in each for end in COMPRESSED) for each in _PLAIN))
_SPLITS = SPLIT_NAMES | {"testa": "valid", "testb": "test", "devel": "valid"}


@dataclass(kw_only=True)
class Tagged(TextReader):
    """Reads tagged sentences. A record's data is a list of words, and its `tags` has one for each.

    The fields are the keys of `conf/dataset/tagged.yaml`, which describes them.
    """

    columns: dict[Literal["word", "tag"], Column] = field(default_factory=dict)
    encoding: Encoding = "utf-8-sig"
    lowercase: bool = True
    min_count: Count = 1
    max_vocabulary: Count | None = None

    codec_type = WordCodec
    label_kinds = (TokenClass, TokenNumber, TokenLabelSet, NextClass, NextLabelSet)
    stand_in = "sentences of State of the Union addresses, with their capitalised names tagged"
    version = 3

    def _files(self, root: Path) -> dict[Path, str]:
        paths = _tagged_files(root, self.run_splits.held_out)
        if not paths:
            raise SeqexpError(
                f"Found no tagged sentences in {root}. Point dataset.root at a .conllu, .conll, "
                ".jsonl or .txt file, or at a folder with such files for train, dev and test."
            )
        return find_splits(root, paths, self.run_splits, _SPLITS)

    def _file(self, path: Path, labelled: bool = True) -> ConllFile | ListFile:
        kind = ListFile if suffix_of(path) in NESTED_SUFFIXES else ConllFile
        return kind(
            path, self.encoding, self.columns.get("word"), self.columns.get("tag"), labelled
        )

    def sources(self, root: Path) -> list[Path]:
        paths = list(self._files(root))
        warn_of_unread(root, paths)
        return paths

    def read(self, root: Path) -> Iterator[Record]:
        splits = self._files(root)
        files = [self._file(path) for path in splits]
        self._check_columns([file for file in files if isinstance(file, ConllFile)])
        self.grouped_by = "sentence"
        for file in files:
            for record in file.records(name_under(root, file.path), splits[file.path], self.notes):
                if record.group and record.split == "train":
                    self.grouped_by = "document"
                # Copies of a sentence must not land in two splits.
                group = record.group or " ".join(record.data)
                yield replace(record, group=group, file=str(file.path))

    def _check_columns(self, files: list[ConllFile]) -> None:
        """The largest file speaks for all, since a small one may have no spans at all."""
        if len({file.width for file in files if not file.is_ragged}) > 1:
            widths = ", ".join(f"{file.path} has {file.width}" for file in files)
            raise SeqexpError(f"The files need the same columns, and {widths}. Fix them.")
        question = files and max(files, key=lambda file: file.path.stat().st_size).question()
        if question:
            self.ask(question)

    def read_inputs(self, path: Path) -> Iterator[Record]:
        tags = getattr(self.trained_codec and self.trained_codec.label_target, "classes", ())
        for file in _tagged_files(path):
            if has_columns(file, self.encoding, set(tags)):
                log.info("Reading %s as separate words, in lines or lists.", file)
                yield from self._column_inputs(file)
            else:
                log.info("Reading %s as a sentence on each line.", file)
                lines = enumerate(lines_of(file, self.encoding), 1)
                yield from (Record(f"{file}:{n}", line) for n, line in lines if line.strip())

    def _column_inputs(self, path: Path) -> Iterator[Record]:
        """Only a model of the next tag reads tags."""
        keeps_tags = self.needs(NextClass, NextLabelSet)
        for record in self._file(path, labelled=False).records(str(path), "test", self.notes):
            yield record if keeps_tags else replace(record, tags=None)

    def read_stand_in(self) -> Iterator[Record]:
        return named_spans()

    def label_options(self) -> LabelOptions:
        return LabelOptions(name="tag", exact=True, separator=self.label_separator)

    def fit(self, train: Iterable[Record]) -> Codec:
        plain = WordCodec.fit(train, "word", self.lowercase, self.min_count, self.max_vocabulary)
        return self.codec_for_model(plain, "words")


def _tagged_files(root: Path, held_out: Container[str] = ()) -> list[Path]:
    """The files of the first format with a training file, since a treebank has raw text too.

    Where only some are compressed, the others count for the splits that are still missing.
    """

    def has_training_file(suffixes: tuple[str, ...]) -> bool:
        return any(split_in(path.name, _SPLITS) == "train" for path in files_in(root, suffixes))

    paths = data_files(root, *filter(has_training_file, _FORMATS), *_FORMATS)
    suffixes = {suffix_of(path) for path in paths}
    roles = {None, *(split_in(path.name, _SPLITS) for path in paths)}
    if "train" not in roles or paths[0].parent != root:
        return paths
    for path in files_in(root, [suffix + end for suffix in suffixes for end in ("", *COMPRESSED)]):
        role = split_in(path.name, _SPLITS)
        if role not in roles and role not in held_out:
            paths.append(path)
    return paths
