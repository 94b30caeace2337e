"""The LSTM, the BiLSTM and the GRU give the same by every path."""

import math

import pytest
import torch
from torch.nn.utils import prune

from seqexp.batching.batch import mask_of
from seqexp.models import recurrent
from seqexp.models.backbone import map_state
from seqexp.models.bilstm import BiLSTM
from seqexp.models.gru import GRU
from seqexp.models.kernels import rnn
from seqexp.models.lstm import LSTM
from seqexp.models.packing import Packing
from tests.models.kernel_tools import Operations

pytestmark = pytest.mark.parametrize("kind", [LSTM, BiLSTM, GRU])

LENGTHS = torch.tensor([4, 9, 0, 1, 9])
REAL = mask_of(LENGTHS, 9)
CLOSE = {"rtol": 1e-5, "atol": 1e-5}


@pytest.fixture
def ragged_calls(monkeypatch):
    calls, run = [], rnn.run_ragged
    monkeypatch.setattr(rnn, "run_ragged", lambda x, *rest: calls.append(len(x)) or run(x, *rest))
    return calls


def prefer_ragged(monkeypatch, prefer=True):
    monkeypatch.setattr(recurrent, "_ragged_is_faster", lambda *_: prefer)


def random_state(model, x):
    shaped = model(x, None)[2]
    return map_state(lambda part: torch.randn_like(part).requires_grad_(), shaped)


