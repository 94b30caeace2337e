"""`dataset=speech`: audio corpora in the usual layouts, or feature pickles of characters."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from seqexp.data import limits
from seqexp.data.codec import Codec
from seqexp.data.io.audio import AUDIO_SUFFIXES
from seqexp.data.io.cells import Decimal
from seqexp.data.io.files import files_in, warn_of_unread
from seqexp.data.moments import moments
from seqexp.data.parallel import in_parallel
from seqexp.data.reader import Reader
from seqexp.data.readers.speech.class_folders import list_class_folders
from seqexp.data.readers.speech.codec import SpeechCodec, Utterance
from seqexp.data.readers.speech.digit_files import is_fsdd, list_fsdd
from seqexp.data.readers.speech.feature_pickles import (
    CHARACTERS,
    find_pickles,
    read_features,
    read_pickles,
)
from seqexp.data.readers.speech.layouts import (
    find_subsets,
    input_subsets,
    list_subsets,
    other_documents,
)
from seqexp.data.readers.speech.librispeech import find_librispeech
from seqexp.data.readers.speech.loading import Loader
from seqexp.data.readers.speech.prefetch import PrefetchingLoader
from seqexp.data.readers.speech.stand_in import digit_strings
from seqexp.data.readers.speech.supervision import Listing, Options, Source, Supervision, TimeUnit
from seqexp.data.record import Record
from seqexp.data.subwords import Subwords
from seqexp.data.targets import BOUNDARY, Class, LabelSet, Number
from seqexp.data.text_normalisation import TEXT_STEPS, TextStep, normalise_text
from seqexp.data.units import choose_unit
from seqexp.data.vocabulary import rank_symbols
from seqexp.errors import SeqexpError
from seqexp.settings import Count, Encoding, Natural, SampleRate

log = logging.getLogger(__name__)

Role = Literal[
    "path", "text", "id", "speaker", "split", "label", "start", "end", "duration", "channel"
]
_FIRST_ROLES = ("path", "text", "id", "speaker", "split")
_GUESS_FROM = 16
"""The first utterances, whose sample rate is taken for the corpus's until all have been read."""


