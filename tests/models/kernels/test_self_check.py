"""The comparison of a kernel with its definition, on stand-ins that a CPU can run."""

import re
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from seqexp.models.kernels import ctc_plain, scan_plain, self_check
from seqexp.models.kernels.self_check import Comparison, agrees, noise
from tests.models.kernel_tools import Operations

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def no_verdicts(monkeypatch):
    monkeypatch.setattr(self_check, "_verdicts", {})


def product(a, b):
    return [a @ b]


def fail(error):
    raise error


KERNELS = {
    "right": lambda a, b: [(b.T @ a.T).T],
    "wrong output": lambda a, b: [a @ b + 0.01],
    "wrong gradient": lambda a, b: [a @ b + 0.01 * (a - a.detach())],
    "no gradient": lambda a, b: [a @ b.detach()],
    "nan": lambda a, b: [(a @ b).where(a < 1, torch.nan)],
    "other shape": lambda a, b: [(a @ b)[None]],
    "error": lambda *_: fail(ValueError("no such layout")),
    "full": lambda *_: fail(torch.OutOfMemoryError()),
}


def comparison(device, kind):
    inputs = noise((5, 5), (5, 5), device=device, dtype=torch.float32)
    return Comparison(KERNELS[kind], product, inputs, 1e-5)


def verdict(kind):
    return agrees("The product", comparison, CPU, kind)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("wrong output", "differs from its definition by 0.01"),
        ("wrong gradient", "differs from its definition"),
        ("no gradient", "other shapes"),
        ("nan", "by nan"),
        ("other shape", "other shapes"),
        ("error", "raised ValueError.*no such layout"),
    ],
)
def test_a_faulty_kernel_is_refused_with_one_warning(kind, reason, caplog):
    assert [verdict(kind), verdict("right"), verdict(kind)] == [False, True, False]
    (warning,) = caplog.messages
    assert re.search(f"The product is not used on cpu.*{reason}.*slower", warning)


def test_a_full_device_gives_no_verdict():
    with pytest.raises(torch.OutOfMemoryError):
        verdict("full")
    assert not self_check._verdicts


@pytest.mark.parametrize(
    "mode", [nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_it_neither_sees_nor_changes_the_state_of_its_caller(mode):
    before = torch.get_rng_state()
    with mode(), Operations() as seen:
        assert verdict("right") and not verdict("wrong gradient")
    assert not seen.names
    assert torch.get_rng_state().equal(before)


def test_a_first_use_may_lie_in_a_checkpoint():
    x = torch.randn(3, requires_grad=True)
    y = checkpoint(lambda x: x.sin() if verdict("right") else x, x, use_reentrant=False)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], x.cos())


def test_a_first_use_may_lie_in_a_compiled_graph():
    def function(x):
        return x + verdict("right") + 10 * verdict("wrong gradient")

    compiled = torch.compile(function, fullgraph=True, backend="eager")
    assert compiled(torch.zeros(())) == 1


def test_a_capture_takes_the_definition_and_leaves_the_verdict_open(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert not agrees("The product", comparison, torch.device("cuda"), "right")
    assert not self_check._verdicts


@pytest.mark.parametrize("spoilt", [None, "forward", "backward"])
@pytest.mark.parametrize("plain, settings", [(scan_plain, [5]), (ctc_plain, [])])
def test_an_operator_passes_in_float32_unless_a_pass_is_spoilt(plain, settings, spoilt):
    def spoiling(*tensors, **options):
        getattr(plain, spoilt)(*tensors, **options)
        tensors[-1][-1] *= 0.9

    passes = {"forward": plain.forward, "backward": plain.backward}
    kernels = SimpleNamespace(**{k: spoiling if k == spoilt else v for k, v in passes.items()})

    def comparison(device):
        return plain.comparison(kernels, device, torch.float32, *settings)

    assert agrees("The kernel", comparison, CPU) == (spoilt is None)
