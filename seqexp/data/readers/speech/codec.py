"""Utterances to stacked, normalised frames and label ids, whole or as a stream."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import soxr

from seqexp.data import limits
from seqexp.data.codec import Codec
from seqexp.data.corpus import Example
from seqexp.data.kinds import Frames, Masked, Target
from seqexp.data.readers.speech import features
from seqexp.data.readers.speech.features import HOP_SECONDS, MFCC_REACH, WINDOW_REACH, Statistics
from seqexp.data.readers.speech.mixing import Decoding, scatter_of
from seqexp.data.record import Record
from seqexp.data.stacked import Stacked
from seqexp.data.subwords import Subwords
from seqexp.data.targets import Transcript
from seqexp.data.text_normalisation import normalise_text
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import SeqexpError

_MOST_CHANNELS = 32


@dataclass(frozen=True)
class Utterance:
    """A record's data for `Speech`.

    Attributes:
        signal: Mono samples (samples,) from -1 to 1, or ready-made features (frames, D).
        rate: The sample rate in Hz. It is None for features.
        text: The transcript.
        unit: "word" if its format has a closed vocabulary, as spoken digits have.
        speaker: For `normalise=speaker`. It is empty if unknown, and None for the record's group.
        speaker_statistics: Filled in while a corpus is prepared.
    """

    signal: np.ndarray
    rate: int | None = None
    text: str = ""
    unit: str = "char"
    speaker: str | None = None
    speaker_statistics: Statistics | None = None


@dataclass(frozen=True)
class Featurised(Utterance):
    """Audio whose `signal` is its frames by now. Its `rate` is still that of the recording."""


@dataclass(frozen=True, kw_only=True)
class SpeechCodec(Codec):
    """Gives `frames` (T, D) for each token, ragged `labels`, and the text `reference`."""

    sample_rate: int | None
    """None where the training data was ready-made features."""
    features: str
    mels: int
    mfccs: int
    lookahead: int
    stride: int
    delay: int
    compact: bool
    """Whether frames are rounded to half precision, and stacked only when they are read."""
    normalise: str
    """By "utterance", by "speaker", or by the `mean` and `deviation` of the "corpus"."""
    mean: list[float]
    deviation: list[float]
    text_steps: list[str]
    """How transcripts are normalised."""
    unit: str
    symbols: list[str]
    merges: list[list[str]] | None = None
    """Of the subwords, where those are the unit."""
    bpe_size: int | None = None
    unit_reason: str | None = None
    """Why the unit suits the corpus, unless the user or the format gave it."""

    input_kind = Frames
    target_kinds = (Transcript,)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.symbols)

    @cached_property
    def subwords(self) -> Subwords:
        return Subwords(self.merges or [])

    @property
    def stacked(self) -> int:
        """The frames in a token: never fewer than the stride, so that no frame is skipped."""
        return max(self.lookahead + 1, self.stride)

    @property
    def input_size(self) -> int:
        return self.stacked * len(self.mean)

    def declare_input(self) -> Frames:
        spectral = self.sample_rate is not None and self.features == "logmel"
        return Frames(self.input_size, self.stacked, self.stride, spectral)

    def declare_target(self, kind: type[Target]) -> Transcript:
        rate = self.sample_rate
        return Transcript(
            symbols=self.symbols,
            unit=self.unit,
            delay=self.delay,
            item="utterance",
            advice="Lower dataset.stride",
            token_seconds=self.stride * round(HOP_SECONDS * rate) / rate if rate else None,
        )

    def declare_masked(self) -> Masked:
        if self.normalise != "corpus":
            raise SeqexpError(
                f"Under dataset.normalise={self.normalise}, the frames that are left give away the "
                "mean of those that task=masked hides. Use dataset.normalise=mean_variance."
            )
        # Two frames' differences reach towards each other. Ready-made features may have some too.
        has_differences = self.sample_rate is None or self.features == "mfcc"
        return Masked(guard=WINDOW_REACH + (2 * MFCC_REACH if has_differences else 0))

    def describe(self) -> dict[str, int]:
        labels = {} if self.labelling else {f"{self.unit} labels": len(self.symbols) - 2}
        rate = {"sample rate in Hz": self.sample_rate} if self.sample_rate else {}
        return {**rate, "features": len(self.mean), **labels}

    def explain(self) -> list[str]:
        if self.unit_reason is None:
            return []
        return [f"The unit is {self.unit}, since {self.unit_reason}. dataset.unit sets another."]

    def frames(self, record: Record) -> np.ndarray:
        """(frames, features), not yet normalised."""
        signal, rate = record.data.signal, record.data.rate
        if isinstance(record.data, Featurised):
            return signal
        if not len(signal):
            raise SeqexpError(f"{record.id} is empty.")
        if (rate is None) != (self.sample_rate is None):
            found = "ready-made features" if rate is None else "audio"
            trained = "audio" if rate is None else "ready-made features"
            raise SeqexpError(
                f"{record.id} is {found}, but the training data was {trained}. Give the same kind "
                "of input."
            )
        if self.sample_rate is not None:
            if rate != self.sample_rate:
                # Resampling must not round a very short clip down to nothing.
                signal = np.pad(signal, (0, max(0, rate // self.sample_rate + 1 - len(signal))))
                signal = soxr.resample(signal, rate, self.sample_rate)
            signal = features.log_mel(signal, self.sample_rate, self.mels, self.compact)
            if self.features == "mfcc":
                signal = features.mfcc(signal, self.mfccs)
        if self.mean and signal.shape[1] != len(self.mean):
            raise SeqexpError(
                f"{record.id} has {signal.shape[1]} features, where the training data has "
                f"{len(self.mean)}. Arrays must be shaped (features, frames)."
            )
        return signal

    def featurised(self, record: Record) -> Record:
        """The record with frames in place of any audio, so that later passes need not make them."""
        if record.data.rate is None:
            return record
        kept = {field.name: getattr(record.data, field.name) for field in fields(Utterance)}
        kept["signal"] = self.frames(record)
        return replace(record, data=Featurised(**kept))

    def text(self, record: Record) -> str:
        """The transcript, as it is learned and as it is scored."""
        return normalise_text(record.data.text, self.text_steps)

    def spell(self, text: str) -> list[str]:
        if self.unit == "bpe":
            return self.subwords.split(text)
        return text.split() if self.unit == "word" else list(text)

    def in_context(self, records: Iterable[Record]) -> Iterable[Record]:
        """A speaker has separate statistics in each split and test set, so none affects another."""
        if self.normalise != "speaker":
            return records
        totals: dict[str | None, Statistics] = {}
        for record in records:
            speaker = _speaker(record)
            if speaker is not None:
                new = Statistics.of(self.frames(record))
                totals[speaker] = totals[speaker] + new if speaker in totals else new
        return (
            replace(r, data=replace(r.data, speaker_statistics=totals.get(_speaker(r))))
            for r in records
        )

    def _normalised(self, record: Record, notes: Counter[str]) -> np.ndarray:
        frames = self.frames(record)
        if self.normalise == "corpus":
            return (frames - self.mean) / self.deviation
        statistics = record.data.speaker_statistics
        if statistics is None:
            statistics = Statistics.of(frames)
            if self.normalise == "speaker":
                notes["utterances normalised alone, without their speaker's statistics"] += 1
        return (frames - statistics.mean) / statistics.deviation

    def _tokens(self, record: Record, notes: Counter[str]) -> np.ndarray | Stacked:
        frames = self._normalised(record, notes)
        if not self.compact:
            return Stacked.of(frames.astype(np.float32), self.stacked, self.stride, self.delay)[:]
        largest = np.abs(frames).max()
        if largest > np.finfo(np.float16).max:
            raise SeqexpError(
                f"{record.id} has a feature of size {largest:.3g} after normalisation, which half "
                "precision cannot hold. Check the input, or train with "
                "dataset.normalise=mean_variance or dataset.compact=false."
            )
        return Stacked.of(frames.astype(np.float16), self.stacked, self.stride, self.delay)

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        tokens = self._tokens(record, notes)
        text = self.text(record)
        rate = record.data.rate
        if record.data.text and not text:
            notes["transcripts that normalise_text left empty"] += 1
        if rate != self.sample_rate:
            notes[f"utterances resampled from {rate:,} Hz"] += 1
        return Example(
            tokens={"frames": tokens},
            ragged={"labels": self.vocabulary.encode(self.spell(text), notes, "labels")},
            texts={"reference": text},
        )

    def label_fields(self) -> dict[str, Any]:
        """The fields that say what a head's outputs stand for."""
        return {name: getattr(self, name) for name in ("unit", "symbols", "merges", "bpe_size")}

    def relabelled(self, fresh: Self) -> Self:
        """The old labels stay if they are of the same unit and size, and spell the new text."""
        # Any subwords can spell what is written in their characters.
        needed = {symbol for symbol in fresh.symbols if fresh.unit != "bpe" or len(symbol) == 1}
        same = (fresh.unit, fresh.bpe_size) == (self.unit, self.bpe_size)
        source = self if same and needed <= set(self.symbols) else fresh
        return replace(
            self,
            **source.label_fields(),
            text_steps=fresh.text_steps,
            unit_reason=fresh.unit_reason,
        )

    def same_labels(self, other: Self) -> bool:
        return replace(self, text_steps=other.text_steps, unit_reason=other.unit_reason) == other

    def accept(self, value: Any) -> Utterance:
        """Takes `(samples, rate)`, with any channels on either axis, or (frames, features)."""
        utterance = self.validated(value)
        signal = utterance.signal
        if utterance.rate and signal.ndim == 2:
            signal = Decoding().mono(np.moveaxis(signal, _channel_axis(signal.shape), 1))
        return replace(utterance, signal=signal)

    def validated(self, value: Any) -> Utterance:
        """As `accept`, but audio keeps its channels."""
        audio = isinstance(value, tuple) and len(value) == 2
        signal = np.asarray(value[0] if audio else value)
        if signal.dtype.kind != "f" or signal.ndim not in ((1, 2) if audio else (2,)):
            raise SeqexpError(
                "Give speech as a pathlib.Path, as (samples, rate) with floats from -1 to 1, or as "
                "an array of floats shaped (frames, features)."
            )
        if not limits.bounded(signal).all():
            raise SeqexpError(f"The speech has NaN or other values that are not {limits.BOUNDED}.")
        signal = signal.astype(np.float32)
        if audio:
            limits.check_sample_rate("The speech", int(value[1]))
            return Utterance(Decoding().rescaled(signal, "The speech"), int(value[1]))
        return Utterance(signal)

    def streamer(self) -> Callable[[Any], Example | None]:
        if self.normalise != "corpus":
            raise SeqexpError(
                f"This run has dataset.normalise={self.normalise}, so even its first frame depends "
                "on audio that is yet to come, and it cannot stream. Use predict on whole "
                "utterances, or train with dataset.normalise=mean_variance."
            )
        return SpeechStream(self)


