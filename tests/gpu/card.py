"""What the tests in this folder share. They run on a card, and on `tests/emulator`."""

import sys
from contextlib import contextmanager

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from seqexp.runs.checkpoints import Checkpoints
from seqexp.training.run import run
from tests import harness

EMULATED = "tests.emulator" in sys.modules
needs_emulator = pytest.mark.skipif(not EMULATED, reason="This is about the emulator's devices")

LAST = f"cuda:{torch.cuda.device_count() - 1}"
"""Where there are several devices, one that is not the current one."""

# Four heads of 16 features. The fused attention kernels refuse the heads of a tiny model.
WIDE = "model.hidden_size=64"
# Unlike Adam, SGD does not magnify rounding. Baselines run on the host.
PLAIN = "optim=sgd", "optim.lr=0.01", "trainer.baselines=false"

BACKBONES = {name: (f"model={name}",) for name in harness.options("model")} | {
    "rocket": ("model=rocket", "trainer.solve=false"),
    "causal conformer": ("model=conformer", "model.causal=true"),
    "full attention": ("model=transformer", "model.context=null"),
}
TWO_WAY = {"bilstm", "bitransformer", "conformer"}
CAUSAL = {name: model for name, model in BACKBONES.items() if name not in TWO_WAY}


def each(argument, named):
    return pytest.mark.parametrize(argument, named.values(), ids=named)


def needs_card(what):
    return pytest.mark.skipif(EMULATED, reason=f"The emulator has no {what}")


def train(folder, *case, device="cuda"):
    return run(harness.experiment(*case, f"trainer.device={device}"), folder)


def close_to(result, rel):
    """What equals this run's test loss."""
    return pytest.approx(result["test"]["loss"], rel=rel)


def gradient_gap(one, other):
    """Between two runs' sums of gradients, which SGD keeps. A few steps hardly move the loss.

    A run that has not trained is at 1.
    """
    states = (Checkpoints(run).load_last()["updater"]["optimiser"] for run in (one, other))
    first, second = (
        torch.cat([each[name]["momentum_buffer"].cpu().flatten() for name in sorted(each)])
        for each in states
    )
    return float((first - second).norm() / first.norm())


@contextmanager
def operations():
    """Gives a list that, after the block, holds the profiler's event for each operation in it."""
    events = []
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        yield events
    events += profiler.events()


@contextmanager
def without_waiting():
    """In the block, an operation that waits for the device raises."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
