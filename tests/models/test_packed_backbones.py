"""`forward_packed` of each backbone, against its `forward`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils._pytree import tree_leaves

from seqexp.models import packed_attention
from seqexp.models.backbone import map_state
from seqexp.models.bilstm import BiLSTM
from seqexp.models.conformer import CausalConformer, Conformer
from seqexp.models.deltanet import DeltaNet
from seqexp.models.dropout import Dropout
from seqexp.models.gru import GRU
from seqexp.models.hybrid import Hybrid
from seqexp.models.lstm import LSTM
from seqexp.models.mamba2 import Mamba2
from seqexp.models.mingru import MinGRU
from seqexp.models.packing import Packing
from seqexp.models.qrnn import QRNN
from seqexp.models.transformer import BiTransformer, Transformer
from tests.models.kernel_tools import CUDA, Operations

NARROW = {
    "qrnn": partial(QRNN, zoneout=0.2),
    "transformer": partial(Transformer, heads=2, context=5),
    "bitransformer": partial(BiTransformer, heads=2),
    "conformer": partial(Conformer, heads=2, kernel_size=5),
    "causal conformer": partial(CausalConformer, heads=2, context=7, kernel_size=4),
    "mingru": MinGRU,
}
"""These make nothing wider than their feed-forward layer."""
USUAL = NARROW | {
    "mamba2": partial(Mamba2, heads=2, state_size=3),
    "deltanet": partial(DeltaNet, heads=2),
    "hybrid": partial(Hybrid, heads=2, context=5),
}
MODELS = USUAL | {
    "full attention": partial(Transformer, heads=2, context=None),
    "qrnn of width 1": partial(QRNN, width=1),
    "qrnn of width 5": partial(QRNN, width=5),
    "transformer of context 1": partial(Transformer, heads=2, context=1),
    "transformer of context 135": partial(Transformer, heads=2, context=135),
    "local bitransformer": partial(BiTransformer, heads=2, context=3),
    "conformer with an even kernel": partial(Conformer, heads=2, context=3, kernel_size=4),
    "conformer with a kernel of 1": partial(Conformer, heads=2, kernel_size=1),
    "causal conformer as it comes": partial(CausalConformer, heads=2),
    "causal conformer of one token": partial(CausalConformer, heads=2, context=1, kernel_size=1),
    "causal conformer, kernel as context": partial(CausalConformer, context=3, kernel_size=3),
}
RECURRENT = {"lstm": LSTM, "bilstm": BiLSTM, "gru": GRU}
"""In float64 they take the vendor's packed call, as on a GPU."""
# These make several groups for attention, and more than one block.
LENGTHS = [0, 3, 300, 1, 0, 0, 140, 2, 17, 9, 0]


def each(models):
    return pytest.mark.parametrize("make", models.values(), ids=models)


def build(make, device="cpu", **settings):
    torch.manual_seed(0)
    return make(3, hidden_size=8, **settings).to(device, torch.float64)


def tokens(lengths, device="cpu"):
    return torch.randn(sum(lengths), 3, dtype=torch.float64, device=device, requires_grad=True)


def one_by_one(model, x, lengths, state):
    outputs, states = [x.new_zeros(0, model.output_size)], []
    for row, sequence in enumerate(x.split(lengths)):
        own = map_state(lambda tensor, row=row: tensor[row : row + 1], state)
        size = torch.tensor([max(1, len(sequence))], device=x.device)
        if len(sequence):
            y, _, own = model(sequence[None], size, own)
            outputs.append(y[0])
        elif own is None:
            own = map_state(torch.zeros_like, model(x.new_zeros(1, 1, 3), size)[2])
        states.append(own)
    return torch.cat(outputs), map_state(joined, *states)


def joined(*rows):
    """A state that grows has zeros in front of its shorter rows."""
    if rows[0].ndim < 2:
        return torch.cat(rows)
    return pad_sequence([row[0].flip(0) for row in rows], batch_first=True).flip(1)


def padded_alike(actual, expected):
    def widened(found, true):
        if found.shape == true.shape:
            return found
        return joined(*found.split(1), *true.split(1))[: len(found)]

    return map_state(widened, actual, expected), map_state(widened, expected, actual)


def carried_state(model, rows, device):
    """Its rows have seen from none to many tokens."""
    lengths = [(0, 70, 2, 1)[row % 4] for row in range(rows)]
    state = one_by_one(model, tokens(lengths, device), lengths, None)[1]
    return map_state(lambda t: t.detach().requires_grad_(t.is_floating_point()), state)


