"""Utterances to stacked, normalised frames and label ids, whole or as a stream."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import soxr

from seqexp.data import limits
from seqexp.data.codec import Codec
from seqexp.data.corpus import Example
from seqexp.data.kinds import Frames, Target
from seqexp.data.readers.speech import features
from seqexp.data.readers.speech.features import HOP_SECONDS, MFCC_REACH, WINDOW_REACH
from seqexp.data.record import Record
from seqexp.data.targets import Transcript
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import SeqexpError


@dataclass(frozen=True)
class Utterance:
    """Mono samples with their `rate`, or ready-made (frames, features) without one."""

    signal: np.ndarray
    rate: int | None = None
    text: str = ""
    unit: str = "char"
    """How its format spells transcripts, where the user does not say."""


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
    unit: str
    mean: list[float]
    deviation: list[float]
    symbols: list[str]

    input_kind = Frames
    target_kinds = (Transcript,)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.symbols)

    @property
    def stacked(self) -> int:
        return features.stacked(self.lookahead, self.stride)

    @property
    def input_size(self) -> int:
        return self.stacked * len(self.mean)

    def declare_input(self) -> Frames:
        return Frames(self.input_size, self.stacked, self.stride)

    def declare_target(self, kind: type[Target]) -> Transcript:
        return Transcript(
            symbols=self.symbols,
            unit=self.unit,
            delay=self.delay,
            item="utterance",
            advice="Lower dataset.stride",
            token_seconds=(hz := self.sample_rate) and self.stride * round(HOP_SECONDS * hz) / hz,
        )

    def describe(self) -> dict[str, int]:
        labels = {} if self.labelling else {f"{self.unit} labels": len(self.symbols) - 2}
        return {"features": len(self.mean), **labels}

    def frames(self, record: Record) -> np.ndarray:
        """(frames, features), not yet normalised."""
        signal, rate = record.data.signal, record.data.rate
        if not len(signal):
            raise SeqexpError(f"{record.id} is empty.")
        if (rate is None) != (self.sample_rate is None):
            kinds = ["audio", "ready-made features"]
            raise SeqexpError(
                f"{record.id} is {kinds[rate is None]}, but the training data was "
                f"{kinds[self.sample_rate is None]}. Give the same kind of input."
            )
        if self.sample_rate is not None:
            if rate != self.sample_rate:
                # Resampling must not round a very short clip down to nothing.
                signal = np.pad(signal, (0, max(0, rate // self.sample_rate + 1 - len(signal))))
                signal = soxr.resample(signal, rate, self.sample_rate)
            signal = features.log_mel(signal, self.sample_rate, self.mels)
            if self.features == "mfcc":
                signal = features.mfcc(signal, self.mfccs)
        if self.mean and signal.shape[1] != len(self.mean):
            raise SeqexpError(
                f"{record.id} has {signal.shape[1]} features, where the training data has "
                f"{len(self.mean)}. Arrays must be shaped (features, frames)."
            )
        return signal

    def tokenize(self, text: str) -> list[str]:
        return text.split() if self.unit == "word" else list(text)

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        frames = ((self.frames(record) - self.mean) / self.deviation).astype(np.float32)
        text = record.data.text
        return Example(
            tokens={"frames": features.stack(frames, self.lookahead, self.stride, self.delay)},
            ragged={"labels": self.vocabulary.encode(self.tokenize(text), notes, "labels")},
            texts={"reference": text},
        )

    def relabelled(self, fresh: Self) -> Self:
        if fresh.unit == self.unit and set(fresh.symbols) <= set(self.symbols):
            return self
        return replace(self, unit=fresh.unit, symbols=fresh.symbols)

    def accept(self, value: Any) -> Utterance:
        """Takes `(samples, rate)` as `soundfile.read` gives them, or (frames, features)."""
        audio = isinstance(value, tuple) and len(value) == 2
        signal = np.asarray(value[0] if audio else value)
        if signal.dtype.kind != "f" or signal.ndim not in (2 - audio, 2):
            raise SeqexpError(
                "Give speech as a pathlib.Path, as (samples, rate) with floats from -1 to 1, or as "
                "an array of floats shaped (frames, features)."
            )
        if not limits.bounded(signal).all():
            raise SeqexpError(f"The speech has NaN or other values that are not {limits.BOUNDED}.")
        signal = signal.astype(np.float32)
        if audio:
            limits.check_sample_rate("The speech", int(value[1]))
            return Utterance(signal.mean(axis=1) if signal.ndim == 2 else signal, int(value[1]))
        return Utterance(signal)

    def streamer(self) -> Callable[[Any], Example | None]:
        pass

        return SpeechStream(self)


class SpeechStream:
    """Keeps just the tail of the signal on which the tokens still to come depend."""

    def __init__(self, codec: SpeechCodec) -> None:
        self._codec = codec
        self._hop, self._reach = 1, 0
        if codec.sample_rate is not None:
            self._hop = round(HOP_SECONDS * codec.sample_rate)
            self._reach = WINDOW_REACH + MFCC_REACH * (codec.features == "mfcc")
        self._tail: Utterance | None = None
        self._given = 0
        """How many of the tail's tokens have been given out."""
        self._rate: int | None = None
        self._resampler: soxr.ResampleStream | None = None

    def __call__(self, piece: Any) -> Example | None:
        codec, end = self._codec, piece is None
        self._append(None if end else codec.accept(piece))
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

    def _append(self, piece: Utterance | None) -> None:
        wanted = self._codec.sample_rate
        if self._tail is None:
            if piece is None:
                return
            self._rate = piece.rate
            self._tail = Utterance(piece.signal[:0], piece.rate and (wanted or piece.rate))
            if piece.rate and wanted and piece.rate != wanted:
                self._resampler = soxr.ResampleStream(piece.rate, wanted, 1)
        if piece is not None and piece.rate != self._rate:
            raise SeqexpError(
                f"The stream's sample rate changed from {self._rate} to {piece.rate}."
            )
        signal = self._tail.signal[:0] if piece is None else piece.signal
        if self._resampler is not None:
            signal = self._resampler.resample_chunk(signal, last=piece is None)
        self._tail = replace(self._tail, signal=np.concatenate([self._tail.signal, signal]))
