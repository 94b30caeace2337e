"""Plain SPHERE is read without desphere, and gives what desphere would."""

import io
import subprocess
import sys

import desphere
import numpy as np
import pytest
import soundfile

from seqexp import SeqexpError
from seqexp.data.io.audio import PartReader, Span, decode
from tests import harness

FRAMES = 256
NOISE = np.random.default_rng(0).permutation(8 * FRAMES).astype(np.uint8).tobytes()
FIELDS = {
    "sample_count": f"-i {FRAMES}",
    "sample_rate": "-i 8000",
    "channel_count": "-i 1",
    "sample_n_bytes": "-i 2",
    "sample_byte_format": "-s2 01",
}
ONE_BYTE = {"sample_n_bytes": "-i 1", "sample_byte_format": None}
PART = (Span(10, 50, in_samples=True),)


def write(folder, payload, size=1024, **changes):
    lines = [f"{name} {value}" for name, value in (FIELDS | changes).items() if value]
    header = "\n".join(["NIST_1A", f"{size:7}", *lines, "end_head", ""])
    (folder / "a.sph").write_bytes(header.encode().ljust(size) + payload)
    return folder / "a.sph"


@pytest.mark.parametrize(
    ("frame_bytes", "changes"),
    [
        (2, {}),
        (2, {"sample_byte_format": "-s2 10", "sample_coding": "-s3 pcm"}),
        (2, {"size": 2048, "gain": "-r 0.5", "remark": "-s0", "date": "-s11  9-SEP-1982"}),
        (4, {"channel_count": "-i 2"}),
        (4, {"sample_n_bytes": "-i 4", "sample_byte_format": "-s4 10"}),
        (2, {**ONE_BYTE, "sample_coding": "-s4 alaw", "channel_count": "-i 2"}),
        *((1, {**ONE_BYTE, "sample_coding": f"-s4 {c}"}) for c in ("ulaw", "mu-law", "A-law")),
    ],
)
def test_plain_samples_need_no_desphere(tmp_path, monkeypatch, frame_bytes, changes):
    path = write(tmp_path, NOISE[: FRAMES * frame_bytes], **changes)
    wav = io.BytesIO(desphere.transcode_bytes(path.read_bytes()))
    wanted, rate = soundfile.read(wav, dtype="float32", always_2d=True)
    monkeypatch.setitem(sys.modules, "desphere", None)
    whole, part = decode(path), PartReader().read(path, PART)
    assert (whole.rate, whole.length) == (part.rate, part.length) == (rate, FRAMES)
    np.testing.assert_array_equal(whole.samples, wanted)
    np.testing.assert_array_equal(part.samples, wanted[10:50])


@pytest.mark.parametrize(
    ("changes", "after"),
    [
        ({"sample_count": f"-i {FRAMES // 2}"}, b""),
        ({"sample_count": f"-i {FRAMES - 1}"}, b""),
        ({"sample_count": f"-i {FRAMES + 1}"}, b""),
        ({"sample_count": "-i 0"}, b""),
        ({}, bytes(100)),
        ({"sample_n_bytes": None}, b""),
        ({"speaker": "-s4 Zoë"}, b""),
        ({"sample_rate": "-r 8000.0"}, b""),
        ({"sample_rate": "-i 8000;Hz", ";": "a remark", "; channel_count": "-i 2"}, b""),
    ],
)
def test_untidy_headers_give_all_the_samples(tmp_path, changes, after):
    path = write(tmp_path, NOISE[: 2 * FRAMES] + after, **changes)
    wanted = np.frombuffer(NOISE[: 2 * FRAMES], "<i2")[:, None] / 2**15
    np.testing.assert_array_equal(decode(path).samples, wanted)
    part = PartReader().read(path, (Span(200, 250, in_samples=True),))
    np.testing.assert_array_equal(part.samples, wanted[200:250])
    assert part.rate == 8000


def test_mu_law_has_one_byte_to_a_sample_unless_stated(tmp_path):
    assert decode(
        write(tmp_path, NOISE, sample_n_bytes=None, sample_coding="-s4 ulaw")
    ).length == len(NOISE)


def test_the_speech_reader_does_not_import_desphere():
    program = "import sys, seqexp.data.readers.tidigits; sys.exit('desphere' in sys.modules)"
    subprocess.run(
        [sys.executable, "-c", program], env=harness.subprocess_environment(), check=True
    )


def test_a_recording_without_samples_is_empty(tmp_path):
    assert decode(write(tmp_path, b"", sample_count="-i 0")).length == 0


@pytest.mark.parametrize("count", [4, 2, 5])
def test_shortened_samples(tmp_path, count):
    """The stream is a Rice-coded header, one block of four samples, and the order to stop."""

    def rice(value, width):
        return "0" * (value >> width) + "1" + f"{value % 2**width:0{width}b}"

    # Signed little-endian samples, one channel, blocks of 4, no predictor, no mean, no skipping.
    bits = "".join(rice(3, 2) + rice(value, 3) for value in (5, 1, 4, 0, 0, 0))
    bits += rice(0, 2) + rice(3, 3) + "".join(rice(2 * sample, 4) for sample in (3, 1, 4, 15))
    bits = (bits + rice(4, 2)).ljust(128, "0")
    stream = b"ajkg\2" + int(bits, 2).to_bytes(16)
    coding = "-s26 pcm,embedded-shorten-v2.00"
    path = write(tmp_path, stream, sample_count=f"-i {count}", sample_coding=coding)
    assert (decode(path).samples[:, 0] * 2**15).tolist() == [3, 1, 4, 15]
    part = PartReader().read(path, (Span(1, 3, in_samples=True),))
    assert (part.samples[:, 0] * 2**15).tolist() == [1, 4]


@pytest.mark.parametrize("spans", [(), PART])
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sample_count": "-i 512"}, "cut off after 256 of 512"),
        ({"sample_count": "-i many"}, "sample_count.*'many'"),
        ({"sample_rate": None}, "sample_rate is ''"),
        ({"channel_count": "-i 0"}, "channel_count is '0'"),
        ({"sample_coding": "-s3 gsm"}, "'gsm' is not supported"),
    ],
)
def test_damage_is_named(tmp_path, spans, changes, cause):
    with pytest.raises(SeqexpError, match=rf"audio file .*a\.sph: .*{cause}"):
        PartReader().read(write(tmp_path, NOISE[: 2 * FRAMES], **changes), spans)


def test_the_byte_order_is_not_guessed(tmp_path):
    with pytest.raises(SeqexpError, match="sample_byte_format is ''"):
        decode(write(tmp_path, NOISE[: 2 * FRAMES], sample_byte_format=None))
