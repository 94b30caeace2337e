"""Audio that would reach the model as silence or as noise."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from seqexp import SeqexpError
from seqexp.data.cache import prepare, prepare_again
from seqexp.data.readers.speech import Speech
from seqexp.data.record import Record
from seqexp.data.sources import Sources
from tests.data.formats import table
from tests.samples.speech import tones

SAID = (tones("abc ab") / 2).astype(np.float32)


def manifest(root, *signals):
    rows = []
    for number, (signal, split) in enumerate(
        zip(signals, ["test", "valid", "train"], strict=False)
    ):
        soundfile.write(root / f"{number}.wav", signal, 8000, "FLOAT")
        rows.append({"path": f"{number}.wav", "text": "ab", "split": split})
    return str(table(root / "all.csv", rows))


@pytest.fixture
def codec(tmp_path):
    return prepare(Speech(root=manifest(tmp_path, SAID[200:], SAID[100:], SAID))).codec


@pytest.mark.parametrize(
    ("gains", "gain"), [([1, -1], 1), ([0.8, -1], 0.9), ([1, 0], 0.5), ([1, -1, -1, 1], 1)]
)
def test_channels_in_antiphase_do_not_cancel(tmp_path, codec, gains, gain):
    channels = SAID[:, None] * np.float32(gains)
    (record,) = Speech(root=manifest(tmp_path, channels)).records()
    for heard in (record.data, codec.accept((channels, 8000)), codec.accept((channels.T, 8000))):
        np.testing.assert_allclose(heard.signal, gain * SAID, atol=1e-6)


def test_unrelated_channels_are_averaged(codec):
    channels = np.random.default_rng(0).uniform(-1, 1, (999, 4)) + np.array([1, -1, 1, -1])
    np.testing.assert_allclose(codec.accept((channels, 8000)).signal, channels.mean(1), atol=1e-6)


def test_a_stream_in_antiphase_gives_the_tokens_of_one_channel(codec):
    stream = codec.streamer()
    pieces = np.split(np.stack([SAID, -SAID], 1), [1000, 1001, 1001, 2000])
    examples = filter(None, [*(stream((piece, 8000)) for piece in pieces), stream(None)])
    whole = codec.encode(Record("", codec.accept((SAID, 8000))), Counter()).tokens["frames"][:]
    np.testing.assert_array_equal(np.concatenate([e.tokens["frames"] for e in examples]), whole)


def test_floats_on_the_scale_of_integers_are_refused_or_divided(tmp_path, codec):
    for take in (codec.accept, codec.streamer()):
        with pytest.raises(SeqexpError, match="divide them by 32768"):
            take((SAID * 32767, 8000))
    root = manifest(tmp_path, SAID * 32768, SAID * 3)
    with pytest.raises(SeqexpError, match=r"0\.wav has samples up to .*full_scale=32768"):
        list(Speech(root=root).records())
    heard = [record.data.signal for record in Speech(root=root, full_scale=32768).records()]
    np.testing.assert_array_equal(heard, [SAID, SAID * 3])


def test_a_quiet_recording_on_the_scale_of_integers_is_divided_too(tmp_path):
    quiet = (SAID * 10 / np.abs(SAID).max()).round()
    (record,) = Speech(root=manifest(tmp_path, quiet), full_scale=32768).records()
    np.testing.assert_array_equal(record.data.signal, quiet / 32768)


def test_a_run_that_began_without_these_rules_keeps_its_own_data(tmp_path, codec):
    def frames(root, codec):
        reader = Speech(root=root)
        test = prepare_again(reader, Sources.of(reader), codec).splits["test"]
        return np.asarray(test.tokens["frames"])

    earlier = replace(codec, settled={})
    silence = frames(manifest(tmp_path, 0 * SAID, SAID[1:], SAID), codec)
    root = manifest(tmp_path, np.stack([SAID, -SAID], 1), SAID[1:], SAID)
    assert not np.array_equal(frames(root, codec), silence)
    root = manifest(tmp_path, np.stack([SAID, -SAID], 1), SAID[1:] * 32768, SAID)
    np.testing.assert_array_equal(frames(root, earlier), silence)