def floats(tree):
    return [leaf for leaf in tree_leaves(tree) if leaf is not None and leaf.is_floating_point()]


def gradients(results, inputs):
    weighted = (
        (part * torch.arange(part.numel()).to(part).sin().view(part.shape)).sum()
        for part in floats(results)
    )
    return torch.autograd.grad(sum(weighted), inputs, retain_graph=True, materialize_grads=True)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("carried", [False, True])
@pytest.mark.parametrize("lengths", [LENGTHS, [1], [0, 0]], ids=["mixed", "one token", "empty"])
@each(MODELS | RECURRENT)
def test_outputs_states_and_gradients_are_those_of_each_sequence_alone(
    make, lengths, carried, device
):
    model, x = build(make, device).eval(), tokens(lengths, device)
    state = carried_state(model, len(lengths), device) if carried else None
    actual = model.forward_packed(x, Packing.of(lengths, device), state)
    expected = one_by_one(model, x, lengths, state)
    assert str(map_state(lambda _: 0, actual[1])) == str(map_state(lambda _: 0, expected[1]))
    actual, expected = padded_alike(actual, expected)
    torch.testing.assert_close(actual, expected)
    inputs = [x, *floats(state), *model.parameters()]
    got = gradients(actual, inputs)
    if sum(lengths):
        wanted, tolerance = gradients(expected, inputs), {}
        if carried and isinstance(model, Transformer) and model.context is None:
            # The zeros in front of a growing state are padding, which a call may keep or drop.
            # They also shift the rotary angles, which are in float32.
            tolerance = {"rtol": 1e-5, "atol": 1e-5}
            for place in range(1, 1 + len(floats(state))):
                for gradient in (got[place], wanted[place]):
                    gradient.mul_(inputs[place] != 0)
        torch.testing.assert_close(got, wanted, **tolerance)
    else:
        assert not any(gradient.any() for gradient in got[-len(list(model.parameters())) :])


@each(USUAL)
def test_dropout_is_called_alike_and_on_real_tokens(make, monkeypatch):
    model, x, calls = build(make, dropout=0.1), tokens(LENGTHS), []
    monkeypatch.setattr(Dropout, "forward", lambda self, x: calls.append((self, x)) or x)
    lengths = torch.tensor(LENGTHS)
    model(pad_sequence(x.split(LENGTHS), batch_first=True), lengths)
    real = torch.arange(max(LENGTHS)) < lengths[:, None]
    padded, calls[:] = [(module, given[real]) for module, given in calls], []
    model.forward_packed(x, Packing.of(LENGTHS))
    assert [module for module, _ in calls] == [module for module, _ in padded] != []
    torch.testing.assert_close([given for _, given in calls], [given for _, given in padded])


@pytest.mark.parametrize("spoilt", [1, 2, 8])
@each(USUAL)
def test_not_even_nan_crosses_a_boundary(make, spoilt):
    model, x, packing = build(make).eval(), tokens(LENGTHS), Packing.of(LENGTHS)
    inside = torch.from_numpy(packing.sequences == spoilt)
    x.detach()[inside] = torch.nan
    y, state = model.forward_packed(x, packing)
    for values in (y, *gradients(y, [x])):
        assert values.isnan().any(dim=1).equal(inside)
    for part in floats(state):
        assert part.isnan().flatten(1).any(dim=1).nonzero().tolist() == [[spoilt]]


@each(USUAL)
def test_autocast_gives_the_dtypes_of_forward(make):
    model, x, states = build(make).float().eval(), tokens([4, 4]).float(), [None, None]
    for _ in range(2):
        with torch.autocast("cpu", torch.bfloat16):
            packed, states[0] = model.forward_packed(x, Packing.of([4, 4]), states[0])
            padded, _, states[1] = model(x.view(2, 4, 3), torch.tensor([4, 4]), states[1])
        expected = padded.flatten(0, 1), states[1]
        torch.testing.assert_close((packed, states[0]), expected, atol=0.05, rtol=0.05)


@each(USUAL)
def test_a_state_may_come_from_another_precision(make):
    model, x, state = build(make).float().eval(), tokens([4, 2]).float(), None
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cpu", dtype):
            y, state = model.forward_packed(x, Packing.of([4, 2]), state)
    assert y.isfinite().all()


