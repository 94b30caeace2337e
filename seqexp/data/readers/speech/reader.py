"""`dataset=speech`: audio corpora in the usual layouts, or feature pickles of characters."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from seqexp.data import limits
from seqexp.data.codec import Codec
from seqexp.data.io.audio import AUDIO_SUFFIXES
from seqexp.data.io.cells import Decimal
from seqexp.data.io.files import files_in, warn_of_unread
from seqexp.data.moments import moments
from seqexp.data.parallel import in_parallel
from seqexp.data.reader import Reader
from seqexp.data.readers.speech.codec import SpeechCodec, Utterance
from seqexp.data.readers.speech.feature_pickles import (
    CHARACTERS,
    find_pickles,
    read_features,
    read_pickles,
)
from seqexp.data.readers.speech.layouts import find_subsets, listed_in
from seqexp.data.readers.speech.loading import Grouping, load_inputs, load_records
from seqexp.data.readers.speech.mixing import Decoding
from seqexp.data.readers.speech.sets import read_subsets, refuse_choice
from seqexp.data.readers.speech.stand_in import digit_strings
from seqexp.data.readers.speech.supervision import Options, Source, Subset, Supervision, TimeUnit
from seqexp.data.readers.speech.units import choose_unit
from seqexp.data.record import Record
from seqexp.data.subwords import Subwords
from seqexp.data.targets import BOUNDARY, Class, LabelSet, Number
from seqexp.data.text_normalisation import TEXT_STEPS, TextStep, normalise_text
from seqexp.data.vocabulary import rank_symbols
from seqexp.errors import SeqexpError, some
from seqexp.settings import Count, Encoding, Natural, Positive, SampleRate

log = logging.getLogger(__name__)

Role = Literal[
    "path", "text", "id", "speaker", "split", "label", "start", "end", "duration", "channel"
]
_GUESS_FROM = 16
"""The first utterances, whose sample rate is taken for the corpus's until all have been read."""


