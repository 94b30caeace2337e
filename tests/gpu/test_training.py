"""Whole runs on the card, with the default optimiser unless a test names another."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist

from seqexp.runs.checkpoints import Checkpoints
from seqexp.training import occupancy
from seqexp.training import run as running
from seqexp.training.device import configured
from seqexp.training.distributed import World, start_group
from tests import harness
from tests.gpu.card import WIDE, needs_card, operations, train

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("without_pictures")]

speech_and_text = pytest.mark.parametrize("dataset", ["tidigits", "ptb"])


@pytest.mark.parametrize(("dataset", "strategy"), [("tidigits", "bucketed"), ("ptb", "stateful")])
def test_fused_adamw_resumes_exactly_and_agrees_with_the_cpu(tmp_path, dataset, strategy):
    case = [dataset, f"batching={strategy}", WIDE]
    whole = train(tmp_path / "whole", *case)
    with operations() as events:
        train(tmp_path / "resumed", *case, "trainer.max_steps=3")
    assert "aten::_fused_adamw_" in {event.name for event in events}
    assert train(tmp_path / "resumed", *case)["weights_sha256"] == whole["weights_sha256"]
    on_cpu = train(tmp_path / "cpu", *case, device="cpu")
    assert on_cpu["test"]["loss"] == pytest.approx(whole["test"]["loss"], rel=1e-2)
    states = Checkpoints(tmp_path / "whole").load_last()["updater"]["optimiser"].values()
    assert all(state.keys() == {"step", "exp_avg", "exp_avg_sq"} for state in states)
    assert sum(state["exp_avg"].numel() for state in states) == whole["parameters"]


@needs_card("fused attention")
@pytest.mark.parametrize(
    ("strategy", "precision", "deterministic", "kernel"),
    [
        ("bucketed", "float32", True, "efficient"),
        ("bucketed", "bf16", True, "flash"),
        ("bucketed", "bf16", False, "flash"),
        # Carried state needs a mask, which the flash kernel does not take.
        ("stateful", "bf16", True, "efficient"),
        ("stateful", "bf16", False, "efficient"),
    ],
)
def test_attention_runs_on_a_fused_kernel(tmp_path, strategy, precision, deterministic, kernel):
    case = ["ptb", "model=transformer", WIDE, f"batching={strategy}", "trainer.max_steps=3"]
    case += [f"trainer.precision={precision}", f"trainer.deterministic={deterministic}"]
    with operations() as events:
        first = train(tmp_path / "first", *case)
    names = {e.name for e in events if e.name.startswith("aten::_scaled_dot_product")}
    assert f"aten::_scaled_dot_product_{kernel}_attention_backward" in names
    assert not [name for name in names if "cudnn" in name or "math" in name]
    if deterministic:
        assert train(tmp_path / "second", *case)["weights_sha256"] == first["weights_sha256"]


@speech_and_text
def test_giving_up_determinism_keeps_the_loss(tmp_path, dataset):
    case = [dataset, WIDE, "trainer.max_steps=5"]
    exact = train(tmp_path / "exact", *case)
    fast = train(tmp_path / "fast", *case, "trainer.deterministic=false")
    assert fast["test"]["loss"] == pytest.approx(exact["test"]["loss"], rel=0.02)
    recorded = json.loads((tmp_path / "fast" / "environment.json").read_text())
    assert recorded["switches"]["deterministic"] == "off"
    assert recorded["versions"]["cudnn"] == str(torch.backends.cudnn.version())


@speech_and_text
def test_tf32_keeps_the_loss_and_repeats_exactly(tmp_path, dataset):
    case = [dataset, WIDE, "trainer.max_steps=5"]
    exact = train(tmp_path / "exact", *case)
    first, second = (train(tmp_path / name, *case, "trainer.tf32=true") for name in "ab")
    assert first["weights_sha256"] == second["weights_sha256"]
    assert first["test"]["loss"] == pytest.approx(exact["test"]["loss"], rel=0.02)


@needs_card("TF32")
@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("layer", ["Linear", "Conv1d", "LSTM"])
def test_tf32_rounds_only_where_it_is_asked_for(layer, tf32):
    torch.manual_seed(0)
    module = getattr(torch.nn, layer)(256, 256, *([3] if layer == "Conv1d" else []))
    x = torch.randn(8, 256, 256)

    def output(dtype, device):
        y = module.to(device, dtype)(x.to(device, dtype))
        return (y[0] if layer == "LSTM" else y).detach().cpu().double()

    case = ["trainer.device=cuda", f"trainer.tf32={tf32}"]
    exact = output(torch.float64, "cpu")
    with configured(harness.experiment("ptb", *case).trainer, World()):
        error = (output(torch.float32, "cuda") - exact).norm() / exact.norm()
    if not tf32:
        assert error < 2e-5
    # cuDNN may choose a kernel without TF32 even where it is allowed.
    elif layer == "Linear" and torch.cuda.get_device_capability() >= (8, 0):
        assert error > 2e-5


@needs_card("limit on a recurrence's length")
@pytest.mark.parametrize(
    ("model", "strategy"),
    [("lstm", "padded"), ("bilstm", "padded"), ("gru", "padded"), ("bilstm", "packed")],
)
def test_a_sequence_longer_than_cudnn_allows(tmp_path, model, strategy):
    lengths = np.array([70_000, 5, 70_000])
    np.savez(
        tmp_path / "long.npz",
        values=np.random.default_rng(0).normal(size=(lengths.sum(), 3)),
        lengths=lengths,
        tags=np.arange(lengths.sum()) % 2,
        splits=["train", "valid", "test"],
    )
    case = ["arrays", f"dataset.root={tmp_path / 'long.npz'}", "task=tagging", f"model={model}"]
    case += [f"batching={strategy}", "model.num_layers=1", "trainer.epochs=1", "optim=sgd"]
    result = train(tmp_path / "run", *case)
    assert result["tokens"] == result["test"]["targets"] == 70_000
    assert math.isfinite(result["test"]["loss"])
    on_cpu = train(tmp_path / "cpu", *case, device="cpu")
    assert result["test"]["loss"] == pytest.approx(on_cpu["test"]["loss"], rel=1e-3)


@needs_card("NCCL")
def test_the_gradient_goes_through_a_group_of_one(tmp_path, monkeypatch):
    case = ["tidigits", "batching=stateful", "trainer.max_steps=4"]
    alone = train(tmp_path / "alone", *case)
    for backend in ("GLOO", "NCCL"):
        monkeypatch.setenv(f"{backend}_SOCKET_IFNAME", harness.LOOPBACK)
    world = start_group(init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    monkeypatch.setattr(running, "join_world", lambda: world)
    try:
        with operations() as events:
            grouped = train(tmp_path / "grouped", *case)
    finally:
        dist.destroy_process_group()
    assert grouped["weights_sha256"] == alone["weights_sha256"]
    sent = [e.input_shapes for e in events if e.name == "nccl:all_reduce"]
    assert sent.count([[alone["parameters"]]]) == 4


@pytest.mark.parametrize(
    ("rows", "settings", "is_small"),
    [
        (7, [], True),
        (8, [], False),
        (8, ["trainer.accumulate=2"], True),
        (7, ["trainer.device=cpu"], False),
    ],
)
def test_the_log_says_when_a_step_cannot_fill_the_card(
    tmp_path, monkeypatch, caplog, rows, settings, is_small
):
    """With two multiprocessors, a layer of 256 units takes 128 tokens to fill them."""
    two = SimpleNamespace(multi_processor_count=2)
    monkeypatch.setattr(occupancy, "get_device_properties", lambda _: two)
    case = ["ptb", "batching=stateful", f"batching.batch_size={rows}", "batching.window=16"]
    case += ["model=lstm", "model.hidden_size=256", "trainer.max_steps=1", "trainer.device=cuda"]
    running.run(harness.experiment(*case, *settings), tmp_path)
    assert ("takes about 128 tokens" in caplog.text) == is_small


@pytest.mark.parametrize("precision", ["float32", "fp16"])
def test_muon_resumes_exactly(tmp_path, precision):
    case = "ptb", "model=mingru", "optim=muon", f"trainer.precision={precision}"
    whole = train(tmp_path / "whole", *case, "trainer.max_steps=6")
    early = train(tmp_path, *case, "trainer.max_steps=3")
    resumed = train(tmp_path, *case, "trainer.max_steps=6")
    assert early["weights_sha256"] != resumed["weights_sha256"] == whole["weights_sha256"]
