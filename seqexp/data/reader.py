"""What a dataset is: a source of raw records, and a way to fit a codec to them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Protocol

import numpy as np
from annotated_types import Ge

from seqexp.data.codec import Codec, encode
from seqexp.data.corpus import Corpus, Example
from seqexp.data.kinds import Target
from seqexp.data.record import Record
from seqexp.data.targets import LABEL_TARGETS, LabelOptions, Transcript
from seqexp.errors import SeqexpError
from seqexp.settings import Count, Share


class Division(Protocol):
    """The records, with those of the missing splits taken out of training."""

    description: dict[str, str]
    """How each of those splits was made."""

    def __iter__(self) -> Iterator[Record]: ...


@dataclass(kw_only=True)
class Reader(ABC):
    """The fields are the dataset's config keys. Most are part of the cache key.

    Attributes:
        root: A folder or a file. Without one, the stand-in is read.
        max_length: Training sequences with more tokens are dropped, and counted.
        truncate: Cut such sequences to `max_length` instead.
        holdout: The share of the training data that makes up each missing split.
        folds: Cross-validate over this many folds of all the sequences, whatever their splits.
        fold: The one that is tested, counted from 1.
        label_separator: Between the labels of a set. By default it is found in the training split.
        notes: What the reader skipped or changed, counted for the user.
    """

    root: str | None = None
    max_length: Count | None = None
    truncate: bool = False
    holdout: Share = 0.1
    folds: Annotated[int, Ge(2)] | None = None
    fold: Count | None = None
    label_separator: str | None = None
    notes: Counter[str] = field(default_factory=Counter, init=False)
    target_kind: str | None = field(default=None, init=False)
    """The name of the kind of target that the task needs, if it is one of `label_kinds`."""

    _untrainable: SeqexpError | None = field(default=None, init=False)
    """Why the data just read cannot be trained on. It may still be scored by a trained run."""

    codec_type: ClassVar[type[Codec]]
    label_kinds: ClassVar[tuple[type[Target], ...]] = ()
    """What the records' `label` or `tags` can be read as, beside the codec's `target_kinds`."""
    stand_in: ClassVar[str | None] = None
    """Names the built-in data in logs and results."""
    generates_data: ClassVar[bool] = False
    """Whether `read_stand_in` gives the dataset itself, as a simulation does."""
    stand_in_packages: ClassVar[tuple[str, ...]] = ()
    """The packages from which the stand-in is made. Their versions are part of the cache key."""
    shipped_versions: ClassVar[dict[str, str]] = {}
    """Those of them whose data seqexp ships, so that they need not be installed, with the version
    that it was taken from. Stored runs know their stand-in by that version."""
    grouped_by = "group"
    """What `Record.group` names, such as "speaker"."""
    cut_from: ClassVar[str] = "source"
    """What `Record.part_of` names, such as "recording"."""
    splitting_advice: ClassVar[str] = ""
    """Ends the message that there are too few sequences to hold a split out."""
    cutting_keys: ClassVar[tuple[str, ...]] = ("cutoffs", "split_at")
    """Those of its fields, if it has them, that divide sequences by time or position."""
    after_cache: ClassVar[tuple[str, ...]] = ()
    """The fields that only `presented` reads. Like `root`, they are no part of the cache key."""
    version: ClassVar[int] = 1
    """Raise it whenever the same files and settings come to give other arrays."""
    corrections: ClassVar[dict[int, str]] = {}
    """For each such version, a sentence on what changed, which is shown to older runs."""

    @abstractmethod
    def sources(self, root: Path) -> list[Path]:
        """Every file that `read` depends on. If there are none, say what was looked for."""

    @abstractmethod
    def read(self, root: Path) -> Iterator[Record]:
        """The records of the splits that exist, in a fixed order. Any split may be missing."""

    @abstractmethod
    def fit(self, train: Iterable[Record]) -> Codec:
        """Learn vocabularies and statistics. `train` can be iterated more than once."""

    def _require_trainable(self) -> None:
        """A reader that sets `_untrainable` calls this first in `fit`."""
        if self._untrainable is not None:
            raise self._untrainable

    def fitted_from(self) -> list[str]:
        """Whatever `fit` reads besides the records. It is part of the cache key of a new run."""
        return []

    def fit_for_tuning(self, train: Iterable[Record], base: Codec) -> Codec:
        """As `fit`, for a run that starts from another. The result goes to `base.relabelled`."""
        return self.fit(train)

    def offers(self) -> tuple[type[Target], ...]:
        """The kinds of target that a task may ask for."""
        return (*self.codec_type.target_kinds, *self.label_kinds)

    def aim_at(self, kind: type[Target]) -> None:
        """Be told which of them the task needs, before anything is read."""
        self.target_kind = kind.__name__ if kind in self.label_kinds else None

    def needs(self, *kinds: type[Target]) -> bool:
        return self.target_kind in [kind.__name__ for kind in kinds]

    def label_options(self) -> LabelOptions:
        return LabelOptions(separator=self.label_separator)

    def fit_labels(self, codec: Codec, train: Iterable[Record]) -> Codec:
        """The codec, with the target that the task needs fitted to the records' labels."""
        kind = LABEL_TARGETS.get(self.target_kind or "")
        if kind is None or kind in codec.target_kinds:
            return codec
        return replace(codec, labelling=kind.fit(train, self.label_options(), self.notes).stored())

    def read_stand_in(self) -> Iterator[Record]:
        raise SeqexpError("This dataset has no built-in data. Set dataset.root to your files.")

    def read_inputs(self, path: Path) -> Iterator[Record]:
        """The records to predict for, in the file's order. They need no labels.

        An input that cannot be read may be given with its `SeqexpError` as the record's data.
        """
        return self.read(path)

    def read_frame(self, frame: Any, name: str) -> list[Record] | None:
        """As `read_inputs`, for a DataFrame. With None it goes to the codec, as one sequence."""
        return None

    def divided(self, records: Iterable[Record]) -> Division | None:
        """The reader's own way to make the missing splits, if it has one for these records.

        If it `cross_validates`, that must be the fold, as `splits.assign` gives it.
        """
        return None

    @classmethod
    def _is_inherited(cls, key: str) -> bool:
        """A reader may have a field of that name with a meaning of its own."""
        return cls.__dataclass_fields__[key] is Reader.__dataclass_fields__[key]

    @property
    def cross_validates(self) -> bool:
        return self.folds is not None and self._is_inherited("folds")

    def check_folds(self) -> None:
        if not self.cross_validates:
            if self.fold is not None and self._is_inherited("fold"):
                raise SeqexpError(f"dataset.fold={self.fold} needs dataset.folds. Set that too.")
            return
        for key in (key for key in self.cutting_keys if getattr(self, key, None)):
            raise SeqexpError(
                f"dataset.{key} tests on what comes last, and dataset.folds would train on that. "
                "Leave one of them out."
            )
        if not 1 <= (self.fold or 0) <= (self.folds or 0):
            raise SeqexpError(
                f"One run tests one fold, so set dataset.fold to a number from 1 to {self.folds}. "
                f"`python -m seqexp dataset.folds={self.folds}` without it trains them all."
            )

    def label_of(self, record: Record) -> Any:
        """What folds are stratified by. A codec that encodes labels itself has it in the data."""
        return getattr(record.data, "label", None) if record.label is None else record.label

    def groups_in(self, record: Record) -> list[str | None]:
        """The group of each sequence that begins in the record, which may hold many."""
        return [record.group]

    def cut_into_splits(self, record: Record, missing: list[str]) -> list[Record] | None:
        """The only training sequence, as pieces for training and the missing splits, if it can."""
        return None

    def exclusion(self, record: Record, codec: Codec) -> str | None:
        """The setting, if any, that keeps a record out of training."""
        return None

    def location(self) -> Path | None:
        if self.root is None:
            return None
        path = Path(self.root).expanduser()
        if not self.root or not path.exists():
            raise SeqexpError(
                f"dataset.root={self.root} does not exist (looked for {path.absolute()}). "
                "Give the folder or file that holds the data, or leave it unset for built-in data."
            )
        return path

    def records(self) -> Iterator[Record]:
        self.notes.clear()
        root = self.location()
        return self.read_stand_in() if root is None else self.read(root)

    def extracted(self, codec: Codec | None) -> Iterator[Record]:
        """The records as the cache is built from them, with any costly features already extracted.

        Args:
            codec: The one that will encode them. Before that is fitted, a reader has to guess.
        """
        return self.records()

    def extracted_for(self, codec: Codec) -> bool:
        """Whether that guess was right. If not, the records are extracted again."""
        return True

    def encode_records(
        self, records: Iterable[Record], split: str, codec: Codec, notes: Counter[str]
    ) -> Iterator[dict[str, np.ndarray]]:
        """What consecutive records of one of `SPLITS` add to the cache's columns."""
        for record in records:
            if split == "train":
                each = codec.label_target.for_training(record) if codec.label_target else [record]
                examples = [encode_for_training(r, codec, self, notes) for r in each]
            else:
                examples = [encode(record, codec, notes)]
            yield from (example.columns() for example in filter(None, examples))

    def presented(self, corpus: Corpus, split: str, notes: Counter[str]) -> Corpus:
        """A cached split as a run sees it. It must keep the tokens, and their order."""
        return corpus


def encode_for_training(
    record: Record, codec: Codec, reader: Reader, notes: Counter[str]
) -> Example | None:
    """As `encode`, less what the reader's settings drop or cut, which is counted in `notes`."""
    own: Counter[str] = Counter()
    example = encode(record, codec, own)
    limit = reader.max_length or len(example)
    setting = reader.exclusion(record, codec)
    if setting is None and len(example) > limit and not reader.truncate:
        setting = "max_length"
    if setting is not None:
        notes[f"sequences dropped by {setting}"] += 1
        notes[f"tokens dropped by {setting}"] += len(example)
        return None
    notes.update(own)
    if len(example) > limit:
        if reader.needs(Transcript):
            raise SeqexpError(
                "A truncated sequence loses its transcript. Set dataset.truncate=false."
            )
        notes["sequences truncated by max_length"] += 1
        notes["tokens dropped by max_length"] += len(example) - limit
        return replace(example, tokens={k: v[:limit] for k, v in example.tokens.items()})
    return example
