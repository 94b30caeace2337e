"""What a dataset is: a source of raw records, and a way to fit a codec to them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, ClassVar, Protocol, runtime_checkable

from annotated_types import Ge

from seqexp.data.codec import Codec
from seqexp.data.copies import Copies
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import Masked, Target
from seqexp.data.labels import Similar
from seqexp.data.record import Record
from seqexp.data.record_batch import Batched, batches_of
from seqexp.data.split_names import RunSplits
from seqexp.data.splits import Division, SplitOptions, divide
from seqexp.data.targets import LabelOptions
from seqexp.errors import SeqexpError
from seqexp.settings import Count, Share


@dataclass(kw_only=True)
class Reader(ABC):
    """A dataset. A subclass sets `codec_type`, and defines `sources`, `read` and `fit`.

    The fields are the dataset's config keys, and part of the cache key.

    Attributes:
        root: A folder or a file. Without one, the stand-in is read.
        max_length: Training sequences with more tokens are dropped, and counted.
        truncate: Cut such sequences to `max_length` instead.
        holdout: The share of the training data that makes up each missing split.
        folds: Cross-validate over this many folds of all the sequences, whatever their splits.
        fold: The one that is tested, counted from 1.
        allow_repeats: Let equal sequences lie in several splits, even as most of a test set.
        label_separator: Between the labels of a set. By default it is found in the training split.
        similar_labels: Whether to merge or keep labels that differ only in punctuation. By default
            it is asked.
        notes: What `read` skipped or changed, counted for the user.
        training_error: Why the data just read cannot be trained on, such as a leak. `read` may
            set it. A trained run can still score the data.
        target_kind: The name of the kind of target that the task needs, if it is one of
            `label_kinds`.
        needs_labels: False if the task predicts its own input, so that labels may be absent.
        run_splits: Those of the run whose own data is being read again, for `find_splits`.
        copies: Which sequences `divide` must keep together. It is set once they are encoded.
        reopened: Whether these are the files that a run has trained on.
        trained_codec: That of the trained run for which files are read, if there is one.
        settled: What `read` chose from the files, as JSON values. A new codec stores it.
    """

    root: str | None = None
    max_length: Count | None = None
    truncate: bool = False
    holdout: Share = 0.1
    folds: Annotated[int, Ge(2)] | None = None
    fold: Count | None = None
    allow_repeats: bool = False
    label_separator: str | None = None
    similar_labels: Similar | None = None
    notes: Counter[str] = field(default_factory=Counter, init=False)
    training_error: SeqexpError | None = field(default=None, init=False)
    target_kind: str | None = field(default=None, init=False)
    needs_labels: bool = field(default=True, init=False)
    run_splits: RunSplits = field(default=RunSplits(), init=False)
    copies: Copies | None = field(default=None, init=False)
    reopened: bool = field(default=False, init=False)
    trained_codec: Codec | None = field(default=None, init=False, repr=False)
    settled: dict[str, Any] = field(default_factory=dict, init=False)

    codec_type: ClassVar[type[Codec]]
    label_kinds: ClassVar[tuple[type[Target], ...]] = ()
    """What the records' `label` or `tags` can be read as, beside the codec's `target_kinds`."""
    stand_in: ClassVar[str | None] = None
    """Names the built-in data in logs and results."""
    generates_data: ClassVar[bool] = False
    """Whether `read_stand_in` gives the dataset itself, as a simulation does."""
    grouped_by = "group"
    """What `Record.group` names, such as "speaker"."""
    cut_from: ClassVar[str] = "source"
    """What `Record.part_of` names, such as "recording"."""
    version: ClassVar[int] = 1
    """Raise it whenever the same files and settings come to give other arrays."""

    @abstractmethod
    def sources(self, root: Path) -> list[Path]:
        """List every file that `read` depends on. If there are none, raise what was looked for.

        Args:
            root: The folder or file that `dataset.root` names. It exists.
        """

    @abstractmethod
    def read(self, root: Path) -> Iterator[Record]:
        """Yield a record for each sequence, in a fixed order. Any split may be missing.

        A reader that has many records at once returns them as `Batched`, which is faster.

        Args:
            root: As for `sources`.
        """

    @abstractmethod
    def fit(self, train: Iterable[Record]) -> Codec:
        """Learn vocabularies and statistics, and return them as a `codec_type`.

        Args:
            train: The training split's records. They can be iterated more than once, singly or
                through `batches_of`.
        """

    def fit_for_tuning(self, train: Iterable[Record], base: Codec) -> Codec:
        """As `fit`, for a run that starts from another. The result goes to `base.relabelled`."""
        return self.fit(train)

    def fitted_from(self) -> list[str]:
        """Whatever `fit` reads besides the records. It is part of the cache key of a new run."""
        return []

    def read_stand_in(self) -> Iterator[Record]:
        """As `read`, for the built-in data."""
        raise SeqexpError("This dataset has no built-in data. Set dataset.root to your files.")

    def read_inputs(self, path: Path) -> Iterator[Record]:
        """Yield the records to predict for, in the file's order. They need no labels.

        An input that cannot be read may be given with its `SeqexpError` as the record's data.
        """
        return self.read(path)

    def read_frame(self, frame: Any, name: str) -> list[Record] | None:
        """As `read_inputs`, for a DataFrame. With None it goes to the codec, as one sequence."""
        return None

    def columns_used(self, codec: Codec) -> Mapping[str, Sequence[str]]:
        """The columns that `fit(data=)` must keep. It finds any others slowly, by trial."""
        return {}

    def location(self) -> Path | None:
        """The root as a path that exists, or None for the stand-in."""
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
        """Read the root, or the stand-in if there is none."""
        self.notes.clear()
        self.training_error = None
        root = self.location()
        return self.read_stand_in() if root is None else self.read(root)

    def ask(self, question: str) -> None:
        """Stop at a choice that the files leave open, unless a run on them has already made it.

        Args:
            question: Names the readings, and the setting for each.
        """
        if not self.reopened:
            raise SeqexpError(question)

    @property
    def settled_choices(self) -> dict[str, Any]:
        """The choices to read by: those of the trained run, or else those made so far."""
        return self.trained_codec.settled if self.trained_codec else self.settled

    def follows(self, rule: str) -> bool:
        """Whether to read by a rule. A run that trained without it keeps its own data as it was."""
        self.settled[rule] = True
        return not (self.reopened and self.trained_codec) or rule in self.trained_codec.settled

    def offers(self) -> tuple[type[Target], ...]:
        """The kinds of target that a task may ask for."""
        masked = [Masked] if issubclass(self.codec_type.input_kind or object, Masked.inputs) else []
        return (*self.codec_type.target_kinds, *self.label_kinds, *masked)

    def set_target(self, kind: type[Target]) -> None:
        """Record which kind of target the task needs. It is called before anything is read."""
        self.target_kind = kind.__name__ if kind in self.label_kinds else None
        self.needs_labels = kind is not Masked

    def needs(self, *kinds: type[Target]) -> bool:
        """Whether the task needs the labels as one of these kinds."""
        return self.target_kind in [kind.__name__ for kind in kinds]

    def label_options(self) -> LabelOptions:
        """How the records' labels are to be read. It is called after `fit`."""
        return LabelOptions(separator=self.label_separator)

    def split_options(self) -> SplitOptions:
        """How missing splits and folds are made. It refuses settings that name no fold."""
        if self.fold is not None and not self.cross_validates and inherits(type(self), "fold"):
            raise SeqexpError(f"dataset.fold={self.fold} needs dataset.folds. Set that too.")
        folds = self.folds if self.cross_validates else None
        options = SplitOptions(self.holdout, folds, self.fold, self.grouped_by, self.cut_from)
        return replace(options, copies=self.copies, stored=self.run_splits.assignment)

    def continued(self, records: Iterable[Record]) -> Iterable[Record]:
        """Give each sequence that goes on from an earlier split its history, as context.

        Both `records` and the result can be iterated more than once.
        """
        return records

    def divide(self, records: Iterable[Record]) -> Division:
        """Make the missing splits, or the fold. `records` can be iterated more than once."""
        return divide(records, self.split_options())

    def together(self, train: Iterable[Record], valid: Iterable[Record]) -> Iterable[Record]:
        """The training data of a refit. Both arguments can be iterated more than once."""
        return Batched(chain(batches_of(train), batches_of(valid)))

    @property
    def cross_validates(self) -> bool:
        return self.folds is not None and inherits(type(self), "folds")


