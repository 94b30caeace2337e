"""The choice between cuDNN's packed and padded calls. In float64, a CPU makes the same calls."""

from dataclasses import replace

import pytest
import torch

from seqexp.models.bilstm import BiLSTM
from seqexp.models.gru import GRU
from seqexp.models.kernels import rnn_vendor
from seqexp.models.lstm import LSTM
from seqexp.models.packing import Packing


@pytest.mark.parametrize("backbone", [LSTM, GRU, BiLSTM])
@pytest.mark.parametrize("longest", [4, 100])
def test_packed_sequences_may_take_the_padded_call(backbone, longest, monkeypatch):
    monkeypatch.setattr(rnn_vendor, "LONGEST", longest)
    model, x = backbone(3, 5).double(), torch.randn(17, 3, dtype=torch.float64, requires_grad=True)
    packing = replace(Packing.of([2, 0, 9, 6]), wants_state=False)

    def results():
        y, state = model.forward_packed(x, packing)
        assert state is None
        return y, torch.autograd.grad(y.square().sum(), [x, *model.parameters()])

    expected = results()
    monkeypatch.setattr(rnn_vendor, "pads", lambda *_: True)
    torch.testing.assert_close(results(), expected)


def test_a_gpu_pads_only_small_layers_with_bounded_padding_and_no_state():
    def pads(lengths=(9, 5, 1), size=128, wants_state=False, device="cuda"):
        packing = replace(Packing.of(lengths), wants_state=wants_state)
        return rnn_vendor.pads(torch.device(device), packing, size)

    assert pads()
    assert not pads(size=129)
    assert not pads(lengths=[90, 1, 1, 1])
    assert not pads(wants_state=True)
    assert not pads(device="cpu")
