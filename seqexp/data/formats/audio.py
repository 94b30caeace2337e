"""Audio files."""

import io
import re
from pathlib import Path

import desphere
import numpy as np
import soundfile

from seqexp.data import limits
from seqexp.data.formats.files import damaged, reading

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


def read_audio(path: Path) -> tuple[np.ndarray, int]:
    """Float32 samples, averaged over channels, and their rate."""
    with reading(path, "audio file"):
        if not (data := path.read_bytes()):
            raise damaged(path, "audio file", "it is empty")
        # libsndfile reads neither shortened SPHERE nor notices one that is cut off.
        if data.startswith(b"NIST_1A"):
            header = desphere.SphereHeader.parse(data)
            limits.check_sample_rate(path, header.sample_rate)
            limits.check_claim(path, "its samples", (header.sample_count, header.channel_count), 4)
            data = desphere.transcode_bytes(data)
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            if file.frames == _UNKNOWN_FRAMES:
                raise damaged(
                    path, "audio file", "it is cut off, or was written without its length"
                )
            limits.check_sample_rate(path, file.samplerate)
            limits.check_claim(path, "its samples", (file.frames, file.channels), 4)
            samples = file.read(file.frames, dtype="float32", always_2d=True)
            if _is_cut_off(file, data, len(samples)):
                raise damaged(path, "audio file", f"it is cut off after {len(samples):,} samples")
            if not len(samples):
                raise damaged(path, "audio file", "it has no samples")
            if not limits.bounded(samples).all():
                raise damaged(path, "audio file", f"some samples are not {limits.BOUNDED}")
            return samples.mean(axis=1), file.samplerate


def _is_cut_off(file: soundfile.SoundFile, data: bytes, frames_read: int) -> bool:
    """libsndfile gives what there is, and at most writes a remark in its log."""
    if file.format == "MP3":
        return frames_read + _MP3_FRAME < file.frames and _MP3_LENGTH.search(data) is not None
    if file.format == "OGG":
        # A page's 27th byte counts its segments, whose sizes follow (RFC 3533).
        page = data[data.rfind(b"OggS\0") :]
        return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    chunk = _CHUNK.search(file.extra_info)
    return int(chunk[2]) < int(chunk[1]) < _UNKNOWN_BYTES if chunk else frames_read < file.frames
