"""The compiled loop and the chunked products, against the token-by-token definition."""

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence
from torch.utils._pytree import tree_leaves

from seqexp.models.kernels import linear_attention_chunked as chunked
from seqexp.models.kernels import threads
from seqexp.models.kernels.linear_attention import Inputs, definition
from seqexp.models.kernels.linear_attention_numba import attend
from seqexp.models.kernels.spans import Spans
from seqexp.models.packing import Packing
from tests.models.kernel_tools import CUDA, Operations

LENGTHS = [0, 17, 150, 1, 16, 0, 64, 33]
RULES = pytest.mark.parametrize("delta", [False, True], ids=["sum", "delta rule"])


@pytest.fixture(params=["in turn", "by a scan"])
def carrying(request, monkeypatch):
    """Small chunks give short sequences many steps."""
    if request.param == "by a scan":
        monkeypatch.setattr(chunked, "CHUNK", 4)
        monkeypatch.setattr(chunked, "FEW_STEPS", 1)


def problem(lengths, groups=3, keys=5, size=7, fading=0.1):
    torch.manual_seed(0)
    tokens, heads = sum(lengths), 3
    query, key = normalize(torch.randn(2, tokens, groups, keys), dim=-1)
    decay, beta = -fading * torch.rand(tokens, heads), 2 * torch.rand(tokens, heads)
    value, state = torch.randn(tokens, heads, size), torch.randn(len(lengths), heads, keys, size)
    return query, key, value, decay, beta, state


def by_definition(inputs, state, delta, lengths):
    outputs, states = [], list(state.split(1))
    for row, parts in enumerate(zip(*(x.split(lengths) for x in inputs), strict=True)):
        if lengths[row]:
            output, states[row] = definition(Inputs(*(x[None] for x in parts)), states[row], delta)
            outputs.append(output[0])
    return torch.cat(outputs), torch.cat(states)


def by_loop(inputs, state, delta, lengths):
    packing = Packing.of(lengths)
    return attend(inputs, state, delta, Spans(packing.starts, packing.lengths))


def by_packed_chunks(inputs, state, delta, lengths):
    packing = Packing.of(lengths, state.device)
    return chunked.packed(inputs, state, delta, packing, packing.derived(chunked.chunk_indices))


def by_padded_chunks(inputs, state, delta, lengths):
    inputs = inputs.map(lambda x: pad_sequence(x.split(lengths), batch_first=True))
    output, state = chunked.padded(inputs, state, delta)
    return torch.cat([row[:length] for row, length in zip(output, lengths, strict=True)]), state


def results(way, tensors, delta, lengths, *kind):
    """The outputs, the state, and the gradient of everything."""
    tensors = [tensor.to(*kind).detach().requires_grad_() for tensor in tensors]
    found = way(Inputs(*tensors[:5]), tensors[5], delta, lengths)
    loss = sum((x * torch.arange(x.numel()).sin().to(x).view(x.shape)).sum() for x in found)
    return [x.detach().cpu().double() for x in (*found, *torch.autograd.grad(loss, tensors))]


def assert_agrees(way, tensors, delta, lengths, *kind):
    expected = results(by_definition, tensors, delta, lengths, torch.float64)
    share = 1e-12 if torch.float64 in kind else 2e-5
    for actual, true in zip(results(way, tensors, delta, lengths, *kind), expected, strict=True):
        torch.testing.assert_close(actual, true, rtol=0, atol=share * true.abs().max() + 1e-20)


@RULES
@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize("keys, size", [(1, 1), (5, 7), (8, 32), (9, 70)])
def test_the_loop_is_the_definition(delta, groups, keys, size):
    assert_agrees(by_loop, problem(LENGTHS, groups, keys, size), delta, LENGTHS, torch.float32)


@RULES
@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize("lengths", [LENGTHS, [1], [128, 130]], ids=str)
@pytest.mark.parametrize("way", [by_packed_chunks, by_padded_chunks])
def test_the_chunks_are_the_definition(way, lengths, groups, device, delta, carrying):
    assert_agrees(way, problem(lengths, groups), delta, lengths, device, torch.float64)


@RULES
@pytest.mark.parametrize("way", [by_loop, by_packed_chunks])
@pytest.mark.parametrize("fading", [0, 200])
def test_float32_keeps_its_digits_without_decay_and_with_a_sudden_one(way, fading, delta, carrying):
    assert_agrees(way, problem([300], fading=fading), delta, [300], torch.float32)


