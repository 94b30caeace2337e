import pytest
import torch
from torch.nn.utils import prune

from seqexp.models import recurrent
from seqexp.models.kernels import rnn_vendor
from seqexp.models.recurrent import GRULayer, LSTMLayer

pytestmark = pytest.mark.parametrize("kind", [LSTMLayer, GRULayer])


def compare_with_pytorch(kind, run):
    layer, parts = kind(3, 5).double(), 2 if kind is LSTMLayer else 1
    x = torch.randn(4, 9, 3, dtype=torch.float64, requires_grad=True)
    state = [torch.randn(4, 5, dtype=torch.float64, requires_grad=True) for _ in range(parts)]

    def with_gradients(y, after):
        total = sum(part.sin().sum() for part in (y, *after))
        return y, after, torch.autograd.grad(total, [x, *state, *layer.parameters()])

    y, after = layer(x, [s[None] for s in state] if parts == 2 else state[0][None])
    expected = with_gradients(y, [part.reshape(4, 5) for part in after])
    torch.testing.assert_close(with_gradients(*run(layer, x, state)), expected)


def zeros_and_weights(layer):
    return [torch.zeros(1, 1)] * (2 if layer.mode == "LSTM" else 1), list(layer.parameters())


def test_a_sequence_over_the_limit_runs_in_pieces(kind, monkeypatch):
    kernel, widths = recurrent._kernel, []

    def watched(x, state, weights):
        widths.append(x.shape[1])
        return kernel(x, state, weights)

    monkeypatch.setattr(recurrent, "_kernel", watched)
    with torch.no_grad():
        recurrent._run(torch.zeros(1, 65_536, 1), *zeros_and_weights(kind(1, 1)), None)
    assert widths == [65_535, 1]
    monkeypatch.setattr(rnn_vendor, "LONGEST", 4)
    compare_with_pytorch(kind, kind.run)
    assert widths[2:] == [4, 4, 1]


def test_the_operator_equals_pytorchs_layer(kind):
    def run(layer, x, state):
        y, *after = torch.ops.seqexp.recurrence(x, state, list(layer.parameters()), None)
        return y, after

    compare_with_pytorch(kind, run)


@pytest.mark.parametrize("width", [3, 300])
def test_the_operator_is_as_it_declares(kind, width):
    x, parts = torch.randn(4, width, 3, requires_grad=True), 2 if kind is LSTMLayer else 1
    state = [torch.randn(4, 5, requires_grad=True) for _ in range(parts)]
    weights = list(kind(3, 5).parameters())
    torch.library.opcheck(torch.ops.seqexp.recurrence.default, (x, state, weights, None))


def test_hooks_are_called_so_that_a_layer_can_be_pruned(kind):
    layer, x = kind(3, 5), torch.randn(4, 9, 3)
    prune.l1_unstructured(layer, "weight_hh_l0", 0.5)
    with torch.no_grad():
        layer.weight_hh_l0_orig *= 2
    hooked = layer.run(x, layer.run(x)[1])
    prune.remove(layer, "weight_hh_l0")
    torch.testing.assert_close(hooked, layer.run(x, layer.run(x)[1]))


def test_an_exported_layer_needs_no_operator_of_seqexp(kind):
    class Model(kind):
        forward = kind.run

    exported = torch.export.export(Model(3, 5), (torch.randn(4, 2, 3),), strict=False)
    assert not [node for node in exported.graph.nodes if "seqexp" in str(node.target)]
