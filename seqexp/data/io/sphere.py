"""NIST SPHERE files. libsndfile decodes plain samples, and desphere decodes shortened ones."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import soundfile

from seqexp.data import limits

MAGIC = b"NIST_1A"

_FIELD_TYPES = {"-i": int, "-r": float, "-s": str}
_SUBTYPES = {
    ("pcm", 2): "PCM_16",
    ("pcm", 4): "PCM_32",
    **{(coding, 1): "ULAW" for coding in ("ulaw", "mu-law", "mulaw")},
    **{(coding, 1): "ALAW" for coding in ("alaw", "a-law")},
}
"""libsndfile's name for each coding, with its bytes to a sample."""
_ENDIANS = {"01": "LITTLE", "1": "LITTLE", "10": "BIG"}
_MOST_CHANNELS = 1024
"""libsndfile's limit, which it does not name when it refuses raw samples."""


@dataclass(frozen=True)
class Header:
    """`size` is the header's own number of bytes, and `width` that of one sample."""

    size: int
    frames: int
    channels: int
    rate: int
    width: int
    coding: str
    byte_format: str | None

    @classmethod
    def of(cls, data: bytes) -> Self | None:
        """The header with which the data begins, or None if it is damaged."""
        try:
            size = int(data.split(b"\n", 2)[1])
            fields = _fields(data[:size].decode("ascii"))
            names = ("sample_count", "channel_count", "sample_rate", "sample_n_bytes")
            frames, channels, rate, width = (int(fields[name]) for name in names)
        except (LookupError, OverflowError, ValueError):
            return None
        if not 0 < size <= len(data) or frames < 0 or min(channels, rate, width) < 1:
            return None
        coding = str(fields.get("sample_coding", "pcm"))
        return cls(size, frames, channels, rate, width, coding, fields.get("sample_byte_format"))

    @property
    def end(self) -> int:
        """The byte at which the samples end, unless they are shortened."""
        return self.size + self.frames * self.channels * self.width


def is_seekable(head: bytes, file_size: int) -> bool:
    """Whether libsndfile can open the file itself. It takes the length from the file's size."""
    header = Header.of(head)
    return bool(header and header.coding in ("pcm", "ulaw", "alaw") and header.end == file_size)


def open_sphere(path: Path, data: bytes) -> soundfile.SoundFile:
    """The samples that the header declares. libsndfile alone would not miss any that are lost."""
    header = Header.of(data)
    if header:
        limits.check_sample_rate(path, header.rate)
        limits.check_claim(path, "its samples", (header.frames, header.channels), 4)
        subtype = _SUBTYPES.get((header.coding.lower(), header.width))
        endian = _ENDIANS.get(header.byte_format or "") if header.width > 1 else "FILE"
        if subtype and endian and header.end <= len(data) and header.channels <= _MOST_CHANNELS:
            samples = io.BytesIO(data[header.size : header.end])
            return soundfile.SoundFile(
                samples, "r", header.rate, header.channels, subtype, endian, "RAW"
            )
    # The file is shortened, or else desphere says what is wrong with it.
    import desphere

    return soundfile.SoundFile(io.BytesIO(desphere.transcode_bytes(data)))


def _fields(header: str) -> dict[str, Any]:
    """After the magic and the size, each line is `NAME -TYPE VALUE`, up to `end_head`."""
    lines = [line.strip() for line in header.split("\n")[2:]]
    fields = {}
    for line in filter(None, lines[: lines.index("end_head")]):
        name, kind, *value = line.split(maxsplit=2)
        fields[name] = _FIELD_TYPES[kind[:2]]("".join(value))
    return fields
