"""Packed attention through the variable-length kernels.

Without a GPU, mocks that follow PyTorch's CUDA sources play the operators. That tests only our use
of their arguments.
"""

from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch

from seqexp.models import packed_attention
from seqexp.models.kernels import attention_varlen as varlen
from seqexp.models.kernels.self_check import agrees
from seqexp.models.packing import Packing
from seqexp.models.transformer import BiTransformer, Transformer

CPU = torch.device("cpu")
LENGTHS = [5, 0, 90, 1, 33]


def windowed(query, key, value, offsets, left, right):
    """A side of -1 is unlimited."""
    outputs = []
    for start, stop in pairwise(offsets.tolist()):
        assert stop > start
        distance = torch.arange(stop - start)[:, None] - torch.arange(stop - start)
        mask = ((distance <= left) | (left < 0)) & ((-distance <= right) | (right < 0))
        parts = (x[start:stop].transpose(0, 1) for x in (query, key, value))
        outputs.append(torch.nn.functional.scaled_dot_product_attention(*parts, mask))
    return torch.cat(outputs, 1).transpose(0, 1)


def flash(*arguments, window_size_left, window_size_right):
    query, key, value, offsets, _, longest, _, _, causal, _ = arguments
    assert offsets.dtype == torch.int32
    assert longest == offsets.diff().max()
    right = 0 if causal else window_size_right
    return (windowed(query, key, value, offsets, window_size_left, right),)


def efficient(query, key, value, bias, offsets, *rest, window_size=None):
    mask_type = rest[4]
    assert mask_type or not window_size
    sides = (window_size or 0) - 1, 0 if mask_type else -1
    return windowed(query[0], key[0], value[0], offsets, *sides)[None], *[torch.zeros(1)] * 5


@torch.enable_grad()
def efficient_backward(gradient, *arguments, window_size=None):
    inputs = [x.detach().requires_grad_() for x in arguments[:3]]
    rest = *arguments[5:9], 0.0, arguments[13]
    output = efficient(*inputs, None, *rest, window_size=window_size)[0]
    return *torch.autograd.grad(output, inputs, gradient), None


@pytest.fixture
def operators(monkeypatch):
    """Each first passes its arguments through the real operator's schema."""

    def checked(name, play):
        def call(*arguments, **keywords):
            schema = getattr(torch.ops.aten, name).default._schema
            assert torch._C._check_schema_allow_fake_script_object(schema, *arguments, **keywords)
            return play(*arguments, **keywords)

        return call

    plays = {
        "_flash_attention_forward": flash,
        "_efficient_attention_forward": efficient,
        "_efficient_attention_backward": efficient_backward,
    }
    played = SimpleNamespace(**{name: checked(name, play) for name, play in plays.items()})
    monkeypatch.setattr(varlen, "aten", played)
    return played


def outputs_and_gradient(model, x):
    x = x.detach().requires_grad_()
    y, _ = model.forward_packed(x, Packing.of(LENGTHS, x.device))
    return y.cpu(), torch.autograd.grad(y[:, 0].sum(), x)[0].cpu()


CASES = [
    (kernel, kind, context)
    for kernel in (varlen._flash, varlen._Efficient.apply)
    for kind in (Transformer, BiTransformer)
    for context in (None, 1, 7)
    if kernel is varlen._flash or kind.causal or not context
]


@pytest.mark.usefixtures("operators")
@pytest.mark.parametrize(("kernel", "kind", "context"), CASES)
def test_one_call_equals_the_groups(kernel, kind, context, monkeypatch):
    model, x = kind(3, 16, heads=2, context=context), torch.randn(sum(LENGTHS), 3)
    expected = outputs_and_gradient(model, x)
    monkeypatch.setattr(packed_attention, "kernel_for", lambda *_: kernel)
    monkeypatch.delattr(packed_attention, "_grouped")
    torch.testing.assert_close(outputs_and_gradient(model, x), expected)
    trial = kernel, torch.float32, 8, context and 40, kind.causal
    assert agrees("The kernel", varlen._comparison, CPU, *trial)


def test_a_backward_pass_that_drops_the_window_is_caught(operators):
    operators._efficient_attention_backward = lambda *given, **_: efficient_backward(*given)
    trial = varlen._Efficient.apply, torch.float32, 16, 40, True
    assert not agrees("The kernel", varlen._comparison, CPU, *trial)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("context", [None, 7])
def test_a_card_has_a_kernel_that_gives_what_the_cpu_does(context, dtype):
    if not torch.backends.cuda.is_flash_attention_available():
        pytest.skip("this build of PyTorch has no attention kernels for CUDA")
    assert varlen.kernel_for(torch.ones(9, 2, 16, dtype=dtype, device="cuda"), context, True)
    model, x = Transformer(3, 32, heads=2, context=context), torch.randn(sum(LENGTHS), 3)
    expected = outputs_and_gradient(model, x)
    with torch.autocast("cuda", torch.bfloat16, enabled=dtype == torch.bfloat16):
        found = outputs_and_gradient(model.cuda(), x.cuda())
    tolerance = 1e-3 if dtype == torch.float32 else 0.1
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=0, check_dtype=False)
