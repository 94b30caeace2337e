"""The calls of flash-linear-attention, against a stand-in with its documented interface."""

import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from seqexp.models.deltanet import DeltaNet
from seqexp.models.kernels import linear_attention_fla as fla
from seqexp.models.kernels import self_check
from seqexp.models.kernels.linear_attention import Inputs, definition
from seqexp.models.mamba2 import Mamba2
from seqexp.models.packing import Packing

MODELS = pytest.mark.parametrize("make", [partial(Mamba2, state_size=16), DeltaNet])
LAYOUTS = pytest.mark.parametrize("packed", [False, True], ids=["padded", "packed"])


class StandIn:
    def __init__(self):
        self.calls, self.error = 0, 0.0

    def __call__(
        self, q, k, v, g, beta=None, scale=None,
        initial_state=None, output_final_state=False, cu_seqlens=None,
    ):  # fmt: skip
        self.calls += 1
        assert q.dtype == k.dtype == v.dtype and initial_state.dtype == torch.float32
        assert q.shape[:3] == k.shape[:3] == v.shape[:3] == g.shape
        q = q * (q.shape[-1] ** -0.5 if scale is None else scale)
        inputs = Inputs(q, k, v, g, torch.ones_like(g) if beta is None else beta).map(
            torch.Tensor.float
        )
        if cu_seqlens is None:
            outputs, state = definition(inputs, initial_state, beta is not None)
        else:
            assert len(q) == 1
            outputs, states = [], list(initial_state.split(1))
            pieces = zip(*(x.split(cu_seqlens.diff().tolist(), 1) for x in inputs), strict=True)
            for row, piece in enumerate(pieces):
                if piece[0].numel():
                    output, states[row] = definition(Inputs(*piece), states[row], beta is not None)
                    outputs.append(output)
            outputs, state = torch.cat(outputs, 1), torch.cat(states)
        return (outputs * (1 + self.error)).to(v.dtype), state if output_final_state else None


@pytest.fixture
def stand_in(monkeypatch):
    kernel = StandIn()
    for name in ("simple_gla", "gated_delta_rule"):
        module = SimpleNamespace(**{f"chunk_{name}": kernel})
        monkeypatch.setitem(sys.modules, f"fla.ops.{name}", module)
    monkeypatch.setattr(fla, "_installed", lambda: True)
    monkeypatch.setattr(self_check, "_verdicts", {})
    return kernel


def outputs(make, packed, half=True, deterministic=False):
    torch.manual_seed(0)
    model, x = make(3, 32, 1, heads=2).cuda(), torch.randn(2, 9, 3).cuda()
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn" if deterministic else "default")
    try:
        with torch.autocast("cuda", torch.bfloat16, enabled=half):
            if packed:
                return model.forward_packed(x.flatten(0, 1), Packing.of([4, 0, 14], "cuda"))[0]
            return model(x, torch.tensor([9, 9]).cuda())[0]
    finally:
        torch.set_deterministic_debug_mode(before)


@LAYOUTS
@pytest.mark.parametrize("delta, groups", [(False, 1), (True, 2)])
@pytest.mark.parametrize("error", [0, 0.2])
def test_the_calls_pass_the_comparison_unless_the_kernel_errs(
    stand_in, error, delta, groups, packed
):
    stand_in.error = error
    settings = torch.bfloat16, delta, packed, (groups, 4), (2, 6)
    assert self_check.agrees("It", fla._comparison, torch.device("cpu"), *settings) == (not error)


@pytest.mark.gpu
@MODELS
@LAYOUTS
def test_only_half_precision_without_determinism_uses_the_kernels(stand_in, make, packed):
    outputs(make, packed, half=False)
    expected = outputs(make, packed, deterministic=True)
    assert stand_in.calls == 0
    torch.testing.assert_close(outputs(make, packed), expected, rtol=0, atol=0.1)
    assert stand_in.calls == 2, "One is the comparison's."


@pytest.mark.gpu
@MODELS
def test_a_wrong_kernel_changes_no_result(stand_in, make, caplog):
    stand_in.error = 0.2
    assert outputs(make, packed=True).equal(outputs(make, packed=True, deterministic=True))
    assert "flash-linear-attention is not used" in caplog.text


@pytest.mark.gpu
@pytest.mark.skipif(not fla._installed(), reason="flash-linear-attention is not installed")
@MODELS
@LAYOUTS
def test_the_package_itself_passes(make, packed, caplog):
    expected = outputs(make, packed, deterministic=True)
    torch.testing.assert_close(outputs(make, packed), expected, rtol=0, atol=0.1)
    assert not caplog.messages
