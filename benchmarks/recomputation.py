"""Training on one long sequence: at once, recomputed in windows, and with truncated gradients."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import Row, Setup

MODELS = ("lstm", "mamba2", "transformer")
WINDOW = 1024
WAYS = {
    "truncated": f"batching=chunked batching.window={WINDOW} trainer.epochs=3",
    "recomputed": f"batching=padded trainer.recompute_window={WINDOW} trainer.epochs=3",
}


def measure(setup: Setup) -> Iterator[Row]:
    yield from _against_truncation(setup)
    if setup.device.type == "cpu" and sys.platform == "linux":
        yield from _within_a_limit(setup)


def _against_truncation(setup: Setup) -> Iterator[Row]:
    tokens = 2 * WINDOW if setup.short else 64_000
    task = f"dataset=synthetic dataset.train_lengths={tokens} dataset.train_sequences=1"
    task += " dataset.valid_lengths=32 dataset.test_lengths=32 trainer.refit=false"
    task += " model.hidden_size=128 model.num_layers=2 batching.batch_size=1"
    memory: dict[str, int] = {}

    def seconds(model: str, way: str, settings: str, seed: int) -> float:
        result, _ = setup.train(*task.split(), f"model={model}", *settings.split(), f"seed={seed}")
        memory[way] = result["peak_memory_bytes"] or 1
        return result["train_seconds"] / result["epochs"]

    for model in MODELS:
        whole = seconds(model, "whole", "batching=padded trainer.epochs=1", 0)
        times = setup.in_turn({way: partial(seconds, model, way, WAYS[way]) for way in WAYS})
        for way, each in {"whole": whole, **times}.items():
            figure = f"{memory[way] / 1e6:,.0f} MB, {each:.2f} s"
            share, ratio = memory[way] / memory["whole"], each / times["truncated"]
            yield f"{model}, {way}", figure, f"{share:.1%} of the memory, {ratio:.2f}x the time"


def _within_a_limit(setup: Setup) -> Iterator[Row]:
    """A whole process's peak on a million tokens, less that of the same run on a thousand."""
    tokens = 2000 if setup.short else 1_000_000
    for model in MODELS:
        (libraries, _), (peak, result) = (_process(setup, model, n) for n in (1000, tokens))
        figure = f"{(peak - libraries) / 1e6:,.0f} MB above {libraries / 1e6:,.0f} MB"
        step = f"windows of {result['division']['window']}, {result['train_seconds']:.0f} s a step"
        yield f"{model}, {tokens:,} tokens in 1GB", figure, step


def _process(setup: Setup, model: str, tokens: int) -> tuple[int, dict[str, Any]]:
    """One step of a language model on a text of random letters."""
    root, run = setup.folder / str(tokens), setup.folder / f"{model}-{tokens}"
    root.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    for split, size in [("train", tokens), ("valid", 500), ("test", 500)]:
        (root / f"{split}.txt").write_bytes(random.integers(97, 123, size, np.uint8).tobytes())
    settings = f"dataset=text dataset.unit=byte dataset.document=file model={model} batching=packed"
    settings += " model.hidden_size=128 model.num_layers=2 batching.batch_size=1 trainer.device=cpu"
    settings += " trainer.epochs=1 trainer.refit=false trainer.memory=1GB"
    paths = f"dataset.root={root}", f"hydra.run.dir={run}"
    command = [sys.executable, "-m", "seqexp", *settings.split(), *paths]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        peak = _peak_bytes(process)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak, json.loads((run / "result.json").read_text())


def _peak_bytes(process: subprocess.Popen[bytes]) -> int:
    """It is polled, since a run resets Linux's record, and `ru_maxrss` starts at the parent's."""
    peak = 0
    while process.poll() is None:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak = max(peak, 1024 * int(found[1]) if found else 0)
        time.sleep(0.02)
    return peak
