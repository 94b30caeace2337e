"""The usual ways in which padding reaches a real token, each beside its cure."""

from functools import partial

import pytest
import torch
from torch import nn

import seqexp
from seqexp.checks.backbone import check_backbone

PADDING = "padding changes no output, gradient or statistic"


class TwoWay(seqexp.Backbone):
    causal = carries_state = False

    def __init__(self, input_size, layer, masked=False):
        super().__init__()
        self.output_size, self.layer, self.masked = input_size, layer(input_size), masked
        self.register_buffer("attention_mask", torch.full((3, 3), -torch.inf).triu(1))

    def forward(self, x, lengths, state=None):
        if self.masked:
            x = x * (torch.arange(x.shape[1]) < lengths[:, None])[..., None]
        y = self.layer(x)[0] if isinstance(self.layer, nn.RNN) else self.layer(x.mT).mT
        return y, lengths, None


def convolution(size):
    return nn.Conv1d(size, size, 3, padding="same")


def backwards_too(size):
    return nn.RNN(size, size // 2, batch_first=True, bidirectional=True)


@pytest.mark.parametrize(
    ("layer", "masked", "broken"),
    [
        (convolution, False, PADDING),
        (backwards_too, False, PADDING),
        (nn.BatchNorm1d, False, PADDING),
        # Zeros cure a convolution, but they still pass through a recurrence, and count in a mean.
        (convolution, True, None),
        (backwards_too, True, f"more {PADDING}"),
        (nn.BatchNorm1d, True, f"more {PADDING}"),
        (nn.Identity, False, None),
    ],
)
def test_padding(layer, masked, broken):
    findings = check_backbone(partial(TwoWay, layer=layer, masked=masked), window=4)
    assert next((finding.claim for finding in findings if not finding.holds), None) == broken


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x, lengths, state: x, r"must return \(y, lengths, state\)"),
        (lambda x, lengths, state: (x[..., :2], lengths, state), "its output_size is 6"),
    ],
)
def test_a_wrong_return_is_explained(forward, message):
    wrong = type("Wrong", (TwoWay,), {"forward": staticmethod(forward)})
    with pytest.raises(seqexp.SeqexpError, match=message):
        list(check_backbone(partial(wrong, layer=nn.Identity)))