def with_gradients(y, model, x, state=None):
    inputs = [x, *model.parameters()]
    map_state(inputs.append, state)
    return y, torch.autograd.grad(y.sin().sum(), inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_packed_equals_padded(kind, dtype, ragged_calls, monkeypatch):
    prefer_ragged(monkeypatch, False)
    model, x = kind(3, 5).to(dtype), torch.randn(5, 9, 3, dtype=dtype, requires_grad=True)
    state = random_state(model, x)
    padded, _, padded_after = model(x, LENGTHS, state)
    assert not ragged_calls
    packed, after = model.forward_packed(x[REAL], Packing.of(LENGTHS.numpy()), state)
    assert ragged_calls == ([23, 23] if dtype == torch.float32 else [])
    ours, theirs = (with_gradients(y, model, x, state) for y in (packed, padded[REAL]))
    torch.testing.assert_close(ours, theirs, **CLOSE)
    assert map_state(torch.Tensor.size, after) == map_state(torch.Tensor.size, padded_after)
    for row, length in enumerate(LENGTHS.tolist() if model.carries_state else []):
        own, ended = (map_state(lambda t, row=row: t[row, None], s) for s in (state, after))
        expected = model(x[row, None, :length], None, own)[2] if length else own
        torch.testing.assert_close(ended, expected, **CLOSE)


@pytest.mark.parametrize("lengths", [LENGTHS, None])
def test_the_padded_path_gives_the_same_by_either_kernel(kind, lengths, ragged_calls, monkeypatch):
    model, x = kind(3, 5), torch.randn(5, 9, 3, requires_grad=True)
    real, state, results = REAL | (lengths is None), random_state(model, x), []
    ragged_calls.clear()
    for prefer in (False, True):
        prefer_ragged(monkeypatch, prefer)
        given = x.masked_fill(~real[..., None], math.nan) if prefer else x
        y, _, after = model(given, lengths, state)
        assert y.isfinite().all()
        results.append([with_gradients(y[real], model, x, state), map_state(lambda t: t[1], after)])
    assert ragged_calls == [real.sum()] * 2
    torch.testing.assert_close(*results, **CLOSE)


def test_a_training_step_leaves_padding_out_and_a_sampling_step_does_not(kind, ragged_calls):
    model = kind(3, 128, 1)
    model(torch.randn(64, 1, 3), torch.ones(64, dtype=torch.long))
    model(torch.randn(5, 9, 3), LENGTHS)
    assert ragged_calls == [23]


def test_dropout_is_called_once_a_layer_on_real_tokens(kind):
    model, shapes = kind(3, 5, 3, dropout=0.5), []
    model.dropout.register_forward_pre_hook(lambda _, given: shapes.append(given[0].shape))
    model(torch.randn(5, 9, 3), LENGTHS)
    model.forward_packed(torch.randn(23, 3), Packing.of(LENGTHS.numpy()))
    assert shapes == [(5, 9, model.output_size)] * 3 + [(23, model.output_size)] * 3


def test_off_the_cpu_it_uploads_once_and_neither_waits_nor_scatters(kind):
    uploads = []

    def upload(arrays, device):
        uploads.append(device)
        return [torch.from_numpy(array).to(device) for array in arrays]

    model, x = kind(3, 5).to("meta"), torch.empty(23, 3, device="meta", requires_grad=True)
    state = random_state(model, torch.empty(5, 2, 3, device="meta"))
    packing = Packing(LENGTHS.numpy(), Packing.of(LENGTHS.numpy(), "meta").offsets, upload)
    with Operations() as seen:
        y, after = model.forward_packed(x, packing, state)
        totals = [y.sum()]
        map_state(lambda part: totals.append(part.sum()), after)
        sum(totals).backward()
    assert len(uploads) == 1 and x.grad.shape == x.shape
    assert {name for name in seen.names if "index" in name or "scatter" in name} == {
        "aten::index_select"
    }


def test_hooks_are_called_on_packed_input(kind):
    model, x, packing = kind(3, 5), torch.randn(23, 3), Packing.of(LENGTHS.numpy())
    layer = [module for module in model.modules() if isinstance(module, recurrent.Layer)][-1]
    prune.l1_unstructured(layer, "weight_hh_l0", 0.5)
    with torch.no_grad():
        layer.weight_hh_l0_orig *= 2
    hooked = model.forward_packed(x, packing)
    prune.remove(layer, "weight_hh_l0")
    torch.testing.assert_close(hooked, model.forward_packed(x, packing))


def test_autocast_leaves_a_cpu_in_float32(kind, monkeypatch):
    prefer_ragged(monkeypatch)
    model, x = kind(3, 5), torch.randn(5, 9, 3, dtype=torch.bfloat16, requires_grad=True)
    expected = with_gradients(model(x.float(), LENGTHS)[0][REAL], model, x)
    with torch.autocast("cpu"):
        packed = model.forward_packed(x[REAL], Packing.of(LENGTHS.numpy()))[0]
        for y in (packed, model(x, LENGTHS)[0][REAL]):
            torch.testing.assert_close(with_gradients(y, model, x), expected)


def test_function_transforms_take_the_vendors_path(kind, monkeypatch):
    prefer_ragged(monkeypatch)
    model, x = kind(3, 5, 1), torch.randn(5, 9, 3, requires_grad=True)
    packing = Packing.of(LENGTHS.numpy())
    for forward in (
        lambda x: model(x, LENGTHS)[0][REAL].sum(dim=0),
        lambda x: model.forward_packed(x[REAL], packing)[0].sum(dim=0),
    ):
        expected = torch.autograd.functional.jacobian(forward, x)
        torch.testing.assert_close(torch.func.jacrev(forward)(x), expected)


def test_it_compiles_and_exports(kind, monkeypatch):
    prefer_ragged(monkeypatch)
    model, x = kind(3, 5, 1), torch.randn(5, 9, 3, requires_grad=True)
    expected = with_gradients(model(x, LENGTHS)[0][REAL], model, x)
    with torch._dynamo.config.patch(allow_rnn=True):
        padded = torch.compile(model, backend="aot_eager", fullgraph=True)(x, LENGTHS)[0][REAL]
        compiled = torch.compile(model.forward_packed, backend="aot_eager")
        packed = compiled(x[REAL], Packing.of(LENGTHS.numpy()))[0]
    for y in (padded, packed):
        torch.testing.assert_close(with_gradients(y, model, x), expected, **CLOSE)
    exported = torch.export.export(model, (x, LENGTHS), strict=False).module()
    torch.testing.assert_close(exported(x, LENGTHS)[0][REAL], expected[0])
