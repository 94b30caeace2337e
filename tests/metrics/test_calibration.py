import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve

from seqexp.metrics.calibration import Calibration


def test_the_bins_are_scikit_learns_and_their_intervals_wilsons():
    random = np.random.default_rng(0)
    p = random.random(500)
    true = (random.random(500) < p**2).astype(int)
    bins = Calibration.of(true, np.column_stack([1 - p, p]), ["no", "yes"], 1).bins()
    expected = calibration_curve(true, p, n_bins=10, strategy="quantile")
    np.testing.assert_allclose([bins.observed, bins.predicted], expected)
    ends = binomtest(round(50 * bins.observed[6]), 50).proportion_ci(method="wilson")
    assert (bins.low[6], bins.high[6]) == pytest.approx(ends, abs=1e-4)


def test_of_many_classes_the_likeliest_is_judged_and_equal_probabilities_share_a_bin():
    p, true = np.tile([0.2, 0.5, 0.3], (100, 1)), np.arange(100) % 4
    bins = Calibration.of(true, p, ["a", "b", "c"], None).bins()
    assert (bins.predicted.tolist(), bins.observed.tolist()) == ([0.5], [0.25])
