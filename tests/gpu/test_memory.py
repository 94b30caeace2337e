"""Steps that are divided on the card: by `trainer.recompute_window`, `trainer.memory`, or need."""

import gc
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import seqexp
from seqexp.training.memory import peak_tensor_bytes
from seqexp.training.trainer import Trainer
from tests.gpu.card import (
    CAUSAL,
    LAST,
    PLAIN,
    WIDE,
    close_to,
    each,
    gradient_gap,
    needs_emulator,
    train,
)

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("without_pictures")]

LIMIT = 1_500_000


@each("backbone", CAUSAL)
def test_recomputation_keeps_the_result_also_in_half_precision(tmp_path, backbone):
    case = "ptb", *backbone, WIDE, "batching=padded", "trainer.max_steps=2", *PLAIN
    whole = train(tmp_path / "whole", *case)
    case += ("trainer.recompute_window=8",)
    full = train(tmp_path / "full", *case, device=LAST)
    assert full["division"]["window"] == 8
    assert full["test"]["loss"] == close_to(whole, 1e-4)
    assert gradient_gap(tmp_path / "whole", tmp_path / "full") < 1e-3
    half = train(tmp_path / "half", *case, "trainer.precision=bf16")
    assert half["test"]["loss"] == close_to(whole, 0.02)
    assert gradient_gap(tmp_path / "whole", tmp_path / "half") < 0.1


@pytest.mark.parametrize("model", ["hybrid", "transformer", "conformer"])
@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_activation_checkpoints_keep_the_gradient(tmp_path, model, precision):
    case = "tidigits", f"model={model}", WIDE, "model.num_layers=2", "trainer.max_steps=2"
    case += ("model.dropout=0.2", f"trainer.precision={precision}", *PLAIN)
    train(tmp_path / "whole", *case)
    train(tmp_path / "again", *case, "trainer.checkpoint_activations=true")
    assert gradient_gap(tmp_path / "whole", tmp_path / "again") < 1e-6


@pytest.fixture(scope="module")
def long_lines(tmp_path_factory):
    """The settings of a run that needs several times `LIMIT`, and its result and folder."""
    folder, random = tmp_path_factory.mktemp("long"), np.random.default_rng(0)
    for split in ("train", "valid", "test"):
        lines = (" ".join(random.choice([*"abcdef"], size)) for size in [700, *range(10, 80, 10)])
        (folder / f"ptb.{split}.txt").write_text("\n".join(lines))
    case = "ptb", f"dataset.root={folder}", "model=lstm", "model.num_layers=1", *PLAIN
    case += ("model.hidden_size=32",)
    case += (
        "batching=padded",
        "batching.batch_size=8",
        "trainer.epochs=3",
        "trainer.validate_every=3",
    )
    return case, train(folder / "whole", *case), folder / "whole"


def held(device="cuda"):
    gc.collect()
    return torch.cuda.memory_allocated(device)


@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_a_limit_holds_keeps_the_result_and_resumes_exactly(long_lines, tmp_path, precision):
    case, whole, folder = long_lines
    case = *case, f"trainer.memory={LIMIT}", f"trainer.precision={precision}"
    train(tmp_path / "resumed", *case, "trainer.max_steps=1", device=LAST)
    others = held(LAST)
    limited = train(tmp_path / "limited", *case, device=LAST)
    assert limited["peak_memory_bytes"] - others < LIMIT < whole["peak_memory_bytes"] / 2
    assert limited["division"]["window"]
    assert limited["test"]["loss"] == close_to(whole, 1e-4 if precision == "float32" else 0.02)
    assert gradient_gap(folder, tmp_path / "limited") < (1e-3 if precision == "float32" else 0.1)
    resumed = train(tmp_path / "resumed", *case, device=LAST)
    assert resumed["weights_sha256"] == limited["weights_sha256"]


def test_a_trial_measures_the_same_whatever_garbage_is_waiting():
    def work():
        for _ in range(2 * gc.get_threshold()[0]):
            cycles.append([])  # So many new objects start a collection.
        torch.empty(1 << 18, device="cuda")

    gc.collect()
    cycles, garbage = [], [torch.empty(1 << 17, device="cuda")]
    garbage.append(garbage)
    del garbage
    assert peak_tensor_bytes(work, torch.device("cuda")) == 1 << 20


@contextmanager
def small_card(free):
    """Gives the emulated device's memory, of which only so many bytes are free in the block."""
    from tests.emulator.runtime import usage

    memory = usage()
    before, memory.capacity = memory.capacity, held() + free
    try:
        yield memory
    finally:
        memory.capacity = before


@needs_emulator
def test_a_card_that_is_too_small_divides_training_evaluation_and_predict(
    long_lines, tmp_path, caplog
):
    case, whole, folder = long_lines
    lines = [" ".join("abc" * 700), "a b"]
    with small_card(LIMIT):
        divided = train(tmp_path, *case)
        assert divided["division"]["limits"]
        assert divided["test"]["loss"] == close_to(whole, 1e-4)
        assert gradient_gap(folder, tmp_path) < 1e-3
        caplog.clear()
        predicted = seqexp.load(tmp_path).predict(lines)
        assert "The memory ran out" in caplog.text
    for line, wanted in zip(predicted, seqexp.load(tmp_path).predict(lines), strict=True):
        assert line["perplexity"] == pytest.approx(wanted["perplexity"], rel=1e-4)


@needs_emulator
@pytest.mark.parametrize("strategy", ["padded", "stateful"])
def test_memory_that_another_program_takes_changes_no_result(
    long_lines, tmp_path, monkeypatch, strategy
):
    case = *long_lines[0], f"batching={strategy}", "batching.window=256", "batching.join=false"
    whole, update = train(tmp_path / "whole", *case), Trainer._update

    def crowded(self, step):
        if self.progress.steps == 1:
            memory.capacity = held() + LIMIT // 2
        return update(self, step)

    monkeypatch.setattr(Trainer, "_update", crowded)
    with small_card(100 * LIMIT) as memory:
        divided = train(tmp_path / "divided", *case)
    assert divided["division"]["limits"]
    assert divided["test"]["loss"] == close_to(whole, 1e-4)