@pytest.mark.parametrize("lengths", [[3, 1], [3, 3], [0, 0]], ids=str)
@each(MODELS | RECURRENT)
def test_tokens_that_are_not_the_packings_are_refused(make, lengths):
    with pytest.raises(ValueError, match="do not fit the packing"):
        build(make).forward_packed(tokens([5]), Packing.of(lengths))


@pytest.mark.parametrize("rows", [1, 3])
@each({name: (MODELS | RECURRENT)[name] for name in ("qrnn of width 1", "transformer", "gru")})
def test_a_state_of_other_sequences_is_refused(make, rows):
    model = build(make)
    _, state = model.forward_packed(tokens([rows]), Packing.of([1] * rows))
    with pytest.raises(ValueError, match="do not fit"):
        model.forward_packed(tokens([5]), Packing.of([3, 2]), state)


@each(USUAL | RECURRENT)
def test_a_packing_that_served_for_inference_serves_for_training(make):
    model, x, packing = build(make).eval(), tokens([3, 2]), Packing.of([3, 2])
    with torch.inference_mode():
        expected = model.forward_packed(x, packing)[0]
    y = model.forward_packed(x, packing)[0]
    torch.testing.assert_close(y, expected)
    assert gradients(y, [x])[0].any()


class Sizes(Operations):
    """Also lists the shapes of what operations make."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = super().__torch_dispatch__(operation, types, args, kwargs)
        self.shapes += [leaf.shape for leaf in tree_leaves(result) if torch.is_tensor(leaf)]
        return result


@each(NARROW)
def test_memory_follows_real_tokens(make):
    lengths = [20] * 100 + [4000] + [20] * 100
    model, x = build(make, num_layers=1).float(), tokens(lengths).float()
    with Sizes() as seen:
        gradients(model.forward_packed(x, Packing.of(lengths)), [x])
    # The widest that is needed is the feed-forward layer, at four times the hidden size.
    assert max(shape.numel() for shape in seen.shapes) <= sum(lengths) * 4 * 8


@pytest.mark.parametrize("make", [Transformer, CausalConformer])
def test_a_long_context_makes_no_state_that_is_not_wanted(make):
    lengths = [20] * 100 + [400] + [20] * 100
    model, x = build(make, num_layers=1, heads=1, context=400), tokens(lengths)
    packing = replace(Packing.of(lengths), wants_state=False)
    with Sizes() as seen:
        y, state = model.forward_packed(x, packing)
    assert max(shape.numel() for shape in seen.shapes) < 200 * 399 * 8
    assert state is None
    wanted = model.forward_packed(x, Packing.of(lengths))
    assert torch.equal(y, wanted[0])
    torch.testing.assert_close(model.forward_packed(x, replace(packing, wants_state=True)), wanted)


def step_on_meta(make, lengths):
    """The operations of a second window and the backward pass, and the number of uploads."""
    uploads = []

    def upload(arrays, device):
        uploads.append(arrays)
        return [torch.from_numpy(array).to(device) for array in arrays]

    model, x = build(make, "meta"), tokens(lengths, "meta")
    _, state = model.forward_packed(x, Packing.of(lengths, "meta"))
    packing = replace(Packing.of(lengths, "meta"), upload=upload)
    with Operations() as seen:
        y, state = model.forward_packed(x, packing, state)
        sum(part.sum() for part in floats((y, state))).backward()
    return seen.names, len(uploads)


@each(USUAL)
def test_a_device_gets_one_upload_no_scatter_and_no_work_for_each_sequence(make):
    names, uploads = step_on_meta(make, [0, 40, 39, 38])
    assert uploads == 1
    sorting = "scatter", "index_add", "index_put", "index_copy"
    assert [name for name in names if any(word in name for word in sorting)] == []
    few, many = (step_on_meta(make, [0, 40, 39, 38] * times)[0] for times in (2, 50))
    assert len(few) == len(many)


def test_attention_has_few_groups_and_little_padding():
    lengths = np.random.default_rng(0).lognormal(4, 1.2, 2000).astype(int)
    groups = list(packed_attention._similar_lengths(lengths))
    assert sorted(np.concatenate(groups)) == list(np.flatnonzero(lengths))
    assert len(groups) <= 3 * np.log2(lengths.max())
    assert sum(len(rows) * lengths[rows].max() for rows in groups) < 1.15 * lengths.sum()
