"""An utterance that arrives in pieces, encoded exactly as if it had come whole."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import soxr

from seqexp.data.codec import Record
from seqexp.data.codecs.speech import SpeechCodec, Utterance
from seqexp.data.corpus import Example
from seqexp.data.features import HOP_SECONDS, MFCC_REACH, WINDOW_REACH
from seqexp.errors import SeqexpError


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
