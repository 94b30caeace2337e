"""Audio files, whole or in part."""

import io
import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from seqexp.data import limits
from seqexp.data.io import sphere
from seqexp.data.io.files import damaged, reading
from seqexp.errors import SeqexpError

AUDIO_SUFFIXES = (".wav", ".sph", ".flac", ".ogg", ".mp3")

# Writers that stream cannot know the size. A WAV then claims about 2 or 4 GiB, and libsndfile
# gives a FLAC the largest count that it has.
_UNKNOWN_BYTES = 0x7FF00000
_UNKNOWN_FRAMES = 2**63 - 1
_CHUNK = re.compile(r"^ ?(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
# An MP3 states its length only in this tag. Without one, the decoder estimates it.
_MP3_LENGTH = re.compile(rb"\0{9}(?:Xing|Info)\0\0\0")
_MP3_FRAME = 1152
"""Encoders differ on whether the tag's own frame counts."""
OVERSHOOT = 0.5
"""The seconds by which a part may end after its recording, as in Kaldi."""
_KEPT_SAMPLES = 1 << 27
_SPHERE_HEADER = 1 << 16


@dataclass(frozen=True)
class Span:
    """A stretch of audio, in seconds unless it is `in_samples`. Without an `end` it runs on."""

    start: float = 0
    end: float | None = None
    in_samples: bool = False

    def samples(self, rate: int) -> tuple[int, int | None]:
        """Its start and its length are each rounded to the nearest sample, as lhotse does."""

        def count(time: float) -> int:
            return math.floor(round(time * (1 if self.in_samples else rate), 4) + 0.5)

        start = count(self.start)
        return start, None if self.end is None else start + count(self.end - self.start)


class Audio(NamedTuple):
    """Float32 `samples`, shaped (samples, channels). An empty file has none.

    Attributes:
        length: The number of samples in the whole recording.
        clipped: Whether the part was meant to end a little after its recording.
    """

    samples: np.ndarray
    rate: int
    length: int
    clipped: bool = False


class OutsideRecording(SeqexpError):
    """A part does not lie within its recording. The caller knows where it was asked for."""


def decode(path: Path, data: bytes | None = None, uncounted: bool = True) -> Audio:
    """A whole recording: the file's, or else `data` that was found inside the file.

    Args:
        uncounted: Whether to read the samples beyond a SPHERE header's `sample_count` too.
    """
    with reading(path, "audio file"):
        if data is None:
            data = path.read_bytes()
        if not data:
            return Audio(np.zeros((0, 1), np.float32), limits.SAMPLE_RATES[0], 0)
        if data.startswith(sphere.MAGIC):
            file = sphere.open_sphere(path, data, uncounted)
        else:
            file = soundfile.SoundFile(io.BytesIO(data))
        with file:
            _check_header(path, file)
            samples = _read(path, file, file.frames)
            if _is_cut_off(file, data, len(samples)):
                raise damaged(path, "audio file", f"it is cut off after {len(samples):,} samples")
            return Audio(samples, file.samplerate, len(samples))


class PartReader:
    """Reads parts of recordings by seeking.

    Shortened SPHERE cannot seek, and MP3's decoder complains when it does. Such a recording is
    decoded whole, and the latest are kept for their other parts.
    """

    def __init__(self, uncounted: bool = True) -> None:
        self.decode = partial(decode, uncounted=uncounted)
        self._decoded: dict[Path, Audio] = {}

    def read(self, path: Path, spans: tuple[Span, ...]) -> Audio:
        """Each span counts from the start of the one before it."""
        if not spans:
            return self.decode(path)
        if path not in self._decoded:
            part = _seek(path, spans)
            if part is not None:
                return part
        recording = self._decoded.pop(path) if path in self._decoded else self.decode(path)
        self._decoded[path] = recording
        held = sum(audio.samples.size for audio in self._decoded.values())
        while held > _KEPT_SAMPLES and len(self._decoded) > 1:
            held -= self._decoded.pop(next(iter(self._decoded))).samples.size
        start, stop, clipped = _locate(path, spans, recording.length, recording.rate)
        return recording._replace(samples=recording.samples[start:stop], clipped=clipped)


def _seek(path: Path, spans: tuple[Span, ...]) -> Audio | None:
    """None if the file has to be decoded whole, which also names any damage."""
    with reading(path, "audio file"), path.open("rb") as stream:
        head = stream.read(_SPHERE_HEADER)
        if not head:
            return None
        if head.startswith(sphere.MAGIC) and not sphere.is_seekable(head, path.stat().st_size):
            return None
        stream.seek(0)
        with soundfile.SoundFile(stream) as file:
            _check_header(path, file)
            if file.format == "MP3" or not file.seekable() or _lacks_data(file):
                return None
            start, stop, clipped = _locate(path, spans, file.frames, file.samplerate)
            # Opus needs a run-up to give the samples that decoding from the beginning does.
            early = min(start, file.samplerate) if file.subtype == "OPUS" else 0
            if start < stop:
                file.seek(start - early)
            samples = _read(path, file, early + stop - start)[early:]
            if len(samples) < stop - start:
                return None
            return Audio(samples, file.samplerate, file.frames, clipped)


def _locate(path: Path, spans: tuple[Span, ...], length: int, rate: int) -> tuple[int, int, bool]:
    """The part's first sample, the one after its last, and whether it was clipped."""
    if not length:
        return 0, 0, False
    start, stop = 0, length
    clipped = False
    for span in spans:
        first, last = span.samples(rate)
        size = stop - start
        last = max(first, size) if last is None else last
        starts_outside = first > size if first == last else first >= size
        if starts_outside or last > size + OVERSHOOT * rate:
            raise OutsideRecording(
                f"the part from {first / rate:g} s to {last / rate:g} s is not within the "
                f"{size / rate:g} s of {path}"
            )
        start, stop = start + first, start + min(last, size)
        clipped |= last > size + 1
    return start, stop, clipped


def _check_header(path: Path, file: soundfile.SoundFile) -> None:
    if file.frames == _UNKNOWN_FRAMES:
        raise damaged(path, "audio file", "it is cut off, or was written without its length")
    limits.check_sample_rate(path, file.samplerate)
    limits.check_claim(path, "its samples", (file.frames, file.channels), 4)


def _read(path: Path, file: soundfile.SoundFile, count: int) -> np.ndarray:
    samples = file.read(count, dtype="float32", always_2d=True)
    if not limits.bounded(samples).all():
        raise damaged(path, "audio file", f"some samples are not {limits.BOUNDED}")
    return samples


def _lacks_data(file: soundfile.SoundFile) -> bool:
    """Whether a WAV or AIFF file holds less than its header says."""
    chunk = _CHUNK.search(file.extra_info)
    return chunk is not None and int(chunk[2]) < int(chunk[1]) < _UNKNOWN_BYTES


def _is_cut_off(file: soundfile.SoundFile, data: bytes, frames_read: int) -> bool:
    """libsndfile gives what there is, and at most writes a remark in its log."""
    if file.format == "MP3":
        return frames_read + _MP3_FRAME < file.frames and _MP3_LENGTH.search(data) is not None
    if file.format == "OGG":
        # A page's 27th byte counts its segments, whose sizes follow (RFC 3533).
        page = data[data.rfind(b"OggS\0") :]
        return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    return _lacks_data(file) or frames_read < file.frames