def inherits(reader_type: type[Reader], key: str) -> bool:
    """Whether a config key means what it does in `Reader`. A subclass may declare it anew."""
    return reader_type.__dataclass_fields__[key] is Reader.__dataclass_fields__[key]


@runtime_checkable
class ExtractsFeatures(Protocol):
    """A reader whose features are costly, so that it extracts them once, as it reads."""

    def extracted(self, codec: Codec | None) -> Iterator[Record]:
        """As `records`, with the features of this codec. Before one is fitted, it has to guess."""

    def extracted_for(self, codec: Codec) -> bool:
        """Whether that guess was right. If not, the records are extracted again."""


@runtime_checkable
class Forecastable(Protocol):
    """A reader that divides and encodes its series differently for forecasting."""

    def set_outlook(self, horizon: int, season: int, last: bool) -> None:
        """Record the task's horizon and season, or 1. It is called before anything is read.

        Args:
            last: Whether a split that is made in time is one horizon, and no share of the rows.
        """


@runtime_checkable
class FiltersTraining(Protocol):
    """A reader with further limits on training data than `max_length`."""

    def exclusion(self, record: Record, codec: Codec) -> str | None:
        """The setting, if any, that keeps a record out of training."""


@runtime_checkable
class PresentsSplits(Protocol):
    """A reader with settings that apply to the cached arrays, so that they need no new cache."""

    after_cache: ClassVar[tuple[str, ...]]
    """The names of those settings."""

    def presented(self, corpus: Corpus, split: str, notes: Counter[str]) -> Corpus:
        """A cached split as a run sees it. It must keep the tokens, and their order."""
