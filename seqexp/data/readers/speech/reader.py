"""`dataset=speech`: audio with a manifest, FSDD, or feature pickles with character labels."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from seqexp.data import limits
from seqexp.data.codec import Codec
from seqexp.data.formats.audio import AUDIO_SUFFIXES
from seqexp.data.formats.files import by_split, class_files, files_in
from seqexp.data.formats.tables import TABLE_SUFFIXES
from seqexp.data.moments import moments
from seqexp.data.reader import Reader
from seqexp.data.readers.speech.codec import SpeechCodec, Utterance
from seqexp.data.readers.speech.digit_files import is_fsdd, read_fsdd
from seqexp.data.readers.speech.feature_pickles import (
    CHARACTERS,
    find_pickles,
    read_features,
    read_pickles,
)
from seqexp.data.readers.speech.manifest import (
    Manifest,
    audio_input,
    read_class_folders,
    split_lists,
)
from seqexp.data.readers.speech.stand_in import digit_strings
from seqexp.data.record import Record
from seqexp.data.targets import BOUNDARY, Class, LabelSet, Number
from seqexp.data.vocabulary import rank_symbols
from seqexp.errors import SeqexpError
from seqexp.settings import Count, Encoding, Natural, SampleRate

Role = Literal["path", "text", "id", "speaker", "split", "label"]


@dataclass(kw_only=True)
class Speech(Reader):
    """The settings are described in `conf/dataset/speech.yaml`."""

    features: Literal["logmel", "mfcc"] = "logmel"
    mels: Count = 40
    mfccs: Count = 13
    sample_rate: SampleRate | None = None
    normalise: Literal["mean_variance", "mean", "none"] = "mean_variance"
    lookahead: Natural = 0
    stride: Count = 1
    delay: Natural = 0
    unit: Literal["word", "char"] | None = None
    max_label_length: Count | None = None
    columns: dict[Role, str | None] = field(default_factory=dict)
    encoding: Encoding = "utf-8-sig"

    codec_type = SpeechCodec
    label_kinds = (Class, Number, LabelSet)
    stand_in = "digit strings joined from the Free Spoken Digit Dataset"
    stand_in_strings: ClassVar[int] = 1200
    """Few enough that the many epochs which short clips need stay quick."""
    grouped_by = "speaker"
    alphabet: ClassVar[tuple[str, ...]] = CHARACTERS
    """What the numbers in label pickles stand for."""

    def __post_init__(self) -> None:
        # Caches from before this role must keep their key.
        self.columns = {
            role: name for role, name in self.columns.items() if name or role != "label"
        }
        if self.truncate:
            raise SeqexpError("A truncated utterance loses its transcript. Set truncate=false.")
        if self.sample_rate is not None:
            limits.check_sample_rate("The setting", self.sample_rate)
        if self.features == "mfcc" and self.mfccs > self.mels:
            raise SeqexpError(f"mfccs={self.mfccs} cannot be more than mels={self.mels}.")

    def sources(self, root: Path) -> list[Path]:
        if pickles := find_pickles(root):
            return [path for pair in pickles.values() for path in pair]
        return self._audio_sources(root)

    def read(self, root: Path) -> Iterator[Record]:
        found = read_pickles(root, self.alphabet) if find_pickles(root) else self._read_audio(root)
        return map(self._labelled, found)

    def _labelled(self, record: Record) -> Record:
        """If the task takes labels, a record that has none takes its transcript as one."""
        if self.target_kind is None:
            return record
        label = record.data.text if record.label is None else record.label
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
        for file in files_in(path, AUDIO_SUFFIXES, deep=True):
            if file.suffix.lower() in TABLE_SUFFIXES:
                yield from replace(self._manifest(file, "test"), labelled=False).records()
            elif file.suffix.lower() == ".pkl":
                yield from (Record(k, Utterance(v)) for k, v in read_features(file).items())
            else:
                yield audio_input(str(file), file)

    def _manifest(self, path: Path, split: str) -> Manifest:
        named = {str(role): name for role, name in self.columns.items() if name}
        return Manifest(path, split, named, self.encoding, self.target_kind)

    def _manifests(self, root: Path) -> list[Manifest]:
        tables = [
            p for p in files_in(root, TABLE_SUFFIXES) if p.suffix.lower() not in AUDIO_SUFFIXES
        ]
        return [self._manifest(path, split) for split, path in by_split(tables).items()]

    def _class_files(self, root: Path, notes: Counter[str]) -> list[tuple[Path, str, str]]:
        """Empty unless the task takes labels, and recordings lie in two folders or more."""
        if not (self.target_kind and root.is_dir()):
            return []
        found = list(class_files(root, AUDIO_SUFFIXES, "audio", skipped := Counter[str]()))
        # That is where Speech Commands keeps its noise.
        classes = [item for item in found if item[2] != "_background_noise_"]
        if len({label for _, _, label in classes}) < 2:
            return []
        notes.update({note: count - len(split_lists(root)) for note, count in skipped.items()})
        notes["recordings in _background_noise_ skipped"] += len(found) - len(classes)
        return classes

    def _audio_sources(self, root: Path) -> list[Path]:
        if manifests := self._manifests(root):
            return [p for m in manifests for p in (m.path, *(audio for _, audio, _ in m.rows()))]
        if classes := self._class_files(root, Counter()):
            return [path for path, _, _ in classes] + split_lists(root)
        audio = files_in(root, AUDIO_SUFFIXES, deep=True)
        if not any(map(is_fsdd, audio)):
            raise SeqexpError(
                f"Found no speech data in {root}. Point dataset.root at a manifest of paths and "
                "transcripts (.csv, .tsv or .jsonl), at DIGIT_SPEAKER_TAKE.wav files, or at "
                "mfcc_train.pkl and labels_train.pkl. A folder of recordings for each class needs "
                "task=classification, and dataset.root directly above those folders."
            )
        return audio

    def _read_audio(self, root: Path) -> Iterator[Record]:
        if manifests := self._manifests(root):
            return (record for manifest in manifests for record in manifest.records())
        if classes := self._class_files(root, self.notes):
            return read_class_folders(root, classes, self.notes)
        return read_fsdd(self._audio_sources(root))

    def fit(self, train: Iterable[Record]) -> SpeechCodec:
        first = next(iter(train))
        codec = SpeechCodec(
            sample_rate=first.data.rate and (self.sample_rate or min(r.data.rate for r in train)),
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
        )
        size = codec.frames(first).shape[1]
        codec = replace(codec, mean=[0.0] * size, deviation=[1.0] * size)
        mean, deviation = moments(map(codec.frames, train))
        counts = Counter(symbol for record in train for symbol in codec.tokenize(record.data.text))
        return replace(
            codec,
            mean=codec.mean if self.normalise == "none" else mean,
            deviation=deviation if self.normalise == "mean_variance" else codec.deviation,
            symbols=rank_symbols(counts, [BOUNDARY]),
        )

    def exclusion(self, record: Record, codec: Codec) -> str | None:
        assert isinstance(codec, SpeechCodec)
        limit = self.max_label_length
        return (
            "max_label_length" if limit and len(codec.tokenize(record.data.text)) > limit else None
        )
