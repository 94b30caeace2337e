"""Training on one long sequence: at once, recomputed in windows, and with truncated gradients."""

from collections.abc import Iterator
from functools import partial

from benchmarks.timing import Row, Setup

MODELS = ("lstm", "mamba2", "transformer")
WINDOW = 1024
WAYS = {
    "truncated": f"batching=chunked batching.window={WINDOW} trainer.epochs=3",
    "recomputed": f"batching=padded trainer.recompute_window={WINDOW} trainer.epochs=3",
}


def measure(setup: Setup) -> Iterator[Row]:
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
        for way, time in {"whole": whole, **times}.items():
            figure = f"{memory[way] / 1e6:,.0f} MB, {time:.2f} s"
            share, ratio = memory[way] / memory["whole"], time / times["truncated"]
            yield f"{model}, {way}", figure, f"{share:.1%} of the memory, {ratio:.2f}x the time"
