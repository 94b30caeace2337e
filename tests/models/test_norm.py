"""The CPU kernel of RMS normalisation, against PyTorch's function in float64."""

import pytest
import torch
from torch.nn.functional import rms_norm, silu

from seqexp.models.kernels import threads
from seqexp.models.norm import normalise
from tests.models.test_mixers import assert_near
from tests.models.test_packed_backbones import gradients


def by_pytorch(x, weight, epsilon, gate=None):
    return rms_norm(x if gate is None else x * silu(gate), weight.shape, weight, epsilon)


def results(function, rows, size, gated, dtype=torch.float32):
    torch.manual_seed(0)
    shapes = [(rows, size), (size,), *[(rows, size)] * gated]
    x, weight, *gate = inputs = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
    y = function(x, weight, 0.1, *gate)
    return y, *gradients(y, inputs)


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("size", [1, 32, 70])
@pytest.mark.parametrize("rows", [0, 1, 256, 600])
def test_outputs_and_gradients(rows, size, gated):
    case = rows, size, gated
    assert_near(results(normalise, *case), results(by_pytorch, *case, torch.float64))


def test_threads_change_no_bit(monkeypatch):
    expected = results(normalise, 600, 70, True)
    monkeypatch.setattr(threads, "THREAD_WORK", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert all(map(torch.equal, results(normalise, 600, 70, True), expected))


def test_a_weight_of_another_size_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        normalise(torch.ones(2, 40), torch.ones(3), 0.1)
