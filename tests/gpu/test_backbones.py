"""Every backbone on the card."""

import pytest
import torch

from seqexp.models.block import Block
from tests import harness
from tests.gpu.card import BACKBONES, CAUSAL, LAST, PLAIN, WIDE, close_to, each, gradient_gap, train

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("without_pictures")]


def until(steps, folder, *case, device="cuda"):
    return train(folder, *case, WIDE, *PLAIN, f"trainer.max_steps={steps}", device=device)


@pytest.mark.usefixtures("no_skipped_steps")
@each("backbone", BACKBONES)
def test_a_packed_run_resumes_exactly_and_agrees_with_the_cpu_and_with_half_precision(
    tmp_path, backbone
):
    case = "tidigits", *backbone, "batching=packed"
    whole = until(4, tmp_path / "whole", *case)
    until(2, tmp_path / "resumed", *case)
    assert until(4, tmp_path / "resumed", *case)["weights_sha256"] == whole["weights_sha256"]
    assert until(4, tmp_path / "cpu", *case, device="cpu")["test"]["loss"] == close_to(whole, 1e-3)
    assert gradient_gap(tmp_path / "cpu", tmp_path / "whole") < 1e-2
    for precision, strategy in [("bf16", "packed"), ("fp16", "padded")]:
        settings = *case, f"batching={strategy}", f"trainer.precision={precision}"
        half = until(4, tmp_path / precision, *settings, device=LAST)
        assert half["weights_sha256"] != whole["weights_sha256"]
        assert half["test"]["loss"] == close_to(whole, 0.02)
        assert gradient_gap(tmp_path / "whole", tmp_path / precision) < 0.1


@each("backbone", CAUSAL)
@pytest.mark.usefixtures("no_skipped_steps")
def test_carried_state_follows_the_cpu_and_resumes_there_from_half_precision(tmp_path, backbone):
    """The stop falls where lanes hold state."""
    case = "ptb", *backbone, "batching=stateful"
    whole = until(5, tmp_path / "whole", *case)
    assert until(5, tmp_path / "cpu", *case, device="cpu")["test"]["loss"] == close_to(whole, 1e-3)
    assert gradient_gap(tmp_path / "cpu", tmp_path / "whole") < 1e-2
    until(3, tmp_path / "moved", *case, "trainer.precision=bf16")
    moved = until(5, tmp_path / "moved", *case, "trainer.precision=bf16", device="cpu")
    assert moved["steps"] == 5
    assert gradient_gap(tmp_path / "whole", tmp_path / "moved") < 0.1


@pytest.mark.parametrize("model", ["lstm", "qrnn", "transformer", "hybrid"])
def test_state_passing_resumes_exactly_in_half_precision(tmp_path, model):
    case = [
        "ptb",
        f"model={model}",
        "batching=packed",
        "trainer.state_passing=0.9",
        "optim.ema=0.9",
    ]
    case += ["trainer.precision=bf16"]
    whole = until(4, tmp_path / "whole", *case)
    until(2, tmp_path / "resumed", *case)
    assert until(4, tmp_path / "resumed", *case)["weights_sha256"] == whole["weights_sha256"]


@pytest.mark.parametrize("model", ["mingru", "mamba2", "deltanet", "hybrid", "tcn"])
def test_the_residual_stream_of_blocks_stays_in_float32(model):
    backbone = harness.experiment("ptb", f"model={model}", WIDE).backbone(8).cuda()
    seen = set()
    for block in backbone.modules():
        if isinstance(block, Block):
            block.register_forward_hook(lambda _, x, y: seen.update([x[0].dtype, y[0].dtype]))
    with torch.autocast("cuda", torch.bfloat16):
        backbone(torch.randn(2, 9, 8, device="cuda"), torch.tensor([9, 5], device="cuda"))
    assert seen == {torch.float32}


def test_the_residual_stream_of_the_cnn_stays_in_float32():
    backbone = harness.experiment("ptb", "model=cnn", "model.bag_size=0", WIDE).backbone(8).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        y, _, _ = backbone(torch.randn(1, 9, 8, device="cuda"), torch.tensor([9], device="cuda"))
    assert not y.float().equal(y.bfloat16().float())
