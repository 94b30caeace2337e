"""`dataset=handwriting`: pen paths with their text, as HDF5 arrays or as raw IAM-OnDB."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np

from seqexp.data.io.files import warn_of_unread
from seqexp.data.io.finder import find_splits
from seqexp.data.kinds import Target
from seqexp.data.moments import moments
from seqexp.data.reader import Reader
from seqexp.data.readers.handwriting.codec import END, HandwritingCodec
from seqexp.data.readers.handwriting.hdf5 import dictionary_for, find_hdf5, read_hdf5
from seqexp.data.readers.handwriting.iam import find_forms
from seqexp.data.readers.handwriting.stand_in import lettered_lines
from seqexp.data.record import Record
from seqexp.data.targets import Class, LabelOptions, Transcript
from seqexp.data.vocabulary import rank_symbols
from seqexp.errors import SeqexpError
from seqexp.settings import Count, Encoding

_TOKENS_A_CHARACTER = 4
"""CTC needs two at most. With many more, it spends long giving nothing but blanks."""


@dataclass(kw_only=True)
class Handwriting(Reader):
    """Reads pen paths. A record's data is an `Ink`, whose text is also the record's `label`.

    The fields are the keys of `conf/dataset/handwriting.yaml`, which describes them.
    """

    encoding: Encoding = "utf-8-sig"
    untranscribed: Literal["skip", "keep"] = "skip"
    stride: Count | None = None

    codec_type = HandwritingCodec
    label_kinds = (Transcript, Class)
    stand_in = "random words lettered in a Hershey stroke font"

    @property
    def grouped_by(self) -> str:  # type: ignore[override]
        """Only IAM-OnDB's `original` files name the writers. A form has one, who may have more."""
        root = self.location()
        return "writer" if root is None or any(f.original for f in find_forms(root)) else "form"

    def set_target(self, kind: type[Target]) -> None:
        super().set_target(kind)
        if self.target_kind is None and self.stride not in (None, 1):
            raise SeqexpError(
                f"dataset.stride={self.stride} suits tasks that read the text. To predict "
                f"{kind.noun}, a token must be one point. Leave dataset.stride unset."
            )

    def sources(self, root: Path) -> list[Path]:
        paths = list(find_splits(root, find_hdf5(root), self.run_splits))
        if paths:
            paths += dict.fromkeys(dictionary_for(root, path) for path in paths)
        else:
            paths = [path for form in find_forms(root) for path in form.sources()]
        if not paths:
            raise SeqexpError(
                f"Found no handwriting in {root}. Point dataset.root at a folder with "
                "hand_training.hdf5 and char_dict.pkl, or above IAM-OnDB's lineStrokes and ascii."
            )
        warn_of_unread(root, paths)
        return paths

    def read(self, root: Path) -> Iterator[Record]:
        found: Counter[str] = Counter()
        kept = set()
        for record in self._lines(root):
            found[record.split] += 1
            if len(record.data.points) < 2:
                self.notes["lines skipped for having no second point to predict"] += 1
                continue
            if not record.data.text.strip():
                skip = self.untranscribed == "skip" or self.target_kind is not None
                self.notes["lines without text " + ("skipped" if skip else "kept")] += 1
                if skip:
                    continue
            kept.add(record.split)
            yield record
        if found.keys() != kept:
            split = min(found.keys() - kept)
            raise SeqexpError(
                f"None of the {found[split]:,} {split} lines in {root} has both text and two "
                "points. IAM-OnDB's text is after CSR: in its ascii folder, which must be under "
                "dataset.root. To do without text, set task=pen dataset.untranscribed=keep."
            )

    def read_inputs(self, path: Path) -> Iterator[Record]:
        return self._lines(path)

    def _lines(self, root: Path) -> Iterator[Record]:
        files = find_splits(root, find_hdf5(root), self.run_splits)
        if files:
            parts = [read_hdf5(root, path, split, self.notes) for path, split in files.items()]
        else:
            parts = [form.records(self.encoding) for form in find_forms(root)]
        for record in chain.from_iterable(parts):
            text = unicodedata.normalize("NFC", record.data.text)
            yield replace(record, data=replace(record.data, text=text), label=text)

    def read_stand_in(self) -> Iterator[Record]:
        return (replace(record, label=record.data.text) for record in lettered_lines())

    def label_options(self) -> LabelOptions:
        return LabelOptions(name="text", exact=True, unit="char")

    def fit(self, train: Iterable[Record]) -> HandwritingCodec:
        standardised = next(iter(train)).data.standardised
        if standardised:
            # The files do not keep the mean that was taken off. Lines that all start with the
            # same offset give it away, since that offset was zero.
            mean, deviation = [0.0, 0.0], [1.0, 1.0]
            starts = {tuple(record.data.points[0, :2].tolist()) for record in train}
            rest = list(starts.pop()) if len(starts) == 1 else [0.0, 0.0]
        else:
            mean, deviation = moments(record.data.points[1:, :2] for record in train)
            rest = (-np.divide(mean, deviation)).tolist()
        counts = Counter(character for record in train for character in record.data.text)
        lengths = [len(record.data.points) - 1 for record in train]
        pace = max(1, counts.total()) / sum(lengths)
        suited = max(1, int(1 / pace / _TOKENS_A_CHARACTER)) if self.target_kind else 1
        return HandwritingCodec(
            standardised=standardised,
            mean=mean,
            deviation=deviation,
            rest=rest,
            pace=pace,
            longest=max(lengths),
            symbols=rank_symbols(counts, [END]),
            stride=self.stride or suited,
        )
