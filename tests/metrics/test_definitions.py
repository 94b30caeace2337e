import numpy as np
import pytest

from seqexp.metrics.definitions import badness, metric, show


def test_r2_leaves_out_the_unlabelled_and_survives_a_large_mean():
    table = {"reference": [np.nan, 1e12, 1e12 + 2, 1e12 + 4], "squared_error": [0, 1, 0, 1]}
    assert metric("r2")(table) == 0.75


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("r2", {"reference": [0.1] * 3, "squared_error": [1, 2, 3]}),
        ("r2", {"reference": [np.nan], "squared_error": [0]}),
        ("qwk", {"true_rank": [0.1] * 3, "predicted_rank": [0.1] * 3}),
        ("wer", {"word_errors": [2], "words": [0]}),
        ("perplexity", {"loss": [0], "targets": [0]}),
    ],
)
def test_an_undefined_metric_is_nan_and_the_worst(name, table):
    value = metric(name)(table)
    assert np.isnan(value)
    assert badness(name, value) == np.inf


def test_an_error_in_a_small_unit_keeps_its_digits():
    assert show("rmse", 0.0000123456) == "0.0000123"
    assert show("r2", -1e-17) == "0.0000"
