import numpy as np
import pytest

from seqexp.data.moments import moments


def test_moments_weigh_tokens_not_sequences_and_survive_a_large_mean():
    arrays = [np.array([[1e9 + 1, 0.1]]), np.array([[1e9 + 2, 0.1], [1e9 + 6, 0.1]])]
    mean, deviation = moments(arrays)
    assert mean == pytest.approx([1e9 + 3, 0.1], abs=1e-6)
    assert deviation == pytest.approx([np.std([1, 2, 6]), 1])
