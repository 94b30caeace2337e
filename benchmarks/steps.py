"""Where the time of a training step goes, in the default speech run and the default text run."""

import os
from collections.abc import Iterator
from unittest import mock

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile, schedule

from benchmarks.timing import Row, Setup
from seqexp.training.journal import Journal
from seqexp.utils import cublas

SHOWN = 8


def measure(setup: Setup) -> Iterator[Row]:
    for name, dataset in [("speech", "tidigits"), ("text", "ptb")]:
        yield from _profile(setup, name, dataset)
    if setup.device.type == "cuda" or setup.short:
        yield from _products(setup)


def _profile(setup: Setup, name: str, dataset: str) -> Iterator[Row]:
    """The steps lie within the first epoch, and before the first log line."""
    cuda, steps = setup.device.type == "cuda", 2 if setup.short else 15
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * cuda]
    phases = schedule(wait=steps, warmup=2, active=steps, repeat=1)
    with (
        profile(activities=activities, schedule=phases) as profiler,
        mock.patch.object(Journal, "step", lambda _: profiler.step()),
    ):
        setup.train(f"dataset={dataset}", f"trainer.max_steps={2 * steps + 2}")
    events = profiler.key_averages()
    on_host = [event for event in events if event.device_type == DeviceType.CPU]
    # An annotation spans kernels that are listed too.
    kernels = [e for e in events if e.device_type == DeviceType.CUDA and not e.is_user_annotation]
    sides = {
        "host": [(event.self_cpu_time_total, event) for event in on_host],
        "device": [(event.self_device_time_total, event) for event in kernels],
    }
    for side, timed in sides.items():
        if not (total := sum(time for time, _ in timed)):
            continue
        calls = sum(event.count for _, event in timed) / steps
        yield f"**{name}, {side}**", f"{total / steps:,.0f} us a step in {calls:,.0f} calls", ""
        for time, event in sorted(timed, key=lambda pair: -pair[0])[:SHOWN]:
            # What a step spends outside every operation is the step's own time.
            what = "Python" if event.key.startswith("ProfilerStep") else event.key[:60]
            figure = f"{time / steps:,.0f} us in {event.count / steps:,.0f} calls"
            yield what, figure, f"{time / total:.0%}"


def _products(setup: Setup) -> Iterator[Row]:
    """Some versions of PyTorch parse cuBLAS's variable at every product."""
    square = torch.ones(8, 8, device=setup.device)

    def microseconds() -> str:
        seconds = setup.seconds(lambda: [square @ square for _ in range(1000)])
        return f"{1000 * seconds:.1f} us"

    yield f"a tiny product with {cublas.VARIABLE}", microseconds(), ""
    with mock.patch.dict(os.environ):
        del os.environ[cublas.VARIABLE]
        figure = microseconds()
    yield "the same without it", figure, ""
