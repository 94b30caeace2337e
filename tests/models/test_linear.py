"""The tiled linear layer against PyTorch's, on any processor that oneDNN runs on."""

import pytest
import torch
from torch import nn

from seqexp.models import linear

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(linear, "_is_faster", lambda: True)


def both(bias=True):
    ours, theirs = linear.Linear(130, 140, bias), nn.Linear(130, 140, bias)
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


def assert_alike(work, layers):
    for found, expected in zip(*map(work, layers), strict=True):
        torch.testing.assert_close(found, expected, atol=1e-5 * expected.abs().max().item(), rtol=0)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("loss", [torch.sum, lambda y: y.square().sum()], ids=["sum", "squares"])
@pytest.mark.parametrize("shape", [(256,), (3, 301), (2, 5, 470)])
def test_outputs_and_gradients_of_strided_inputs(shape, loss, bias):
    x = torch.randn(*shape, 260, requires_grad=True)

    def work(layer):
        y = layer(x[..., ::2])
        return y, *torch.autograd.grad(loss(y), [x, *layer.parameters()])

    assert_alike(work, both(bias))


def test_the_gradient_of_a_gradient():
    x = torch.randn(400, 130, requires_grad=True)

    def work(layer):
        (d_x,) = torch.autograd.grad(layer(x).tanh().sum(), x, create_graph=True)
        return torch.autograd.grad(d_x.square().sum(), list(layer.parameters()))

    assert_alike(work, both())


def test_onednn_meets_few_shapes_however_many_the_batches_have(monkeypatch):
    shapes, operator = set(), torch.ops.mkldnn._linear_pointwise

    def recording(x, weight, *rest):
        shapes.add((x.shape, weight.shape))
        return operator(x, weight, *rest)

    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", recording)
    for rows in range(250, 1000, 37):
        both()[0](torch.randn(rows, 130, requires_grad=True)).sum().backward()
    assert len(shapes) == 3 * 3


def test_autocast_still_applies():
    with torch.autocast("cpu", torch.bfloat16):
        assert both()[0](torch.randn(300, 130)).dtype == torch.bfloat16