@RULES
def test_without_gradients_the_loop_gives_the_same(delta):
    tensors = problem(LENGTHS, groups=1, size=70)
    found = by_loop(Inputs(*tensors[:5]), tensors[5], delta, LENGTHS)
    expected = results(by_loop, tensors, delta, LENGTHS, torch.float32)[:2]
    assert all(a.double().equal(b) for a, b in zip(found, expected, strict=True))


@RULES
def test_empty_sequences_keep_their_state_in_the_loop(delta):
    tensors = problem([0, 0])
    output, state, *_ = results(by_loop, tensors, delta, [0, 0], torch.float32)
    assert output.shape == (0, 3, 7)
    assert state.equal(tensors[5].double())


@RULES
@pytest.mark.parametrize("way", [by_packed_chunks, by_padded_chunks])
@pytest.mark.parametrize("spoilt", range(6), ids=[*Inputs._fields, "state"])
def test_not_even_nan_crosses_a_boundary_in_the_chunks(spoilt, way, delta, carrying):
    tensors, tokens = problem(LENGTHS), torch.from_numpy(Packing.of(LENGTHS).sequences == 2)
    inside = {sum(LENGTHS): tokens, len(LENGTHS): torch.arange(len(LENGTHS)) == 2}
    clean = results(way, tensors, delta, LENGTHS, torch.float32)
    tensors[spoilt][inside[len(tensors[spoilt])]] = torch.nan
    found = results(way, tensors, delta, LENGTHS, torch.float32)
    assert found[0][tokens].isnan().all()
    for actual, expected in zip(found, clean, strict=True):
        outside = ~inside[len(actual)]
        assert actual[outside].equal(expected[outside])


@RULES
def test_not_even_nan_crosses_a_boundary_in_the_loop(delta):
    tensors, inside = problem(LENGTHS), torch.from_numpy(Packing.of(LENGTHS).sequences == 2)
    tensors[2][inside] = torch.nan
    output, state, d_query, *_ = results(by_loop, tensors, delta, LENGTHS, torch.float32)
    for values in (output, d_query):
        assert values.isnan().flatten(1).any(dim=1).equal(inside)
    assert state.isnan().flatten(1).any(dim=1).nonzero().tolist() == [[2]]


@RULES
def test_threads_change_no_bit(delta, monkeypatch):
    tensors = problem(LENGTHS, groups=1)
    expected = results(by_loop, tensors, delta, LENGTHS, torch.float32)
    monkeypatch.setattr(threads, "THREAD_WORK", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    actual = results(by_loop, tensors, delta, LENGTHS, torch.float32)
    assert all(map(torch.equal, actual, expected))


def test_an_error_on_a_thread_is_raised(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    with pytest.raises(ZeroDivisionError):
        threads.share_out(
            lambda share: [1 / int(task) for task in share], np.array([1, 0]), 1 << 30
        )


@pytest.mark.parametrize("lengths", [[3, 3], [5], [6, -1]], ids=str)
def test_the_loop_refuses_what_it_would_read_beyond(lengths):
    *inputs, state = problem([3, 2])
    with pytest.raises(ValueError, match="do not fit"):
        by_loop(Inputs(*inputs), state, True, lengths)


@RULES
@pytest.mark.parametrize("way", [by_packed_chunks, by_padded_chunks])
def test_the_chunks_take_memory_in_proportion_to_the_length(way, delta):
    def given_to_operations(tokens):
        *inputs, state = (x.to("meta").requires_grad_() for x in problem([tokens]))
        with Operations() as seen:
            way(Inputs(*inputs), state, delta, [tokens])[0].sum().backward()
        return sum(x.numel() for x in tree_leaves(seen.arguments) if isinstance(x, torch.Tensor))

    assert given_to_operations(32_768) < 16.01 * given_to_operations(2048)


@pytest.mark.slow
@RULES
def test_padded_chunks_compile_to_one_graph(delta, carrying):
    torch.compiler.reset()
    compiled = torch.compile(chunked.padded, fullgraph=True, backend="aot_eager")

    def way(inputs, state, delta, _):
        output, state = compiled(inputs.map(lambda x: x[None]), state, delta)
        return output[0], state

    assert_agrees(way, problem([70]), delta, [70], torch.float64)


def test_chunks_pad_to_less_than_twice_the_tokens():
    lengths = [3] * 500 + [900] + [0] * 100
    indices = chunked.chunk_indices(Packing.of(lengths))
    assert len(indices["chunked", "there", "index"]) < 2 * sum(lengths)