@dataclass(kw_only=True)
class Speech(Reader):
    """The settings are described in `conf/dataset/speech.yaml`."""

    features: Literal["logmel", "mfcc"] = "logmel"
    mels: Count = 40
    mfccs: Count = 13
    sample_rate: SampleRate | None = None
    normalise: Literal["mean_variance", "mean", "none", "utterance", "speaker"] = "mean_variance"
    lookahead: Natural = 0
    stride: Count = 1
    delay: Natural = 0
    unit: Literal["word", "char", "bpe"] | None = None
    max_label_length: Count | None = None
    columns: dict[Role, Literal[False] | str | None] = field(default_factory=dict)
    encoding: Encoding = "utf-8-sig"
    train_sets: list[str] | str | None = None
    valid_sets: list[str] | str | None = None
    test_sets: list[str] | str | None = None
    audio_root: str | None = None
    time_unit: TimeUnit | None = None
    decimal: Decimal | None = None
    choose_unit: bool = False
    bpe_size: Count = 500
    normalise_text: list[TextStep] | bool = False
    compact: bool = False

    codec_type = SpeechCodec
    label_kinds = (Class, Number, LabelSet)
    stand_in = "digit strings joined from the Free Spoken Digit Dataset"
    stand_in_strings: ClassVar[int] = 1200
    """Few enough that the many epochs which short clips need stay quick."""
    grouped_by = "speaker"
    cut_from = "recording"
    version = 2
    corrections: ClassVar = {
        2: "A manifest's times now select a part of the recording, spk_id names the speaker, a "
        "recording stays in one held-out split, Common Voice's quotation marks are kept, and a "
        "JSON, Kaldi or lhotse listing is read in place of the folders beside it."
    }
    alphabet: ClassVar[tuple[str, ...]] = CHARACTERS
    """What the numbers in label pickles stand for."""

    def __post_init__(self) -> None:
        # A run that lacks the later roles must have the same settings as one that leaves them null.
        self.columns = {
            r: name for r, name in self.columns.items() if name is not None or r in _FIRST_ROLES
        }
        if False in (self.columns.get(role) for role in ("path", "text", "label")):
            raise SeqexpError("The columns path, text and label cannot be false. Name them.")
        self._warned: set[str] = set()
        self._extracted_at: int | None = None
        if self.truncate:
            raise SeqexpError("A truncated utterance loses its transcript. Set truncate=false.")
        if self.sample_rate is not None:
            limits.check_sample_rate("The setting", self.sample_rate)
        if self.features == "mfcc" and self.mfccs > self.mels:
            raise SeqexpError(f"mfccs={self.mfccs} cannot be more than mels={self.mels}.")

    def sources(self, root: Path) -> list[Path]:
        if pickles := find_pickles(root):
            paths = [path for _, *pair in pickles for path in pair]
            warn_of_unread(root, paths)
            return paths
        return self._listing(root, replace(self._options(), files_only=True)).sources()

    def read(self, root: Path) -> Iterator[Record]:
        if find_pickles(root):
            self._refuse_choice(root)
            return map(self._labelled, read_pickles(root, self.alphabet))
        listing = self._listing(root, self._options())
        self.notes.update(listing.notes)
        items = listing.supervisions
        if self.cross_validates:
            # The loader finds the speakers who share a recording among those of training.
            items = [replace(item, split="train") for item in items]
        loader = PrefetchingLoader(items, self.notes)
        self.grouped_by = "speaker group" if loader.joins_speakers else "speaker"
        return map(self._labelled, loader.records(self.target_kind))

    def _labelled(self, record: Record) -> Record:
        """If the task takes labels, a record that has none takes its transcript as one."""
        if self.target_kind is None:
            return record
        # A number needs its sign, and a set of labels its separators.
        text = normalise_text(record.data.text, self._text_steps() if self.needs(Class) else ())
        label = text if record.label is None else record.label
        return replace(record, data=replace(record.data, text=""), label=label)

    def read_stand_in(self) -> Iterator[Record]:
        records = digit_strings(self.stand_in_strings)
        return (
            (replace(r, label=self._stand_in_label(r)) for r in records)
            if self.target_kind
            else records
        )

    def _stand_in_label(self, record: Record) -> Any:
        """Which digits were said, or else how many."""
        digits = record.data.text.split()
        return digits if self.needs(LabelSet) else len(digits)

    def read_inputs(self, path: Path) -> Iterator[Record]:
        options = replace(self._options(), labelled=False)
        for file in (
            [path] if (path / "wav.scp").is_file() else files_in(path, AUDIO_SUFFIXES, True)
        ):
            if file.suffix.lower() == ".pkl":
                yield from (Record(k, Utterance(v)) for k, v in read_features(file).items())
                continue
            subsets = input_subsets(file, options)
            listed = [item for subset in subsets for item in subset.read("test", Counter())]
            items = listed if subsets else [Supervision(str(file), Source(file))]
            yield from Loader(items, Counter()).inputs()

    def _options(self) -> Options:
        return Options(
            columns={str(role): name for role, name in self.columns.items() if name},
            unused={role for role, name in self.columns.items() if name is False},
            encoding=self.encoding,
            target_kind=self.target_kind,
            audio_root=Path(self.audio_root).expanduser() if self.audio_root else None,
            time_unit=self.time_unit,
            decimal=self.decimal,
            warn=self._warn,
        )

    def _warn(self, message: str) -> None:
        """Preparation lists the files more than once."""
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)

    def _chosen(self) -> dict[str, list[str]]:
        given = {"train": self.train_sets, "valid": self.valid_sets, "test": self.test_sets}
        return {s: [v] if isinstance(v, str) else v for s, v in given.items() if v is not None}

    def _refuse_choice(self, root: Path) -> None:
        for split in self._chosen():
            raise SeqexpError(f"{root} has no sets to choose from. Set dataset.{split}_sets=null.")

    def _listing(self, root: Path, options: Options) -> Listing:
        subsets = find_subsets(root, options)
        if not subsets and self.target_kind and (classes := list_class_folders(root)):
            self._refuse_choice(root)
            return classes
        if subsets := subsets or find_librispeech(root, options):
            return list_subsets(root, subsets, self._chosen(), options)
        audio = files_in(root, AUDIO_SUFFIXES, deep=True)
        if not any(map(is_fsdd, audio)):
            if subsets := other_documents(root, options):
                return list_subsets(root, subsets, self._chosen(), options)
            raise SeqexpError(
                f"Found no speech data in {root}. Point dataset.root at a manifest of paths and "
                "transcripts (.csv, .tsv, .json, .jsonl or .parquet) or a folder of them, at "
                "Kaldi folders with wav.scp, at lhotse's manifests, at a LibriSpeech tree, at "
                "DIGIT_SPEAKER_TAKE.wav files, or at mfcc_train.pkl and labels_train.pkl. A "
                "folder of recordings for each class needs task=classification, and dataset.root "
                "directly above those folders."
            )
        self._refuse_choice(root)
        return Listing(list(list_fsdd(audio)))

    def extracted(self, codec: Codec | None) -> Iterator[Record]:
        records, self._extracted_at = iter(self.records()), None
        if self._wants_audio():
            return records
        # A user's reader may fill one array again for each record.
        records = (replace(r, data=_detached(r.data)) for r in records)
        head = list(islice(records, _GUESS_FROM))
        if not head or not all(record.data.rate for record in head):
            return chain(head, records)
        codec = codec or self._unfitted(head)
        assert isinstance(codec, SpeechCodec)
        self._extracted_at = codec.sample_rate
        return in_parallel(codec.featurised, chain(iter(head), records))

    def extracted_for(self, codec: Codec) -> bool:
        if self._extracted_at is None:
            return True
        assert isinstance(codec, SpeechCodec)
        if self._extracted_at == codec.sample_rate:
            return True
        log.info(
            "The first recordings have another sample rate than the corpus, so it is read again. "
            "dataset.sample_rate=%s would save that.",
            codec.sample_rate,
        )
        return False

    def _wants_audio(self) -> bool:
        """Whether a user's subclass has code of its own that gets the records after `read`."""
        hooks = (
            "codec_type",
            "fit",
            "fit_for_tuning",
            "fit_labels",
            "exclusion",
            "cut_into_splits",
        )
        return any(getattr(type(self), name) is not getattr(Speech, name) for name in hooks)

    def _text_steps(self) -> list[str]:
        chosen = TEXT_STEPS if self.normalise_text is True else self.normalise_text or ()
        return [step for step in TEXT_STEPS if step in chosen]

    def _unfitted(self, train: Iterable[Record]) -> SpeechCodec:
        first = next(iter(train))
        return SpeechCodec(
            sample_rate=first.data.rate and (self.sample_rate or _usual_rate(train)),
            features=self.features,
            mels=self.mels,
            mfccs=self.mfccs,
            lookahead=self.lookahead,
            stride=self.stride,
            delay=self.delay,
            unit=self.unit or first.data.unit,
            mean=[],
            deviation=[],
            symbols=[],
            text_steps=self._text_steps() or None,
            # A user's codec may edit the array of tokens that it inherits.
            compact=self.compact and self.codec_type is SpeechCodec,
        )

    def fit(self, train: Iterable[Record]) -> SpeechCodec:
        codec = self._unfitted(train)
        size = codec.frames(next(iter(train))).shape[1]
        codec = replace(codec, mean=[0.0] * size, deviation=[1.0] * size)
        if self.normalise in ("utterance", "speaker"):
            codec = replace(codec, normalise=self.normalise)
        elif self.normalise != "none":
            mean, deviation = moments(map(codec.frames, train))
            scaled = self.normalise == "mean_variance"
            codec = replace(codec, mean=mean, deviation=deviation if scaled else codec.deviation)
        return self._with_units(codec, [codec.text(record) for record in train])

    def fit_for_tuning(self, train: Iterable[Record], base: Codec) -> SpeechCodec:
        """The rule for units would judge a few new transcripts, and throw a trained head away."""
        assert isinstance(base, SpeechCodec)
        fresh = self.fit(train)
        if self.choose_unit and self.unit is None and self.target_kind is None:
            needed = {symbol for record in train for symbol in base.spell(fresh.text(record))}
            if needed <= set(base.symbols):
                reason = "the labels of init_from can spell these transcripts"
                return replace(fresh, **base.label_fields(), unit_reason=reason)
        return fresh

    def _with_units(self, codec: SpeechCodec, texts: list[str]) -> SpeechCodec:
        words = Counter(word for text in texts for word in text.split())
        # A format whose labels are words, as digits are, has a closed vocabulary by definition.
        if self.choose_unit and self.unit is None and codec.unit == "char" and words:
            unit, reason = choose_unit(words, self.bpe_size)
            codec = replace(codec, unit=unit, unit_reason=reason)
        counts: Counter[str] = Counter()
        if codec.unit == "bpe":
            subwords = Subwords.train(words, self.bpe_size)
            codec = replace(codec, merges=subwords.merges, bpe_size=self.bpe_size)
            # A new word may need a piece that is merged away in all the training words.
            counts.update(subwords.pieces(words))
        counts.update(symbol for text in texts for symbol in codec.spell(text))
        return replace(codec, symbols=rank_symbols(counts, [BOUNDARY]))

    def exclusion(self, record: Record, codec: Codec) -> str | None:
        assert isinstance(codec, SpeechCodec)
        text = codec.text(record)
        if record.data.rate and not (text or self.target_kind):
            return "an empty transcript"
        limit = self.max_label_length
        return "max_label_length" if limit and len(codec.spell(text)) > limit else None


def _detached(utterance: Utterance) -> Utterance:
    return replace(utterance, signal=np.array(utterance.signal))


def _usual_rate(train: Iterable[Record]) -> int:
    """The lowest sample rate, but for strays: a tenth of the utterances, or one among a few."""
    rates = sorted(record.data.rate for record in train)
    return rates[min(max(1, len(rates) // 10), (len(rates) - 1) // 2)]