@dataclass(kw_only=True)
class Speech(Reader):
    """Reads speech corpora. A record's data is an `Utterance`.

    Its target is the utterance's text, or the record's `label` if the task takes labels. The
    fields are the keys of `conf/dataset/speech.yaml`, which describes them.
    """

    features: Literal["logmel", "mfcc"] = "logmel"
    mels: Count = 24
    mfccs: Count = 13
    sample_rate: SampleRate | None = None
    normalise: Literal["mean_variance", "mean", "none", "utterance", "speaker"] = "mean_variance"
    lookahead: Natural = 12
    stride: Count = 2
    delay: Natural = 10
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
    bpe_size: Count = 500
    normalise_text: list[TextStep] | bool = False
    compact: bool = True
    full_scale: Positive | None = None

    codec_type = SpeechCodec
    label_kinds = (Class, Number, LabelSet)
    stand_in = "digit strings joined from the Free Spoken Digit Dataset"
    stand_in_strings: ClassVar[int] = 1200
    """Few enough that the many epochs which short clips need stay quick."""
    grouped_by = "speaker"
    cut_from = "recording"
    version = 4
    alphabet: ClassVar[tuple[str, ...]] = CHARACTERS
    """What the numbers in label pickles stand for."""

    def __post_init__(self) -> None:
        if False in (self.columns.get(role) for role in ("path", "text", "label")):
            raise SeqexpError("The columns path, text and label cannot be false. Name them.")
        self._extracted_at: int | None = None
        if self.truncate:
            raise SeqexpError("A truncated utterance loses its transcript. Set truncate=false.")
        if self.sample_rate is not None:
            limits.check_sample_rate("The setting", self.sample_rate)
        if self.features == "mfcc" and self.mfccs > self.mels:
            raise SeqexpError(f"mfccs={self.mfccs} cannot be more than mels={self.mels}.")

    def sources(self, root: Path) -> list[Path]:
        paths = [path for _, *pair in find_pickles(root, self.run_splits) for path in pair]
        if paths:
            warn_of_unread(root, paths)
            return paths
        options = replace(self._options(Counter()), files_only=True)
        items, listings = read_subsets(root, self._subsets(root, options), options)
        listings += [item.text_file for item in items if item.text_file]
        return listings + [item.source.path for item in items if item.source.cell is None]

    def read(self, root: Path) -> Iterator[Record]:
        options = self._options(self.notes)
        pickles = find_pickles(root, self.run_splits)
        if pickles:
            refuse_choice(root, options)
            return map(self._labelled, read_pickles(pickles, self.alphabet))
        items, _ = read_subsets(root, self._subsets(root, options), options)
        if self.cross_validates:
            # Only training utterances are grouped.
            items = [replace(item, split="train") for item in items]
        self._check_texts(items)
        grouping = Grouping(items)
        self.grouped_by = "speaker group" if grouping.joins_speakers else "speaker"
        return map(self._labelled, load_records(items, grouping, self._decoding(), self.notes))

    def _decoding(self) -> Decoding:
        if self.follows("decoding"):
            return Decoding(self.full_scale)
        return Decoding(full_scale=1, inverts_antiphase=False, uncounted=False)

    def _subsets(self, root: Path, options: Options) -> list[Subset]:
        return find_subsets(root, options)

    def _check_texts(self, items: list[Supervision]) -> None:
        blank = [item for item in items if not item.text and item.label is None]
        if not blank or self.needs(LabelSet) or not self.needs_labels:
            return
        place = blank[0].place
        if self.target_kind:
            raise SeqexpError(f"{place}: the label is empty. Fill it in or remove the row.")
        train = [item for item in items if item.split == "train"]
        if not any(item.text for item in train or items):
            raise SeqexpError(
                f"{place}: the transcript is empty, and so are all the others of its split. Fill "
                "them in, or name another column with dataset.columns.text=NAME."
            )
        ids = some((item.id for item in blank), 3)
        note = f"empty transcripts, left out of training and scored as silence elsewhere ({ids})"
        self.notes[note] += len(blank)

    def _labelled(self, record: Record) -> Record:
        """If the task takes labels, a record that has none takes its transcript as one."""
        if self.target_kind is None:
            return record
        # A number needs its sign, and a set of labels its separators.
        text = normalise_text(record.data.text, self._text_steps() if self.needs(Class) else ())
        label = text if record.label is None else record.label
        return replace(record, data=replace(record.data, text=""), label=label)

    def read_stand_in(self) -> Iterator[Record]:
        """A label says which digits were said, or else how many."""
        for record in digit_strings(self.stand_in_strings):
            if self.target_kind:
                digits = record.data.text.split()
                record.label = digits if self.needs(LabelSet) else len(digits)
            yield record

    def read_inputs(self, path: Path) -> Iterator[Record]:
        options = replace(self._options(Counter()), labelled=False, needs_labels=False)
        is_kaldi = (path / "wav.scp").is_file()
        for file in [path] if is_kaldi else files_in(path, AUDIO_SUFFIXES, deep=True):
            if file.suffix.lower() == ".pkl":
                yield from (Record(k, Utterance(v)) for k, v in read_features(file).items())
            elif subsets := listed_in(file, options):
                items = [item for subset in subsets for item in subset.read("test")]
                yield from load_inputs(items, self._decoding())
            else:
                yield from load_inputs([Supervision(str(file), Source(file))], self._decoding())

    def _options(self, notes: Counter[str]) -> Options:
        sets = {"train": self.train_sets, "valid": self.valid_sets, "test": self.test_sets}
        return Options(
            columns={str(role): name for role, name in self.columns.items() if name},
            unused={role for role, name in self.columns.items() if name is False},
            chosen={s: [v] if isinstance(v, str) else v for s, v in sets.items() if v is not None},
            run_splits=self.run_splits,
            notes=notes,
            encoding=self.encoding,
            target_kind=self.target_kind,
            needs_labels=self.needs_labels,
            audio_root=Path(self.audio_root).expanduser() if self.audio_root else None,
            time_unit=self.time_unit,
            decimal=self.decimal,
            metadata_first=self.follows("metadata_first"),
            skip_unlabelled=self.follows("unlabelled_rows"),
        )

    def extracted(self, codec: Codec | None) -> Iterator[Record]:
        records = iter(self.records())
        self._extracted_at = None
        if self._wants_audio():
            return records
        # A user's reader may fill one array again for each record.
        records = (replace(r, data=_detached(r.data)) for r in records)
        head = list(islice(records, _GUESS_FROM))
        if not head or not all(record.data.rate for record in head):
            return chain(head, records)
        if codec is None:
            codec = self._unfitted(head)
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
        hooks = ("codec_type", "fit", "fit_for_tuning", "exclusion", "divide")
        return any(getattr(type(self), name) is not getattr(Speech, name) for name in hooks)

    def _text_steps(self) -> list[str]:
        if isinstance(self.normalise_text, bool):
            return list(TEXT_STEPS) if self.normalise_text else []
        return [step for step in TEXT_STEPS if step in self.normalise_text]

    def _unfitted(self, train: Iterable[Record]) -> SpeechCodec:
        first = next(iter(train)).data
        return SpeechCodec(
            sample_rate=(self.sample_rate or _usual_rate(train)) if first.rate else None,
            features=self.features,
            mels=self.mels,
            mfccs=self.mfccs,
            lookahead=self.lookahead,
            stride=self.stride,
            delay=self.delay,
            # A codec with its own `encode` may edit the array of tokens that it inherits.
            compact=self.compact and self.codec_type.encode is SpeechCodec.encode,
            normalise=self.normalise if self.normalise in ("utterance", "speaker") else "corpus",
            mean=[],
            deviation=[],
            text_steps=self._text_steps(),
            unit=self.unit or first.unit,
            symbols=[],
        )

    def fit(self, train: Iterable[Record]) -> SpeechCodec:
        codec = self._unfitted(train)
        size = codec.frames(next(iter(train))).shape[1]
        codec = replace(codec, mean=[0.0] * size, deviation=[1.0] * size)
        if self.normalise in ("mean", "mean_variance"):
            mean, deviation = moments(map(codec.frames, train))
            if self.normalise == "mean":
                deviation = codec.deviation
            codec = replace(codec, mean=mean, deviation=deviation)
        return self._with_units(codec, [codec.text(record) for record in train])

    def fit_for_tuning(self, train: Iterable[Record], base: Codec) -> SpeechCodec:
        """The rule for units would judge a few new transcripts, and throw a trained head away."""
        assert isinstance(base, SpeechCodec)
        fresh = self.fit(train)
        if self.unit is None and self.target_kind is None:
            needed = {symbol for record in train for symbol in base.spell(fresh.text(record))}
            if needed <= set(base.symbols):
                reason = "the labels of init_from can spell these transcripts"
                return replace(fresh, **base.label_fields(), unit_reason=reason)
        return fresh

    def _with_units(self, codec: SpeechCodec, texts: list[str]) -> SpeechCodec:
        words = Counter(word for text in texts for word in text.split())
        # A format whose labels are words, as digits are, has a closed vocabulary by definition.
        if self.unit is None and codec.unit == "char" and words:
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
        if record.data.rate and self.needs_labels and not (text or self.target_kind):
            return "an empty transcript"
        limit = self.max_label_length
        return "max_label_length" if limit and len(codec.spell(text)) > limit else None


def _detached(utterance: Utterance) -> Utterance:
    return replace(utterance, signal=np.array(utterance.signal))


def _usual_rate(train: Iterable[Record]) -> int:
    """The lowest sample rate, but for strays: a tenth of the utterances, or one among a few."""
    rates = sorted(record.data.rate for record in train)
    return rates[min(max(1, len(rates) // 10), (len(rates) - 1) // 2)]
