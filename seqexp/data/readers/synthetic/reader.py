"""A problem's sequences, generated or read from lines of text, with their answers as tags."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Literal

from seqexp.data import limits
from seqexp.data.io.files import lines_of, warn_of_unread
from seqexp.data.io.finder import data_files, find_splits, name_under
from seqexp.data.reader import Reader
from seqexp.data.readers.synthetic.codec import SyntheticCodec
from seqexp.data.readers.synthetic.problems import (
    BLANK,
    Copy,
    Delayed,
    Parity,
    Problem,
    Recall,
    below,
)
from seqexp.data.record import SPLITS, Record
from seqexp.data.targets import LabelOptions, TokenClass
from seqexp.errors import SeqexpError
from seqexp.settings import Count
from seqexp.utils.randomness import derive

Lengths = Count | tuple[Count, Count] | None
"""One length, or the shortest and the longest."""

_REDRAWS = 100


@dataclass(kw_only=True)
class Synthetic(Reader):
    """The settings are described in `conf/dataset/synthetic.yaml`."""

    kind: Literal["parity", "recall", "copy", "delayed"] = "parity"
    items: Count = 4
    symbols: Count = 16
    train_lengths: Lengths = None
    valid_lengths: Lengths = None
    test_lengths: Lengths = None
    train_sequences: Count = 10_000
    valid_sequences: Count = 500
    test_sequences: Count = 1000
    train_prefixes: bool = True
    seed: int = 0

    codec_type = SyntheticCodec
    label_kinds = (TokenClass,)
    stand_in = "generated sequences"
    generates_data = True
    grouped_by = "distinct sequence"

    def __post_init__(self) -> None:
        if self.kind != "parity" and self.symbols < 2:
            raise SeqexpError("symbols=1 leaves only one answer. Give 2 or more.")
        for split, (shortest, longest) in self._lengths.items():
            if shortest > longest:
                raise SeqexpError(f"{split}_lengths must give the shortest length first.")
            if shortest < self._problem.item_length:
                raise SeqexpError(
                    f"{split}_lengths begins at {shortest}, and kind={self.kind} needs "
                    f"{self._problem.item_length} tokens or more."
                )
            limits.check_count(f"The longest {split} sequence", longest, limits.TOKENS, "tokens")

    @cached_property
    def _problem(self) -> Problem:
        if self.kind == "parity":
            return Parity()
        problems: dict[str, type[Recall | Copy]] = {
            "recall": Recall,
            "copy": Copy,
            "delayed": Delayed,
        }
        return problems[self.kind](self.items, self.symbols)

    @property
    def _lengths(self) -> dict[str, tuple[int, int]]:
        def span(given: Lengths, default: tuple[int, int]) -> tuple[int, int]:
            return (given, given) if isinstance(given, int) else given or default

        full = self._problem.items * self._problem.item_length
        train = span(self.train_lengths, (full, full + 32))
        valid = span(self.valid_lengths, train)
        test = span(self.test_lengths, (train[1], 4 * train[1]))
        return {"train": train, "valid": valid, "test": test}

    def read_stand_in(self) -> Iterator[Record]:
        """A split avoids earlier splits' sequences and their prefixes. Training avoids none."""
        counts = self.train_sequences, self.valid_sequences, self.test_sequences
        earlier: list[str] = []
        for split, count in zip(SPLITS, counts, strict=True):
            random = Random(derive("synthetic", self.seed, split))
            texts = []
            shortest, longest = self._lengths[split]
            for number in range(count):
                length = shortest + below(longest - shortest + 1, random)
                for _ in range(_REDRAWS):
                    tokens = self._problem.draw(length, random)
                    text = _text(tokens)
                    if not _begins_any(text, earlier):
                        break
                else:
                    self.notes[f"{split} sequences too short to differ from earlier splits"] += 1
                if split == "train" and self.train_prefixes:
                    tags = self._problem.prefix_answers(tokens)
                else:
                    tags = self._problem.answers(tokens)
                texts.append(text)
                yield Record(f"{split}-{number}", tokens, split, tags=tags)
            earlier = sorted(earlier + texts)

    def _files(self, root: Path) -> dict[Path, str]:
        paths = data_files(root, [".txt"])
        if not paths:
            raise SeqexpError(
                f"Found no .txt file in {root}. Leave dataset.root unset to generate the sequences."
            )
        return find_splits(root, paths, self.run_splits)

    def sources(self, root: Path) -> list[Path]:
        paths = list(self._files(root))
        warn_of_unread(root, paths)
        return paths

    def read(self, root: Path) -> Iterator[Record]:
        codec = self.fit(())
        for path, split in self._files(root).items():
            records = list(_lines(root, path))
            if not records:
                raise SeqexpError(f"{path} holds no sequences. Write one on each line.")
            for record in records:
                codec.encode(record, Counter())  # It refuses a symbol that the problem lacks.
                try:
                    tags = self._problem.answers(record.data)
                except SeqexpError as error:
                    raise SeqexpError(f"In {record.id}, {error}. Fix that line.") from error
                yield replace(record, split=split, group=_text(record.data), tags=tags)

    def read_inputs(self, path: Path) -> Iterator[Record]:
        for file in data_files(path, [".txt"]):
            yield from _lines(path, file)

    def label_options(self) -> LabelOptions:
        return LabelOptions(name="answer", exact=True)

    def fit(self, train: Iterable[Record]) -> SyntheticCodec:
        return SyntheticCodec(alphabet=self._problem.alphabet)


def _lines(root: Path, path: Path) -> Iterator[Record]:
    name = name_under(root, path)
    for number, line in enumerate(lines_of(path, "utf-8-sig"), 1):
        if line.strip():
            yield Record(f"{name}:{number}", line.split(), "test")


def _text(tokens: list[str]) -> str:
    """Without the blanks at the end, which change no answer."""
    return " ".join(tokens).rstrip(f" {BLANK}") + " "


def _begins_any(text: str, ordered: list[str]) -> bool:
    index = bisect_left(ordered, text)
    return index < len(ordered) and ordered[index].startswith(text)
