import numpy as np
import pytest

from seqexp.data.readers.speech.features import log_mel, mfcc


@pytest.mark.parametrize("rate", [8000, 20000])
def test_a_tone_peaks_in_the_band_around_its_pitch(rate):
    frames = log_mel(np.sin(2 * np.pi * 1000 * np.arange(rate) / rate), rate, 40)
    mels = np.linspace(*2595 * np.log10(1 + np.array([20, rate / 2]) / 700), 42)[1:-1]
    assert frames.shape == (100, 40)
    assert frames[50].argmax() == np.abs(mels - 1000).argmin()  # 1000 Hz is 1000 mel.


def test_a_frame_does_not_depend_on_its_place_in_a_block():
    samples = np.random.default_rng(0).standard_normal(8000)
    whole, later = log_mel(samples, 8000, 24), log_mel(samples[7 * 80 :], 8000, 24)
    np.testing.assert_array_equal(whole[9:], later[2:])


def test_one_sample_of_silence_gives_one_finite_frame():
    frames = mfcc(log_mel(np.zeros(1), 8000, 24), 13)
    assert frames.shape == (1, 39)
    assert np.isfinite(frames).all()


def test_mfcc_of_a_rising_flat_spectrum():
    frames = mfcc(np.arange(20.0)[:, None] * np.ones(16), 2)
    np.testing.assert_allclose(frames[10], [40, 0, 4, 0, 0, 0], atol=1e-9)
