"""Whole runs on the card, with the default optimiser unless a test names another."""

import json
import math

import numpy as np
import pytest
import torch
import torch.distributed as dist

from seqexp.runs.checkpoints import Checkpoints
from seqexp.training import run as running
from seqexp.training.device import configured
from seqexp.training.distributed import World, start_group
from seqexp.training.trainer import Trainer
from tests import harness
from tests.gpu.card import CUDA, DEVICE, WIDE, operations, train

pytestmark = pytest.mark.gpu

both_kinds = pytest.mark.parametrize("strategy", ["bucketed", "stateful"])
speech_and_text = pytest.mark.parametrize("dataset", ["tidigits", "ptb"])

BACKBONES = {
    name: [f"model={name}"]
    for name in ("lstm", "bilstm", "gru", "qrnn", "transformer", "bitransformer", "conformer")
} | {"causal conformer": ["model=conformer", "model.causal=true"]}
each_backbone = pytest.mark.parametrize("backbone", BACKBONES.values(), ids=BACKBONES)


@speech_and_text
@both_kinds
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


def train_without_waiting(folder, monkeypatch, *case):
    step, watched = Trainer._update, []

    def strict_step(self, run):
        # The first step makes the optimiser's state.
        if CUDA and self.progress.steps:
            torch.cuda.set_sync_debug_mode("error")
        try:
            step(self, run)
        finally:
            if CUDA:
                torch.cuda.set_sync_debug_mode("default")
        watched.append(torch.get_deterministic_debug_mode())

    monkeypatch.setattr(Trainer, "_update", strict_step)
    train(folder, *case, WIDE, "trainer.max_steps=6")
    assert watched == [2] * 6


@speech_and_text
@both_kinds
@pytest.mark.parametrize(
    ("model", "precision"),
    [(model, "float32") for model in ("lstm", "gru", "qrnn", "transformer", "causal conformer")]
    + [("lstm", "bf16")],
)
def test_a_whole_step_does_not_wait(tmp_path, monkeypatch, dataset, strategy, model, precision):
    case = [f"batching={strategy}", *BACKBONES[model], f"trainer.precision={precision}"]
    train_without_waiting(tmp_path, monkeypatch, dataset, *case)


@each_backbone
def test_a_packed_step_does_not_wait(tmp_path, monkeypatch, backbone):
    train_without_waiting(tmp_path, monkeypatch, "tidigits", "batching=packed", *backbone)


@each_backbone
def test_a_packed_run_resumes_exactly_and_follows_the_padded_one(tmp_path, backbone):
    def until(steps, name, *settings):
        case = [*backbone, WIDE, "optim=sgd", "optim.lr=0.01", f"trainer.max_steps={steps}"]
        return train(tmp_path / name, "tidigits", *case, *settings)

    whole = until(5, "whole", "batching=packed")
    until(2, "resumed", "batching=packed")
    assert until(5, "resumed", "batching=packed")["weights_sha256"] == whole["weights_sha256"]
    padded = until(5, "padded", "batching=padded")
    assert padded["test"]["loss"] == pytest.approx(whole["test"]["loss"], rel=1e-3)
    half = until(5, "half", "batching=packed", "trainer.precision=bf16")
    assert half["test"]["loss"] == pytest.approx(whole["test"]["loss"], rel=0.1)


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
    wanted = f"{kernel}_attention" if CUDA else "flash_attention_for_cpu"
    assert f"aten::_scaled_dot_product_{wanted}_backward" in names
    assert not [name for name in names if "cudnn" in name or "math" in name]
    if deterministic:
        assert train(tmp_path / "second", *case)["weights_sha256"] == first["weights_sha256"]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", ["qrnn", "transformer", "lstm", "causal conformer"])
def test_half_precision_follows_full_precision(tmp_path, precision, model):
    case = ["tidigits", *BACKBONES[model], "batching=stateful", "trainer.epochs=1", "optim=sgd"]
    full = train(tmp_path / "full", *case, "optim.lr=0.01")
    half = train(tmp_path / "half", *case, "optim.lr=0.01", f"trainer.precision={precision}")
    assert half["weights_sha256"] != full["weights_sha256"]
    assert half["test"]["loss"] == pytest.approx(full["test"]["loss"], rel=0.1)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", ["lstm", "gru", "qrnn", "transformer"])
def test_a_half_precision_run_resumes_on_the_cpu(tmp_path, precision, model):
    """The stop falls where lanes hold state."""
    case = ["ptb", f"model={model}", "batching=stateful", f"trainer.precision={precision}"]
    whole = train(tmp_path / "whole", *case)
    train(tmp_path / "moved", *case, "trainer.max_steps=3")
    moved = train(tmp_path / "moved", *case, device="cpu")
    assert moved["steps"] == whole["steps"]
    assert moved["test"]["loss"] == pytest.approx(whole["test"]["loss"], rel=0.1)


@speech_and_text
def test_giving_up_determinism_keeps_the_loss(tmp_path, dataset):
    case = [dataset, WIDE, "trainer.max_steps=5"]
    exact = train(tmp_path / "exact", *case)
    fast = train(tmp_path / "fast", *case, "trainer.deterministic=false")
    assert fast["test"]["loss"] == pytest.approx(exact["test"]["loss"], rel=0.02)
    recorded = json.loads((tmp_path / "fast" / "environment.json").read_text())
    assert recorded["switches"]["tf32_matmul"]
    if CUDA:
        assert recorded["versions"]["cudnn"] == str(torch.backends.cudnn.version())


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("layer", ["Linear", "Conv1d", "LSTM"])
def test_tf32_rounds_only_without_determinism(layer, deterministic):
    torch.manual_seed(0)
    module = getattr(torch.nn, layer)(256, 256, *([3] if layer == "Conv1d" else []))
    x = torch.randn(8, 256, 256)

    def output(dtype, device):
        y = module.to(device, dtype)(x.to(device, dtype))
        return (y[0] if layer == "LSTM" else y).detach().cpu().double()

    case = [f"trainer.device={DEVICE}", f"trainer.deterministic={deterministic}"]
    exact = output(torch.float64, "cpu")
    with configured(harness.experiment("ptb", *case).trainer, World()):
        error = (output(torch.float32, DEVICE) - exact).norm() / exact.norm()
    if deterministic or not CUDA:
        assert error < 2e-5
    # cuDNN may choose a kernel without TF32 even where it is allowed.
    elif layer == "Linear" and torch.cuda.get_device_capability() >= (8, 0):
        assert error > 2e-5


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
    if CUDA:
        on_cpu = train(tmp_path / "cpu", *case, device="cpu")
        assert result["test"]["loss"] == pytest.approx(on_cpu["test"]["loss"], rel=1e-3)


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
    sent = [e.input_shapes for e in events if e.name == f"{'nccl' if CUDA else 'gloo'}:all_reduce"]
    assert sent.count([[alone["parameters"]]]) == 4
