"""Audio files."""

import io
import re
from pathlib import Path

import desphere
import numpy as np
import soundfile

from seqexp.errors import SeqexpError

AUDIO_SUFFIXES = (".wav", ".sph", ".flac", ".ogg", ".mp3")

# Writers that stream a WAV cannot know its size, and claim about 2 or 4 GiB.
_UNKNOWN_SIZE = 0x7FF00000


def read_audio(path: Path) -> tuple[np.ndarray, int]:
    """Float32 samples, averaged over channels, and their rate."""
    try:
        data = path.read_bytes()
        # libsndfile reads neither shortened SPHERE nor notices one that is cut off.
        if data.startswith(b"NIST_1A"):
            data = desphere.transcode_bytes(data)
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            samples, rate = file.read(dtype="float32", always_2d=True), file.samplerate
            claim = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
    except (OSError, soundfile.LibsndfileError, desphere.DesphereError) as error:
        cause = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
        raise _broken(path, str(cause).rstrip(".")) from error
    if claim and int(claim[2]) < int(claim[1]) < _UNKNOWN_SIZE:
        raise _broken(path, f"it is cut off after {claim[2]} of {claim[1]} bytes")
    if not len(samples):
        raise _broken(path, "it has no samples")
    if not np.isfinite(samples).all():
        raise _broken(path, "some samples are NaN or infinite")
    return samples.mean(axis=1), rate


def _broken(path: Path, cause: str) -> SeqexpError:
    return SeqexpError(f"Cannot read the audio file {path}: {cause}. Replace or remove it.")