def _speaker(record: Record) -> str | None:
    if record.data.speaker is None:
        return record.group
    return record.data.speaker or None


def _channel_axis(shape: tuple[int, ...]) -> int:
    """soundfile gives (samples, channels), and torchaudio and librosa (channels, samples)."""
    few, many = sorted(shape)
    if few == 0 < many:
        return shape.index(many)
    if shape[1] == 1:
        return 1
    if 0 < few <= _MOST_CHANNELS and many > max(8, 2 * few):
        return shape.index(few)
    raise SeqexpError(
        f"Speech shaped {shape} could be (samples, channels) or (channels, samples). Average the "
        "channels or pick one, and give an array with one axis."
    )


class SpeechStream:
    """Keeps just the tail of the signal on which the tokens still to come depend."""

    def __init__(self, codec: SpeechCodec) -> None:
        self._codec = codec
        self._hop = 1
        self._reach = 0
        if codec.sample_rate is not None:
            self._hop = round(HOP_SECONDS * codec.sample_rate)
            self._reach = WINDOW_REACH + (MFCC_REACH if codec.features == "mfcc" else 0)
        self._tail: Utterance | None = None
        self._given = 0
        """How many of the tail's tokens have been given out."""
        self._rate: int | None = None
        self._channels: tuple[int, int] | None = None
        """Their axis and number, which tell how to take a piece that is too short to show it."""
        self._scatter = np.zeros(())
        self._resampler: soxr.ResampleStream | None = None

    def __call__(self, piece: Any) -> Example | None:
        codec = self._codec
        end = piece is None
        self._append(None if end else self._accept(piece))
        if self._tail is None or not len(self._tail.signal):
            return None
        example = codec.encode(Record("The stream", self._tail), Counter())
        settled = len(self._tail.signal) // self._hop - self._reach
        stop = len(example) if end else (settled - codec.stacked) // codec.stride + 1
        # Nothing can be said before the delay has passed.
        if stop <= self._given or (not end and not self._given and stop <= codec.delay):
            return None
        frames = example.tokens["frames"][self._given : stop]
        self._given = min(stop, 1 + self._reach // codec.stride)
        cut = (stop - self._given) * codec.stride * self._hop
        self._tail = replace(self._tail, signal=self._tail.signal[cut:])
        return replace(example, tokens={"frames": frames})

    def _accept(self, piece: Any) -> Utterance:
        shape = np.shape(piece[0]) if isinstance(piece, tuple) and len(piece) == 2 else ()
        if len(shape) != 2:
            return self._codec.accept(piece)
        if self._channels is None or shape[self._channels[0]] != self._channels[1]:
            axis = _channel_axis(shape)
            self._channels = axis, shape[axis]
            self._scatter = np.zeros(())
        utterance = self._codec.validated(piece)
        samples = np.moveaxis(utterance.signal, self._channels[0], 1)
        self._scatter = self._scatter + scatter_of(samples)
        return replace(utterance, signal=Decoding().mono(samples, self._scatter))

    def _append(self, piece: Utterance | None) -> None:
        wanted = self._codec.sample_rate
        if self._tail is None:
            if piece is None:
                return
            self._rate = piece.rate
            self._tail = replace(piece, signal=piece.signal[:0])
            if piece.rate and wanted and piece.rate != wanted:
                self._resampler = soxr.ResampleStream(piece.rate, wanted, 1)
                self._tail = replace(self._tail, rate=wanted)
        if piece is not None and piece.rate != self._rate:
            raise SeqexpError(
                f"The stream's sample rate changed from {self._rate} to {piece.rate}."
            )
        signal = self._tail.signal[:0] if piece is None else piece.signal
        if self._resampler is not None:
            signal = self._resampler.resample_chunk(signal, last=piece is None)
        self._tail = replace(self._tail, signal=np.concatenate([self._tail.signal, signal]))
