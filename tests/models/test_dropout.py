import pytest
import torch

from seqexp.models.dropout import Dropout, keyed


def test_keyed_masks_have_the_right_rate_and_are_independent_across_calls_and_tokens():
    keys = torch.randint(1 << 31, (50, 40), generator=torch.Generator().manual_seed(0))
    dropout, ones = Dropout(0.25), torch.ones(50, 40, 64)
    with keyed(keys):
        first, second = dropout(ones), dropout(ones)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert (first + second == 0).float().mean() == pytest.approx(0.0625, abs=0.01)
    assert (first[:, 1:] + first[:, :-1] == 0).float().mean() == pytest.approx(0.0625, abs=0.01)
    with keyed(keys[3:5, 10:]):
        assert dropout(ones[3:5, 10:]).equal(first[3:5, 10:])
    assert dropout.eval()(ones).equal(ones)
