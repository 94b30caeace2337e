"""The gradient of one long sequence: at once, recomputed in windows, and truncated."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.timing import Row, Setup
from seqexp.batching.chunked import Chunked
from seqexp.batching.padded import Padded
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.data.cache import prepare
from seqexp.training.device import Machine
from seqexp.training.division import Division
from seqexp.training.memory import PeakMemory, keeping_memory
from seqexp.training.steps import Step, make_step

MODELS = ("lstm", "mamba2", "transformer")
WINDOW = 1024


def gradient(step: Step) -> torch.Tensor:
    step.task.zero_grad()
    for rows in step.parts():
        step.backward(rows)
    return torch.cat([weight.grad.flatten() for weight in step.task.parameters()]) / step.weight


def measure(setup: Setup) -> Iterator[Row]:
    tokens = 2 * WINDOW if setup.short else 64_000
    sizes = [f"dataset.train_lengths={tokens}", "dataset.test_lengths=64"]
    sizes += [f"dataset.{split}_sequences=1" for split in ("train", "valid", "test")]
    for model in MODELS:
        choices = ["dataset=synthetic", f"model={model}", "model.hidden_size=128"]
        experiment = assemble(compose([*choices, *sizes, "model.num_layers=2"]))
        data = prepare(experiment.reader)
        task, corpus = experiment.build_task(data.codec).to(setup.device), data.splits["train"]
        make = partial(make_step, task.train(), corpus, machine=Machine(setup.device))
        whole = Padded(batch_size=1).plan(corpus.lengths)
        steps = {
            "truncated": make(Chunked(batch_size=1, window=WINDOW).plan(corpus.lengths)),
            "recomputed": make(whole, division=Division(WINDOW)),
            "whole": make(whole),
        }
        with keeping_memory():
            gradient(steps["truncated"])
            gradients, memory = {}, {}
            for name, step in steps.items():
                peak = PeakMemory(setup.device, lambda: 0)
                with peak.step(1, 1):
                    gradients[name] = gradient(step)
                memory[name] = peak.bytes or 1
            work = {name: partial(gradient, steps[name]) for name in ("truncated", "recomputed")}
            seconds = setup.in_turn({k: lambda _, w=w: setup.seconds(w) for k, w in work.items()})
        exact = gradients["whole"]
        yield f"{model}, whole", f"{memory['whole'] / 1e6:,.0f} MB", ""
        for name, time in seconds.items():
            error = (gradients[name] - exact).norm() / exact.norm()
            figure = f"{memory[name] / 1e6:,.0f} MB, {time:.2f} s, gradient off by {error:.0e}"
            ratios = f"1/{memory['whole'] / memory[name]:.0f} of the memory"
            yield f"{model}, {name}", figure, f"{ratios}, {time / seconds['truncated']:.2f}x time"
