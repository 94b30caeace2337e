"""Sampling one token at a time: an exported graph under ONNX Runtime, against `Model.sample`."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

import seqexp
from benchmarks.timing import Row, Setup, against_first
from seqexp.commands import export
from seqexp.commands.arguments import parse


class Exported:
    def __init__(self, folder: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", options)
        self.state = json.loads((folder / "model.json").read_text(encoding="utf-8"))["state"]

    def sample(self, count: int, length: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        state = {s["name"]: np.zeros([count, *s["shape"][1:]], s["type"]) for s in self.state}
        ids, lengths = np.zeros((count, 1), np.int64), np.ones(count, np.int64)
        for _ in range(length):
            log_probs, *after = self.session.run(None, {"inputs": ids, "lengths": lengths} | state)
            state = dict(zip(state, after, strict=True))
            totals = np.exp(log_probs).cumsum(axis=-1)
            ids = (totals < totals[..., -1:] * random.random((count, 1, 1))).sum(axis=-1)


def measure(setup: Setup) -> Iterator[Row]:
    """Both run on the CPU. The text is one line, so that the model hardly ever ends a sample."""
    root = setup.folder / "input.txt"
    root.write_text("".join(map(chr, np.random.default_rng(0).integers(48, 113, 30_000))))
    settings = "experiment=shakespeare", f"dataset.root={root}", "trainer.baselines=false"
    steps, length = (2, 8) if setup.short else (20, 200)
    for name in ["lstm"] if setup.short else ["lstm", "transformer", "mamba2"]:
        path = setup.train(*settings, f"model={name}", f"trainer.max_steps={steps}")[1]
        export.main(parse("export", [str(path)]))
        model, exported = seqexp.load(path, "trainer.device=cpu"), Exported(path / "export")
        model.sample("A", max_length=8)  # It loads kernels.
        for count in (1, 16):
            contenders = {
                f"{name}, {count} x {length} tokens, sample": partial(
                    _ours, setup, model, count, length
                ),
                "ONNX Runtime": partial(_theirs, setup, exported, count, length),
            }
            yield from against_first(setup.in_turn(contenders), "tokens/s")


def _ours(setup: Setup, model: seqexp.Model, count: int, length: int, seed: int) -> float:
    began = setup.clock()
    lines = model.sample("A", count=count, max_length=length, seed=seed)
    return sum(len(line["sample"]) - 1 for line in lines) / (setup.clock() - began)


def _theirs(setup: Setup, exported: Exported, count: int, length: int, seed: int) -> float:
    return count * length / setup.seconds(lambda: exported.sample(count, length, seed))
