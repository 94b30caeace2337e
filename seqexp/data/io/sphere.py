"""NIST SPHERE files. libsndfile decodes plain samples, and desphere unpacks shortened ones."""

import io
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import soundfile

from seqexp.data import limits

MAGIC = b"NIST_1A"

_SHORTEN = b"ajkg"
_FIELD = re.compile(r"^[ \t]*(\w+)[ \t]+-\w+[ \t]+([^\s;]+)", re.MULTILINE)
"""`NAME -TYPE VALUE`. A comment begins with a semicolon."""
_PLAIN_FIELDS = (b"sample_rate -i", b"channel_count -i", b"sample_n_bytes -i", b"\nend_head")
_SUBTYPES = {
    ("pcm", 2): "PCM_16",
    ("pcm", 4): "PCM_32",
    **{(coding, 1): "ULAW" for coding in ("ulaw", "mu-law", "mulaw")},
    **{(coding, 1): "ALAW" for coding in ("alaw", "a-law")},
}
"""libsndfile's name for each coding, with its bytes to a sample."""
_ENDIANS = {"01": "LITTLE", "1": "LITTLE", "10": "BIG", "0123": "LITTLE", "3210": "BIG"}
_MOST_CHANNELS = 1024
"""libsndfile's limit, which it does not name when it refuses raw samples."""
_MISCOUNT_SECONDS = 0.01
"""A file that lacks more than this of its `sample_count` is cut off."""


@dataclass(frozen=True)
class Header:
    """`size` is the header's own number of bytes, and `width` that of one sample."""

    size: int
    frames: int
    channels: int
    rate: int
    width: int
    coding: str
    byte_format: str

    @classmethod
    def of(cls, data: bytes) -> Self:
        """The header with which the data begins. A `ValueError` says what is wrong with it."""
        sized = re.match(rb"\w+\s+(\d{1,9})\s", data)
        size = int(sized[1]) if sized else 0
        text, end, _ = data[:size].decode("latin-1").partition("\nend_head")
        if not end or size > len(data):
            raise ValueError("its header is cut off, or lacks its size or end_head")
        fields = dict(_FIELD.findall(text))
        coding = fields.get("sample_coding", "pcm").lower().removesuffix(",")
        byte_format = fields.get("sample_byte_format", "")
        pcm_width = 4 if len(byte_format) == 4 else 2
        fields.setdefault("sample_n_bytes", pcm_width if coding.startswith("pcm") else 1)

        def number(name: str, least: int = 1) -> int:
            found = str(fields.get(name, ""))
            if not re.fullmatch(r"\+?\d{1,18}(\.\d*)?", found) or float(found) < least:
                raise ValueError(f"its {name} is {found[:40]!r}, and must be {least} or more")
            return int(float(found))

        frames = number("sample_count", least=0)
        channels, rate, width = map(number, ("channel_count", "sample_rate", "sample_n_bytes"))
        return cls(size, frames, channels, rate, width, coding, byte_format)

    @property
    def sample_bytes(self) -> int:
        """What `sample_count` declares, when the samples are not shortened."""
        return self.frames * self.channels * self.width


def is_seekable(head: bytes, file_size: int) -> bool:
    """Whether libsndfile can open the file itself. It reads only the plainest headers rightly."""
    if not all(field in head for field in _PLAIN_FIELDS):
        return False
    header = Header.of(head)
    is_plain = header.coding in ("pcm", "ulaw", "alaw") and b";" not in head[: header.size]
    return is_plain and header.size + header.sample_bytes == file_size


def open_sphere(path: Path, data: bytes, uncounted: bool) -> soundfile.SoundFile:
    """The file's samples, unless it is cut off. sph2pipe reads the `uncounted` ones too."""
    header = Header.of(data)
    limits.check_sample_rate(path, header.rate)
    limits.check_count(path, header.channels, _MOST_CHANNELS, "channels")
    limits.check_claim(path, "its samples", (header.frames, header.channels), 4)
    samples = data[header.size :]
    if "embedded-shorten" in header.coding or samples.startswith(_SHORTEN):
        header, samples = _unshortened(header, samples)
    subtype = _SUBTYPES.get((header.coding, header.width))
    if subtype is None:
        raise ValueError(f"{8 * header.width}-bit {header.coding[:40]!r} is not supported")
    endian = _ENDIANS.get(header.byte_format) if header.width > 1 else "FILE"
    if endian is None:
        raise ValueError(f"its sample_byte_format is {header.byte_format[:40]!r}, not 01 or 10")
    found = len(samples) // (header.channels * header.width)
    if header.frames - found > _MISCOUNT_SECONDS * header.rate:
        raise ValueError(f"it is cut off after {found:,} of {header.frames:,} samples")
    # Zeros after the declared samples only fill a block of the file.
    if not (uncounted and samples[header.sample_bytes :].strip(b"\0")):
        samples = samples[: header.sample_bytes]
    stream = io.BytesIO(samples)
    return soundfile.SoundFile(stream, "r", header.rate, header.channels, subtype, endian, "RAW")


def _unshortened(header: Header, stream: bytes) -> tuple[Header, bytes]:
    """16-bit samples, and their header. desphere's `transcode` would stop at `sample_count`."""
    from desphere import g711, native_available, shorten

    if native_available():
        import desphere_native

        channels, _, samples = desphere_native.shorten_to_pcm(stream)
    else:
        values, kind, channels = shorten.decode(stream)
        if kind == "ulaw":
            samples = g711.expand(bytes(values), g711.ULAW_TABLE)
        else:
            samples = np.clip(values, -(2**15), 2**15 - 1).astype("<i2").tobytes()
    if channels != header.channels:
        raise ValueError(f"it has {channels} channels, and its channel_count is {header.channels}")
    return replace(header, width=2, coding="pcm", byte_format="01"), bytes(samples)
